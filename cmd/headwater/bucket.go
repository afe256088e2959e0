package main

import (
	"context"
	"strings"

	"gocloud.dev/blob"
	_ "gocloud.dev/blob/azureblob"
	_ "gocloud.dev/blob/gcsblob"
	_ "gocloud.dev/blob/s3blob"

	"github.com/headwater-log/headwater/internal/bucketurl"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/blobstore"
	"github.com/headwater-log/headwater/provider/blobstore/azurebucket"
	"github.com/headwater-log/headwater/provider/blobstore/gcsbucket"
	"github.com/headwater-log/headwater/provider/blobstore/s3bucket"
	"github.com/headwater-log/headwater/provider/bucketlog"
)

// clouds has the provider for each scheme of a bucket's URL.
var clouds = map[string]func(context.Context, *blob.Bucket, blobstore.Options) (provider.Objects, error){
	"s3": s3bucket.New, "gs": gcsbucket.New, "azblob": azurebucket.New,
}

// parseBucket reads the URL that a flag was given.
func parseBucket(flag, address string) (bucketurl.Bucket, error) {
	address = lowerScheme(address)
	if scheme, _, _ := strings.Cut(address, "://"); clouds[scheme] == nil {
		return bucketurl.Bucket{}, outcome.New(outcome.Invalid, "%s takes s3://BUCKET, gs://BUCKET or azblob://CONTAINER", flag)
	}
	return bucketurl.Parse(flag, address)
}

func openBucket(ctx context.Context, address string) (objects provider.Objects, done func(), err error) {
	bucket, err := parseBucket("--objects", address)
	if err != nil {
		return nil, nil, err
	}
	return bucket.Open(ctx, clouds[bucket.Driver.Scheme])
}

// inBucket reports whether --store is a URL, and so names a store that is wholly in a bucket.
func (a *app) inBucket() bool { return strings.Contains(a.dir, "://") }

// inDirectory reports whether --store is a path.
func (a *app) inDirectory() bool { return a.dir != "" && !a.inBucket() }

// openBucketStore opens the providers of a store that is wholly in a bucket. Call done after an error too.
// With probeLate it writes nothing, so the credentials need only let it read.
func openBucketStore(ctx context.Context, flag, address string, probeLate bool) (set provider.Set, done func(), err error) {
	bucket, err := parseBucket(flag, address)
	if err != nil {
		return set, func() {}, err
	}
	objects, closeBucket, err := bucket.Open(ctx, clouds[bucket.Driver.Scheme])
	if err != nil {
		return set, func() {}, err
	}
	log, err := bucketlog.Open(ctx, objects, bucketlog.Options{MaxBytes: bucket.MaxCatalogBytes, ProbeLate: probeLate})
	if err != nil {
		return set, closeBucket, err
	}
	return log.Set(), func() {
		log.Close(context.WithoutCancel(ctx))
		closeBucket()
	}, nil
}
