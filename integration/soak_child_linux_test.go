//go:build soak

package integration

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/scrub"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

const (
	shopEnv = "HEADWATER_TEST_SHOP"

	// A shop commits shopBatch orders at each tick. Their keys go round.
	shopTick  = 200 * time.Millisecond
	shopBatch = 8
	shopKeys  = 64
	// shopRetention is also how far the audit may fall behind.
	shopRetention = time.Minute
	shopDelay     = 3 * time.Second
)

type shopConfig struct {
	Site site
	// Whole leaves the site's metadata unused, and keeps all of the store in its bucket.
	Whole       bool
	Name, Place string
}

// connect returns the store's providers, and the bucket beneath them.
func (c shopConfig) connect(ctx context.Context) (set provider.Set, bucket provider.Objects, done func(), err error) {
	set, disconnect, err := c.Site.connect(ctx)
	if err != nil || !c.Whole {
		return set, set.Objects, disconnect, err
	}
	whole, err := bucketlog.Open(ctx, set.Objects, bucketlog.Options{})
	if err != nil {
		return set, nil, nil, err
	}
	return whole.Set(), set.Objects, func() { whole.Close(context.Background()); disconnect() }, nil
}

// books is a shop's streams. One joint commit puts each order in both orders and latest, and their
// number in a record. A consumer then writes one receipt for it, whose value is the order's offset.
type books struct {
	name                     string
	orders, latest, receipts *headwater.Stream
}

func openBooks(ctx context.Context, store *headwater.Store, name string) (b books, err error) {
	var errs [3]error
	b.name = name
	b.orders, errs[0] = store.Open(ctx, name+"/orders")
	b.latest, errs[1] = store.Open(ctx, name+"/latest")
	b.receipts, errs[2] = store.Open(ctx, name+"/receipts")
	return b, errors.Join(errs[:]...)
}

// order returns what belongs at an offset. Its value does not compress.
func (b books) order(offset stream.Offset) stream.Entry {
	value := make([]byte, 512)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, b.name, offset))).Read(value)
	return stream.Entry{Key: fmt.Append(nil, "key", int64(offset%shopKeys)), Value: value}
}

func (b books) checkOrder(e stream.Entry, offset stream.Offset) error {
	if want := b.order(offset); e.Offset != offset || !bytes.Equal(e.Key, want.Key) || !bytes.Equal(e.Value, want.Value) {
		return fmt.Errorf("%s: in place of order %d there is another entry, with offset %d and key %q", b.name, offset, e.Offset, e.Key)
	}
	return nil
}

func isDelayed(offset stream.Offset) bool { return offset%7 == 0 }

// count returns the record and the number in it, which must be where both streams end.
func (b books) count(ctx context.Context) (coord.Record, stream.Offset, error) {
	record, err := b.orders.Store().Namespace("counts").Get(ctx, b.name)
	if err != nil {
		return record, 0, err
	}
	n, _ := strconv.ParseInt(string(record.Value), 10, 64) // it is absent at first
	for _, s := range []*headwater.Stream{b.orders, b.latest} {
		status, err := s.Status(ctx)
		if err != nil {
			return record, 0, err
		}
		if status.End != stream.Offset(n) {
			return record, 0, fmt.Errorf("%s ends at %d, and its record says %d", s.Name(), status.End, n)
		}
	}
	return record, stream.Offset(n), nil
}

// news is a line that a shop prints.
type news struct {
	What string // resumed, committed, heap or backup
	// Number is the count of orders, or for heap the live bytes. That of a backup is from before it began.
	Number int64
}

// shop runs every feature of a store until its input ends. Each line of that asks for a backup.
// It exits at the first thing that is wrong.
func shop(config shopConfig) error {
	ctx := context.Background()
	set, _, done, err := config.connect(ctx)
	if err != nil {
		return err
	}
	defer done()
	// The times are short and the caches small, so that everything comes round, and fills, within minutes.
	opts := headwater.Options{
		Logger:      slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})).With("shop", config.Name),
		EraseWithin: time.Minute, SnapshotInterval: 20 * time.Second, IndexBytes: 1 << 20,
		Read:        read.Options{CacheBytes: 1 << 20, TailBytes: 1 << 20},
		Materialize: materialize.Options{Interval: 5 * time.Second, SurveyInterval: 10 * time.Second, FallbackWindow: 2 * time.Second, MergeAfter: 20 * time.Second},
		Scrub:       scrub.Options{Interval: time.Minute},
	}
	storetest.Encrypted(&opts)
	store, err := headwater.New(ctx, set, opts)
	if err != nil {
		return err
	}
	b, err := openBooks(ctx, store, config.Name)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	tell := func(what string, number int64) {
		mu.Lock()
		defer mu.Unlock()
		_ = json.NewEncoder(os.Stdout).Encode(news{what, number})
	}
	consumer, err := consume.Start(ctx, "billing", []*headwater.Stream{b.orders}, b.bill, consume.Options{ExactlyOnce: true, CommitInterval: 500 * time.Millisecond})
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	var wg sync.WaitGroup
	wg.Go(func() { fatalIf(b.sell(running, tell)) })
	wg.Go(func() {
		if err := consumer.Wait(running); running.Err() == nil {
			log.Fatal("the consumer has ended: ", err)
		}
	})
	wg.Go(func() {
		for wait.Sleep(running, 5*time.Second) {
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC() // the first only ages what is in pools
			runtime.ReadMemStats(&stats)
			tell("heap", int64(stats.HeapAlloc+stats.StackInuse))
			fatalIfLasting(b.tidy(ctx))
		}
	})
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		status, err := b.orders.Status(ctx)
		if err == nil {
			_, err = store.BackupTo(ctx, backup.Directory(config.Place), backup.Options{})
		}
		fatalIf(err)
		tell("backup", int64(status.End))
	}
	stop()
	wg.Wait()
	return errors.Join(consumer.Close(ctx), store.Close(ctx))
}

func fatalIf(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func fatalIfLasting(err error) {
	if err != nil && !outcome.ClassOf(err).Transient() {
		log.Fatal(err)
	}
}

// sell commits orders until running ends. Their conditions hold only if all that it has been told is true.
func (b books) sell(running context.Context, tell func(string, int64)) error {
	ctx, store := context.WithoutCancel(running), b.orders.Store()
	// The takeovers come first, so that no commit of a killed process lands after the count is read.
	orders, ordersErr := b.orders.NewWriter(ctx, wal.WriterOptions{})
	latest, latestErr := b.latest.NewWriter(ctx, wal.WriterOptions{})
	record, end, err := b.count(ctx)
	if err := errors.Join(ordersErr, latestErr, err); err != nil {
		return err
	}
	tell("resumed", int64(end))
	for tick := time.Tick(shopTick); running.Err() == nil; <-tick {
		toOrders, toLatest := stream.Batch{ExpectedEnd: new(end)}, stream.Batch{ExpectedEnd: new(end)}
		for offset := end; offset < end+shopBatch; offset++ {
			e, previous := b.order(offset), offset-shopKeys
			if previous < 0 {
				previous = stream.NoEntry
			}
			toLatest.Entries = append(toLatest.Entries, e)
			toLatest.ExpectedKeys = append(toLatest.ExpectedKeys, stream.KeyOffset{Key: e.Key, Offset: previous})
			if isDelayed(offset) {
				e.Time = time.Now()
				e = consume.DueAt(e.Time.Add(shopDelay), e)
			}
			toOrders.Entries = append(toOrders.Entries, e)
		}
		counts, patience := store.Namespace("counts"), time.Minute
		if rand.N(50) == 0 {
			patience = rand.N(20 * time.Millisecond) // which leaves some in doubt
		}
		call, cancel := context.WithTimeout(ctx, patience)
		res, err := store.Commit(call, headwater.Txn{
			Appends: []headwater.Append{{Writer: orders, Batch: toOrders}, {Writer: latest, Batch: toLatest}},
			With:    []coord.Part{counts.Part(coord.Txn{Changes: []coord.Change{{Old: record, Value: fmt.Append(nil, int64(end+shopBatch))}}})},
		})
		late, doubted := call.Err() != nil, outcome.Of(err) == outcome.MayHaveCommitted
		cancel()
		for outcome.Of(err) == outcome.MayHaveCommitted {
			time.Sleep(50 * time.Millisecond)
			_, err = store.Settle(ctx, res.Attempt)
		}
		if outcome.Of(err) == outcome.KnownCommitted {
			end += shopBatch
			tell("committed", int64(end))
			if record, err = counts.Get(ctx, b.name); err != nil {
				return err
			}
		} else if !late && !doubted && !outcome.ClassOf(err).Transient() {
			return fmt.Errorf("committing at %d: %w", end, err)
		}
	}
	return nil
}

func (b books) bill(_ context.Context, d consume.Delivery) error {
	fatalIf(b.checkOrder(d.Entry, d.Offset))
	if early := time.Until(d.Time.Add(shopDelay)); isDelayed(d.Offset) && early > time.Millisecond {
		log.Fatalf("order %d is delivered %v early", d.Offset, early)
	}
	if d.Offset%101 == 0 && d.Attempt == 1 {
		return consume.RetryAfter(time.Second, errors.New("not yet"))
	}
	return d.Output(b.receipts, stream.Entry{Value: fmt.Append(nil, int64(d.Offset))})
}

// tidy drops the history of latest as retention does that of orders, and looks for what the scrubber has found.
func (b books) tidy(ctx context.Context) error {
	orders, ordersErr := b.orders.Status(ctx)
	latest, latestErr := b.latest.Status(ctx)
	if err := errors.Join(ordersErr, latestErr); err != nil {
		return err
	}
	if _, err := b.latest.TrimCommitted(ctx, min(orders.Trim, latest.Compacted.End)); err != nil {
		return err
	}
	report, err := b.orders.Store().Diagnose(ctx)
	for _, finding := range report.Findings {
		if finding.Bottleneck == diagnosis.Damage {
			return fmt.Errorf("%+v", finding)
		}
	}
	return err
}
