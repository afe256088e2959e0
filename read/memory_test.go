package read_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// perReader is the stated 64 KiB, and the iterator's own state.
const perReader = 68 * kib

// pastRamp is an offset at which a scan from the page cache has come to its large reads.
const pastRamp = 300

// stall starts n scans that each stop at an offset. resume lets them check 400 more entries, and waits for them.
func (w *streamWorld) stall(r reader, n int, req stream.ScanRequest, at stream.Offset, settle func()) (resume func()) {
	var wg sync.WaitGroup
	release := make(chan struct{})
	for range n {
		wg.Go(func() {
			next := req.From
			for e, err := range r.Scan(w.Context(), w.s.ID(), req) {
				if err == nil && next == at {
					<-release
				}
				if w.Context().Err() != nil { // the test has failed
					return
				}
				if err != nil || !w.matches(e, next) {
					w.Errorf("a stalled scan went wrong at offset %d: %v", next, err)
					return
				}
				next++
				if next == at+400 {
					return
				}
			}
		})
		settle()
	}
	resume = sync.OnceFunc(func() {
		close(release)
		wg.Wait()
	})
	w.Cleanup(resume)
	return resume
}

func TestStalledScansShareOneBudget(t *testing.T) {
	const readers, scanBytes, cacheBytes = 100, 8 * mib, 2 * mib
	shapes := map[string]func(w *streamWorld){
		"commits":     func(w *streamWorld) { w.commit(w.values(3000, 1000)) },
		"generations": func(w *streamWorld) { w.commit(w.values(3000, 1000)); w.materialize() },
		"tiny":        func(w *streamWorld) { w.commit(w.values(20_000, 1)) },
		"headers": func(w *streamWorld) {
			w.commit(slices.Repeat([]stream.Entry{{Headers: make([]stream.Header, 20)}}, 2000))
		},
	}
	for shape, write := range shapes {
		for _, c := range []struct{ near, borrow bool }{{true, false}, {true, true}, {false, false}} {
			t.Run(fmt.Sprintf("%s %+v", shape, c), func(t *testing.T) {
				withStream(t, func(w *streamWorld) {
					write(w)
					if c.near {
						w.Near()
					}
					r := w.reader(read.Options{ScanBytes: scanBytes, CacheBytes: cacheBytes})
					w.scanAll(r, c.borrow) // starts the decompressor
					before := liveHeap()
					resume := w.stall(r, readers, stream.ScanRequest{Follow: true, Borrow: c.borrow}, pastRamp, synctest.Wait)
					held := r.Usage().Scans
					w.atMost("the heap of the stalled scans", liveHeap()-before, held+cacheBytes+readers*perReader)
					w.atMost("their claims", held, scanBytes)
					if held == 0 {
						w.Fatal("the stalled scans have claimed nothing")
					}

					start := time.Now()
					w.scanAll(r, c.borrow)
					w.atMost("the wait of another scan", int64(time.Since(start)), 0)
					resume()
					synctest.Wait()
					w.atMost("the claims once all have ended", r.Usage().Scans+r.Usage().Fetches, 0)
				})
			})
		}
	}
}

// They all size their reads by the same free budget, so most have to cut their batches down.
func TestScansThatStartTogetherShareOneBudget(t *testing.T) {
	withStream(t, func(w *streamWorld) {
		const readers, scanBytes = 1000, 2 * mib
		w.commit(w.values(1000, 400))
		w.Near()
		r := w.reader(read.Options{ScanBytes: scanBytes})
		r.Inject(func(faults.Call) faults.Fault { return faults.Fault{Delay: time.Millisecond} })
		before := liveHeap()
		resume := w.stall(r, readers, stream.ScanRequest{}, pastRamp, func() {})
		time.Sleep(time.Second)
		r.Inject(nil)
		w.atMost("the heap of the stalled scans", liveHeap()-before, scanBytes+readers*perReader)
		w.atMost("their claims", r.Usage().Scans, scanBytes)
		resume()
	})
}

func TestAFewScansKeepTheirLargeReads(t *testing.T) {
	withStream(t, func(w *streamWorld) {
		w.commit(w.values(9000, 1000))
		w.Near()
		r := w.reader(read.Options{})
		w.stall(r, 3, stream.ScanRequest{Borrow: true}, 2000, synctest.Wait)
		for _, borrow := range []bool{false, true} {
			before := r.calls(provider.MetaGet)
			w.scanAll(r, borrow)
			w.atMost("the reads of 9 MB", r.calls(provider.MetaGet)-before, 3+3) // the first three are small
		}
	})
}

// hint tells an engine of a commit, as an append engine in its process would.
func hint(r reader, id stream.ID, at stream.Offset, entries []stream.Entry) stream.Offset {
	var batch format.Batch
	batch.Encode(entries, 0, 1)
	r.Committed(stream.Commit{Stream: id, Range: stream.Range{Start: at, End: at + batch.Offsets}, Data: batch.Data})
	return at + batch.Offsets
}

func TestATailLetsGoOfWhatItEvicts(t *testing.T) {
	withStream(t, func(w *streamWorld) {
		r := w.reader(read.Options{})
		watch := r.Watch()
		check.OK(w, watch.Add(w.Context(), w.s.ID(), 0))
		small, large := w.values(1, 1), w.values(1, mib)
		before := liveHeap()
		var end stream.Offset
		for range 30_000 {
			end = hint(r, w.s.ID(), end, small)
		}
		for range 40 {
			end = hint(r, w.s.ID(), end, large)
		}
		w.atMost("the tail's account", r.Usage().Tail, 4*mib)
		w.atMost("the tail's heap", liveHeap()-before, r.Usage().Tail+128*kib)
		watch.Close()
		w.atMost("the account of a stream that is not watched", r.Usage().Tail, 0)
		runtime.KeepAlive(large)
	})
}

func TestFollowersThatStallInTheTailShareOneBudget(t *testing.T) {
	withStream(t, func(w *streamWorld) {
		const readers, scanBytes = 100, 4 * mib
		r := w.reader(read.Options{ScanBytes: scanBytes, PollInterval: time.Hour})
		resume := w.stall(r, readers, stream.ScanRequest{Follow: true}, 10, synctest.Wait)
		w.atMost("the claims of followers that wait", r.Usage().Scans, 0)
		entries := w.values(10_000, 100)
		for i := range entries { // most are stored as a difference, or as the same as the one before
			entries[i].Time = time.Unix(int64(i/3+1), 0)
		}
		w.written = entries
		before, reads := liveHeap(), r.calls(provider.MetaGet)
		hint(r, w.s.ID(), 0, entries)
		w.atMost("the heap of the stalled followers", liveHeap()-before, r.Usage().Tail+scanBytes+readers*perReader)
		resume()
		w.atMost("their reads of the metadata", r.calls(provider.MetaGet)-reads, 0)
	})
}

func TestFetchesShareOneBudgetAndNeverWaitForIt(t *testing.T) {
	for _, near := range []bool{true, false} {
		t.Run(fmt.Sprint("near ", near), func(t *testing.T) {
			withStream(t, func(w *streamWorld) {
				const readers, fetchBytes = 32, 4 * mib
				w.commit(w.values(readers*256, 1000))
				if near {
					w.Near()
				}
				r := w.reader(read.Options{FetchBytes: fetchBytes, CacheBytes: 1})
				var hung atomic.Int64
				r.Inject(func(c faults.Call) faults.Fault {
					if c.Op != provider.LedgerRead {
						return faults.Fault{}
					}
					hung.Add(c.Bytes)
					return faults.Fault{Delay: time.Minute}
				})
				var wg sync.WaitGroup
				defer wg.Wait()
				for i := range stream.Offset(readers) {
					wg.Go(func() {
						from := (readers - 1 - i) * 256
						res, err := r.Read(w.Context(), w.s.ID(), stream.ReadRequest{From: from, Until: from + 256})
						if err != nil || !w.matches(res.Entries[0], from) {
							w.Errorf("the read at %d went wrong: %v", from, err)
						}
					})
					synctest.Wait()
				}
				w.atMost("the claims of the fetches", r.Usage().Fetches, fetchBytes)
				w.atMost("the bytes being fetched", hung.Load(), r.Usage().Fetches+readers*64*kib)

				r.Inject(nil)
				w.commit(w.values(1, 10))
				start := time.Now()
				_, err := r.Read(w.Context(), w.s.ID(), stream.ReadRequest{From: readers * 256})
				check.OK(w, err)
				w.atMost("the wait of another read", int64(time.Since(start)), 0)
				wg.Wait()
				w.atMost("the claims once all have ended", r.Usage().Fetches, 0)
			})
		})
	}
}

func TestReadAheadKeepsToHalfOfTheFetchBudget(t *testing.T) {
	withStream(t, func(w *streamWorld) {
		const fetchBytes = 4 * mib
		w.commit(w.values(8000, 1000))
		r := w.reader(read.Options{FetchBytes: fetchBytes})
		var hung atomic.Int64
		res, err := r.Read(w.Context(), w.s.ID(), stream.ReadRequest{MaxBytes: 400 * kib})
		check.OK(w, err)
		_, err = r.Read(w.Context(), w.s.ID(), stream.ReadRequest{From: res.Next + 1, MaxBytes: 400 * kib}) // fills the cache for the next
		check.OK(w, err)
		r.Inject(func(c faults.Call) faults.Fault {
			if c.Op != provider.LedgerRead {
				return faults.Fault{}
			}
			hung.Add(c.Bytes)
			return faults.Fault{Delay: time.Second}
		})
		_, err = r.Read(w.Context(), w.s.ID(), stream.ReadRequest{From: res.Next, MaxBytes: 100 * kib})
		check.OK(w, err)
		synctest.Wait()
		if hung.Load() == 0 {
			w.Fatal("nothing is being read ahead")
		}
		w.atMost("the bytes being read ahead", hung.Load(), r.Usage().Fetches)
		w.atMost("their claims", r.Usage().Fetches, fetchBytes/2)
		w.scanAll(r, false)
	})
}

func TestTheSmallestBudgetsStillReadEverything(t *testing.T) {
	withStream(t, func(w *streamWorld) {
		for _, size := range []int{10, 200 * kib, 1000, 70 * kib} {
			w.commit(w.values(300*kib/size, size))
		}
		for _, change := range []func(){func() {}, w.materialize, w.Near} {
			change()
			r := w.reader(read.Options{CacheBytes: 1, TailBytes: 1, ScanBytes: 1, FetchBytes: 1})
			w.scanAll(r, false)
			w.scanAll(r, true)
		}
		for _, opts := range []read.Options{{ScanBytes: -1}, {FetchBytes: -1}} {
			_, err := read.New(w.Context(), w.Set, opts)
			check.Class(w, err, outcome.Invalid, "a negative budget")
		}
	})
}

func TestABufferFollowsTheSizeOfItsReads(t *testing.T) {
	withStream(t, func(w *streamWorld) {
		w.commit(w.values(8000, 1000))
		w.commit(w.values(100_000, 1))
		w.Near()
		r := w.reader(read.Options{})
		var buffer stream.Buffer
		for _, req := range []stream.ReadRequest{{MaxBytes: 16 * mib, MaxEntries: 200_000}, {From: 5}} {
			req.Buffer = &buffer
			res, err := r.Read(w.Context(), w.s.ID(), req)
			check.OK(w, err)
			if !w.matches(res.Entries[0], req.From) || !w.matches(res.Entries[len(res.Entries)-1], res.Next-1) {
				w.Fatalf("the read from %d has the wrong entries", req.From)
			}
			w.atMost("the buffer's bytes", int64(cap(buffer.Bytes)), 3*max(req.MaxBytes, mib))
			w.atMost("the buffer's entries", int64(cap(buffer.Entries)), 2*int64(max(req.MaxEntries, 16384)))
		}
	})
}

// One request covers the other streams' commits between those of this one.
func TestGapsBetweenCommitsDoNotSwellABuffer(t *testing.T) {
	withStream(t, func(w *streamWorld) {
		other, err := w.store.Create(w.Context(), "other", stream.Config{})
		check.OK(w, err)
		for range 1500 {
			w.commit(w.values(1, 10))
			_, err := other.Append(w.Context(), stream.Entry{Value: make([]byte, 3500)})
			check.OK(w, err)
		}
		w.Near()
		r := w.reader(read.Options{})
		var buffer stream.Buffer
		_, err = r.Read(w.Context(), w.s.ID(), stream.ReadRequest{Buffer: &buffer})
		check.OK(w, err)
		w.atMost("the bytes fetched into the buffer", int64(cap(buffer.Bytes)), 3*mib)
		w.scanAll(r, true)
	})
}

func TestASmallResultDoesNotKeepItsBlock(t *testing.T) {
	withStream(t, func(w *streamWorld) {
		w.commit(w.values(6400, 1000))
		w.materialize()
		for _, change := range []func(){func() {}, w.Near} {
			change()
			r := w.reader(read.Options{CacheBytes: 1})
			w.scanAll(r, false) // starts the decompressor
			before := liveHeap()
			var kept []stream.Entry
			for at := stream.Offset(0); at < 6400; at += 64 {
				res, err := r.Read(w.Context(), w.s.ID(), stream.ReadRequest{From: at, MaxEntries: 1})
				check.OK(w, err)
				kept = append(kept, res.Entries...)
			}
			w.atMost("the heap of 100 entries of 1,000 bytes", liveHeap()-before, mib)
			runtime.KeepAlive(kept)
		}
	})
}

func TestAWatchGivesBackTheMemoryOfStreamsThatItDrops(t *testing.T) {
	withStream(t, func(w *streamWorld) {
		const streams = 20_000
		watch := w.reader(read.Options{}).Watch()
		check.OK(w, watch.Add(w.Context(), w.s.ID(), 0))
		before := liveHeap()
		for i := range stream.ID(streams) { // none exists, so each has a change
			check.OK(w, watch.Add(w.Context(), w.s.ID()+1+i, 0))
		}
		w.atMost("the heap of the watched streams", liveHeap()-before, streams*kib)
		for i := range stream.ID(streams) {
			watch.Remove(w.s.ID() + 1 + i)
		}
		w.atMost("the heap once they are dropped", liveHeap()-before, 128*kib)
		ended, cancel := context.WithCancel(w.Context())
		cancel()
		_, err := watch.Next(ended)
		check.Class(w, err, outcome.Canceled, "a watch with no changes left")
	})
}
