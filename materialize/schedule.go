package materialize

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/stream"
)

// schedule is the work that this process knows to be coming.
//
// Each stream with work ahead has a timer. A commit in this process sets the time of its
// stream's next build, and a pass sets the time at which a wait ends. One alarm stands for the
// earliest timer, and starts a routine pass over the streams that are due.
//
// A stream that has enough for a generation is due at once, unless the engine gives way to appends and reads. It is then due at their next pause.
//
// The schedule only brings work forward. It is lost at a restart and knows nothing of other
// processes, so surveys of all streams must find everything without it.
// Its times are those of [Engine.uptime].
type schedule struct {
	// giveWayBytes is the option, or 0 if the ledgers are on other machines.
	giveWayBytes int64

	// mu guards timers, pending, busyAt, alarm and the batches of the inboxes.
	mu      sync.Mutex
	timers  idmap.Map[dueTimes]
	pending int64 // the sum of the timers' bytes
	// busyAt is the time of the last commit that added to pending, or of the last read that is known of.
	busyAt int64
	// alarm is when the timers are next read, or 0 for never. wake says that it has changed.
	alarm int64
	wake  chan struct{}

	toCompact, toSync inbox
	// share is the streams that were assigned to this engine at the last survey. The engine
	// also builds those that its own process writes.
	share atomic.Pointer[catalog.Share]
}

// dueTimes is one stream's timer.
type dueTimes struct {
	bytes int64 // committed since it was last built
	// buildAt is when those are due, and planAt when something else is. Zero is never.
	buildAt, planAt int64
}

// signal leaves a token in a channel of capacity 1, unless one is waiting there.
func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (e *Engine) startLoops() {
	if e.cat.Ledgers != nil && e.cat.Ledgers.Info().Cached {
		e.giveWayBytes = e.opts.GiveWayBytes
	}
	e.wake = make(chan struct{}, 1)
	e.toCompact.wake, e.toSync.wake = make(chan struct{}, 1), make(chan struct{}, 1)
	e.wg.Go(func() { e.serve(&e.toSync, syncAppend) })
	if !e.opts.Manual {
		e.lease.Offer(catalog.Materializer)
		e.wg.Go(func() { e.serve(&e.toCompact, compaction) })
		e.wg.Go(e.runRoutinePasses)
		e.wg.Go(e.runReclaimingPasses)
	} else if e.rec.Metering() {
		e.wg.Go(e.followProgress)
	}
}

func (e *Engine) logFailure(err error) {
	if err != nil && e.ctx.Err() == nil {
		e.rec.Log().Warn("materialization failed, and will be tried again", "error", err)
	}
}

// Committed is the hint from an append engine in the same process. It never blocks on I/O.
func (e *Engine) Committed(c stream.Commit) {
	if e.gauging() && c.Profile != stream.LedgerOnly {
		e.progress.committed(&c)
	}
	e.reclaimer.committed(&c)
	e.quiet.committed()
	if e.opts.Manual || c.Profile == stream.LedgerOnly { // a survey finds those that are compacted
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.busyAt = e.uptime()
	a := e.timers.Get(c.Stream)
	if a.buildAt == 0 {
		a.buildAt = e.busyAt + int64(e.opts.Interval)
		e.setAlarm(a.buildAt)
	}
	a.bytes += c.Bytes
	e.pending += c.Bytes
	e.timers.Set(c.Stream, a)
	if e.large(a) {
		e.setAlarm(e.largeDueAt())
	}
}

// Forget drops what the engine remembers of a stream that has been deleted.
func (e *Engine) Forget(id stream.ID) {
	signal(e.reclaimer.wake)
	e.progress.forget(id)
	e.futureTimes.forget(id)
	e.planFailures.clear(id, everything)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pending -= e.timers.Get(id).bytes
	e.timers.Delete(id)
}

// large reports whether a stream is to be built without waiting. Many streams, none of them
// large, must not keep the primary WAL for a whole Interval either. The caller holds mu.
func (e *Engine) large(a dueTimes) bool {
	return a.bytes >= e.opts.GenerationBytes/2 || e.pending >= roundGenerations*e.opts.GenerationBytes
}

// pause is how long there must be no commit, and no read, for the host to count as having paused.
const pause = 250 * time.Millisecond

// largeDueAt returns when the large streams are due, if the host does no more. The caller holds mu.
func (e *Engine) largeDueAt() int64 {
	if e.pending >= e.giveWayBytes {
		return 1 // the earliest uptime, so at once
	}
	return e.busyAt + int64(pause)
}

// lastRead returns when the Source was last read from, if it is a read engine that can tell, or else 0.
func (e *Engine) lastRead() int64 {
	if source, tells := e.opts.Source.(interface{ Idle() time.Duration }); tells && e.giveWayBytes > 0 {
		return e.uptime() - int64(source.Idle())
	}
	return 0
}

// setAlarm brings the alarm forward to a time, unless that is 0. The caller holds mu.
func (e *Engine) setAlarm(at int64) {
	if at != 0 && (e.alarm == 0 || at < e.alarm) {
		e.alarm = at
		signal(e.wake)
	}
}

// remind has a stream planned again at a time of the wall clock.
func (e *Engine) remind(id stream.ID, wall int64) {
	if e.opts.Manual {
		return
	}
	at := e.uptimeAt(wall)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.setAlarm(at)
	if a := e.timers.Get(id); a.planAt == 0 || at < a.planAt {
		a.planAt = at
		e.timers.Set(id, a)
	}
}

// takeDue clears the timers that are due, and sets the alarm for the rest. It returns
// the streams to plan, and says of each whether to build it.
func (e *Engine) takeDue() (due map[stream.ID]bool) {
	readAt := e.lastRead()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.busyAt = max(e.busyAt, readAt)
	// Once one stream's time has come, those nearly due go with it, to share its reads and its output.
	now := e.uptime()
	horizon := now
	for _, a := range e.timers.All() {
		if a.buildAt != 0 && a.buildAt <= now {
			horizon = now + int64(e.opts.Interval)/2
			break
		}
	}
	due = map[stream.ID]bool{}
	e.alarm = 0
	var taken int64 // pending changes only after the loop, so that large judges every stream alike
	largeDueAt := e.largeDueAt()
	for id, a := range e.timers.All() {
		large := a.buildAt != 0 && e.large(a)
		if large && largeDueAt > now {
			e.setAlarm(largeDueAt)
		}
		if (a.buildAt != 0 && a.buildAt <= horizon) || (large && largeDueAt <= now) {
			due[id] = true
			taken += a.bytes
			a = dueTimes{}
		} else if a.planAt != 0 && a.planAt <= now {
			due[id] = false
			a.planAt = 0
		}
		e.timers.Set(id, a)
		if a == (dueTimes{}) {
			e.timers.Delete(id)
		}
		e.setAlarm(a.buildAt)
		e.setAlarm(a.planAt)
	}
	e.pending -= taken
	return due
}

// buildIsScheduled reports whether a timer will have a stream's latest commits built in good time. A timer
// gives way by the bytes that it has counted, so it would be too late for a large backlog from before a restart.
func (e *Engine) buildIsScheduled(s *catalog.Snapshot) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	a := e.timers.Get(s.ID)
	uncounted := s.Head.Total - s.Layout.MaterializedTotal - a.bytes
	return a.buildAt != 0 && (e.giveWayBytes == 0 || uncounted <= e.giveWayBytes/2)
}

// One survey in allSharesEvery looks past the engine's share, because the engine that a stream
// falls to may be alive and yet lack its codec, or be unable to reach the objects.
const allSharesEvery = 10

// runRoutinePasses starts a pass at each alarm and each survey, until the engine is closed.
func (e *Engine) runRoutinePasses() {
	// Reading the timers takes time in proportion to their number, so what falls due close together goes together.
	spacing := min(e.opts.Interval/4, 100*time.Millisecond)
	survey := time.NewTimer(min(time.Second, e.opts.SurveyInterval))
	defer survey.Stop()
	for earliest, surveys := time.Now(), 0; ; {
		var alarm <-chan time.Time
		e.mu.Lock()
		if e.alarm != 0 {
			alarm = time.After(max(time.Duration(e.alarm-e.uptime()), time.Until(earliest)))
		}
		e.mu.Unlock()
		p := e.newPass(routine)
		opts := PassOptions{Background: true}
		var err error
		select {
		case <-e.wake: // the alarm has changed
		case <-alarm:
			p.build = e.takeDue()
			if len(p.build) > 0 {
				_, err = p.execute(e.ctx, opts, func(ctx context.Context) error { return p.run(ctx, slices.Sorted(maps.Keys(p.build))) })
			}
			earliest = time.Now().Add(spacing)
		case <-survey.C:
			share := e.cat.Share(e.ctx, catalog.Materializer, e.lease.ID)
			e.share.Store(&share)
			surveys++
			p.allShares = surveys%allSharesEvery == 0
			err = e.surveyUnlessQuiet(p)
			survey.Reset(e.opts.SurveyInterval)
		case <-e.ctx.Done():
			return
		}
		e.logFailure(err)
	}
}

// remindToBuild is remind for a stream whose commits may still be waiting.
func (e *Engine) remindToBuild(id stream.ID, wall int64) {
	e.remind(id, wall)
	at := e.uptimeAt(wall)
	e.mu.Lock()
	defer e.mu.Unlock()
	if a := e.timers.Get(id); a != (dueTimes{}) && (a.buildAt == 0 || at < a.buildAt) {
		a.buildAt = at
		e.timers.Set(id, a)
	}
}
