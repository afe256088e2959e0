package metrics_test

import (
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

func tryCollect(n *storetest.Node, opts gc.PassOptions) { _, _ = n.Collect(n.World.Context(), opts) }

// marks matches the commits that move a root on, counting from 1.
func marks(nth int) storetest.Matcher {
	return func(c faults.Call) bool {
		if storetest.Writing(storetest.RootKeys)(c) {
			nth--
		}
		return nth == 0
	}
}

var gcConditions = map[string]func(*gauged){
	"scrubbing": func(g *gauged) {
		writer, written := g.Open(), time.Now()
		writer.Stream("s", storetest.ObjectWAL).Add("abc")
		size := check.Must(writer.Verify(g.Context(), read.VerifyOptions{}))(g).Bytes
		writer.MustClose()
		g.Flip(g.Objects()[0], 3)
		g.node(func(o *headwater.Options) { o.GC.Manual, o.Scrub.Interval = false, time.Hour })
		time.Sleep(time.Until(written.Add(50 * time.Minute)))
		g.want(3000, "scrub.unverified.age")
		g.want(0, "scrub.damaged")
		time.Sleep(20 * time.Minute)
		g.want(600, "scrub.unverified.age")
		g.want(float64(size), "scrub.verified")
		g.want(1, "scrub.damaged")
	},
	"a root's life": func(g *gauged) {
		size, n := g.DeadObject(), g.node()
		tryCollect(n, gc.PassOptions{DryRun: true})
		g.want(1, "gc.dry_run.candidates")
		g.want(0, "gc.deletes")
		n.Once(storetest.Op(provider.ObjectDelete), faults.Fault{Kind: faults.LoseReply})
		tryCollect(n, gc.PassOptions{})
		for _, state := range []string{"marked", "deleting", "deleted"} {
			g.want(1, "gc.root.transitions", state)
		}
		g.want(1, "gc.deletes", "object")
		g.want(float64(size), "gc.freed", "object")
		g.want(1, "gc.events", "reply_lost")
		g.want(1, "gc.root.count", "deleted")
		tryCollect(n, gc.PassOptions{})
		g.want(1, "gc.root.kept", "grace")
		n.MustCollect()
		g.want(0, "gc.root.count")
	},
	"what keeps a root": func(g *gauged) {
		writer := g.Open()
		writer.Stream("generation", storetest.ObjectWAL).Add("a")
		writer.Retire()
		writer.Stream("commit", storetest.ObjectWAL).Add("a")
		held := writer.Stream("held", stream.Config{Profile: stream.ObjectAsync, Retention: stream.Retention{Age: time.Second}})
		check.OK(g, held.Hold(g.Context(), "cursor", 0))
		held.Add("a", "b")
		writer.MustClose()
		g.Open().Stream("lease", storetest.LedgerOnly).Add("a")
		time.Sleep(time.Minute)
		n := g.node()
		n.MustCollect()
		for _, veto := range []string{"generation", "commit", "hold", "lease"} {
			g.want(1, "gc.root.kept", veto)
		}
		g.want(4, "gc.root.count", "active")
		g.want(2, "gc.trim.held", "held")
		check.OK(g, n.Stream("held", storetest.ObjectWAL).Delete(g.Context()))
		g.want(0, "gc.trim.held")
	},
	"a pin": func(g *gauged) {
		other := g.Open()
		other.Stream("s", storetest.ObjectWAL).Add("a")
		time.Sleep(time.Second)
		n := g.node()
		n.Before(storetest.Op(provider.ObjectRead), func() { other.Retire(); n.MustCollect() })
		n.Stream("s", storetest.ObjectWAL).CheckValues("a")
		g.want(1, "gc.root.kept", "pin")
	},
	"a ref that beats the mark": func(g *gauged) {
		writer, n := g.Open(), g.node()
		s := writer.Stream("s", storetest.LedgerOnly)
		s.Add("a")
		check.OK(g, check.ErrOf(s.Trim(g.Context(), 1)))
		time.Sleep(time.Second)
		g.Wipe(storetest.LeaseKeys)
		n.Before(marks(1), func() { s.Add("b") })
		n.MustCollect()
		g.want(1, "gc.events", "reference_veto")
		g.want(1, "gc.root.transitions", "active")
	},
	"another collector": func(g *gauged) {
		g.DeadObject()
		n := g.node()
		n.Before(marks(2), func() { g.Open().MustCollect() })
		n.MustCollect()
		g.want(1, "gc.events", "root_drift")
		g.want(1, "gc.root.kept", "doubt")
	},
	"a hazard": func(g *gauged) {
		writer := g.Open()
		writer.Once(storetest.Op(provider.LedgerCreate), faults.Fault{Kind: faults.LandLate})
		writer.Stream("s", storetest.LedgerOnly).Add("a")
		time.Sleep(time.Second)
		tryCollect(g.node(), gc.PassOptions{})
		g.want(1, "gc.hazards")
		g.want(1, "gc.root.kept", "late_create_hazard")
	},
	"inventory": func(g *gauged) {
		n := g.node(func(o *headwater.Options) { o.GC.DeleteOrphans = true })
		s := n.Stream("s", storetest.ObjectWAL)
		object := g.NewObjects(func() { s.Add("a") })[0]
		n.Stream("t", storetest.LedgerOnly).Add("a")
		g.Orphan(object, 1)
		time.Sleep(25 * time.Hour)
		g.Orphan(object, 2)
		g.Orphan(object, 3)
		tryCollect(n, gc.PassOptions{DryRun: true})
		time.Sleep(7 * time.Second)
		g.want(1, "gc.inventory.pages", "object")
		g.want(1, "gc.inventory.pages", "ledger")
		g.want(4, "gc.inventory.coverage", "object")
		g.want(1, "gc.inventory.coverage", "ledger")
		g.want(7, "gc.inventory.age")
		g.want(2, "gc.orphans", "in_grace")
		g.want(1, "gc.orphans", "past_grace")

		n.Always(storetest.Op(provider.LedgerList), faults.Fault{Kind: faults.Fail})
		tryCollect(n, gc.PassOptions{})
		n.Inject(nil)
		g.want(1, "gc.events", "inventory_incomplete")
		g.want(7, "gc.inventory.age")
		tryCollect(n, gc.PassOptions{})
		g.want(0, "gc.orphans", "past_grace")
		g.want(1, "gc.deletes")
	},
}
