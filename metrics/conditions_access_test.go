package metrics_test

import (
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
)

var accessConditions = map[string]func(*gauged){
	"a wrong password and missing rights": func(g *gauged) {
		gate := access.NewGate(g.node().Store, "kafka", map[string]string{"ann": "secret"}, access.Options{Enforce: true})
		defer gate.Close()
		check.OK(g, gate.Ready(g.Context()))
		check.Class(g, check.ErrOf(gate.LogIn(g.Context(), access.Credentials{User: "ann", Password: "wrong"})), outcome.Refused)
		ann := check.Must(gate.LogIn(g.Context(), access.Credentials{User: "ann", Password: "secret"}))(g)
		for _, op := range []access.Operation{access.Read, access.Write} {
			check.Class(g, ann.Check(op, access.Topic, "t"), outcome.Refused)
		}
		check.False(g, ann.May(access.Describe, access.Topic, "t")) // what a listing leaves out is not counted
		g.want(1, "server.denials", "kafka", "login")
		g.want(2, "server.denials", "kafka", "permission")
	},
}
