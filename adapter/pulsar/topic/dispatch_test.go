package topic_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

func delayed(text string, by time.Duration) stream.Entry {
	key, payload, _ := strings.Cut(text, "=")
	m := wire.Metadata{Key: &key, DeliverAt: time.Now().Add(by).UnixMilli()}
	return stream.Entry{Value: wire.Entry(wire.Append(nil, &m), []byte(payload))}
}

// load appends entries in bulk, and returns the topic's next owner.
func (o *owner) load(entries []stream.Entry) *owner {
	check.OK(o, o.Close(o.ctx))
	w := check.Must(o.s.NewWriter(o.ctx, wal.WriterOptions{Adapter: true}))(o)
	for batch := range slices.Chunk(entries, 10_000) {
		check.OK(o, check.ErrOf(w.Append(o.ctx, batch...)))
	}
	return o.successor(0)
}

func TestAMillionDelayedMessagesDoNotStallThoseBehindThem(t *testing.T) {
	bubble(t, func(o *owner) {
		const many = 1_001_000
		o = o.load(slices.Repeat([]stream.Entry{delayed("late=", 48*time.Hour)}, many))
		o.add("now=1")
		o.gets(o.subscribe(topic.Shared), "now=1")
		check.Equal(o, o.Stats().Subscriptions["s"].Delayed, many)
	})
}

// There are more than the budget keeps for so long a wait, so some are parked from the start.
func TestEachDelayedMessageComesOnceAndOnTime(t *testing.T) {
	bubble(t, func(o *owner) {
		const many, steps = 36_000, 3
		var entries []stream.Entry
		for i := range many {
			entries = append(entries, delayed(fmt.Sprint(i%steps, "="), time.Duration(2+i%steps)*time.Hour))
		}
		start := time.Now()
		o = o.load(entries)
		c := o.subscribe(topic.Shared)
		c.Flow(many)
		o.gets(c)
		check.OK(o, c.Ack(o.ctx, false, topic.Ack{ID: topic.ID{Ledger: o.Ledger(), Entry: many - 1}}))
		for step, want := range []int{many / steps, many / steps, many/steps - 1} {
			d, err := c.Receive(o.ctx)
			check.OK(o, err)
			check.Equal(o, time.Since(start), time.Duration(2+step)*time.Hour)
			seen := map[int64]bool{}
			for _, m := range append(d.Messages, o.receive(c)...) {
				if int(m.Entry%steps) != step || seen[m.Entry] {
					o.Fatalf("entry %d came twice, or in step %d", m.Entry, step)
				}
				seen[m.Entry] = true
				check.OK(o, c.Ack(o.ctx, false, topic.Ack{ID: m.ID}))
			}
			check.Equal(o, len(seen), want)
			c.Close() // which parks the rest
			c = o.subscribe(topic.Shared)
			c.Flow(many)
		}
		check.Equal(o, o.Stats().Subscriptions["s"].Delayed, 0)
	})
}

func TestDelaysFollowTheTypeOfTheSubscription(t *testing.T) {
	bubble(t, func(o *owner) {
		o = o.load([]stream.Entry{delayed("late=1", time.Hour), delayed("now=1", 0)})
		for range 2 {
			c := o.subscribe(topic.Exclusive)
			o.gets(c, "late=1", "now=1")
			c.Close()
			c = o.subscribe(topic.Shared)
			o.gets(c, "now=1")
			c.Close()
		}
		c := o.subscribe(topic.Shared)
		time.Sleep(time.Hour)
		check.Equal(o, slices.Sorted(slices.Values(texts(o.receive(c)))), []string{"late=1", "now=1"})
	})
}

func TestSubscriptionsShareOneBudget(t *testing.T) {
	bubble(t, func(o *owner) {
		const entries = 160
		for range entries {
			o.add("k=" + strings.Repeat("v", 100<<10))
		}
		var consumers []*topic.Consumer
		for i := range 8 {
			c := o.subscribe(topic.KeyShared, func(opts *topic.ConsumerOptions) {
				opts.Subscription, opts.Ranges = fmt.Sprint(i), []topic.HashRange{{First: 0, Last: 0}}
			})
			o.gets(c) // it reads all, and has no consumer for that key
			consumers = append(consumers, c)
		}
		if used := o.BudgetUsed(); used < 16<<20 || used > 64<<20 {
			o.Fatalf("the subscriptions keep %d bytes, want from 16 to 64 MiB", used)
		}
		check.Equal(o, len(o.receive(o.subscribe(topic.Exclusive))), entries)
		check.OK(o, consumers[0].Seek(o.ctx, topic.Earliest(), nil))
		check.OK(o, consumers[1].Unsubscribe(o.ctx, false))
		consumers[2].Close()
		check.OK(o, o.Close(o.ctx))
		check.Equal(o, o.BudgetUsed(), 0)
	})
}

func TestAnAckByTheNumbersOfAnEarlierPackingIsRefused(t *testing.T) {
	bubble(t, func(o *owner) {
		batch := o.add("a=1", "b=1", "c=1")
		o.add("a=2")
		o.compactNow()
		c := o.subscribe(topic.Exclusive, func(opts *topic.ConsumerOptions) { opts.Compacted, opts.Pack = true, true })
		coded(o, c.Ack(o.ctx, false, topic.Ack{ID: batch, Unacked: []uint64{0b10}}), wire.NotAllowedError)
		check.Equal(o, o.gets(c, "b=1", "c=1", "a=2")[0].Unacked, nil)
		coded(o, c.Ack(o.ctx, false, topic.Ack{ID: batch, Unacked: []uint64{0b110}}), wire.NotAllowedError)
		check.OK(o, c.Ack(o.ctx, false, topic.Ack{ID: batch, Unacked: []uint64{0b10}}))
		c.Redeliver(0)
		o.gets(c, "c=1", "a=2")
	})
}

func (o *owner) compactNow() {
	check.OK(o, o.Compact(o.ctx))
	check.OK(o, check.ErrOf(o.store.Materialize(o.ctx, materialize.PassOptions{NoGrace: true})))
}

func TestCompactionReplacesAndDeletesChunkedValues(t *testing.T) {
	bubble(t, func(o *owner) {
		chunks := func(key, value string, indexes ...int32) {
			for _, index := range indexes {
				m := wire.Metadata{Key: &key, UUID: value, Chunks: 2, Chunk: index}
				check.OK(o, check.ErrOf(o.send(o.ctx, "", wire.Entry(wire.Append(nil, &m), fmt.Append(nil, value, index)))))
			}
		}
		view := func(want ...string) {
			o.Helper()
			o.compactNow()
			c := o.subscribe(topic.Exclusive, func(opts *topic.ConsumerOptions) { opts.Compacted, opts.Durable = true, false })
			defer c.Close()
			o.gets(c, want...)
		}
		o.add("replaced=plain", "unfinished=plain")
		chunks("deleted", "x", 0, 1)
		chunks("replaced", "old", 0, 1)
		chunks("unfinished", "u", 0)
		view("unfinished=plain", "deleted=x0", "deleted=x1", "replaced=old0", "replaced=old1", "unfinished=u0")
		chunks("replaced", "new", 0, 1)
		o.add("deleted=")
		want := []string{"unfinished=plain", "unfinished=u0", "replaced=new0", "replaced=new1"}
		view(append(want, "deleted=")...)
		check.OK(o, o.s.Reconfigure(o.ctx, stream.Config{Compaction: stream.Compaction{Enabled: true, Codec: "pulsar", TombstoneAge: time.Minute}}))
		for range 3 {
			time.Sleep(2 * time.Minute)
			check.OK(o, check.ErrOf(o.store.Materialize(o.ctx, materialize.PassOptions{NoGrace: true})))
		}
		view(want...)
	})
}

// chunk returns one of a message's chunks. Its payload is its UUID and its index.
func chunk(uuid string, index, of int32, delay time.Duration) stream.Entry {
	m := wire.Metadata{Key: new("k"), UUID: uuid, Chunks: of, Chunk: index}
	if delay > 0 {
		m.DeliverAt = time.Now().Add(delay).UnixMilli()
	}
	return stream.Entry{Value: wire.Entry(wire.Append(nil, &m), fmt.Append(nil, uuid, index))}
}

func TestCompactionTellsAChunkedValueFromOneThatWasGivenUpUnderItsUUID(t *testing.T) {
	for what, c := range map[string]struct {
		after []stream.Entry
		want  []string
	}{
		"an unfinished value replaces nothing": {
			[]stream.Entry{chunk("u", 0, 5, 0), chunk("u", 1, 5, 0), chunk("u", 0, 2, 0)},
			[]string{"k=plain", "k=u0", "k=u1", "k=u0"},
		},
		"a shorter value can be deleted": {
			[]stream.Entry{chunk("u", 0, 5, 0), chunk("u", 1, 5, 0), chunk("u", 2, 5, 0), chunk("u", 0, 2, 0), chunk("u", 1, 2, 0), {Value: entry(0, "k=")}},
			[]string{"k="},
		},
	} {
		t.Run(what, func(t *testing.T) {
			bubble(t, func(o *owner) {
				o.add("k=plain")
				o = o.load(c.after)
				o.compactNow()
				o.gets(o.subscribe(topic.Exclusive, func(opts *topic.ConsumerOptions) { opts.Compacted = true }), c.want...)
			})
		})
	}
}

// The first chunk is the last entry of a page, which has just been read when the chunk is due.
func TestTheChunksOfADelayedMessageComeInOrder(t *testing.T) {
	bubble(t, func(o *owner) {
		const wait = time.Hour + 500*time.Millisecond
		entries := slices.Repeat([]stream.Entry{delayed("late=", 48*time.Hour)}, 1022)
		o = o.load(append(entries, delayed("early=", time.Hour), chunk("u", 0, 2, wait), chunk("u", 1, 2, wait)))
		c := o.subscribe(topic.Shared)
		o.gets(c)
		c.Close() // which parks them
		c = o.subscribe(topic.Shared)
		o.FillBudget()
		var got []string
		for len(got) < 3 {
			d, err := c.Receive(o.ctx)
			check.OK(o, err)
			got = append(got, texts(d.Messages)...)
		}
		check.Equal(o, got, []string{"early=", "k=u0", "k=u1"})
	})
}

func TestAnAckOfPartOfABatchThatWasSentInTwoPackingsIsRefused(t *testing.T) {
	bubble(t, func(o *owner) {
		batch := o.add("a=1", "b=1", "c=1", "d=1")
		o.compactNow()
		c := o.subscribe(topic.Exclusive, func(opts *topic.ConsumerOptions) { opts.Compacted, opts.Pack = true, true })
		o.gets(c, "a=1", "b=1", "c=1", "d=1")
		o.add("a=2", "d=2")
		time.Sleep(25 * time.Hour)
		o.compactNow()
		c.Redeliver(0)
		o.gets(c, "b=1", "c=1", "a=2", "d=2")
		// By the first numbers this is all but b. By the second it would be b.
		coded(o, c.Ack(o.ctx, false, topic.Ack{ID: batch, Unacked: []uint64{0b0010}}), wire.NotAllowedError)
		c.Redeliver(0)
		o.gets(c, "b=1", "c=1", "a=2", "d=2")
		check.OK(o, c.Ack(o.ctx, false, topic.Ack{ID: batch}))
		c.Redeliver(0)
		o.gets(c, "a=2", "d=2")
	})
}

// A client sends the acks of some time together, so one that outlives its topic can mix old IDs with new.
func TestAnIDOfADeletedTopicDoesNotSpoilTheAcksBesideIt(t *testing.T) {
	bubble(t, func(o *owner) {
		old := o.add("old=1")
		check.OK(o, o.Delete(o.ctx, false))
		o = o.successor(0)
		o.add("a=1")
		id := o.add("b=1")
		c := o.subscribe(topic.Exclusive)
		coded(o, c.Ack(o.ctx, false, topic.Ack{ID: old}, topic.Ack{ID: id}), wire.NotAllowedError)
		o.gets(c, "a=1")
	})
}
