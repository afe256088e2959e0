package coord_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

const (
	leaderKey = "v\x02nsleader"
	floorKey  = "v\x00"
	copyKey   = "v\x00copy"
)

var erasing = gc.PassOptions{PurgeNow: true, NoGrace: true}

// collect runs a pass of GC, and returns how long it took.
func (p process) collect(opts gc.PassOptions) time.Duration {
	p.World.Helper()
	start := time.Now()
	check.Must(p.Collect(p.World.Context(), opts))(p.World)
	return time.Since(start)
}

func (p process) mentions(marker string) []string { return p.World.Mentions(p.Store, marker) }

// takeTurns acquires and releases the lease some times, and returns its last term.
func (p process) takeTurns(turns int) (lease *coord.Lease) {
	p.World.Helper()
	for range turns {
		lease, _ = p.acquire("")
		check.OK(p.World, lease.Release(p.World.Context()))
	}
	return lease
}

func isLost(l *coord.Lease) bool {
	select {
	case <-l.Lost():
		return true
	default:
		return false
	}
}

func TestARemovedLeasesTermsStillRise(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		old := a.takeTurns(3)
		b.collect(erasing)
		check.Equal(t, b.mentions("leader"), nil)
		check.Equal(t, check.Must(a.Holder(t.Context(), "leader"))(t), coord.Holder{})
		change := coord.Txn{Lease: old, Changes: []coord.Change{{Old: coord.Record{Key: "k"}}}}
		check.Class(t, check.ErrOf(a.Commit(t.Context(), change)), outcome.Fenced)

		lease, _ := a.acquire("")
		check.Equal(t, lease.Term(), 4)
		s := a.Stream("s", stream.Config{})
		s.Writer(lease.Term())
		check.Class(t, check.ErrOf(s.NewWriter(t.Context(), wal.WriterOptions{Term: old.Term()})), outcome.Fenced)
		check.Equal(t, len(a.Findings(diagnosis.RolledBack)), 0)
	})
}

func TestWhichPassRemovesAReleasedLease(t *testing.T) {
	for _, c := range []struct {
		opts    gc.PassOptions
		after   time.Duration
		removed bool
	}{
		{gc.PassOptions{}, 6 * 24 * time.Hour, false},
		{gc.PassOptions{}, 7 * 24 * time.Hour, true},
		{gc.PassOptions{NoGrace: true}, 0, true},
		{gc.PassOptions{PurgeNow: true}, 0, true},
		{gc.PassOptions{NoGrace: true, PurgeNow: true, DryRun: true}, 0, false},
	} {
		storetest.Run(t, func(w *storetest.World) {
			a := in("ns", w.Open())
			for i := range 70 { // more than a page
				lease := check.Must(a.Acquire(w.Context(), fmt.Sprint("leader", i), coord.LeaseOptions{}))(w)
				check.OK(w, lease.Release(w.Context()))
			}
			a.MustClose()
			later := in("ns", w.OpenSkewed(c.after))
			check.Equal(w, later.collect(c.opts), 0)
			check.Equal(w, later.mentions("leader") == nil, c.removed, fmt.Sprintf("%+v", c))
		})
	}
}

func TestGCTakesALeaseOnlyFromAHolderThatItHasSeenSilent(t *testing.T) {
	withTwo(t, func(t testing.TB, a, ahead process) {
		lease, _ := a.acquire("address")
		ahead.collect(erasing) // by its clock the lease has long expired
		time.Sleep(time.Minute)
		check.False(t, isLost(lease))

		a.Inject(func(faults.Call) faults.Fault { return faults.Fault{Kind: faults.Fail} })
		check.Equal(t, ahead.collect(erasing), 3*time.Second)
		check.True(t, isLost(lease))
		check.Equal(t, append(ahead.mentions("leader"), ahead.mentions("address")...), nil)
	})
}

func TestAPassThatDoesNotWaitLeavesTheProofToTheNext(t *testing.T) {
	for _, opts := range []gc.PassOptions{{}, {NoGrace: true}, {PurgeNow: true}} {
		// The second holder's clock is so far ahead that its lease never looks expired.
		for _, skew := range []time.Duration{-8 * 24 * time.Hour, 1000 * 24 * time.Hour} {
			storetest.Run(t, func(w *storetest.World) {
				a, b := in("ns", w.OpenSkewed(skew)), in("ns", w.Open())
				check.Must(a.Acquire(w.Context(), "leader", coord.LeaseOptions{TTL: time.Hour}))(w)
				a.Crash()
				check.Equal(w, b.collect(opts), 0)
				check.Equal(w, len(b.mentions("leader")), 2)
				if skew > 0 && !opts.NoGrace && !opts.PurgeNow { // its week counts from the first sight
					time.Sleep(7 * 24 * time.Hour)
					b.collect(opts)
				}
				time.Sleep(time.Hour)
				b.collect(opts)
				check.Equal(w, b.mentions("leader"), nil)
			})
		}
	}
}

func TestALateCreationCannotBringBackATerm(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		a.Always(storetest.Writing(leaderKey), faults.Fault{Kind: faults.LandLate})
		_, err := a.Acquire(a.World.Within(time.Millisecond), "leader", coord.LeaseOptions{})
		check.Class(t, err, outcome.Timeout)
		b.takeTurns(2)
		b.collect(erasing)
		check.Equal(t, a.Land(t.Context()), 0)
	})
}

func TestALeaseThatIsTakenAsGCRemovesItStays(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		a.takeTurns(1)
		var lease *coord.Lease
		b.Before(storetest.Writing(floorKey), func() { lease, _ = a.acquire("") })
		b.collect(gc.PassOptions{NoGrace: true})
		time.Sleep(time.Minute)
		check.False(t, isLost(lease))
	})
}

func TestTheFirstReleaseStartingALeaseAgainIsNoRollback(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		a.takeTurns(3)
		b.collect(erasing)
		a.World.Put(provider.KV{Key: leaderKey, Value: format.Encode(&catalog.Term{Number: 1})})
		check.Equal(t, a.takeTurns(1).Term(), 4)
	})
}

func TestARollbackToBeforeALeaseIsNotTakenForItsRemoval(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		a.takeTurns(2)
		b.collect(erasing)
		restore := a.World.BackUp()
		a.takeTurns(1)
		restore()
		check.Class(t, check.ErrOf(a.Acquire(t.Context(), "leader", coord.LeaseOptions{})), outcome.RolledBack)

		in("other", b.Node).takeTurns(1)
		check.Class(t, check.ErrOf(b.Collect(t.Context(), erasing)), outcome.RolledBack)
		check.Equal(t, len(b.mentions("other")), 2) // nothing is deleted after a rollback
	})
}

func TestEitherCopyOfTheFloorStandsInForTheOtherAndMendsIt(t *testing.T) {
	withTwo(t, func(t testing.TB, a, b process) {
		a.takeTurns(3)
		b.collect(erasing)
		for i, key := range []string{floorKey, copyKey} {
			a.World.Spoil(provider.KV{Key: key})
			check.Equal(t, a.takeTurns(1).Term(), uint64(4+i))
			b.collect(erasing)
		}
		a.World.Spoil(provider.KV{Key: floorKey})
		b.collect(gc.PassOptions{}) // there is no lease left
		a.World.Spoil(provider.KV{Key: copyKey})
		check.Equal(t, a.takeTurns(1).Term(), 6)
	})
}

func TestADamagedFloorStopsOnlyLeasesThatNeedIt(t *testing.T) {
	withTwo(t, func(t testing.TB, a, _ process) {
		a.takeTurns(1)
		a.World.Spoil(provider.KV{Key: floorKey})
		a.World.Spoil(provider.KV{Key: copyKey})
		a.collect(gc.PassOptions{NoGrace: true})
		check.Class(t, check.ErrOf(a.Collect(t.Context(), erasing)), outcome.Damaged)
		check.Equal(t, a.takeTurns(1).Term(), 2)
		_, err := a.Acquire(t.Context(), "new", coord.LeaseOptions{})
		check.Class(t, err, outcome.Damaged)
		check.True(t, strings.Contains(err.Error(), "restore the metadata"))
	})
}

func TestWhatIsDeletedLeavesNoRecord(t *testing.T) {
	const marker = "MARKER"
	blob := []byte(strings.Repeat(marker, 4000))
	bookmark := func(s *storetest.Handle, name string, state []byte) *coord.Bookmark {
		w := s.World
		b := check.Must(s.Bookmarks().Take(w.Context(), name, coord.TakeOptions{Term: 1, Create: new(stream.Offset)}))(w)
		check.OK(w, b.Save(w.Context(), coord.Place{State: state}))
		return b
	}
	cursor := func(s *storetest.Handle, name string) {
		w := s.World
		c := check.Must(consume.Open(w.Context(), s.Stream, name, consume.CursorOptions{}))(w)
		w.Cleanup(c.Close)
	}
	// Each case plants the marker, and returns how to delete it.
	for name, plant := range map[string]func(w *storetest.World, n *storetest.Node) func() error{
		"a stream": func(w *storetest.World, n *storetest.Node) func() error {
			s := n.Stream(marker, stream.Config{Profile: stream.ObjectSync, Compaction: stream.Compaction{Codec: marker}})
			for term := range uint64(2) {
				batch := stream.Batch{Entries: storetest.Texts(marker), State: []byte(marker)}
				check.Must(w.Submit(s.Writer(term), batch).Wait(w.Context()))(w)
				n.MustMaterialize()
			}
			check.OK(w, s.Hold(w.Context(), marker+" hold", 0))
			bookmark(s, marker+" small", []byte(marker))
			bookmark(s, marker+" large", blob)
			cursor(s, marker+" cursor")
			return func() error { return s.Delete(w.Context()) }
		},
		"a hold": func(w *storetest.World, n *storetest.Node) func() error {
			s := n.Stream("s", stream.Config{})
			check.OK(w, s.Hold(w.Context(), marker, 0))
			return func() error { return s.ReleaseHold(w.Context(), marker) }
		},
		"a cursor": func(w *storetest.World, n *storetest.Node) func() error {
			s := n.Stream("s", stream.Config{})
			cursor(s, marker)
			return func() error { return consume.Delete(w.Context(), s.Stream, marker) }
		},
		"a bookmark": func(w *storetest.World, n *storetest.Node) func() error {
			b := bookmark(n.Stream("s", stream.Config{}), marker, blob)
			return func() error { return b.Delete(w.Context()) }
		},
		"a record": func(w *storetest.World, n *storetest.Node) func() error {
			p := in(marker, n)
			check.OK(w, p.try(coord.Change{Old: p.get(marker), Value: []byte(marker), Blob: blob}))
			return func() error { return p.try(coord.Change{Old: p.get(marker), Delete: true}) }
		},
		"a lease": func(w *storetest.World, n *storetest.Node) func() error {
			lease := check.Must(n.Namespace(marker).Acquire(w.Context(), marker, coord.LeaseOptions{Value: []byte(marker)}))(w)
			return func() error { return lease.Release(w.Context()) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				p := in("ns", w.Open())
				remove := plant(w, p.Node)
				p.collect(erasing)
				check.True(w, len(p.mentions(marker)) > 0)
				check.OK(w, remove())
				check.OK(w, p.Roll(w.Context()))
				time.Sleep(time.Second)
				p.collect(erasing)
				check.Equal(w, p.mentions(marker), nil)
				check.Equal(w, w.Objects(), nil)
				for _, kind := range "eiygcko" {
					check.Equal(w, len(w.Records(string(kind))), 0, string(kind))
				}
			})
		})
	}
}
