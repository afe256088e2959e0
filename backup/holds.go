package backup

import (
	"context"
	"sync"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/lease"
)

// A lease lists up to lease.MaxListed roots. Any that maxLeases leave no room for go unheld.
const maxLeases = 64

// holds keeps GC from the roots that a backup has yet to copy. Its leases run out if the process dies.
// No safety rests on them, so a store whose metadata takes no writes can still be backed up.
type holds struct {
	cat    *catalog.Catalog
	leases []*lease.Holder

	mu    sync.Mutex
	roots map[catalog.RootID]*hold
}

// hold ends when the root's last task has started, and none of its tasks is running.
type hold struct {
	lease      *lease.Holder
	running    int
	allStarted bool
}

// add holds a root, soon or by the next sync. It is not called once tasks have started.
func (h *holds) add(root catalog.RootID) {
	if h.roots[root] != nil || len(h.roots) == maxLeases*lease.MaxListed {
		return
	}
	if len(h.roots) == len(h.leases)*lease.MaxListed {
		h.leases = append(h.leases, lease.New(h.cat, nil))
	}
	last := h.leases[len(h.leases)-1]
	last.Hold(root)
	h.roots[root] = &hold{lease: last}
}

func (h *holds) sync(ctx context.Context) {
	for _, l := range h.leases {
		_ = l.Sync(ctx) // it tries again by itself
	}
}

func (h *holds) started(t *task) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if held := h.roots[t.root]; held != nil {
		held.running++
		held.allStarted = t.last
	}
}

func (h *holds) finished(t *task) {
	h.mu.Lock()
	defer h.mu.Unlock()
	held := h.roots[t.root]
	if held == nil {
		return
	}
	held.running--
	if held.running == 0 && held.allStarted {
		held.lease.Release(t.root)
		delete(h.roots, t.root)
	}
}

// close lets go of everything, though ctx has ended. It may be repeated.
func (h *holds) close(ctx context.Context) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	for _, l := range h.leases {
		l.Close(ctx)
	}
	h.leases = nil
}
