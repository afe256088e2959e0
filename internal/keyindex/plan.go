package keyindex

import (
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/stream"
)

const (
	// A run is merged into the one before once it is more than a ratio'th of that. So a stream of
	// 10 million entries has three or four runs, and each posting is written about twenty times.
	ratio = 8
	// maxInputs bounds the runs of one merge, and maxDrops those that one transaction drops.
	maxInputs, maxDrops = 16, 40
)

// goal says how much is to be done for a stream's index.
type goal struct {
	// until is the offset that the runs must reach. A gap between them is always filled.
	until stream.Offset
	// settle merges all the runs after the largest, so that a cold search takes few requests.
	settle bool
	// erased, if set, is the layout at the start of an erasure. The only work is then to remove the postings of what it has lost.
	erased *catalog.Layout
	// idle asks for no change at all.
	idle bool
}

// change is one transaction on a stream's runs. It replaces some by one new run, or by none.
type change struct {
	drop []*catalog.KeyRun
	// inputs follow each other. fill is the gap after them, of which as much is read as fits in memory.
	inputs []*catalog.KeyRun
	fill   stream.Range
	// refresh reads again the part of the one input that only the compacted view has.
	refresh bool
}

func (c *change) isEmpty() bool { return len(c.drop)+len(c.inputs) == 0 && c.fill.Start >= c.fill.End }

// next returns the next change, which is empty if the goal is reached. The runs are in order.
func (g *goal) next(s *catalog.Indexed, runs, useless []*catalog.KeyRun) change {
	if g.idle {
		return change{}
	}
	l := &s.Layout
	for _, run := range runs {
		// One past the end is from before the metadata went back, and other entries will take its offsets.
		if !s.Index.On() || run.End <= l.CompactedTrim || run.End > s.Head.End {
			useless = append(useless, run)
		}
	}
	if len(useless) > 0 || !s.Index.On() {
		return change{drop: useless[:min(len(useless), maxDrops)]}
	}
	for i, run := range runs {
		if (g.erased != nil && isStale(run, g.erased)) || (g.erased == nil && isMostlyDead(run, l)) {
			return change{inputs: runs[i : i+1], refresh: true}
		}
	}
	if g.erased != nil {
		return change{}
	}
	at := l.CompactedTrim
	for i, run := range runs {
		if run.Start > at {
			return change{inputs: adjoining(runs[:i], at), fill: stream.Range{Start: at, End: run.Start}}
		}
		at = run.End
	}
	if at < g.until {
		return change{inputs: adjoining(runs, at), fill: stream.Range{Start: at, End: s.Head.End}}
	}
	for n := len(runs) - 1; n > 0; n-- {
		if first := absorbers(runs[:n], runs[n].Postings); first < n {
			return change{inputs: runs[first : n+1]}
		}
	}
	if g.settle {
		return change{inputs: unsettled(runs)}
	}
	return change{}
}

// isStale reports whether a run may have postings of entries that a layout has in neither view.
func isStale(run *catalog.KeyRun, l *catalog.Layout) bool {
	return run.Start < l.CompactedTrim || (run.Start < l.Trim && run.Layout < l.Counter)
}

// isMostlyDead reports whether trims have passed over half of a run's offsets since it was written.
func isMostlyDead(run *catalog.KeyRun, l *catalog.Layout) bool {
	dense := max(run.Start, run.Sparse)
	return 2*(l.CompactedTrim-run.Start) > run.End-run.Start || (dense < run.End && 2*(l.Trim-dense) > run.End-dense)
}

// adjoining returns some runs if they end at an offset.
func adjoining(runs []*catalog.KeyRun, at stream.Offset) []*catalog.KeyRun {
	if endOf(runs) != at {
		return nil
	}
	return runs
}

// absorbers returns the index from which the last of some runs are to be merged with the postings that follow them.
func absorbers(runs []*catalog.KeyRun, postings int64) int {
	first := len(runs)
	for ; first > 0 && len(runs)-first < maxInputs-1; first-- {
		before := runs[first-1].Postings
		if before >= ratio*(postings+1) || before+postings > maxRunPostings {
			break
		}
		postings += before
	}
	return first
}

// unsettled returns the runs after the first that can still grow, if they are several.
func unsettled(runs []*catalog.KeyRun) []*catalog.KeyRun {
	base := slices.IndexFunc(runs, func(r *catalog.KeyRun) bool { return r.Postings < maxRunPostings/2 })
	first, postings := len(runs), int64(0)
	for base >= 0 && first > base+1 && len(runs)-first < maxInputs && postings+runs[first-1].Postings <= maxRunPostings {
		first--
		postings += runs[first].Postings
	}
	if len(runs)-first < 2 {
		return nil
	}
	return runs[first:]
}

// reach returns how far some runs reach from an offset without a gap.
func reach(runs []*catalog.KeyRun, at stream.Offset) stream.Offset {
	for _, run := range runs {
		if run.Start <= at {
			at = max(at, run.End)
		}
	}
	return at
}
