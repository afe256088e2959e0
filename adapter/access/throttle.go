package access

import (
	"context"
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// After freeFailures wrong logins, those like them take turns. The turns grow from firstTurn to longestTurn.
	freeFailures           = 5
	firstTurn, longestTurn = 50 * time.Millisecond, time.Second
	// A login whose turn is over maxWait away is refused unseen. Failures are forgotten after a quiet memory.
	maxWait, memory = 10 * time.Second, time.Minute
)

// throttle slows the logins from one host under one name, so a client with an old password holds up no other user.
// A right password waits too, or a quick answer would tell a guesser as much as the answer itself.
type throttle struct {
	seed maphash.Seed
	mu   sync.Mutex
	// lines are found by a hash, so that made-up names take no memory.
	lines map[uint32]line
	// stale has the hashes of some tokens that have been found wrong.
	stale map[uint64]bool
}

type line struct {
	failures int
	// next is the earliest turn that is free, and failed the time of the last failure.
	next, failed time.Time
}

func (t *throttle) init() {
	t.seed, t.lines, t.stale = maphash.MakeSeed(), map[uint32]line{}, map[uint64]bool{}
}

// nameOf returns the name under which a token is tried. One that has been found wrong is no new guess, so
// it has a line of its own, and clients that keep sending an old token do not hold up their neighbours.
func (t *throttle) nameOf(token string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stale[maphash.String(t.seed, token)] {
		return "\x00" + token
	}
	return ""
}

func (t *throttle) noteStale(token string) {
	const most = 4096
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.stale) == most {
		clear(t.stale)
	}
	t.stale[maphash.String(t.seed, token)] = true
}

// await waits for a login's turn, and returns the function that takes its result. name is empty for a token.
// If that fails, the login is refused whatever its result.
func (t *throttle) await(ctx context.Context, host netip.Addr, name string) (done func(right bool) error, _ error) {
	key := uint32(uint16(maphash.String(t.seed, host.String()+" "+name)))
	if name == "" { // no flood of names can fill the tokens' lines
		key += 1 << 16
	}
	turn, err := t.takeTurn(ctx, key)
	if err != nil {
		return nil, err
	}
	return func(right bool) error {
		if turn == 0 { // any number of checks can begin before the first has failed
			if turn, err = t.takeTurn(ctx, key); err != nil {
				return err
			}
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		l := t.lines[key]
		switch {
		case !right:
			l.failures, l.failed = l.failures+1, time.Now()
			t.lines[key] = l
		case name != "" || l.failures == 0:
			delete(t.lines, key)
		default: // all of a host's tokens share a line, so one that is right clears no other's failures
			l.next = l.next.Add(-turn)
			t.lines[key] = l
		}
		return nil
	}, nil
}

// takeTurn waits for the next turn, and returns its length. That is 0 while logins take no turns.
func (t *throttle) takeTurn(ctx context.Context, key uint32) (time.Duration, error) {
	delay, turn := t.reserve(key)
	switch {
	case delay > maxWait:
		return 0, outcome.New(outcome.Refused, "too many wrong logins have come from this host: try again later")
	case delay > 0 && !wait.Sleep(ctx, delay):
		return 0, outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
	}
	return turn, nil
}

// reserve returns how far off the next turn is, and its length. It takes that turn, unless it is too far off.
func (t *throttle) reserve(key uint32) (delay, turn time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l, now := t.lines[key], time.Now()
	if now.Sub(l.failed) > memory {
		delete(t.lines, key)
		return 0, 0
	}
	if l.failures < freeFailures {
		return 0, 0
	}
	delay, turn = max(l.next.Sub(now), 0), min(firstTurn<<min(l.failures-freeFailures, 16), longestTurn)
	if delay <= maxWait {
		l.next = now.Add(delay + turn)
		t.lines[key] = l
	}
	return delay, turn
}
