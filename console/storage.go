package console

import (
	"context"
	"net/url"
	"strings"
	"time"

	"github.com/headwater-log/headwater/inspect"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// maxTasks is how many tasks are listed.
const maxTasks = 100

type storage struct {
	// Counted is when the census was taken, and zero until one has been. Problem is why a later one failed.
	Counted time.Time    `json:"counted,omitzero"`
	Problem *problem     `json:"problem,omitempty"`
	Space   stream.Space `json:"space"`
	Largest []streamRow  `json:"largest"`
	Roots   []root       `json:"roots"`

	Tasks     []task `json:"tasks"`
	MoreTasks bool   `json:"more_tasks"`
}

type root struct {
	Name  string `json:"name"`
	Live  int64  `json:"live_bytes"`
	Dead  int64  `json:"dead_bytes"`
	InUse bool   `json:"in_use"`
}

type task struct {
	State    outcome.TaskState `json:"state"`
	Parts    int               `json:"parts"`
	Work     inspect.Work      `json:"work"`
	Stream   string            `json:"stream"`
	Range    stream.Range      `json:"range"`
	Failures int               `json:"failures"`
	Class    outcome.Class     `json:"class,omitzero"`
	Retry    time.Time         `json:"retry,omitzero"`
}

func (c *Console) storage(ctx context.Context, _ url.Values) (storage, error) {
	census := c.census.read(ctx, c)
	s := storage{
		Counted: census.at, Problem: problemOf(census.err), Space: census.value.Space,
		Largest: []streamRow{}, Roots: []root{}, Tasks: []task{},
	}
	for _, status := range census.value.Largest {
		s.Largest = append(s.Largest, rowOf(&status, &census))
	}
	for _, r := range census.value.Roots {
		s.Roots = append(s.Roots, root(r))
	}
	for t, err := range c.inspector.Tasks(ctx) {
		if err != nil {
			return storage{}, err
		}
		if len(s.Tasks) == maxTasks {
			s.MoreTasks = true
			break
		}
		s.Tasks = append(s.Tasks, task(t))
	}
	return s, nil
}

// explanation says why a root is kept.
type explanation struct {
	Root    string            `json:"root"`
	State   outcome.RootState `json:"state"`
	Reasons []reason          `json:"reasons"`
	More    bool              `json:"more"`
}

type reason struct {
	Text   string `json:"text"`
	Stream string `json:"stream,omitempty"`
}

func (c *Console) root(ctx context.Context, query url.Values) (explanation, error) {
	found, err := c.store.Explain(ctx, strings.ToLower(strings.TrimSpace(query.Get("root"))))
	x := explanation{Root: found.Root, State: found.State, Reasons: []reason{}, More: found.More}
	for _, r := range found.Reasons {
		x.Reasons = append(x.Reasons, reason{r.String(), r.Stream})
	}
	return x, err
}
