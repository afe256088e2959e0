package read

import (
	"bytes"
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// One request covers several blocks of a root, if the gaps between them cost less to read than another
	// request would. These bound its length and each gap. A near request is short enough to be
	// verified while it is in the CPU's cache.
	nearRequest, farRequest = 256 << 10, 12 << 20
	nearGap, farGap         = 4 << 10, 256 << 10
	// requestsInFlight bounds the requests that one load has under way, if any is to a far root.
	requestsInFlight = 16
	// Near requests get another core for each workPerCore bytes.
	workPerCore, maxCores = 1 << 20, 4
)

func maxGap(near bool) int64 {
	if near {
		return nearGap
	}
	return farGap
}

// request is pieces that lie in order in one root, and are read with one call of its provider.
type request struct {
	pieces []*piece
	// memory, if set, has room for its stored and plain bytes.
	memory arena
}

// stored returns the bytes to be read, with the gaps between the pieces.
func (r *request) stored() int64 {
	last := r.pieces[len(r.pieces)-1]
	return last.Pos + last.Size - r.pieces[0].Pos
}

// plain returns the bytes that the compressed pieces expand to.
func (r *request) plain() (n int64) {
	for _, p := range r.pieces {
		n += p.Plain
	}
	return n
}

// requestLength returns how many of the first pieces one request should cover.
func requestLength(pieces []*piece, near bool) int {
	first := pieces[0]
	gap, most := maxGap(near), int64(farRequest)
	if near {
		most = nearRequest
	}
	for n := 1; n < len(pieces); n++ {
		p, end := pieces[n], pieces[n-1].Pos+pieces[n-1].Size
		if p.src.Root != first.src.Root || p.Pos < end || p.Pos-end > gap || p.Pos+p.Size-first.Pos > most {
			return n
		}
	}
	return len(pieces)
}

// fetchAll merges pieces into requests, and makes those in parallel if that is worth it.
func (e *Engine) fetchAll(ctx context.Context, pieces []*piece, memory *arena, ready func(n int)) {
	var few [4]request
	requests := few[:0]
	var work int64 // the bytes to be read and decompressed
	workers := 0   // the goroutines beside this one
	for len(pieces) > 0 {
		near := e.cat.Cached(pieces[0].src.Root)
		r := request{pieces: pieces[:requestLength(pieces, near)]}
		requests = append(requests, r)
		pieces = pieces[len(r.pieces):]
		work += r.stored() + r.plain()
		if !near {
			workers = requestsInFlight - 1
		}
	}
	if memory != nil {
		// An arena is not safe for concurrent use, so each request gets a part of its own.
		all := arena(memory.take(work)[:0])
		for i := range requests {
			r := &requests[i]
			r.memory = all.take(r.stored() + r.plain())[:0]
		}
	}
	if workers == 0 && work >= 2*workPerCore {
		workers = min(int(work/workPerCore), runtime.GOMAXPROCS(0), maxCores) - 1
	}
	workers = min(workers, len(requests)-1)
	if workers > 0 {
		e.fetchTogether(ctx, slices.Clone(requests), workers, ready) // the clone lets few stay on the stack
		return
	}
	for _, r := range requests {
		e.fetch(ctx, r)
	}
}

// fetchTogether shares requests between the calling goroutine and some workers. The caller waits for
// the requests and not for the workers, so a worker that starts late, or never, costs nothing.
// Only the caller calls ready, and it does so in the order of the requests.
func (e *Engine) fetchTogether(ctx context.Context, requests []request, workers int, ready func(n int)) {
	var taken atomic.Int64
	finished := make(chan int, len(requests))
	fetchNext := func() bool {
		i := int(taken.Add(1)) - 1
		if i >= len(requests) {
			return false
		}
		e.fetch(ctx, requests[i])
		finished <- i
		return true
	}
	for range workers {
		e.spawn(func() {
			for fetchNext() {
			}
		})
	}
	done := make([]bool, len(requests))
	next, pieces := 0, 0 // requests[:next] are all done, and have this many pieces
	for next < len(requests) {
		if len(finished) == 0 {
			fetchNext()
		}
		i := <-finished
		done[i] = true
		for next < len(requests) && done[next] {
			pieces += len(requests[next].pieces)
			next++
			if ready != nil {
				ready(pieces)
			}
		}
	}
}

// fetch reads a request's pieces, and verifies each. It fills the cache slot of every piece that has one, also after an error.
func (e *Engine) fetch(ctx context.Context, r request) {
	var memory *arena
	if r.memory != nil {
		memory = &r.memory
	}
	first, last := r.pieces[0], r.pieces[len(r.pieces)-1]
	root, start := first.src.Root, first.Pos
	e.pin(root)
	defer e.unpin(root)
	stored := memory.take(r.stored())
	err := e.cat.Fetch(ctx, root, start, stored)
	if err == nil {
		labels := metrics.Labels{Kind: metrics.Word("payload"), Level: last.src.level()}
		if last.table { // a table is always fetched alone
			labels.Kind = metrics.Word("index")
		}
		e.rec.Add(metrics.Fetched, int64(len(stored)), labels)
	}
	var damage error
	for _, p := range r.pieces {
		p.err = err
		if err == nil {
			p.data, p.err = e.cat.Opener.OpenInto(memory.take(p.Plain), p.Block, stored[p.Pos-start:][:p.Size:p.Size])
		}
		// Only a second reading, of the block alone, proves it bad. The read ends at the
		// first such block, so those after it need no proof.
		if outcome.ClassOf(p.err) == outcome.Damaged {
			if damage == nil {
				p.data, p.err = e.cat.FetchBlock(ctx, p.src.Source, p.Block)
				damage = p.err
			} else {
				p.err = outcome.Wrap(outcome.Unavailable, damage, "an earlier block failed")
			}
		}
		if p.slot != nil {
			if len(r.pieces) > 1 && p.Plain == 0 {
				p.data = bytes.Clone(p.data) // or one cached block would keep the whole request in memory
			}
			if p.table && p.err == nil {
				p.slot.marks = p.src.MarkTable(p.data)
			}
			e.cache.fill(p.slot, p.data, p.err == nil)
		}
	}
}
