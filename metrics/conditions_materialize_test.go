package metrics_test

import (
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

func tryMaterialize(n *storetest.Node) {
	_, _ = n.Materialize(n.World.Context(), materialize.PassOptions{})
}

var materializeConditions = map[string]func(*gauged){
	"lag and its end": func(g *gauged) {
		n := g.node()
		s := n.Stream("s", stream.Config{})
		s.Add("abc")
		time.Sleep(5 * time.Second)
		s.Add("de", "f")
		time.Sleep(2 * time.Second)
		g.want(3, "materialize.lag.records", "s")
		g.want(6, "materialize.lag.size", "s")
		g.want(7, "materialize.lag.age", "s")

		n.Delay(map[provider.Op]time.Duration{provider.ObjectPut: 300 * time.Millisecond, provider.ObjectRead: 200 * time.Millisecond})
		n.MustMaterialize()
		g.want(0, "materialize.lag.records")
		g.want(3, "materialize.checkpoint.lag", "s")
		g.want(1, "materialize.blockers", "fallback_window")
		g.want(6, "materialize.payload", "built", "committed")
		g.sums(1, 2, "materialize.task.sources")
		g.sums(1, 0.3, "materialize.put.duration")
		g.sums(1, 0.2, "materialize.verify.duration")
		for _, state := range []string{"planned", "claimed", "output_ready", "publishing", "published"} {
			g.want(1, "materialize.task.transitions", state)
		}
		s.Add("g")
		n.Retire()
		g.want(4, "materialize.checkpoint.advance")
		g.want(7, "materialize.payload", "merged")
		g.want(0, "materialize.checkpoint.lag")
		g.want(0, "materialize.events")
		g.want(0, "materialize.task.count")
	},
	"dead space and its end": func(g *gauged) {
		n := g.node()
		n.Strand()
		n.Diagnosis()
		stranded := check.Must(n.Stream("tiny", stream.Config{}).Space(g.Context()))(g).Ledgers
		check.True(g, stranded.Dead > 64<<20 && stranded.Live < 8<<10)
		var size int64
		for _, ledger := range g.Ledgers() {
			size += ledger.Size
		}
		g.want(float64(stranded.Live), "space.live", "ledger")
		g.want(float64(size-stranded.Live), "space.dead", "ledger")
		g.want(float64(stranded.Dead-stranded.Live/2-64<<20), "space.unreclaimed")

		n.Retire()
		n.MustCollect()
		n.Diagnosis()
		g.want(float64(check.Must(g.Set.Objects.Stat(g.Context(), g.Objects()[0]))(g).Size), "space.live", "object")
		g.want(0, "space.dead")
		g.want(0, "space.unreclaimed")
	},
	"an erasure that is overdue": func(g *gauged) {
		n := g.node(func(o *headwater.Options) { o.EraseWithin = time.Hour })
		time.Sleep(time.Hour + 5*time.Second)
		g.want(5, "space.erase.overdue")
		check.Must(n.Erase(g.Context(), erase.PassOptions{}))(g)
		g.want(0, "space.erase.overdue")
		g.want(1, "store.operations", "erase")
	},
	"a snapshot of the catalog": func(g *gauged) {
		g.node(storetest.Background).Stream("s", stream.Config{})
		time.Sleep(time.Minute)
		g.want(1, "store.operations", "snapshot")
	},
	"an index of keys": func(g *gauged) {
		n := g.node()
		s := n.Stream("s", stream.Config{IndexKeys: true})
		for range 2 {
			_, _ = s.AppendBatch(g.Context(), storetest.SetIf("k", stream.NoEntry))
		}
		g.want(1, "append.requests", "key_conflict", "known_not_committed")
		check.Must(n.Materialize(g.Context(), materialize.PassOptions{}))(g)
		g.want(1, "store.operations", "index")
	},
	"another process's lag": func(g *gauged) {
		other := g.Open()
		other.Stream("s", stream.Config{}).Add("abc")
		time.Sleep(time.Hour)
		g.node()
		time.Sleep(2 * time.Second)
		g.want(3602, "materialize.lag.age", "s")
		other.Retire()
		time.Sleep(time.Minute)
		g.want(0, "materialize.lag.age")
	},
	"staging": func(g *gauged) {
		n := g.node(func(o *headwater.Options) { o.Materialize.StagingBytes, o.Materialize.SpillDir = 1<<20, g.TempDir() })
		s := n.Stream("s", stream.Config{})
		s.Add(string(storetest.Noise(1, 3<<20)))

		_, before := n.Count(provider.ObjectPut)
		n.Before(storetest.Op(provider.ObjectPut), func() {
			g.want(1<<20, "materialize.staging.usage")
			g.want(1, "materialize.task.count", "claimed")
		})
		n.MustMaterialize()
		_, fetched := n.Count(provider.LedgerRead)
		_, after := n.Count(provider.ObjectPut)
		g.want(float64(fetched+after-before-1<<20), "materialize.staging.spill") // the source and the output, less what fits
		g.want(0, "materialize.staging.usage")
		g.want(1<<20, "materialize.staging.limit")
	},
	"failed tasks": func(g *gauged) {
		n := g.node()
		s := n.Stream("s", storetest.ObjectWAL)
		s.Add("abc")
		n.Once(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.Fail})
		tryMaterialize(n)
		g.want(1, "materialize.events", "provider_failure")
		g.want(1, "materialize.put.duration", "unavailable")
		g.want(1, "materialize.task.count", "retry_wait")

		n.Once(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.Corrupt})
		tryMaterialize(n)
		g.want(1, "materialize.events", "verification_mismatch")
		g.want(1, "materialize.task.transitions", "cancelled")

		n.Once(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.Fail, Class: outcome.Invalid})
		tryMaterialize(n)
		g.want(1, "materialize.task.count", "failed")
		g.want(1, "materialize.task.count")

		n.Once(storetest.Writing(storetest.GenerationKeys), faults.Fault{Kind: faults.LoseReply})
		n.MustMaterialize()
		g.want(1, "materialize.events", "reply_lost")

		g.Flip(g.NewObjects(func() { s.Add("d") })[0], 3)
		tryMaterialize(n)
		g.want(1, "materialize.events", "source_damaged")
		g.want(4, "materialize.events")
		check.OK(g, check.ErrOf(s.Repair(g.Context(), materialize.RepairOptions{DeclareLost: storetest.Span(1, 2)})))
		g.want(1, "store.operations", "repair")
		g.want(3, "materialize.payload")
	},
	"races": func(g *gauged) {
		n, other := g.node(), g.Open()
		s := other.Stream("s", storetest.ObjectWAL)
		s.Add("a")
		n.Before(storetest.Op(provider.ObjectRead), func() { check.OK(g, check.ErrOf(s.Trim(g.Context(), 1))); other.MustCollect() })
		n.MustMaterialize()
		g.want(1, "materialize.events", "source_retired")

		s.Add("b")
		n.Before(storetest.Writing(storetest.GenerationKeys), func() { check.OK(g, check.ErrOf(s.Trim(g.Context(), 2))) })
		n.MustMaterialize()
		g.want(1, "materialize.events", "publication_conflict")

		s.Add("c")
		other.Before(storetest.Op(provider.ObjectPut), func() { n.MustMaterialize() })
		other.MustMaterialize()
		g.want(1, "materialize.blockers", "task")
		g.want(1, "materialize.task.count", "claimed")
	},
	"blockers": func(g *gauged) {
		n := g.node()
		s, object := built(n)
		g.Flip(object, 3)
		s.CheckValues("abc", "de")
		n.Always(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.Fail})
		tryMaterialize(n)
		g.want(1, "materialize.blockers", "replacement_quarantined")

		n.Inject(nil)
		g.Flip(g.NewObjects(func() { n.Retire() })[0], 3)
		_, _ = s.Read(g.Context(), stream.ReadRequest{})
		n.Stream("k", stream.Config{Profile: stream.LedgerOnly, Compaction: stream.Compaction{Enabled: true, Codec: "absent"}}).Add("a")
		n.MustMaterialize()
		g.want(1, "materialize.blockers", "no_fallback")
		g.want(1, "materialize.blockers", "missing_codec")
	},
}
