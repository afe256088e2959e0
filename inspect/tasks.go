package inspect

import (
	"context"
	"iter"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Task is some ranges that a materializer is rewriting into one object.
type Task struct {
	State outcome.TaskState
	// Parts counts the ranges. Work, Stream and Range tell of the first, and Stream is empty if that has been deleted.
	Parts  int
	Work   Work
	Stream string
	Range  stream.Range
	// Failures counts its failed tries, Class is that of the last, and Retry is when it is next tried.
	Failures int
	Class    outcome.Class
	Retry    time.Time
}

// Work is what a task does to a range.
type Work string

const (
	Build   Work = "build"   // commits into a generation
	Rewrite Work = "rewrite" // generations into another: a merge, a move or a repair
	Compact Work = "compact" // the compacted view, anew
)

// Tasks yields the tasks of every process. A task that has ended is gone. An error ends the sequence.
func (i *Inspector) Tasks(ctx context.Context) iter.Seq2[Task, error] {
	return func(yield func(Task, error) bool) {
		cat, err := i.catalog(ctx)
		if err != nil {
			yield(Task{}, err)
			return
		}
		for record, err := range cat.Tasks(ctx) {
			var task Task
			if err == nil {
				task, err = describe(ctx, cat, &record)
			}
			if !yield(task, err) || err != nil {
				return
			}
		}
	}
}

func describe(ctx context.Context, cat *catalog.Catalog, record *catalog.Task) (Task, error) {
	task := Task{State: record.State, Parts: len(record.Parts), Failures: int(record.Tries), Class: record.Class}
	if record.Waiting() {
		task.Retry = time.Unix(0, record.NotBefore).UTC()
	}
	if len(record.Parts) == 0 {
		return task, nil
	}
	first := record.Parts[0]
	streams, err := statuses(ctx, cat, []stream.ID{first.Stream})
	task.Work = map[catalog.Work]Work{catalog.Build: Build, catalog.Rewrite: Rewrite, catalog.Compact: Compact}[first.Work]
	task.Stream, task.Range = streams[first.Stream].Name, first.Range
	return task, err
}
