package consume_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// An entry that fails comes again, and the later ones of its key wait for it.
func Example() {
	ctx := context.Background()
	store, err := headwater.New(ctx, memory.New(), headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	orders, err := store.Create(ctx, "orders", stream.Config{})
	if err != nil {
		log.Fatal(err)
	}
	key := []byte("17")
	if _, err := orders.Append(ctx, stream.Entry{Key: key, Value: []byte("placed")}, stream.Entry{Key: key, Value: []byte("paid")}); err != nil {
		log.Fatal(err)
	}
	// A consumer ends by itself only once its streams are sealed.
	if err := orders.Seal(ctx); err != nil {
		log.Fatal(err)
	}

	c, err := consume.Start(ctx, "billing", []*headwater.Stream{orders}, func(_ context.Context, d consume.Delivery) error {
		fmt.Printf("%s, attempt %d\n", d.Value, d.Attempt)
		if d.Offset == 0 && d.Attempt == 1 {
			return errors.New("the bank is away")
		}
		return nil
	}, consume.Options{Workers: 64})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = c.Close(ctx) }()
	if err := c.Wait(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// placed, attempt 1
	// placed, attempt 2
	// paid, attempt 1
}
