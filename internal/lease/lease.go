// Package lease keeps an engine's lease record, which says that the engine is alive and
// lists the roots that it is using. GC does not mark a root that a live lease lists.
//
// A holder counts its uses of each root in memory. One goroutine stores the whole list shortly
// after a change, and renews it three times in each TTL. Releasing a root is leaving it off
// the list. That changes no root record, and so can never fail a commit.
//
// No safety rests on a lease. If one runs out early, GC may mark a root that is in use.
// A writer's next transaction then fails its condition, and a reader resolves afresh.
package lease

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/provider"
)

const (
	// TTL is how long a lease outlives its process.
	TTL        = catalog.LeaseTTL
	renewEvery = TTL / 3
	// renewOfferEvery is for a lease that only offers a role. If that is late, some work is merely done twice.
	renewOfferEvery = 2 * TTL / 3
	// changeDelay lets releases share a write. While they keep coming, the writes are changeSpacing apart, or billedSpacing.
	changeDelay   = 100 * time.Millisecond
	changeSpacing = 500 * time.Millisecond
	billedSpacing = renewEvery / 2
	// MaxListed keeps the record within a metadata value. Roots beyond it are left off the list.
	MaxListed = 4096

	// Alive can be held in place of a root, to keep the lease itself.
	Alive catalog.RootID = 0
)

// Holder keeps one lease, and writes nothing while it holds nothing. It is safe for concurrent use.
type Holder struct {
	ID     uint64
	cat    *catalog.Catalog
	failed func(error)

	writing *semaphore.Weighted // held during a write, so that lists are stored in order
	stored  bool                // the record may exist; guarded by writing

	mu   sync.Mutex             // guards held and role; taken after writing
	held map[catalog.RootID]int // how often each root is held
	role catalog.Role

	// changed wakes the renewing goroutine, stop ends it, and done is closed when it has ended.
	changed chan struct{}
	stop    context.CancelFunc
	done    chan struct{}
}

// New starts a holder. failed, unless nil, is told of each failed renewal. Close stops it.
func New(cat *catalog.Catalog, failed func(error)) *Holder {
	ctx, stop := context.WithCancel(context.Background())
	h := &Holder{
		ID: catalog.NewID(), cat: cat, failed: failed, held: map[catalog.RootID]int{},
		writing: semaphore.NewWeighted(1), changed: make(chan struct{}, 1), stop: stop, done: make(chan struct{}),
	}
	go h.renew(ctx)
	return h
}

// Reserve stores and holds n new roots. One transaction stores them and the lease that lists
// them, so GC never finds them unlisted. After an error they are just garbage for GC.
func (h *Holder) Reserve(ctx context.Context, kind catalog.RootKind, n int) ([]catalog.Root, error) {
	roots := catalog.NewRoots(kind, h.ID, n)
	var txn provider.Txn
	for i := range roots {
		roots[i].Save(&txn, h.cat.Now())
		h.count(roots[i].ID(), 1)
	}
	if err := h.write(ctx, txn); err != nil {
		for i := range roots {
			h.Release(roots[i].ID())
		}
		return nil, err
	}
	return roots, nil
}

// Unreserve removes the records of reserved roots under which nothing was ever written, and releases
// them. That spares GC from watching them for a late write. It takes any that a failure leaves.
func (h *Holder) Unreserve(ctx context.Context, roots []catalog.Root) {
	txns := make([]provider.Txn, len(roots))
	for i := range roots {
		txns[i] = provider.Txn{If: []provider.KV{roots[i].KV}, Then: []provider.KV{roots[i].Delete()}}
	}
	h.cat.Commit(ctx, txns)
	for i := range roots {
		h.Release(roots[i].ID())
	}
}

// Offer has the lease claim a share of a role from now on, if the store's processes divide their work.
func (h *Holder) Offer(role catalog.Role) {
	if h.cat.DividesWork() {
		h.mu.Lock()
		h.role = role
		h.mu.Unlock()
		h.Hold(Alive)
	}
}

// Hold lists a root soon, or by the next Sync.
func (h *Holder) Hold(root catalog.RootID) {
	h.count(root, 1)
	h.touch()
}

// Release undoes one Hold, or the holding of a reserved root.
func (h *Holder) Release(root catalog.RootID) {
	h.count(root, -1)
	h.touch()
}

// Sync stores the list now.
func (h *Holder) Sync(ctx context.Context) error { return h.write(ctx, provider.Txn{}) }

// Close releases everything. If the record cannot be removed it runs out by itself.
func (h *Holder) Close(ctx context.Context) {
	h.stop()
	<-h.done
	h.mu.Lock()
	clear(h.held)
	h.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = h.Sync(ctx)
}

func (h *Holder) count(root catalog.RootID, n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.held[root] += n
	if h.held[root] <= 0 {
		delete(h.held, root)
	}
}

// touch has the list stored soon.
func (h *Holder) touch() {
	select {
	case h.changed <- struct{}{}:
	default:
	}
}

// write commits txn together with the lease as it now stands.
func (h *Holder) write(ctx context.Context, txn provider.Txn) error {
	if err := h.writing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.writing.Release(1)
	record := catalog.NewLease(h.ID)
	h.mu.Lock()
	record.Role = h.role
	record.Roots = slices.Sorted(maps.Keys(h.held))
	h.mu.Unlock()
	switch {
	case len(record.Roots) > 0:
		record.Roots = record.Roots[:min(len(record.Roots), MaxListed)]
		record.Expires = h.cat.Now() + int64(TTL)
		txn.Then = append(txn.Then, record.Put())
		if !h.stored {
			h.stored = true
			h.touch() // starts the renewals
		}
	case h.stored:
		txn.Then = append(txn.Then, record.Delete())
	default:
		return nil
	}
	err := h.cat.Apply(ctx, txn)
	h.stored = err != nil || len(record.Roots) > 0 // after an error the record may be there
	return err
}

// renew stores the lease after each change, and again in time while it lists anything, until ctx ends.
func (h *Holder) renew(ctx context.Context) {
	defer close(h.done)
	var due <-chan time.Time
	var last time.Time
	spacing := changeSpacing
	if h.cat.Meta.Info().Billed {
		spacing = billedSpacing
	}
	for {
		select {
		case <-due:
		case <-h.changed:
			wait.Sleep(ctx, max(changeDelay, spacing-time.Since(last)))
		case <-ctx.Done():
			return
		}
		last = time.Now()
		step, cancel := context.WithTimeout(ctx, renewEvery)
		err := h.Sync(step)
		cancel()
		if err != nil && h.failed != nil && ctx.Err() == nil {
			h.failed(err)
		}
		h.mu.Lock()
		switch {
		case err != nil:
			due = time.After(time.Second)
		case h.role != 0 && len(h.held) == 1 && h.held[Alive] == 1:
			due = time.After(renewOfferEvery)
		case len(h.held) > 0:
			due = time.After(renewEvery)
		default:
			due = nil
		}
		h.mu.Unlock()
	}
}
