package materialize

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// damageRecheck is how often a generation that cannot be rebuilt is verified again.
const damageRecheck = 10 * time.Minute

// job is a part of a task, with what the planner knew.
type job struct {
	catalog.Part
	snap *catalog.Snapshot
	// bytes is about the payload that it will read.
	bytes int64
	// total is, for a Compact, about the stream's payload up to its end.
	total int64
	// trim is where its view starts, as of after its task was stored. No entry below that is copied.
	trim stream.Offset
	// asIs says that a Compact only moves the view, and drops nothing but what is trimmed.
	asIs bool
	// inputs are its sources in order. Those of a Compact are the generation that it starts from, if any.
	inputs []input
	// copied is the index of the input that a copy has come to.
	copied int
	// tries counts the failures of the task that this job replaces.
	tries uint32
	// err is why the job has failed. The other jobs of its task go on.
	err error
}

// input is one source that a job reads.
type input struct {
	catalog.Source
	gen *catalog.Generation // nil for a commit
	// staged says that the round's spool has its bytes, at an offset.
	staged bool
	at     int64
}

// retireDue retires what it can of those streams whose generations are due to be judged.
// It returns a retirement for every stream. The verdicts of the others are empty.
func (p *pass) retireDue(ctx context.Context, snapshots []*catalog.Snapshot) []*retirement {
	parallel.Each(concurrency, snapshots, func(s *catalog.Snapshot) { p.e.track(ctx, s) })
	all := make([]*retirement, len(snapshots))
	var due []*retirement
	for i, s := range snapshots {
		p.e.futureTimes.touch(s.ID)
		all[i] = &retirement{s: s}
		switch l := &s.Layout; {
		case l.Due == 0:
		case p.retiresLast(s.ID):
			all[i].putOff = true
		case p.scope == everything || p.scope == reclaiming || (p.e.isDue(l) && p.scope != syncAppend):
			due = append(due, all[i])
		default:
			p.e.remind(s.ID, l.Due)
		}
	}
	p.retire(ctx, due)
	return all
}

// planStream returns a stream's most pressing job, if any.
func (p *pass) planStream(ctx context.Context, r *retirement) (j *job, err error) {
	s := r.s
	if r.putOff {
		j, err = p.planRelocation(ctx, s)
		if j != nil || err != nil {
			return j, err
		}
		p.retire(ctx, []*retirement{r})
	}
	if outcome.ClassOf(r.err) == outcome.Damaged && p.scope.rewrites() {
		// A build needs no generation's record, and appends must not wait for one that is damaged.
		if j := p.planBuild(s); j != nil {
			return j, nil
		}
	}
	if r.err != nil {
		return nil, r.err
	}

	if p.scope == reclaiming {
		return p.planRelocation(ctx, s)
	}
	if p.scope.rewrites() {
		j, err = p.planRewriting(ctx, s, &r.committed)
		if j != nil || err != nil {
			return j, err
		}
	}
	switch {
	case p.scope == syncAppend:
		return nil, nil
	case r.compacted.damaged == nil && !p.wantsCompaction(s):
		return nil, nil
	case !p.scope.compacts():
		p.e.post(&p.e.toCompact, s.ID, p.allShares)
		return nil, nil
	}
	return p.planCompaction(ctx, s, r.compacted.damaged)
}

// mayStart reports whether no other task is doing a job's work. If the pass has just
// ended such a task, the job inherits its count of failures.
func (p *pass) mayStart(j *job) bool {
	t := p.otherTasks[workKey{j.Stream, j.Work}]
	if t == nil {
		return true
	}
	if t.Exists() {
		p.block(j.snap, outcome.BlockedByTask, max(p.e.retryAt(t), p.e.cat.Now()+int64(time.Second)))
		return false
	}
	j.tries = t.Tries
	return true
}

func newJob(s *catalog.Snapshot, work catalog.Work, r stream.Range) *job {
	j := &job{Part: catalog.Part{Stream: s.ID, Work: work, Range: r}, snap: s}
	if work == catalog.Rewrite {
		j.Base = s.Layout.Generations
	}
	return j
}

// view returns the view that the job's output is of.
func (j *job) view() stream.View {
	if j.Work == catalog.Compact {
		return stream.Compacted
	}
	return stream.Committed
}

func (j *job) add(source catalog.Source, gen *catalog.Generation) {
	j.inputs = append(j.inputs, input{Source: source, gen: gen})
	j.bytes += source.Payload
}

// planRewriting returns a build, or else a repair, or else a merge. A pass builds only
// up to its target, so builds starve neither of the others.
func (p *pass) planRewriting(ctx context.Context, s *catalog.Snapshot, v *verdict) (*job, error) {
	if j := p.planBuild(s); j != nil {
		return j, nil
	}
	j := newJob(s, catalog.Rewrite, stream.Range{})
	if len(v.damaged)+len(v.merge) == 0 || !p.mayStart(j) {
		return nil, nil
	}
	// The candidates are each repair, and then the merge. After a failure the next one
	// goes first, so that one which cannot be done holds up no other.
	damaged := p.toRecheck(v)
	candidates := len(damaged) + 1
	for i := range candidates {
		j.inputs, j.bytes = nil, 0
		turn := (i + int(j.tries)) % candidates
		if turn == len(damaged) {
			if v.merge == nil {
				continue
			}
			j.merge(v.merge)
			return j, nil
		}
		g := damaged[turn]
		j.Range = g.Range
		sound, err := p.recheck(ctx, s, g)
		if err != nil {
			return nil, err
		}
		if sound {
			continue
		}
		if v.mayHaveFallback(g) {
			found, err := p.findFallback(ctx, j)
			if found || err != nil {
				return j, err
			}
		}
		p.block(s, outcome.BlockedByNoFallback, p.e.cat.Now()+int64(damageRecheck))
	}
	return nil, nil
}

// maxRechecks bounds the generations with no fallback that a background pass reads again.
// A lost ledger leaves one for each of its commits.
const maxRechecks = 16

// toRecheck returns the damaged generations that the pass is to look at. In the background,
// those with no fallback take turns.
func (p *pass) toRecheck(v *verdict) []*catalog.Generation {
	if p.scope == everything || len(v.damaged) <= maxRechecks {
		return v.damaged
	}
	var some []*catalog.Generation
	first := rand.IntN(len(v.damaged) - maxRechecks + 1)
	for i, g := range v.damaged {
		if v.mayHaveFallback(g) || (first <= i && i < first+maxRechecks) {
			some = append(some, g)
		}
	}
	return some
}

// planBuild returns the job that makes a generation of a stream's next commits, or nil.
func (p *pass) planBuild(s *catalog.Snapshot) *job {
	l := &s.Layout
	from := max(l.Materialized, l.Trim)
	if !p.builds(s) || s.Head.Profile == stream.LedgerOnly || from >= p.targets[s.ID] {
		return nil
	}
	j := newJob(s, catalog.Build, stream.Range{Start: from, End: s.Head.End})
	if !p.mayStart(j) {
		return nil
	}
	j.bytes = min(s.Head.Total-l.MaterializedTotal, p.e.opts.GenerationBytes)
	return j
}

// builds reports whether the pass builds a stream's commits now, or lets more of them gather.
func (p *pass) builds(s *catalog.Snapshot) bool {
	switch {
	case p.scope != routine:
		return true
	case p.build != nil:
		return p.build[s.ID]
	default: // a survey leaves alone what a timer will build
		return !p.e.buildIsScheduled(s)
	}
}

// merge makes j the merge of a run of generations.
func (j *job) merge(run []*catalog.Generation) {
	j.Range = stream.Range{Start: run[0].Start, End: run[len(run)-1].End}
	for _, g := range run {
		own := *g // a copy, or the job would keep all of the stream's generations in memory
		j.add(g.Source, &own)
	}
}

// recheck verifies a quarantined generation again, and lifts the quarantine if it is sound.
func (p *pass) recheck(ctx context.Context, s *catalog.Snapshot, g *catalog.Generation) (sound bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout(g.Size))
	defer cancel()
	cat := p.e.cat
	err = cat.Each(ctx, &g.Source, g.View, g.Start, cat.Fetch, func(*stream.Entry) error { return nil })
	if outcome.ClassOf(err) == outcome.Damaged {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	lifted, err := cat.SetQuarantine(ctx, s.ID, g, false)
	if lifted {
		p.e.rec.Add(metrics.Quarantines, 1, metrics.Labels{View: g.View, Kind: metrics.Word("lifted")})
		p.replan(s.ID)
	}
	return true, err
}

// findFallback gives a repair its inputs, and reports whether it has any work. As a rule they cover all of
// its range that is not trimmed. If the checkpoint has passed a commit in it that was set aside, they
// cover what follows, so that the remaining commits can retire too.
func (p *pass) findFallback(ctx context.Context, j *job) (found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	l := &j.snap.Layout
	start := max(j.Start, l.Trim)
	found, err = p.fallbackFrom(ctx, j, start)
	if !found && err == nil && start < l.Checkpoint && l.Checkpoint < j.End {
		found, err = p.fallbackFrom(ctx, j, l.Checkpoint)
		found = found && j.inputs[len(j.inputs)-1].gen == nil
	}
	if found {
		j.Range = stream.Range{Start: j.inputs[0].Start, End: j.inputs[len(j.inputs)-1].End}
	}
	return found, err
}

// fallbackFrom makes a job's inputs of healthy generations, and after them commits.
// It reports whether they reach from an offset to the job's end.
func (p *pass) fallbackFrom(ctx context.Context, j *job, at stream.Offset) (found bool, err error) {
	j.inputs, j.bytes = nil, 0
	quarantined := map[stream.Offset]catalog.Source{} // the newest with each end
	for g, err := range p.e.cat.AllGenerations(ctx, j.Stream, stream.Committed, at) {
		if err != nil {
			return false, err
		}
		if g.End > j.End {
			break
		}
		if g.Lost { // a copy cannot hold it
			return false, nil
		}
		if g.Quarantined {
			quarantined[g.End] = g.Source
		} else if g.Contains(at) {
			j.add(g.Source, &g)
			at = g.End
		}
	}
	if at < j.End && at >= j.snap.Layout.Checkpoint { // the commits from here on have not been retired
		for c, err := range p.e.cat.AllCommits(ctx, j.Stream, at) {
			if outcome.ClassOf(err) == outcome.Damaged {
				break
			}
			if err != nil {
				return false, err
			}
			aside := quarantined[c.End]
			if at >= j.End || !c.Contains(at) || c.SameBytes(&aside) {
				break
			}
			j.add(c.Source, nil)
			at = c.End
		}
	}
	return at == j.End, nil
}
