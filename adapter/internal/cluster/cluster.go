// Package cluster decides which of the servers on a store owns what.
//
// One record, the view, lists the servers that are members. Its epoch rises with each change of members. Keys, which
// are the names of streams, are assigned to the members by rendezvous hashing, so all who have one view agree on the owners.
//
// Each member holds a lease, and waits to acquire the lease of every other member. To get one proves, with
// no shared clock, that its holder has gone silent. Whoever gets it removes that member from the view.
//
// Two servers can have different views, and so both think that a key is theirs. That is safe, because an owner takes a stream
// with the view's epoch as its term, and the store fences the lower term. Leases and the view serve only progress.
package cluster

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

// Config says what to join as.
type Config struct {
	Protocol string
	// Self needs no term.
	Self Member
	TTL  time.Duration
	// Preempt has Join take the lease from whoever has it. A server that joins again always waits.
	Preempt bool
	// FirstFormat is that of a new cluster, until [Node.Raise]. The default is the latest that Self understands.
	FirstFormat int
}

// Node is this server's membership. It is in one of three states, and owns keys only while it is active.
//
//	          loses its lease
//	Join → active ─────────→ rejoining
//	         │    ←─────────    │
//	         │    gets it back  │
//	         └────→ halted ←────┘   the metadata has gone back; only a restart ends this
type Node struct {
	Config
	// ns has the view and the leases. calls has the questions and answers between servers.
	ns, calls *coord.Namespace
	rec       *metrics.Recorder
	// view is replaced only under mu, and its epoch never goes back.
	view atomic.Pointer[View]
	// ctx is that of the node's goroutines, which wg counts. Leave cancels it.
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
	// halted ends once the metadata is seen to have gone back, and has the cause.
	halted context.Context
	halt   context.CancelCauseFunc

	// mu guards the rest.
	mu sync.Mutex
	// lease is nil unless the node is active. After Join only stayJoined changes it, so that goroutine reads it without mu.
	lease *coord.Lease
	// joinErr is why the node is rejoining, or why that last failed. It is nil while the node is active.
	joinErr error
	// waiting has the calls that wait for their answers, by ID.
	waiting map[string]chan []byte
}

// Join returns once this server is in the view. It then stays there, or comes back, until Leave.
func Join(ctx context.Context, store *headwater.Store, config Config) (*Node, error) {
	n := &Node{
		Config:  config,
		ns:      store.Namespace(config.Protocol + "/cluster"),
		calls:   store.Namespace(config.Protocol + "/calls"),
		rec:     store.Recorder(),
		waiting: map[string]chan []byte{},
	}
	n.halted, n.halt = context.WithCancelCause(context.Background())
	n.view.Store(&View{Epoch: -1, replaced: make(chan struct{})})
	if err := n.activate(ctx, n.Preempt); err != nil {
		return nil, err
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.wg.Go(n.stayJoined)
	n.wg.Go(n.followView)
	n.wg.Go(n.evictSilent)
	return n, nil
}

// View returns the latest that this server knows.
func (n *Node) View() *View { return n.view.Load() }

// Owns reports whether a key is this server's in a view.
func (n *Node) Owns(v *View, key string) bool { return v.active && v.Owner(key).ID == n.Self.ID }

// Halt takes this server out of the cluster for the rest of its life, because the metadata has gone back.
// Epochs and IDs that it has given to clients could otherwise be given again. The cause is class RolledBack.
func (n *Node) Halt(cause error) {
	n.halt(cause)
	n.install(nil)
}

// Err returns why this server has halted, or nil.
func (n *Node) Err() error { return context.Cause(n.halted) }

func leaseName(id int32) string { return fmt.Sprint("node/", id) }

// activate takes the lease, and enters the view if this server understands its format.
func (n *Node) activate(ctx context.Context, preempt bool) (err error) {
	defer func() {
		n.rec.Add(metrics.Activations, 1, metrics.Labels{Protocol: n.Protocol, Class: outcome.ClassOf(err)})
	}()
	ctx, cancel := context.WithTimeout(ctx, 3*n.TTL+10*time.Second)
	defer cancel()
	lease, err := n.ns.Acquire(ctx, leaseName(n.Self.ID), coord.LeaseOptions{TTL: n.TTL, Preempt: preempt})
	if err != nil {
		return outcome.Wrap(outcome.ClassOf(err), err, "node %d did not get its lease, which another server with that ID may have", n.Self.ID)
	}
	self := n.Self
	self.Term = lease.Term()
	view, err := n.setMember(ctx, lease, n.Self.ID, &self)
	if err != nil {
		_ = lease.Release(ctx) // or it runs out
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	n.mu.Lock()
	n.lease = lease
	n.joinErr = nil
	n.mu.Unlock()
	n.install(view)
	return nil
}

// stayJoined joins again each time that the lease is lost, until Leave or until this server halts.
func (n *Node) stayJoined() {
	stopObserving := n.rec.Observe(n.observe)
	defer stopObserving()
	stopExamining := n.rec.Examine(n.examine)
	defer stopExamining()
	for {
		select {
		case <-n.lease.Lost():
		case <-n.halted.Done():
		case <-n.ctx.Done():
			return
		}
		cause := n.deactivate()
		if !n.rejoin(cause) {
			return
		}
	}
}

// deactivate gives up this server's keys and its lease, and returns why it is out of the cluster.
func (n *Node) deactivate() error {
	lost := outcome.New(outcome.Fenced, "its lease was lost")
	n.mu.Lock()
	lease := n.lease
	n.lease = nil
	n.joinErr = lost
	n.mu.Unlock()
	n.install(nil)
	if err := lease.Release(n.ctx); outcome.ClassOf(err) == outcome.RolledBack {
		return err
	}
	return lost
}

// rejoin tries to activate this server until that succeeds, and reports false if Leave comes first. err is why the server is out.
func (n *Node) rejoin(err error) bool {
	for err != nil {
		if outcome.ClassOf(err) == outcome.RolledBack {
			n.Halt(err)
		}
		if n.Err() != nil {
			<-n.ctx.Done() // the caller reports the halt in diagnoses until it returns
			return false
		}
		n.mu.Lock()
		n.joinErr = err
		n.mu.Unlock()
		if !wait.Sleep(n.ctx, n.TTL/10) {
			return false
		}
		err = n.activate(n.ctx, false)
	}
	return true
}

// Leave hands this server's keys to the others at once.
func (n *Node) Leave() {
	n.cancel()
	n.wg.Wait()
	if n.lease != nil {
		n.remove(n.lease, n.Self.ID)
	}
}
