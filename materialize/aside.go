package materialize

import (
	"context"
	"errors"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// A job that meets a damaged commit copies what lies before it, and ends there. The next job begins
// with that commit, and sets it aside: the commit's own bytes become a quarantined generation.
// Builds and the checkpoint then go on past it. Only its root stays, its sound blocks still read, and
// the quarantine is lifted if the bytes come back. So setting a sound commit aside would lose nothing.
// The exception is a commit whose record is damaged. That is read once more before the checkpoint passes it.

// maxSetAside keeps a transaction within its limits, since a commit's block table can take 50 KiB.
const maxSetAside = 16

// errSetAside ends a job that has set commits aside, and so has no output. Its stream is planned again.
var errSetAside = errors.New("damaged commits were set aside")

// copyAround is copy that goes on around damaged commits.
func (p *pass) copyAround(ctx context.Context, j *job, staged *spool, w *format.Writer, sum *digest) (format.Section, error) {
	section, err := p.copy(ctx, j, staged, w, sum)
	if outcome.ClassOf(err) != outcome.Damaged || j.inputs[j.copied].gen != nil {
		return section, err
	}
	before := j.inputs[:j.copied]
	if slices.ContainsFunc(before, func(in input) bool { return in.gen == nil && in.End > j.trim }) {
		// The writer has taken the damaged commit's first blocks, so the section begins again.
		j.inputs, j.End = before, before[len(before)-1].End
		*sum = digest{}
		return p.copy(ctx, j, staged, w, sum)
	}
	return format.Section{}, p.setAside(ctx, j, j.inputs[j.copied:], err)
}

// setAside sets aside the first of some commits, for as long as they prove damaged. cause is the job's failure.
func (p *pass) setAside(ctx context.Context, j *job, commits []input, cause error) error {
	generations := j.snap.Layout.Generations
	result := cause
	for len(commits) > 0 {
		run, err := p.damagedRun(ctx, j, commits)
		if err == nil && len(run) > 0 {
			err = p.publishAside(ctx, j, run, generations)
		}
		if errors.Is(err, errMovedOn) || (err == nil && len(run) == 0) {
			break // the job's end tells a source that was retired from one that is damaged
		}
		if err != nil {
			return err
		}
		commits, generations = commits[len(run):], generations+uint64(len(run))
		result = errSetAside
		p.countAside(j, len(run), cause)
	}
	return result
}

// damagedRun reads the first commits again, and returns those that are damaged and can share a transaction.
func (p *pass) damagedRun(ctx context.Context, j *job, commits []input) (run []catalog.Source, err error) {
	cat := p.e.cat
	for i := range commits[:min(len(commits), maxSetAside)] {
		c := &commits[i].Source
		if c.Root != commits[0].Root {
			break
		}
		err := cat.Each(ctx, c, stream.Committed, j.trim, cat.Fetch, func(*stream.Entry) error { return nil })
		if outcome.ClassOf(err) != outcome.Damaged {
			return run, err
		}
		run = append(run, *c)
	}
	return run, nil
}

// publishAside publishes a run of damaged commits as quarantined generations, or returns errMovedOn.
// A repair's commits must be the next to be published after the given count of generations.
//
// The commits are still live in the layout on which the transaction is conditional. So it was not GC that took their bytes.
func (p *pass) publishAside(ctx context.Context, j *job, run []catalog.Source, generations uint64) error {
	cat, first, last := p.e.cat, &run[0], &run[len(run)-1]
	_, err := cat.Update(ctx, j.Stream, func(s *catalog.Snapshot, txn *provider.Txn) error {
		l := &s.Layout
		next := l.Generations == generations
		if j.Work == catalog.Build {
			next = first.End > l.Materialized && first.Start <= max(l.Materialized, l.Trim)
			l.Materialized, l.MaterializedTotal = last.End, last.Total
		}
		if !next || first.End <= max(l.Checkpoint, l.Trim) {
			return errMovedOn
		}
		roots, err := cat.Roots(ctx, first.Root)
		if err != nil {
			return err
		}
		if !roots[0].Exists() || roots[0].State > outcome.RootMarked {
			return first.Damage(first.Range, outcome.New(outcome.Damaged, "the catalog does not protect its root"))
		}
		if roots[0].State == outcome.RootMarked {
			return outcome.New(outcome.Conflict, "GC is looking at %s", first.Root)
		}
		l.SetAside(txn, run, &roots[0], cat.Now())
		return nil
	})
	return err
}

// errMovedOn ends an update that the stream no longer needs. Class Conflict would have it tried again.
var errMovedOn = outcome.New(outcome.Invalid, "the stream has moved on")

// countAside records that commits were set aside. The pass goes on with the stream, and ends with the damage as its error.
func (p *pass) countAside(j *job, commits int, cause error) {
	name := j.snap.Layout.Name
	p.e.rec.Add(metrics.Quarantines, int64(commits), metrics.Labels{View: stream.Committed, Kind: metrics.Word("set")})
	p.noteError(outcome.About(cause, name))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.commitsSetAside += int64(commits)
}

// lostCommit returns what stands for a commit whose record a build could not read.
// If nothing has a copy of the record, that keeps the root which most likely holds the bytes.
func (p *pass) lostCommit(ctx context.Context, j *job) (catalog.Source, error) {
	cat := p.e.cat
	c, err := cat.CommitAt(ctx, j.snap, j.Start)
	if err != nil || !c.IsUnknown() {
		return c, err
	}
	c.Root, err = cat.LikelyRoot(ctx, j.Stream, c.End)
	if err == nil && c.Root == 0 {
		err = outcome.New(outcome.Damaged, "the catalog lists no commit that holds offset %d, and no root", j.Start)
	}
	return c, err
}

// checkNotAside returns class Damaged if only quarantined generations hold the entry before end.
// A stream with such a generation stays due, so no other needs the scan.
func (e *Engine) checkNotAside(ctx context.Context, s *catalog.Snapshot, end stream.Offset) error {
	if l := &s.Layout; l.Due == 0 || l.Due > e.cat.Now() || end <= max(l.Trim, l.Tidy) {
		return nil
	}
	gens, err := e.cat.Generations(ctx, s.ID, stream.Committed, end-1, replacementReach)
	gens = slices.DeleteFunc(gens, func(g catalog.Generation) bool { return !g.Contains(end - 1) })
	if err != nil || len(gens) == 0 || slices.ContainsFunc(gens, func(g catalog.Generation) bool { return !g.Quarantined }) {
		return err
	}
	return gens[0].Damage(gens[0].Range, s.Refuse(outcome.Damaged, "the entries have committed, and have no sound copy in an object"))
}
