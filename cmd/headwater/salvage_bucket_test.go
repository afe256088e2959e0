package main

import (
	"context"
	"sync/atomic"
	"testing"

	"gocloud.dev/blob"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/blobstore"
	"github.com/headwater-log/headwater/provider/memory"
)

// probedBucket counts the probes, each of which writes to a real bucket.
type probedBucket struct {
	provider.Objects
	probes atomic.Int64
}

func (b *probedBucket) Info() provider.Info {
	return provider.Info{Name: "probed", Shared: true, Probe: func(context.Context) error {
		b.probes.Add(1)
		return nil
	}}
}

// useBucket makes every mem:// URL lead to a bucket. The test must not be parallel.
func useBucket(t *testing.T, bucket provider.Objects) {
	clouds["mem"] = func(context.Context, *blob.Bucket, blobstore.Options) (provider.Objects, error) { return bucket, nil }
	t.Cleanup(func() { delete(clouds, "mem") })
}

func TestSalvageProbesOnlyADestinationThatItAccepts(t *testing.T) {
	bucket := &probedBucket{Objects: memory.New().Objects}
	useBucket(t, bucket)
	s := newShell(t)
	s.ok("a\n", "append", "s")
	s.ok("", "salvage", "mem://b")
	check.True(t, bucket.probes.Swap(0) > 0)

	shell{t, "mem://b"}.fails("", "not empty", "salvage", "mem://b")
	check.Equal(t, bucket.probes.Load(), 0)
}
