package keyindex

import (
	"cmp"
	"context"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

const (
	// changeTimeout bounds one change, which can read and write a gigabyte.
	changeTimeout = 30 * time.Minute
	// maxRaces is how many changes in a row may lose to other work on the stream.
	maxRaces = 16
)

// aim sets the goal for a stream that has some runs.
type aim func(*catalog.Indexed, []*catalog.KeyRun) goal

// Update brings every index up to its stream's end, and settles it. One stream's failure does not hold up the others.
func (e *Engine) Update(ctx context.Context) error {
	return e.each(ctx, func(s *catalog.Indexed, _ []*catalog.KeyRun) goal { return goal{until: s.Head.End, settle: true} })
}

// Clean removes from every index the postings of the entries that are gone.
func (e *Engine) Clean(ctx context.Context) error {
	// The change that is under way may be for a stream that has been deleted since, which no visit would wait for.
	if err := e.working.Acquire(ctx, 1); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	e.working.Release(1)
	return e.each(ctx, func(s *catalog.Indexed, _ []*catalog.KeyRun) goal { return goal{erased: new(s.Layout)} })
}

// DropStale is Clean for a process that cannot build runs. It drops every run that has such a posting.
func DropStale(ctx context.Context, cat *catalog.Catalog) error {
	return eachIndex(ctx, cat, func(id stream.ID) error {
		s, err := cat.Indexed(ctx, id)
		if outcome.ClassOf(err) == outcome.NotFound {
			return nil
		}
		if err != nil {
			return err
		}
		runs, useless, err := readRuns(ctx, cat, id)
		if err != nil {
			return err
		}
		var txn provider.Txn
		s.Index.Off = !s.Index.On()
		s.Index.Save(&txn) // so that no work from before can be published
		err = cat.Apply(ctx, txn)
		for _, run := range append(runs, useless...) {
			if err == nil && (run.Err != nil || isStale(run, &s.Layout)) {
				err = cat.DropKeyRun(ctx, run)
			}
		}
		return err
	})
}

// eachIndex calls do for each stream that has the record of an index, and returns the first error.
func eachIndex(ctx context.Context, cat *catalog.Catalog, do func(stream.ID) error) (first error) {
	for index, err := range cat.AllKeyIndexes(ctx) {
		if !index.Exists() {
			return cmp.Or(first, err)
		}
		first = cmp.Or(first, do(index.Stream()))
	}
	return first
}

// each takes every index to a goal, which is set from the stream's first snapshot.
func (e *Engine) each(ctx context.Context, aim aim) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()
	err := eachIndex(ctx, e.cat, func(id stream.ID) error { return e.reachGoal(ctx, id, aim) })
	// So that GC sees at once what has been let go; otherwise it will shortly.
	_ = e.lease.Sync(ctx)
	if err != nil {
		return cmp.Or[error](e.checkOpen(), outcome.Restate(err, outcome.KnownNotCommitted))
	}
	return nil
}

func (e *Engine) reachGoal(ctx context.Context, id stream.ID, aim aim) error {
	var g *goal
	for races := 0; ; {
		v, err := e.visit(ctx, id, func(s *catalog.Indexed, runs []*catalog.KeyRun) goal {
			if g == nil {
				g = new(aim(s, runs))
			}
			return *g
		})
		switch {
		case isRace(err) && races < maxRaces:
			races++
		case err != nil || !v.changed:
			return err
		default:
			races = 0
		}
	}
}

// isRace reports whether a change has lost to another process, to a trim or to a deletion.
func isRace(err error) bool {
	class := outcome.ClassOf(err)
	return class == outcome.Conflict || class == outcome.Trimmed || class == outcome.NotFound
}

// visited is a stream as a visit has left it. s is nil if it has no index any more.
type visited struct {
	s *catalog.Indexed
	// runs are those from before the change, if there was one.
	runs    []*catalog.KeyRun
	changed bool
}

// visit makes the next change towards a goal, if there is one.
func (e *Engine) visit(ctx context.Context, id stream.ID, aim aim) (v visited, err error) {
	if err := e.working.Acquire(ctx, 1); err != nil {
		return v, err
	}
	defer e.working.Release(1)
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	s, err := e.cat.Indexed(ctx, id)
	if outcome.ClassOf(err) == outcome.NotFound {
		return v, e.cat.PurgeKeyIndex(ctx, id)
	}
	if err != nil || !s.Index.Exists() {
		return v, err
	}
	defer func() { err = e.report(s.Layout.Name, v.changed, err) }()
	runs, useless, err := readRuns(ctx, e.cat, id)
	if err != nil {
		return v, err
	}
	g := aim(s, runs)
	c := g.next(s, runs, useless)
	switch {
	case !c.isEmpty():
		return visited{s, runs, true}, e.apply(ctx, s, runs, c)
	case !s.Index.On():
		return v, e.cat.Apply(ctx, provider.Txn{If: []provider.KV{s.Index.KV}, Then: []provider.KV{s.Index.Delete()}})
	case s.Index.Err != nil || (g.erased != nil && s.Layout.Trim > 0):
		// For an erasure, this keeps another process from publishing what it read before.
		s.Index.Indexed = reach(runs, s.Layout.CompactedTrim)
		err = e.save(ctx, s, provider.Txn{})
	}
	return visited{s: s, runs: runs}, err
}

// report counts a visit that has tried a change, and tells a diagnosis of its failure.
func (e *Engine) report(name string, changed bool, err error) error {
	rec := e.opts.Recorder
	if isRace(err) || outcome.ClassOf(err) == outcome.Canceled {
		return outcome.About(err, name)
	}
	if changed {
		rec.Add(metrics.Operations, 1, metrics.Labels{Kind: metrics.Word("index"), Class: outcome.ClassOf(err)})
	}
	if err == nil {
		if !changed {
			rec.Resolved(name, diagnosis.Unindexed)
		}
		return nil
	}
	rec.Note(diagnosis.Finding{Bottleneck: diagnosis.Unindexed, Stream: name, Operation: "build"}, err)
	rec.Log().Warn("a key index could not be kept up", "stream", name, "error", err)
	return outcome.About(err, name)
}
