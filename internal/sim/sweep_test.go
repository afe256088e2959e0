package sim

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

var everyProfile = flag.Bool("profiles", false, "sweep a life cycle that begins on each profile, with one flush and with two")

// life takes one stream through everything, across both kinds of WAL. Each step is
// made twice if need be, on a new store if the old one has crashed.
func (r *run) life() {
	d, plan := r.dice(1), &r.streams[0]
	step := func(do func(context.Context, client) error) {
		for range 2 {
			if n := r.nodes[0].Load(); isClosed(n.down) {
				n.crash()
				r.nodes[0].Store(r.start(worker))
			}
			ctx, cancel := context.WithTimeout(r.ctx, 3*time.Second)
			c, ok := r.nodes[0].Load().open(ctx, plan)
			ok = ok && do(ctx, c) == nil
			if cancel(); ok {
				break
			}
		}
		for _, c := range r.auditor.all() {
			c.readAll(r.ctx, stream.Committed)
		}
	}
	add := func(ctx context.Context, c client) error { return c.append(ctx, d, nil).err }
	rewrite := func(ctx context.Context, c client) error {
		_, err := c.n.Materialize(ctx, materialize.PassOptions{NoGrace: true})
		return err
	}
	collect := func(ctx context.Context, c client) error {
		_ = c.n.Roll(ctx)
		return c.n.rush(ctx)
	}
	step(add)
	step(func(ctx context.Context, c client) error { return c.readAll(ctx, stream.Committed).err })
	step(rewrite)
	step(func(ctx context.Context, c client) error {
		config := plan.config
		config.Profile = map[bool]stream.Profile{true: stream.ObjectSync, false: stream.LedgerSyncObject}[config.Profile.UsesLedgers()]
		return c.s.Reconfigure(ctx, config)
	})
	step(func(ctx context.Context, c client) error {
		w := c.takeOver(ctx, 0)
		if w == nil {
			return outcome.Unavailable
		}
		last := w.pipeline(ctx, d, 2, nil)
		if last.result.Attempt.Valid() {
			c.n.settle(ctx, last)
		}
		return last.err
	})
	step(func(ctx context.Context, c client) error { return c.hold(ctx, 1).err })
	step(rewrite)
	step(func(ctx context.Context, c client) error { c.trim(ctx, 2, 0); return c.release(ctx).err })
	step(func(context.Context, client) error { r.count(r.dice(2)); return nil })
	step(collect)
	r.land(d, 2)
	step(func(ctx context.Context, c client) error { return c.readAll(ctx, stream.Compacted).err })
	step(func(ctx context.Context, c client) error { return c.seal(ctx).err })
	step(func(ctx context.Context, c client) error { return c.delete(ctx).err })
	if n := r.nodes[0].Load(); !isClosed(n.down) {
		_ = collect(r.ctx, client{n: n})
	}
	close(r.calm)
	if n := r.nodes[0].Load(); isClosed(n.down) {
		r.nodes[0].Store(r.start(worker))
	}
}

// A mishap is what befalls one call.
var mishaps = []struct {
	name   string
	writes bool // it differs from the one before only for a write
	kind   faults.Kind
	befall func(*node)
}{
	{name: "fails", kind: faults.Fail},
	{name: "is lost", writes: true, kind: faults.LoseRequest},
	{name: "loses its reply", writes: true, kind: faults.LoseReply},
	{name: "lands late", writes: true, kind: faults.LandLate},
	{name: "is corrupt", kind: faults.Corrupt},
	{name: "finds nothing", kind: faults.Vanish},
	{name: "is the last before a crash", writes: true, kind: faults.LoseReply, befall: (*node).cutOff},
	{name: "outlasts a crash", writes: true, kind: faults.LandLate, befall: (*node).cutOff},
	{name: "is paused past the lease", writes: true, befall: func(n *node) { n.pause(40 * time.Second); time.Sleep(40 * time.Second) }},
}

var writes = []provider.Op{
	provider.MetaCommit, provider.MetaSweep, provider.ObjectPut, provider.ObjectDelete,
	provider.LedgerCreate, provider.LedgerAppend, provider.LedgerSeal, provider.LedgerDelete, provider.LedgerSetMarker,
}

func TestEveryCallOfALifeCycleWithEveryFault(t *testing.T) {
	profiles, sets := []stream.Profile{stream.LedgerAsyncObject}, []uint64{0}
	if *everyProfile {
		profiles = append(profiles, stream.LedgerSyncObject, stream.LedgerOnly, stream.ObjectAsync, stream.ObjectSync)
		sets = append(sets, 1) // that seed has one flush
	}
	for _, profile := range profiles {
		for _, seed := range sets {
			t.Run(fmt.Sprint(profile, " ", seed), func(t *testing.T) { sweep(t, seed, profile) })
		}
	}
}

func sweep(t *testing.T, seed uint64, profile stream.Profile) {
	base := plan{lies: true, streams: []streamPlan{{name: "s", config: stream.Config{Profile: profile, Compaction: stream.Compaction{Enabled: true}}}}}
	// live gives draw each call, numbered among those of its method.
	live := func(t *testing.T, p plan, draw func(n *node, c faults.Call, nth int) faults.Fault) {
		bubble(t, seed, func(t *testing.T, set provider.Set) error {
			var mu sync.Mutex
			counts := map[provider.Op]int{}
			r := newRun(t.Context(), Config{Seed: seed, Set: set})
			r.plan, r.draw = p, func(n *node, c faults.Call) faults.Fault {
				mu.Lock()
				nth := counts[c.Op]
				counts[c.Op]++
				mu.Unlock()
				return draw(n, c, nth)
			}
			return r.play(1, r.life)
		})
	}
	var mu sync.Mutex
	calls := map[provider.Op][]faults.Call{}
	live(t, base, func(_ *node, c faults.Call, _ int) faults.Fault {
		mu.Lock()
		defer mu.Unlock()
		calls[c.Op] = append(calls[c.Op], faults.Call{Op: c.Op, Key: c.Key})
		return faults.Fault{}
	})
	var total, cases int
	for _, method := range outcome.All[provider.Op]() {
		if total += len(calls[method]); calls[method] == nil {
			t.Errorf("the life cycle makes no call of %v", method)
		}
		for nth, call := range calls[method] {
			for _, m := range mishaps {
				p := base
				p.rot = m.kind == faults.Corrupt && slices.Contains(writes, method)
				if (m.writes && !slices.Contains(writes, method)) || !p.allows(call, m.kind) {
					continue
				} else if cases++; cases%slowdown != 0 {
					continue
				}
				t.Run(fmt.Sprint(method, " ", nth, " ", m.name), func(t *testing.T) {
					live(t, p, func(n *node, c faults.Call, i int) (f faults.Fault) {
						if c.Op == method && i == nth && p.allows(c, m.kind) {
							if f.Kind = m.kind; m.befall != nil {
								m.befall(n)
							}
						}
						return f
					})
				})
			}
		}
	}
	t.Logf("%d calls, %d cases", total, cases)
}
