package materialize

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// scope is which work a pass does.
type scope uint8

const (
	everything scope = iota + 1 // all work, due or not: a call of Materialize
	routine                     // what is due, except that it hands compactions to a pass of their own
	compaction                  // the compactions that routine passes have handed on
	syncAppend                  // only the builds that sync appends wait for
	reclaiming                  // only the pass's relocations, which give space back
)

// rewrites reports whether a pass plans builds, repairs and merges.
func (s scope) rewrites() bool { return s != compaction && s != reclaiming }

// compacts reports whether a pass plans compactions.
func (s scope) compacts() bool { return s == everything || s == compaction }

// retries reports whether a failed task of a pass is kept, to be tried again. A sync append
// does its own retrying, and the next census finds again whatever was to be reclaimed.
func (s scope) retries() bool { return s != syncAppend && s != reclaiming }

// does reports whether a pass plans one kind of work.
func (s scope) does(work catalog.Work) bool {
	if work == catalog.Compact {
		return s.compacts()
	}
	return s.rewrites()
}

const (
	// concurrency is how many streams' metadata is worked on at once.
	concurrency = 16
	// surveyStreams is how many streams a survey works through together.
	surveyStreams = 20_000
	// stepTimeout bounds a step that moves no bulk data.
	stepTimeout = 30 * time.Second
)

// sharedTimeout bounds a step that some streams take together. Each has as long as it would have by itself.
func sharedTimeout(streams int) time.Duration {
	return stepTimeout * time.Duration((streams+concurrency-1)/concurrency)
}

// pass is one run of work over some streams.
//
// One goroutine drives it, and starts others that plan streams or run tasks concurrently.
// Those change the pass only with mu held. The driver needs no lock while none of them runs.
type pass struct {
	PassOptions
	e     *Engine
	scope scope
	// allShares has the pass take on other engines' streams, and their failed tasks.
	allShares bool
	// build says which streams a routine pass builds. It is nil in a survey.
	build map[stream.ID]bool
	// relocations is the work of a reclaiming pass. Once that runs, only a stream's own planning changes its entry.
	relocations map[stream.ID]*relocation
	// useReserve says that storage is full, and that this pass's outputs will free more than they take.
	useReserve bool
	// parent is the call of Materialize that a reclaiming pass is part of, or nil.
	parent *pass

	// Only the driver writes these two. otherTasks has the tasks that the pass found at its
	// start. targets has where each stream ended when the pass first saw it. The pass works
	// only up to there, so that it ends even if appends do not.
	otherTasks map[workKey]*catalog.Task
	targets    map[stream.ID]stream.Offset

	mu       sync.Mutex
	toReplan map[stream.ID]struct{} // the streams that have changed since they were planned
	blocked  map[stream.ID][]Blocked
	failed   map[stream.ID]error
	report   Report
	err      error // the first failure of any kind
	// commitsSetAside counts as progress, like the report's generations.
	commitsSetAside int64
	// abort is the failure that ended the pass as a whole, or kept it from starting.
	abort error
}

// workKey is one kind of work on one stream. A task that is stuck holds up no other kind.
type workKey struct {
	id   stream.ID
	work catalog.Work
}

func (e *Engine) newPass(s scope) *pass {
	return &pass{
		e: e, scope: s, relocations: map[stream.ID]*relocation{},
		blocked: map[stream.ID][]Blocked{}, failed: map[stream.ID]error{}, toReplan: map[stream.ID]struct{}{},
	}
}

// isAssigned reports whether it falls to this engine to look for work on a stream.
func (p *pass) isAssigned(id stream.ID) bool {
	share := p.e.share.Load()
	return p.scope == everything || p.allShares || share == nil || share.Has(uint64(id))
}

// locked runs work once no other pass in this engine could do the same. A sync append waits
// for no pass. At worst its build is done twice, and the layout admits only one.
func (p *pass) locked(ctx context.Context, work func() error) error {
	if p.scope == syncAppend {
		return work()
	}
	if p.scope.rewrites() {
		if err := p.e.rewriting.Acquire(ctx, 1); err != nil {
			return err
		}
		defer p.e.rewriting.Release(1)
	}
	if p.scope.compacts() {
		if err := p.e.compacting.Acquire(ctx, 1); err != nil {
			return err
		}
		defer p.e.compacting.Release(1)
	}
	if p.scope == reclaiming {
		if err := p.e.reclaiming.Acquire(ctx, 1); err != nil {
			return err
		}
		defer p.e.reclaiming.Release(1)
	}
	return work()
}

// survey lists all streams, and runs the pass on those that are assigned to it, or whose
// lag this engine's gauges show.
func (p *pass) survey(ctx context.Context) error {
	ctx = p.e.cat.FromNow(ctx)
	var ids []stream.ID
	number := p.e.progress.beginSurvey()
	began := time.Now()
	for after := stream.ID(0); ; {
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		page, err := p.e.cat.StreamIDs(step, after, catalog.StreamPage)
		cancel()
		if err != nil {
			return err
		}
		for _, id := range page {
			if p.isAssigned(id) || p.e.progress.has(id) {
				ids = append(ids, id)
			}
		}
		last := len(page) < catalog.StreamPage
		if last || len(ids) >= surveyStreams {
			if err := p.run(ctx, ids); err != nil {
				return err
			}
			ids = nil
		}
		if last {
			break
		}
		after = page[len(page)-1]
	}
	p.e.progress.endSurvey(number)
	if p.scope == everything || p.allShares { // the survey has planned every stream that there is
		p.e.futureTimes.prune(began)
	}
	return nil
}

// run plans streams and runs their jobs, again and again, until none of the streams changes any more.
func (p *pass) run(ctx context.Context, ids []stream.ID) error {
	ctx = p.e.cat.FromNow(ctx)
	p.targets = map[stream.ID]stream.Offset{}
	p.otherTasks = map[workKey]*catalog.Task{}
	switch p.scope {
	case syncAppend: // an append does not wait for somebody else's task
	case reclaiming:
		if err := p.noteRunningTasks(ctx); err != nil {
			return err
		}
	default:
		retry, err := p.takeOver(ctx)
		if err != nil {
			return err
		}
		// The streams of failed tasks are planned now, whether they were asked for or not. The count
		// of a task's failures, and so its backoff, lives on only in the task that replaces it.
		ids = slices.Compact(slices.Sorted(slices.Values(slices.Concat(ids, retry))))
		for _, id := range retry {
			if p.build != nil {
				p.build[id] = true
			}
		}
	}
	// A stream is also planned again after a lost race, which could go on for ever. So the
	// pass gives up after a few turns in a row that neither publish nor retire anything.
	const maxFruitless = 4
	for fruitless := 0; len(ids) > 0 && fruitless < maxFruitless; {
		before := p.progress()
		clear(p.toReplan)
		for rest := ids; len(rest) > 0; {
			jobs, planned, err := p.planStreams(ctx, rest)
			if err != nil {
				return err
			}
			for len(jobs) > 0 && ctx.Err() == nil {
				jobs = p.runRound(ctx, jobs)
			}
			rest = rest[planned:]
		}
		ids = slices.DeleteFunc(ids, func(id stream.ID) bool {
			_, changed := p.toReplan[id]
			return !changed || p.failed[id] != nil
		})
		if p.progress() > before {
			fruitless = 0
		} else {
			fruitless++
		}
	}
	return ctx.Err()
}

// progress returns a number that rises whenever the pass publishes or retires something.
func (p *pass) progress() int64 { return p.report.Generations + p.report.Retired + p.commitsSetAside }

// planStreams retires what it can of each stream, and returns at most one job for each. A merge
// holds the records of its inputs until it has run, so planning stops early once those come
// to a quarter of StagingBytes. It returns how many of the streams it has planned.
func (p *pass) planStreams(ctx context.Context, ids []stream.ID) (jobs []*job, planned int, err error) {
	var inputs int64
	for page := range slices.Chunk(ids, catalog.StreamPage) {
		if inputs*commitCost >= p.e.opts.StagingBytes/4 {
			break
		}
		planned += len(page)
		snapshots, err := p.readStreams(ctx, page)
		if err != nil {
			return nil, 0, err
		}
		for some := range slices.Chunk(snapshots, catalog.UpdatePage) {
			parallel.Each(concurrency, p.retireDue(ctx, some), func(r *retirement) {
				s := r.s
				j, err := p.planStream(ctx, r)
				if err == nil {
					p.e.planFailures.clear(s.ID, p.scope)
				}
				class := outcome.ClassOf(err)
				switch {
				case class == outcome.Conflict:
					p.replan(s.ID)
				case err != nil && class != outcome.NotFound:
					p.fail(s.ID, s.Layout.Name, err)
				case j != nil:
					p.mu.Lock()
					jobs = append(jobs, j)
					inputs += int64(len(j.inputs))
					p.mu.Unlock()
				}
			})
		}
	}
	slices.SortFunc(jobs, func(a, b *job) int { return cmp.Compare(a.Stream, b.Stream) })
	return jobs, planned, nil
}

// readStreams returns the snapshots of those streams that are neither deleted nor damaged, ready to be planned.
func (p *pass) readStreams(ctx context.Context, ids []stream.ID) (snapshots []*catalog.Snapshot, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err = p.e.cat.Visit(ctx, ids, func(s *catalog.Snapshot) {
		if s.Layout.Deleted {
			p.e.Forget(s.ID)
			return
		}
		snapshots = append(snapshots, s)
		if _, seen := p.targets[s.ID]; !seen {
			p.targets[s.ID] = s.Head.End
		}
		delete(p.blocked, s.ID) // planning finds again whatever still blocks it
	}, func(id stream.ID, damage error) { p.fail(id, "", damage) })
	return snapshots, err
}

// replan has the pass plan a stream again, because the stream has changed.
func (p *pass) replan(id stream.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.toReplan[id] = struct{}{}
}

// noteError keeps the pass's first error. It ignores nil.
func (p *pass) noteError(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = cmp.Or(p.err, err)
}

// fail records a stream's failure. The pass leaves that stream alone from then on.
func (p *pass) fail(id stream.ID, name string, err error) {
	err = outcome.About(err, name)
	p.noteError(err)
	p.e.planFailures.add(id, p.scope, err)
	if outcome.ClassOf(err) == outcome.Panicked && name != "" {
		p.e.rec.Note(diagnosis.Finding{Bottleneck: diagnosis.HostPanic, Stream: name}, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failed[id] = err
}

// block records why a stream cannot proceed. until is 0 if that is not known.
func (p *pass) block(s *catalog.Snapshot, blocker outcome.Blocker, until int64) {
	b := Blocked{Stream: s.Layout.Name, Blocker: blocker}
	if until != 0 {
		b.Until = time.Unix(0, until).UTC()
		p.e.remind(s.ID, until)
	}
	p.e.rec.Add(metrics.Blockers, 1, metrics.Labels{Kind: blocker})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.blocked[s.ID] = mergeBlocked(p.blocked[s.ID], []Blocked{b})
}

// mergeBlocked adds to a stream's list the blockers that it lacks.
func mergeBlocked(list, more []Blocked) []Blocked {
	for _, b := range more {
		if !slices.ContainsFunc(list, func(old Blocked) bool { return old.Blocker == b.Blocker }) {
			list = append(list, b)
		}
	}
	return list
}

// count adds to the report, and tells the host's OnProgress.
func (p *pass) count(generations, bytes, retired int64) {
	if p.parent != nil {
		p.parent.count(generations, bytes, retired)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.report.Generations += generations
	p.report.Bytes += bytes
	p.report.Retired += retired
	if p.OnProgress == nil {
		return
	}
	if err := guard.Do("the pass's OnProgress", func() { p.OnProgress(p.report) }); err != nil {
		p.OnProgress = nil
		p.err = cmp.Or(p.err, err)
		p.e.rec.Note(diagnosis.Finding{Bottleneck: diagnosis.HostPanic, Operation: "materialize.OnProgress"}, err)
	}
}

func (p *pass) result() Report {
	report := p.report
	report.Blocked = []Blocked{}
	for _, blocked := range p.blocked {
		report.Blocked = append(report.Blocked, blocked...)
	}
	slices.SortFunc(report.Blocked, func(a, b Blocked) int {
		return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Blocker, b.Blocker))
	})
	return report
}
