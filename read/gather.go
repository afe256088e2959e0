package read

import (
	"context"
	"math"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// scansPerSource is the most metadata scans that finding one source takes.
const scansPerSource = 2

// gather adds entries from one snapshot until the result is full. If a source fails, it is returned as the culprit.
//
// For the entries that the tail lacks, gather works in rounds of at most roundBytes. Each round plans blocks,
// admits those that there is memory for, and takes their entries. A plan can end in an error and still have
// blocks. Those are taken first, so that the caller gets all that lies before the trouble.
func (r *reading) gather(ctx context.Context, w *walker) (culprit *source, err error) {
	if r.req.View == stream.Committed || r.result.Next >= r.result.Coverage {
		err := r.fromTail()
		if len(r.result.Entries) > 0 {
			r.detachIfSparse(r.result.Entries, r.bytes, r.held)
		}
		// The tail hears of a commit only after its append has returned. So it can lack one that the caller expects to read.
		if err != nil || (len(r.result.Entries) > 0 && !r.wantsMore()) {
			return nil, err
		}
	}
	work := r.e.work.get()
	defer r.e.work.put(work)
	var fetching claim
	defer r.e.fetches.release(&fetching)
	for r.wantsMore() {
		bytesLeft := r.req.MaxBytes - r.bytes
		want := quota{
			from:    r.result.Next,
			until:   r.until,
			bytes:   min(bytesLeft, roundBytes),
			entries: r.req.MaxEntries - len(r.result.Entries),
			last:    bytesLeft <= roundBytes,
		}
		start := r.e.rec.Start()
		clear(work.pieces)
		pieces, planCulprit, planErr := w.plan(ctx, want, work.pieces[:0])
		work.pieces = pieces
		r.resolving += r.e.rec.Elapsed(start)
		admitted, held := r.admit(pieces, &fetching)
		culprit, err := r.take(ctx, work, admitted, held)
		short := len(admitted) < len(pieces)
		switch {
		case err != nil || r.full:
			return culprit, err
		case (short || w.cut) && len(r.result.Entries) > 0:
			return nil, nil // the next block does not fit
		case short:
			// Compaction has left nothing in the admitted blocks, so the others are planned again.
			w.rewind(r.result.Next)
		case planErr != nil:
			return planCulprit, planErr
		case w.lostEnd != 0 && len(r.result.Entries) > 0:
			return nil, nil // so that a result's entries have no gap; the next read steps over the loss
		case w.lostEnd != 0:
			r.result.Next = min(w.lostEnd, r.until)
			if *w.scans < scansPerSource { // there may be any number of losses in a row
				return nil, nil
			}
		}
	}
	return nil, nil
}

func (r *reading) wantsMore() bool { return !r.full && r.result.Next < r.until }

// admit returns the first pieces, as many as there is memory for, and what a result that points
// into them holds. A read that has no entries yet always gets one, so that it moves on.
func (r *reading) admit(pieces []piece, fetching *claim) (admitted []piece, held int64) {
	least := 0
	if len(r.result.Entries) == 0 {
		least = 1
		r.holdNothing()
	}
	limit := loadCost{held: r.maxHeld - r.held, peak: math.MaxInt64}
	n, cost := r.e.affordable(pieces, least, limit)
	limit.peak = r.e.fetches.resize(fetching, cost.peak)
	if limit.peak < cost.peak {
		n, cost = r.e.affordable(pieces, least, limit)
	}
	return pieces[:n], cost.held
}

// holdNothing forgets the blocks that have been loaded. No entry of the result may point into them.
func (r *reading) holdNothing() {
	r.held = 0
	if r.memory != nil {
		*r.memory = (*r.memory)[:0]
	}
}

// take loads pieces, and adds their entries. held is what admit has worked out for them.
func (r *reading) take(ctx context.Context, work *workspace, pieces []piece, held int64) (culprit *source, err error) {
	memory := r.memory
	useScratch := memory == nil && r.e.isSmallNearBlock(pieces)
	if useScratch {
		work.block = work.block[:0]
		memory = &work.block
	}
	if r.memory != nil && len(*r.memory) > 0 {
		// If these pieces outgrow the arena, the earlier entries keep all of the old one alive, used or not.
		if unused := int64(cap(*r.memory) - len(*r.memory)); unused < held {
			r.held += unused
		}
	}
	r.held += held
	r.reserve(pieces)

	// The first pieces are decoded while the later ones are still being fetched.
	entriesBefore, bytesBefore := len(r.result.Entries), r.bytes
	added := 0
	addUpTo := func(n int) {
		for ; added < n && err == nil && !r.full; added++ {
			culprit, err = r.addPiece(&pieces[added])
		}
	}
	r.e.load(ctx, pieces, memory, addUpTo)
	addUpTo(len(pieces))

	entries := r.result.Entries[entriesBefore:]
	if useScratch {
		detach(entries) // the workspace goes to another read
	} else {
		r.detachIfSparse(entries, r.bytes-bytesBefore, held)
	}
	return culprit, err
}

// isSmallNearBlock reports whether pieces is one small, uncompressed block of a near root, as in a point read.
func (e *Engine) isSmallNearBlock(pieces []piece) bool {
	return len(pieces) == 1 && pieces[0].Plain == 0 && pieces[0].Size <= smallBlock && e.cat.Cached(pieces[0].src.Root)
}

// detachIfSparse copies entries out of blocks that are many times their size. The caller may
// keep them for good, and they would keep those blocks after the caches have let them go.
func (r *reading) detachIfSparse(entries []stream.Entry, bytes, held int64) {
	if r.memory == nil && held > 4*(bytes+int64(len(entries))*entrySize) {
		detach(entries)
	}
}

// reserve makes room for about as many entries as the pieces hold.
func (r *reading) reserve(pieces []piece) {
	if cap(r.result.Entries) == 0 && len(pieces) > 0 {
		var bytes int64
		for i := range pieces {
			bytes += max(pieces[i].Size, pieces[i].Plain)
		}
		offsets := int64(pieces[len(pieces)-1].End - r.result.Next)
		r.result.Entries = make([]stream.Entry, 0, min(offsets, bytes/32+1, int64(r.req.MaxEntries), defaultEntries))
	}
}

// addPiece adds the entries of a loaded piece. Its source is the culprit unless the error is the request's own.
func (r *reading) addPiece(p *piece) (culprit *source, err error) {
	if p.err != nil {
		return p.src, p.err
	}
	r.lastRoot = p.src.Root
	decoder := format.NewDecoder(p.data, p.Range, p.src.view())
	err = r.add(&decoder, p.End)
	if err != nil && outcome.ClassOf(err) == outcome.Damaged {
		return p.src, p.src.Damage(p.Range, err)
	}
	return nil, err
}

// add decodes a verified block, which ends at end, into the result.
func (r *reading) add(decoder *format.Decoder, end stream.Offset) error {
	res, req := &r.result, &r.req
	var entry stream.Entry
	for decoder.Next(&entry) {
		if entry.End() <= res.Next {
			continue
		}
		size, first := entry.Size(), len(res.Entries) == 0
		switch {
		case entry.Offset >= r.until:
			res.Next = max(res.Next, r.until)
			r.full = true
			return nil
		case first && req.ExactStart && entry.Offset < req.From:
			return outcome.New(outcome.OutOfRange, "offset %d is inside the entry at %v", req.From, stream.Range{Start: entry.Offset, End: entry.End()})
		case first && req.StrictBytes && size > req.MaxBytes:
			return outcome.Exceeds("the first entry's size", size, req.MaxBytes)
		case !first && r.bytes+size > req.MaxBytes:
			r.full = true
			return nil
		}
		res.Entries = append(res.Entries, entry)
		res.Next = entry.End()
		r.bytes += size
		if entry.Headers != nil {
			r.headers += headerBytes(&entry)
		}
		r.full = len(res.Entries) == req.MaxEntries || r.bytes >= req.MaxBytes || r.headers >= r.maxHeld
		if r.full {
			return nil
		}
	}
	if err := decoder.Err(); err != nil {
		return err
	}
	res.Next = max(res.Next, min(end, r.until)) // a compacted block may end in a gap
	return nil
}
