package metrics_test

import (
	"slices"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

func wipeObjects(w *storetest.World) {
	for _, key := range w.Objects() {
		check.OK(w, w.Set.Objects.Delete(w.Context(), key))
	}
}

// built returns a stream of two commits, and the one generation that they can stand in for.
func built(n *storetest.Node) (s *storetest.Handle, object string) {
	s = n.Stream("s", stream.Config{})
	s.Add("abc")
	s.Add("de")
	return s, n.World.NewObjects(func() { n.MustMaterialize() })[0]
}

var readConditions = map[string]func(*gauged){
	"plain reads": func(g *gauged) {
		built(g.Open())
		n := g.node(func(o *headwater.Options) { o.Read.CacheBytes = 1 << 20 })
		s := n.Stream("s", stream.Config{})
		n.Delay(map[provider.Op]time.Duration{provider.MetaGet: time.Millisecond, provider.MetaScan: 2 * time.Millisecond, provider.ObjectRead: 40 * time.Millisecond})
		_, before := n.Count(provider.ObjectRead)
		s.CheckValues("abc", "de")
		s.CheckValues("abc", "de")
		_, after := n.Count(provider.ObjectRead)
		g.want(2, "read.requests", "committed")
		g.want(10, "read.payload", "committed")
		g.sums(2, 0.046, "read.duration")
		g.sums(2, 0.006, "read.resolve.duration")
		g.sums(2, 2, "read.resolve.candidates")
		g.want(float64(after-before), "read.fetched", "payload", "built")
		g.want(1, "read.cache.lookups", "miss")
		g.want(1, "read.cache.lookups", "hit")
		g.want(float64(after-before+320), "read.cache.usage") // the block and its slot
		g.want(1<<20, "read.cache.limit")
		g.want(0, "read.events")

		check.OK(g, check.ErrOf(s.Trim(g.Context(), 1)))
		for _, from := range []stream.Offset{0, 2, 3} {
			_, _ = s.Read(g.Context(), stream.ReadRequest{From: from, View: stream.Compacted})
		}
		g.want(1, "read.requests", "compacted", "trimmed")
		g.want(1, "read.requests", "end_of_stream")
		g.want(1, "read.requests", "out_of_range")
		g.want(1, "read.events", "trimmed")
		g.want(1, "read.events", "end_of_stream")
	},
	"the cache of commits": func(g *gauged) {
		g.Near() // so no block is cached
		s := g.node().Stream("s", storetest.LedgerOnly)
		s.Add("a", "b")
		check.OK(g, check.ErrOf(s.Read(g.Context(), stream.ReadRequest{MaxEntries: 1})))
		g.want(256+8, "read.cache.usage") // the commit, and its table of one block
	},
	"a paused scan": func(g *gauged) {
		s := g.node(func(o *headwater.Options) { o.Read.ScanBytes, o.Read.FetchBytes = 1<<20, 3<<20 }).Stream("s", storetest.LedgerOnly)
		for range 20 {
			s.Add(slices.Repeat([]string{string(storetest.Noise(1, 1000))}, 200)...)
		}
		var most float64
		for e, err := range s.Entries(g.Context(), 0) {
			check.OK(g, err)
			if e.Offset%500 == 0 {
				held := g.Series(g, "read.memory.usage", "scan")[0].Value
				most = max(most, held)
				if held > 1<<20 {
					g.Errorf("the scan holds %v bytes", held)
				}
				g.want(held, "read.memory.usage", "scan")
			}
		}
		check.True(g, most > 64<<10)
		g.want(0, "read.memory.usage", "scan")
		synctest.Wait() // a load of read-ahead that the scan has overtaken holds its fetch memory until it ends
		g.want(0, "read.memory.usage")
		g.want(1<<20, "read.memory.limit", "scan")
		g.want(3<<20, "read.memory.limit", "fetch")
	},
	"the tail": func(g *gauged) {
		n := g.node()
		s, watch := n.Stream("s", storetest.LedgerOnly), n.Watch()
		defer watch.Close()
		check.OK(g, watch.Add(g.Context(), s.ID(), 0))
		s.Add("a")
		time.Sleep(time.Millisecond)
		s.CheckValues("a")
		g.want(1, "read.cache.lookups", "tail")
		g.want(0, "read.fetched")
	},
	"a table apart": func(g *gauged) {
		n := g.node()
		s := n.Stream("s", stream.Config{})
		s.Add(slices.Repeat([]string{string(storetest.Noise(1, 40_000))}, 200)...)
		n.Retire()
		var sizes []float64
		n.Inject(func(c faults.Call) faults.Fault {
			if c.Op == provider.ObjectRead {
				sizes = append(sizes, float64(c.Bytes))
			}
			return faults.Fault{}
		})
		check.OK(g, check.ErrOf(s.Read(g.Context(), stream.ReadRequest{MaxEntries: 1})))
		g.want(sizes[0], "read.fetched", "index")
		g.want(sizes[1], "read.fetched", "payload")
	},
	"a bad generation": func(g *gauged) {
		n := g.node()
		s, object := built(n)
		g.Flip(object, 3)
		s.CheckValues("abc", "de")
		g.want(1, "read.fallbacks", "built", "damaged")
		g.want(1, "read.revalidations", "unchanged")
		g.want(1, "read.events", "candidate_rejected")
		g.want(1, "read.events", "quarantine")
		g.want(2, "read.events")
		g.want(1, "read.quarantines", "set")
		g.Flip(object, 3)
		n.MustVerify()
		g.want(1, "read.quarantines", "lifted")
	},
	"a failing provider": func(g *gauged) {
		n := g.node()
		s, _ := built(n)
		n.Always(storetest.Op(provider.ObjectRead), faults.Fault{Kind: faults.Fail})
		s.CheckValues("abc", "de")
		g.want(1, "read.fallbacks", "built", "unavailable")
		g.want(1, "read.events", "provider_failure")
		g.want(0, "read.quarantines")

		n.Before(storetest.Op(provider.ObjectRead), func() {
			n.Always(storetest.Op(provider.MetaGet), faults.Fault{Kind: faults.Fail})
			wipeObjects(g.World)
		})
		_, _ = s.Read(g.Context(), stream.ReadRequest{})
		g.want(1, "read.revalidations", "failed")
		g.want(2, "read.events", "provider_failure")
	},
	"a race with GC": func(g *gauged) {
		other := g.Open()
		other.Stream("s", storetest.ObjectWAL).Add("a")
		n := g.node()
		n.Before(storetest.Op(provider.ObjectRead), func() { other.Retire(); other.MustCollect() })
		n.Stream("s", storetest.ObjectWAL).CheckValues("a")
		g.want(1, "read.revalidations", "changed")
		g.want(1, "read.events", "stale_cache")
		g.want(1, "read.events")
	},
	"lost index pages": func(g *gauged) {
		s := g.Open().Stream("s", storetest.ObjectWAL)
		for range 64 {
			s.Add("a")
		}
		time.Sleep(time.Minute)
		g.Wipe(storetest.PageKeys)
		check.Equal(g, len(g.node().Stream("s", storetest.ObjectWAL).All(stream.Committed)), 64)
		time.Sleep(time.Second)
		g.want(1, "read.events", "repair")
		g.want(1, "read.index.pages", "repair")
		g.sums(1, 64, "read.resolve.candidates")
	},
	"a spent budget": func(g *gauged) {
		n := g.node(func(o *headwater.Options) { o.Read.MaxScans = 1 })
		s, _ := built(n)
		n.Always(storetest.Op(provider.ObjectRead), faults.Fault{Kind: faults.Fail})
		_, _ = s.Read(g.Context(), stream.ReadRequest{})
		g.want(1, "read.requests", "over_budget")
	},
	"a pin that cannot be stored": func(g *gauged) {
		built(g.Open())
		n := g.node()
		n.Inject(func(c faults.Call) faults.Fault {
			switch c.Op {
			case provider.ObjectRead: // the lease is tried at 4.1 s, to start its renewals at 4.6 s, and then each second
				return faults.Fault{Delay: 6500 * time.Millisecond}
			case provider.MetaCommit:
				return faults.Fault{Kind: faults.Fail}
			default:
				return faults.Fault{}
			}
		})
		n.Stream("s", stream.Config{}).CheckValues("abc", "de")
		g.want(3, "read.pin.failures", "unavailable")
	},
}
