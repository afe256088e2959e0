package erase

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
)

// awaitTasks waits until the tasks that are running now have ended.
func (r *run) awaitTasks(ctx context.Context) {
	var awaited map[string]catalog.Task
	deadline := time.Now().Add(r.Patience)
	for tries := 1; ; tries++ {
		var running map[string]catalog.Task
		if !r.try(ctx, "reading the materializer's tasks", func(ctx context.Context) (err error) {
			running, err = r.runningTasks(ctx)
			return err
		}) {
			return
		}
		if awaited == nil {
			awaited = running
		}
		before := len(awaited)
		maps.DeleteFunc(awaited, func(key string, _ catalog.Task) bool { return running[key].Owner == 0 })
		if len(awaited) < before {
			deadline = time.Now().Add(r.Patience)
		}
		if len(awaited) == 0 || time.Now().After(deadline) || !wait.Sleep(ctx, r.pause(tries)) {
			break
		}
	}
	for _, task := range awaited {
		lease := fmt.Sprintf("%016x", task.Owner)
		r.obstruct(Obstacle{Class: outcome.Held, Lease: lease, Detail: "the materializer with lease " + lease + " has not ended a task that may copy deleted entries"})
	}
}

// runningTasks returns by key the tasks that some worker is working on, and cancels those whose worker has
// lost its lease. That one may only be paused. It can then still store its output, but not publish it, so GC takes that.
func (r *run) runningTasks(ctx context.Context) (map[string]catalog.Task, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	cat := r.e.cat
	var tasks []catalog.Task
	for task, err := range cat.Tasks(ctx) {
		if outcome.ClassOf(task.Err) == outcome.Damaged {
			task = catalog.Task{Stored: task.Stored}
		} else if err != nil {
			return nil, err
		}
		tasks = append(tasks, task)
	}
	// A lease is stored before its tasks, so it is read after them.
	leases, err := cat.Leases(ctx)
	if err != nil {
		return nil, err
	}
	running := map[string]catalog.Task{}
	for _, task := range tasks {
		switch {
		case task.Running(leases, cat.Now()):
			running[task.KV.Key] = task
		case task.Waiting(): // it will be planned afresh
		default:
			if err := cat.MoveTask(ctx, &task, outcome.TaskCancelled); err != nil {
				return nil, err
			}
		}
	}
	return running, nil
}
