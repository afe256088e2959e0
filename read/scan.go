package read

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"

	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// A scan's reads from the page cache grow to nearBatchBytes, so that several cores can share one. In a process with
	// a small heap, smaller ones would each start a collection. Memory that is used again is better kept in the CPU's cache.
	nearBatchBytes, borrowedBatchBytes = 16 << 20, 4 << 20
	// The host's loop may want only the first few entries. So where a read costs no request, a
	// scan begins with one entry, and each read then takes rampFactor times as many as the last.
	rampFactor = 16
)

// Scan yields entries in order, or in reverse. An error ends the sequence; reaching the end is not one.
// If the stream's end falls below one that the scan has seen, the error is class RolledBack.
func (e *Engine) Scan(ctx context.Context, id stream.ID, req stream.ScanRequest) iter.Seq2[stream.Entry, error] {
	return e.ScanThrough(ctx, id, req, nil)
}

// ScanThrough is Scan with each of its reads going through the Resolver that wrap returns, those
// that a follower takes from memory included. A follower waits between reads, not inside one.
// That Resolver must call next once for each read, with the same range. Package wrap has one. wrap may be nil.
func (e *Engine) ScanThrough(ctx context.Context, id stream.ID, req stream.ScanRequest, wrap func(next Resolver) Resolver) iter.Seq2[stream.Entry, error] {
	return func(yield func(stream.Entry, error) bool) {
		s := &scanner{
			e: e, id: id, follow: req.Follow, openEnded: req.Until == 0, batchBytes: defaultBytes, batchEntries: defaultEntries,
			req: stream.ReadRequest{From: req.From, Until: req.Until, View: req.View},
		}
		if e.allNear {
			s.batchEntries = 1
		}
		s.resolver = s
		if wrap != nil {
			s.resolver = wrap(s)
		}
		if req.Borrow {
			s.memory = new(arena)
		}
		defer s.close()
		next := s.next
		if req.Reverse {
			next = s.previous
		}
		for !s.done {
			entries, err := next(ctx)
			if err != nil {
				yield(stream.Entry{}, err)
				return
			}
			for i := range entries {
				if !yield(entries[i], nil) {
					return
				}
			}
		}
	}
}

// scanner reads one batch after another.
//
// The host's loop may stop for good at any entry, and that entry points into the batch, so
// a batch cannot be taken back. Its memory is therefore claimed before any of it is yielded.
// The read is sized by the scan's share of the budget at the time. Afterwards the scan claims what
// the batch really holds, and if it gets less, it keeps a copy of as many entries as fit.
type scanner struct {
	e    *Engine
	id   stream.ID
	name string // known after the first read
	// req is what is left to read. Its From moves on with each batch. If its Until is 0, the first read
	// sets that to the stream's end, or for a follower the read that finds the stream sealed.
	req stream.ReadRequest
	// follow and openEnded are what the caller asked for: to wait at the end, and no Until.
	follow, openEnded bool
	done              bool
	// resolver makes each read. It is the scanner itself, or a wrapper of it.
	resolver Resolver
	// seen is the furthest that a read or the watch has shown the stream.
	seen     reached
	reversal reversal

	// batchBytes and batchEntries are the size of a read, if the budget allows it.
	batchBytes, batchEntries int64
	// maxHeld is the most memory that the result of the next read may point into.
	maxHeld int64
	// claim covers room, memory, page and the bytes that the batch points into.
	claim claim
	// Entries are yielded by value, so every read can have the same room for them.
	room   []stream.Entry
	memory *arena
	page   commitPage
	inTail tailPosition

	// watch is nil until a follower has caught up. known is the last change that it reported.
	watch *Watch
	known stream.Change
}

func (s *scanner) close() {
	s.e.scans.release(&s.claim)
	if s.watch != nil {
		s.watch.Close()
	}
}

// next returns the next entries, which may be none.
func (s *scanner) next(ctx context.Context) ([]stream.Entry, error) {
	if s.watch != nil {
		if err := s.awaitNews(ctx); err != nil {
			return nil, err
		}
	}
	res, err := s.resolver.Read(ctx, s.id, s.request())
	if err != nil && outcome.ClassOf(err) != outcome.EndOfStream {
		return nil, err
	}
	if s.openEnded && s.req.Until != 0 {
		// A compaction since the scan began may have dropped entries in favour of later ones, so the scan must reach those.
		s.req.Until = max(s.req.Until, res.Coverage)
	}
	if !s.follow || res.Sealed {
		s.req.Until = min(cmp.Or(s.req.Until, res.End), res.End)
		s.done = res.End == 0 // an Until of 0 would mean no end
	}
	s.req.From = res.Next
	if s.req.Until != 0 && res.Next >= s.req.Until {
		s.done = true
	}
	if !s.done && res.Next >= res.End && s.watch == nil {
		// The follower has caught up.
		s.watch = s.e.Watch()
		if err := s.watch.add(ctx, s.id, res.Next, res.End); err != nil {
			return nil, err
		}
	}
	return res.Entries, nil
}

// request sizes the next read. Half of the scan's share is for its bytes, and a quarter
// for its entries. The rest is for the page of commits, and for slices that have room to spare.
func (s *scanner) request() stream.ReadRequest {
	share := s.e.scans.share(s.claim)
	s.maxHeld = share / 2
	req := s.req
	req.MaxBytes = min(s.batchBytes, share/2)
	req.MaxEntries = int(min(s.batchEntries, share/4/entrySize))
	s.batchEntries = min(s.batchEntries*rampFactor, defaultEntries)
	return req
}

// Read makes one of the scan's reads. A follower that keeps up is served from the stream's tail, with no provider call.
func (s *scanner) Read(ctx context.Context, _ stream.ID, req stream.ReadRequest) (stream.ReadResult, error) {
	if s.watch != nil {
		if res := s.readTail(ctx, req); len(res.Entries) > 0 {
			return res, nil
		}
		if err := s.e.feeds.rollback(s.id); err != nil {
			return stream.ReadResult{}, outcome.About(err, s.name)
		}
	}
	return s.readStored(ctx, req)
}

func (s *scanner) reading(req stream.ReadRequest) reading {
	return reading{e: s.e, id: s.id, req: req, seen: s.seen, inTail: s.inTail, maxHeld: s.maxHeld}
}

// readStored makes a whole read, from a fresh snapshot.
func (s *scanner) readStored(ctx context.Context, req stream.ReadRequest) (stream.ReadResult, error) {
	r := s.reading(req)
	r.room, r.memory = &s.room, s.memory
	r.page = s.page
	_, err := r.run(ctx)
	if err != nil && outcome.ClassOf(err) != outcome.EndOfStream {
		return r.result, err
	}
	if r.lastRoot != 0 && s.e.cat.Cached(r.lastRoot) { // for far roots, read-ahead makes the large requests
		s.batchBytes = nearBatchBytes
		if s.memory != nil {
			s.batchBytes = borrowedBatchBytes
		}
	}
	s.name = r.name()
	s.page, s.inTail = r.page, r.inTail
	s.seen = reached{r.result.End, r.result.Sealed}
	if s.inTrouble() { // this read has found the stream sound
		s.e.feeds.clearTrouble(s.known)
		s.known.Err, s.known.Deleted = nil, false
	}
	s.fit(&r)
	return r.result, err
}

// fit claims the memory of a finished read, and cuts its result down to what is granted.
func (s *scanner) fit(r *reading) {
	res := &r.result
	batch := r.held + r.headers + int64(max(cap(s.room), cap(res.Entries)))*entrySize
	if s.memory != nil {
		batch += int64(cap(*s.memory) - len(*s.memory))
	}
	granted := s.e.scans.resize(&s.claim, batch+s.page.bytes)
	if granted < batch+s.page.bytes {
		s.page = commitPage{} // it is the first to go, since a scan of the metadata gets it back
	}
	if granted >= batch {
		return
	}
	n, size := fitting(res.Entries, granted*4/5) // the allocator rounds sizes up by as much as a quarter
	if n < len(res.Entries) {
		res.Next = res.Entries[n-1].End()
	}
	res.Entries = slices.Clone(res.Entries[:n])
	detach(res.Entries)
	s.dropMemory()
	s.e.scans.resize(&s.claim, min(size+size/4, granted))
}

func (s *scanner) dropMemory() {
	s.room = nil
	s.page = commitPage{}
	if s.memory != nil {
		*s.memory = nil
	}
}

// inTrouble reports whether the watch has told of an error or a deletion. Only a whole read can confirm either.
func (s *scanner) inTrouble() bool { return s.known.Err != nil || s.known.Deleted }

// awaitNews waits until the stream has passed the follower, is sealed, or is in trouble.
func (s *scanner) awaitNews(ctx context.Context) error {
	for s.known.End <= s.req.From && !s.known.Sealed && !s.inTrouble() {
		s.dropMemory() // a follower that waits keeps nothing
		s.e.scans.release(&s.claim)
		changes, err := s.watch.Next(ctx)
		if err != nil {
			return err
		}
		s.known = changes[0]
		s.seen = reached{max(s.seen.end, s.known.End), s.seen.sealed || s.known.Sealed}
	}
	return nil
}

// readTail takes entries from the recent commits in memory. It reads no snapshot, so of the
// stream's bounds it gives only the end. If it returns no entries, a whole read must find them, or say why not.
func (s *scanner) readTail(ctx context.Context, req stream.ReadRequest) stream.ReadResult {
	if s.inTrouble() || ctx.Err() != nil {
		return stream.ReadResult{}
	}
	r := s.reading(req)
	start := s.e.reads.Now()
	r.until = cmp.Or(req.Until, math.MaxInt64)
	r.result.Next = req.From
	err := r.check()
	if err == nil {
		err = r.fromTail()
	}
	if err != nil || len(r.result.Entries) == 0 {
		return stream.ReadResult{}
	}
	s.dropMemory()
	s.fit(&r)
	s.inTail = r.inTail
	s.seen.end = max(s.seen.end, r.result.Next)
	s.e.reads.Record(start, r.bytes)
	s.e.rec.Add(metrics.ReadPayload, r.bytes, metrics.Labels{View: r.req.View})
	r.result.End = s.seen.end
	return r.result
}
