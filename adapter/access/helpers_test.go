package access_test

import (
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
)

var passwords = map[string]string{"root": "root's secret", "ann": "ann's secret", "bob": "bob's secret"}

func gateOf(n *storetest.Node, opts access.Options) *access.Gate {
	g := access.NewGate(n.Store, "test", passwords, opts)
	n.World.Cleanup(g.Close)
	check.OK(n.World, g.Ready(n.World.Context()))
	return g
}

func logIn(w *storetest.World, g *access.Gate, user string) *access.Session {
	w.Helper()
	return check.Must(g.LogIn(w.Context(), access.Credentials{Client: access.ClientAt("[::ffff:10.0.0.1]:5", nil), User: user, Password: user + "'s secret"}))(w)
}

func update(n *storetest.Node, change func(*access.Policy)) {
	n.World.Helper()
	check.OK(n.World, access.Update(n.World.Context(), n.Store, func(p *access.Policy) error {
		change(p)
		return nil
	}))
}

func allow(user string, op access.Operation, name string) access.Rule {
	return access.Rule{User: user, Operation: op, Kind: access.Topic, Name: name}
}
