package console

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
)

const (
	// historyLength is how far back the charts go, and historyStep how often they gain a point.
	historyLength = 20 * time.Minute
	historyStep   = 2 * time.Second
)

// point is the store's activity at one time.
type point struct {
	// Number counts the points from 1, so that the page can ask for those that it lacks.
	Number   int64              `json:"number"`
	Time     time.Time          `json:"time"`
	Appends  diagnosis.Flow     `json:"appends"`
	Reads    diagnosis.Flow     `json:"reads"`
	Outcomes diagnosis.Outcomes `json:"outcomes"`
	// Shares has each stage's part of an append's time, from Admit to Commit.
	Shares [diagnosis.Commit]float64 `json:"shares"`
}

// history is a ring of the latest points.
type history struct {
	mu     sync.Mutex
	points [historyLength / historyStep]point
	count  int64
}

func (h *history) add(p point) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p.Number = h.count + 1
	h.points[h.count%int64(len(h.points))] = p
	h.count++
}

// after returns the points that are still kept, and have higher numbers.
func (h *history) after(number int64) []point {
	h.mu.Lock()
	defer h.mu.Unlock()
	points := []point{}
	for n := max(number, h.count-int64(len(h.points)), 0); n < h.count; n++ {
		points = append(points, h.points[n%int64(len(h.points))])
	}
	return points
}

func (c *Console) recordActivity(context.Context) {
	now := c.store.Activity()
	p := point{Time: time.Now().UTC(), Appends: now.Appends, Reads: now.Reads, Outcomes: now.Outcomes}
	for _, s := range now.Stages {
		if s.Stage <= diagnosis.Commit {
			p.Shares[s.Stage-diagnosis.Admit] = s.Share
		}
	}
	c.history.add(p)
}

type overview struct {
	Store   string           `json:"store"`
	Time    time.Time        `json:"time"`
	Version string           `json:"version"`
	Health  diagnosis.Health `json:"health"`
	// Shared says that other processes may have the store open too.
	Shared      bool `json:"shared"`
	ShowEntries bool `json:"show_entries"`

	Findings []finding `json:"findings"`
	Omitted  int       `json:"omitted"`
	// Surveyed is when the catalog was last diagnosed, and Incomplete why that did not reach its end.
	Surveyed   time.Time `json:"surveyed,omitzero"`
	Incomplete string    `json:"incomplete,omitempty"`

	Activity diagnosis.Activity `json:"activity"`
	// Began tells one console's points from another's, after a restart.
	Began   time.Time `json:"began"`
	History []point   `json:"history"`
}

type finding struct {
	diagnosis.Finding
	Stage diagnosis.Stage `json:"stage,omitzero"`
}

// overview never waits long for the storage, because it matters most when that hangs.
func (c *Console) overview(ctx context.Context, query url.Values) (overview, error) {
	surveyed := c.findings.read(ctx, c)
	now := c.store.Health()
	after, _ := strconv.ParseInt(query.Get("after"), 10, 64) // anything else asks for all
	o := overview{
		Store: now.Store, Time: now.Time, Version: now.Build.Version, Shared: c.inspector.Shared(), ShowEntries: c.opts.ShowEntries,
		Findings: []finding{}, Surveyed: surveyed.at, Incomplete: surveyed.value.Incomplete,
		Activity: now.Activity, Began: c.began, History: c.history.after(after),
	}
	ranked, omitted := diagnosis.Rank(slices.Concat(now.Findings, surveyed.value.Findings))
	o.Health, o.Omitted = diagnosis.HealthOf(ranked), omitted+max(now.Omitted, surveyed.value.Omitted)
	if now.Health == diagnosis.Down {
		o.Health = diagnosis.Down
	}
	o.Activity.Limiting = o.Activity.LimitedBy(ranked)
	for _, f := range ranked {
		o.Findings = append(o.Findings, finding{f, f.Stage()})
	}
	return o, nil
}

// diagnose returns only the findings that need I/O. The others are had afresh for each request, and must not linger once they have passed.
func (c *Console) diagnose(ctx context.Context) (diagnosis.Report, error) {
	before := c.store.Health()
	report, err := c.store.Diagnose(ctx)
	remembered := slices.Concat(before.Findings, c.store.Health().Findings)
	report.Findings = slices.DeleteFunc(report.Findings, func(f diagnosis.Finding) bool {
		return slices.ContainsFunc(remembered, func(r diagnosis.Finding) bool {
			return r.Bottleneck == f.Bottleneck && r.Stream == f.Stream && r.Hold == f.Hold && r.Root == f.Root && r.Operation == f.Operation
		})
	})
	return report, err
}
