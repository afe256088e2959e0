package bucketlog_test

import (
	"context"
	"fmt"
	"testing"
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
