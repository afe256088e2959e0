package read_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// nearAndFar runs a test on storage that is in the page cache, and on storage that is not.
func nearAndFar(t *testing.T, test func(w *storetest.World)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4)) // one core would fetch alone
	t.Run("near", func(t *testing.T) { storetest.Run(t, func(w *storetest.World) { w.Near(); test(w) }) })
	t.Run("far", func(t *testing.T) { storetest.Run(t, test) })
}

// commit appends a batch, and returns it as it reads back.
func commit(h *storetest.Handle, entries []stream.Entry) []stream.Entry {
	h.World.Helper()
	res, err := h.Append(h.World.Context(), entries...)
	check.OK(h.World, err)
	return storetest.Placed(entries, res.Range.Start)
}

// noisy returns n entries of one size.
func noisy(seed, n, size int) (entries []stream.Entry) {
	for value := range slices.Chunk(storetest.Noise(byte(seed), n*size), size) {
		entries = append(entries, stream.Entry{Value: value, Span: 1, Time: time.Unix(int64(seed), 0).UTC()})
	}
	return entries
}

// scribble does to a buffer what its next read may.
func scribble(b *stream.Buffer) {
	clear(b.Bytes[:cap(b.Bytes)])
	clear(b.Entries[:cap(b.Entries)])
}

// scanned checks that a scan yields want, each entry in its turn, and returns the class of its error.
// It calls midway, if that is set, after the second entry, which begins the second read.
func scanned(h *storetest.Handle, req stream.ScanRequest, want []stream.Entry, midway func()) (n int, class outcome.Class) {
	h.World.Helper()
	for entry, err := range h.Scan(h.World.Context(), req) {
		if err != nil {
			return n, outcome.ClassOf(err)
		}
		storetest.CheckEntries(h.World, []stream.Entry{entry}, want[n:min(n+1, len(want))])
		n++
		if n == 2 && midway != nil {
			midway()
		}
	}
	check.Equal(h.World, n, len(want))
	return n, 0
}

func TestReusedMemoryChangesNoOtherRead(t *testing.T) {
	nearAndFar(t, func(w *storetest.World) {
		rng, n := rand.New(rand.NewPCG(1, 2)), w.Open()
		s := n.Stream("s", storetest.Compacting)
		var all []stream.Entry
		grow := func() {
			for i := range 60 {
				batch := storetest.RandomBatch(rng)
				if i%20 == 10 {
					batch = append(batch, noisy(i, 3, 150<<10)...)
				}
				all = append(all, commit(s, batch)...)
			}
		}
		var buffer stream.Buffer
		var kept, keptWant []stream.Entry
		readAtRandom := func(view stream.View, model []stream.Entry) {
			for range 60 {
				req := stream.ReadRequest{
					View: view, From: stream.Offset(rng.Int64N(int64(all[len(all)-1].End()))), StrictBytes: rng.IntN(8) == 0,
					MaxEntries: []int{0, 0, 1, 1, 3, 40}[rng.IntN(6)], MaxBytes: []int64{0, 100, 20 << 10, 200 << 10, 8 << 20}[rng.IntN(5)],
				}
				if rng.IntN(4) == 0 {
					req.Until = req.From + 1 + stream.Offset(rng.IntN(100))
				}
				// The buffer goes first, so that it is this read that fills the caches.
				req.Buffer = &buffer
				lent, lentErr := s.Read(w.Context(), req)
				want := slices.DeleteFunc(slices.Clone(model), func(e stream.Entry) bool { return e.End() <= req.From || e.Offset >= lent.Next })
				if lentErr != nil {
					check.Refused(w, lentErr, outcome.TooLarge)
					want = nil
				}
				storetest.CheckEntries(w, lent.Entries, want)
				scribble(&buffer)

				req.Buffer = nil
				own, err := s.Read(w.Context(), req)
				storetest.CheckEntries(w, own.Entries, want)
				kept, keptWant = append(kept, own.Entries...), append(keptWant, want...)
				own.Entries, lent.Entries = nil, nil
				check.Equal(w, own, lent)
				check.Class(w, err, outcome.ClassOf(lentErr))
			}
			_, class := scanned(s, stream.ScanRequest{View: view, Borrow: true}, model, nil)
			check.Equal(w, class, 0)
			kept, keptWant = append(kept, s.All(view)...), append(keptWant, model...)
		}
		grow()
		watch := n.Watch() // the second half is in the tail cache
		check.OK(w, watch.Add(w.Context(), s.ID(), 0))
		grow()
		readAtRandom(stream.Committed, all)
		watch.Close()
		n.Retire()
		n.MustCollect()
		model, covered := storetest.Compacted(all, 0), len(all)
		grow()
		readAtRandom(stream.Committed, all)
		readAtRandom(stream.Compacted, append(model, all[covered:]...))
		n.MustVerify()
		storetest.CheckEntries(w, kept, keptWant)
	})
}

func TestABufferIsFilledInPlace(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Near()
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		want := commit(s, slices.Repeat(noisy(1, 1, 1000), 200))
		for range 2 { // plain blocks, then compressed ones
			var buffer stream.Buffer
			check.OK(w, check.ErrOf(s.Read(w.Context(), stream.ReadRequest{Buffer: &buffer})))
			check.True(w, len(buffer.Bytes) > 0)
			entries, bytes := &buffer.Entries[:1][0], &buffer.Bytes[0]
			res, err := s.Read(w.Context(), stream.ReadRequest{Buffer: &buffer})
			check.OK(w, err)
			storetest.CheckEntries(w, res.Entries, want)
			clear(buffer.Bytes)
			check.True(w, &res.Entries[0] == entries)
			check.True(w, &buffer.Bytes[0] == bytes)
			check.Equal(w, res.Entries[100].Value, make([]byte, 1000))
			n.Retire()
		}
	})
}

func TestFallingBackDoesNotGrowABuffer(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Near()
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		want := commit(s, noisy(1, 200, 1000))
		n.MustMaterialize()
		var buffer stream.Buffer
		check.OK(w, check.ErrOf(s.Read(w.Context(), stream.ReadRequest{Buffer: &buffer})))
		size := cap(buffer.Bytes)
		n.Always(storetest.Op(provider.ObjectRead), faults.Fault{Kind: faults.Fail})
		res, err := s.Read(w.Context(), stream.ReadRequest{Buffer: &buffer})
		check.OK(w, err)
		storetest.CheckEntries(w, res.Entries, want)
		check.Equal(w, cap(buffer.Bytes), size)
	})
}

// The third read here is shorter than the second, so it does not overwrite that one's last entry.
func TestReusedRoomKeepsNoEarlierReadAlive(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Near()
		s := w.Open().Stream("s", storetest.LedgerOnly)
		commit(s, noisy(1, 16, 64<<10))
		commit(s, noisy(2, 4, 64<<10))
		var last weak.Pointer[byte]
		for entry, err := range s.Entries(w.Context(), 0) {
			check.OK(w, err)
			switch entry.Offset {
			case 16: // the second read ends here
				last = weak.Make(&entry.Value[0])
			case 17:
				runtime.GC()
				check.True(w, last.Value() == nil)
			}
		}

		var buffer stream.Buffer
		for _, from := range []stream.Offset{0, 17, 20} {
			res, _ := s.Read(w.Context(), stream.ReadRequest{From: from, Buffer: &buffer})
			stale := buffer.Entries[len(res.Entries):cap(buffer.Entries)]
			check.False(w, slices.ContainsFunc(stale, func(e stream.Entry) bool { return !reflect.ValueOf(e).IsZero() }))
		}
	})
}

// objectPerCommit makes a stream that is long enough for several cores to share a read of it.
func objectPerCommit(w *storetest.World) (want []stream.Entry, objects []string) {
	s := w.Open().Stream("s", storetest.ObjectWAL)
	for i := range 20 {
		objects = append(objects, w.NewObjects(func() { want = append(want, commit(s, noisy(i, 2, 100<<10))...) })...)
	}
	return want, objects
}

func TestAReadOutlastsItsFetches(t *testing.T) {
	nearAndFar(t, func(w *storetest.World) {
		want, objects := objectPerCommit(w)
		for _, c := range []struct {
			trouble string
			entries int
		}{{"none", 40}, {"failure", 10}, {"cancellation", 10}} {
			n := w.Open()
			s := n.Stream("s", storetest.ObjectWAL)
			ctx, cancel := context.WithCancel(w.Context())
			var running atomic.Int64
			var overlapped atomic.Bool
			n.Inject(func(call faults.Call) (fault faults.Fault) {
				i := slices.Index(objects, call.Key)
				if call.Op != provider.ObjectRead || i < 0 {
					return fault
				}
				if running.Add(1) > 1 {
					overlapped.Store(true)
				}
				defer running.Add(-1)
				switch {
				case i < 5: // they finish out of order
					time.Sleep(time.Duration(5-i) * time.Millisecond)
				case i > 5: // and these are deaf to the context
					time.Sleep(time.Duration(i) * time.Second)
				case c.trouble != "none":
					time.Sleep(time.Second)
					if c.trouble == "cancellation" {
						cancel()
					}
					fault.Kind = faults.Fail
				}
				return fault
			})
			res, err := s.Read(ctx, stream.ReadRequest{MaxBytes: 8 << 20, Buffer: new(stream.Buffer)})
			about := "trouble: " + c.trouble
			check.OK(w, err, about)
			check.Equal(w, res.Next, stream.Offset(c.entries), about)
			check.Equal(w, running.Load(), 0, about)
			check.True(w, overlapped.Load(), about)
			storetest.CheckEntries(w, res.Entries, want[:c.entries])
			cancel()
		}
	})
}

func TestDamageEndsASharedReadWhereItLies(t *testing.T) {
	nearAndFar(t, func(w *storetest.World) {
		want, objects := objectPerCommit(w)
		w.Flip(objects[7], 150<<10)
		w.Flip(objects[9], 10)
		n := w.Open()
		s := n.Stream("s", storetest.ObjectWAL)
		for _, buffer := range []*stream.Buffer{new(stream.Buffer), nil} {
			n.Once(func(c faults.Call) bool { return c.Key == objects[3] }, faults.Fault{Kind: faults.Corrupt}) // only a bad transfer
			res, err := s.Read(w.Context(), stream.ReadRequest{MaxBytes: 8 << 20, Buffer: buffer})
			check.OK(w, err)
			storetest.CheckEntries(w, res.Entries, want[:15])
			found := check.Refused(w, check.ErrOf(s.Read(w.Context(), stream.ReadRequest{From: res.Next, MaxBytes: 8 << 20, Buffer: buffer})), outcome.Damaged)
			check.Equal(w, *found.Damage, outcome.Damage{Start: 15, End: 16, Root: storetest.RootOf(objects[7])})

			yielded, class := scanned(s, stream.ScanRequest{Borrow: buffer != nil}, want, nil)
			check.Equal(w, yielded, 15)
			check.Equal(w, class, outcome.Damaged)
		}
	})
}

func TestAScanCarriesItsCommitsFromReadToRead(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Near()
		n := w.Open()
		cost := func(do func()) (snapshots, scans int64) {
			snapshots, scans = n.Calls(provider.MetaGet), n.Calls(provider.MetaScan)
			do()
			return n.Calls(provider.MetaGet) - snapshots, n.Calls(provider.MetaScan) - scans
		}
		// A read plans past its last entry: within a large commit, but over several small ones.
		for _, c := range []struct{ commits, size, reads, scans int }{{14, 512 << 10, 3, 2}, {300, 4 << 10, 4, 4}} {
			s := n.Stream(fmt.Sprint(c.size), storetest.LedgerOnly)
			var want []stream.Entry
			for i := range c.commits {
				want = append(want, commit(s, noisy(i, 1, c.size))...)
			}
			snapshots, scans := cost(func() {
				_, class := scanned(s, stream.ScanRequest{Borrow: true}, want, nil)
				check.Equal(w, class, 0)
			})
			check.Equal(w, int(snapshots), c.reads)
			check.Equal(w, int(scans), c.scans)
		}
	})
}

// overtakers change a stream of 24 entries, from another process, under a reader that remembers it.
// With each goes what a read of its second half then meets.
var overtakers = []struct {
	name  string
	do    func(other *storetest.Node, s *storetest.Handle)
	class outcome.Class
}{
	{"retired", func(other *storetest.Node, _ *storetest.Handle) { other.Retire(); other.MustCollect() }, 0},
	{"trimmed behind", func(other *storetest.Node, s *storetest.Handle) {
		check.OK(s.World, check.ErrOf(s.Trim(s.World.Context(), 5)))
		other.MustCollect()
	}, 0},
	{"trimmed", func(_ *storetest.Node, s *storetest.Handle) {
		check.OK(s.World, check.ErrOf(s.Trim(s.World.Context(), 23)))
	}, outcome.Trimmed},
	{"created anew", func(other *storetest.Node, s *storetest.Handle) {
		check.OK(s.World, s.Delete(s.World.Context()))
		commit(other.Stream("s", stream.Config{}), noisy(99, 24, 10))
	}, outcome.NotFound},
	{"retired, and its replacement lost", func(other *storetest.Node, _ *storetest.Handle) {
		for _, key := range other.World.NewObjects(func() { other.Retire() }) {
			check.OK(other.World, other.World.Set.Objects.Delete(other.World.Context(), key))
		}
	}, outcome.Damaged},
}

func TestWhatAReaderRemembersNeverOutlivesTheCatalog(t *testing.T) {
	for _, c := range overtakers {
		t.Run(c.name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				w.Near() // no cache hides where the bytes come from
				writer, reader := w.Open(), w.Open()
				written := writer.Stream("s", stream.Config{})
				var want []stream.Entry
				for i := range 12 {
					want = append(want, commit(written, noisy(i, 2, 64<<10))...)
				}
				s := reader.Stream("s", stream.Config{})
				point := func(at stream.Offset) outcome.Class {
					res, err := s.Read(w.Context(), stream.ReadRequest{From: at, MaxEntries: 1})
					if err == nil {
						storetest.CheckEntries(w, res.Entries, want[at:at+1])
					}
					return outcome.ClassOf(err)
				}
				check.Equal(w, point(20), 0)
				scans := reader.Calls(provider.MetaScan)
				check.Equal(w, point(21), 0)
				check.Equal(w, reader.Calls(provider.MetaScan), scans)
				check.Equal(w, point(19), 0) // the commit before is not the one remembered

				yielded, class := scanned(s, stream.ScanRequest{Borrow: true}, want, func() { c.do(writer, written) })
				check.Equal(w, class, c.class)
				check.Equal(w, point(20), c.class)
				if class != 0 {
					check.Equal(w, yielded, 17) // the first two reads
				}
			})
		})
	}
}

func TestEveryReadSeesItsOwnStreamAsItIsNow(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		writer, reader := w.Open(), w.Open()
		var streams []*storetest.Handle
		for i := range 257 { // more than there are slots for decoded snapshots
			writer.Stream(fmt.Sprint(i), storetest.LedgerOnly).Add(fmt.Sprint(i))
			streams = append(streams, reader.Stream(fmt.Sprint(i), storetest.LedgerOnly))
		}
		for i, s := range streams {
			s.CheckValues(fmt.Sprint(i))
		}

		written, s := writer.Stream("0", storetest.LedgerOnly), streams[0]
		sees := func(bounds stream.Range, sealed bool) {
			w.Helper()
			res, err := s.Read(w.Context(), stream.ReadRequest{From: stream.Oldest})
			check.OK(w, err)
			check.Equal(w, storetest.Span(res.Trim, res.End), bounds)
			check.Equal(w, res.Next, bounds.End)
			check.Equal(w, res.Sealed, sealed)
		}
		sees(storetest.Span(0, 1), false)
		written.Add("1")
		sees(storetest.Span(0, 2), false)
		check.OK(w, check.ErrOf(written.Trim(w.Context(), 1)))
		sees(storetest.Span(1, 2), false)
		check.OK(w, written.Seal(w.Context()))
		sees(storetest.Span(1, 2), true)
		for kind, class := range map[faults.Kind]outcome.Class{faults.Corrupt: outcome.Damaged, faults.Vanish: outcome.Unavailable, faults.Fail: outcome.Unavailable} {
			reader.Always(storetest.Op(provider.MetaGet), faults.Fault{Kind: kind})
			check.Refused(w, check.ErrOf(s.Read(w.Context(), stream.ReadRequest{From: stream.Oldest})), class)
			reader.Inject(nil)
			sees(storetest.Span(1, 2), true)
		}
	})
}

func TestALargeBlockThatWouldNotFitIsLeftForTheNextRead(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Near()
		n := w.Open()
		s := n.Stream("s", storetest.Compacting)
		var want []stream.Entry
		for i := range 5 {
			want = append(want, commit(s, noisy(i, 1, 400<<10))...)
		}
		for _, c := range []struct {
			from, next stream.Offset
			limit      int64
		}{{0, 2, 0}, {2, 5, 1200 << 10}, {1, 2, 1}} {
			_, before := n.Count(provider.LedgerRead)
			res, err := s.Read(w.Context(), stream.ReadRequest{From: c.from, MaxBytes: c.limit})
			_, after := n.Count(provider.LedgerRead)
			check.OK(w, err)
			check.Equal(w, res.Next, c.next)
			check.Equal(w, (after-before)/(400<<10), int64(c.next-c.from))
			storetest.CheckEntries(w, res.Entries, want[c.from:c.next])
		}

		// Where compaction has left nothing before the large block, the read goes on to it.
		gaps := n.Stream("gaps", storetest.Compacting)
		gaps.Set("kept=1", "gone")
		n.Retire()
		time.Sleep(2 * storetest.Compacting.Compaction.TombstoneAge)
		n.Retire()
		gaps.CheckCompacted("0:kept=1")
		want = commit(gaps, noisy(1, 1, 200<<10))
		res, err := gaps.Read(w.Context(), stream.ReadRequest{From: 1, View: stream.Compacted, MaxBytes: 100})
		check.OK(w, err)
		storetest.CheckEntries(w, res.Entries, want)

		// So does one that has planned past it, and has memory for only one block at a time.
		commit(gaps, noisy(2, 1, 10))
		frugal := w.Open(func(o *headwater.Options) { o.Read.FetchBytes = 1 }).Stream("gaps", storetest.Compacting)
		res, err = frugal.Read(w.Context(), stream.ReadRequest{From: 1, View: stream.Compacted})
		check.OK(w, err)
		storetest.CheckEntries(w, res.Entries, want)
	})
}

func TestAWalkKeepsItsTableWhileItsWindowIsReused(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		commit(s, slices.Repeat(noisy(1, 1, 64<<10), 100)) // enough blocks for a table that is stored apart
		n.Retire()
		for range 3 {
			n.MustVerify()
		}
	})
}
