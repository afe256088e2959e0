package consume

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/internal/wait"
)

// note is what a cursor stores of an entry that is not acknowledged.
type note struct {
	// due is the Unix millisecond before which it is not delivered.
	due      int64
	attempts uint32
	stage    stage
}

// stage says whether an entry was with a handler. If a later owner finds it so, the process may have died of it.
//
// All the entries that were running are then suspects, though at most one is to blame. So suspects run one
// at a time, and only a death in which an entry ran alone counts as its failure.
type stage uint8

const (
	notRunning stage = iota
	running
	runningAlone
)

var (
	errDied   = errors.New("the process ended while it was being handled")
	errFailed = errors.New("it failed before the consumer last started")
)

// RetryAfter returns an error for a handler to return. Its entry is then delivered again after the delay, and not after the backoff.
// Meanwhile it waits as an entry with a [DueHeader] does, across restarts too. The failure counts towards MaxAttempts.
func RetryAfter(delay time.Duration, cause error) error {
	return &request{cause: cause, delay: max(delay, 1)}
}

// Final returns an error for a handler to return. Its entry then goes to the dead letters at once.
// In a consumer that has none it is a failure like any other, because no entry is ever dropped.
func Final(cause error) error { return &request{cause: cause, final: true} }

// request is a failure with what its handler wants done about it.
type request struct {
	cause error
	delay time.Duration
	final bool
}

func (r *request) Error() string {
	if r.cause == nil {
		return "the handler gave no reason"
	}
	return fmt.Sprint(r.cause)
}

func (r *request) Unwrap() error { return r.cause }

// judge returns a handler's error as a *request if it wraps one. Unwrapping runs the handler's code, so the caller does not hold mu.
func judge(err error) error {
	var found *request
	if err != nil {
		_ = guard.Do("an error's Unwrap", func() { found, _ = errors.AsType[*request](err) }) // it is then an ordinary failure
	}
	if found == nil {
		return err
	}
	return &request{err, found.delay, found.final}
}

// recall gives an item the attempts that were noted of it. The caller holds mu.
func (c *Consumer) recall(it *item, n note) {
	it.attempts, it.failures, it.suspect = int(n.attempts), int(n.attempts), n.stage != notRunning
	cause := errFailed
	switch n.stage {
	case running:
		it.failures--
	case runningAlone:
		cause = errDied
	case notRunning:
	}
	if c.opts.DeadLetter != nil && it.failures >= c.opts.MaxAttempts {
		it.letter = &letter{cause: cause, attempts: it.attempts}
	}
}

// note has the next commit store an item's attempts. The caller holds mu.
func (a *assignment) note(it *item, due int64, s stage) {
	a.noted = append(a.noted, storedNote{it.entry.Offset, note{due, uint32(it.attempts), s}})
}

// announce returns nil once the cursor durably says that a delivery has begun. A suspect first waits until no other runs.
func (c *Consumer) announce(ctx context.Context, w *worker, d *Delivery, a *assignment, suspect bool) error {
	s := running
	if suspect {
		if err := c.suspects.Acquire(ctx, 1); err != nil {
			return err
		}
		w.alone, s = a, runningAlone
	}
	c.mu.Lock()
	a.noted = append(a.noted, storedNote{d.Offset, note{0, uint32(d.Attempt), s}})
	c.mu.Unlock()
	return a.commitPatiently(ctx)
}

// commitPatiently commits until that succeeds, or never can.
func (a *assignment) commitPatiently(ctx context.Context) error {
	for tries := 0; wait.Sleep(ctx, wait.Backoff(3*tries)); tries++ {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		err := a.commit(call)
		cancel()
		if mayPass(err) {
			continue
		}
		if err != nil {
			a.c.mu.Lock()
			a.fail(err)
			a.c.mu.Unlock()
		}
		return err
	}
	return ctx.Err()
}

// endAlone lets the next suspect run, once the result of the worker's last is stored. It releases mu meanwhile.
func (c *Consumer) endAlone(w *worker) {
	a := w.alone
	if a == nil {
		return
	}
	w.alone = nil
	c.mu.Unlock()
	defer c.mu.Lock()
	defer c.suspects.Release(1)
	_ = a.commitPatiently(w.ctx) // it fails only if the assignment or the worker is ending
}
