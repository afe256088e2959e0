package read_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// A reader needs only the providers and a stream's ID, so it can run in a process of its own.
func Example() {
	ctx, set := context.Background(), memory.New()

	// Another process writes the stream.
	store, err := headwater.New(ctx, set, headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	orders, err := store.Create(ctx, "orders", stream.Config{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := orders.Append(ctx, stream.Entry{Value: []byte("placed")}, stream.Entry{Value: []byte("paid")}); err != nil {
		log.Fatal(err)
	}

	engine, err := read.New(ctx, set, read.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = engine.Close(ctx) }()
	res, err := engine.Read(ctx, orders.ID(), stream.ReadRequest{From: stream.Oldest})
	if err != nil {
		log.Fatal(err)
	}
	for _, e := range res.Entries {
		fmt.Println(e.Offset, string(e.Value))
	}
	_, err = engine.Read(ctx, orders.ID(), stream.ReadRequest{From: res.Next})
	fmt.Println(outcome.ClassOf(err))
	// Output:
	// 0 placed
	// 1 paid
	// end_of_stream
}
