package materialize

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

// maxRetryWait is the longest wait between tries of a task.
const maxRetryWait = 10 * time.Minute

// runningTask is what a diagnosis needs of a task that this engine is working on.
type runningTask struct {
	// deadline is when its build must have ended. It is zero until the build begins.
	deadline time.Time
}

// task is a task record and the work on it.
type task struct {
	catalog.Task
	p     *pass
	jobs  []*job // one for each part
	bytes int64
	err   error // what stopped the whole task
}

// move stores the task in a new state. The package's comment has the diagram.
func (t *task) move(ctx context.Context, state outcome.TaskState) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err := t.p.e.cat.MoveTask(ctx, &t.Task, state)
	if err == nil {
		t.p.e.rec.Add(metrics.TaskTransitions, 1, metrics.Labels{Kind: state})
		t.p.e.trackTask(&t.Task)
	}
	return err
}

// run takes a planned task to its end. If its record cannot be moved the work stops
// there, and whoever finds the record next takes it over.
func (t *task) run(ctx context.Context, staged *spool) {
	ctx, span := t.p.e.rec.Span(ctx, "headwater.materialize.task", "")
	piece := t.p.e.tasksRun.Begin()
	if len(t.jobs) == 1 {
		span.About(t.jobs[0].snap.Layout.Name)
	}
	if t.err == nil {
		t.err = t.move(ctx, outcome.TaskClaimed)
	}
	if t.err == nil {
		root, sections, err := t.build(ctx, staged)
		if root != nil {
			defer t.p.e.lease.Release(root.ID())
		}
		if err != nil {
			t.p.e.noteFull(err)
			for _, j := range t.jobs {
				j.err = cmp.Or(j.err, err)
			}
		} else if len(sections) > 0 {
			t.Output = root.ID()
			t.Parts = t.parts() // a compaction has learnt whether its output has tombstones
			t.err = t.move(ctx, outcome.TaskOutputReady)
			if t.err == nil {
				t.publish(ctx, root, sections)
			}
		}
	}
	cause := t.finish(ctx)
	t.p.e.tasksRun.End(piece, 0, cause != nil)
	span.End(cause)
}

func (t *task) parts() (parts []catalog.Part) {
	for _, j := range t.jobs {
		parts = append(parts, j.Part)
	}
	return parts
}

// finish removes the task, or keeps it with the parts that failed until it is time to try again.
// It returns the failure of one of those.
func (t *task) finish(ctx context.Context) (cause error) {
	p := t.p
	t.jobs = slices.DeleteFunc(t.jobs, func(j *job) bool {
		if errors.Is(j.err, errSetAside) {
			p.e.countEvent(outcome.MaterializeSourceDamaged)
			p.e.rec.Log().Error("damaged commits are quarantined", "stream", j.snap.Layout.Name, "from", int64(j.Start))
			j.err = nil
		}
		j.err = cmp.Or(j.err, t.err)
		overtaken := j.err != nil && p.overtaken(ctx, j)
		p.e.countEvent(eventOf(j.err, overtaken))
		if j.err == nil || overtaken {
			p.replan(j.Stream)
			return true
		}
		cause = j.err
		p.fail(j.Stream, j.snap.Layout.Name, j.err)
		return false
	})
	var last outcome.TaskState
	switch {
	case cause != nil && p.scope.retries():
		last = t.scheduleRetry(outcome.ClassOf(cause))
	case t.State == outcome.TaskPublishing:
		last = outcome.TaskPublished
	default:
		last = outcome.TaskCancelled
	}
	if t.err == nil {
		if err := t.move(ctx, last); outcome.ClassOf(err) != outcome.Conflict {
			p.noteError(err)
		}
	}
	return cause
}

// scheduleRetry counts a failure, sets the time of the next try, and returns the state in which the task waits.
func (t *task) scheduleRetry(class outcome.Class) outcome.TaskState {
	state, backoff := outcome.TaskFailed, maxRetryWait
	// Credentials may be renewed at any time, so a denial does not get the longest wait at once.
	if class.Transient() || class == outcome.Denied {
		state, backoff = outcome.TaskRetryWait, min(time.Second<<min(t.Tries, 10), maxRetryWait)
	}
	if class == outcome.NoSpace { // reclaiming may use the reserve only for fullFor after each refusal
		backoff = min(backoff, fullFor/2)
	}
	t.Tries++
	t.Class = class
	t.NotBefore = t.p.e.cat.Now() + int64(backoff)
	t.Output = 0
	t.Parts = t.parts()
	for _, j := range t.jobs {
		t.p.e.remindToBuild(j.Stream, t.NotBefore)
	}
	return state
}

// eventOf says why a job did not go straight through, or returns 0.
func eventOf(err error, overtaken bool) outcome.MaterializeEvent {
	switch class := outcome.ClassOf(err); {
	case class == outcome.Conflict:
		return outcome.MaterializeConflict
	case overtaken:
		return outcome.MaterializeSourceRetired
	case errors.Is(err, errMismatch):
		return outcome.MaterializeMismatch
	case class == outcome.Damaged:
		return outcome.MaterializeSourceDamaged
	case class.Transient() && class != outcome.Canceled, class == outcome.Stopped, class == outcome.Denied:
		return outcome.MaterializeProviderFailure
	}
	return 0
}

// overtaken reports whether a job failed only because its stream has moved on, so that
// it should simply be planned again. If it cannot tell, it replaces the job's error.
func (p *pass) overtaken(ctx context.Context, j *job) bool {
	switch outcome.ClassOf(j.err) {
	case outcome.Conflict:
		return true
	case outcome.Damaged, outcome.Trimmed, outcome.NotFound:
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		now, err := p.e.cat.Snapshot(ctx, j.Stream)
		// Bytes that are gone prove no damage until the layout is seen unchanged.
		if class := outcome.ClassOf(err); class.Transient() || class == outcome.Denied {
			j.err = err
		}
		return outcome.ClassOf(err) == outcome.NotFound || (err == nil && now.Layout.Counter != j.snap.Layout.Counter)
	default:
		return false
	}
}
