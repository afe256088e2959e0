package sim

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// length is how long the faults go on: long enough for a lease to run out.
const length = 50 * time.Second

// workload gives each stream two writers, a reader and a keeper, while faults come and go.
func (r *run) workload() {
	var wg sync.WaitGroup
	var actors uint64
	end := time.Now().Add(r.scale(length))
	loop := func(pause time.Duration, step func(dice)) {
		actors++
		d := r.dice(actors)
		wg.Go(func() {
			for r.sleep(d.upTo(pause)); time.Now().Before(end); r.sleep(d.upTo(pause)) {
				step(d)
			}
		})
	}
	for i, seen := range r.newSights() {
		for _, step := range []func(*actor, context.Context, dice, client){(*actor).write, (*actor).write, (*actor).read, (*actor).keep} {
			a := &actor{sight: seen, home: i}
			loop(2*time.Second, func(d dice) {
				if d.chance(12) {
					a.home = d.IntN(len(r.nodes))
				}
				ctx, cancel := r.deadline(d)
				defer cancel()
				if c, ok := r.nodes[a.home%len(r.nodes)].Load().open(ctx, a.plan); ok {
					step(a, ctx, d, c)
				}
			})
		}
	}
	loop(6*time.Second, r.count)
	loop(6*time.Second, r.count)
	loop(8*time.Second, r.nemesis)
	loop(3*time.Second, func(d dice) { r.land(d, 3) })
	loop(6*time.Second, r.maintain)
	loop(4*time.Second, r.audit)
	if r.consumers {
		r.work = r.newWork()
		if r.work != nil {
			loop(2*time.Second, r.work.produce)
			loop(2*time.Second, r.work.steer)
			loop(10*time.Second, r.work.stamp)
		}
	}
	if r.joints {
		r.bank = r.newBank()
		if r.bank != nil {
			loop(1500*time.Millisecond, r.bank.transfer)
			loop(1500*time.Millisecond, r.bank.transfer)
			loop(time.Second, r.bank.deposit)
			loop(4*time.Second, r.bank.upset)
			loop(20*time.Second, r.bank.ambush)
			loop(3*time.Second, r.bank.relay.step)
		}
	}
	if !r.RealTime { // a real provider's scan is not one snapshot
		loop(time.Minute, r.drill)
	}
	if r.erasures {
		loop(12*time.Second, r.vacate)
		loop(20*time.Second, func(d dice) { _ = r.nodes[d.IntN(len(r.nodes))].Load().erase() }) // under faults it may fail
		loop(20*time.Second, r.moveAnyView)
	}
	if r.Bucket != nil {
		loop(2*time.Second, r.trimLog)
	}
	time.Sleep(time.Until(end))
	close(r.calm)
	wg.Wait()
}

// deadline returns a context that often ends in the middle of a call, and sometimes has no deadline.
func (r *run) deadline(d dice) (context.Context, context.CancelFunc) {
	if !d.chance(4) {
		return context.WithTimeout(r.ctx, d.upTo(pick(d, 20*time.Millisecond, 300*time.Millisecond, r.scale(5*time.Second), r.scale(20*time.Second))))
	}
	ctx, cancel := context.WithCancel(r.ctx)
	timer := time.AfterFunc(r.scale(10*time.Second), cancel)
	return ctx, func() { timer.Stop(); cancel() }
}

// sight is what a stream's actors have last seen of it. It only aims their calls.
type sight struct {
	plan      *streamPlan
	end, term atomic.Int64
	// latest has the offset of each key's latest entry.
	latest    [len(keys)]atomic.Int64
	unindexed atomic.Bool
}

func (r *run) newSights() (all []*sight) {
	r.sights = map[string]*sight{}
	for i := range r.streams {
		s := &sight{plan: &r.streams[i]}
		s.unindexed.Store(!s.plan.config.IndexKeys)
		for k := range s.latest {
			s.latest[k].Store(int64(stream.NoEntry))
		}
		if r.keyed {
			r.sights[s.plan.name] = s
		}
		all = append(all, s)
	}
	return all
}

// near returns an offset at or a little before the end.
func (s *sight) near(d dice) stream.Offset {
	return stream.Offset(max(s.end.Load()-pick(d, 0, d.Int64N(6), d.Int64N(40)), 0))
}

type actor struct {
	*sight
	home   int
	writer *writer
}

func (a *actor) write(ctx context.Context, d dice, c client) {
	var expected *stream.Offset
	if d.chance(6) {
		expected = new(stream.Offset(a.end.Load()))
	}
	if w := a.writer; w != nil && (w.Err() != nil || (w.n != c.n && d.chance(3))) {
		a.writer = nil
	}
	if a.writer == nil && (a.plan.terms || d.chance(10)) {
		var term int64
		if a.plan.terms { // now and then an ex-leader's
			term = max(a.term.Add(d.Int64N(2))-d.Int64N(2), 0)
		}
		a.writer = c.takeOver(ctx, uint64(term))
		if a.writer == nil {
			return
		}
	}
	var o *op
	if a.writer != nil {
		o = a.writer.pipeline(ctx, d, 1+d.IntN(4), expected)
	} else {
		o = c.append(ctx, d, expected)
		if outcome.ClassOf(o.err) == outcome.Fenced && d.chance(2) {
			_ = c.s.Reclaim(ctx) // the next append shows whether it worked
		}
	}
	if o.err == nil {
		a.end.Store(int64(o.result.Range.End))
	} else if outcome.Of(o.err) == outcome.MayHaveCommitted && d.chance(2) {
		ctx, cancel := c.n.r.deadline(d)
		defer cancel()
		c.n.r.nodes[d.IntN(len(c.n.r.nodes))].Load().settle(ctx, o)
	}
}

func (a *actor) read(ctx context.Context, d dice, c client) {
	if c.n.r.keyed && !d.chance(3) {
		a.search(ctx, d, c)
		return
	}
	switch d.IntN(10) {
	case 0:
		c.follow(ctx, a.near(d))
	case 1:
		if of := c.n.r.recentAttempt(d); of != nil {
			c.n.settle(ctx, of)
		}
	default:
		request := stream.ReadRequest{From: pick(d, stream.Oldest, a.near(d)), MaxEntries: pick(d, 0, 0, 3), View: pick(d, stream.Committed, stream.Compacted)}
		if o := c.read(ctx, request); o.read.End > 0 || outcome.ClassOf(o.err) == outcome.OutOfRange {
			a.end.Store(int64(o.read.End))
		}
	}
}

func (a *actor) keep(ctx context.Context, d dice, c client) {
	switch roll := d.IntN(200); {
	case a.unindexed.Load() && a.isIndexDue(c.n.r):
		a.reconfigure(ctx, d, c)
	case roll < 30:
		// Two at once, from different nodes, so that a trim races with the hold that would stop it.
		var wg sync.WaitGroup
		defer wg.Wait()
		before, other := a.near(d), c.n.r.nodes[d.IntN(len(c.n.r.nodes))].Load()
		wg.Go(func() {
			if c, ok := other.open(ctx, a.plan); ok {
				c.trim(ctx, before, 0)
			}
		})
		c.hold(ctx, a.near(d))
	case roll < 60:
		c.release(ctx)
	case roll < 90:
		c.trim(ctx, a.near(d), 0)
	case roll < 110:
		c.trim(ctx, a.near(d), stream.Committed)
	case roll < 118:
		a.reconfigure(ctx, d, c)
	case roll < 119:
		c.seal(ctx)
	case roll < 122:
		c.delete(ctx)
	}
}

// maintain runs the passes that an operator might, with no grace, beside the background's own.
func (r *run) maintain(d dice) {
	n := r.nodes[d.IntN(len(r.nodes))].Load()
	ctx, cancel := r.deadline(d)
	defer cancel()
	switch d.IntN(4) { // under faults any of them may fail
	case 0:
		_, _ = n.Materialize(ctx, materialize.PassOptions{NoGrace: d.chance(2)})
	case 1:
		_, _ = n.Collect(ctx, gc.PassOptions{})
	case 2:
		_ = n.rush(ctx)
	default:
		_ = n.Roll(ctx)
	}
}

// rush collects with no grace.
func (n *node) rush(ctx context.Context) error {
	o := n.r.begin(&op{kind: rushing, node: n})
	_, err := n.Collect(ctx, gc.PassOptions{NoGrace: true})
	return n.r.end(o, err).err
}

// nemesis does something to a whole node.
func (r *run) nemesis(d dice) {
	slot := &r.nodes[d.IntN(len(r.nodes))]
	switch n, roll := slot.Load(), d.IntN(4); {
	case roll == 0 && r.pauses:
		pause := d.upTo(pick(d, 3*time.Second, 45*time.Second))
		r.remark(n, "paused for %v", pause)
		n.pause(pause)
	case roll == 1 && r.crashes:
		r.remark(n, "crashes")
		n.crash()
		slot.Store(r.start(worker))
	case roll == 2 && r.outages:
		o := outage{pick(d, "meta", "meta.commit", "object", "ledger"), pick(d, faults.Fail, faults.LoseRequest, faults.LoseReply, faults.LandLate), time.Now().Add(r.scale(d.upTo(8 * time.Second)))}
		if r.Bucket != nil {
			o.prefix = pick(d, "object", "object.put", "object.read")
		}
		if r.lies && d.chance(2) { // so that sound generations are quarantined, and reads fall back
			o.prefix, o.kind = "object.read", faults.Vanish
		}
		r.remark(n, "%s has fault %d for %v", o.prefix, o.kind, time.Until(o.until))
		n.mu.Lock()
		n.outage = o
		n.mu.Unlock()
	case roll == 3 && r.skews:
		skew := pick(d, 0, -2*time.Minute, 2*time.Minute, 2*time.Minute)
		r.remark(n, "its clock is off by %v", skew)
		n.skew.Store(int64(skew))
	}
}

// audit reads everything past the faults, so that a loss is seen before a trim can hide it.
func (r *run) audit(d dice) {
	for _, c := range r.auditor.all() {
		c.readAll(r.ctx, pick(d, stream.Committed, stream.Committed, stream.Compacted))
		if seen := c.sight(); seen != nil {
			seen.search(r.ctx, d, c)
		}
	}
	_, _, _ = r.auditor.counter(r.ctx)
	if d.chance(4) {
		r.verify()
	}
}

func (r *run) verify() {
	_, err := r.auditor.Verify(r.ctx, read.VerifyOptions{OnDamage: func(damage *outcome.Error) {
		if !r.rot && (!r.lies || !r.isSetAsideUnread(damage)) {
			r.fail("at %v, verify found: %w", time.Since(r.began), damage)
		}
	}})
	if err != nil && outcome.ClassOf(err) != outcome.Damaged {
		r.fail("verify failed: %w", err)
	}
}

// isSetAsideUnread reports whether some damage is only the stand-in for commits whose records could not be read. Two
// garbled scans in a row cannot be told from damage. The records are read again before they go, and the audit still needs every entry.
func (r *run) isSetAsideUnread(damage *outcome.Error) bool {
	kind := new(catalog.Generation).Kind()
	records, _ := r.Set.Meta.Scan(r.ctx, string(kind), string(kind+1), 10_000) // without them the damage counts
	return damage.Damage != nil && slices.ContainsFunc(records, func(kv provider.KV) bool {
		var g catalog.Generation
		return format.Decode(kv.Value, &g) == nil && g.IsUnknown() && g.Root.String() == damage.Damage.Root && int64(g.End) == damage.Damage.End
	})
}
