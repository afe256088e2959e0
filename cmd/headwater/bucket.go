package main

import (
	"context"
	"net/url"

	"gocloud.dev/blob"
	_ "gocloud.dev/blob/azureblob"
	_ "gocloud.dev/blob/gcsblob"
	_ "gocloud.dev/blob/s3blob"

	"github.com/headwater-log/headwater/outcome"
)

// openBucket opens a bucket with the credentials that its cloud's SDK finds.
func openBucket(ctx context.Context, address string) (*blob.Bucket, error) {
	// These errors do not repeat the address, which may hold a secret.
	switch u, err := url.Parse(address); {
	case err != nil || (u.Scheme != "s3" && u.Scheme != "gs" && u.Scheme != "azblob") || u.Host == "":
		return nil, outcome.New(outcome.Invalid, "--objects takes s3://BUCKET, gs://BUCKET or azblob://CONTAINER")
	case u.User != nil:
		return nil, outcome.New(outcome.Invalid, "--objects takes no credentials: give them as the cloud's SDK expects")
	case u.Path != "" && u.Path != "/":
		return nil, outcome.New(outcome.Invalid, "--objects takes no path: use ?prefix=NAME/ to share a bucket")
	}
	return blob.OpenBucket(ctx, address)
}
