// Package blobstore implements [provider.Objects] on a bucket of gocloud.dev/blob:
// S3 and its likes, GCS, or Azure. The host imports the driver, opens the bucket,
// and closes it after the store.
//
// This package links no cloud's SDK. Packages s3bucket, gcsbucket and azurebucket each have
// a New that adds what takes their SDK, so prefer the one for your cloud.
//
// Two stores share a bucket through different prefixes (blob.PrefixedBucket). Give an
// S3 bucket a lifecycle rule for incomplete multipart uploads: a cancelled upload
// leaves its parts behind.
package blobstore

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"gocloud.dev/blob"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Options configures [New]. The zero value works.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Timeout is how long a request may go unanswered, or a download take over its next 64 KiB.
	// An upload gets as long again for each MiB that may be on its way. A request that runs out of
	// time is sent again with twice as long, three times in all, and the call then fails as class Timeout.
	// The default is 10 seconds.
	Timeout time.Duration
	// KeepsDeleted says that the bucket's versioning or soft delete is intended, so it is not reported.
	KeepsDeleted bool
	// Cloud is set by packages s3bucket, gcsbucket and azurebucket.
	Cloud Cloud
}

// Cloud is the work that takes a cloud's own SDK. Either function may be nil.
type Cloud struct {
	// Retention says how the bucket keeps deleted objects, and what to do about it.
	// It returns "" if the bucket keeps none, or if that cannot be seen.
	Retention func(ctx context.Context) string
	// PrepareUpload may change the options of an upload.
	PrepareUpload func(*blob.WriterOptions)
}

const (
	defaultTimeout = 10 * time.Second
	// longestTimeout keeps the multiples of a Timeout from overflowing.
	longestTimeout = 24 * time.Hour
)

// New returns the provider for a bucket. It refuses one that is missing, which some
// servers would create at the first write, and one on the file system, whose driver
// neither flushes nor lists reliably: provider/local is for that. It writes nothing.
func New(ctx context.Context, bucket *blob.Bucket, opts Options) (provider.Objects, error) {
	if bucket == nil {
		return nil, outcome.New(outcome.Invalid, "the bucket is nil")
	}
	if opts.Timeout < 0 {
		return nil, outcome.New(outcome.Invalid, "the bucket's Timeout is negative")
	}
	if dir := os.FileInfo(nil); bucket.As(&dir) {
		return nil, outcome.New(outcome.Unsupported, "a file bucket is not durable; use a store directory")
	}
	opts.Timeout = min(cmp.Or(opts.Timeout, defaultTimeout), longestTimeout)
	o := &objects{bucket: bucket, opts: opts}
	_, _, err := o.List(ctx, "", "", 1)
	if outcome.ClassOf(err) == outcome.NotFound {
		return nil, outcome.New(outcome.NotFound, "the bucket does not exist, or cannot be reached")
	} else if err != nil {
		return nil, err
	}
	return o, nil
}

type objects struct {
	bucket  *blob.Bucket
	opts    Options
	suspect suspect
}

func (o *objects) Info() provider.Info {
	return provider.Info{Name: "blob", Shared: true, Check: o.check, Probe: o.probe}
}

func (o *objects) Read(ctx context.Context, key string, off int64, p []byte) error {
	if len(p) == 0 || off < 0 { // some drivers turn an empty range into the rest of the object
		return outcome.New(outcome.Invalid, "%d bytes at %d is no range", len(p), off)
	}
	err := o.request(ctx, func(w *watchdog) error {
		r, err := o.bucket.NewRangeReader(w.ctx, key, off, int64(len(p)), nil)
		if err != nil {
			return err
		}
		return errors.Join(download(w, r, p), r.Close())
	})
	if err == nil {
		return nil
	}
	// A range past the end is cut short by some drivers and an unclassed error from
	// others, and a broken connection is short too. Only the size tells them apart.
	if classOf(err) == outcome.Unavailable && ctx.Err() == nil {
		if stat, statErr := o.Stat(ctx, key); statErr == nil && off+int64(len(p)) > stat.Size {
			return outcome.New(outcome.OutOfRange, "%d bytes at %d of %d", len(p), off, stat.Size)
		}
	}
	if classOf(err) == outcome.NotFound && !lacksKey(err) {
		return outcome.Wrap(outcome.Unavailable, err, "reading an object")
	}
	return failure(err, "reading an object")
}

// downloadStep is how much of a download counts as progress. A trickle of single bytes does not.
const downloadStep = 64 << 10

// download fills p from r.
func download(w *watchdog, r io.Reader, p []byte) error {
	for len(p) > 0 {
		w.progress()
		n, err := io.ReadFull(r, p[:min(len(p), downloadStep)])
		if err != nil {
			return err
		}
		p = p[n:]
	}
	return nil
}

func (o *objects) Stat(ctx context.Context, key string) (provider.Object, error) {
	var attrs *blob.Attributes
	err := o.request(ctx, func(w *watchdog) (err error) {
		attrs, err = o.bucket.Attributes(w.ctx, key)
		return err
	})
	if err != nil {
		return provider.Object{}, failure(err, "looking at an object")
	}
	return provider.Object{Key: key, Size: attrs.Size, Modified: attrs.ModTime}, nil
}

func (o *objects) Delete(ctx context.Context, key string) error {
	err := o.request(ctx, func(w *watchdog) error { return o.bucket.Delete(w.ctx, key) })
	if err != nil && classOf(err) != outcome.NotFound {
		return unsure(err, "deleting an object")
	}
	return nil
}

func (o *objects) List(ctx context.Context, prefix, token string, limit int) ([]provider.Object, string, error) {
	from := []byte(token)
	if token == "" {
		from = blob.FirstPageToken
	}
	var found []*blob.ListObject
	var next []byte
	err := o.request(ctx, func(w *watchdog) (err error) {
		found, next, err = o.bucket.ListPage(w.ctx, from, limit, &blob.ListOptions{Prefix: prefix})
		return err
	})
	if err != nil {
		return nil, "", failure(err, "listing objects")
	}
	page := make([]provider.Object, len(found))
	for i, object := range found {
		page[i] = provider.Object{Key: object.Key, Size: object.Size, Modified: object.ModTime}
	}
	return page, string(next), nil
}
