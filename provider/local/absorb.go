package local

import (
	"cmp"
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/headwater-log/headwater/outcome"
)

const (
	// Pebble is given the changes when there are absorbAt bytes of them, and commits
	// wait for it at stallAt.
	absorbAt = 512 << 10
	stallAt  = 32 << 20

	// Pebble is flushed when a replay would cost maxReplayCost, which bounds the time that Open takes after a crash.
	// The costs, of a byte of changes, of a record and of a file, are in bytes of frame that could be replayed in the same time.
	maxReplayCost = 192 << 20
	changeCost    = 12
	recordCost    = 4 << 10
	fileCost      = 4 << 20
)

// demand asks that Pebble absorb all that is visible, and perhaps make it durable. The absorber answers on done.
type demand struct {
	durable bool
	// spanning has lowestKey and the applied position written, whether or not anything has changed.
	spanning bool
	done     chan error
}

// wake has the absorber run soon, and does not wait for it.
func (x *index) wake() {
	select {
	case x.nudge <- struct{}{}:
	default:
	}
}

// makeDurable returns once a crash would replay nothing that is visible now.
func (x *index) makeDurable(ctx context.Context) error { return x.ask(ctx, demand{durable: true}) }

// flushSpanning is makeDurable with a flush that has Pebble's lowest and highest keys. Every table
// overlaps what it writes, so a compaction of that must rewrite them all.
func (x *index) flushSpanning(ctx context.Context) error {
	return x.ask(ctx, demand{durable: true, spanning: true})
}

// awaitAbsorbed returns once Pebble has all that is visible now. A crash may still take it away again.
func (x *index) awaitAbsorbed(ctx context.Context) error { return x.ask(ctx, demand{}) }

// ask sends the absorber a demand, and waits for the answer.
func (x *index) ask(ctx context.Context, d demand) error {
	d.done = make(chan error, 1)
	demands := x.demands
	for {
		select {
		case demands <- d:
			demands = nil // it is sent only once
		case err := <-d.done:
			return err
		case <-x.halt.done:
			return x.halt.cause
		case <-ctx.Done():
			return outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
		}
	}
}

// absorber moves published changes into Pebble. Its goroutine is the only one that writes to Pebble.
//
// Each time it is woken, it absorbs all that has been published, in three steps. freeze sets those changes aside,
// so that new ones can collect meanwhile. give commits them to Pebble, in one batch with their applied position.
// thaw then drops them from memory. Readers find each change in at least one place throughout.
//
// Pebble has no WAL, so a batch is durable only once Pebble has flushed its memtables. Until then the logs
// are the only durable copy. The absorber begins a flush when somebody asks for one, or when a replay would take too
// long. It goes on absorbing during the flush, so it has three applied positions to keep apart:
//
//	index.durable <= flushing <= given <= index.now
//
// index.durable decides which logs may be removed, so it moves only when a flush has ended, and only to where that
// flush began. Pebble may well have more than that on the disk, which does no harm.
type absorber struct {
	x *index
	// given is the applied position of the last batch, and unflushed says that no flush has begun since.
	given     appliedPosition
	unflushed bool
	// flushed is nil unless a flush is under way, and is closed when that ends. flushing is what it makes durable.
	flushed  <-chan struct{}
	flushing appliedPosition
	// current are the demands that wait for that flush. next are those that came after it began.
	current, next []demand
	// refusals counts Pebble's failed tries since a flush last ended.
	refusals int
}

// run absorbs until the index is closed or the provider stops.
func (a *absorber) run() {
	x := a.x
	defer close(x.stopped)
	for {
		var d demand
		select {
		case d = <-x.demands:
		case <-x.nudge:
		case <-a.flushed:
			a.flushEnded()
		case err := <-x.db.full:
			a.flushRefused(err)
			continue
		case <-x.halt.done:
			return
		case <-x.stop:
			return
		}
		if err := a.step(d); err != nil {
			x.halt.stop(err)
			return
		}
	}
}

// step absorbs what has been published, and begins a flush if one is due. d is the demand that woke the absorber, or zero.
func (a *absorber) step(d demand) error {
	if d.spanning {
		if err := a.x.writeLowest(); err != nil {
			return err
		}
	}
	w, moved, err := a.x.absorb()
	if err != nil {
		return err
	}
	if moved {
		a.given = w
		a.unflushed = true
	}
	switch {
	case d.durable:
		a.next = append(a.next, d)
	case d.done != nil:
		d.done <- nil
	}

	if a.flushed != nil {
		return nil // the end of that flush brings another step
	}
	if !a.unflushed {
		answer(&a.next, nil) // all is durable already
		return nil
	}
	if !a.x.flushDue(len(a.next) > 0) {
		return nil
	}
	return a.beginFlush()
}

func (a *absorber) beginFlush() error {
	a.x.space.makeRoom()
	flushed, err := a.x.db.AsyncFlush()
	if err != nil {
		return err
	}
	a.flushed, a.flushing = flushed, a.given
	a.unflushed = false
	a.current, a.next = a.next, nil
	return nil
}

func (a *absorber) flushEnded() {
	a.x.mu.Lock()
	a.x.durable = a.flushing
	a.x.mu.Unlock()
	a.flushed = nil
	a.refusals = 0
	answer(&a.current, nil)
}

// flushRefused handles a flush that has found no space, or no descriptor. Pebble keeps trying,
// but after a few tries those who wait for it are given the error.
func (a *absorber) flushRefused(err error) {
	if isFull(err) {
		a.x.space.release()
	}
	a.refusals++
	if a.refusals > 2 {
		answer(&a.current, failure(err, "flushing metadata"))
		answer(&a.next, failure(err, "flushing metadata"))
	}
}

// answer gives each demand of a list the same result, and empties the list.
func answer(demands *[]demand, err error) {
	for _, d := range *demands {
		d.done <- err
	}
	*demands = nil
}

// flushDue reports whether to begin a flush of Pebble, and if so starts the cost of a replay again from 0.
func (x *index) flushDue(asked bool) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !asked && x.replayCost < maxReplayCost {
		return false
	}
	x.replayCost, x.deletions = 0, 0
	return true
}

// writeLowest writes lowestKey, and has the applied position follow it.
func (x *index) writeLowest() error {
	x.mu.Lock()
	x.moved = true
	x.mu.Unlock()
	return x.db.Set([]byte(lowestKey), nil, pebble.NoSync)
}

// absorb gives Pebble the visible changes and their applied position, in one batch. moved is false if Pebble lacked nothing.
func (x *index) absorb() (w appliedPosition, moved bool, err error) {
	w, swept, moved := x.freeze()
	if !moved {
		return w, false, nil
	}
	if err := x.give(w, swept); err != nil {
		return w, false, err
	}
	x.thaw()
	return w, true, nil
}

// freeze sets the visible changes aside, if there is anything that Pebble lacks.
func (x *index) freeze() (w appliedPosition, swept [][]byte, moved bool) {
	x.mapping.Lock()
	defer x.mapping.Unlock()
	w, moved = x.catchUp(true)
	if moved {
		x.frozen, x.active = x.active, x.order.emptied
		swept, x.swept = x.swept, nil
	}
	if len(swept) > 0 {
		x.readCache.reset(true)
	}
	return w, swept, moved
}

// give commits the frozen changes to Pebble. It may read frozen without the lock, because only the absorber changes it.
func (x *index) give(w appliedPosition, swept [][]byte) (err error) {
	batch := x.db.NewBatchWithSize(x.order.sort(x.frozen) + 1024)
	var key []byte
	deletions := len(swept) * manyDeletions
	for _, r := range x.order.ranks {
		change := &x.order.list[r.index]
		key = append(append(key[:0], recordPrefix), change.Key...)
		if change.Value == nil {
			err = cmp.Or(err, batch.Delete(key, nil))
			deletions++
		} else {
			err = cmp.Or(err, batch.Set(key, change.Value, nil))
		}
	}
	// Swept keys are never written again, so these can come last.
	for _, value := range swept {
		start, end := parseSweep(value)
		err = cmp.Or(err, batch.DeleteRange(append([]byte{recordPrefix}, start...), append([]byte{recordPrefix}, end...), nil))
	}
	err = cmp.Or(err, batch.Set([]byte(appliedKey), w.encode(), nil))
	if err == nil {
		err = batch.Commit(pebble.NoSync)
	}
	x.mu.Lock()
	x.deletions += deletions
	x.mu.Unlock()
	return errors.Join(err, batch.Close())
}

// thaw drops the frozen changes, which Pebble now has. It empties the read cache under the same lock, because they hid its stale values.
func (x *index) thaw() {
	x.mapping.Lock()
	changes := x.frozen
	x.frozen = nil
	x.readCache.reset(false)
	x.mapping.Unlock()
	x.order.recycle(changes)
}
