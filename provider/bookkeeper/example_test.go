package bookkeeper_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/provider/bookkeeper"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// With ledgers on BookKeeper, an append to a shared store waits for a quorum of bookies, and not for a PUT.
func Example() {
	ctx := context.Background()
	ledgers, err := bookkeeper.New(ctx, bookkeeper.Options{ZooKeeper: []string{"127.0.0.1:2181"}, Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer ledgers.Close()

	set := memory.New() // in place of shared metadata and a bucket: see packages etcd and postgres
	set.Ledgers = ledgers
	store, err := headwater.New(ctx, set, headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()

	orders, err := store.OpenOrCreate(ctx, "orders", stream.Config{})
	if err != nil {
		log.Fatal(err)
	}
	res, err := orders.Append(ctx, stream.Entry{Value: []byte("placed")})
	fmt.Println(res.Range, err)
}
