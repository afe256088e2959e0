package read

import (
	"cmp"
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/findings"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	committedPart = iota + 1
	compactedPart
	commitsPart
)

// These are the allowances for a source or a stream whose requests cross a network, for one whose requests
// do not, and for a record that is only scanned. They bound the rate of requests where sources are small.
const farCost, nearCost, recordCost = 64 << 10, 4 << 10, 256

// Sweep is [Engine.Verify] a piece at a time. Damage is no error here: it is stored, for a diagnosis to show.
// It returns nil once it has reached the end. Package scrub runs sweeps in the background.
func (e wired) Sweep(ctx context.Context, sweep wiring.Sweep) error {
	if err := e.checkOpen(); err != nil {
		return err
	}
	if sweep.Pace == nil {
		return outcome.New(outcome.Invalid, "a sweep needs a Pace")
	}
	v := verifier{e: e.Engine, sweep: sweeping{Sweep: sweep, at: sweep.From, resume: sweep.From}}
	if !sweep.From.Blobs {
		v.sweepStreams(ctx)
	}
	if v.err == nil {
		v.sweep.at = wiring.Mark{Blobs: true}
		v.pace(ctx, 0)
		v.blobs(ctx)
	}
	if err := cmp.Or(v.err, v.storeFound(ctx)); err != nil {
		return err
	}
	return findings.ClearCatalog(ctx, e.cat, sweep.Began.UnixNano())
}

// sweeping is a verifier's place in a sweep. It is all zero in any other verification.
type sweeping struct {
	wiring.Sweep
	// at is how far the verifier has come. resume follows it, but never passes damage that is not yet stored.
	at, resume wiring.Mark
	// paced is the report's bytes at the last call of Pace.
	paced int64
}

func (v *verifier) sweepStreams(ctx context.Context) {
	cat := v.e.cat
	cost := int64(nearCost)
	if cat.Meta.Info().Shared {
		cost = farCost
	}
	for after := max(v.sweep.From.Stream, 1) - 1; v.err == nil; {
		ids, err := cat.StreamIDs(ctx, after, catalog.StreamPage)
		if err != nil {
			v.err = err
			return
		}
		for _, id := range ids {
			if id != v.sweep.From.Stream {
				v.sweep.at = wiring.Mark{Stream: id}
			}
			if !v.pace(ctx, cost) {
				return
			}
			// Each snapshot is taken when its turn comes, which may be days after the scan.
			err := cat.Visit(ctx, []stream.ID{id}, func(s *catalog.Snapshot) {
				if !s.Layout.Deleted {
					v.stream(ctx, s)
				}
			}, v.unreadable)
			v.err = cmp.Or(v.err, err)
		}
		if len(ids) < catalog.StreamPage {
			return
		}
		after = ids[len(ids)-1]
	}
}

// pace ends a step of a sweep, and reports whether to go on. allowance is the step's cost beyond its bytes.
func (v *verifier) pace(ctx context.Context, allowance int64) bool {
	s := &v.sweep
	if s.Pace == nil || v.err != nil {
		return v.err == nil
	}
	if time.Since(v.found.storedAt) >= storeFoundEvery {
		_ = v.storeFound(ctx) // they are kept for the next try, and hold the mark back meanwhile
	}
	if len(v.found.list) == 0 {
		s.resume = s.at
	}
	verified := v.report.Bytes - s.paced
	s.paced = v.report.Bytes
	var err error
	v.tell("Pace", func() { err = s.Pace(s.resume, verified, verified+allowance) })
	v.err = cmp.Or(v.err, err)
	return v.err == nil
}

// pacedBlock is pace after a block of a source. A source's damage is noted only at its end, so the mark stops at the first.
func (v *verifier) pacedBlock(ctx context.Context, end stream.Offset, damaged bool) bool {
	if !damaged {
		v.sweep.at.Offset = end
	}
	return v.pace(ctx, 0)
}

// pacedBlob is pace after a record that may have a blob.
func (v *verifier) pacedBlob(ctx context.Context, b catalog.Blob) bool {
	if b.Root == 0 {
		return v.pace(ctx, recordCost)
	}
	return v.pace(ctx, v.allowance(b.Root))
}

func (v *verifier) allowance(root catalog.RootID) int64 {
	if v.e.cat.Cached(root) {
		return nearCost
	}
	return farCost
}

// firstCommit returns the offset from which a stream's commits are verified.
func (v *verifier) firstCommit(s *catalog.Snapshot) stream.Offset {
	if from := v.sweep.From; from.Stream == s.ID && from.Part == commitsPart {
		return max(s.Layout.Checkpoint, from.End-1)
	}
	return s.Layout.Checkpoint
}

// takes reports whether a source is to be verified, and sets v.from to where. g is nil for a commit.
func (v *verifier) takes(ctx context.Context, s *catalog.Snapshot, src *catalog.Source, g *catalog.Generation) bool {
	mark, view := wiring.Mark{Stream: s.ID, Part: commitsPart, End: src.End}, stream.Committed
	if g != nil {
		mark.Part, mark.Generation, view = committedPart, g.Number, g.View
		if view == stream.Compacted {
			mark.Part = compactedPart
		}
	}
	v.from = src.Start
	if v.ofCopy {
		v.from = max(src.Start, s.Layout.TrimOf(view))
		return v.from < src.End
	}
	if v.sweep.Pace == nil {
		return true
	}
	from := v.sweep.From
	order := cmp.Or(cmp.Compare(mark.Stream, from.Stream), cmp.Compare(mark.Part, from.Part),
		cmp.Compare(mark.End, from.End), cmp.Compare(mark.Generation, from.Generation))
	if order < 0 {
		v.pace(ctx, recordCost)
		return false
	}
	// Only a reading of the whole generation may lift its quarantine.
	if order == 0 && (g == nil || !g.Quarantined) {
		v.from = max(src.Start, from.Offset)
	}
	mark.Offset = v.from
	v.sweep.at = mark
	// A time that lies ahead is from a wrong clock, and would exempt the source from every sweep.
	if src.Written > v.sweep.Began.UnixNano() && !catalog.Ahead(src.Written, v.e.cat.Now()) {
		v.pace(ctx, recordCost)
		return false
	}
	return v.pace(ctx, v.allowance(src.Root))
}
