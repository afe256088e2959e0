package read

import (
	"context"
	"math"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// pickBytes bounds the blocks that one pick loads.
const pickBytes = 4 << 20

// Pick returns the entries of a view that hold some offsets, in the order of the offsets, which must rise or fall. It leaves
// out the offsets that the view does not have. It is bounded as a read is, so it also says how many of the offsets it has dealt
// with, which is at least one. The result has the view's bounds, and no Next.
func (e wired) Pick(ctx context.Context, id stream.ID, view stream.View, offsets []stream.Offset) (_ stream.ReadResult, done int, _ error) {
	if len(offsets) == 0 {
		return stream.ReadResult{}, 0, outcome.New(outcome.Invalid, "there are no offsets to pick")
	}
	r := reading{e: e.Engine, id: id, req: stream.ReadRequest{From: stream.Oldest, View: view}, picks: offsets}
	res, err := r.run(ctx)
	res.Next = 0
	if outcome.ClassOf(err) == outcome.EndOfStream { // the view is empty
		return res, len(offsets), nil
	}
	return res, len(offsets) - len(r.picks), err
}

// pick is gather for some offsets. It drops those that it has dealt with from r.picks.
//
// It plans one block for each, and loads them all at once. As with gather, the blocks that lie before an error are taken first.
func (r *reading) pick(ctx context.Context, w *walker) (culprit *source, err error) {
	work := r.e.work.get()
	defer r.e.work.put(work)
	w.expected = 1
	planned, planCulprit, planErr := r.planPicks(ctx, w, work)
	pieces := work.pieces

	var fetching claim
	defer r.e.fetches.release(&fetching)
	limit := loadCost{held: math.MaxInt64, peak: math.MaxInt64}
	_, cost := r.e.affordable(pieces, 1, limit)
	limit.peak = r.e.fetches.resize(&fetching, cost.peak)
	admitted, cost := r.e.affordable(pieces, 1, limit)
	memory := &work.block
	*memory = (*memory)[:0]
	if cost.peak > pickBytes { // too much to keep in a workspace
		memory = nil
	}
	r.e.load(ctx, pieces[:admitted], memory, nil)

	before := len(r.picks)
	r.result.Entries = make([]stream.Entry, 0, planned)
	culprit, err = r.takePicks(planned, pieces, admitted)
	detach(r.result.Entries) // each is a small part of its block
	switch {
	case len(r.picks) < before: // the next call meets any error
		return nil, nil
	case err != nil:
		return culprit, err
	}
	return planCulprit, planErr
}

// serves reports whether an offset may be read from a piece. A committed block can begin inside the
// compacted view's coverage, and there it still has the entries that compaction has dropped.
func (r *reading) serves(p *piece, at stream.Offset) bool {
	return p.Contains(at) && (at >= r.result.Coverage || p.src.view() == stream.Compacted)
}

// planPicks puts in work.pieces the blocks of the first offsets, and returns how many those are.
func (r *reading) planPicks(ctx context.Context, w *walker, work *workspace) (planned int, culprit *source, err error) {
	clear(work.pieces)
	work.pieces = work.pieces[:0]
	var size int64
	for ; planned < len(r.picks) && size < pickBytes; planned++ {
		at, n := r.picks[planned], len(work.pieces)
		if at < r.result.Trim || at >= r.result.End || (n > 0 && r.serves(&work.pieces[n-1], at)) {
			continue
		}
		r.result.Next = at // which a gap's error names
		if planned > 0 && at < r.picks[planned-1] {
			w.rewind(at)
		}
		w.limit = 0 // the next offset is most likely far away
		work.pieces, culprit, err = w.plan(ctx, quota{from: at, until: at + 1}, work.pieces)
		if err != nil {
			break
		}
		if len(work.pieces) > n { // otherwise the offset has been declared lost
			size += max(work.pieces[n].Size, work.pieces[n].Plain)
		}
	}
	return planned, culprit, err
}

// takePicks adds the entries of the planned offsets, as far as their pieces are among the first loaded.
func (r *reading) takePicks(planned int, pieces []piece, loaded int) (culprit *source, err error) {
	next := 0 // the first piece that no offset has been in yet
	for range planned {
		at := r.picks[0]
		if next < len(pieces) && r.serves(&pieces[next], at) && (next == 0 || !r.serves(&pieces[next-1], at)) {
			next++
		}
		if next > loaded {
			break
		}
		if next > 0 && r.serves(&pieces[next-1], at) && at >= r.result.Trim && at < r.result.End {
			if err := r.addPicked(&pieces[next-1], at); err != nil {
				return pieces[next-1].src, err
			}
		}
		r.picks = r.picks[1:]
	}
	return nil, nil
}

// addPicked adds the entry that holds an offset, unless compaction has dropped it.
func (r *reading) addPicked(p *piece, at stream.Offset) error {
	if p.err != nil {
		return p.err
	}
	decoder := format.NewDecoder(p.data, p.Range, p.src.view())
	var entry stream.Entry
	for decoder.Next(&entry) && entry.Offset <= at {
		if entry.End() > at {
			r.result.Entries = append(r.result.Entries, entry)
			r.bytes += entry.Size()
			return nil
		}
	}
	return p.src.Damage(p.Range, decoder.Err())
}
