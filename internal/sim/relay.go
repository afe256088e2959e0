package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/stream"
)

const orderStream = "orders"

var copyStreams = [2]string{"copy0", "copy1"}

// relay has consumers, which take over from each other, copy each order to two streams. Each must be there once, and in its key's order.
type relay struct {
	*bank
	orders    int
	consumers []*consume.Consumer
	// deliveries counts them all, so that every few can fail after they have given their outputs.
	deliveries atomic.Int64
}

func (r *relay) step(d dice) {
	s, err := r.clerk.Open(r.ctx, orderStream)
	for i := 0; i < 3 && err == nil; i++ {
		_, err = s.Append(r.ctx, stream.Entry{Key: fmt.Append(nil, d.IntN(3)), Value: fmt.Appendf(nil, "%04d", r.orders)})
		if err == nil {
			r.orders++
		}
	}
	if len(r.consumers) == 0 || d.chance(4) {
		ctx, cancel := r.deadline(d)
		defer cancel()
		r.takeOver(ctx, r.tellers[d.IntN(len(r.tellers))].Load())
	}
}

// takeOver starts a consumer if it can, and leaves those before to find out.
func (r *relay) takeOver(ctx context.Context, k *desk) {
	var streams []*headwater.Stream
	for _, name := range []string{orderStream, copyStreams[0], copyStreams[1]} {
		s, err := k.Open(ctx, name)
		if err != nil {
			return
		}
		streams = append(streams, s)
	}
	handle := func(_ context.Context, d consume.Delivery) error {
		err := errors.Join(d.Output(streams[1], d.Entry), d.Output(streams[2], d.Entry))
		if r.deliveries.Add(1)%7 == 0 {
			return errors.New("every seventh fails")
		}
		return err
	}
	second := r.scale(time.Second)
	c, err := consume.Start(ctx, "relay", streams[:1], handle, consume.Options{
		ExactlyOnce: true, DurableAttempts: len(r.consumers)%2 == 1, Backoff: second / 4, CommitInterval: second / 2, StopTimeout: second,
	})
	if err == nil {
		r.consumers = append(r.consumers, c)
	}
}

func (r *relay) finish(d dice) {
	k := r.tellers[0].Load()
	r.close()
	r.takeOver(r.ctx, k)
	r.eventually("the relay does not catch up", []*node{k.node}, func() error {
		s, err := r.clerk.Open(r.ctx, orderStream)
		if err != nil {
			return err
		}
		cursors, err := consume.List(r.ctx, s)
		if err == nil && (len(cursors) == 0 || cursors[0].Lag > 0) {
			r.close() // an old takeover may have landed late, and fenced it
			r.takeOver(r.ctx, k)
			return fmt.Errorf("%+v", cursors)
		}
		return err
	})
	r.close()
	r.land(d, 1)
	want := r.byKey(orderStream)
	for _, name := range copyStreams {
		if got := r.byKey(name); !slices.Equal(got, want) {
			r.fail("the orders are not copied exactly once and in key order: %s has %v, of %v", name, got, want)
		}
	}
}

// byKey returns a stream's entries, with those of each key together and in their own order.
func (r *relay) byKey(name string) (texts []string) {
	s, err := r.clerk.Open(r.ctx, name)
	if err != nil {
		r.fail("%s is gone: %w", name, err)
		return nil
	}
	for e, err := range s.Entries(r.ctx, 0) {
		if err != nil {
			r.fail("live data is gone from %s: %w", name, err)
			return nil
		}
		texts = append(texts, string(e.Key)+":"+string(e.Value))
	}
	slices.SortStableFunc(texts, func(a, b string) int { return int(a[0]) - int(b[0]) })
	return texts
}

func (r *relay) close() {
	for _, c := range r.consumers {
		_ = c.Close(r.ctx) // it may have been fenced, or its store crashed
	}
	r.consumers = nil
}
