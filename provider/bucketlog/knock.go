package bucketlog

import (
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/wait"
)

// A busy holder always knows the end of the log first, so nobody else could win a race for it. A process that
// keeps losing stores an object, the knock. A busy holder looks for that, removes it, and writes nothing for a moment.
// This serves only progress.

const (
	knockName = "knock"
	// A holder listens once in listenEvery, if it has written busyObjects meanwhile.
	listenEvery, busyObjects = 500 * time.Millisecond, 4
	// One that is not busy still listens once in vouchEvery, because that also shows whether its bucket has been emptied.
	vouchEvery = 5 * time.Second
	// It gives way for as long as giveWayFor requests take, within these bounds. That covers two tries to claim.
	giveWayFor, minGiveWay, maxGiveWay = 12, 100 * time.Millisecond, 1500 * time.Millisecond
)

// contention is what the rounds know of other writers.
type contention struct {
	// losses counts the claims in a row that have failed, and knocked is when the last knock was sent, or zero after a claim that won.
	losses  int
	knocked time.Time
	// retryAt is when the pause after the last failed claim ended. No try follows if the callers have given up.
	retryAt time.Time
	// written counts the objects since listened. heard is when listening last sent its requests.
	written         int
	listened, heard time.Time
}

// contend follows a try to claim the log.
func (p *Provider) contend(ctx context.Context, won bool) {
	key := p.replica.Load().log.path(knockName)
	if won {
		if !p.knocked.IsZero() {
			p.wg.Go(func() { _ = p.bucket.Delete(ctx, key) }) // one that stays costs some holder a pause
		}
		p.contention = contention{listened: time.Now(), heard: time.Now()}
		return
	}
	p.losses++
	if p.losses > 1 && time.Since(p.knocked) >= listenEvery {
		p.knocked = time.Now()
		_ = p.bucket.put(ctx, key, []byte{'\n'}) // it is sent again if the claims go on failing
	}
	wait.Sleep(ctx, min(wait.Backoff(p.losses), p.bucket.usualLatency()+time.Millisecond))
	p.retryAt = time.Now()
}

// listenForKnock follows each object that the holder writes. It also finds out if the bucket has been emptied.
func (p *Provider) listenForKnock(log logID) {
	p.written++
	since := time.Since(p.listened)
	if since < listenEvery {
		return
	}
	busy := since/time.Duration(p.written) <= max(listenEvery/busyObjects, busyObjects*p.bucket.usualLatency())
	p.written, p.listened = 0, time.Now()
	if !busy && time.Since(p.heard) < vouchEvery {
		return
	}
	p.heard = time.Now()
	p.wg.Go(func() {
		var knocked bool
		_ = p.vouched(p.ctx, log, func() (err error) { // it listens again soon
			knocked, err = p.bucket.has(p.ctx, log.path(knockName))
			return err
		})
		if knocked {
			p.mu.Lock()
			p.givingWayUntil = time.Now().Add(min(max(giveWayFor*p.bucket.usualLatency(), minGiveWay), maxGiveWay))
			p.mu.Unlock()
			_ = p.bucket.Delete(p.ctx, log.path(knockName)) // or it gives way once more
		}
	})
}
