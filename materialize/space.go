package materialize

import (
	"context"
	"fmt"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/space"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Space counts the store's live and dead bytes. It lists the storage and reads the record of every
// generation, and changes nothing. Given a stream, it counts only the objects and ledgers
// which that stream needs: its own live bytes there, and all the dead ones that they keep.
func (e *Engine) Space(ctx context.Context, id stream.ID) (stream.Space, error) {
	if e.ctx.Err() != nil {
		return stream.Space{}, errClosed()
	}
	census, err := e.reclaimer.counter.Take(ctx, space.Options{AllCommits: true, Itemize: func(other stream.ID) bool { return other == id }})
	if err != nil {
		return stream.Space{}, err
	}
	if id == 0 {
		return census.Space(), nil
	}
	return census.Streams()[id], nil
}

// standing is what the engine keeps of its last census, and of the pass that followed.
type standing struct {
	// at is the uptime at which the census ended, or 0 if there has been none.
	at   int64
	took time.Duration

	space       stream.Space
	fingerprint space.Fingerprint
	levels      space.Levels
	// settled says that another census will find the same, unless a stream changes.
	settled bool

	// stranded is the dead bytes that GC alone will never free, and promised how many of them there may be.
	stranded, promised int64
	// chosen is the roots that the pass set out to vacate, and freeing the dead bytes of those that the last one had not.
	chosen  map[catalog.RootID]bool
	freeing int64
	// running says that the pass has not ended, and err is how it or a later census failed.
	running bool
	err     error
	// uncounted is how many later censuses have failed.
	uncounted int
}

func (e *Engine) takeCensus(ctx context.Context, opts space.Options) (*space.Census, standing, error) {
	began := time.Now()
	census, err := e.reclaimer.counter.Take(e.cat.FromNow(ctx), opts)
	if err != nil {
		return nil, standing{}, err
	}
	return census, standing{
		at: e.uptime(), took: time.Since(began), space: census.Space(), fingerprint: census.Fingerprint,
		levels: census.Levels(), stranded: census.Stranded(), promised: census.Promised(),
	}, nil
}

func (s *standing) sameAs(before *standing) bool {
	return before.at != 0 && s.fingerprint == before.fingerprint && s.space == before.space
}

// expect notes that a pass is about to vacate some roots, and returns their IDs.
// One that was chosen before is not expected to go this time either.
func (s *standing) expect(chosen []*space.Root, before *standing) (ids []catalog.RootID) {
	s.chosen, s.running = map[catalog.RootID]bool{}, true
	for _, root := range chosen {
		ids = append(ids, root.ID)
		s.chosen[root.ID] = true
		if !before.chosen[root.ID] {
			s.freeing += root.Dead()
		}
	}
	return ids
}

func (r *reclaimer) standing() standing {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last
}

func (r *reclaimer) keep(s standing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = s
}

// end notes how a pass has ended.
func (r *reclaimer) end(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last.running, r.last.err = false, err
}

// fail notes that a census could not be taken.
func (r *reclaimer) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last.settled, r.last.err = false, err
	r.last.uncounted++
}

func (e *Engine) observeSpace(g *metrics.Gauges) {
	last := e.reclaimer.standing()
	if last.at == 0 || !e.leads() { // so that the gauges of all processes add up
		return
	}
	for kind, usage := range map[catalog.RootKind]stream.Usage{catalog.Object: last.space.Objects, catalog.Ledger: last.space.Ledgers} {
		g.Set(metrics.LiveSize, usage.Live, metrics.Labels{Kind: kind})
		g.Set(metrics.DeadSize, usage.Dead, metrics.Labels{Kind: kind})
	}
	left, _ := last.unreclaimed(e.uptime())
	g.Set(metrics.UnreclaimedSize, left, metrics.Labels{})
}

// slowPass is how long a reclaiming pass may run before its roots no longer count as about to go.
const slowPass = 30 * time.Minute

// unreclaimed returns the stranded bytes beyond the store's promise that no pass is freeing, and the reason.
func (s *standing) unreclaimed(uptime int64) (bytes int64, why string) {
	age := time.Duration(uptime - s.at)
	bytes = s.stranded - s.promised
	switch {
	case s.err != nil:
		why = "the last pass failed: " + s.err.Error()
	case s.running && age > slowPass:
		why = fmt.Sprintf("a pass has been at them for %v", age.Round(time.Minute))
	case s.chosen == nil:
		why = "this process does not reclaim them by itself"
	default:
		bytes -= s.freeing
		why = "those could not be vacated"
	}
	return max(bytes, 0), why
}

// diagnoseSpace tells of dead bytes that are not being reclaimed.
func (e *Engine) diagnoseSpace(ctx context.Context) []diagnosis.Finding {
	last := e.reclaimer.standing()
	if e.opts.Manual && !last.running && time.Duration(e.uptime()-last.at) >= censusPace*last.took {
		// No background pass keeps the figures fresh, or is about to rewrite any commit.
		// If the census fails, the provider has the finding.
		if _, now, err := e.takeCensus(ctx, space.Options{AllCommits: true}); err == nil {
			now.err = last.err
			e.reclaimer.keep(now)
			last = now
		}
	}
	f := diagnosis.Finding{Bottleneck: diagnosis.DeadSpace, Class: outcome.ClassOf(last.err), Weight: last.stranded}
	switch left, why := last.unreclaimed(e.uptime()); {
	case last.uncounted >= failedTries:
		f.Evidence = fmt.Sprintf("nothing is reclaimed, because live bytes could not be counted in %d tries, the last with: %v", last.uncounted, last.err)
	case left > 0:
		f.Evidence = fmt.Sprintf("the store has %d live bytes, and %d dead ones that share objects or ledgers with them; %s", last.space.Live(), last.stranded, why)
	default:
		return nil
	}
	return []diagnosis.Finding{f}
}
