package headwater_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

type sharedObjects struct{ provider.Objects }

func (sharedObjects) Info() provider.Info { return provider.Info{Name: "memory", Shared: true} }

// share makes the world's storage pass for one that several machines reach, with some abilities.
func share(w *storetest.World, info provider.Info) {
	info.Name, info.Shared = "memory", true
	w.Set = provider.Set{Meta: storetest.WithInfo(w.Set.Meta, info), Objects: sharedObjects{w.Set.Objects}}
}

func as(roles headwater.Roles) storetest.Option {
	return func(o *headwater.Options) { storetest.Background(o); o.Roles = roles }
}

func TestAReaderReadsAndChangesNothing(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		share(w, provider.Info{})
		check.Refused(w, check.ErrOf(headwater.New(w.Context(), w.Set, headwater.Options{MustExist: true})), outcome.NotFound)
		check.Refused(w, check.ErrOf(headwater.New(w.Context(), w.Set, headwater.Options{Roles: 16})), outcome.Invalid)
		w.Open().Stream("s", stream.Config{}).Add("a")
		n, ctx := w.Open(as(headwater.RoleReader)), w.Context()
		s := n.Stream("s", stream.Config{})
		s.CheckValues("a")
		ns := n.Namespace("ns")
		for _, err := range []error{
			check.ErrOf(s.Append(ctx, storetest.Texts("b")...)), check.ErrOf(n.Create(ctx, "t", stream.Config{})), check.ErrOf(s.Trim(ctx, 1)), s.Seal(ctx), s.Delete(ctx),
			check.ErrOf(n.Materialize(ctx, materialize.PassOptions{})), check.ErrOf(n.Collect(ctx, gc.PassOptions{})),
			check.ErrOf(ns.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: coord.Record{Key: "k"}}}})), check.ErrOf(ns.Acquire(ctx, "l", coord.LeaseOptions{})),
		} {
			check.Refused(w, err, outcome.Unsupported)
		}
		time.Sleep(time.Hour)
		check.Equal(w, n.Calls(provider.MetaCommit), 0)
	})
}

func TestBackgroundWorkSpreadsAndMovesWhenAProcessDies(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		share(w, provider.Info{})
		const streams = 300
		writer, m := w.Open(as(headwater.RoleWriter)), storetest.NewMeters()
		var workers []*storetest.Node
		for i := range 3 {
			workers = append(workers, w.Open(as(headwater.RoleMaterializer|headwater.RoleCollector), m.Option, func(o *headwater.Options) { o.Metrics.Name = fmt.Sprint("w", i) }))
		}
		round := func() {
			for i := range streams {
				writer.Stream(fmt.Sprint(i), stream.Config{}).Add("a")
			}
			time.Sleep(5 * time.Minute)
			for i := range streams {
				status := writer.Stream(fmt.Sprint(i), stream.Config{}).MustStatus()
				check.Equal(w, status.Checkpoint, status.End)
			}
			if objects := len(w.Objects()); objects > 20 {
				w.Fatalf("%d objects are left", objects)
			}
		}
		time.Sleep(2 * time.Minute)
		round()
		check.Equal(w, m.Total(w, "materialize.payload"), streams)
		for i := range workers {
			if built, deleted := m.Total(w, "materialize.payload", fmt.Sprint("w", i)), m.Total(w, "gc.deletes", fmt.Sprint("w", i)); built < streams/6 || deleted < streams/6 {
				w.Errorf("worker %d built %v and deleted %v", i, built, deleted)
			}
		}
		check.Equal(w, m.Total(w, "materialize.events")+m.Total(w, "gc.events"), 0) // nobody raced
		workers[0].Crash()
		workers[1].Crash()
		round()
	})
}

func TestAWorkerThatCannotDoItsShareIsHelped(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		share(w, provider.Info{})
		sick, n := w.Open(as(headwater.RoleMaterializer|headwater.RoleCollector)), w.Open(as(headwater.RoleWriter))
		sick.Always(storetest.Op(provider.ObjectPut, provider.ObjectRead, provider.ObjectStat, provider.ObjectDelete), faults.Fault{Kind: faults.Fail})
		w.Open(as(headwater.RoleMaterializer | headwater.RoleCollector))
		time.Sleep(2 * time.Minute)
		for i := range 40 {
			n.Stream(fmt.Sprint(i), storetest.Compacting).Add("a")
		}
		n.MustClose()
		time.Sleep(3 * time.Hour)
		page, err := w.Open().List(w.Context(), headwater.ListRequest{})
		check.OK(w, err)
		for _, s := range page.Streams {
			check.Equal(w, s.Checkpoint, 1)
			check.Equal(w, s.Compacted.End, 1)
		}
		if objects := len(w.Objects()); objects > 10 {
			w.Errorf("%d objects are left", objects)
		}
	})
}

func TestAnIdleStoreHardlyAsksItsMetadata(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		share(w, provider.Info{})
		// Each stream has retention to watch and a root of its own, which is the most that it can ask of GC.
		const streams = 2000 / check.Stride
		n := w.Open(as(0), func(o *headwater.Options) { o.Materialize.GenerationBytes, o.Append.Linger = 16, 1 })
		for i := range streams {
			n.Stream(fmt.Sprint(i), stream.Config{Retention: stream.Retention{Age: 3 * time.Hour}}).Add("a")
		}
		time.Sleep(30 * time.Minute)
		check.Equal(w, len(w.Objects()), streams)
		before := n.MetadataCalls()
		time.Sleep(2 * time.Hour)
		if rate := float64(n.MetadataCalls()-before) / 7200; rate > 2 { // 10 for each 10,000 streams
			w.Errorf("%.2f calls a second", rate)
		}
		time.Sleep(40 * time.Minute)
		check.Equal(w, w.Objects(), nil)
	})
}

func TestHintsWakeFollowersAndPollingIsBehindThem(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		hints, broken := make(chan string), make(chan struct{})
		share(w, provider.Info{Hints: func(ctx context.Context, _ string, hint func(string)) error {
			for key := ""; ; {
				select {
				case <-broken:
					return outcome.Unavailable
				default:
					hint(key)
				}
				select {
				case key = <-hints:
				case <-broken:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
		}})
		s, n := w.Open().Stream("s", storetest.ObjectWAL), w.Open()
		watch := n.Watch()
		defer watch.Close()
		check.OK(w, watch.Add(w.Context(), s.ID(), 0))
		wakes := func(after func()) time.Duration {
			time.Sleep(time.Second)
			s.Add("a")
			start := time.Now()
			after()
			check.OK(w, check.ErrOf(watch.Next(w.Context())))
			return time.Since(start)
		}
		check.Equal(w, wakes(func() { hints <- w.Records(storetest.HeadKeys)[0].Key }), 0)
		check.Equal(w, wakes(func() {}), 8*time.Second) // at the poll of second 10

		n.Once(storetest.Op(provider.MetaGet), faults.Fault{Kind: faults.Fail})
		check.Equal(w, wakes(func() { hints <- w.Records(storetest.HeadKeys)[0].Key }), 250*time.Millisecond)
		close(broken)
		if took := wakes(func() {}); took > 250*time.Millisecond {
			w.Fatal(took)
		}
	})
}
