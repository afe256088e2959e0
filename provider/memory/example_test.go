package memory_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// Two stores on one set are as two processes on shared storage: the second takes a stream from the first.
func Example() {
	ctx, set := context.Background(), memory.New()
	var handles []*headwater.Stream
	for range 2 {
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
		handles = append(handles, orders)
	}

	_, err := handles[0].Append(ctx, stream.Entry{Value: []byte("late")})
	fmt.Println(outcome.ClassOf(err))
	// Output:
	// [0, 1) <nil>
	// [1, 2) <nil>
	// fenced
}
