package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/stream"
)

// source is a stream, and who writes and reads it.
type source struct {
	name   string
	config stream.Config
	// Each writer appends about once in each pause.
	writers int
	pause   time.Duration
	entry   func() stream.Entry
	// consumers has, by name, how long each takes over an entry.
	consumers map[string]time.Duration
}

func shop() []source {
	recent := stream.Config{Retention: stream.Retention{Age: time.Minute}}
	return []source{
		{"orders", stream.Config{}, 4, 25 * time.Millisecond, order, map[string]time.Duration{"billing": time.Millisecond, "fraud-check": 11 * time.Millisecond}},
		{"clicks/web", recent, 16, 10 * time.Millisecond, click, map[string]time.Duration{"analytics": 0}},
		{"clicks/app", recent, 8, 10 * time.Millisecond, click, map[string]time.Duration{"analytics": 0}},
		{"stock", stream.Config{Compaction: stream.Compaction{Enabled: true}}, 1, 50 * time.Millisecond, stock, nil},
	}
}

// order comes half of the time from one customer, whose key is then hot for a slow consumer.
func order() stream.Entry {
	customer := fmt.Sprint("customer-", rand.N(2)*rand.N(500))
	return stream.Entry{
		Key:     []byte(customer),
		Value:   fmt.Appendf(nil, `{"customer":%q,"items":[{"sku":"sku-%d","count":%d}],"paid":true}`, customer, rand.N(200), 1+rand.N(4)),
		Headers: []stream.Header{{Name: "trace", Value: fmt.Appendf(nil, "%016x", rand.Uint64())}},
	}
}

func click() stream.Entry {
	return stream.Entry{Key: fmt.Append(nil, "visitor-", rand.N(5000)), Value: fmt.Appendf(nil, "GET /products/sku-%d 200 %d ms", rand.N(200), 3+rand.N(40))}
}

func stock() stream.Entry {
	return stream.Entry{Key: fmt.Append(nil, "sku-", rand.N(200)), Value: fmt.Append(nil, rand.N(1000))}
}

// trade appends and consumes until ctx ends.
func trade(ctx context.Context, store *headwater.Store) error {
	all, working := errgroup.WithContext(ctx)
	for _, from := range shop() {
		all.Go(func() error {
			s, err := store.Create(working, from.name, from.config)
			if err != nil {
				return err
			}
			for range from.writers {
				all.Go(func() error { return write(working, s, from) })
			}
			for name, takes := range from.consumers {
				all.Go(func() error { return read(working, s, name, takes) })
			}
			return nil
		})
	}
	err := all.Wait()
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

// write has its busy times and its quiet ones.
func write(ctx context.Context, s *headwater.Stream, from source) error {
	for began := time.Now(); ; {
		if _, err := s.Append(ctx, from.entry()); err != nil {
			return err
		}
		tide := 1 + 0.4*math.Sin(time.Since(began).Seconds()/12)
		time.Sleep(time.Duration(tide * rand.ExpFloat64() * float64(from.pause)))
	}
}

func read(ctx context.Context, s *headwater.Stream, name string, takes time.Duration) error {
	c, err := consume.Start(ctx, name, []*headwater.Stream{s}, func(context.Context, consume.Delivery) error {
		time.Sleep(takes)
		return nil
	}, consume.Options{})
	if err != nil {
		return err
	}
	<-ctx.Done()
	return c.Close(context.WithoutCancel(ctx))
}
