package scrub

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/findings"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
)

const (
	// The stored findings are first looked at after firstWatch, and then each watchEvery.
	firstWatch, watchEvery = time.Minute, 5 * time.Minute
	// knownFor is how long they are repeated without a look, as in a process that does no background work.
	knownFor = 3 * watchEvery
)

// known is what the engine last read, so that gauges and probes need no I/O.
type known struct {
	mu sync.Mutex // guards all fields
	// damage is the findings that stood at damageAt.
	damage   []diagnosis.Finding
	damageAt time.Time
	// Every live byte was written or verified after unverifiedSince, which is 0 in an empty store. hasAge says that it has been read.
	unverifiedSince int64
	hasAge          bool
}

func (k *known) setDamage(damage []diagnosis.Finding) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.damage, k.damageAt = slices.Clone(damage), time.Now()
}

func (k *known) setOldest(oldestRoot, verified int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.unverifiedSince, k.hasAge = 0, true
	if oldestRoot != 0 {
		k.unverifiedSince = max(oldestRoot, verified)
	}
}

// watch clears the stored findings that have ended, until the engine is closed.
func (e *Engine) watch() {
	for pause := firstWatch; wait.Sleep(e.ctx, pause); pause = watchEvery {
		ctx, cancel := context.WithTimeout(e.ctx, stepTimeout)
		damage, err := findings.Tidy(ctx, e.cat, findings.Effort{Bytes: findings.Glance().Bytes, Time: stepTimeout / 2})
		cancel()
		if err == nil { // a provider that fails has findings of its own
			e.known.setDamage(damage)
		}
	}
}

// Diagnose returns the stored damage that still stands. It changes nothing. It reads up to 64 MiB
// of the damaged places again, so that one which has been mended is not reported. After an error it returns what it has.
func (e *Engine) Diagnose(ctx context.Context) ([]diagnosis.Finding, error) {
	list, err := findings.Load(ctx, e.cat)
	if err != nil {
		return e.Known(), err
	}
	damage, err := findings.Review(ctx, e.cat, list, findings.Glance())
	if err == nil {
		e.known.setDamage(damage)
	}
	return damage, err
}

// Known returns, without I/O, the damage that stood when the engine last looked, if that was in the last 15 minutes.
func (e *Engine) Known() []diagnosis.Finding {
	k := &e.known
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.damageAt) > knownFor {
		return nil
	}
	return slices.Clone(k.damage)
}

func (e *Engine) observe(g *metrics.Gauges) {
	k := &e.known
	k.mu.Lock()
	defer k.mu.Unlock()
	if !e.opts.Manual && !k.damageAt.IsZero() { // a zero before the first look would be a guess
		g.Set(metrics.DamagedPlaces, int64(len(k.damage)), metrics.Labels{})
	}
	if !k.hasAge {
		return
	}
	var age int64
	if k.unverifiedSince != 0 {
		age = max(e.cat.Now()-k.unverifiedSince, 0)
	}
	g.Set(metrics.UnverifiedAge, age, metrics.Labels{})
}
