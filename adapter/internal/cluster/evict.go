package cluster

import (
	"context"
	"slices"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/wait"
)

// evictSilent keeps one awaitLease running for each other member, while this server is active.
func (n *Node) evictSilent() {
	stops := map[Member]context.CancelFunc{}
	for n.ctx.Err() == nil {
		v := n.View()
		for m, stop := range stops {
			if !v.active || !slices.Contains(v.Members, m) {
				stop()
				delete(stops, m)
			}
		}
		for _, m := range v.Members {
			if v.active && m.ID != n.Self.ID && stops[m] == nil {
				ctx, stop := context.WithCancel(n.ctx)
				stops[m] = stop
				n.wg.Go(func() { n.awaitLease(ctx, m.ID) })
			}
		}
		select {
		case <-v.replaced:
		case <-n.ctx.Done():
		}
	}
}

// awaitLease removes another member from the view whenever it gets that member's lease, until ctx ends.
func (n *Node) awaitLease(ctx context.Context, id int32) {
	for {
		if lease, err := n.ns.Acquire(ctx, leaseName(id), coord.LeaseOptions{TTL: n.TTL}); err == nil {
			n.remove(lease, id)
		}
		if !wait.Sleep(ctx, n.TTL/10) {
			return
		}
	}
}

// remove takes a member out of the view, and frees its lease. If that fails, the lease runs out and another does it.
func (n *Node) remove(lease *coord.Lease, id int32) {
	ctx, cancel := context.WithTimeout(context.Background(), n.TTL)
	defer cancel()
	if v, err := n.setMember(ctx, lease, id, nil); err == nil {
		n.install(v)
		n.emptyInbox(ctx, id)
	}
	_ = lease.Release(ctx)
}
