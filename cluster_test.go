package headwater_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

type declaredMeta struct {
	provider.Meta
	info provider.Info
}

func (m declaredMeta) Info() provider.Info { return m.info }

type sharedObjects struct{ provider.Objects }

func (sharedObjects) Info() provider.Info { return provider.Info{Name: "memory", Shared: true} }

// share makes the world's storage pass for one that several machines reach, with some abilities.
func (w *world) share(info provider.Info) {
	info.Name, info.Shared = "memory", true
	w.set = provider.Set{Meta: declaredMeta{w.set.Meta, info}, Objects: sharedObjects{w.set.Objects}}
}

func as(roles headwater.Roles) option {
	return func(o *headwater.Options) { background(o); o.Roles = roles }
}

func (n *node) metadataCalls() int64 {
	return n.calls(provider.MetaGet) + n.calls(provider.MetaScan) + n.calls(provider.MetaCommit) + n.calls(provider.MetaSweep)
}

func TestAReaderReadsAndChangesNothing(t *testing.T) {
	bubble(t, func(w *world) {
		w.share(provider.Info{})
		refused(w, second(headwater.New(w.Context(), w.set, headwater.Options{MustExist: true})), outcome.NotFound)
		refused(w, second(headwater.New(w.Context(), w.set, headwater.Options{Roles: 16})), outcome.Invalid)
		w.open().stream("s", stream.Config{}).add("a")
		n, ctx := w.open(as(headwater.RoleReader)), w.Context()
		s := n.stream("s", stream.Config{})
		s.holds("a")
		ns := n.Namespace("ns")
		for _, err := range []error{
			second(s.Append(ctx, texts("b")...)), second(n.Create(ctx, "t", stream.Config{})), second(s.Trim(ctx, 1)), s.Seal(ctx), s.Delete(ctx),
			second(n.Materialize(ctx, materialize.PassOptions{})), second(n.Collect(ctx, gc.PassOptions{})),
			second(ns.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: coord.Record{Key: "k"}}}})), second(ns.Acquire(ctx, "l", coord.LeaseOptions{})),
		} {
			refused(w, err, outcome.Unsupported)
		}
		time.Sleep(time.Hour)
		equal(w, n.calls(provider.MetaCommit), 0)
	})
}

func TestBackgroundWorkSpreadsAndMovesWhenAProcessDies(t *testing.T) {
	bubble(t, func(w *world) {
		w.share(provider.Info{})
		const streams = 300
		writer, m := w.open(as(headwater.RoleWriter)), newMeters()
		var workers []*node
		for i := range 3 {
			workers = append(workers, w.open(as(headwater.RoleMaterializer|headwater.RoleCollector), m.option, func(o *headwater.Options) { o.Metrics.Name = fmt.Sprint("w", i) }))
		}
		round := func() {
			for i := range streams {
				writer.stream(fmt.Sprint(i), stream.Config{}).add("a")
			}
			time.Sleep(5 * time.Minute)
			for i := range streams {
				status := writer.stream(fmt.Sprint(i), stream.Config{}).status()
				equal(w, status.Checkpoint, status.End)
			}
			if objects := len(w.objects()); objects > 20 {
				w.Fatalf("%d objects are left", objects)
			}
		}
		time.Sleep(2 * time.Minute)
		round()
		equal(w, m.read(w, "materialize.payload"), streams)
		for i := range workers {
			if built, deleted := m.read(w, "materialize.payload", fmt.Sprint("w", i)), m.read(w, "gc.deletes", fmt.Sprint("w", i)); built < streams/6 || deleted < streams/6 {
				w.Errorf("worker %d built %v and deleted %v", i, built, deleted)
			}
		}
		equal(w, m.read(w, "materialize.events")+m.read(w, "gc.events"), 0) // nobody raced
		workers[0].crash()
		workers[1].crash()
		round()
	})
}

func TestAWorkerThatCannotDoItsShareIsHelped(t *testing.T) {
	bubble(t, func(w *world) {
		w.share(provider.Info{})
		sick, n := w.open(as(headwater.RoleMaterializer|headwater.RoleCollector)), w.open(as(headwater.RoleWriter))
		sick.always(op(provider.ObjectPut, provider.ObjectRead, provider.ObjectStat, provider.ObjectDelete), faults.Fault{Kind: faults.Fail})
		w.open(as(headwater.RoleMaterializer | headwater.RoleCollector))
		time.Sleep(2 * time.Minute)
		for i := range 40 {
			n.stream(fmt.Sprint(i), compacting).add("a")
		}
		ok(w, n.Close(w.Context()))
		time.Sleep(3 * time.Hour)
		page, err := w.open().List(w.Context(), headwater.ListRequest{})
		ok(w, err)
		for _, s := range page.Streams {
			equal(w, []stream.Offset{s.Checkpoint, s.Compacted.End}, []stream.Offset{1, 1})
		}
		if objects := len(w.objects()); objects > 10 {
			w.Errorf("%d objects are left", objects)
		}
	})
}

func TestShortLivedCollectorsFreeBlobsAndPruneEpochs(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		for i := range 48 {
			n.stream(fmt.Sprint(i), ledgerOnly).writer(0)
		}
		for range 8 {
			collector := w.open(as(headwater.RoleCollector), func(o *headwater.Options) { o.GC.SettleWindow = time.Minute })
			for range 4 {
				old, err := n.Namespace("ns").Get(w.Context(), "k")
				ok(w, errors.Join(err, second(n.Namespace("ns").Commit(w.Context(), coord.Txn{Changes: []coord.Change{{Old: old, Blob: []byte("b")}}}))))
				time.Sleep(3 * time.Minute)
				equal(w, len(w.objects()), 1)
			}
			time.Sleep(8 * time.Hour)
			ok(w, collector.Close(w.Context()))
		}
		equal(w, w.records("e"), nil)
	})
}

func TestAnIdleStoreHardlyAsksItsMetadata(t *testing.T) {
	bubble(t, func(w *world) {
		w.share(provider.Info{})
		// Each stream has retention to watch and a root of its own, which is the most that it can ask of GC.
		const streams = 2000
		n := w.open(as(0), func(o *headwater.Options) { o.Materialize.GenerationBytes, o.Append.Linger = 16, 1 })
		for i := range streams {
			n.stream(fmt.Sprint(i), stream.Config{Retention: stream.Retention{Age: 3 * time.Hour}}).add("a")
		}
		time.Sleep(30 * time.Minute)
		equal(w, len(w.objects()), streams)
		before := n.metadataCalls()
		time.Sleep(2 * time.Hour)
		if rate := float64(n.metadataCalls()-before) / 7200; rate > 10*streams/10_000 {
			w.Errorf("%.2f calls a second", rate)
		}
		time.Sleep(40 * time.Minute)
		equal(w, w.objects(), nil)
	})
}

func TestATakeoverCostsTheSameAtAnySize(t *testing.T) {
	bubble(t, func(w *world) {
		for _, commits := range []int{1, 1000} {
			s := w.open().stream(fmt.Sprint(commits), objectWAL)
			for range commits {
				s.add("a")
			}
			n := w.open()
			taken := n.stream(s.Name(), objectWAL)
			calls, reads := n.metadataCalls(), n.calls(provider.ObjectRead)
			taken.writer(0)
			equal(w, []int64{n.metadataCalls() - calls, n.calls(provider.ObjectRead) - reads}, []int64{2, 0})
		}
	})
}

func TestHintsWakeFollowersAndPollingIsBehindThem(t *testing.T) {
	bubble(t, func(w *world) {
		hints, broken := make(chan string), make(chan struct{})
		w.share(provider.Info{Hints: func(ctx context.Context, _ string, hint func(string)) error {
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
		s, n := w.open().stream("s", objectWAL), w.open()
		watch := n.Watch()
		defer watch.Close()
		ok(w, watch.Add(w.Context(), s.ID(), 0))
		wakes := func(after func()) time.Duration {
			time.Sleep(time.Second)
			s.add("a")
			start := time.Now()
			after()
			ok(w, second(watch.Next(w.Context())))
			return time.Since(start)
		}
		equal(w, wakes(func() { hints <- w.records(headKeys)[0].Key }), 0)
		equal(w, wakes(func() {}), 8*time.Second) // at the poll of second 10

		n.once(op(provider.MetaGet), faults.Fault{Kind: faults.Fail})
		equal(w, wakes(func() { hints <- w.records(headKeys)[0].Key }), 250*time.Millisecond)
		close(broken)
		if took := wakes(func() {}); took > 250*time.Millisecond {
			w.Fatal(took)
		}
	})
}
