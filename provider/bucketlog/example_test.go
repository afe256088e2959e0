package bucketlog_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// Two processes, one after the other, have nothing in common but a bucket.
func Example() {
	ctx := context.Background()
	bucket := memory.New().Objects // or one from package blobstore
	for range 2 {
		p, err := bucketlog.Open(ctx, bucket, bucketlog.Options{})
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
		result, err := orders.Append(ctx, stream.Entry{Value: []byte("an order")})
		fmt.Println(result.Range, err)
		_ = store.Close(ctx)
		p.Close(ctx)
	}
	// Output:
	// [0, 1) <nil>
	// [1, 2) <nil>
}
