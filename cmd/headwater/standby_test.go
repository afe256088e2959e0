package main

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gocloud.dev/blob"
	_ "gocloud.dev/blob/memblob"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/blobstore"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
)

type sharedBucket struct{ provider.Objects }

func (sharedBucket) Info() provider.Info { return provider.Info{Name: "shared", Shared: true} }

// turnTaker is a Kafka and Pulsar server on a store in a bucket, on fake time. Each of its requests takes 50 ms.
type turnTaker struct {
	*faults.Faulty
	// began says that it has had a turn, and serving is its store while it serves.
	began   atomic.Bool
	serving atomic.Pointer[headwater.Store]
	stop    func() error
}

func startTurnTaker(t *testing.T, bucket provider.Objects) *turnTaker {
	taker := &turnTaker{Faulty: faults.Wrap(provider.Set{Objects: bucket})}
	taker.meet(0)
	clouds["mem"] = func(context.Context, *blob.Bucket, blobstore.Options) (provider.Objects, error) {
		return taker.Objects, nil
	}
	defer delete(clouds, "mem")
	a, s := &app{stdout: io.Discard, stderr: io.Discard, dir: "mem://b"}, &serving{}
	serve := func(ctx context.Context, withStore storeOpener) error {
		taker.began.Store(true)
		return withStore(ctx, headwater.Options{}, func(store *headwater.Store) error {
			stop, err := s.start(ctx, store, map[string]net.Listener{"kafka": kafkatest.Listen(9092), "pulsar": kafkatest.Listen(6650)}, nil)
			if err == nil {
				taker.serving.Store(store)
				<-ctx.Done()
				taker.serving.Store(nil)
			}
			for _, end := range stop {
				err = cmp.Or(err, end(context.WithoutCancel(ctx)))
			}
			return err
		})
	}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- a.serveInTurn(ctx, s, slog.New(slog.DiscardHandler), serve) }()
	synctest.Wait()
	taker.stop = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	t.Cleanup(func() { check.OK(t, taker.stop()) })
	return taker
}

func (taker *turnTaker) meet(kind faults.Kind) {
	taker.Inject(func(faults.Call) faults.Fault { return faults.Fault{Kind: kind, Delay: 50 * time.Millisecond} })
}

// awaitTurn returns how long it takes the server to be serving.
func (taker *turnTaker) awaitTurn(t *testing.T) time.Duration {
	began := time.Now()
	for taker.serving.Load() == nil {
		check.True(t, time.Since(began) < 10*time.Minute, "it never serves")
		time.Sleep(10 * time.Millisecond)
	}
	return time.Since(began)
}

func TestServersInABucketTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := sharedBucket{memory.New().Objects}
		first := startTurnTaker(t, bucket)
		first.awaitTurn(t)
		second := startTurnTaker(t, bucket)
		time.Sleep(5 * time.Minute)
		puts, _ := second.Count(provider.ObjectPut)
		check.True(t, second.serving.Load() == nil && puts == 0, "a standby only reads")

		first.meet(faults.Fail)
		check.True(t, second.awaitTurn(t) < 11*time.Second)
		first.meet(0)
		time.Sleep(5 * time.Minute)
		check.True(t, first.serving.Load() == nil && second.serving.Load() != nil)

		check.OK(t, second.stop())
		check.True(t, first.awaitTurn(t) < 5*time.Second)
	})
}

func TestAServerOutlastsItsBucketsOutage(t *testing.T) {
	for _, after := range []time.Duration{0, 300 * time.Millisecond, time.Second, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			server := startTurnTaker(t, sharedBucket{memory.New().Objects})
			for !server.began.Load() {
				time.Sleep(10 * time.Millisecond)
			}
			time.Sleep(after)
			server.meet(faults.LoseRequest)
			time.Sleep(3 * time.Minute)
			check.True(t, server.serving.Load() == nil)
			server.meet(0)
			server.awaitTurn(t)
		})
	}
}

func TestAServerStopsCleanlyAtAnyMomentOfItsStart(t *testing.T) {
	for after := time.Duration(0); after < 4*time.Second; after += check.Stride * 45 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			server := startTurnTaker(t, sharedBucket{memory.New().Objects})
			time.Sleep(after)
			check.OK(t, server.stop(), after.String())
		})
	}
}

func TestWhatAServerCostsInABucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := sharedBucket{memory.New().Objects}
		server := startTurnTaker(t, bucket)
		server.awaitTurn(t)
		standby := startTurnTaker(t, bucket)
		time.Sleep(15 * time.Minute)
		spent := func(taker *turnTaker) (dollars float64) {
			const put, get = 0.005 / 1000, 0.0004 / 1000
			for op, price := range map[provider.Op]float64{
				provider.ObjectPut: put, provider.ObjectList: put, provider.ObjectRead: get, provider.ObjectStat: get, provider.ObjectDelete: get,
			} {
				calls, _ := taker.Count(op)
				dollars += price * float64(calls)
			}
			return dollars
		}
		ofServer, ofStandby := spent(server), spent(standby)
		time.Sleep(30 * time.Minute)
		const perMonth = 2 * 730
		ofServer, ofStandby = (spent(server)-ofServer)*perMonth, (spent(standby)-ofStandby)*perMonth
		t.Logf("a server: $%.2f a month; its standby: $%.2f", ofServer, ofStandby)
		check.True(t, ofServer < 12 && ofStandby < 10)
	})
}
