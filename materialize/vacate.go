package materialize

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/internal/space"
	"github.com/headwater-log/headwater/stream"
)

// To vacate a root is to rewrite all that is live in it. Its commits are built into generations,
// whatever their stream's profile, and its generations are moved: copied, without their trimmed
// entries, by a job like a merge. Both are published and retired like any other work, so
// vacating adds no way to lose data. GC then finds every ref of the root dead.

// relocation is what a reclaiming pass is to rewrite of one stream.
type relocation struct {
	// commitsEnd is the offset up to which its commits are built.
	commitsEnd stream.Offset
	// moves are the generations to move, in key order once the pass has begun.
	moves []move
}

// move is the key of a generation.
type move struct {
	view   stream.View
	end    stream.Offset
	number uint64
}

func moveOf(g *catalog.Generation) move { return move{g.View, g.End, g.Number} }

func (m move) compare(o move) int {
	return cmp.Or(cmp.Compare(m.view, o.view), cmp.Compare(m.end, o.end), cmp.Compare(m.number, o.number))
}

// relocation returns a stream's entry, which it adds if need be. The caller holds mu, or is the driver.
func (p *pass) relocation(id stream.ID) *relocation {
	if p.relocations[id] == nil {
		p.relocations[id] = &relocation{}
	}
	return p.relocations[id]
}

// vacate rewrites what is live in some roots, together with the pass's other relocations.
func (p *pass) vacate(ctx context.Context, roots []catalog.RootID) error {
	parallel.Each(concurrency, roots, func(root catalog.RootID) { p.noteError(p.findNeeds(ctx, root)) })
	for _, r := range p.relocations {
		slices.SortFunc(r.moves, move.compare)
		r.moves = slices.Compact(r.moves)
	}
	if len(p.relocations) == 0 {
		return ctx.Err()
	}
	return p.run(ctx, slices.Sorted(maps.Keys(p.relocations)))
}

// findNeeds adds a relocation for each live ref of a root. A blob has its root to itself, and never moves.
func (p *pass) findNeeds(ctx context.Context, root catalog.RootID) error {
	ctx, cancel := context.WithTimeout(ctx, 4*stepTimeout)
	defer cancel()
	refs, err := catalog.Collect(p.e.cat.Refs(ctx, root, false))
	if err != nil {
		return err
	}
	refs = slices.DeleteFunc(refs, func(ref catalog.Ref) bool { return ref.IsBlob() })
	for some := range slices.Chunk(refs, catalog.StreamPage) {
		needs, err := p.e.cat.Needs(ctx, some)
		if err != nil {
			return err
		}
		p.addNeeds(needs)
	}
	return nil
}

func (p *pass) addNeeds(needs []catalog.Need) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range needs {
		switch n := &needs[i]; {
		case n.Layout.Gone():
		case n.Generation() == 0 && n.End > n.Layout.Checkpoint:
			r := p.relocation(n.Stream())
			r.commitsEnd = max(r.commitsEnd, n.End)
		case n.Listed && n.End > n.Layout.TrimOf(n.View):
			r := p.relocation(n.Stream())
			r.moves = append(r.moves, move{n.View, n.End, n.Generation()})
		}
	}
}

// retiresLast reports whether a stream has so many moves left that its retiring waits for them. Retiring reads
// every generation from the first that was moved to the stream's end, which is too much to do after each job.
// On full storage it never waits, because the next job may need the space.
func (p *pass) retiresLast(id stream.ID) bool {
	return p.scope == reclaiming && !p.useReserve && len(p.relocations[id].moves) > catalog.MaxMerge
}

// planRelocation returns the next job of a stream's relocation, or nil.
func (p *pass) planRelocation(ctx context.Context, s *catalog.Snapshot) (*job, error) {
	r, l := p.relocations[s.ID], &s.Layout
	if from := max(l.Materialized, l.Trim); from < r.commitsEnd {
		if j := newJob(s, catalog.Build, stream.Range{Start: from, End: r.commitsEnd}); p.mayStart(j) {
			j.bytes = min(s.Head.Total-l.MaterializedTotal, p.e.opts.GenerationBytes)
			return j, nil
		}
	}
	for len(r.moves) > 0 {
		run, err := p.nextMoves(ctx, s, r)
		if err != nil {
			return nil, err
		}
		if run == nil {
			continue
		}
		if j := moveJob(s, run); p.mayStart(j) {
			return j, nil
		}
		break
	}
	return nil, nil
}

// nextMoves scans a stream's generations from its first move on, and returns the first run of them
// that is still to be moved, or nil if that takes another scan. It drops the moves before that run,
// or without one, those that it has seen.
// A move stays until a scan finds its generation replaced, so a job that loses a race is planned again.
func (p *pass) nextMoves(ctx context.Context, s *catalog.Snapshot, r *relocation) (run []*catalog.Generation, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	view := r.moves[0].view
	trim := s.Layout.TrimOf(view)
	gens, err := p.e.cat.Generations(ctx, s.ID, view, max(r.moves[0].end-1, trim), 2*replacementReach)
	if err != nil {
		return nil, err
	}
	_, final := judge(p.policy(), gens, trim)
	// If there are more generations, the last ones may have a replacement among those.
	known := gens
	if len(gens) == 2*replacementReach {
		known = gens[:replacementReach]
	}

	merge := space.Merge{MaxPayload: p.e.opts.GenerationBytes, Retention: s.Layout.Retention}
	for i := range known {
		g := &known[i]
		_, wanted := slices.BinarySearchFunc(r.moves, moveOf(g), move.compare)
		if wanted && final[i] && merge.Add(g.Range, g.Payload, g.Latest) {
			run = append(run, g)
		} else if run != nil { // a run is adjacent in key order too, so that it stays within reach of its replacement
			break
		}
	}
	switch {
	case run != nil:
		r.dropBefore(moveOf(run[0]))
		// The end of the scan may have cut the run short. The next scan begins with the run, and has room for all of it.
		if len(known) < len(gens) && run[len(run)-1] == &known[len(known)-1] && run[0].End > known[0].End {
			return nil, nil
		}
	case len(known) < len(gens):
		r.dropBefore(moveOf(&gens[len(known)]))
	default:
		r.dropBefore(move{view: view + 1})
	}
	return run, nil
}

// dropBefore drops the moves that come before a key.
func (r *relocation) dropBefore(key move) {
	i, _ := slices.BinarySearchFunc(r.moves, key, move.compare)
	r.moves = r.moves[i:]
}

// moveJob returns the job that copies a run of generations into one.
func moveJob(s *catalog.Snapshot, run []*catalog.Generation) *job {
	j := newJob(s, catalog.Rewrite, stream.Range{})
	j.merge(run)
	if l := &s.Layout; run[0].View == stream.Compacted {
		// The view is one generation. Its copy is published as a compaction that drops nothing,
		// and so only if no other has been published meanwhile.
		j.Work, j.asIs = catalog.Compact, true
		j.Base, j.Rules, j.Tombstones = run[0].Number, rules(l), l.HorizonSince != 0
	}
	return j
}

// noteRunningTasks has a reclaiming pass leave alone the work that a task is doing now.
// Routine passes take over the others. It does not wait for one that has failed, which
// on a full disk may succeed only after this pass.
func (p *pass) noteRunningTasks(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	tasks, err := p.e.tasks(ctx)
	if err != nil || len(tasks) == 0 {
		return err
	}
	leases, err := p.e.cat.Leases(ctx)
	for i := range tasks {
		if t := &tasks[i]; t.Running(leases, p.e.cat.Now()) && !p.abandoned(t, leases) {
			for _, part := range t.Parts {
				p.otherTasks[workKey{part.Stream, part.Work}] = t
			}
		}
	}
	return err
}
