package topic

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/adapter/internal/foreign"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Type says how a subscription shares its messages among consumers. The values are the protocol's.
type Type int32

const (
	Exclusive Type = iota
	Shared
	Failover
	KeyShared
)

func (t Type) String() string {
	return [...]string{"Exclusive", "Shared", "Failover", "Key_Shared"}[t&3]
}

// single reports whether one consumer gets every message.
func (t Type) single() bool { return t == Exclusive || t == Failover }

const (
	// flushAfter is when acks that nobody waits for are stored.
	flushAfter = 100 * time.Millisecond
	// lingerFor is how long a subscription that is not durable waits for its consumers to come back from a seek.
	lingerFor = time.Minute
	// doubtFor is how long a cursor is looked for after its creation has failed.
	doubtFor = 10 * time.Minute
)

// subscription is a position in a topic, and its consumers. Its lock is taken before the topic's.
type subscription struct {
	t    *Topic
	name string

	// mu guards the rest, and most of each consumer.
	mu sync.Mutex
	// cursor is nil unless it is durable.
	cursor    *consume.Cursor
	consumers []*Consumer // in the order in which they came
	// These come from the options of the first consumer, and later consumers must agree with them.
	// sticky says that the consumers name their own hash ranges.
	kind                          Type
	compacted, sticky, outOfOrder bool
	dispatcher
	// flushing says that a timer is set to store the acks.
	flushing bool
	// emptySince is when a consumer last left, or else when the subscription was opened.
	emptySince time.Time
	out        traffic
}

func (t *Topic) subscriptions() []*subscription {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.subs))
}

func (t *Topic) subscription(name string) *subscription {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.subs[name]
}

// register adds a subscription that reads on from an offset. cursor is nil unless it is durable.
func (t *Topic) register(name string, cursor *consume.Cursor, at stream.Offset) *subscription {
	s := &subscription{t: t, name: name, cursor: cursor, emptySince: time.Now()}
	s.rewind(at)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subs[name] = s
	if cursor != nil {
		delete(t.damaged, name)
	}
	return s
}

// unregister removes the subscription, unless another has taken its name.
func (s *subscription) unregister() {
	s.t.mu.Lock()
	defer s.t.mu.Unlock()
	if s.t.subs[s.name] == s {
		delete(s.t.subs, s.name)
	}
}

func isSubscriptionName(name string) bool {
	return stream.CheckName(name) == nil && name != snapshotBookmark && name != foreign.Bookmark
}

// ensure returns a subscription, and whether it is new. The caller holds subscribing.
func (t *Topic) ensure(ctx context.Context, name string, durable, compacted bool, start Position) (_ *subscription, created bool, err error) {
	if err := t.Err(); err != nil {
		return nil, false, err
	}
	if s := t.subscription(name); s != nil {
		return s, false, nil
	}
	if !isSubscriptionName(name) || len(name) > MaxNameBytes || len(t.subscriptions()) >= maxAttached {
		return nil, false, refuse(wire.NotAllowedError, "a topic has at most %d subscriptions, with names of up to %d bytes of UTF-8 other than %s and %s",
			maxAttached, MaxNameBytes, snapshotBookmark, foreign.Bookmark)
	}
	at, err := t.locate(ctx, start, compacted)
	if err != nil {
		return nil, false, err
	}
	if !durable {
		return t.register(name, nil, at), true, nil
	}
	s, err := t.openCursor(ctx, name, consume.AtCompacted(at))
	if err != nil { // the cursor may be there all the same, and hold back trim
		t.mu.Lock()
		t.doubted = time.Now()
		t.mu.Unlock()
	}
	return s, err == nil, err
}

// CreateSubscription makes a durable one, which holds its backlog from then on. One that exists is class Exists.
func (t *Topic) CreateSubscription(ctx context.Context, name string, start Position) error {
	if err := acquire(ctx, t.subscribing); err != nil {
		return err
	}
	defer t.subscribing.Release(1)
	_, created, err := t.ensure(ctx, name, true, false, start)
	if err == nil && !created {
		return outcome.New(outcome.Exists, "subscription %q exists", name)
	}
	return err
}

// DeleteSubscription deletes one. Without force it refuses one that has consumers.
func (t *Topic) DeleteSubscription(ctx context.Context, name string, force bool) error {
	return t.unsubscribe(ctx, name, force, nil)
}

// unsubscribe deletes a subscription. by is the consumer that asks for it, or nil for an administrator.
func (t *Topic) unsubscribe(ctx context.Context, name string, force bool, by *Consumer) error {
	if err := acquire(ctx, t.subscribing); err != nil {
		return err
	}
	defer t.subscribing.Release(1)
	s := t.subscription(name)
	if s == nil && by == nil { // the store may have one that is not open
		err := t.Err()
		if err == nil {
			s, err = t.openIfExists(ctx, name)
		}
		if outcome.ClassOf(err) == outcome.Damaged {
			return t.deleteDamaged(ctx, name)
		}
		if err != nil {
			return err
		}
	}
	if s == nil {
		return refuse(wire.SubscriptionNotFound, "there is no subscription %q", name)
	}
	s.mu.Lock()
	busy := slices.ContainsFunc(s.consumers, func(c *Consumer) bool { return c != by })
	s.mu.Unlock()
	if busy && !force {
		return refuse(wire.ConsumerBusy, "subscription %q has other consumers", name)
	}
	s.unregister()
	if cursor := s.endConsumers(); cursor != nil {
		if err := cursor.Delete(ctx); err != nil { // only the next owner can know whether it is there
			t.fail(err)
			return err
		}
	}
	return nil
}

// endConsumers ends all of the consumers, and returns the cursor, or nil.
func (s *subscription) endConsumers() *consume.Cursor {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.consumers {
		c.stop(outcome.New(outcome.Closed, "the subscription has moved, or ended"))
		c.noteDeparture()
	}
	s.consumers = nil
	s.emptySince = time.Now()
	s.releaseBudget()
	return s.cursor
}

// seek ends every consumer, so that no ack from before can count afterwards. They attach again.
func (s *subscription) seek(ctx context.Context, to Position, wanted bits) error {
	t := s.t
	if err := acquire(ctx, t.subscribing); err != nil {
		return err
	}
	defer t.subscribing.Release(1)
	s.mu.Lock()
	compacted := s.compacted
	s.mu.Unlock()
	at, err := t.locate(ctx, to, compacted)
	if err != nil {
		return err
	}
	if t.subscription(s.name) != s {
		return refuse(wire.SubscriptionNotFound, "subscription %q has ended", s.name)
	}
	cursor := s.endConsumers()
	if cursor == nil {
		time.AfterFunc(lingerFor, func() { s.dropIfUnused(lingerFor) }) // a later seek has its own wait
	} else {
		cursor, err = cursor.Seek(ctx, consume.AtCompacted(at))
		if err != nil { // only the next owner can know where the cursor is
			t.fail(err)
			return err
		}
	}
	s.mu.Lock()
	s.cursor = cursor
	s.rewind(at)
	if to.Time.IsZero() && to.Entry == int64(at) {
		s.sought = at
	}
	s.mu.Unlock()
	if cursor != nil && len(wanted) > 0 && to.Entry == int64(at) { // the position is inside a batch
		return s.ack(ctx, nil, false, []Ack{{to.ID, wanted}})
	}
	return nil
}

// dropIfUnused removes a subscription that is not durable, if it has had no consumers for some time.
func (s *subscription) dropIfUnused(since time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cursor == nil && len(s.consumers) == 0 && time.Since(s.emptySince) >= since {
		s.unregister()
	}
}
