package wal

import (
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/outcome"
)

// Activity returns the figures of recent appends, without I/O. It lists every stage. Of
// the work of other engines it knows only its share of an append's time.
func (e *Engine) Activity() diagnosis.Activity {
	var sum figures
	var running ages
	p := &e.pace
	e.mu.Lock()
	p.tick()
	for f := range p.window.Recent(p.now) {
		sum.merge(f)
	}
	running.add(&p.ledgers, p.now)
	running.add(&p.objects, p.now)
	span := p.window.Span(p.now)
	e.unlock()

	a := diagnosis.Activity{
		Window: span, Appends: sum.appends.Flow(span, running.appends),
		Outcomes: diagnosis.Outcomes{
			Committed:        float64(sum.told.committed) / span.Seconds(),
			NotCommitted:     float64(sum.told.notCommitted) / span.Seconds(),
			MayHaveCommitted: float64(sum.told.mayHaveCommitted) / span.Seconds(),
		},
	}
	var total float64
	for _, waited := range sum.waited {
		total += float64(waited)
	}
	for _, stage := range outcome.All[diagnosis.Stage]() {
		s := diagnosis.StageActivity{Stage: stage}
		if stage <= diagnosis.Commit {
			s.Flow = sum.stages[stage].Flow(span, running.stages[stage])
		}
		if total > 0 {
			s.Share = float64(sum.waited[stage]) / total
		}
		if sum.waited[stage] > sum.waited[a.Slowest] {
			a.Slowest = stage
		}
		// Streams of the object profiles have a commit of their own, even in a directory.
		s.Fused = stage == diagnosis.Commit && e.ledgers.oneFlush && s.P99 == 0
		a.Stages = append(a.Stages, s)
	}
	return a
}

func (f *figures) merge(other *figures) {
	f.appends.Merge(&other.appends)
	for i := range f.stages {
		f.stages[i].Merge(&other.stages[i])
	}
	f.told.committed += other.told.committed
	f.told.notCommitted += other.told.notCommitted
	f.told.mayHaveCommitted += other.told.mayHaveCommitted
	for i, waited := range other.waited {
		f.waited[i] += waited
	}
}

// ages is for how long the oldest piece of each kind of work has been under way, at the least.
type ages struct {
	appends time.Duration
	stages  [diagnosis.Commit + 1]time.Duration
}

func (a *ages) add(t *traffic, now int64) {
	raise := func(age *time.Duration, since int64) { *age = max(*age, time.Duration(now-since)) }
	for _, g := range t.groups {
		raise(&a.appends, g.oldest)
		switch g.phase {
		case beingWritten:
			raise(&a.stages[diagnosis.WAL], g.since)
		case beingCommitted:
			raise(&a.stages[diagnosis.Commit], g.since)
		default:
		}
	}
	if t.appends > 0 && len(t.groups) == 0 {
		holdup, _ := t.holdup()
		raise(&a.appends, t.movedAt)
		raise(&a.stages[holdup], t.movedAt)
	}
}
