package metrics_test

import (
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/faults"
)

var bucketConditions = map[string]func(*gauged){
	"a store that is wholly in a bucket": func(g *gauged) {
		beneath := faults.Wrap(g.Set)
		log := check.Must(bucketlog.Open(g.Context(), beneath.Objects, bucketlog.Options{}))(g)
		defer log.Close(g.Context())
		n := g.On(log.Set()).Open(g.Option)
		defer n.MustClose()
		n.Stream("s", storetest.ObjectWAL).Add("a")
		n.Retire()
		n.MustCollect()
		for op := provider.ObjectPut; op <= provider.ObjectList; op++ {
			calls, _ := beneath.Count(op)
			g.want(float64(calls), "bucket.requests", op.String())
		}
	},
}
