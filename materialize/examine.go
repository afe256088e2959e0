package materialize

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// examiner finds out which offsets of a stream's committed view can be read, past every cache. It changes nothing.
//
// It tries each source that holds an offset, in the order in which a read would. An offset is unreadable only if
// all of them fail there, and the catalog still lists the same ones afterwards, so that GC was not the cause.
type examiner struct {
	cat    *catalog.Catalog
	id     stream.ID
	within stream.Range

	snap *catalog.Snapshot
	// gens are in key order, and starts[i] is the lowest start among gens[i:]. losses are those of them that are lost.
	gens   []catalog.Generation
	starts []stream.Offset
	losses []stream.Range
	// commits is what is left of the last scan for them.
	commits []catalog.Commit

	// badGens are the generations that have failed and are not quarantined, by number.
	// badCommitsEnd is the end of the last commit that has failed.
	badGens       map[uint64]*catalog.Generation
	badCommitsEnd stream.Offset
}

// stretch is a range whose offsets are all in one state.
type stretch struct {
	stream.Range
	state stretchState
	// sources has the one that a readable stretch is in, or all those that have failed an unreadable one.
	sources []input
	payload int64
	// entries are those of a restored stretch.
	entries []stream.Entry
}

type stretchState uint8

const (
	readable stretchState = iota + 1
	unreadable
	alreadyLost
	// A repair turns an unreadable stretch into one of these.
	restored
	declaredLost
)

// errEnough only stops a visit of entries.
var errEnough = errors.New("enough")

// examine calls visit with the stretches of a range that are not trimmed, in order.
func (e *Engine) examine(ctx context.Context, id stream.ID, within stream.Range, visit func(stretch)) (*examiner, error) {
	x := &examiner{cat: e.cat, id: id, within: within, badGens: map[uint64]*catalog.Generation{}}
	if err := x.load(ctx, within.Start); err != nil {
		return nil, err
	}
	x.within.End = min(within.End, x.snap.Head.End)
	for at := max(within.Start, x.snap.Layout.Trim); at < x.within.End; at = max(at, x.snap.Layout.Trim) {
		s, err := x.stretchAt(ctx, at)
		stands := true
		if err == nil && s.state == unreadable {
			stands, err = x.confirm(ctx, &s)
		}
		if err != nil {
			return nil, err
		}
		if stands {
			visit(s)
			at = s.End
		}
	}
	return x, nil
}

// load reads the stream's layout, and its generations from an offset on.
func (x *examiner) load(ctx context.Context, at stream.Offset) (err error) {
	x.snap, err = x.cat.Snapshot(ctx, x.id)
	if err != nil {
		return err
	}
	x.gens, x.losses, x.commits = nil, nil, nil
	beyond := 0
	for g, err := range x.cat.AllGenerations(ctx, x.id, stream.Committed, max(at, x.snap.Layout.Trim)) {
		if err != nil {
			return err
		}
		x.gens = append(x.gens, g)
		if g.Lost {
			x.losses = append(x.losses, g.Range)
		}
		if g.End > x.within.End {
			beyond++
		}
		if beyond > 2*replacementReach {
			break
		}
	}
	x.starts = make([]stream.Offset, len(x.gens))
	lowest := stream.Offset(math.MaxInt64)
	for i := len(x.gens) - 1; i >= 0; i-- {
		lowest = min(lowest, x.gens[i].Start)
		x.starts[i] = lowest
	}
	return nil
}

// stretchAt reads from an offset for as far as one source can. If none can, the stretch ends where one next may.
func (x *examiner) stretchAt(ctx context.Context, at stream.Offset) (stretch, error) {
	until := x.within.End
	for len(x.losses) > 0 && x.losses[0].End <= at {
		x.losses = x.losses[1:]
	}
	if len(x.losses) > 0 {
		if x.losses[0].Contains(at) {
			return stretch{Range: stream.Range{Start: at, End: min(x.losses[0].End, until)}, state: alreadyLost}, nil
		}
		until = min(until, x.losses[0].Start)
	}
	sources, next, err := x.sourcesAt(ctx, at)
	if err != nil {
		return stretch{}, err
	}
	hole := stretch{Range: stream.Range{Start: at, End: min(next, until)}, state: unreadable, sources: sources}
	for _, in := range sources {
		s := stretch{Range: stream.Range{Start: at, End: at}, state: readable, sources: []input{in}}
		err := x.each(ctx, &in, stream.Range{Start: at, End: until}, func(entry *stream.Entry) error {
			s.End = entry.End()
			s.payload += entry.Size()
			return nil
		})
		bad, _ := errors.AsType[*outcome.Error](err)
		if err != nil && (bad == nil || bad.Damage == nil) {
			return stretch{}, err
		}
		if err != nil {
			x.noteBad(&in)
			hole.End = min(hole.End, stream.Offset(bad.Damage.End))
		}
		if s.End > at {
			return s, nil
		}
	}
	return hole, nil
}

// each visits the entries of a source that have some of a range's offsets.
func (x *examiner) each(ctx context.Context, in *input, r stream.Range, visit func(*stream.Entry) error) error {
	err := x.cat.Each(ctx, &in.Source, stream.Committed, r.Start, x.cat.Fetch, func(entry *stream.Entry) error {
		if err := visit(entry); err != nil || entry.End() < r.End {
			return err
		}
		return errEnough
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func (x *examiner) noteBad(in *input) {
	if in.gen == nil {
		x.badCommitsEnd = max(x.badCommitsEnd, in.End)
	} else if !in.gen.Quarantined {
		x.badGens[in.gen.Number] = in.gen
	}
}

// sourcesAt returns the sources that hold an offset, best first, and the next offset at which another may begin.
func (x *examiner) sourcesAt(ctx context.Context, at stream.Offset) (sources []input, next stream.Offset, err error) {
	next = math.MaxInt64
	if checkpoint := x.snap.Layout.Checkpoint; at < checkpoint {
		next = checkpoint
	}
	var quarantined []input
	for i := endingAfter(x.gens, at); i < len(x.gens) && x.starts[i] < next; i++ {
		switch g := &x.gens[i]; {
		case g.Start > at:
			next = min(next, g.Start)
		case g.Quarantined:
			quarantined = append(quarantined, input{Source: g.Source, gen: g})
		default:
			sources = append(sources, input{Source: g.Source, gen: g})
		}
	}
	slices.SortFunc(sources, func(a, b input) int { return cmp.Compare(b.gen.Number, a.gen.Number) })
	if at >= x.snap.Layout.Checkpoint {
		commit, err := x.commitAt(ctx, at)
		if err != nil {
			return nil, 0, err
		}
		sources = append(sources, input{Source: commit})
	}
	return append(sources, quarantined...), next, nil
}

// commitAt is Catalog.CommitAt, with few scans.
func (x *examiner) commitAt(ctx context.Context, at stream.Offset) (catalog.Source, error) {
	const page = 256
	for len(x.commits) > 0 && x.commits[0].End <= at {
		x.commits = x.commits[1:]
	}
	if len(x.commits) == 0 {
		x.commits, _ = x.cat.Commits(ctx, x.id, at, page) // CommitAt meets any failure again
	}
	if len(x.commits) > 0 && x.commits[0].Contains(at) {
		return x.commits[0].Source, nil
	}
	commit, err := x.cat.CommitAt(ctx, x.snap, at)
	if outcome.ClassOf(err) != outcome.Damaged {
		return commit, err
	}
	// The commits may have been swept since the snapshot. An unknown one then fails, and confirm reads the stream again.
	now, readErr := x.cat.Snapshot(ctx, x.id)
	if readErr != nil || (at < now.Layout.Materialized && at >= now.Layout.Checkpoint) {
		return commit, cmp.Or(readErr, err)
	}
	return catalog.Source{Extent: format.UnknownExtent(stream.Range{Start: at, End: x.snap.Head.End})}, nil
}

// confirm reports whether the sources that have failed a stretch are still all that there are.
func (x *examiner) confirm(ctx context.Context, hole *stretch) (bool, error) {
	now, err := x.cat.Snapshot(ctx, x.id)
	if err != nil || now.Layout.Counter == x.snap.Layout.Counter {
		return err == nil, err
	}
	if err := x.load(ctx, hole.Start); err != nil || hole.Start < x.snap.Layout.Trim {
		return false, err
	}
	sources, next, err := x.sourcesAt(ctx, hole.Start)
	same := slices.EqualFunc(sources, hole.sources, func(a, b input) bool { return a.SameBytes(&b.Source) })
	return same && next >= hole.End, err
}
