package read

import (
	"cmp"
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/findings"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Mark is a place in a sweep. The zero value is the start. It holds no text of a user's, and can be stored as JSON.
type Mark struct {
	// Stream is the stream in hand. A sweep takes the streams by ID, and then the host's blobs, which Blobs says.
	Stream stream.ID `json:"stream,omitzero"`
	Blobs  bool      `json:"blobs,omitzero"`
	// Part, End and Generation name the source in hand. The parts of a stream are
	// its committed generations, its compacted ones and its commits, from 1 to 3.
	Part       uint8         `json:"part,omitzero"`
	End        stream.Offset `json:"end,omitzero"`
	Generation uint64        `json:"generation,omitzero"`
	// Offset is how far that source has been verified.
	Offset stream.Offset `json:"offset,omitzero"`
}

const (
	committedPart = iota + 1
	compactedPart
	commitsPart
)

// Sweep is a verification that goes at its caller's pace, and can stop and go on later in any process.
type Sweep struct {
	// From is a mark that Pace was given, or the start.
	From Mark
	// Began is when the sweep first started. It passes over what has been written since, so that it ends however fast the store grows.
	Began time.Time
	// Pace is required, and is called after each small step. resume is where a later sweep can go on without missing anything.
	// verified is the bytes that the step has checked, and cost adds to those an allowance for its requests. An error ends the sweep.
	Pace func(resume Mark, verified, cost int64) error
}

// These are the allowances for a source or a stream whose requests cross a network, for one whose requests
// do not, and for a record that is only scanned. They bound the rate of requests where sources are small.
const farCost, nearCost, recordCost = 64 << 10, 4 << 10, 256

// Sweep is [Engine.Verify] a piece at a time. Damage is no error here: it is stored, for a diagnosis to show.
// It returns nil once it has reached the end. Package scrub runs sweeps in the background.
func (e *Engine) Sweep(ctx context.Context, sweep Sweep) error {
	if err := e.checkOpen(); err != nil {
		return err
	}
	if sweep.Pace == nil {
		return outcome.New(outcome.Invalid, "a sweep needs a Pace")
	}
	v := verifier{e: e, sweep: sweeping{Sweep: sweep, at: sweep.From, resume: sweep.From}}
	if !sweep.From.Blobs {
		v.sweepStreams(ctx)
	}
	if v.err == nil {
		v.sweep.at = Mark{Blobs: true}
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
	Sweep
	// at is how far the verifier has come. resume follows it, but never passes damage that is not yet stored.
	at, resume Mark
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
				v.sweep.at = Mark{Stream: id}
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
	mark, view := Mark{Stream: s.ID, Part: commitsPart, End: src.End}, stream.Committed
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
