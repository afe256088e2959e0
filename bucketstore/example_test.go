package bucketstore_test

import (
	"context"
	"log"

	_ "gocloud.dev/blob/s3blob"

	"github.com/headwater-log/headwater/bucketstore"
	"github.com/headwater-log/headwater/stream"
)

func Example() {
	ctx := context.Background()
	store, err := bucketstore.Open(ctx, "s3://logs?region=us-east-1&prefix=app/", bucketstore.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()
	orders, err := store.OpenOrCreate(ctx, "orders", stream.Config{})
	if err == nil {
		_, err = orders.Append(ctx, stream.Entry{Value: []byte("an order")})
	}
	if err != nil {
		log.Print(err)
	}
}
