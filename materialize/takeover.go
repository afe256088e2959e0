package materialize

import (
	"context"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/lease"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// takeOver notes which streams have tasks, and ends those that nobody is working on.
// One with a verified output is published. Any other is cancelled, to be planned
// afresh from what its streams hold now. It returns the streams of the failed tasks that it ended.
func (p *pass) takeOver(ctx context.Context) (retry []stream.ID, err error) {
	e := p.e
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	records, err := e.tasks(step)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	leases, err := e.cat.Leases(step)
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		t := &task{Task: record, p: p}
		// Whoever ends a task must also plan its work again, or its failures are forgotten.
		willPlan := len(t.Parts) == 0 || t.Owner == e.lease.ID || p.isAssigned(t.Parts[0].Stream)
		abandoned := willPlan && p.abandoned(&record, leases)
		if len(t.Parts) > 0 && !p.scope.does(t.Parts[0].Work) {
			if abandoned && p.scope == routine { // its streams may never again call for a compaction that would find it
				e.post(&e.toCompact, t.Parts[0].Stream, p.allShares)
			}
			continue
		}
		if abandoned {
			if err := t.endAbandoned(ctx); err != nil {
				t.Task = record // it still stands in the way, and a later pass tries again
			}
		}
		for _, part := range record.Parts {
			if key := (workKey{part.Stream, part.Work}); p.otherTasks[key] == nil || t.Exists() {
				p.otherTasks[key] = &t.Task
			}
			if record.Tries > 0 && !t.Exists() {
				retry = append(retry, part.Stream)
			}
		}
	}
	return retry, nil
}

// abandoned reports whether nobody is working on a task, or waiting to try it again.
func (p *pass) abandoned(t *catalog.Task, leases []catalog.Lease) bool {
	now := p.e.cat.Now()
	own := t.Owner == p.e.lease.ID
	switch {
	case t.Waiting():
		// What has failed in another engine may succeed in this one, so it need not wait.
		return p.scope == everything || p.e.retryAt(t) <= now || (p.allShares && !own)
	case own:
		_, running := p.e.running.Load(t.KV.Key)
		return !running
	default:
		return !t.Running(leases, now)
	}
}

// endAbandoned publishes an abandoned task's output, if it has one that GC has not marked,
// and otherwise cancels the task. A task names its output only after that was verified.
func (t *task) endAbandoned(ctx context.Context) error {
	e := t.p.e
	if t.Output == 0 {
		return t.move(ctx, outcome.TaskCancelled)
	}
	for _, held := range []catalog.RootID{lease.Alive, t.Output} {
		e.lease.Hold(held)
		defer e.lease.Release(held)
	}
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := e.lease.Sync(step); err != nil {
		return err
	}
	roots, err := e.cat.Roots(step, t.Output)
	if err != nil {
		return err
	}
	var dir format.Directory
	size, err := e.cat.Size(step, t.Output)
	if err == nil {
		dir, err = format.ReadDirectory(size, func(pos int64, p []byte) error { return e.cat.Fetch(step, t.Output, pos, p) })
	}
	if err != nil || roots[0].State != outcome.RootActive { // building again is always possible
		return t.move(ctx, outcome.TaskCancelled)
	}
	for _, part := range t.Parts {
		t.jobs = append(t.jobs, &job{Part: part})
	}
	t.Owner = e.lease.ID
	t.publish(ctx, &roots[0], dir.Sections)
	if t.err != nil {
		return t.err
	}
	return t.move(ctx, outcome.TaskPublished) // a part that failed here is planned again
}

// tasks reads every task.
func (e *Engine) tasks(ctx context.Context) (records []catalog.Task, err error) {
	for t, err := range e.cat.Tasks(ctx) {
		if outcome.ClassOf(t.Err) == outcome.Damaged { // it holds nothing that planning cannot find again
			t = catalog.Task{Stored: t.Stored}
		} else if err != nil {
			return nil, err
		}
		records = append(records, t)
	}
	e.trackTasks(records)
	return records, nil
}
