package topic

import (
	"maps"
	"slices"
	"time"
)

// Stats is a topic at one moment. Its counts begin when it was opened.
type Stats struct {
	MessagesIn, BytesIn int64
	Producers           []string
	Subscriptions       map[string]SubscriptionStats
	// Duplicates counts the messages and chunks that were not stored, because they had been already.
	Duplicates int64
	// NoDeduplication says that deduplication is off.
	NoDeduplication bool
	// ProducerClients has the clients of the producers, by name.
	ProducerClients map[string]*Client `json:",omitempty"`
	// Last is the last entry that has committed, and is not foreign. Its Entry is -1 if there has been none.
	Last ID
}

// SubscriptionStats counts its backlog and what is delayed in entries, as Pulsar does.
type SubscriptionStats struct {
	Type                  Type
	Durable               bool
	Backlog, Delayed      int64
	MessagesOut, BytesOut int64
	Consumers             []ConsumerStats
	// Alone is for how long it has had no consumers.
	Alone time.Duration
}

// ConsumerStats counts what is unacknowledged in entries. Blocked says that it gets no more until it acknowledges some.
type ConsumerStats struct {
	Name             string
	Permits, Unacked int64
	Active, Blocked  bool
	Client           *Client `json:",omitempty"`
}

// Stats does no I/O.
func (t *Topic) Stats() Stats {
	deduplicates := t.deduplicates()
	t.mu.Lock()
	stats := Stats{
		MessagesIn: t.in.messages, BytesIn: t.in.bytes, Duplicates: t.duplicates, NoDeduplication: !deduplicates,
		Producers: slices.Sorted(maps.Keys(t.producers)), Subscriptions: map[string]SubscriptionStats{},
	}
	stats.ProducerClients = t.producerClients()
	stats.Last = ID{t.Ledger(), int64(t.end) - 1}
	if t.end == t.foreignTail.End {
		stats.Last.Entry = int64(t.foreignTail.Start) - 1
	}
	for name, d := range t.damaged {
		stats.Subscriptions[name] = SubscriptionStats{Durable: true, Backlog: max(int64(t.end-d.at), 0), Alone: time.Since(d.found)}
	}
	t.mu.Unlock()
	for _, s := range t.subscriptions() {
		stats.Subscriptions[s.name] = s.stats()
	}
	return stats
}

func (s *subscription) stats() SubscriptionStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	end, _ := s.t.tail()
	stats := SubscriptionStats{
		Type: s.kind, Durable: s.cursor != nil, Backlog: int64(s.items.Len()+s.parking.count) + max(int64(end-s.next), 0),
		Delayed: int64(s.delayed.Len() + s.parking.count), MessagesOut: s.out.messages, BytesOut: s.out.bytes,
	}
	if s.cursor != nil {
		stats.Backlog = s.cursor.Status().Lag
	}
	for _, c := range s.consumers {
		stats.Consumers = append(stats.Consumers, c.stats())
	}
	if len(s.consumers) == 0 {
		stats.Alone = time.Since(s.emptySince)
	}
	return stats
}

func (c *Consumer) stats() ConsumerStats {
	full := len(c.unacked) >= maxUnacked && !c.s.kind.single() || c.s.items.Len() >= maxTracked
	return ConsumerStats{Name: c.opts.Name, Permits: c.permits, Unacked: int64(len(c.unacked)), Active: c.s.active == c, Blocked: full, Client: c.opts.Client}
}

// Stats returns the consumer's, and its subscription's.
func (c *Consumer) Stats() (ConsumerStats, SubscriptionStats) {
	of := c.s.stats()
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	return c.stats(), of
}
