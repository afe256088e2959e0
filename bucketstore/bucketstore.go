// Package bucketstore opens a store that needs a bucket and nothing else. Any machine that has the URL can open it,
// and finds all that was acknowledged. It is for one writing process, with standbys and any number of readers.
//
// Import the driver of your cloud, such as gocloud.dev/blob/s3blob: this package links no cloud's SDK.
// To bring a bucket that is open already, use package provider/bucketlog with headwater.New.
package bucketstore

import (
	"context"

	"gocloud.dev/blob"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/bucketurl"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/blobstore"
	"github.com/headwater-log/headwater/provider/bucketlog"
)

// Options configures [Open]. The zero value works.
type Options struct {
	// Store is the store's own options. Give a process that only reads the role headwater.RoleReader alone.
	Store headwater.Options
	// Provide makes the provider of the bucket. The default is [blobstore.New]. The New of package s3bucket, gcsbucket
	// or azurebucket also warns of versioning, and that of s3bucket keeps to request_checksum_calculation in the URL.
	Provide func(context.Context, *blob.Bucket, blobstore.Options) (provider.Objects, error)
}

// Open opens the store in the bucket at a URL, and creates it if the bucket holds none. The bucket must exist.
// Closing the store closes the bucket. ctx covers only the opening.
//
// The URL is the driver's, such as s3://logs?region=us-east-1&prefix=app/. It may also have the parameters timeout
// and keeps_deleted, which are those of [blobstore.Options], and max_catalog_bytes, which is [bucketlog.Options.MaxBytes].
func Open(ctx context.Context, url string, opts Options) (*headwater.Store, error) {
	bucket, err := bucketurl.Parse("the store's URL", url)
	if err != nil {
		return nil, err
	}
	if scheme := bucket.Driver.Scheme; !blob.DefaultURLMux().ValidBucketScheme(scheme) {
		return nil, outcome.New(outcome.Unsupported, "no driver is linked for %.20q: import its package from gocloud.dev/blob, such as s3blob, gcsblob or azureblob", scheme)
	}
	if opts.Provide == nil {
		opts.Provide = blobstore.New
	}
	// A driver may keep its context, to renew its credentials.
	objects, closeBucket, err := bucket.Open(context.WithoutCancel(ctx), func(_ context.Context, b *blob.Bucket, o blobstore.Options) (provider.Objects, error) {
		return opts.Provide(ctx, b, o)
	})
	if err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	log, err := bucketlog.Open(ctx, objects, bucketlog.Options{MaxBytes: bucket.MaxCatalogBytes, ProbeLate: opts.Store.Roles == headwater.RoleReader})
	if err != nil {
		closeBucket()
		return nil, err
	}
	closeAll := func(ctx context.Context) {
		log.Close(ctx)
		closeBucket()
	}
	store, err := headwater.New(ctx, log.Set(), opts.Store)
	if err == nil {
		err = store.AfterClose(closeAll)
	}
	if err != nil {
		closeAll(ctx)
		return nil, err
	}
	return store, nil
}
