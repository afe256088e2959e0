package bucketstore_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"gocloud.dev/blob"
	_ "gocloud.dev/blob/memblob"

	"github.com/headwater-log/headwater/bucketstore"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/blobstore"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// kept returns options for a bucket that outlasts its driver, and the drivers that have been opened.
func kept() (bucketstore.Options, *[]*blob.Bucket) {
	objects, drivers := memory.New().Objects, new([]*blob.Bucket)
	return bucketstore.Options{Provide: func(_ context.Context, driver *blob.Bucket, _ blobstore.Options) (provider.Objects, error) {
		*drivers = append(*drivers, driver)
		return objects, nil
	}}, drivers
}

func TestAStoreIsFoundAgainAndClosesItsBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which fails if a goroutine is left
		opts, drivers := kept()
		opts.Store.MustExist = true
		check.Refused(t, check.ErrOf(bucketstore.Open(t.Context(), "mem://b", opts)), outcome.NotFound)
		opts.Store.MustExist = false
		for want := range stream.Offset(2) {
			store := check.Must(bucketstore.Open(t.Context(), " MEM://b?timeout=1s", opts))(t)
			s := check.Must(store.OpenOrCreate(t.Context(), "s", stream.Config{}))(t)
			check.Equal(t, check.Must(s.Append(t.Context(), stream.Entry{}))(t).Range.Start, want)
			check.OK(t, store.Close(t.Context()))
		}
		for _, driver := range *drivers {
			check.True(t, driver.Close() != nil, "it has been closed")
		}
	})
}

func TestTheURLLimitsTheCatalog(t *testing.T) {
	store := check.Must(bucketstore.Open(t.Context(), "mem://b?max_catalog_bytes=2000", bucketstore.Options{}))(t)
	defer func() { check.OK(t, store.Close(t.Context())) }()
	var err error
	for i := 0; err == nil && i < 20; i++ {
		_, err = store.Create(t.Context(), fmt.Sprint(i), stream.Config{})
	}
	check.Refused(t, err, outcome.NoSpace)
}

func TestABadURLIsRefusedWithoutBeingRepeated(t *testing.T) {
	for url, class := range map[string]outcome.Class{
		"HUSH": outcome.Invalid, "mem://a:HUSH@b": outcome.Invalid, "mem://b/HUSH": outcome.Invalid,
		"mem://b?max_catalog_bytes=HUSH": outcome.Invalid, "gs://HUSH": outcome.Unsupported,
	} {
		_, err := bucketstore.Open(t.Context(), url, bucketstore.Options{})
		check.Refused(t, err, class, url)
		check.False(t, strings.Contains(err.Error(), "HUSH"), url)
	}
}
