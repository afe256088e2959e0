package gc_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// lagging commits to the primary, and reads roots and refs from a replica once it has one.
type lagging struct {
	provider.Meta
	replica atomic.Pointer[provider.Set]
}

func (l *lagging) source(key string) provider.Meta {
	replica := l.replica.Load()
	if replica != nil && (strings.HasPrefix(key, "r") || strings.HasPrefix(key, "f")) {
		return replica.Meta
	}
	return l.Meta
}

func (l *lagging) Get(ctx context.Context, keys ...string) ([][]byte, error) {
	return l.source(keys[0]).Get(ctx, keys...)
}

func (l *lagging) Scan(ctx context.Context, start, end string, limit int) ([]provider.KV, error) {
	return l.source(start).Scan(ctx, start, end, limit)
}

func TestAStaleReadMakesNoOrphanOfALiveObject(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		writer := w.Open()
		s := writer.Stream("s", storetest.ObjectWAL)
		replica := memory.New()
		w.On(replica).Restore(w.Records(""))
		s.MustAppend(stream.Entry{Value: []byte("live")})
		before := roots(w)

		meta := &lagging{Meta: w.Set.Meta}
		collector := w.On(provider.Set{Meta: meta, Objects: w.Set.Objects, Ledgers: w.Set.Ledgers}).Open(deleteOrphans)
		meta.replica.Store(&replica)
		report, err := collector.CollectNow()
		after := roots(w)
		check.Equal(w, report.Inventory.Orphans, 1, "the objects that the stale read took for orphans")
		check.Equal(w, after, before, "the objects")
		check.Class(w, err, outcome.Unavailable, "the pass")
	})
}

func TestOrphans(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Stream("s", storetest.ObjectWAL).Add("a")
		prefix := w.Objects()[0][:17]
		notOurs := []string{prefix + "notes.txt", "0000000000000001/object-0000000000000001", "elsewhere"}
		for _, key := range notOurs {
			check.OK(w, w.Set.Objects.Put(w.Context(), key, provider.Body([]byte("x"))))
		}
		keep := w.Objects()
		for i := range 2500 {
			check.OK(w, w.Set.Objects.Put(w.Context(), fmt.Sprintf("%sobject-%016x", prefix, i+1), provider.Body([]byte("xx"))))
		}
		check.OK(w, check.ErrOf(w.Set.Ledgers.Create(w.Context(), 1<<62+1, 1)))
		check.OK(w, check.ErrOf(w.Set.Ledgers.Create(w.Context(), 7, 1)))

		start, found := time.Now(), n.MustCollect().Inventory
		found.Bytes = 0
		check.Equal(w, found, gc.Inventory{Complete: true, Pages: 4, Objects: 2501, Ledgers: 1, Foreign: 2, Orphans: 2501, OrphanBytes: 5000})
		check.Equal(w, time.Since(start), 100*time.Millisecond)

		deleting := w.Open(deleteOrphans)
		pass := func() (gc.Inventory, error) {
			report, err := deleting.Collect(w.Context(), gc.PassOptions{})
			return report.Inventory, err
		}
		found, err := pass()
		check.OK(w, err)
		check.Equal(w, found.OrphansDeleted, 0)
		time.Sleep(24 * time.Hour)
		listsRoots := func(c faults.Call) bool {
			return c.Op == provider.ObjectList && !strings.HasPrefix(c.Key, "headwater.")
		}
		deleting.Always(nth(3, listsRoots), faults.Fault{Kind: faults.Fail})
		found, err = pass()
		check.False(w, found.Complete)
		check.Equal(w, found.Pages, 2)
		check.Equal(w, found.OrphansDeleted, 0)
		check.Class(w, err, outcome.Unavailable)
		found, err = pass()
		check.OK(w, err)
		check.Equal(w, found.OrphansDeleted, 2501)
		check.Equal(w, w.Objects(), keep)
		check.Equal(w, len(w.Ledgers()), 1)
	})
}

func TestAWriterWhoseLeaseLapsedLeavesNoOrphan(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, collector := w.Open(), w.Open()
		s := n.Stream("s", storetest.ObjectWAL)
		s.Add("a")
		n.Always(storetest.Writing(storetest.LeaseKeys), faults.Fault{Kind: faults.Fail})
		time.Sleep(45 * time.Second)                          // the lease has run out, and the writer has not yet given its roots back
		check.Equal(w, collector.MustCollect().Forgotten, 11) // those that it had reserved ahead
		n.Inject(nil)
		s.Add("b")
		check.Equal(w, collector.MustCollect().Inventory.Orphans, 0)
	})
}
