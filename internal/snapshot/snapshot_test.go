package snapshot_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/snapshot"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/local"
	"github.com/headwater-log/headwater/stream"
)

func list(w *storetest.World) []snapshot.Name {
	w.Helper()
	return check.Must(snapshot.List(w.Context(), w.Set.Objects))(w)
}

// named returns the names of the streams in the only snapshot.
func named(w *storetest.World) (names []string) {
	w.Helper()
	all := list(w)
	check.Equal(w, len(all), 1)
	for kv, err := range check.Must(snapshot.Read(w.Context(), w.Set.Objects, all[0]))(w).Records() {
		check.OK(w, err)
		if layout, is := check.Must(catalog.Parse(kv))(w).(*catalog.Layout); is {
			names = append(names, layout.Name)
		}
	}
	return names
}

func TestANewNameIsStoredSoonAndOtherChangesInTime(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		time.Sleep(time.Minute)
		s := n.Stream("s", stream.Config{})
		time.Sleep(16 * time.Second)
		check.Equal(w, named(w), []string{"s"})

		before := list(w)
		s.Add("a")
		time.Sleep(4 * time.Minute)
		check.Equal(w, list(w), before)
		time.Sleep(2 * time.Minute)
		check.True(w, list(w)[0].Number > before[0].Number)
		check.Equal(w, named(w), []string{"s"})
	})
}

func TestAnIdleStoreStoresNoSnapshotButReplacesADamagedOne(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Open(storetest.Background).Stream("s", stream.Config{}).Add("a")
		w.Open(storetest.Background)
		time.Sleep(2 * time.Hour)
		before := list(w)
		time.Sleep(2 * time.Hour)
		check.Equal(w, list(w), before)

		w.Flip(before[0].Key(), 30)
		time.Sleep(6 * time.Minute)
		check.Equal(w, named(w), []string{"s"})
	})
}

func TestMetadataThatIsWipedOrACopyLeavesTheSnapshot(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		n.Stream("s", stream.Config{})
		time.Sleep(time.Minute)
		before := list(w)

		info := w.Set.Meta.Info()
		info.Identity = "elsewhere"
		elsewhere := w.Set
		elsewhere.Meta = storetest.WithInfo(w.Set.Meta, info)
		copied := w.On(elsewhere).Open()
		copied.Stream("of the copy", stream.Config{})
		copied.MustClose()
		check.Equal(w, list(w), before)

		w.Wipe("")
		time.Sleep(time.Hour)
		_ = n.Close(w.Context())
		check.Equal(w, list(w), before)
	})
}

func TestErasingCoversSnapshots(t *testing.T) {
	for _, interval := range []time.Duration{0, -1} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			n.Stream("SECRET-NAME-OF-A-STREAM", stream.Config{})
			n.MustClose()
			n = w.Open(func(o *headwater.Options) { o.SnapshotInterval = interval })
			n.DeleteStreams()
			n.MustCollect()
			check.Equal(w, len(w.RemainsInStorage("SECRET-NAME-OF-A-STREAM")), 1)
			check.OK(w, check.ErrOf(n.Erase(w.Context(), erase.PassOptions{})))
			check.Equal(w, w.RemainsInStorage("SECRET-NAME-OF-A-STREAM"), nil)
			check.Equal(w, len(list(w)) == 1, interval == 0)
		})
	}
}

func TestAnEmptyListingDoesNotHideASnapshotFromAnErasure(t *testing.T) {
	listing := func(call faults.Call) bool {
		return call.Op == provider.ObjectList && strings.HasPrefix(call.Key, snapshot.Prefix)
	}
	for _, interval := range []time.Duration{0, -1} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			n.Stream(storetest.Secret, stream.Config{})
			n.MustClose()
			n = w.Open(func(o *headwater.Options) { o.SnapshotInterval = interval })
			n.DeleteStreams()
			n.Always(storetest.Op(provider.ObjectList), faults.Fault{Kind: faults.Vanish})
			check.Refused(w, check.ErrOf(n.Erase(w.Context(), erase.PassOptions{})), outcome.Unavailable)

			n.Once(listing, faults.Fault{Kind: faults.Vanish})
			check.OK(w, check.ErrOf(n.Erase(w.Context(), erase.PassOptions{})))
			check.Equal(w, w.Remains(storetest.Secret), nil)
		})
	}
}

func TestASlowSnapshotDoesNotUndoAnErasure(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		slow, other := w.Open(storetest.Background), w.Open()
		slow.Stream("secret", stream.Config{})
		time.Sleep(time.Minute)
		slow.Stream("kept", stream.Config{})
		paused, resume := slow.PauseAt(func(call faults.Call) bool {
			return call.Op == provider.ObjectPut && strings.HasPrefix(call.Key, snapshot.Prefix)
		})
		<-paused
		time.Sleep(time.Second)
		check.OK(w, other.Stream("secret", stream.Config{}).Delete(w.Context()))
		check.OK(w, check.ErrOf(other.Erase(w.Context(), erase.PassOptions{})))
		resume()
		time.Sleep(time.Second)
		check.Equal(w, named(w), []string{"kept"})
	})
}

func TestAFailedSnapshotKeepsTheLastAndDoesNotFailClose(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Stream("s", stream.Config{})
		n.MustClose()
		meters := storetest.NewMeters()
		n = w.Open(meters.Option, storetest.Background)
		n.Stream("t", stream.Config{})
		n.Always(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace})
		time.Sleep(time.Minute)
		check.True(w, meters.Total(w, "store.operations", "snapshot", "no_space") > 0)
		n.MustClose()
		check.Equal(w, named(w), []string{"s"})
	})
}

func TestADirectoryThatWasOnlyReadKeepsItsSnapshot(t *testing.T) {
	dir := t.TempDir()
	after := func(use func(*storetest.Node)) []snapshot.Name {
		n := storetest.OpenDir(t, dir)
		use(n)
		n.MustClose()
		p := check.Must(local.Open(t.Context(), dir, local.Options{}))(t)
		defer func() { check.OK(t, p.Close()) }()
		return list(&storetest.World{TB: t, Set: p.Set()})
	}
	add := func(n *storetest.Node) { n.Stream("s", stream.Config{}).Add("a") }
	first := after(add)
	check.Equal(t, after(func(n *storetest.Node) { n.Stream("s", stream.Config{}).CheckValues("a") }), first)
	second := after(add)
	check.True(t, len(second) == 1 && second[0].Number > first[0].Number)
}

// BenchmarkClose times a directory's Open, one append and Close at 100,000 streams, with a snapshot and without.
func BenchmarkClose(b *testing.B) {
	const streams, creators = 100_000, 250
	dir, ctx := b.TempDir(), b.Context()
	n := storetest.OpenDir(b, dir)
	var wg sync.WaitGroup
	for creator := range creators {
		wg.Go(func() {
			for i := creator; i < streams; i += creators {
				n.Stream(fmt.Sprintf("accounts/%d", i), stream.Config{}).Add("a")
			}
		})
	}
	wg.Wait()
	n.MustClose()
	took := map[time.Duration]time.Duration{}
	for b.Loop() {
		for _, interval := range []time.Duration{-1, 0} {
			start := time.Now()
			n := storetest.OpenDir(b, dir, func(o *headwater.Options) { o.SnapshotInterval = interval })
			n.Stream("accounts/0", stream.Config{}).Add("b")
			n.MustClose()
			took[interval] += time.Since(start)
		}
	}
	b.ReportMetric(float64(took[0].Milliseconds())/float64(b.N), "with-ms")
	b.ReportMetric(float64(took[-1].Milliseconds())/float64(b.N), "without-ms")
	p := check.Must(local.Open(ctx, dir, local.Options{}))(b)
	b.ReportMetric(float64(list(&storetest.World{TB: b, Set: p.Set()})[0].Size)/streams, "bytes/stream")
	check.OK(b, p.Close())
}

func TestOneSlowRequestDoesNotPutOffLaterSnapshots(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		n.Once(func(call faults.Call) bool {
			return call.Op == provider.ObjectPut && strings.HasPrefix(call.Key, snapshot.Prefix)
		}, faults.Fault{Delay: 3 * time.Minute})
		time.Sleep(10 * time.Minute)
		n.Stream("s", stream.Config{})
		time.Sleep(time.Minute)
		check.Equal(w, named(w), []string{"s"})
	})
}

func TestAnErasureOutdoesAnOlderSnapshotThatAWrongClockHasNumbered(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		storing := func(call faults.Call) bool {
			return call.Op == provider.ObjectPut && strings.HasPrefix(call.Key, snapshot.Prefix)
		}
		slow, other := w.OpenSkewed(10*time.Second, storetest.Background), w.Open()
		slow.Stream("secret", stream.Config{})
		time.Sleep(time.Minute)
		slow.Stream("kept", stream.Config{})
		paused, resume := slow.PauseAt(storing)
		<-paused
		check.OK(w, other.Stream("secret", stream.Config{}).Delete(w.Context()))
		other.Before(storing, func() {
			resume()
			time.Sleep(time.Millisecond)
		})
		check.OK(w, check.ErrOf(other.Erase(w.Context(), erase.PassOptions{})))
		check.Equal(w, named(w), []string{"kept"})
	})
}
