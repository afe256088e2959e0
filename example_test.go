package headwater_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func Example() {
	ctx := context.Background()
	store, err := headwater.New(ctx, memory.New(), headwater.Options{}) // or headwater.Open(ctx, dir, ...)
	if err != nil {
		log.Fatal(err)
	}
	s, err := store.OpenOrCreate(ctx, "orders", stream.Config{})
	if err != nil {
		log.Fatal(err)
	}

	res, err := s.Append(ctx, stream.Entry{Key: []byte("17"), Value: []byte("placed")})
	if outcome.Of(err) == outcome.MayHaveCommitted {
		res, err = store.Settle(ctx, res.Attempt)
	}
	fmt.Println(res.Range, outcome.Of(err))

	for e, err := range s.Entries(ctx, 0) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d %s %s\n", e.Offset, e.Key, e.Value)
	}
	fmt.Println(store.Close(ctx))
	// Output:
	// [0, 1) known_committed
	// 0 17 placed
	// <nil>
}
