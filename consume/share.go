package consume

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/stream"
)

// Consumers that share streams are the members of a group. Each has a lease, and a record of the same name.
// All read the records, and divide the streams by rendezvous hashing, so a change of members moves few.
// A member whose lease has run out is removed by whoever can take that lease.
//
// That only divides the work. If two members disagree, it is the cursor's owner that decides whose commits count.

const groupNamespace = "headwater/consume"

// group is one consumer's membership. One goroutine uses it at a time.
type group struct {
	c  *Consumer
	ns *coord.Namespace
	// prefix begins the name of each of the group's leases and records.
	prefix string
	// self is this member's name, and lease its own. They are unset until it has joined.
	self  string
	lease *coord.Lease
	// members have been the same since changed.
	members []string
	changed time.Time
	// evicting has the names of the members whose leases are being waited for.
	evicting sync.Map
}

// scopeOf returns the scope of a list of streams, in whatever order. No prefix of a stream's name is like it.
func scopeOf(streams []*headwater.Stream) string {
	ids := make([]stream.ID, len(streams))
	for i, s := range streams {
		ids[i] = s.ID()
	}
	slices.Sort(ids)
	return fmt.Sprintf("\xff%d", ids)
}

// newGroup returns a membership of those consumers that have the same name and scope. A member
// that had other streams than the rest would be given some that it does not read.
func newGroup(c *Consumer, scope string) *group {
	id := sha256.Sum256(fmt.Appendf(nil, "%q %q", c.name, scope))
	return &group{c: c, ns: c.store.Namespace(groupNamespace), prefix: fmt.Sprintf("%x/", id[:16])}
}

// refresh reads the members. It first joins, if this consumer is not one or may no longer be.
func (g *group) refresh(ctx context.Context) error {
	if g.lease != nil && (isClosed(g.lease.Lost()) || (g.members != nil && !slices.Contains(g.members, g.self))) {
		g.leave(ctx)
	}
	if g.lease == nil {
		if err := g.join(ctx); err != nil {
			return err
		}
	}
	members := []string{}
	for record, err := range g.ns.Scan(ctx, g.prefix) {
		if err != nil {
			return err
		}
		members = append(members, record.Key)
		if record.Key != g.self {
			g.evictIfSilent(ctx, record)
		}
	}
	if !slices.Equal(members, g.members) {
		g.members, g.changed = members, time.Now()
	}
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// join takes a new name each time, so that nothing which was sent under an old one can matter.
func (g *group) join(ctx context.Context) (err error) {
	g.self, g.members = g.prefix+rand.Text(), nil
	g.lease, err = g.ns.Acquire(ctx, g.self, coord.LeaseOptions{TTL: g.c.opts.ShareTTL})
	if err != nil {
		return err
	}
	_, err = g.ns.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: coord.Record{Key: g.self}}}, Lease: g.lease})
	if err != nil {
		g.leave(ctx)
	}
	return err
}

// leave gives up the membership. Whatever it fails to remove, another member does.
func (g *group) leave(ctx context.Context) {
	if g.lease == nil {
		return
	}
	if record, err := g.ns.Get(ctx, g.self); err == nil && record.Exists() {
		_, _ = g.ns.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: record, Delete: true}}})
	}
	_ = g.lease.Release(ctx)
	g.lease = nil
}

// evictIfSilent removes a member in the background, if it looks dead. Clocks may differ, so the proof is that its lease can be taken.
func (g *group) evictIfSilent(ctx context.Context, member coord.Record) {
	if holder, err := g.ns.Holder(ctx, member.Key); err != nil || holder.Live {
		return
	}
	if _, already := g.evicting.LoadOrStore(member.Key, true); already {
		return
	}
	g.c.background.Go(func() {
		defer g.evicting.Delete(member.Key)
		lease, err := g.ns.Acquire(g.c.reads, member.Key, coord.LeaseOptions{TTL: g.c.opts.ShareTTL})
		if err != nil {
			return // the next look tries again
		}
		ctx, cancel := context.WithTimeout(g.c.reads, callTimeout)
		defer cancel()
		_, _ = g.ns.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: member, Delete: true}}}) // likewise
		_ = lease.Release(ctx)
	})
}

// isSettled reports whether the other members have had some time to give up what is no longer theirs.
func (g *group) isSettled(after time.Duration) bool {
	return len(g.members) == 1 || time.Since(g.changed) >= after
}

// owns reports whether a stream falls to this member.
func (g *group) owns(id stream.ID) bool {
	var owner string
	var highest uint64
	var buffer [128]byte
	for _, member := range g.members {
		if score := xxhash.Sum64(binary.BigEndian.AppendUint64(append(buffer[:0], member...), uint64(id))); score >= highest {
			owner, highest = member, score
		}
	}
	return owner == g.self
}
