package blobstore

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// checkTimeout is short because a diagnosis is wanted most when the bucket does not answer.
const checkTimeout = 2 * time.Second

// check reports a bucket that keeps what GC deletes.
func (o *objects) check(ctx context.Context) []*outcome.Error {
	if o.opts.KeepsDeleted || o.opts.Cloud.Retention == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	retention := o.opts.Cloud.Retention(ctx)
	if retention == "" {
		return nil
	}
	return []*outcome.Error{outcome.New(outcome.Unavailable,
		"the bucket keeps what GC deletes: %s. If that is intended, set KeepsDeleted, or add keeps_deleted=true to the bucket's URL", retention)}
}

// probe refuses a server that ignores the condition of a PUT, as older likes of S3 do. On one of
// those, two stores that are created at once would both take the bucket.
//
// The key is random, so that one probe's clean-up cannot make another's second PUT succeed.
func (o *objects) probe(ctx context.Context) error {
	key := "headwater.probe-" + strings.ToLower(rand.Text())
	defer o.removeProbe(ctx, key)
	if err := o.Put(ctx, key, provider.Body([]byte("first"))); err != nil {
		return err
	}
	err := o.Put(ctx, key, provider.Body([]byte("second")))
	if err == nil {
		return outcome.New(outcome.Unsupported, "the bucket's server lets a conditional PUT (If-None-Match) replace an object; use a version of it that refuses one")
	}
	if outcome.ClassOf(err) == outcome.Exists {
		return nil
	}
	return err
}

// removeProbe goes on for a moment after ctx has ended, because nothing else would ever delete the object.
func (o *objects) removeProbe(ctx context.Context, key string) {
	// Credentials that may not delete can still create a store. They leave these few bytes behind.
	if o.Delete(ctx, key) == nil || ctx.Err() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkTimeout)
	defer cancel()
	_ = o.Delete(ctx, key)
}
