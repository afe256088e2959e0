package read

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// errGap says that nothing listed holds an offset. The snapshot may just be stale.
var errGap = errors.New("gap")

// commitPage is the result of the last scan for commits. Like a known commit, it holds for later snapshots too.
type commitPage struct {
	scanned []catalog.Source
	// commits is the end of scanned that the walker has not passed yet.
	commits []catalog.Source
	// limit is how many commits that scan asked for. It grows with each scan.
	limit int
	// bytes is about the memory of scanned.
	bytes int64
}

func (p *commitPage) set(scanned []catalog.Source) {
	p.scanned, p.commits = scanned, scanned
	p.bytes = int64(cap(scanned)*commitOverhead + tableBytes(scanned))
}

// seek leaves the commits that end after an offset, or none if the page begins after it.
func (p *commitPage) seek(at stream.Offset) {
	all := p.scanned
	p.commits = nil
	if len(all) > 0 && all[0].Start <= at {
		p.commits = all[sort.Search(len(all), func(i int) bool { return all[i].End > at }):]
	}
}

// walker chooses the source for each offset of one view, going forward through one snapshot.
//
// It scans the catalog for generations and for commits only when it needs them, and keeps what is left of
// each scan for the offsets that follow. Those scans are later than the snapshot, so they can lack
// what it promises. The walker then returns errGap, and the read takes another snapshot.
type walker struct {
	e      *Engine
	snap   *catalog.Snapshot
	view   stream.View
	failed failures
	// scans is how many more metadata scans the read may make. All its walkers share the count.
	scans *int
	// expected is a guess at how many commits are needed. It is 1 for a point read.
	expected int

	// gens is what is left of the last scan for generations, in the order of their ends.
	// gensView is the view that was scanned, and gensDone says that it has no more.
	gens     []catalog.Generation
	gensView stream.View
	gensDone bool
	commitPage
	// cut says that the last plan left out a block that would not fit.
	cut bool
	// lostEnd is the end of the lost range at which the last plan stopped, or 0.
	lostEnd stream.Offset
	// candidates counts the sources that the walker had to choose from.
	candidates int
}

// next returns the best source that holds an offset: the highest healthy generation,
// then the commit, then a quarantined generation. Inside the compacted view's coverage
// only its own generations count, because a committed entry there may have been deleted since.
func (w *walker) next(ctx context.Context, at stream.Offset) (*source, error) {
	layout := &w.snap.Layout
	view := stream.Committed
	if w.view == stream.Compacted && at < layout.Coverage {
		view = stream.Compacted
	}
	point := w.expected == 1 && view == stream.Committed && at < layout.Materialized && len(w.failed) == 0
	if point {
		if known := w.e.commits.find(w.snap.ID, layout.Counter, at); known != nil {
			w.candidates++
			return known, nil
		}
	}
	var gens []*source
	if view == stream.Compacted || at < layout.Materialized {
		var err error
		gens, err = w.generations(ctx, view, at)
		if err != nil {
			return nil, err
		}
	}
	w.candidates += len(gens)

	var cause error // the error to report if every candidate has failed
	usable := func(s *source) bool {
		f := w.failed.of(s)
		if f == nil {
			return true
		}
		w.rejectIfDamaged(ctx, s, f)
		cause = moreHopeful(cause, f.err)
		return false
	}
	for _, s := range gens {
		if !s.gen.Quarantined && usable(s) {
			if point && !s.Lost {
				w.e.commits.add(w.snap.ID, layout.Counter, s)
			}
			return s, nil
		}
	}
	if view == stream.Committed && at >= layout.Checkpoint {
		s, err := w.commit(ctx, at)
		if err != nil {
			return nil, err
		}
		if s != nil && usable(s) {
			return s, nil
		}
	}
	for _, s := range gens {
		if s.gen.Quarantined && usable(s) {
			return s, nil
		}
	}
	if cause == nil {
		cause = errGap
	}
	return nil, cause
}

// rejectIfDamaged counts a damaged source, once, and quarantines it if it is a generation.
// The failure is from before the snapshot, and the source is still listed, so GC was not the cause.
func (w *walker) rejectIfDamaged(ctx context.Context, s *source, f *failure) {
	if outcome.ClassOf(f.err) != outcome.Damaged || f.rejected {
		return
	}
	f.rejected = true
	w.e.countEvent(outcome.ReadRejected)
	if s.gen == nil || s.gen.Quarantined {
		return
	}
	if w.e.setQuarantine(ctx, w.snap, s.gen, f.err) {
		w.e.countEvent(outcome.ReadQuarantine)
	}
}

// rewind takes the walker back to an offset that it has planned past.
func (w *walker) rewind(at stream.Offset) {
	w.seek(at)
	w.gens, w.gensDone = nil, false
}

// spend takes one metadata scan from the read's budget.
func (w *walker) spend() error {
	*w.scans--
	if *w.scans < 0 {
		return outcome.New(outcome.OverBudget, "the read needs more than %d metadata scans", w.e.opts.MaxScans)
	}
	return nil
}

// generations returns those that hold an offset, highest first.
func (w *walker) generations(ctx context.Context, view stream.View, at stream.Offset) ([]*source, error) {
	for len(w.gens) > 0 && w.gens[0].End <= at {
		w.gens = w.gens[1:]
	}
	// Where generations may overlap, one that holds the offset can lie far along in key order.
	need, limit := 1, 8
	if view == stream.Compacted || at >= w.snap.Layout.Tidy {
		need, limit = catalog.MaxMerge+16, 2*catalog.MaxMerge
	}
	if w.gensView != view || (len(w.gens) < need && !w.gensDone) {
		if err := w.spend(); err != nil {
			return nil, err
		}
		gens, err := w.e.cat.Generations(ctx, w.snap.ID, view, at, limit)
		if err != nil && len(gens) == 0 {
			return nil, err
		}
		w.gens, w.gensView = gens, view
		w.gensDone = len(gens) < limit && err == nil
	}
	var found []*source
	for i := range w.gens {
		// A later compaction may have dropped entries for others that lie past the snapshot's coverage, or its end.
		if g := &w.gens[i]; g.Contains(at) && (view == stream.Committed || g.Number <= w.snap.Layout.Generations) {
			found = append(found, &source{&g.Source, g})
		}
	}
	slices.SortFunc(found, func(a, b *source) int { return cmp.Compare(b.gen.Number, a.gen.Number) })
	return found, nil
}

// commit returns the commit that holds an offset, or nil.
func (w *walker) commit(ctx context.Context, at stream.Offset) (*source, error) {
	for len(w.commits) > 0 && w.commits[0].End <= at {
		w.commits = w.commits[1:]
	}
	if len(w.commits) == 0 {
		point := w.expected == 1 && w.snap.Head.Profile.UsesLedgers()
		if point {
			if known := w.e.commits.find(w.snap.ID, 0, at); known != nil {
				w.candidates++
				return known, nil
			}
		}
		if err := w.loadCommits(ctx, at); err != nil {
			return nil, err
		}
		if point && len(w.commits) == 1 && w.commits[0].End-w.commits[0].Start > 1 {
			w.e.commits.add(w.snap.ID, 0, &source{Source: &w.commits[0]})
		}
	}
	if len(w.commits) == 0 || !w.commits[0].Contains(at) {
		return nil, nil
	}
	w.candidates++
	return &source{Source: &w.commits[0]}, nil
}

// loadCommits fills the commit page from an offset on: from an index page if there is one, and otherwise by a scan.
// If the scan finds enough commits for an index page, it has one built, unless their writer is about to.
func (w *walker) loadCommits(ctx context.Context, at stream.Offset) error {
	if err := w.spend(); err != nil {
		return err
	}
	w.limit = min(max(8*w.limit, min(w.expected, 16)), 1024)
	limit := w.limit
	indexed := !w.snap.Head.Profile.UsesLedgers()
	if indexed {
		pages, err := w.e.cat.Pages(ctx, w.snap.ID, at, 1)
		if err == nil && len(pages) == 1 && pages[0].Range().Contains(at) {
			w.set(pages[0].Sources)
			w.seek(at)
			return nil
		}
		limit = max(limit, pageCommits)
	}
	commits, err := w.e.cat.Commits(ctx, w.snap.ID, at, limit)
	if err != nil && len(commits) == 0 {
		return err
	}
	sources := make([]catalog.Source, len(commits))
	for i := range commits {
		sources[i] = commits[i].Source
	}
	w.set(sources)
	if indexed && len(commits) >= pageCommits && !w.e.awaitsPage(w.snap, &sources[pageCommits-1]) {
		w.e.countEvent(outcome.ReadRepair)
		w.e.enqueue(w.snap.ID, indexing{stream.Range{Start: at, End: commits[len(commits)-1].End}, true})
	}
	return nil
}

// gapEnd returns where the gap at an offset ends, as far as the walker has seen.
func (w *walker) gapEnd(at stream.Offset) stream.Offset {
	end := w.snap.Head.End
	for i := range w.gens {
		if w.gens[i].Start > at {
			end = min(end, w.gens[i].Start)
		}
	}
	if len(w.commits) > 0 && w.commits[0].Start > at {
		end = min(end, w.commits[0].Start)
	}
	return end
}
