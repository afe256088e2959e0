package salvage_test

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/snapshot"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
)

// bucketStore is a store that is wholly in a bucket, and has not been closed. Its stream "s" has "a" in
// a generation, and "b", "c" and "d" in frames after the log's floor. The stream "gone" has been deleted.
type bucketStore struct {
	*testing.T
	bucket provider.Objects
	// frames are the keys of the objects that hold those three.
	frames []string
}

func newBucketStore(t *testing.T) *bucketStore {
	b := &bucketStore{T: t, bucket: memory.New().Objects}
	log := check.Must(bucketlog.Open(t.Context(), b.bucket, bucketlog.Options{}))(t)
	t.Cleanup(func() { log.Close(context.Background()) })
	n := (&storetest.World{TB: t, Set: log.Set()}).Open(small, func(o *headwater.Options) { o.SnapshotInterval = -1 })
	s, gone := n.Stream("s", stream.Config{}), n.Stream("gone", stream.Config{})
	s.Add("a")
	gone.Add("x")
	n.Retire()
	check.OK(t, n.Meta.Info().Shrink(t.Context()))
	check.OK(t, gone.Delete(t.Context()))
	for _, value := range []string{"b", "c", "d"} {
		s.Add(value)
		b.frames = append(b.frames, slices.Max(b.keys("/log/")))
	}
	n.Stream("empty", stream.Config{})
	n.Crash()
	return b
}

func (b *bucketStore) keys(text string) (keys []string) {
	page, _, err := b.bucket.List(b.Context(), "", "", 1000)
	check.OK(b, err)
	for _, object := range page {
		if strings.Contains(object.Key, text) {
			keys = append(keys, object.Key)
		}
	}
	return keys
}

func (b *bucketStore) remove(keys ...string) {
	for _, key := range keys {
		check.OK(b, b.bucket.Delete(b.Context(), key))
	}
}

func (b *bucketStore) flip(key string, pos int) {
	(&storetest.World{TB: b.T, Set: provider.Set{Objects: b.bucket}}).Flip(key, pos)
}

// salvage returns the values that come back of the stream that was "s", and its report.
func (b *bucketStore) salvage() ([]string, salvage.Report, salvage.Stream) {
	before, to := b.keys(""), memory.New()
	report := check.Must(salvage.Into(b.Context(), salvage.Source{Objects: b.bucket}, to, salvage.Options{}))(b)
	check.Equal(b, b.keys(""), before)
	n := (&storetest.World{TB: b.T, Set: to}).Open()
	n.MustVerify()
	s := slices.MaxFunc(report.Streams, func(a, b salvage.Stream) int { return cmp.Compare(a.Range.End, b.Range.End) })
	return open(n, s.Name).Values(), report, s
}

func TestABucketsLogIsSalvaged(t *testing.T) {
	all := []string{"a", "b", "c", "d"}
	for name, test := range map[string]func(b *bucketStore){
		"whole": func(b *bucketStore) {
			values, report, _ := b.salvage()
			check.Equal(b, values, all)
			check.Equal(b, names(report), []string{"empty", "s"})
			check.True(b, report.Whole() && report.Current)
		},
		"without its ID or the store's marker": func(b *bucketStore) {
			b.remove("headwater.log/id", "headwater.store")
			values, report, _ := b.salvage()
			check.Equal(b, values, all)
			check.True(b, report.Whole())
		},
		"with a hole": func(b *bucketStore) {
			b.remove(b.frames[1])
			values, report, s := b.salvage()
			check.Equal(b, values, []string{"a", "b", "d"})
			check.Equal(b, ranges(s.Lost), []stream.Range{storetest.Span(2, 3)})
			check.Equal(b, names(report), []string{"empty", "s"})
			check.False(b, report.Whole() || report.Current)
		},
		"with damaged changes": func(b *bucketStore) {
			b.flip(b.frames[1], 120)
			values, report, _ := b.salvage()
			check.Equal(b, values, all)
			check.False(b, report.Current)
		},
		"without its snapshot": func(b *bucketStore) {
			b.remove(b.keys("/snapshot/")...)
			values, report, _ := b.salvage()
			check.Equal(b, values, all)
			check.True(b, report.Deleted == 1 && !report.Whole())
		},
		"with a damaged floor": func(b *bucketStore) {
			b.flip(b.keys("/floor/")[0], 9)
			values, report, _ := b.salvage()
			check.Equal(b, values, all)
			check.True(b, report.Deleted == 1 && !report.Whole())
		},
		"without any of it": func(b *bucketStore) {
			b.remove(b.keys(bucketlog.Prefix)...)
			values, report, _ := b.salvage()
			check.Equal(b, len(values), 1)
			check.False(b, report.Whole())
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(newBucketStore(t)) }) })
	}
}

// A process that has been idle learns of the log's end only while it reads the catalog for its snapshot.
func TestASnapshotShowsThatABucketsLogHasLostItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBucketStore(t)
		openLog := func() provider.Set {
			log := check.Must(bucketlog.Open(t.Context(), b.bucket, bucketlog.Options{}))(t)
			t.Cleanup(func() { log.Close(context.Background()) })
			return log.Set()
		}
		idle := check.Must(catalog.Open(t.Context(), openLog()))(t)
		before := b.keys("/log/")
		n := (&storetest.World{TB: t, Set: openLog()}).Open(small, func(o *headwater.Options) { o.SnapshotInterval = -1 })
		n.Stream("s", stream.Config{}).Add("e")
		n.Crash()
		snapshot.First(t.Context(), idle)
		check.Equal(t, len(check.Must(snapshot.List(t.Context(), b.bucket))(t)), 1)
		b.remove(slices.DeleteFunc(b.keys("/log/"), func(key string) bool { return slices.Contains(before, key) })...)
		_, report, _ := b.salvage()
		check.False(t, report.Whole() || report.Current)
	})
}

func TestASnapshotShowsThatThereIsNoPolicyOnlyIfABucketsLogHasAllSince(t *testing.T) {
	for name, on := range map[string]bool{"it has all": false, "the policy is beneath its floor": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newBucketStore(t)
				log := check.Must(bucketlog.Open(t.Context(), b.bucket, bucketlog.Options{}))(t)
				t.Cleanup(func() { log.Close(context.Background()) })
				snapshot.First(t.Context(), check.Must(catalog.Open(t.Context(), log.Set()))(t))
				n := (&storetest.World{TB: t, Set: log.Set()}).Open(small, func(o *headwater.Options) { o.SnapshotInterval = -1 })
				if on {
					check.OK(t, access.Clear(t.Context(), n.Store))
					n.Stream("later", stream.Config{})
					check.OK(t, n.Meta.Info().Shrink(t.Context()))
				}
				n.Stream("s", stream.Config{}).Add("e")
				n.Crash()
				b.remove(b.keys("/snapshot/")...)

				n, _ = rescue(t, salvage.Source{Objects: b.bucket}, salvage.Options{})
				check.Equal(t, check.Must(access.Load(t.Context(), n.Store))(t), access.Policy{On: on})
			})
		})
	}
}
