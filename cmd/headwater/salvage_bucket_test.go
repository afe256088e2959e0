package main

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"sync/atomic"
	"testing"

	"gocloud.dev/blob"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/blobstore"
	"github.com/headwater-log/headwater/provider/faults"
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

func TestSalvageReportsAStoreThatItMayHaveMade(t *testing.T) {
	s, bucket := newShell(t), faults.Wrap(provider.Set{Objects: sharedBucket{memory.New().Objects}})
	useBucket(t, &interrupted{Objects: bucket.Objects, faulty: bucket})
	s.ok("a\n", "append", "s")
	out, errs, code := s.run("", "salvage", "mem://b")
	check.True(t, code != 0)
	s.matches(out, `s: \[0, 1\) certain\n`)
	s.matches(errs, "may be complete")

	bucket.Inject(func(faults.Call) faults.Fault { return faults.Fault{} })
	s.fails("", "not empty", "salvage", "mem://b")
}

// interrupted is a bucket that stores the write which completes a salvage, and from then on denies everything.
type interrupted struct {
	provider.Objects
	faulty *faults.Faulty
	named  atomic.Int64
}

func (b *interrupted) Put(ctx context.Context, key string, body *io.SectionReader) error {
	data, err := io.ReadAll(io.NewSectionReader(body, 0, body.Size()))
	if err := cmp.Or(err, b.Objects.Put(ctx, key, body)); err != nil {
		return err
	}
	// Only the first write and the last name the record of an unfinished restore.
	if !bytes.Contains(data, []byte("!an unfinished")) || b.named.Add(1) < 2 {
		return nil
	}
	b.faulty.Inject(func(faults.Call) faults.Fault { return faults.Fault{Kind: faults.Fail, Class: outcome.Denied} })
	return outcome.Restate(outcome.New(outcome.Unavailable, "the reply is lost"), outcome.MayHaveCommitted)
}
