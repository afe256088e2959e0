package coord

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// LeaseOptions configures a lease.
type LeaseOptions struct {
	// TTL is how long it outlives its holder's last renewal, from 100 ms to an hour. The default is 10 s.
	TTL time.Duration
	// Value says who holds it, such as by an address.
	Value []byte
	// Preempt takes the lease at once, from whoever has it. That holder finds out at its next renewal, and its term is fenced meanwhile.
	Preempt bool
}

// Lease is one term of a named lease, which renews itself three times a TTL. It is safe for concurrent use.
//
// A holder that is paused cannot know in time that it has lost the lease. So give the
// term to whatever it guards: a stream's writer, or a [Txn].
type Lease struct {
	n    *Namespace
	name string
	term catalog.Term
	beat catalog.Beat

	release context.CancelFunc
	lost    chan struct{}
	ended   chan struct{}
	err     error // of the release; set before ended is closed
}

// Acquire waits until the lease is free, and takes it in a term above all earlier ones. It is
// free once released, or once Acquire has seen no renewal for a TTL, so no clocks need agree.
// ctx covers only the wait.
func (n *Namespace) Acquire(ctx context.Context, name string, opts LeaseOptions) (*Lease, error) {
	e, ttl := n.e, cmp.Or(opts.TTL, 10*time.Second)
	if ttl < 100*time.Millisecond || ttl > time.Hour {
		return nil, outcome.New(outcome.Invalid, "a lease's TTL is from 100 ms to an hour, and not %v", ttl)
	}
	if len(opts.Value) > MaxValueBytes {
		return nil, outcome.Exceeds("a value's size", int64(len(opts.Value)), MaxValueBytes)
	}
	ctx, done := e.begin(ctx)
	defer done()
	nonce := e.id<<31 | catalog.NewID()>>31 | 1
	var seen []byte
	var seenAt time.Time
	var failure error
	for pause := time.Duration(0); wait.Sleep(ctx, pause); pause = min(ttl/10, time.Second) {
		if err := n.check(true, name); err != nil {
			return nil, err
		}
		call, cancel := context.WithTimeout(ctx, ttl)
		stored, err := e.cat.HostLease(call, n.name, name)
		term, beat := stored.Term, stored.Beat
		if err == nil && (seenAt.IsZero() || !bytes.Equal(beat.KV.Value, seen)) {
			seen, seenAt = beat.KV.Value, time.Now()
		}
		// It is ours already if the reply to an earlier try was lost.
		dead := opts.Preempt || (e.opts.Alone && term.Holder>>31 != e.id)
		if start := time.Now(); err == nil && (term.Holder == 0 || dead || term.Holder == nonce || start.Sub(seenAt) >= time.Duration(term.TTL)) {
			err = e.cat.Apply(call, stored.Take(nonce, int64(ttl), opts.Value, e.cat.Now()))
			if err == nil {
				cancel()
				return n.hold(&Lease{n: n, name: name, term: stored.Term, beat: stored.Beat}, start)
			}
		}
		cancel()
		if err != nil && !outcome.ClassOf(err).Transient() {
			return nil, outcome.Restate(err, outcome.KnownNotCommitted)
		}
		if ctx.Err() == nil {
			failure = err
		}
	}
	// A try that lands late has no holder, and runs out.
	if e.ctx.Err() != nil {
		return nil, errClosed()
	}
	if failure != nil {
		return nil, outcome.Wrap(outcome.ClassOf(ctx.Err()), ctx.Err(), "lease %q was not taken, after: %v", name, failure)
	}
	return nil, outcome.Wrap(outcome.ClassOf(ctx.Err()), ctx.Err(), "lease %q did not come free", name)
}

func (n *Namespace) hold(l *Lease, since time.Time) (*Lease, error) {
	e := n.e
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return nil, errClosed()
	}
	ctx, release := context.WithCancel(e.ctx)
	l.release, l.lost, l.ended = release, make(chan struct{}), make(chan struct{})
	l.count("acquired")
	e.wg.Go(func() {
		defer close(l.ended)
		defer release()
		l.renew(ctx, since)
		close(l.lost)
		if ctx.Err() != nil {
			l.count("released")
		} else {
			l.count("lost")
		}
		l.err = l.free()
	})
	return l, nil
}

func (l *Lease) count(event metrics.Word) {
	l.n.e.opts.Recorder.Add(metrics.LeaseEvents, 1, metrics.Labels{Kind: event})
}

// renew returns when the lease is released, is taken, or may be about to be.
func (l *Lease) renew(ctx context.Context, renewed time.Time) {
	cat, ttl := l.n.e.cat, time.Duration(l.term.TTL)
	// A rival waits a TTL from after a renewal was sent. The tenth allows for clocks' rates.
	left := func() time.Duration { return ttl - ttl/10 - time.Since(renewed) }
	for pause := ttl/3 - time.Since(renewed); wait.Sleep(ctx, min(pause, left())) && left() > 0; {
		start := time.Now()
		call, cancel := context.WithTimeout(ctx, min(left(), ttl/3))
		err := cat.Apply(call, provider.Txn{If: []provider.KV{l.term.KV}, Then: []provider.KV{l.beat.Put(cat.Now())}})
		cancel()
		if outcome.ClassOf(err) == outcome.Conflict {
			return
		}
		pause = ttl / 30
		if err == nil {
			renewed, pause = start, ttl/3-time.Since(start)
		}
	}
}

// free lets the next holder in at once, unless one has come already.
func (l *Lease) free() error {
	ctx, cancel := context.WithTimeout(context.Background(), min(time.Duration(l.term.TTL), 5*time.Second))
	defer cancel()
	next := catalog.Term{Stored: l.term.Stored, Number: l.term.Number}
	err := l.n.e.cat.Apply(ctx, provider.Txn{If: []provider.KV{l.term.KV}, Then: []provider.KV{next.Put()}})
	if outcome.ClassOf(err) != outcome.Conflict {
		return err
	}
	if why := l.superseded(ctx); outcome.ClassOf(why) == outcome.RolledBack {
		return why
	}
	return nil
}

// superseded returns class Fenced if the lease is seen to be in other hands, or in none,
// and class RolledBack if its term has fallen.
func (l *Lease) superseded(ctx context.Context) error {
	stored, err := l.n.e.cat.HostLease(ctx, l.n.name, l.name)
	now := &stored.Term
	switch {
	case outcome.ClassOf(err) == outcome.RolledBack:
		return err
	case err != nil || bytes.Equal(now.KV.Value, l.term.KV.Value):
		return nil //nolint:nilerr // a read that fails has seen nothing, and the caller has its own error
	case now.Number < l.term.Number && !now.MayHaveBeenRemoved(l.term.Number):
		return l.n.e.rolledBack("", "lease %q was taken in term %d, and is back in term %d", l.name, l.term.Number, now.Number)
	default:
		return outcome.New(outcome.Fenced, "term %d of lease %q has ended", l.term.Number, l.name)
	}
}

// Term returns the lease's term, from 1 on. A lease's terms rise, and may skip numbers.
func (l *Lease) Term() uint64 { return l.term.Number }

// Lost is closed when the lease is released, has been taken, or could not be renewed in time.
// Unless this process is paused or the lease is preempted, that is before anyone else can have it.
func (l *Lease) Lost() <-chan struct{} { return l.lost }

// Release gives the lease up. After an error it runs out by itself. It may be repeated.
// It is class RolledBack if the metadata has gone back to an earlier term.
func (l *Lease) Release(ctx context.Context) error {
	l.release()
	select {
	case <-l.ended:
		return l.err
	case <-ctx.Done():
		return outcome.Restate(ctx.Err(), outcome.MayHaveCommitted)
	}
}

// Holder is who last took a lease.
type Holder struct {
	// Term is 0 if nobody ever has, or if GC has since removed the lease because nobody held it.
	Term  uint64
	Value []byte
	// Live says that it is not released, and by the wall clocks was renewed within its TTL. It is only advice.
	// A renewal that is dated more than five minutes ahead counts from when this store first saw it.
	Live bool
}

// Holder returns who last took a lease.
func (n *Namespace) Holder(ctx context.Context, name string) (Holder, error) {
	if err := n.check(false, name); err != nil {
		return Holder{}, err
	}
	stored, err := n.e.cat.HostLease(ctx, n.name, name)
	if err != nil {
		return Holder{}, err
	}
	term, beat := &stored.Term, &stored.Beat
	live := term.Holder != 0 && n.e.cat.SinceRenewal(beat.KV, beat.At) < time.Duration(term.TTL)
	return Holder{term.Number, bytes.Clone(term.Value), live}, nil
}
