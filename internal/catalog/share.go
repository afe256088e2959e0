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

// Share divides a role among the lease own and the other live ones that have it. If the
// metadata is not shared, or the leases cannot be read, there are no others.
func (c *Catalog) Share(ctx context.Context, role Role, own uint64) Share {
	s := Share{own: own}
	if c.Meta.Info().Shared {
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

// Has reports whether a stream or root falls to this engine: whether, of all the engines,
// it draws the highest lot for it. So one that comes or goes moves only its own part.
func (s Share) Has(id uint64) bool {
	lot := func(engine uint64) uint64 {
		x := (id ^ engine) * 0x9e3779b97f4a7c15
		return (x ^ x>>32) * 0xd6e8feb86659fd93
	}
	for _, other := range s.others {
		if lot(other) > lot(s.own) {
			return false
		}
	}
	return true
}
