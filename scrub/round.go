package scrub

import (
	"cmp"
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// firstLook keeps rounds out of a process's first minutes, when it has other work, and out of a short command altogether.
	firstLook = 5 * time.Minute
	// An engine renews its claim on a round each renewEvery, and loses it after claimTTL.
	renewEvery, claimTTL = time.Minute, 5 * time.Minute
	// retryAfter is the pause after a failure, and maxPause the longest between two looks at the record.
	retryAfter, maxPause = 10 * time.Minute, time.Hour
	// maxFailures is how many turns may fail at one place, while the storage answers, before the round goes on without that stream.
	maxFailures = 6
	// closeTimeout bounds the write that ends a turn, which Close waits for.
	closeTimeout = 2 * time.Second
)

// makeRounds takes a turn whenever a round is due or unattended, until the engine is closed.
func (e *Engine) makeRounds() {
	for pause := firstLook; wait.Sleep(e.ctx, pause); {
		s, until, err := e.nextTurn()
		if err == nil && until <= 0 {
			err = (&turn{e: e, stored: s}).run()
		}
		pause = min(max(until, time.Second), maxPause)
		if err != nil {
			pause = retryAfter
		}
		// A conflict only says that another engine has the turn.
		if err != nil && e.ctx.Err() == nil && outcome.ClassOf(err) != outcome.Conflict {
			e.opts.Recorder.Log().Warn("scrubbing has failed, and will go on later", "error", err)
		}
	}
}

// nextTurn returns the progress, and how long it is until this engine may work.
func (e *Engine) nextTurn() (s stored, until time.Duration, err error) {
	ctx, cancel := context.WithTimeout(e.ctx, stepTimeout)
	defer cancel()
	s, err = e.load(ctx)
	if err != nil {
		return s, 0, err
	}
	oldest, err := e.oldestRoot(ctx)
	if err != nil {
		return s, 0, err
	}
	e.known.setOldest(oldest, s.Verified)
	switch {
	case s.Running && s.Owner != 0 && s.Owner != e.id:
		if e.cat.SinceRenewal(s.record.KV, s.Renewed) < claimTTL {
			return s, claimTTL, nil
		}
		return s, 0, nil
	case s.Running:
		return s, 0, nil
	case oldest == 0:
		if s.record.Exists() { // an empty store keeps no record
			s.progress = progress{}
			err = e.save(ctx, &s)
		}
		return s, e.opts.Interval, err
	}
	return s, e.opts.Interval - time.Duration(e.cat.Now()-max(s.Began, oldest)), nil
}

// turn is one engine's work on a round, until the round ends, something fails or the engine is closed.
type turn struct {
	e *Engine
	stored
	// renewedAt is when the record was last written, and paidUntil when the rate allows the next step. Both are on the monotonic clock.
	renewedAt, paidUntil time.Time
	// renewErr is why the claim could not be renewed.
	renewErr error
}

func (t *turn) run() error {
	e := t.e
	if !t.Running {
		t.progress = progress{Began: e.cat.Now(), Verified: t.Verified, Running: true}
	}
	if err := t.renew(); err != nil {
		return err
	}
	from := t.At
	err := e.reader.Wiring(wiring.Key{}).Sweep(e.ctx, wiring.Sweep{From: from, Began: time.Unix(0, t.Began), Pace: t.pace})
	if t.At != from {
		t.Failures = 0
	}
	switch {
	case err == nil:
		t.finish()
	case e.ctx.Err() == nil && t.renewErr == nil && t.storageAnswers():
		t.Failures++
		if t.Failures >= maxFailures {
			t.skip(err)
		}
	}
	t.Owner, t.Renewed = 0, 0
	ctx, cancel := context.WithTimeout(context.WithoutCancel(e.ctx), closeTimeout)
	defer cancel()
	return cmp.Or(err, e.save(ctx, &t.stored))
}

func (t *turn) finish() {
	if !t.Skipped {
		t.Verified = t.Began
	}
	t.progress = progress{Began: t.Began, Verified: t.Verified}
}

// storageAnswers tells a failure of one place from an outage, which a round waits out.
func (t *turn) storageAnswers() bool {
	ctx, cancel := context.WithTimeout(t.e.ctx, stepTimeout)
	defer cancel()
	for _, kind := range t.e.cat.RootKinds() {
		if t.e.cat.Reachable(ctx, kind) != nil {
			return false
		}
	}
	return true
}

// skip leaves out the rest of the stream in hand, so that one place which cannot be read does not keep all others from being verified.
func (t *turn) skip(cause error) {
	t.e.opts.Recorder.Log().Error("scrubbing leaves out what it keeps failing to read", "error", cause)
	t.Failures, t.Skipped = 0, true
	if t.At.Blobs {
		t.finish()
		return
	}
	t.At = wiring.Mark{Stream: t.At.Stream + 1}
}

// renew stores the mark, and with it this engine's claim.
func (t *turn) renew() error {
	ctx, cancel := context.WithTimeout(t.e.ctx, stepTimeout)
	defer cancel()
	t.Owner, t.Renewed, t.renewedAt = t.e.id, t.e.cat.Now(), time.Now()
	t.renewErr = t.e.save(ctx, &t.stored)
	return t.renewErr
}

// pace waits until the rate has paid for a step.
func (t *turn) pace(resume wiring.Mark, verified, cost int64) error {
	// Short debts add up, so that small steps need no timer each. Time that was not used is kept for no longer than that.
	const slack = 50 * time.Millisecond
	e := t.e
	t.At = resume
	e.opts.Recorder.Add(metrics.Scrubbed, verified, metrics.Labels{})
	if earliest := time.Now().Add(-slack); t.paidUntil.Before(earliest) {
		t.paidUntil = earliest
	}
	t.paidUntil = t.paidUntil.Add(time.Duration(float64(cost) / float64(e.opts.Rate) * float64(time.Second)))
	for {
		if time.Since(t.renewedAt) >= renewEvery {
			if err := t.renew(); err != nil {
				return err
			}
		}
		debt := time.Until(t.paidUntil)
		if debt < slack || e.ctx.Err() != nil {
			return e.ctx.Err()
		}
		wait.Sleep(e.ctx, min(debt, renewEvery))
	}
}
