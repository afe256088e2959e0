package read

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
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
	// A result holds at most twice its MaxBytes, for blocks both stored and plain, and
	// heldSlack for the parts of its first and last blocks that it does not want.
	heldSlack = 256 << 10
)

// reading is one call of Read or Pick, or one batch of a scan. One goroutine uses it.
type reading struct {
	e   *Engine
	id  stream.ID
	req stream.ReadRequest
	// picks, if set, is the offsets that are wanted in place of a range, and have not been dealt with.
	picks []stream.Offset
	// room and memory, if set, are reused for the entries and for their bytes.
	room   *[]stream.Entry
	memory *arena
	// page and inTail come from a scan's last read, and go to its next.
	page   commitPage
	inTail tailPosition
	// seen is what the stream had reached before the read began.
	seen reached
	// held is the memory of the blocks that the entries point into, and headers that of their
	// decoded headers. The read stops short when either reaches maxHeld.
	held, headers, maxHeld int64

	// snap is the latest snapshot. until is the request's end, or the snapshot's if that is lower.
	snap  *catalog.Snapshot
	until stream.Offset
	// result.Next is the next offset to be read, and bytes is the size of result.Entries.
	result stream.ReadResult
	bytes  int64
	// full says that one of the request's limits has been reached.
	full bool
	// lastRoot is the root that the read last took entries from, or 0.
	lastRoot catalog.RootID
	// resolving is the time spent on snapshots and plans.
	resolving time.Duration
}

// name returns the stream's name, which is known once there is a snapshot.
func (r *reading) name() string {
	if r.snap == nil {
		return ""
	}
	return r.snap.Layout.Name
}

// check validates the request, and fills in its defaults.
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
	r.maxHeld = cmp.Or(r.maxHeld, 2*min(req.MaxBytes, 1<<60)+heldSlack)
	return r.e.checkOpen()
}

// do tries the read on one snapshot after another, until it has entries or a final error.
//
// A snapshot can be stale by the time it is used: a merge may have replaced a generation, and GC may have deleted
// its root. So neither a failed source nor a gap proves anything at first. The next snapshot tells the
// cases apart. A failed source that it still lists is really at fault, and the walker passes it over.
// A gap is real if the layout has not changed.
func (r *reading) do(ctx context.Context) error {
	if err := r.check(); err != nil {
		return err
	}
	var failed failures
	var gapSeenAt uint64 // the counter of the layout that had a gap, or 0, which no layout has
	scans := r.e.opts.MaxScans
	for range maxResolves {
		snap, err := r.snapshot(ctx)
		if err != nil {
			return err
		}
		if err := r.setBounds(snap); err != nil {
			return err
		}
		r.page.seek(r.result.Next) // the last read may have planned more than it took
		w := walker{e: r.e, snap: snap, view: r.req.View, failed: failed, scans: &scans, expected: r.req.MaxEntries, commitPage: r.page}
		var culprit *source
		if len(r.picks) > 0 {
			culprit, err = r.pick(ctx, &w)
		} else {
			culprit, err = r.gather(ctx, &w)
		}
		r.page = w.commitPage
		if err != nil {
			r.page = commitPage{}
		}
		if w.candidates > 0 {
			r.e.rec.Record(metrics.Candidates, float64(w.candidates), metrics.Labels{View: r.req.View})
		}
		switch {
		case err == nil, len(r.result.Entries) > 0:
			// An error that came after some entries is left for the next read to meet.
			if r.lastRoot != 0 && !r.e.cat.Cached(r.lastRoot) {
				r.e.readAhead(r)
			}
			return nil
		case culprit != nil && ctx.Err() == nil:
			// One source failed, and there may be another.
			failed = append(failed, &failure{source: culprit.key(), err: err})
			r.e.rec.Add(metrics.Fallbacks, 1, metrics.Labels{View: r.req.View, Level: culprit.level(), Class: outcome.ClassOf(err)})
			r.e.providerFailed(ctx, err)
		case !errors.Is(err, errGap):
			// There is nothing to fall back to. The error of a failed source was counted above.
			if !slices.ContainsFunc(failed, func(f *failure) bool { return errors.Is(err, f.err) }) {
				r.e.providerFailed(ctx, err)
			}
			return err
		case gapSeenAt == snap.Layout.Counter:
			return gapError(r.result.Next, w.gapEnd(r.result.Next))
		default:
			gapSeenAt = snap.Layout.Counter
		}
	}
	return outcome.New(outcome.OverBudget, "the stream's layout kept changing")
}

// gapError reports that the catalog has no source for a range.
func gapError(start, end stream.Offset) error {
	gap := outcome.New(outcome.Damaged, "the catalog lists nothing that holds offset %d", start)
	gap.Damage = &outcome.Damage{Start: int64(start), End: int64(end), Root: "the catalog"}
	return gap
}

// snapshot takes a snapshot for the read. On a retry, it also counts whether the layout has changed.
func (r *reading) snapshot(ctx context.Context) (*catalog.Snapshot, error) {
	e := r.e
	start := e.rec.Start()
	snap, err := e.snapshot(ctx, r.id)
	if err == nil && r.seen.isAheadOf(&snap.Head) { // one stale answer must not end a scan
		snap, err = e.snapshot(ctx, r.id)
	}
	r.resolving += e.rec.Elapsed(start)
	e.providerFailed(ctx, err)
	switch {
	case r.snap == nil: // this is the first
	case err != nil:
		e.rec.Add(metrics.Revalidations, 1, metrics.Labels{Kind: metrics.Word("failed")})
	case snap.Layout.Counter == r.snap.Layout.Counter:
		e.rec.Add(metrics.Revalidations, 1, metrics.Labels{Kind: metrics.Word("unchanged")})
	default:
		e.rec.Add(metrics.Revalidations, 1, metrics.Labels{Kind: metrics.Word("changed")})
		e.countEvent(outcome.ReadStaleCache)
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

// setBounds sets the read's range from a snapshot, and empties its result.
func (r *reading) setBounds(snap *catalog.Snapshot) error {
	trim, end := snap.Layout.TrimOf(r.req.View), snap.Head.End
	from := r.req.From
	if from == stream.Oldest {
		from = trim
	}
	r.snap = snap
	r.until = min(cmp.Or(r.req.Until, end), end)
	r.result = stream.ReadResult{Next: from, Trim: trim, End: end, Sealed: snap.Head.Sealed}
	if r.room != nil {
		r.result.Entries = (*r.room)[:0]
	}
	r.holdNothing() // only a read that has no entries resolves again
	if r.req.View == stream.Compacted {
		r.result.Coverage = max(snap.Layout.Coverage, trim)
	}
	if err := r.e.checkRollback(&snap.Head, r.seen, r.name()); err != nil {
		return err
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
