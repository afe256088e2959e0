package stream_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// An entry takes as many offsets as its span, and a batch can insist on where it starts.
func Example() {
	ctx := context.Background()
	store, err := headwater.New(ctx, memory.New(), headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	orders, err := store.Create(ctx, "orders", stream.Config{Retention: stream.Retention{Age: 24 * time.Hour}})
	if err != nil {
		log.Fatal(err)
	}

	batch := stream.Batch{
		Entries:     []stream.Entry{{Value: []byte("three records"), Span: 3}, {Value: []byte("one")}},
		ExpectedEnd: new(stream.Offset(0)),
	}
	res, err := orders.AppendBatch(ctx, batch)
	fmt.Println(res.Range, err)
	_, err = orders.AppendBatch(ctx, batch)
	fmt.Println(outcome.ClassOf(err))

	for e, err := range orders.Entries(ctx, stream.Oldest) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(stream.Range{Start: e.Offset, End: e.End()}, string(e.Value))
	}
	// Output:
	// [0, 4) <nil>
	// offset_conflict
	// [0, 3) three records
	// [3, 4) one
}
