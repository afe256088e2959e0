package golden

import (
	"archive/zip"
	"bytes"
	"context"
	"io/fs"
	"strings"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// inBucket has the objects of a store that is wholly in a bucket, each under its key. Its log has a floor, a
// fence beneath that, frames on both sides of it, a sweep, and a writer that has closed beside one that has not.
const inBucket = "testdata/bucket/log-1.zip"

func openLog(t *testing.T, bucket provider.Objects) (*host, *bucketlog.Provider) {
	log := check.Must(bucketlog.Open(t.Context(), bucket, bucketlog.Options{}))(t)
	t.Cleanup(func() { log.Close(context.Background()) })
	store := check.Must(headwater.New(t.Context(), log.Set(), manual()))(t)
	t.Cleanup(func() { _ = store.Close(context.Background()) })
	return &host{t, t.Context(), store}, log
}

func (h *host) appendTo(name string, values ...string) {
	s := check.Must(h.store.OpenOrCreate(h.ctx, name, stream.Config{}))(h)
	for _, value := range values {
		check.Must(s.Append(h.ctx, stream.Entry{Value: []byte(value)}))(h)
	}
}

func TestWriteAStoreInABucket(t *testing.T) {
	if *target == "" {
		t.Skip("it needs -write")
	}
	var archive bytes.Buffer
	at(t, written, func(t *testing.T) {
		bucket := memory.New().Objects
		first, _ := openLog(t, bucket)
		first.appendTo("a", "0", "1")
		second, log := openLog(t, bucket)
		second.appendTo("b", "0")
		check.OK(t, log.Set().Meta.Info().Shrink(t.Context()))
		check.Must(second.store.Materialize(t.Context(), materialize.PassOptions{NoGrace: true}))(t)
		second.appendTo("b", "1", strings.Repeat("x", 5000))
		check.OK(t, second.store.Close(t.Context()))
		log.Close(t.Context())

		z := zip.NewWriter(&archive)
		objects, _, err := bucket.List(t.Context(), "", "", 1000)
		check.OK(t, err)
		for _, object := range objects {
			data := make([]byte, object.Size)
			check.OK(t, bucket.Read(t.Context(), object.Key, 0, data))
			check.Must(check.Must(z.Create(object.Key))(t).Write(data))(t)
		}
		check.OK(t, z.Close())
	})
	saveArchive(t, &archive)
}

func TestAStoreInABucketIsReadWhole(t *testing.T) {
	archive := check.Must(zip.OpenReader(inBucket))(t)
	defer func() { check.OK(t, archive.Close()) }()
	at(t, written, func(t *testing.T) {
		bucket := memory.New().Objects
		for _, file := range archive.File {
			check.OK(t, bucket.Put(t.Context(), file.Name, provider.Body(check.Must(fs.ReadFile(archive, file.Name))(t))))
		}
		h, log := openLog(t, bucket)
		check.Equal(t, h.entries("a", stream.Committed), []string{"0 '0'", "1 '1'"})
		check.Equal(t, h.entries("b", stream.Committed), []string{"0 '0'", "1 '1'", "2 x*5000"})
		check.Must(h.store.Verify(t.Context(), read.VerifyOptions{}))(t)

		h.appendTo("b", "3")
		check.OK(t, log.Set().Meta.Info().Shrink(t.Context()))
		next, _ := openLog(t, bucket)
		check.Equal(t, next.entries("b", stream.Committed), []string{"0 '0'", "1 '1'", "2 x*5000", "3 '3'"})
	})
}
