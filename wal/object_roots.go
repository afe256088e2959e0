package wal

import (
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/lease"
)

const (
	// Roots are reserved whenever fewer than reserveBelow are left. A batch is busyBatch if the
	// last one was used up within busyWithin, and otherwise quietBatch. Each root takes two of a transaction's operations.
	reserveBelow          = 4
	quietBatch, busyBatch = 12, 48
	busyWithin            = 10 * time.Second
	// unusedFor is how long the supply is kept while no root is taken. Keeping it means renewing the lease.
	unusedFor = time.Minute
)

// rootSupply has the names under which WAL objects are written. An object's root record must
// exist before its bytes do. Storing that record is a metadata write, so it is done ahead, off the path of appends.
type rootSupply struct {
	e *Engine
	// checkedAt is when the roots were last known to be ours. Only the pipe's own goroutine uses it.
	checkedAt time.Time
	// unused fires once the supply has not changed for unusedFor.
	unused *time.Timer

	mu       sync.Mutex
	reserved []catalog.Root
	// reserving is not nil while more are being reserved.
	reserving *reservation
	// reservedAt is when the last reservation began.
	reservedAt time.Time
}

// reservation is one try at reserving a batch. err is set before done is closed.
type reservation struct {
	done chan struct{}
	err  error
}

// take returns a reserved root, and waits for one if none is left.
func (s *rootSupply) take() (*catalog.Root, error) {
	for {
		root, coming := s.tryTake()
		if root != nil {
			return root, nil
		}
		<-coming.done
		if coming.err != nil {
			return nil, coming.err
		}
	}
}

// tryTake returns a root, or else the reservation to wait for.
func (s *rootSupply) tryTake() (*catalog.Root, *reservation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.reserved) < reserveBelow && s.reserving == nil {
		r := &reservation{done: make(chan struct{})}
		s.reserving = r
		n := quietBatch
		if time.Since(s.reservedAt) < busyWithin {
			n = busyBatch
		}
		s.reservedAt = time.Now()
		s.e.wg.Go(func() { s.reserve(r, n) })
	}
	if len(s.reserved) == 0 {
		return nil, s.reserving
	}
	root := &s.reserved[0]
	s.reserved = s.reserved[1:]
	s.unused.Reset(unusedFor)
	return root, nil
}

func (s *rootSupply) reserve(r *reservation, n int) {
	var roots []catalog.Root
	r.err = s.e.retry(func() (err error) {
		ctx, cancel := s.e.callContext()
		defer cancel()
		roots, err = s.e.lease.Reserve(ctx, catalog.Object, n)
		return err
	})
	s.mu.Lock()
	s.reserved = append(s.reserved, roots...)
	s.reserving = nil
	s.unused.Reset(unusedFor)
	s.mu.Unlock()
	close(r.done)
}

// checkIfStale drops the reserved roots if GC has taken any, as it may while the lease
// lapses. An object that is written under a name which GC has forgotten would be an orphan.
func (s *rootSupply) checkIfStale() {
	if time.Since(s.checkedAt) <= lease.TTL {
		return
	}
	s.checkedAt = time.Now()
	s.mu.Lock()
	roots := slices.Clone(s.reserved)
	s.mu.Unlock()
	if len(roots) == 0 {
		return
	}
	if lost, err := s.e.anyLost(roots...); lost || err != nil {
		s.drop()
	}
}

// giveBack empties the supply, so that an idle engine has no lease to renew. The next append waits for a reservation.
func (s *rootSupply) giveBack() {
	s.mu.Lock()
	roots := s.reserved
	s.reserved = nil
	s.mu.Unlock()
	s.e.wg.Go(func() {
		ctx, cancel := s.e.callContext()
		defer cancel()
		s.e.lease.Unreserve(ctx, roots)
	})
}

// drop releases all the reserved roots.
func (s *rootSupply) drop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, root := range s.reserved {
		s.e.lease.Release(root.ID())
	}
	s.reserved = nil
}
