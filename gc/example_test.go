package gc_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// A collector needs only the providers, so it can run in a process of its own.
func Example() {
	ctx, set := context.Background(), memory.New()

	// Another process writes a stream, and deletes it.
	store, err := headwater.New(ctx, set, headwater.Options{Roles: headwater.RoleWriter})
	if err != nil {
		log.Fatal(err)
	}
	orders, err := store.Create(ctx, "orders", stream.Config{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := orders.Append(ctx, stream.Entry{Value: []byte("placed")}); err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(orders.Delete(ctx), store.Close(ctx)); err != nil {
		log.Fatal(err)
	}

	engine, err := gc.New(ctx, set, gc.Options{Manual: true}) // otherwise it also runs in the background
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = engine.Close(ctx) }()
	report, err := engine.Collect(ctx, gc.PassOptions{NoGrace: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("streams purged:", report.Purged)
	fmt.Println("ledgers left:", report.Inventory.Ledgers)
	// Output:
	// streams purged: 1
	// ledgers left: 0
}
