package catalog

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/stream"
)

// maxWitnessed bounds the streams, and the leases, that a witness remembers. Each takes about 120 bytes.
const maxWitnessed = 1 << 17

// witness remembers how far the records that only move forward had come when this process
// last read or wrote them: heads, layouts and leases' terms. Reads are linearizable, so one
// that begins later and shows less proves that the metadata has gone back in time.
//
// The engines of one store share a witness, so that a reader knows what the writer committed.
type witness struct {
	// store is the ID that the first catalog has found. The others need not check the providers again.
	store atomic.Uint64
	// clock counts what has been seen. A read is compared only with what was seen before it began.
	clock atomic.Uint64
	// anyLost spares reads the lock while losses is empty.
	anyLost atomic.Bool

	mu             sync.Mutex
	heads, layouts idmap.Map[progress]
	terms          map[string]progress
	// losses is by the key of a stream's head, or of a term. It is never emptied: caches
	// all over the process still hold what was lost.
	losses map[string]*loss
}

type witnessKey struct{}

// WithWitness has the catalogs that are opened with the returned context share what they have seen. They must all be of the same providers.
func WithWitness(ctx context.Context) context.Context {
	return context.WithValue(ctx, witnessKey{}, &witness{})
}

func witnessOf(ctx context.Context) *witness {
	if w, ok := ctx.Value(witnessKey{}).(*witness); ok {
		return w
	}
	return &witness{}
}

// Changes rises whenever this process changes a stream's head or layout, other than by an append, or finds one changed.
func (c *Catalog) Changes() uint64 { return c.witness.clock.Load() }

// progress is how far a record has come. Only a head has more than the counter.
type progress struct {
	counter, epoch, token uint64
	end                   stream.Offset
	// seen is the witness's clock when it learnt this.
	seen uint64
}

// progressOf returns false for a record that is not witnessed, or could not be decoded.
// A deleted stream has the zero progress.
func progressOf(r record) (p progress, witnessed bool) {
	if r.stored().Err != nil {
		return p, false
	}
	switch r := r.(type) {
	case *Head:
		if !r.Gone() {
			p = progress{counter: r.Counter, epoch: r.Epoch, token: r.Token, end: r.End}
		}
	case *Layout:
		if !r.Gone() {
			p.counter = r.Counter
		}
	case *Term:
		// If the floor goes back, the leases that it stood for come back with it.
		return progress{counter: r.Number}, !isFloorKey(r.KV.Key)
	default:
		return p, false
	}
	return p, true
}

// behind reports whether p cannot have come after was. An epoch has one writer, and so one token.
func (p progress) behind(was progress) bool {
	return p.counter < was.counter || p.epoch < was.epoch || p.end < was.end || (p.epoch == was.epoch && p.token != was.token)
}

// mayHaveForked reports whether another writer may have written over what a rollback took from was.
// Only the record of the epoch after was can tell.
func (p progress) mayHaveForked(was progress) bool {
	return p.epoch > was.epoch && was.end > 0
}

// removedSince reports whether a record is a lease's term that is behind was because GC has removed the lease.
// The first release may have created it again since, from term 1.
func removedSince(r record, was progress) bool {
	t, isTerm := r.(*Term)
	return isTerm && t.Number < was.counter && t.MayHaveBeenRemoved(was.counter)
}

// suspect is a record that was read, and may contradict what was seen before.
type suspect struct {
	record   record
	was, now progress
}

// compare checks records from a read that began at a time on the clock. It remembers those
// that have moved on, and returns those that must be investigated.
func (w *witness) compare(began uint64, records []record) (suspects []suspect) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range records {
		now, witnessed := progressOf(r)
		if !witnessed {
			continue
		}
		key := r.stored().KV.Key
		was := w.recall(key)
		// A stream that is absent may have been deleted and purged since. An absent term needs the floor to explain it.
		deleted := now.counter == 0 && key[0] != kindTerm
		switch {
		case deleted || was.counter == 0:
			w.advance(key, now)
		case w.lossOf(key) != nil: // it is already known to have gone back
		case was.seen > began: // the read began before that progress was seen, so it may be older
		case removedSince(r, was):
		case now.behind(was) || now.mayHaveForked(was):
			suspects = append(suspects, suspect{r, was, now})
		default:
			w.advance(key, now)
		}
	}
	return suspects
}

// see remembers a record that is known to have been stored.
func (w *witness) see(r record) {
	if now, witnessed := progressOf(r); witnessed {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.advance(r.stored().KV.Key, now)
	}
}

// The caller holds mu in the methods below.

func (w *witness) streams(key string) *idmap.Map[progress] {
	if key[0] == kindHead {
		return &w.heads
	}
	return &w.layouts
}

func (w *witness) recall(key string) progress {
	if key[0] == kindTerm {
		return w.terms[key]
	}
	return w.streams(key).Get(stream.ID(number(key, 0)))
}

// advance keeps p if it is news, and forgets a deleted stream. At the bound it forgets another record, any one.
func (w *witness) advance(key string, p progress) {
	was := w.recall(key)
	if p.counter == 0 && key[0] != kindTerm {
		w.streams(key).Delete(stream.ID(number(key, 0)))
	}
	if p.counter <= was.counter {
		return
	}
	p.seen = w.clock.Add(1)
	if key[0] == kindTerm {
		if w.terms == nil || len(w.terms) == maxWitnessed {
			w.terms = map[string]progress{}
		}
		w.terms[key] = p
		return
	}
	streams := w.streams(key)
	if was.counter == 0 && streams.Len() == maxWitnessed {
		for other := range streams.All() {
			streams.Delete(other)
			break
		}
	}
	streams.Set(stream.ID(number(key, 0)), p)
}

// lossKey returns the key under which the loss of a record is kept. A stream stops as a whole.
func lossKey(key string) string {
	if key[0] == kindLayout {
		return headKey(stream.ID(number(key, 0)))
	}
	return key
}

func (w *witness) lossOf(key string) *loss {
	if len(w.losses) == 0 {
		return nil
	}
	return w.losses[lossKey(key)]
}

// lose keeps a loss, unless one that took more offsets from the same stream is known.
func (w *witness) lose(key string, l Loss) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if old := w.lossOf(key); old != nil && old.End-old.Start >= l.End-l.Start {
		return
	}
	if w.losses == nil {
		w.losses = map[string]*loss{}
	}
	w.losses[lossKey(key)] = &loss{Loss: l}
	w.anyLost.Store(true)
}

// pick returns some of the losses, those of most offsets first.
func (w *witness) pick(wanted func(*loss) bool) (losses []*loss) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.losses {
		if wanted(l) {
			losses = append(losses, l)
		}
	}
	slices.SortFunc(losses, func(a, b *loss) int { return cmp.Compare(b.End-b.Start, a.End-a.Start) })
	return losses
}

// allLosses returns every loss, those of most offsets first.
func (w *witness) allLosses() []*loss { return w.pick(func(*loss) bool { return true }) }
