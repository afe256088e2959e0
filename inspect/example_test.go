package inspect_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/inspect"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func Example() {
	ctx := context.Background()
	store, err := headwater.New(ctx, memory.New(), headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	for _, name := range []string{"eu/Orders", "eu/refunds", "us/orders"} {
		if _, err := store.Create(ctx, name, stream.Config{}); err != nil {
			log.Fatal(err)
		}
	}

	page, err := store.Inspect().Search(ctx, inspect.SearchRequest{Contains: "order"})
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range page.Streams {
		fmt.Println(s.Name)
	}
	// Output:
	// eu/Orders
	// us/orders
}
