package catalog

import (
	"context"
	"time"
)

// Role is the background work that a lease's holder offers to do.
type Role uint8

const (
	Materializer Role = iota + 1
	Collector
)

// Share is one engine's part of the work of a role. It only saves work: two engines
// that disagree do something twice, or leave it for their next turn. The zero value has everything.
type Share struct {
	own    uint64
	others []uint64
}

// DividesWork reports whether processes share out their background work. On billed metadata
// they do not: it is meant for one, and the leases would cost more than all else that an idle store does.
func (c *Catalog) DividesWork() bool {
	info := c.Meta.Info()
	return info.Shared && !info.Billed
}

// Share divides a role among the lease own and the other live ones that have it. If the
// work is not divided, or the leases cannot be read, there are no others.
func (c *Catalog) Share(ctx context.Context, role Role, own uint64) Share {
	s := Share{own: own}
	if c.DividesWork() {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		leases, _ := c.Leases(ctx)
		for i := range leases {
			if l := &leases[i]; l.Role == role && l.ID() != own && l.Expires > c.Now() {
				s.others = append(s.others, l.ID())
			}
		}
	}
	return s
}

// Has reports whether a stream or root is assigned to this engine.
//
// The assignment is by rendezvous hashing. Each pair of an ID and an engine has a score, and
// the ID goes to the engine with the highest. Engines that see the same leases thus agree
// without talking, and one that comes or goes moves only its own part of the work.
func (s Share) Has(id uint64) bool {
	for _, other := range s.others {
		if rendezvousScore(id, other) > rendezvousScore(id, s.own) {
			return false
		}
	}
	return true
}

// rendezvousScore hashes an ID with an engine's lease. Processes of different versions
// divide the work among them, so it must not change.
func rendezvousScore(id, engine uint64) uint64 {
	x := (id ^ engine) * 0x9e3779b97f4a7c15
	return (x ^ x>>32) * 0xd6e8feb86659fd93
}
