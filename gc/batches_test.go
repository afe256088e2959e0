package gc_test

import (
	"context"
	"fmt"
	"slices"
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
	"github.com/headwater-log/headwater/wal"
)

// walObjects writes objects that each hold one entry of every stream, and returns their keys.
// It leaves no other root, and no store open.
func walObjects(w *storetest.World, objects, streams int) []string {
	n := w.Open()
	var writers []*wal.Writer
	for i := range streams {
		writers = append(writers, n.Stream(fmt.Sprint(i), storetest.ObjectWAL).Writer(0))
	}
	// An append to a quiet store goes at once, and those that follow it wait for each other.
	first := n.Stream("starts the linger", storetest.ObjectWAL)
	first.Add("x")
	for range objects {
		var last *wal.Future
		for _, writer := range writers {
			last = w.Submit(writer, storetest.BatchOf("a"))
		}
		check.OK(w, check.ErrOf(last.Wait(w.Context())))
	}
	check.OK(w, first.Delete(w.Context()))
	n.MustClose()
	n = w.Open()
	n.MustCollect()
	n.MustClose()
	check.Equal(w, len(w.Objects()), objects)
	return w.Objects()
}

func TestRootsWithAnyNumberOfRefsGoOnlyWithTheLast(t *testing.T) {
	// They fill more than one page of refs, and the step to Deleted can remove 98.
	for streams, objects := range map[int]int{98: 12, 99: 12, 1100: 2} {
		storetest.Run(t, func(w *storetest.World) {
			keys := walObjects(w, objects, streams)
			n := w.Open()
			var last *storetest.Handle // its refs come last in each root
			for i := range streams {
				s := n.Stream(fmt.Sprint(i), storetest.ObjectWAL)
				if last == nil || s.ID() > last.ID() {
					s, last = last, s
				}
				if s != nil {
					check.OK(w, s.Delete(w.Context()))
				}
			}
			check.Equal(w, n.MustCollect().Kept, map[outcome.Veto]int64{outcome.VetoCommit: int64(objects)})
			check.Equal(w, w.Objects(), keys)
			check.OK(w, last.Delete(w.Context()))
			check.Equal(w, n.MustCollect().Deleted, int64(objects))
			check.Equal(w, w.Records(storetest.RefKeys), nil)
		})
	}
}

// shortScans is metadata whose scans of refs lose all but their first records.
type shortScans struct {
	provider.Meta
	keep int
}

func (m shortScans) Scan(ctx context.Context, start, end string, limit int) ([]provider.KV, error) {
	if strings.HasPrefix(start, storetest.RefKeys) {
		limit = min(limit, m.keep)
	}
	return m.Meta.Scan(ctx, start, end, limit)
}

func TestASharedScanThatEndsEarlyProvesNothingOfTheRest(t *testing.T) {
	for keep := range 8 {
		storetest.Run(t, func(w *storetest.World) {
			keys := walObjects(w, 4, 2)
			n := w.Open()
			dead, live := n.Stream("0", storetest.ObjectWAL), n.Stream("1", storetest.ObjectWAL)
			if dead.ID() > live.ID() {
				dead, live = live, dead
			}
			check.OK(w, dead.Delete(w.Context()))
			short := w.Set
			short.Meta = shortScans{w.Set.Meta, keep + 1}
			w.On(short).Open().MustCollect()
			check.Equal(w, w.Objects(), keys)
			live.CheckValues("a", "a", "a", "a")
		})
	}
}

func TestOneRootsFailureStopsNoOther(t *testing.T) {
	for name, spoil := range map[string]func(n *storetest.Node, object string, record provider.KV){
		"a damaged ref": func(n *storetest.Node, _ string, record provider.KV) {
			n.World.Spoil(provider.KV{Key: storetest.RefKeys + record.Key[1:] + "12345678"})
		},
		"a refused transaction": func(n *storetest.Node, _ string, record provider.KV) {
			only := func(txn provider.Txn) bool { return storetest.Puts(txn, record.Key) }
			n.Always(storetest.Writing(record.Key), faults.Fault{Kind: faults.Fail, Only: only})
		},
		"a failed Stat": func(n *storetest.Node, object string, _ provider.KV) {
			n.Always(func(c faults.Call) bool { return c.Key == object }, faults.Fault{Kind: faults.Fail})
		},
		"a delete that hangs": func(n *storetest.Node, object string, _ provider.KV) {
			n.Always(func(c faults.Call) bool { return c.Op == provider.ObjectDelete && c.Key == object }, faults.Fault{Delay: time.Hour})
		},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				keys := slices.Sorted(slices.Values(walObjects(w, 20, 1)))
				n := w.Open()
				n.DeleteStreams()
				spoil(n, keys[7], w.Records(storetest.RootKeys)[7])
				report, err := n.CollectNow()
				check.True(w, err != nil, "the pass fails")
				check.Equal(w, report.Forgotten, 19)
				check.Equal(w, report.Kept, map[outcome.Veto]int64{outcome.VetoDoubt: 1})
				check.Equal(w, w.Objects(), keys[7:8])
			})
		})
	}
}

// The storage goes away at each of its calls in turn, as a disk that is unmounted does.
func TestTheMarkerIsReadAfterTheAbsencesThatItVouchesFor(t *testing.T) {
	for at, struck := int64(1), true; struck; at++ {
		storetest.Run(t, func(w *storetest.World) {
			walObjects(w, 3, 1)
			n := w.Open()
			n.DeleteStreams()
			var calls atomic.Int64
			n.Always(func(c faults.Call) bool {
				return strings.HasPrefix(c.Op.String(), "object.") && calls.Add(1) >= at
			}, faults.Fault{Kind: faults.Vanish})
			_, _ = n.Collect(w.Context(), gc.PassOptions{NoGrace: true})
			struck = calls.Load() >= at
			check.Equal(w, w.Open().MustCollect().Inventory.Orphans, 0)
			check.Equal(w, w.Objects(), nil)
		})
	}
}

func TestBackgroundPassesDiscoverByListing(t *testing.T) {
	for name, fault := range map[string]faults.Fault{"sound": {}, "failing": {Kind: faults.Fail}, "empty": {Kind: faults.Vanish}} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open(storetest.Background)
				time.Sleep(3 * time.Minute) // past the first thorough pass
				n.Always(storetest.Op(provider.ObjectList), fault)
				keys := w.NewObjects(func() {
					s := n.Stream("s", storetest.ObjectWAL)
					for range 50 {
						s.Add("a")
					}
					check.OK(w, s.Delete(w.Context()))
				})
				time.Sleep(10 * time.Second)
				stored := func(key string) bool { return slices.Contains(w.Objects(), key) }
				check.False(w, slices.ContainsFunc(keys, stored), "whether a dead object is left")

				for _, key := range keys { // a duplicate of each PUT lands late
					check.OK(w, w.Set.Objects.Put(w.Context(), key, provider.Body([]byte("late"))))
				}
				time.Sleep(3 * time.Minute)
				check.False(w, slices.ContainsFunc(keys, stored), "whether a late object is left")
			})
		})
	}
}

func TestAnExpiredLeaseGoesWithoutAThoroughPass(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Open(storetest.Background)
		time.Sleep(5 * time.Minute)
		crashed := w.Open()
		crashed.Stream("s", storetest.LedgerOnly).Add("a")
		crashed.Crash()
		w.Open().Stream("alive", storetest.LedgerOnly).Add("a")
		check.Equal(w, len(w.Records(storetest.LeaseKeys)), 2)
		time.Sleep(2 * time.Minute)
		check.Equal(w, len(w.Records(storetest.LeaseKeys)), 1)
	})
}
