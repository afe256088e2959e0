package headwater_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

func TestReadBounds(t *testing.T) {
	eachWAL(t, func(w *world, config stream.Config) {
		n := w.open()
		s := n.stream("s", config)
		s.add("0", "1")
		ok(w, second(s.Append(w.Context(), stream.Entry{Value: []byte("2 to 6"), Span: 5}, stream.Entry{Value: []byte("7")})))
		s.add("8")
		ok(w, second(s.Trim(w.Context(), 1)))
		type req = stream.ReadRequest
		for range 2 { // from commits, then from a generation
			for _, c := range []struct {
				req     req
				offsets []stream.Offset
				next    stream.Offset
				class   outcome.Class
			}{
				{req{From: stream.Oldest}, []stream.Offset{1, 2, 7, 8}, 9, 0},
				{req{From: 1, MaxEntries: 2}, []stream.Offset{1, 2}, 7, 0},
				{req{From: 1, MaxBytes: 6}, []stream.Offset{1}, 2, 0},
				{req{From: 1, MaxBytes: 8}, []stream.Offset{1, 2, 7}, 8, 0},
				{req{From: 2, MaxBytes: 1}, []stream.Offset{2}, 7, 0},
				{req{From: 2, MaxBytes: 1, StrictBytes: true}, nil, 2, outcome.TooLarge},
				{req{From: 4, Until: 8}, []stream.Offset{2, 7}, 8, 0},
				{req{From: 1, Until: 3}, []stream.Offset{1, 2}, 7, 0},
				{req{From: 7, Until: 7}, nil, 7, 0},
				{req{From: 8, Until: 100}, []stream.Offset{8}, 9, 0},
				{req{From: 2, ExactStart: true, MaxEntries: 1}, []stream.Offset{2}, 7, 0},
				{req{From: 4, ExactStart: true}, nil, 4, outcome.OutOfRange},
				{req{From: 0}, nil, 0, outcome.Trimmed},
				{req{From: 9}, nil, 9, outcome.EndOfStream},
				{req{From: 10}, nil, 10, outcome.OutOfRange},
				{req{From: -1}, nil, -1, outcome.OutOfRange},
			} {
				res, err := s.Read(w.Context(), c.req)
				var offsets []stream.Offset
				for _, e := range res.Entries {
					offsets = append(offsets, e.Offset)
				}
				equal(w, []any{c.req, offsets, res.Next, outcome.ClassOf(err), span(res.Trim, res.End)}, []any{c.req, c.offsets, c.next, c.class, span(1, 9)})
			}
			n.retire()
		}
		for _, bad := range []req{{View: 3}, {MaxEntries: -1}, {From: 5, Until: 2}} {
			refused(w, second(s.Read(w.Context(), bad)), outcome.Invalid)
		}
	})
}

func TestEntriesEndsWhereTheStreamDid(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.open().stream("s", ledgerOnly)
		s.holds()
		s.add(slices.Repeat([]string{string(noise(1, 600<<10))}, 4)...)
		count := 0
		for _, err := range s.Entries(w.Context(), 0) {
			ok(w, err)
			count++
			s.add("more")
		}
		equal(w, count, 4)
	})
}

func TestOffsetAt(t *testing.T) {
	eachWAL(t, func(w *world, config stream.Config) {
		n, rng := w.open(), rand.New(rand.NewPCG(1, 2))
		s := n.stream("s", config)
		var all []stream.Entry
		for i := range 60 {
			batch := make([]stream.Entry, 10)
			for j := range batch { // rising, but out of order
				batch[j] = stream.Entry{Value: noise(1, 2000), Span: 2, Time: time.Unix(int64(100*i+rng.IntN(400)), 0).UTC()}
			}
			res, err := s.Append(w.Context(), batch...)
			ok(w, err)
			if all = append(all, placed(batch, res.Range.Start)...); i == 20 {
				n.retire()
			}
		}
		check := func() {
			for second := int64(-100); second < 6500; second += 97 {
				want := stream.Offset(1200)
				if i := slices.IndexFunc(all, func(e stream.Entry) bool { return e.Time.Unix() >= second }); i >= 0 {
					want = all[i].Offset
				}
				got, err := s.OffsetAt(w.Context(), time.Unix(second, 0))
				ok(w, err)
				equal(w, got, want)
			}
		}
		check()
		n.retire()
		check()
		ok(w, second(s.Trim(w.Context(), 510)))
		all = all[255:]
		check()
	})
}

func follow(ctx context.Context, s *handle) <-chan string {
	values := make(chan string, 100)
	go func() {
		defer close(values)
		for entry, err := range s.Follow(ctx, 0) {
			if err != nil {
				values <- outcome.ClassOf(err).String()
				return
			}
			values <- string(entry.Value)
		}
	}()
	return values
}

func TestFollowersAreServedFromMemory(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s := n.stream("s", ledgerOnly)
		s.add("old")
		var followers []<-chan string
		for range 1000 {
			followers = append(followers, follow(w.Context(), s))
		}
		synctest.Wait()
		reads, start := n.calls(provider.MetaGet)+n.calls(provider.MetaScan)+n.calls(provider.LedgerRead), time.Now()
		s.add("a", "b")
		s.add("c")
		for _, values := range followers {
			equal(w, []string{<-values, <-values, <-values, <-values}, []string{"old", "a", "b", "c"})
		}
		equal(w, n.calls(provider.MetaGet)+n.calls(provider.MetaScan)+n.calls(provider.LedgerRead), reads)
		ok(w, s.Seal(w.Context()))
		for _, values := range followers {
			_, more := <-values
			equal(w, more, false)
		}
		equal(w, time.Since(start), 0)
	})
}

func TestFollowAcrossProcessesAndToEachEnd(t *testing.T) {
	bubble(t, func(w *world) {
		writer, reader := w.open(), w.open()
		ctx, cancel := context.WithCancel(w.Context())
		defer cancel()
		for want, end := range map[string]func(s *handle){
			"":          func(s *handle) { ok(w, s.Seal(w.Context())) },
			"not_found": func(s *handle) { ok(w, s.Delete(w.Context())) },
		} {
			s := writer.stream("s"+want, objectWAL)
			values := follow(ctx, reader.stream("s"+want, objectWAL))
			synctest.Wait()
			s.add("a")
			equal(w, <-values, "a")
			end(s)
			equal(w, <-values, want)
		}
		cancelled, closed := follow(ctx, reader.stream("t", objectWAL)), follow(w.Context(), reader.stream("t", objectWAL))
		synctest.Wait()
		cancel()
		equal(w, <-cancelled, "canceled")
		ok(w, reader.Close(w.Context()))
		equal(w, <-closed, "closed")
	})
}

func TestOneWatchCoversManyStreams(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		watch := n.Watch()
		defer watch.Close()
		var streams []*handle
		for i := range 100 {
			streams = append(streams, n.stream(fmt.Sprint(i), ledgerOnly))
			streams[i].add("seen")
			ok(w, watch.Add(w.Context(), streams[i].ID(), 1))
		}
		next := func(want ...stream.Change) {
			w.Helper()
			got, err := watch.Next(w.within(time.Second))
			equal(w, []any{got, outcome.ClassOf(err) == outcome.Timeout}, []any{want, want == nil})
		}
		polls := n.calls(provider.MetaGet)
		next()
		if polls = n.calls(provider.MetaGet) - polls; polls > 4 {
			w.Fatalf("a second of watching took %d requests", polls)
		}
		streams[7].add("a")
		streams[7].add("b")
		synctest.Wait()
		next(stream.Change{Stream: streams[7].ID(), End: 3})
		watch.Remove(streams[7].ID())
		streams[7].add("c")
		next()
		ok(w, watch.Add(w.Context(), streams[7].ID(), 3))
		next(stream.Change{Stream: streams[7].ID(), End: 4})
		ok(w, streams[9].Delete(w.Context()))
		next(stream.Change{Stream: streams[9].ID(), End: 1, Deleted: true})
	})
}

func TestDamageIsReportedWithItsStreamAndRange(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s := n.stream("s", objectWAL)
		s.add("a")
		object := w.newObjects(func() { s.add("b", "c") })[0]
		s.add("d")
		damaged := func(root string) {
			w.Helper()
			fresh := w.open()
			s := fresh.stream("s", objectWAL)
			res, err := s.Read(w.Context(), stream.ReadRequest{})
			equal(w, []any{len(res.Entries), res.Next, err}, []any{1, stream.Offset(1), nil})
			found := refused(w, second(s.Read(w.Context(), stream.ReadRequest{From: 1})), outcome.Damaged)
			equal(w, []any{found.Stream, *found.Damage}, []any{"s", outcome.Damage{Start: 1, End: 3, Root: root}})
			ok(w, second(s.Read(w.Context(), stream.ReadRequest{From: 3})))
			var verified []outcome.Damage
			_, err = fresh.Verify(w.Context(), read.VerifyOptions{OnDamage: func(e *outcome.Error) { verified = append(verified, *e.Damage) }})
			refused(w, err, outcome.Damaged)
			equal(w, verified, []outcome.Damage{*found.Damage})
		}
		w.flip(object, 10)
		damaged(object[17:])
		ok(w, w.set.Objects.Delete(w.Context(), object))
		damaged(object[17:])
		w.put(provider.KV{Key: w.records(commitKeys)[1].Key})
		damaged("the catalog")
	})
}

func TestWhatOnlyLooksLikeDamage(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		n.stream("s", objectWAL).add("a")
		n.retire()
		fresh := w.open()
		s := fresh.stream("s", objectWAL)
		fresh.always(op(provider.ObjectRead), faults.Fault{Kind: faults.Vanish}) // the marker is not found either
		equal(w, retryable(refused(w, second(s.Read(w.Context(), stream.ReadRequest{})), outcome.Unavailable)), true)
		fresh.once(op(provider.ObjectRead), faults.Fault{Kind: faults.Corrupt}) // a bad transfer
		s.holds("a")
		equal(w, fresh.calls(provider.MetaCommit), 0)
	})
}

func TestIndexPagesAreDerived(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.open().stream("s", objectWAL)
		var want []string
		for i := range 200 {
			want = append(want, fmt.Sprint(i))
			s.add(want[i])
			synctest.Wait()
		}
		pages := w.records(pageKeys)
		equal(w, len(pages), 3)
		reader := w.open()
		reader.stream("s", objectWAL).holds(want...)
		synctest.Wait()
		equal(w, reader.calls(provider.MetaCommit), 0)

		for _, spoil := range []func(){func() { w.wipe(pageKeys) }, func() { w.put(provider.KV{Key: pages[1].Key, Value: []byte("junk")}) }} {
			spoil()
			reader.always(writing(pageKeys), faults.Fault{Delay: time.Second}) // repair is off the read's path
			start := time.Now()
			reader.stream("s", objectWAL).holds(want...)
			equal(w, time.Since(start), 0)
			time.Sleep(time.Minute)
			equal(w, w.records(pageKeys)[:3], pages)
		}
		reader.verify()
	})
}

func TestRunningOutOfBudgetIsNeverAbsence(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s := n.stream("s", ledgerOnly)
		want := slices.Repeat([]string{"x"}, 100)
		for _, value := range want {
			s.add(value)
		}
		frugal := w.open(func(o *headwater.Options) { o.Read.MaxScans = 1 })
		frugal.stream("s", ledgerOnly).holds(want...)

		ok(w, s.Reconfigure(w.Context(), stream.Config{Profile: stream.LedgerAsyncObject}))
		n.materialize()
		frugal.always(op(provider.ObjectRead), faults.Fault{Kind: faults.Fail})
		err := second(frugal.stream("s", ledgerOnly).Read(w.Context(), stream.ReadRequest{}))
		equal(w, retryable(refused(w, err, outcome.OverBudget)), true)
	})
}

func TestConcurrentFetchesBecomeOne(t *testing.T) {
	bubble(t, func(w *world) {
		w.open().stream("s", objectWAL).add("a")
		n := w.open()
		s, reads := n.stream("s", objectWAL), n.calls(provider.ObjectRead)
		n.always(op(provider.ObjectRead), faults.Fault{Delay: time.Second})
		// The first gives up, which must not fail the others.
		go func() { _, _ = s.Read(w.within(time.Millisecond), stream.ReadRequest{}) }()
		synctest.Wait()
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() { s.holds("a") })
		}
		wg.Wait()
		s.holds("a")
		equal(w, n.calls(provider.ObjectRead)-reads, 2)
	})
}

func TestCatchingUpTakesFewRequestsAndABoundedCache(t *testing.T) {
	bubble(t, func(w *world) {
		const mebibytes = 96
		n := w.open()
		s := n.stream("s", stream.Config{})
		var batch []stream.Entry
		for value := range slices.Chunk(noise(1, 1<<20), 16<<10) {
			batch = append(batch, stream.Entry{Value: value})
		}
		for range mebibytes {
			ok(w, second(s.Append(w.Context(), batch...)))
		}
		n.retire()

		reader := w.open(func(o *headwater.Options) { o.Read.CacheBytes = 80 << 20 })
		s = reader.stream("s", stream.Config{})
		reader.always(op(provider.ObjectRead), faults.Fault{Delay: 50 * time.Millisecond})
		for range 2 { // the second time, the start has left the cache
			calls, bytes := reader.Count(provider.ObjectRead)
			equal(w, len(s.entries(stream.Committed)), mebibytes*len(batch))
			after, bytesAfter := reader.Count(provider.ObjectRead)
			if calls, bytes = after-calls, bytesAfter-bytes; calls > 32 || bytes > (mebibytes+1)<<20 || bytes < 16<<20 {
				w.Fatalf("%d requests for %d bytes", calls, bytes)
			}
		}
	})
}
