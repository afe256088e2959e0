package wal

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// objectsInFlight bounds the groups between forming and commit.
	objectsInFlight = 8
	// noSpaceFor is how long appends are refused outright after a PUT found no space.
	// One that is tried costs its lane an epoch, and so takes space itself.
	noSpaceFor    = 500 * time.Millisecond
	minHedgeAfter = 200 * time.Millisecond
)

// objectPipe writes each group as an object of its own.
//
// Each PUT costs money, so a group is formed at most once a Linger, unless it is full. A PUT is also
// slow, so several are in flight at once. They may finish in any order. But each of a lane's
// transactions is built on the one before, so the groups commit in the order in which they were formed.
type objectPipe struct {
	readyQueue
	roots rootSupply
	// slots has an element for each group between forming and commit.
	// A group that is not full waits until fewer than partSlots are taken. committed is signalled when one comes free.
	slots     chan struct{}
	partSlots int
	committed chan struct{}
	// puts has a channel for each of those groups, in order. It delivers the group when its PUT has ended.
	puts chan chan *group
	// average is the recent latency of PUTs, in nanoseconds.
	average atomic.Int64
	// noSpaceAt is when a PUT last found no space.
	noSpaceAt atomic.Int64
}

func startObjectPipe(e *Engine) *objectPipe {
	p := &objectPipe{
		readyQueue: newReadyQueue(e, &e.pace.objects, e.opts.ObjectBytes),
		roots:      rootSupply{e: e, unused: time.NewTimer(unusedFor)},
		slots:      make(chan struct{}, objectsInFlight),
		puts:       make(chan chan *group, objectsInFlight),
		partSlots:  objectsInFlight + 1,
		committed:  make(chan struct{}, 1),
	}
	if e.cat.Meta.Info().Billed { // a commit takes as long as a PUT, so more would only queue for their turn
		p.partSlots = 2
	}
	e.wg.Go(p.run)
	e.wg.Go(p.commitInOrder)
	return p
}

func (p *objectPipe) run() {
	defer close(p.puts)
	var lastGroup time.Time
	for p.linger(lastGroup) {
		p.slots <- struct{}{}
		if started := p.startGroup(); started {
			lastGroup = time.Now()
		} else {
			<-p.slots
		}
	}
}

// linger waits until there is a full group, or any at all and Linger has passed since
// the last. So an append to a quiet store goes at once. It returns false at Close.
func (p *objectPipe) linger(lastGroup time.Time) bool {
	for p.e.ctx.Err() == nil {
		appends, bytes := p.backlog()
		left := p.e.opts.Linger - time.Since(lastGroup)
		var timeout <-chan time.Time
		if appends > 0 {
			if bytes >= p.groupBytes || (left <= 0 && len(p.slots) < p.partSlots) {
				return true
			}
			if left > 0 {
				timeout = time.After(left)
			}
		}
		select {
		case <-p.wake:
		case <-timeout:
		case <-p.committed:
		case <-p.roots.unused.C:
			p.roots.giveBack()
		case <-p.e.ctx.Done():
		}
	}
	return false
}

// startGroup forms a group and starts its PUT, and reports whether it did.
func (p *objectPipe) startGroup() bool {
	// Having no root is found out first, while the appends have no offsets to take back.
	root, err := p.nextRoot()
	if err != nil {
		p.refuse(err)
		return false
	}
	g := &group{}
	if !p.form(g, false) {
		p.e.lease.Release(root.ID())
		return false
	}
	written := make(chan *group, 1)
	p.puts <- written
	p.e.wg.Go(func() {
		p.put(g, root)
		written <- g
	})
	return true
}

func (p *objectPipe) nextRoot() (*catalog.Root, error) {
	since := time.Duration(p.e.cat.Now() - p.noSpaceAt.Load())
	if since >= 0 && since < noSpaceFor {
		err := outcome.New(outcome.NoSpace, "the last object did not fit")
		err.RetryAfter = noSpaceFor - since
		return nil, err
	}
	p.e.setPreparing(p.traffic, true)
	defer p.e.setPreparing(p.traffic, false)
	p.roots.checkIfStale()
	return p.roots.take()
}

func (p *objectPipe) commitInOrder() {
	for written := range p.puts {
		g := <-written
		if rootLost := p.e.commit(g); rootLost {
			p.roots.drop() // they were reserved under the same lease
		}
		<-p.slots
		select {
		case p.committed <- struct{}{}:
		default:
		}
	}
}

// put stores the group's frame, and sets g.root or g.err.
func (p *objectPipe) put(g *group, root *catalog.Root) {
	e := p.e
	ctx, cancel := e.callContext()
	defer cancel()
	start := time.Now()
	g.root, g.err = p.hedgedPut(g.span.Into(ctx), g.frame, root)
	e.wrote(catalog.Object, start, g.err)
	e.advance(g, awaitingCommit)
	if outcome.ClassOf(g.err) == outcome.NoSpace {
		p.noSpaceAt.Store(e.cat.Now())
	}
	if g.err != nil {
		return
	}
	took := time.Since(start)
	e.rec.WroteObject(e.cat.Objects.Info().Name, int64(len(g.frame)), took)
	average := int64(took)
	if old := p.average.Load(); old != 0 {
		average = old + (average-old)/8
	}
	p.average.Store(average)
}

// hedgedPut stores a frame under a root. If that PUT is slow or fails, a second goes out under another
// root, and the first to succeed is returned. Every other root is released, and GC deletes whatever it holds.
func (p *objectPipe) hedgedPut(ctx context.Context, frame []byte, first *catalog.Root) (*catalog.Root, error) {
	e := p.e
	type result struct {
		root *catalog.Root
		err  error
	}
	results := make(chan result) // unbuffered, so that a PUT knows whether its result was taken
	returned := make(chan struct{})
	defer close(returned)
	try := func(root *catalog.Root, err error) {
		if err == nil {
			err = e.cat.Objects.Put(ctx, e.cat.ObjectKey(root.ID()), provider.Body(frame))
		}
		used := false
		select {
		case results <- result{root, err}:
			used = err == nil
		case <-returned:
		}
		if !used && root != nil {
			e.lease.Release(root.ID())
		}
	}

	e.wg.Go(func() { try(first, nil) })
	slow := time.NewTimer(p.hedgeAfter())
	defer slow.Stop()
	var err error
	for inFlight, hedged := 1, false; inFlight > 0; {
		select {
		case r := <-results:
			if r.err == nil {
				return r.root, nil
			}
			inFlight--
			err = r.err
		case <-slow.C:
		}
		if !hedged && ctx.Err() == nil && outcome.ClassOf(err) != outcome.NoSpace {
			inFlight++
			hedged = true
			e.rec.Add(metrics.Hedges, 1, metrics.Labels{})
			e.wg.Go(func() { try(p.roots.take()) })
		}
	}
	return nil, err
}

func (p *objectPipe) hedgeAfter() time.Duration {
	if p.e.opts.HedgeAfter > 0 {
		return p.e.opts.HedgeAfter
	}
	return max(3*time.Duration(p.average.Load()), minHedgeAfter)
}
