package gc

import (
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Wake brings the next background pass forward. It is for whoever has just trimmed or deleted a stream.
func (e *Engine) Wake() { signal(e.wake) }

// signal leaves a token in a channel of capacity 1, unless one is waiting there.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Committed is the hint from an append engine in the same process. It keeps passes
// frequent while data flows, and never blocks.
func (e *Engine) Committed(c stream.Commit) {
	const wakeEvery, floodEvery = 8 << 20, 64 << 20
	total := e.appended.Add(c.Bytes)
	if total/wakeEvery != (total-c.Bytes)/wakeEvery {
		e.Wake()
	}
	if total/floodEvery != (total-c.Bytes)/floodEvery {
		signal(e.flood)
	}
}

// pause is the wait between two background passes. Its length depends on what happens
// meanwhile. Each field counts from the end of the last pass.
//
// An idle store should cost almost nothing, so the pause doubles while passes find no work.
// A flood of appends shortens it, so that their space is in use again while it is still in
// the page cache. A large store's passes are long, and must leave time for everything else.
type pause struct {
	ifFlooded time.Duration // after a flood of appends; at most ifWoken
	ifWoken   time.Duration // after a Wake
	ifIdle    time.Duration // otherwise, or ifWoken if that is longer
}

// next returns the pause after a pass that took some time, and did or did not find work.
func (p pause) next(interval, took time.Duration, worked, thorough bool) pause {
	if !worked {
		took *= 16 // a pass that finds nothing deserves less of the processor
	}
	p.ifWoken = max(interval, min(2*took, time.Minute))
	p.ifFlooded = min(max(4*took, interval/16), p.ifWoken)
	if thorough { // its length says nothing about that of an ordinary pass
		p.ifFlooded, p.ifWoken = interval, interval
	}
	p.ifIdle = min(2*p.ifIdle, 60*interval)
	if worked {
		p.ifIdle = p.ifWoken
	}
	return p
}

// sleep waits out a pause, and reports whether the engine is still open.
func (e *Engine) sleep(p pause) bool {
	wait.Sleep(e.ctx, p.ifFlooded)
	select {
	case <-time.After(p.ifWoken - p.ifFlooded):
		select {
		case <-time.After(p.ifIdle - p.ifWoken):
		case <-e.wake:
		case <-e.ctx.Done():
		}
	case <-e.flood:
	case <-e.ctx.Done():
	}
	return e.ctx.Err() == nil
}

// run makes background passes until the engine is closed.
func (e *Engine) run() {
	interval := e.opts.Interval
	between := pause{ifFlooded: interval, ifWoken: interval, ifIdle: interval}
	thoroughAt := time.Now().Add(min(e.opts.InventoryInterval, time.Minute))
	failing := false
	for e.sleep(between) {
		start := time.Now()
		thorough := !start.Before(thoroughAt)
		report, err := e.backgroundPass(thorough)
		worked := report.Trimmed+report.Purged+report.Deleted > 0
		between = between.next(interval, time.Since(start), worked, thorough)
		// A pass that failed has not shown that the store is idle. So the doubling starts again, once for each outage.
		failed := outcome.ClassOf(err).Transient()
		if failed && !failing {
			between.ifIdle = between.ifWoken
		}
		failing = failed
		if thorough {
			thoroughAt = time.Now().Add(e.opts.InventoryInterval)
			if orphans := report.Inventory.Orphans - report.Inventory.OrphansDeleted; orphans > 0 {
				e.rec.Log().Warn("storage holds orphans", "count", orphans)
			}
		}
	}
}

// backgroundPass runs one pass, and logs its failure.
func (e *Engine) backgroundPass(thorough bool) (Report, error) {
	report, err := e.runPass(e.ctx, PassOptions{Background: true}, func(p *pass) {
		p.thorough = thorough
		p.cache = &e.cache
		p.share = e.cat.Share(e.ctx, catalog.Collector, e.lease.ID)
	})
	// A refusal to delete lasts until an operator acts, so only thorough passes log it.
	if err != nil && e.ctx.Err() == nil && (thorough || !isRefusal(err)) {
		e.rec.Log().Warn("a GC pass failed, and will be tried again", "error", err)
	}
	return report, err
}
