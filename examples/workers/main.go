// Workers handles a stream of payments with several goroutines, in order for each account.
// Those that always fail go to a dead-letter stream. A second run finds only what is new.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/stream"
)

func main() {
	dir, err := os.MkdirTemp("", "workers")
	if err == nil {
		ctx := context.Background()
		err = errors.Join(run(ctx, dir, "1", "2", "three", "4"), run(ctx, dir, "5", "6"), os.RemoveAll(dir))
	}
	if err != nil {
		log.Fatal(err)
	}
}

// run is one life of a service: it takes some payments, and works until it has caught up.
func run(ctx context.Context, dir string, amounts ...string) (err error) {
	store, err := headwater.Open(ctx, dir, headwater.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close(ctx)) }()
	payments, err := store.OpenOrCreate(ctx, "payments", stream.Config{})
	if err != nil {
		return err
	}
	rejected, err := store.OpenOrCreate(ctx, "rejected", stream.Config{})
	if err != nil {
		return err
	}
	for _, amount := range amounts {
		_, err := payments.Append(ctx, stream.Entry{Key: []byte("cash"), Value: []byte(amount)}, stream.Entry{Key: []byte("card"), Value: []byte(amount + "0")})
		if err != nil {
			return err
		}
	}

	var mu sync.Mutex
	booked := map[string][]int{}
	book := func(_ context.Context, d consume.Delivery) error {
		amount, err := strconv.Atoi(string(d.Value))
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			booked[string(d.Key)] = append(booked[string(d.Key)], amount)
		}
		return err
	}
	c, err := consume.Start(ctx, "bookkeeping", []*headwater.Stream{payments}, book, consume.Options{
		Scale: consume.ByLag(2, 64, 100), DeadLetter: rejected, MaxAttempts: 3, Backoff: time.Millisecond,
	})
	if err != nil {
		return err
	}
	// A service would call c.Wait, and Close when it is told to stop.
	for until := time.Now().Add(time.Minute); c.Stats().Lag > 0 && time.Now().Before(until); {
		time.Sleep(10 * time.Millisecond)
	}
	if err := c.Close(ctx); err != nil {
		return err
	}
	status, err := rejected.Status(ctx)
	fmt.Printf("booked %v; watermark %d; %d rejected in all\n", booked, c.Stats().Cursors[0].Watermark, status.End)
	return err
}
