package read

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	defaultEntries = 16 << 10
	defaultBytes   = 1 << 20
	// roundBytes bounds what a read fetches at a time, however much it asks for.
	roundBytes = 16 << 20
	// maxResolves bounds the snapshots that one read takes.
	maxResolves = 16
)

// reading is one call of Read.
type reading struct {
	e   *Engine
	id  stream.ID
	req stream.ReadRequest
	// room and memory, if set, are reused for the entries and for their bytes.
	room   *[]stream.Entry
	memory *arena
	// ahead comes from a scan's last read, and goes to its next.
	ahead commitPage

	snap   *catalog.Snapshot
	until  stream.Offset
	result stream.ReadResult
	bytes  int64
	full   bool
	// last is the root that it last took entries from, or 0.
	last catalog.RootID
	// resolving is the time spent on snapshots and plans.
	resolving time.Duration
}

func (r *reading) name() string {
	if r.snap == nil {
		return ""
	}
	return r.snap.Layout.Name
}

func (r *reading) check() error {
	req := &r.req
	switch {
	case req.View > stream.Compacted:
		view := req.View
		req.View = 0 // it must not become a label
		return outcome.New(outcome.Invalid, "there is no view %d", view)
	case req.MaxEntries < 0 || req.MaxBytes < 0:
		return outcome.New(outcome.Invalid, "a read's limit is negative")
	case req.Until < 0 || (req.Until != 0 && req.Until < req.From):
		return outcome.New(outcome.Invalid, "a read from %d cannot end at %d", req.From, req.Until)
	}
	req.View = cmp.Or(req.View, stream.Committed)
	req.MaxEntries = cmp.Or(req.MaxEntries, defaultEntries)
	req.MaxBytes = cmp.Or(req.MaxBytes, defaultBytes)
	return r.e.open()
}

// do resolves afresh after each failure, and then tries the next candidate.
func (r *reading) do(ctx context.Context) error {
	if err := r.check(); err != nil {
		return err
	}
	var failed failures
	var gapSeenAt uint64 // the layout's counter, which starts at 1
	scans := r.e.opts.MaxScans
	for range maxResolves {
		snap, err := r.snapshot(ctx)
		if err != nil {
			return err
		}
		if err := r.bound(snap); err != nil {
			return err
		}
		r.ahead.seek(r.result.Next) // the last read may have planned more than it took
		w := walker{e: r.e, snap: snap, view: r.req.View, failed: failed, scans: &scans, page: r.req.MaxEntries, commitPage: r.ahead}
		culprit, err := r.gather(ctx, &w)
		if r.ahead = w.commitPage; err != nil {
			r.ahead = commitPage{}
		}
		if w.candidates > 0 {
			r.e.rec.Record(metrics.Candidates, float64(w.candidates), metrics.Labels{View: r.req.View})
		}
		switch {
		case err == nil, len(r.result.Entries) > 0:
			if r.last != 0 && !r.e.cat.Cached(r.last) {
				r.e.readAhead(r)
			}
			return nil
		case culprit != nil && ctx.Err() == nil:
			failed = append(failed, &failure{source: culprit.key(), err: err})
			r.e.rec.Add(metrics.Fallbacks, 1, metrics.Labels{View: r.req.View, Level: culprit.level(), Class: outcome.ClassOf(err)})
			r.e.providerFailed(ctx, err)
		case !errors.Is(err, errGap):
			if !slices.ContainsFunc(failed, func(f *failure) bool { return errors.Is(err, f.err) }) {
				r.e.providerFailed(ctx, err)
			}
			return err
		case gapSeenAt == snap.Layout.Counter:
			gap := outcome.New(outcome.Damaged, "the catalog lists nothing that holds offset %d", r.result.Next)
			gap.Damage = &outcome.Damage{Start: int64(r.result.Next), End: int64(w.gapEnd(r.result.Next)), Root: "the catalog"}
			return gap
		default:
			gapSeenAt = snap.Layout.Counter
		}
	}
	return outcome.New(outcome.OverBudget, "the stream's layout kept changing")
}

// snapshot reads the stream, and counts what became of the snapshot before, if there was one.
func (r *reading) snapshot(ctx context.Context) (*catalog.Snapshot, error) {
	e, start := r.e, r.e.rec.Start()
	snap, err := e.snapshot(ctx, r.id)
	r.resolving += e.rec.Elapsed(start)
	e.providerFailed(ctx, err)
	switch {
	case r.snap == nil:
	case err != nil:
		e.rec.Add(metrics.Revalidations, 1, metrics.Labels{Kind: metrics.Word("failed")})
	case snap.Layout.Counter == r.snap.Layout.Counter:
		e.rec.Add(metrics.Revalidations, 1, metrics.Labels{Kind: metrics.Word("unchanged")})
	default:
		e.rec.Add(metrics.Revalidations, 1, metrics.Labels{Kind: metrics.Word("changed")})
		e.met(outcome.ReadStaleCache)
	}
	return snap, err
}

// snapshot always reads the stream, but decodes it only if it differs from the last one of its slot.
func (e *Engine) snapshot(ctx context.Context, id stream.ID) (snap *catalog.Snapshot, err error) {
	slot := &e.decoded[uint64(id)%uint64(len(e.decoded))]
	last := slot.Load()
	if last != nil && last.ID == id {
		snap, err = e.cat.Resnapshot(ctx, last)
	} else {
		snap, err = e.cat.Snapshot(ctx, id)
	}
	if snap != last {
		slot.Store(snap)
	}
	return snap, err
}

// bound sets the read's range from a snapshot, and empties its result.
func (r *reading) bound(snap *catalog.Snapshot) error {
	trim, end, from := snap.Layout.TrimOf(r.req.View), snap.Head.End, r.req.From
	if from == stream.Oldest {
		from = trim
	}
	r.snap, r.until = snap, min(cmp.Or(r.req.Until, end), end)
	r.result = stream.ReadResult{Next: from, Trim: trim, End: end, Sealed: snap.Head.Sealed}
	if r.room != nil {
		r.result.Entries = (*r.room)[:0]
	}
	if r.memory != nil { // only a read that has no entries resolves again
		*r.memory = (*r.memory)[:0]
	}
	if r.req.View == stream.Compacted {
		r.result.Coverage = max(snap.Layout.Coverage, trim)
	}
	switch {
	case from < 0 || from > end:
		return outcome.New(outcome.OutOfRange, "offset %d is outside %v", from, stream.Range{Start: trim, End: end})
	case from < trim:
		return outcome.New(outcome.Trimmed, "offset %d is before its start at %d", from, trim)
	case from == end:
		return outcome.New(outcome.EndOfStream, "it ends at %d", end)
	}
	return nil
}

// gather adds entries until the result is full. If a source fails, it is the culprit.
func (r *reading) gather(ctx context.Context, w *walker) (culprit *source, err error) {
	if r.req.View == stream.Committed || r.result.Next >= r.result.Coverage {
		if err := r.fromTail(); err != nil || len(r.result.Entries) > 0 {
			return nil, err
		}
	}
	work := r.e.work.get()
	defer r.e.work.put(work)
	for !r.full && r.result.Next < r.until {
		want := quota{
			from: r.result.Next, until: r.until, bytes: min(r.req.MaxBytes-r.bytes, roundBytes),
			entries: r.req.MaxEntries - len(r.result.Entries), last: r.req.MaxBytes-r.bytes <= roundBytes,
		}
		start := r.e.rec.Start()
		clear(work.pieces)
		pieces, planCulprit, planErr := w.plan(ctx, want, work.pieces[:0])
		work.pieces = pieces
		r.resolving += r.e.rec.Elapsed(start)
		if culprit, err := r.take(ctx, work); err != nil || r.full || (w.cut && len(r.result.Entries) > 0) {
			return culprit, err
		}
		if planErr != nil {
			return planCulprit, planErr
		}
	}
	return nil, nil
}

// take loads the planned pieces, and adds their entries.
func (r *reading) take(ctx context.Context, work *workspace) (culprit *source, err error) {
	pieces, memory := work.pieces, r.memory
	if memory == nil && len(pieces) == 1 && pieces[0].Plain == 0 && pieces[0].Size <= smallBlock && r.e.cat.Cached(pieces[0].src.Root) {
		work.block, memory = work.block[:0], &work.block
		before := len(r.result.Entries)
		defer func() { detach(r.result.Entries[before:]) }()
	}
	r.reserve(pieces)
	added := 0
	ready := func(n int) {
		for ; added < n && err == nil && !r.full; added++ {
			culprit, err = r.addPiece(&pieces[added])
		}
	}
	r.e.load(ctx, pieces, memory, ready)
	ready(len(pieces))
	return culprit, err
}

func (r *reading) addPiece(p *piece) (culprit *source, err error) {
	if p.err != nil {
		return p.src, p.err
	}
	r.last = p.src.Root
	if err = r.add(p.data, p.Range, p.src.view()); err != nil && outcome.ClassOf(err) == outcome.Damaged {
		return p.src, p.src.Damage(p.Range, err)
	}
	return nil, err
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

// add decodes a verified block into the result.
func (r *reading) add(data []byte, block stream.Range, view stream.View) error {
	res, req := &r.result, &r.req
	decoder := format.NewDecoder(data, block, view)
	var entry stream.Entry
	for decoder.Next(&entry) {
		if entry.End() <= res.Next {
			continue
		}
		size, first := entry.Size(), len(res.Entries) == 0
		switch {
		case entry.Offset >= r.until:
			res.Next, r.full = max(res.Next, r.until), true
			return nil
		case first && req.ExactStart && entry.Offset < req.From:
			return outcome.New(outcome.OutOfRange, "offset %d is inside the entry at %v", req.From, stream.Range{Start: entry.Offset, End: entry.End()})
		case first && req.StrictBytes && size > req.MaxBytes:
			return outcome.Exceeds("the first entry's size", size, req.MaxBytes)
		case !first && r.bytes+size > req.MaxBytes:
			r.full = true
			return nil
		}
		res.Entries, res.Next, r.bytes = append(res.Entries, entry), entry.End(), r.bytes+size
		if r.full = len(res.Entries) == req.MaxEntries || r.bytes >= req.MaxBytes; r.full {
			return nil
		}
	}
	if err := decoder.Err(); err != nil {
		return err
	}
	res.Next = max(res.Next, min(block.End, r.until)) // a compacted block may end in a gap
	return nil
}

// fromTail serves the read from recent commits in memory, if it begins in them.
func (r *reading) fromTail() error {
	for _, c := range r.e.tail(r.id, r.result.Next) {
		if r.full || r.result.Next >= r.until {
			break
		}
		if err := r.add(c.data, c.Range, stream.Committed); err != nil {
			return err
		}
	}
	if len(r.result.Entries) > 0 {
		r.e.rec.Add(metrics.CacheLookups, 1, metrics.Labels{Kind: metrics.Word("tail")})
	}
	return nil
}
