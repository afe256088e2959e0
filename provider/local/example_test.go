package local_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/provider/local"
	"github.com/headwater-log/headwater/stream"
)

// A host opens the directory itself when it wants to wrap or replace a provider. Otherwise headwater.Open does that.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "headwater-")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	for range 2 { // the second time finds what the first has left
		p, err := local.Open(ctx, dir, local.Options{})
		if err != nil {
			log.Fatal(err)
		}
		store, err := headwater.New(ctx, p.Set(), headwater.Options{})
		if err != nil {
			log.Fatal(err)
		}
		orders, err := store.OpenOrCreate(ctx, "orders", stream.Config{})
		if err != nil {
			log.Fatal(err)
		}
		res, err := orders.Append(ctx, stream.Entry{Value: []byte("placed")})
		fmt.Println(res.Range, err)
		if err := errors.Join(store.Close(ctx), p.Close()); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// [0, 1) <nil>
	// [1, 2) <nil>
}
