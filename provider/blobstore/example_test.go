package blobstore_test

import (
	"context"
	"fmt"
	"log"

	"gocloud.dev/blob"
	"gocloud.dev/blob/memblob"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/blobstore"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// A store keeps its objects under a prefix of a bucket.
func Example() {
	ctx := context.Background()
	bucket := blob.PrefixedBucket(memblob.OpenBucket(nil), "shop/") // or blob.OpenBucket, with a cloud's driver
	defer func() { _ = bucket.Close() }()
	objects, err := blobstore.New(ctx, bucket, blobstore.Options{})
	if err != nil {
		log.Fatal(err)
	}
	store, err := headwater.New(ctx, provider.Set{Meta: memory.New().Meta, Objects: objects}, headwater.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = store.Close(ctx) }()

	orders, err := store.Create(ctx, "orders", stream.Config{})
	if err != nil {
		log.Fatal(err)
	}
	res, err := orders.Append(ctx, stream.Entry{Value: []byte("placed")}) // with no ledgers, it waits for a PUT
	fmt.Println(res.Range, err)
	// Output: [0, 1) <nil>
}
