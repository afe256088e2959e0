package bucketlog_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func open(t testing.TB, objects provider.Objects, opts bucketlog.Options) *bucketlog.Provider {
	p := check.Must(bucketlog.Open(t.Context(), objects, opts))(t)
	t.Cleanup(func() { p.Close(context.Background()) })
	return p
}

// sharedBucket is one that other machines could reach.
type sharedBucket struct{ provider.Objects }

func (sharedBucket) Info() provider.Info { return provider.Info{Name: "shared", Shared: true} }

func newBucket() provider.Objects { return sharedBucket{memory.New().Objects} }

// process is one user of a bucket, with faults of its own beneath its log.
type process struct {
	provider.Set
	t       testing.TB
	log     *bucketlog.Provider
	beneath *faults.Faulty
}

func start(t testing.TB, bucket provider.Objects) *process {
	beneath := faults.Wrap(provider.Set{Objects: bucket})
	log := open(t, beneath.Objects, bucketlog.Options{})
	return &process{Set: log.Set(), t: t, log: log, beneath: beneath}
}

const requestTime = 50 * time.Millisecond

func delayed(faults.Call) faults.Fault { return faults.Fault{Delay: requestTime} }

func (p *process) store(opts headwater.Options) *headwater.Store {
	store := check.Must(headwater.New(p.t.Context(), p.Set, opts))(p.t)
	p.t.Cleanup(func() { _ = store.Close(context.Background()) })
	return store
}

// requests returns how many the process has made that S3 charges as a PUT, and as a GET. The S3 driver sends a HEAD before each DELETE.
func (p *process) requests() (puts, gets int64) {
	n := p.Meta.Info().Requests()
	return n[provider.ObjectPut] + n[provider.ObjectList], n[provider.ObjectRead] + n[provider.ObjectStat] + n[provider.ObjectDelete]
}

// createStreams creates some, each with one entry.
func createStreams(t testing.TB, store *headwater.Store, n int, config stream.Config) []*headwater.Stream {
	streams := make([]*headwater.Stream, n)
	var group errgroup.Group
	group.SetLimit(5000)
	for i := range streams {
		group.Go(func() (err error) {
			streams[i], err = store.Create(t.Context(), fmt.Sprint("orders/", i), config)
			if err == nil {
				_, err = streams[i].Append(t.Context(), stream.Entry{Value: []byte("first")})
			}
			return err
		})
	}
	check.OK(t, group.Wait())
	return streams
}

// inBubble runs a test on fake time, with an empty bucket.
func inBubble(t *testing.T, test func(t *testing.T, bucket provider.Objects)) {
	synctest.Test(t, func(t *testing.T) { test(t, newBucket()) })
}

// swap changes a key from one value to another. "" is absence.
func (p *process) swap(key, from, to string) error {
	kv := func(value string) []provider.KV {
		if value == "" {
			return []provider.KV{{Key: key}}
		}
		return []provider.KV{{Key: key, Value: []byte(value)}}
	}
	return p.Meta.Commit(p.t.Context(), []provider.Txn{{If: kv(from), Then: kv(to)}})[0]
}

func (p *process) get(key string) string {
	p.t.Helper()
	return string(check.Must(p.Meta.Get(p.t.Context(), key))(p.t)[0])
}

// count raises the key "n", which is absent at first, from one number to another, with one object for each step.
func (p *process) count(from, to int) {
	p.t.Helper()
	text := func(n int) string { return strings.TrimPrefix(fmt.Sprint(n), "0") }
	for n := from; n < to; n++ {
		check.OK(p.t, p.swap("n", text(n), text(n+1)))
	}
}

func (p *process) trim() {
	p.t.Helper()
	check.OK(p.t, p.Meta.Info().Shrink(p.t.Context()))
}

// once has the next request of a kind, for a key that has some text, go wrong. during runs while that request waits.
func (p *process) once(op provider.Op, text string, fault faults.Fault, during func()) {
	var done atomic.Bool
	p.beneath.Inject(func(c faults.Call) faults.Fault {
		if c.Op != op || !strings.Contains(c.Key, text) || done.Swap(true) {
			return faults.Fault{}
		}
		if during != nil {
			during()
		}
		return fault
	})
}

// failFloors has each trim fail once it has stored its snapshot.
func (p *process) failFloors() {
	p.beneath.Inject(func(c faults.Call) faults.Fault {
		if c.Op == provider.ObjectPut && strings.Contains(c.Key, "/floor/") {
			return faults.Fault{Kind: faults.Fail}
		}
		return faults.Fault{}
	})
}

// keysIn returns in order the keys that have some text.
func keysIn(t testing.TB, bucket provider.Objects, text string) (keys []string) {
	page, _, err := bucket.List(t.Context(), "", "", 1<<30)
	check.OK(t, err)
	for _, object := range page {
		if strings.Contains(object.Key, text) {
			keys = append(keys, object.Key)
		}
	}
	return keys
}

func contents(t testing.TB, bucket provider.Objects, key string) []byte {
	data := make([]byte, check.Must(bucket.Stat(t.Context(), key))(t).Size)
	check.OK(t, bucket.Read(t.Context(), key, 0, data))
	return data
}

func replace(t testing.TB, bucket provider.Objects, key string, data []byte) {
	check.OK(t, bucket.Delete(t.Context(), key))
	check.OK(t, bucket.Put(t.Context(), key, provider.Body(data)))
}

// remember returns a function that puts the bucket back to its present state.
func remember(t testing.TB, bucket provider.Objects) (putBack func()) {
	earlier := map[string][]byte{}
	for _, key := range keysIn(t, bucket, "") {
		earlier[key] = contents(t, bucket, key)
	}
	return func() {
		for _, key := range keysIn(t, bucket, "") {
			check.OK(t, bucket.Delete(t.Context(), key))
		}
		for key, data := range earlier {
			replace(t, bucket, key, data)
		}
	}
}
