// Package blobstore implements [provider.Objects] on a bucket of gocloud.dev/blob:
// S3 and its likes, GCS, or Azure. The host imports the driver, opens the bucket,
// and closes it after the store.
//
// Two stores share a bucket through different prefixes (blob.PrefixedBucket). Give an
// S3 bucket a lifecycle rule for incomplete multipart uploads: a cancelled upload
// leaves its parts behind.
package blobstore

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Options configures [New]. It has no settings so far.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type
}

// New returns the provider for a bucket. It refuses one that is missing, which some
// servers would create at the first write, and one on the file system, whose driver
// neither flushes nor lists reliably: provider/local is for that.
func New(ctx context.Context, bucket *blob.Bucket, _ Options) (provider.Objects, error) {
	if bucket == nil {
		return nil, outcome.New(outcome.Invalid, "the bucket is nil")
	}
	if dir := os.FileInfo(nil); bucket.As(&dir) {
		return nil, outcome.New(outcome.Unsupported, "a file bucket is not durable; use a store directory")
	}
	if found, err := bucket.IsAccessible(ctx); err != nil {
		return nil, failure(err, "reaching the bucket")
	} else if !found {
		return nil, outcome.New(outcome.NotFound, "the bucket does not exist, or cannot be reached")
	}
	return objects{bucket}, nil
}

type objects struct{ bucket *blob.Bucket }

func (objects) Info() provider.Info { return provider.Info{Name: "blob", Shared: true} }

// failure classes a driver's error. NotFound here proves no absence: drivers also give
// it for a missing bucket, a 403, or a name that did not resolve. Engines read the
// store's marker before they believe it.
func failure(err error, doing string) *outcome.Error {
	class := outcome.ClassOf(err)
	if gcerrors.Code(err) == gcerrors.NotFound {
		class = outcome.NotFound
	}
	return outcome.Wrap(class, err, "%s", doing)
}

// unsure is failure for a write: once a request has left, no error shows that it will not land.
func unsure(err error, doing string) error {
	e := outcome.Restate(failure(err, doing), outcome.MayHaveCommitted)
	if e.Class == outcome.NotFound {
		e.Class = outcome.Unavailable
	}
	return e
}

// errBody marks a failure of the caller's reader.
var errBody = errors.New("the body could not be read whole")

// Put tries again after errors that the SDKs do not retry, such as S3's 409 for
// concurrent conditional writes. That is safe because a key has one possible content.
func (o objects) Put(ctx context.Context, key string, body *io.SectionReader) error {
	const tries = 3
	if err := ctx.Err(); err != nil {
		return failure(err, "writing an object")
	}
	for try := 1; ; try++ {
		err := o.upload(ctx, key, body)
		if gcerrors.Code(err) == gcerrors.FailedPrecondition {
			// The SDK's own retry may have lost to the first request, so the object may be ours.
			var same bool
			if same, err = o.holds(ctx, key, body); err == nil && !same {
				return outcome.New(outcome.Exists, "object %s holds other bytes", key)
			}
		}
		if err == nil {
			return nil
		} else if try == tries || errors.Is(err, errBody) {
			return unsure(err, "writing an object")
		}
		select {
		case <-time.After(time.Duration(try) * 20 * time.Millisecond):
		case <-ctx.Done():
			return unsure(errors.Join(ctx.Err(), err), "writing an object")
		}
	}
}

func (o objects) upload(ctx context.Context, key string, body *io.SectionReader) error {
	// Close publishes whatever was written unless the context is cancelled first.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	opts := &blob.WriterOptions{IfNotExist: true, ContentType: "application/octet-stream"}
	const maxParts = 9000 // S3 allows 10,000
	if part := body.Size() / maxParts; part > 8<<20 {
		opts.BufferSize = int(part)
	}
	w, err := o.bucket.NewWriter(ctx, key, opts)
	if err != nil {
		return err
	}
	buffer := make([]byte, min(body.Size(), 1<<20))
	for pos := int64(0); pos < body.Size() && err == nil; pos += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), body.Size()-pos)]
		if n, readErr := body.ReadAt(buffer, pos); n < len(buffer) {
			cancel()
			_ = w.Close() // it reports the cancellation
			return errors.Join(errBody, readErr)
		}
		_, err = w.Write(buffer)
	}
	if err == nil {
		return w.Close()
	}
	cancel()
	if closeErr := w.Close(); gcerrors.Code(closeErr) == gcerrors.FailedPrecondition {
		return closeErr
	}
	return err
}

// holds reports whether an object has exactly the bytes of body.
func (o objects) holds(ctx context.Context, key string, body *io.SectionReader) (bool, error) {
	r, err := o.bucket.NewReader(ctx, key, nil)
	if err != nil {
		return false, err
	}
	defer func() { _ = r.Close() }() // it was only read
	if r.Size() != body.Size() {
		return false, nil
	}
	stored, ours := make([]byte, 64<<10), make([]byte, 64<<10)
	for pos := int64(0); pos < body.Size(); pos += int64(len(stored)) {
		n := min(int64(len(stored)), body.Size()-pos)
		if _, err := io.ReadFull(r, stored[:n]); err != nil {
			return false, err
		} else if got, err := body.ReadAt(ours[:n], pos); int64(got) < n {
			return false, errors.Join(errBody, err)
		} else if !bytes.Equal(stored[:n], ours[:n]) {
			return false, nil
		}
	}
	return true, nil
}

func (o objects) Read(ctx context.Context, key string, off int64, p []byte) error {
	if len(p) == 0 || off < 0 { // some drivers turn an empty range into the rest of the object
		return outcome.New(outcome.Invalid, "%d bytes at %d is no range", len(p), off)
	}
	r, err := o.bucket.NewRangeReader(ctx, key, off, int64(len(p)), nil)
	if err == nil {
		_, err = io.ReadFull(r, p)
		err = errors.Join(err, r.Close())
	}
	if err == nil {
		return nil
	}
	// A range past the end is cut short by some drivers and an unclassed error from
	// others, and a broken connection is short too. Only the size tells them apart.
	if gcerrors.Code(err) != gcerrors.NotFound && ctx.Err() == nil {
		if stat, statErr := o.Stat(ctx, key); statErr == nil && off+int64(len(p)) > stat.Size {
			return outcome.New(outcome.OutOfRange, "%d bytes at %d of %d", len(p), off, stat.Size)
		}
	}
	return failure(err, "reading an object")
}

func (o objects) Stat(ctx context.Context, key string) (provider.Object, error) {
	attrs, err := o.bucket.Attributes(ctx, key)
	if err != nil {
		return provider.Object{}, failure(err, "looking at an object")
	}
	return provider.Object{Key: key, Size: attrs.Size, Modified: attrs.ModTime}, nil
}

func (o objects) Delete(ctx context.Context, key string) error {
	if err := o.bucket.Delete(ctx, key); err != nil && gcerrors.Code(err) != gcerrors.NotFound {
		return unsure(err, "deleting an object")
	}
	return nil
}

func (o objects) List(ctx context.Context, prefix, token string, limit int) ([]provider.Object, string, error) {
	from := []byte(token)
	if token == "" {
		from = blob.FirstPageToken
	}
	found, next, err := o.bucket.ListPage(ctx, from, limit, &blob.ListOptions{Prefix: prefix})
	if err != nil {
		return nil, "", failure(err, "listing objects")
	}
	page := make([]provider.Object, len(found))
	for i, object := range found {
		page[i] = provider.Object{Key: object.Key, Size: object.Size, Modified: object.ModTime}
	}
	return page, string(next), nil
}
