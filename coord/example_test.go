package coord_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
)

// A record changes only from what was read, and here only under a lease that is still held.
func Example() {
	ctx := context.Background()
	store, err := headwater.New(ctx, memory.New(), headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	ns := store.Namespace("broker")
	lease, err := ns.Acquire(ctx, "controller", coord.LeaseOptions{Value: []byte("node-1")})
	if err != nil {
		log.Fatal(err)
	}

	old, err := ns.Get(ctx, "orders/leader")
	if err != nil {
		log.Fatal(err)
	}
	_, err = ns.Commit(ctx, coord.Txn{Lease: lease, Changes: []coord.Change{{Old: old, Value: []byte("node-2")}}})
	fmt.Println("from what was read:", outcome.Of(err))
	_, err = ns.Commit(ctx, coord.Txn{Lease: lease, Changes: []coord.Change{{Old: old, Value: []byte("node-3")}}})
	fmt.Println("from that again:", outcome.ClassOf(err))

	if err := lease.Release(ctx); err != nil {
		log.Fatal(err)
	}
	next, err := ns.Acquire(ctx, "controller", coord.LeaseOptions{Value: []byte("node-2")})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("terms:", lease.Term(), next.Term())
	// Output:
	// from what was read: known_committed
	// from that again: conflict
	// terms: 1 2
}
