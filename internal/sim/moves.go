package sim

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/stream"
)

// A move of a compacted view has two hard cases, which random calls hardly ever bring about. In one, the committed
// view has been trimmed, so that only the compacted view still has some entries. In the other, another node compacts
// the stream while the copy is being stored. moveView arranges both.

// moveAnyView moves the view of some stream, if that has one.
func (r *run) moveAnyView(d dice) {
	plan := &r.streams[d.IntN(len(r.streams))]
	if !plan.config.Compaction.Enabled {
		return
	}
	ctx, cancel := context.WithTimeout(r.ctx, r.scale(10*time.Second))
	defer cancel()
	i := d.IntN(len(r.nodes))
	if c, ok := r.nodes[i].Load().open(ctx, plan); ok {
		c.moveView(ctx, d, r.nodes[(i+1)%len(r.nodes)].Load())
	}
}

// moveViewAtLast gives a stream a view and some newer entries, and moves the view.
// It is for after the faults, under which few moves and compactions both get to their end.
func (r *run) moveViewAtLast(d dice, nodes []*node) {
	if len(nodes) < 2 {
		return
	}
	ctx, cancel := context.WithTimeout(r.ctx, 10*time.Second)
	defer cancel()
	r.lockstep.Store(true)
	defer r.lockstep.Store(false)
	rival := nodes[1]
	for _, c := range nodes[0].all() {
		status, err := c.s.Status(ctx)
		if err != nil || status.Sealed || !status.Config.Compaction.Enabled {
			continue
		}
		w := c.takeOver(ctx, status.Term)
		if w == nil {
			continue
		}
		w.pipeline(ctx, d, 3, nil)
		_, _ = rival.Materialize(ctx, materialize.PassOptions{}) // without a view, nothing is moved
		w.pipeline(ctx, d, 1, nil)
		c.moveView(ctx, d, rival)
		return
	}
}

// moveView has the client's node move the compacted view to another object, and a rival compact the stream.
// Either may fail. The checker judges what the auditor then reads.
func (c client) moveView(ctx context.Context, d dice, rival *node) {
	r := c.n.r
	roots, coverage := r.compactedRoots(c.s.Name())
	if roots == nil {
		return
	}
	move := func() { _, _ = c.n.Materialize(ctx, materialize.PassOptions{Vacate: roots}) }
	compact := func() {
		_, _ = rival.Materialize(ctx, materialize.PassOptions{})
		r.auditView(c.s.Name())
	}
	if d.chance(2) {
		c.trim(ctx, coverage-1, stream.Committed)
		move()
		compact()
		return
	}
	// A node leaves alone the work of any task that it sees, so the two must begin together.
	var wg sync.WaitGroup
	release := c.n.holdPuts()
	wg.Go(move)
	compact()
	release()
	wg.Wait()
	r.auditView(c.s.Name())
}

func (r *run) auditView(name string) {
	if s, err := r.auditor.Open(r.ctx, name); err == nil { // or it has just been deleted
		client{r.auditor, s}.readAll(r.ctx, stream.Compacted)
	}
}

// compactedRoots returns the roots that hold a stream's compacted generations, and where the newest of those ends.
func (r *run) compactedRoots(name string) (roots []string, coverage stream.Offset) {
	for x, err := range r.auditor.ExplainAll(r.ctx) {
		i := slices.IndexFunc(x.Reasons, func(why gc.Reason) bool { return why.Stream == name && why.View == stream.Compacted })
		if err == nil && i >= 0 {
			roots, coverage = append(roots, x.Root), max(coverage, x.Reasons[i].End)
		}
	}
	return roots, coverage
}

// maxGenerations is far more than one pass has cause to publish, for all that a run appends.
const maxGenerations = 100

// boundPass fails the run if a pass goes on publishing, and ends that pass. A copy
// that does not replace its source leaves the source to be moved again, for ever.
func (n *node) boundPass(ctx context.Context, opts materialize.PassOptions, next materialize.Materializer) (materialize.Report, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	report := opts.OnProgress
	opts.OnProgress = func(sofar materialize.Report) {
		if sofar.Generations > maxGenerations && ctx.Err() == nil {
			n.r.fail("at %v, a pass of %s copies the same entries again and again", time.Since(n.r.began), n.name)
			cancel()
		}
		if report != nil {
			report(sofar)
		}
	}
	return next.Materialize(ctx, opts)
}
