package materialize

import (
	"context"
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// progress is what the gauges show, kept from hints and from the engine's own reads so
// that a collection needs no I/O. It is empty until somebody wants the gauges.
type progress struct {
	mu       sync.Mutex
	backlogs idmap.Map[*backlog] // only of streams that are behind
	surveys  uint64
	tasks    map[string]outcome.TaskState // by key
}

// backlog is how far one stream is behind.
type backlog struct {
	name string
	// Range is not in a generation yet. Its payload is total - drained, and its first commit was at since.
	stream.Range
	total, drained int64
	since          time.Time
	// unretired counts the offsets that are in a generation, and whose commits have yet to retire.
	unretired stream.Offset
	// layout is the counter of the layout last seen, and survey the one under way at the last news.
	layout, survey uint64
}

func (p *progress) committed(c *stream.Commit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	b := p.backlogs.Get(c.Stream)
	if b == nil {
		b = &backlog{name: c.Name, Range: stream.Range{Start: c.Range.Start, End: c.Range.Start}, drained: c.Total - c.Bytes}
		p.backlogs.Set(c.Stream, b)
	}
	if b.Start >= b.End {
		b.since = time.Now()
	}
	b.End = max(b.End, c.Range.End)
	b.total = max(b.total, c.Total)
	b.survey = p.surveys
}

func (p *progress) has(id stream.ID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.backlogs.Get(id) != nil
}

func (p *progress) forget(id stream.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backlogs.Delete(id)
}

func (p *progress) beginSurvey() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.surveys++
	return p.surveys
}

// endSurvey forgets the streams that a complete survey did not meet.
func (p *progress) endSurvey(survey uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, b := range p.backlogs.All() {
		if b.survey < survey {
			p.backlogs.Delete(id)
		}
	}
}

// waiting returns the offsets of a stream that are still to be built.
func waiting(s *catalog.Snapshot) stream.Range {
	if s.Head.Profile == stream.LedgerOnly || s.Layout.Deleted {
		return stream.Range{Start: s.Head.End, End: s.Head.End}
	}
	return stream.Range{Start: max(s.Layout.Materialized, s.Layout.Trim), End: s.Head.End}
}

// track brings a stream's gauges up to a snapshot.
func (e *Engine) track(ctx context.Context, s *catalog.Snapshot) {
	if e.gauging() {
		e.progress.track(s, func(r stream.Range) time.Time { return e.waitingSince(ctx, s, r) })
	}
}

// trackSeen is track for a diagnosis, which reads every stream. It tells gauges that have only just been
// wanted of the lag from before then. It makes no request, so the age of that lag counts from now.
func (e *Engine) trackSeen(s *catalog.Snapshot) {
	if e.rec.Metering() || !e.gauging() {
		return
	}
	if share := e.share.Load(); share == nil || share.Has(uint64(s.ID)) || e.progress.has(s.ID) {
		e.progress.track(s, func(stream.Range) time.Time { return time.Now() })
	}
}

// track takes in a snapshot. It calls waitingSince, without the lock, if it does not know the age of the lag.
func (p *progress) track(s *catalog.Snapshot, waitingSince func(stream.Range) time.Time) {
	l := &s.Layout
	now := backlog{
		name: l.Name, Range: waiting(s), total: s.Head.Total, drained: l.MaterializedTotal,
		unretired: max(l.Materialized-max(l.Checkpoint, l.Trim), 0), layout: l.Counter,
	}
	p.mu.Lock()
	if b := p.backlogs.Get(s.ID); b != nil && b.Start == now.Start && b.Start < b.End {
		now.since = b.since
	}
	p.mu.Unlock()
	if now.since.IsZero() {
		now.since = waitingSince(now.Range)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	b := p.backlogs.Get(s.ID)
	switch {
	case b == nil:
	case b.layout > now.layout: // a later snapshot has been tracked meanwhile
		now = *b
	default: // a hint may be ahead of the snapshot
		now.End, now.total = max(now.End, b.End), max(now.total, b.total)
	}
	now.survey = p.surveys
	if now.Start < now.End || now.unretired > 0 {
		p.backlogs.Set(s.ID, &now)
	} else {
		p.backlogs.Delete(s.ID)
	}
}

// waitingSince returns when the first of some offsets was committed. If there is none, or
// its commit cannot be read or is dated ahead, it returns the present.
func (e *Engine) waitingSince(ctx context.Context, s *catalog.Snapshot, r stream.Range) time.Time {
	began := time.Now()
	if r.Start >= r.End {
		return began
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	first, err := e.cat.SourceAt(ctx, s, r.Start)
	if err != nil {
		return began
	}
	age := time.Duration(max(e.cat.Now()-first.Written, 0))
	return time.Now().Add(-age)
}

// trackTask notes a task that this engine has just moved.
func (e *Engine) trackTask(t *catalog.Task) {
	p := &e.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if !t.Exists() {
		delete(p.tasks, t.KV.Key)
	} else if p.tasks != nil {
		p.tasks[t.KV.Key] = t.State
	}
}

// trackTasks notes a scan of all tasks. For those that this engine runs, its own moves are the later news.
func (e *Engine) trackTasks(records []catalog.Task) {
	if !e.gauging() {
		return
	}
	tasks := map[string]outcome.TaskState{}
	for i := range records {
		if t := &records[i]; t.Owner != e.lease.ID || t.State > outcome.TaskPublished {
			tasks[t.KV.Key] = t.State
		}
	}
	p := &e.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, state := range p.tasks {
		if _, running := e.running.Load(key); running {
			tasks[key] = state
		}
	}
	p.tasks = tasks
}

// followProgress stands in for surveys where there are none, so that the gauges show what other processes do.
func (e *Engine) followProgress() {
	for pause := min(time.Second, e.opts.SurveyInterval); wait.Sleep(e.ctx, pause); pause = e.opts.SurveyInterval {
		ctx, cancel := context.WithTimeout(e.ctx, max(e.opts.SurveyInterval, 4*stepTimeout))
		survey := e.progress.beginSurvey()
		if e.cat.VisitAll(ctx, func(s *catalog.Snapshot) { e.track(ctx, s) }, func(stream.ID, error) {}) == nil {
			e.progress.endSurvey(survey)
		}
		_, _ = e.tasks(ctx) // after an error the gauge stays as it was
		cancel()
	}
}

func (e *Engine) observe(g *metrics.Gauges) {
	p, now := &e.progress, time.Now()
	var tasks [outcome.TaskCancelled + 1]int64
	p.mu.Lock()
	backlogs := make([]backlog, 1, 1+p.backlogs.Len()) // the first makes the series of the rest
	for _, b := range p.backlogs.All() {
		backlogs = append(backlogs, *b)
	}
	for _, state := range p.tasks {
		tasks[min(state, outcome.TaskCancelled)]++
	}
	p.mu.Unlock()
	for _, b := range backlogs {
		if b.Start >= b.End {
			b.drained, b.since = b.total, now
		}
		g.Stream(metrics.LagRecords, b.name, int64(b.End-b.Start))
		g.Stream(metrics.LagSize, b.name, b.total-b.drained)
		g.Stream(metrics.LagAge, b.name, int64(now.Sub(b.since)))
		g.Stream(metrics.CheckpointLag, b.name, int64(b.unretired))
	}
	for _, state := range outcome.All[outcome.TaskState]() {
		if state != outcome.TaskPublished && state != outcome.TaskCancelled { // those have no record
			g.Set(metrics.Tasks, tasks[state], metrics.Labels{Kind: state})
		}
	}
	e.stage.mu.Lock()
	free := e.stage.free
	e.stage.mu.Unlock()
	g.Set(metrics.StagingUsage, e.opts.StagingBytes-free, metrics.Labels{})
	g.Set(metrics.StagingLimit, e.opts.StagingBytes, metrics.Labels{})
	e.observeSpace(g)
}

// Activity returns the figures of the tasks of about the last 2 minutes, without I/O. The bytes are the payload published.
func (e *Engine) Activity() diagnosis.Flow { return e.tasksRun.Flow() }

// countEvent counts an event, unless it is 0.
func (e *Engine) countEvent(event outcome.MaterializeEvent) {
	if event != 0 {
		e.rec.Add(metrics.MaterializeEvents, 1, metrics.Labels{Kind: event})
	}
}

func (e *Engine) gauging() bool { return e.rec.Wiring(wiring.Key{}).Gauging() }
