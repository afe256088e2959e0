package blobstore_test

import (
	"errors"
	"testing"

	"gocloud.dev/blob"
	"gocloud.dev/blob/fileblob"
	"gocloud.dev/blob/memblob"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/blobstore"
	"github.com/headwater-log/headwater/provider/providertest"
)

func TestConformance(t *testing.T) {
	for _, prefix := range []string{"", "tenant/"} {
		providertest.TestObjects(t, func(t *testing.T) provider.Objects {
			bucket := blob.PrefixedBucket(memblob.OpenBucket(nil), prefix)
			t.Cleanup(func() { _ = bucket.Close() })
			objects, err := blobstore.New(t.Context(), bucket, blobstore.Options{})
			if err != nil {
				t.Fatal(err)
			}
			return objects
		})
	}
}

func TestAFileBucketIsRefused(t *testing.T) {
	bucket, err := fileblob.OpenBucket(t.TempDir(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = bucket.Close() }()
	if _, err := blobstore.New(t.Context(), bucket, blobstore.Options{}); !errors.Is(err, outcome.Unsupported) {
		t.Fatal(err)
	}
}
