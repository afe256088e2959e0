package materialize

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/space"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// A background census is taken once in censusSurveys survey intervals if anything has changed.
	// Once in staleSurveys, every engine takes one regardless, in case the engine whose turn it is cannot.
	censusSurveys, staleSurveys = 5, 60
	// censusPace keeps censuses to a fiftieth of the time, however large the store is.
	censusPace = 50
	// censusBytes of appends bring the next census forward, if a LedgerOnly stream may be keeping their ledgers.
	censusBytes = 256 << 20
	// fullFor is how long storage counts as full after it has refused an output.
	fullFor = 2 * time.Minute
	// maxReclaims bounds the censuses of one call of Materialize. Vacating a root can strand bytes in others.
	maxReclaims = 8
)

// reclaimer is the state of the work that frees stranded bytes. Package space says what those are.
type reclaimer struct {
	counter *space.Counter
	wake    chan struct{}
	// appended counts the bytes that this process has committed. ledgerOnly says that some were a LedgerOnly stream's.
	appended   atomic.Int64
	ledgerOnly atomic.Bool
	// fullAt is the uptime at which storage last refused an output, or 0.
	fullAt atomic.Int64

	mu   sync.Mutex
	last standing
}

// committed brings the next census forward when enough has been appended.
func (r *reclaimer) committed(c *stream.Commit) {
	if c.Profile == stream.LedgerOnly && !r.ledgerOnly.Load() {
		r.ledgerOnly.Store(true)
	}
	if !r.ledgerOnly.Load() {
		return
	}
	if total := r.appended.Add(c.Bytes); total/censusBytes != (total-c.Bytes)/censusBytes {
		signal(r.wake)
	}
}

// storageIsFull reports whether storage has lately refused an output for want of space.
func (e *Engine) storageIsFull() bool {
	at := e.reclaimer.fullAt.Load()
	return at != 0 && time.Duration(e.uptime()-at) < fullFor
}

// noteFull has space reclaimed at once, and with the reserve, if an output's error says that there is none.
func (e *Engine) noteFull(err error) {
	if outcome.ClassOf(err) == outcome.NoSpace {
		e.reclaimer.fullAt.Store(e.uptime())
		signal(e.reclaimer.wake)
	}
}

// writesAreRefused reports whether storage has just refused some write of this process for want of space,
// or the ledgers say that they would. An engine with nothing to build would not find that out by itself.
func (e *Engine) writesAreRefused(ctx context.Context) bool {
	if ledgers := e.cat.Ledgers; ledgers != nil && ledgers.Info().Check != nil {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		if slices.ContainsFunc(ledgers.Info().Check(ctx), func(trouble *outcome.Error) bool { return trouble.Class == outcome.NoSpace }) {
			return true
		}
	}
	return slices.ContainsFunc(e.rec.Diagnose(), func(f diagnosis.Finding) bool { return f.Bottleneck == diagnosis.StorageFull })
}

// runReclaimingPasses reclaims in the background, until the engine is closed.
func (e *Engine) runReclaimingPasses() {
	r, interval := &e.reclaimer, e.opts.SurveyInterval
	for pause := interval; ; pause = censusSurveys * interval {
		if e.storageIsFull() { // each pass frees a little, once GC has followed it
			pause = 0
		}
		woken := false
		select {
		case <-time.After(pause):
		case <-r.wake:
			woken = true
		case <-e.ctx.Done():
			return
		}
		if woken || e.storageIsFull() || e.censusIsDue() {
			p := e.newPass(reclaiming)
			_, err := p.execute(e.ctx, PassOptions{Background: true}, func(ctx context.Context) error { return p.reclaim(ctx, true) })
			e.logFailure(err)
		}
		// A census before the fallback window has passed would find this one's roots still there.
		wait.Sleep(e.ctx, max(censusPace*r.standing().took, min(e.opts.FallbackWindow, interval)+time.Second))
	}
}

// leads reports whether it falls to this engine to reclaim for the whole store.
func (e *Engine) leads() bool {
	share := e.share.Load()
	return share == nil || share.Has(0)
}

// censusIsDue reports whether a census could find anything that the last one did not.
func (e *Engine) censusIsDue() bool {
	last := e.reclaimer.standing()
	left, _ := last.unreclaimed(e.uptime())
	switch {
	case time.Duration(e.uptime()-last.at) >= staleSurveys*e.opts.SurveyInterval:
		return true
	case left > 0 || last.uncounted > 0: // only a census of its own ends this engine's finding
		return true
	case e.writesAreRefused(e.ctx):
		return true
	case !e.leads():
		return false
	case !last.settled:
		return true
	}
	ctx, cancel := context.WithTimeout(e.ctx, censusSurveys*max(e.opts.SurveyInterval, stepTimeout))
	defer cancel()
	quietSince := e.quiet.since.Load()
	if e.isQuiet() && e.quiet.counted == quietSince {
		return false
	}
	var now space.Fingerprint
	err := e.cat.VisitAll(ctx, now.Add, func(stream.ID, error) {})
	if err == nil && now == last.fingerprint {
		e.quiet.counted = quietSince
	}
	return err == nil && now != last.fingerprint
}

// reclaim takes a census, and rewrites what that shows to be worth it: the live bytes of mostly dead
// roots, tiers of small generations, and crowded commits. A patient pass leaves what may soon die by itself.
func (p *pass) reclaim(ctx context.Context, patient bool) (err error) {
	e := p.e
	p.useReserve = e.storageIsFull()
	short := p.useReserve || e.writesAreRefused(ctx)
	before := e.reclaimer.standing()
	census, now, err := e.takeCensus(ctx, space.Options{GenerationBytes: e.opts.GenerationBytes, AllCommits: short})
	if err != nil {
		e.reclaimer.fail(err)
		return err
	}

	var chosen []*space.Root
	switch {
	case p.useReserve:
		chosen = census.ChooseWhileFull()
	case short: // the outputs may have room, if it is the ledgers that are full
		chosen = census.Choose(nil)
		if chosen == nil {
			chosen = census.ChooseWhileFull()
		}
	case patient:
		chosen = census.Choose(before.levels)
	default:
		chosen = census.Choose(nil)
	}
	if !short {
		p.addTidying(census, patient)
	}
	now.settled = now.sameAs(&before) && !census.AnyLeased() && census.Overcrowded() == nil && len(chosen)+len(p.relocations) == 0
	roots := now.expect(chosen, &before)
	e.reclaimer.keep(now)

	err = p.vacate(ctx, roots)
	p.noteError(err)
	e.reclaimer.end(p.err)
	return err
}

// addTidying adds the relocations that free no root by themselves: those of tiers, and of crowded commits.
func (p *pass) addTidying(census *space.Census, patient bool) {
	for id, tier := range census.Tiers {
		r := p.relocation(id)
		for i := range tier {
			r.moves = append(r.moves, move{tier[i].View, tier[i].End, tier[i].Number})
		}
	}
	now := p.e.cat.Now()
	for _, crowd := range census.Overcrowded() {
		if !patient || now-crowd.Since >= int64(p.e.opts.MergeAfter) || catalog.Ahead(crowd.Since, now) {
			p.relocation(crowd.Stream).commitsEnd = crowd.End
		}
	}
}

// reclaimAll is the last step of a call of Materialize. It reclaims until there is nothing more to gain.
// Each turn is a pass of its own, which a stream's failure in an earlier one does not keep from that stream.
func (p *pass) reclaimAll(ctx context.Context) error {
	for range maxReclaims {
		turn := p.e.newPass(reclaiming)
		turn.NoGrace, turn.parent = p.NoGrace, p
		if err := turn.locked(ctx, func() error { return turn.reclaim(ctx, false) }); err != nil {
			return err
		}
		p.noteError(turn.err)
		for id := range turn.relocations {
			p.blocked[id] = mergeBlocked(p.blocked[id], turn.blocked[id])
		}
		foundFull := !turn.useReserve && p.e.storageIsFull()
		if !foundFull && (turn.report.Generations == 0 || turn.useReserve) { // only GC can give the reserve back
			break
		}
	}
	return nil
}
