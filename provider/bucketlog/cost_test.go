package bucketlog_test

import (
	"context"
	"flag"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// These are S3 Standard's prices for one request in us-east-1, in dollars.
const putPrice, getPrice = 0.005 / 1000, 0.0004 / 1000

const month = 730 * time.Hour

// bill returns what a process's requests would cost in a month, at the rate at which it makes them while do runs.
func (p *process) bill(do func()) float64 {
	began := time.Now()
	putsBefore, getsBefore := p.requests()
	do()
	puts, gets := p.requests()
	return (float64(puts-putsBefore)*putPrice + float64(gets-getsBefore)*getPrice) * float64(month) / float64(time.Since(began))
}

// offer appends to some streams in turn, at a steady rate, and returns the median latency.
func offer(t testing.TB, streams []*headwater.Stream, rate int, length time.Duration, value []byte) time.Duration {
	latencies := make([]time.Duration, rate*int(length/time.Second))
	var wg sync.WaitGroup
	began := time.Now()
	for n := range latencies {
		due := began.Add(time.Duration(n) * time.Second / time.Duration(rate))
		time.Sleep(time.Until(due))
		wg.Go(func() {
			if _, err := streams[n%len(streams)].Append(t.Context(), stream.Entry{Value: value}); err != nil {
				t.Error(err)
			}
			latencies[n] = time.Since(due)
		})
	}
	wg.Wait()
	slices.Sort(latencies)
	return latencies[len(latencies)/2]
}

// load is a store's work, on fake time. limit is the most that it may cost in a month.
type load struct {
	streams, rate    int
	linger, interval time.Duration
	profile          stream.Profile
	limit            float64
}

// length is long enough for merges to count, if the whole table is asked for.
func (l load) length() time.Duration {
	if *costTable {
		return 3 * time.Hour / time.Duration(l.rate)
	}
	return 30 * time.Minute / time.Duration(l.rate)
}

func (l load) run(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		p := start(t, bucket)
		p.beneath.Inject(delayed)
		opts := headwater.Options{Append: wal.Options{Linger: l.linger}, Materialize: materialize.Options{Interval: l.interval}}
		streams := createStreams(t, p.store(opts), l.streams, stream.Config{Profile: l.profile})
		time.Sleep(30 * time.Minute)
		var median time.Duration
		cost := p.bill(func() {
			if l.rate == 0 {
				time.Sleep(2 * time.Hour)
			} else {
				median = offer(t, streams, l.rate, max(l.length(), 5*time.Minute), []byte("v"))
			}
		})
		t.Logf("%+v: $%.2f a month, median latency %v", l, cost, median)
		check.True(t, cost < l.limit)
	})
}

func TestAQuietStoreIsCheap(t *testing.T) {
	load{streams: 1, limit: 1}.run(t)
	load{streams: 600, limit: 1}.run(t)
	load{streams: 1, rate: 1, limit: 35}.run(t)
}

var costTable = flag.Bool("cost-table", false, "work out every row of the manual's table of costs")

func TestTheTableOfCosts(t *testing.T) {
	loads := []load{{streams: 10, rate: 100, linger: time.Second, limit: 50}}
	if *costTable {
		loads = append(loads,
			load{streams: 10_000, limit: 1},
			load{streams: 10, rate: 1, limit: 35},
			load{streams: 10_000, rate: 1, limit: 55},
			load{streams: 10_000, rate: 1, interval: 5 * time.Minute, limit: 35},
			load{streams: 10, rate: 100, limit: 330},
			load{streams: 10, rate: 100, linger: 250 * time.Millisecond, limit: 100},
			load{streams: 10, rate: 100, profile: stream.ObjectAsync, limit: 700})
	}
	for _, l := range loads {
		l.run(t)
	}
}

func TestWhatWaitingCosts(t *testing.T) {
	inBubble(t, func(t *testing.T, bucket provider.Objects) {
		server, standby := start(t, bucket), start(t, bucket)
		server.beneath.Inject(delayed)
		standby.beneath.Inject(delayed)
		store := server.store(headwater.Options{})
		createStreams(t, store, 1, stream.Config{})
		time.Sleep(30 * time.Minute)
		waitOn := func(store *headwater.Store) func() {
			return func() {
				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
				defer cancel()
				for range check.Must(store.Open(ctx, "orders/0"))(t).Follow(ctx, 0) {
				}
			}
		}
		own := server.bill(waitOn(store))
		other := standby.bill(waitOn(standby.store(headwater.Options{Roles: headwater.RoleReader})))
		t.Logf("an idle store with a follower: $%.2f a month; a follower in another process: $%.2f", own, other)
		check.True(t, own < 1 && other < 2)
	})
}
