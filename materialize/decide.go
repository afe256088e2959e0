package materialize

import (
	"slices"
	"sort"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// policy is the time and the limits by which generations are judged. Times are in nanoseconds.
type policy struct {
	now int64
	// window is the fallback window, and mergeAfter is Options.MergeAfter. Zero is no wait.
	window, mergeAfter int64
	generationBytes    int64
	// standIns has the numbers of the stream's generations that are commits which were set aside.
	standIns map[uint64]bool
}

// verdict is what should happen to one view's generations.
type verdict struct {
	retire []*catalog.Generation
	// damaged are the quarantined generations that have no replacement.
	damaged  []*catalog.Generation
	blockers []outcome.Blocker
	// overlapped has the numbers of those damaged generations whose offsets a healthy one has some of.
	overlapped map[uint64]bool
	// due is when time alone will change the verdict, or 0.
	due int64
	// wrongTime is the stored time of a generation that lies far ahead, or 0.
	wrongTime int64

	// The rest is only for the committed view. checkpoint and tidy are the new values of
	// the layout's fields, and merge is the first run of generations that is due to be merged.
	checkpoint, tidy stream.Offset
	merge            []*catalog.Generation
}

// dueBy brings due forward to t.
func (v *verdict) dueBy(t int64) {
	if v.due == 0 || t < v.due {
		v.due = t
	}
}

// ripe reports whether a generation's fallback window has passed, and otherwise notes the wait.
func (v *verdict) ripe(p policy, g *catalog.Generation) bool {
	if p.window > 0 && g.Written+p.window > p.now {
		v.dueBy(g.Written + p.window)
		v.blockers = append(v.blockers, outcome.BlockedByWindow)
		return false
	}
	return true
}

// replaces reports whether y makes x needless, if y is healthy. No two generations replace
// each other, or both could retire at once. Only their untrimmed offsets count. Nothing replaces a loss.
func replaces(y, x *catalog.Generation, trim stream.Offset) bool {
	live := func(g *catalog.Generation) stream.Range { return stream.Range{Start: max(g.Start, trim), End: g.End} }
	switch {
	case x == y || x.Lost || !live(y).Covers(live(x)):
		return false
	case live(x) != live(y): // y holds more
		return true
	case x.Quarantined != y.Quarantined: // the healthy one stays, even if it is older
		return x.Quarantined
	default:
		return y.Number > x.Number
	}
}

// replacement is the best that a generation has to replace it. The values are in ascending order.
type replacement uint8

const (
	noReplacement          replacement = iota
	quarantinedReplacement             // it cannot be trusted
	recentReplacement                  // it is healthy, and within its fallback window
	ripeReplacement                    // it is healthy, and past its fallback window
)

// A replacement ends at or after the generation that it replaces, and within replacementReach of it in key order.
const replacementReach = catalog.MaxMerge + 16

// replacementOf finds the best replacement of gens[i], and notes any wait for a fallback window.
func (v *verdict) replacementOf(p policy, gens []catalog.Generation, i int, trim stream.Offset) replacement {
	best := noReplacement
	for j := max(i-2, 0); j < min(i+replacementReach, len(gens)); j++ {
		y := &gens[j]
		if !replaces(y, &gens[i], trim) {
			continue
		}
		if y.Quarantined {
			best = max(best, quarantinedReplacement)
			continue
		}
		if v.ripe(p, y) {
			return ripeReplacement
		}
		best = recentReplacement
	}
	return best
}

// replacementByPieces is replacementOf for several healthy generations that hold all of gens[i] between them, as a
// repair leaves them. If all are older they are only what it was merged from, and it is rebuilt from those.
func (v *verdict) replacementByPieces(p policy, gens []catalog.Generation, i int, trim stream.Offset) replacement {
	g := &gens[i]
	at := max(g.Start, trim)
	var pieces []*catalog.Generation
	for j := endingAfter(gens, at); j < min(i+replacementReach, len(gens)) && at < g.End; j++ {
		if y := &gens[j]; !y.Quarantined && y.View == stream.Committed && y.Contains(at) {
			pieces, at = append(pieces, y), y.End
		}
	}
	if at < g.End || !slices.ContainsFunc(pieces, func(y *catalog.Generation) bool { return y.Number > g.Number }) {
		return noReplacement
	}
	if slices.ContainsFunc(pieces, func(y *catalog.Generation) bool { return !v.ripe(p, y) }) {
		return recentReplacement
	}
	return ripeReplacement
}

// judge decides, without I/O, which of a view's generations retire. They come in the order
// of their ends. final says of each whether it is healthy and has no replacement at all.
func judge(p policy, gens []catalog.Generation, trim stream.Offset) (v verdict, final []bool) {
	final = make([]bool, len(gens))
	for i := range gens {
		g := &gens[i]
		best := v.replacementOf(p, gens, i, trim)
		if g.Quarantined && best < recentReplacement {
			best = max(best, v.replacementByPieces(p, gens, i, trim))
		}
		switch {
		case best == ripeReplacement:
			v.retire = append(v.retire, g)
		case best == recentReplacement: // it stays for reads to fall back to
		case g.Quarantined:
			v.damaged = append(v.damaged, g)
		case best == quarantinedReplacement:
			v.blockers = append(v.blockers, outcome.BlockedByQuarantine)
		default:
			final[i] = true
		}
	}
	return v, final
}

// judgeCommitted is judge, and then how far the checkpoint and Tidy can move, and what to merge.
func judgeCommitted(p policy, gens []catalog.Generation, l *catalog.Layout) verdict {
	v, final := judge(p, gens, l.Trim)
	v.advanceCheckpoint(p, gens, l)
	v.findMerge(p, gens, final)
	v.findOverlaps(gens)
	return v
}

// findOverlaps sets overlapped. A generation's fallbacks end within its range.
func (v *verdict) findOverlaps(gens []catalog.Generation) {
	v.overlapped = map[uint64]bool{}
	for _, g := range v.damaged {
		for i := endingAfter(gens, g.Start); i < len(gens) && gens[i].End <= g.End; i++ {
			if !gens[i].Quarantined {
				v.overlapped[g.Number] = true
			}
		}
	}
}

// endingAfter returns the index of the first generation that ends after an offset.
func endingAfter(gens []catalog.Generation, at stream.Offset) int {
	return sort.Search(len(gens), func(i int) bool { return gens[i].End > at })
}

// mayHaveFallback reports whether a commit or a healthy generation may hold some of a damaged one's entries.
func (v *verdict) mayHaveFallback(g *catalog.Generation) bool {
	return g.End > v.checkpoint || v.overlapped[g.Number]
}

// advanceCheckpoint moves the checkpoint over the contiguous prefix that is trimmed, or is
// in healthy generations that are past their fallback window. That retires the commits there.
// It also passes a commit that was set aside, whose generation is the very same bytes.
func (v *verdict) advanceCheckpoint(p policy, gens []catalog.Generation, l *catalog.Layout) {
	v.checkpoint = l.Checkpoint
	var obstacle *catalog.Generation
	for i := range gens {
		g := &gens[i]
		switch {
		case g.End <= v.checkpoint: // the checkpoint has passed it
		case g.Start > max(v.checkpoint, l.Trim): // there is a gap before it
		case p.standIns[g.Number]:
			v.checkpoint = g.End
		case g.Quarantined:
			obstacle = g
		case v.ripe(p, g):
			v.checkpoint = g.End
		}
	}
	if obstacle != nil && obstacle.End > v.checkpoint {
		v.blockers = append(v.blockers, outcome.BlockedByQuarantine)
	}
}

// findMerge looks for a run of adjacent small generations to merge. It also sets tidy, below
// which later passes read no generations. So tidy must stop at the checkpoint, and at the
// first generation that may yet be retired, repaired or merged.
func (v *verdict) findMerge(p policy, gens []catalog.Generation, final []bool) {
	v.tidy = v.checkpoint
	var run []*catalog.Generation
	var payload int64
	for i := range gens {
		g := &gens[i]
		if !final[i] {
			v.tidy = min(v.tidy, g.Start)
		}
		mergeable := final[i] && !g.Merged && !g.Lost && g.Size < p.generationBytes/8
		n := len(run)
		extendsRun := mergeable && n > 0 && n < catalog.MaxMerge && run[n-1].End == g.Start && payload+g.Payload <= p.generationBytes
		if !extendsRun {
			v.endRun(p, run, false)
			run, payload = nil, 0
		}
		if mergeable {
			run = append(run, g)
			payload += g.Payload
		}
	}
	v.endRun(p, run, true)
}

// endRun decides on a run of small generations. An open run is at the stream's end and may
// yet grow. It waits for that, because what has been merged is merged again only in a whole tier.
func (v *verdict) endRun(p policy, run []*catalog.Generation, open bool) {
	if len(run) > 1 || (len(run) == 1 && open) {
		v.tidy = min(v.tidy, run[0].Start)
	}
	if len(run) < 2 || v.merge != nil {
		return
	}
	if mergeAt := run[0].Written + p.mergeAfter; open && p.mergeAfter > 0 && mergeAt > p.now {
		v.dueBy(mergeAt)
		return
	}
	v.merge = run
}
