// Package bucketurl reads the URL of a bucket, whose parameters are partly its driver's and partly Headwater's.
package bucketurl

import (
	"cmp"
	"context"
	"net/url"
	"strconv"
	"strings"
	"time"

	"gocloud.dev/blob"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/blobstore"
)

// Bucket is a URL that has been read.
type Bucket struct {
	// Driver is the URL without Headwater's parameters.
	Driver  *url.URL
	Options blobstore.Options
	// MaxCatalogBytes is for a store that is wholly in the bucket, and 0 if it is not given.
	MaxCatalogBytes int64
}

// Parse reads a URL, which its errors call what. They do not repeat it, because it may hold a secret.
func Parse(what, address string) (b Bucket, err error) {
	u, err := url.Parse(strings.TrimSpace(address))
	switch {
	case err != nil || u.Host == "" || u.Scheme == "":
		return b, outcome.New(outcome.Invalid, "%s takes s3://BUCKET, gs://BUCKET or azblob://CONTAINER", what)
	case u.User != nil:
		return b, outcome.New(outcome.Invalid, "%s takes no credentials: give them as the cloud's SDK expects", what)
	case u.Path != "" && u.Path != "/":
		return b, outcome.New(outcome.Invalid, "%s takes no path: use ?prefix=NAME/ to share a bucket", what)
	}
	query := u.Query()
	take := func(name, unset string) string {
		defer query.Del(name)
		return cmp.Or(query.Get(name), unset)
	}
	b.Options.KeepsDeleted, err = strconv.ParseBool(take("keeps_deleted", "false"))
	if err != nil {
		return b, outcome.New(outcome.Invalid, "keeps_deleted in %s takes true or false", what)
	}
	b.Options.Timeout, err = time.ParseDuration(take("timeout", "0"))
	if err != nil || b.Options.Timeout < 0 {
		return b, outcome.New(outcome.Invalid, "timeout in %s takes a duration, such as 30s", what)
	}
	b.MaxCatalogBytes, err = strconv.ParseInt(take("max_catalog_bytes", "0"), 10, 64)
	if err != nil || b.MaxCatalogBytes < 0 {
		return b, outcome.New(outcome.Invalid, "max_catalog_bytes in %s takes a number of bytes", what)
	}
	// S3 has no checksum for a range, and the SDK would say so on standard error at every read. Blocks have their own.
	const s3Checksums = "response_checksum_validation"
	if u.Scheme == "s3" && !query.Has(s3Checksums) {
		query.Set(s3Checksums, "when_required")
	}
	u.RawQuery = query.Encode()
	b.Driver = u
	return b, nil
}

// Open opens the bucket with the credentials that its cloud's SDK finds, and gives it to provide. Call done after its last use.
func (b *Bucket) Open(ctx context.Context, provide func(context.Context, *blob.Bucket, blobstore.Options) (provider.Objects, error)) (objects provider.Objects, done func(), err error) {
	bucket, err := blob.OpenBucket(ctx, b.Driver.String())
	if err != nil {
		return nil, nil, err
	}
	done = func() { _ = bucket.Close() } // every write has been answered by then
	objects, err = provide(ctx, bucket, b.Options)
	if err != nil {
		done()
		return nil, nil, err
	}
	return objects, done, nil
}
