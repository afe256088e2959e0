package topic_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

var seeds = flag.Uint64("seeds", 40/min(check.Stride, 4), "how many seeds to run")

func TestAnAppendInDoubtIsSettledBeforeItsRetryIsAnswered(t *testing.T) {
	for kind, stored := range map[faults.Kind]int64{faults.LoseReply: -1, faults.LoseRequest: 1} {
		bubble(t, func(o *owner) {
			o.add("a=1")
			o.Inject(func(c faults.Call) (f faults.Fault) {
				f.Kind = map[provider.Op]faults.Kind{provider.MetaCommit: kind, provider.MetaGet: faults.Fail}[c.Op]
				return f
			})
			for range 2 {
				ctx, cancel := context.WithTimeout(o.ctx, time.Second)
				check.Equal(o, outcome.Of(check.ErrOf(o.send(ctx, "p", entry(0, "b=2")))), outcome.MayHaveCommitted)
				cancel()
			}
			o.crash()
			o = o.successor(1)
			id, err := o.send(o.ctx, "p", entry(0, "b=2"))
			check.OK(o, err)
			check.Equal(o, id.Entry, stored)
			o.gets(o.subscribe(topic.Exclusive), "a=1", "b=2")
		})
	}
}

func TestOnlyWhatIsStoredIsADuplicate(t *testing.T) {
	for _, snapshotted := range []bool{false, true} {
		bubble(t, func(o *owner) {
			check.OK(o, check.ErrOf(o.send(o.ctx, "p", entry(5, "a=5", "a=6", "a=7"))))
			if snapshotted {
				time.Sleep(time.Minute)
			}
			o = o.successor(0)
			for _, c := range []struct {
				data []byte
				want int64
			}{{entry(6, "a=6", "a=7"), -1}, {entry(4, "a=4"), 1}, {entry(4, "a=4", "a=5"), -1}, {entry(7, "a=7", "a=8"), 2}} {
				id, err := o.send(o.ctx, "p", c.data)
				check.OK(o, err)
				check.Equal(o, id.Entry, c.want)
			}
			p, err := o.Producer(topic.ProducerOptions{Name: "p"})
			check.OK(o, err)
			_, highest, err := p.Ready(o.ctx)
			check.OK(o, err)
			check.Equal(o, highest, int64(8))
		})
	}
}

func TestAHandoffFencesTheOldOwnersAppendsAndAcks(t *testing.T) {
	for _, stale := range []func(*owner, *topic.Consumer, topic.ID) error{
		func(o *owner, _ *topic.Consumer, _ topic.ID) error {
			return check.ErrOf(o.send(o.ctx, "", entry(0, "b=2")))
		},
		func(o *owner, c *topic.Consumer, id topic.ID) error {
			check.OK(o, c.Ack(o.ctx, false, topic.Ack{ID: id}))
			return c.Flush(o.ctx)
		},
		func(o *owner, c *topic.Consumer, _ topic.ID) error { return c.Seek(o.ctx, topic.Latest(), nil) },
		func(o *owner, c *topic.Consumer, _ topic.ID) error { return c.Unsubscribe(o.ctx, false) },
		func(o *owner, c *topic.Consumer, _ topic.ID) error {
			c.Close()
			return o.Delete(o.ctx, false)
		},
	} {
		bubble(t, func(old *owner) {
			id, c := old.add("a=1"), old.subscribe(topic.Exclusive)
			synctest.Wait() // or its first upkeep may be what finds the fence
			o := old.successor(1)
			coded(o, stale(old, c, id), wire.ServiceNotReady)
			check.Equal(o, old.Err() != nil, true)
			o.gets(o.subscribe(topic.Exclusive), "a=1")
		})
	}
}

func TestATopicThatIsCreatedAgainRefusesTheOldIDs(t *testing.T) {
	bubble(t, func(o *owner) {
		old := o.add("a=1")
		check.OK(o, o.Delete(o.ctx, false))
		o = o.successor(0)
		o.add("b=2")
		c := o.subscribe(topic.Exclusive)
		coded(o, c.Ack(o.ctx, true, topic.Ack{ID: old}), wire.NotAllowedError)
		coded(o, c.Seek(o.ctx, topic.Position{ID: old}, nil), wire.NotAllowedError)
		coded(o, c.Ack(o.ctx, false, topic.Ack{ID: topic.ID{Ledger: o.Ledger(), Entry: 1}}), wire.NotAllowedError)
		o.gets(c, "b=2")
	})
}

func TestABacklogHoldsBackTrimAndPartsOfABatchSurvive(t *testing.T) {
	bubble(t, func(o *owner) {
		first, batch := o.add("a=1"), o.add("b=1", "b=2", "b=3")
		c := o.subscribe(topic.Shared)
		check.OK(o, c.Ack(o.ctx, false, topic.Ack{ID: first}, topic.Ack{ID: batch, Unacked: []uint64{0b101}}))
		time.Sleep(time.Minute)
		start, err := o.s.Trim(o.ctx, 2)
		check.Equal(o, int64(start), int64(1))
		check.Equal(o, outcome.ClassOf(err), outcome.Held)
		o = o.successor(0)
		c = o.subscribe(topic.Shared)
		o.gets(c, "b=1", "b=3")
		check.OK(o, c.Ack(o.ctx, false, topic.Ack{ID: batch, Unacked: []uint64{0b010}}))
		check.OK(o, c.Flush(o.ctx))
		check.Equal(o, o.Stats().Subscriptions["s"].Backlog, 0)
	})
}

func TestCompactionTakesMessagesOutOfBatchesAndOutlastsRetention(t *testing.T) {
	bubble(t, func(o *owner) {
		o.add("a=1", "b=1", "c=1")
		o.add("d=1")
		o.add("a=2", "d=", "a=3")
		check.OK(o, o.Compact(o.ctx))
		for _, last := range []string{"c=2", "e=1"} {
			o.add(last, "f=1")
			check.OK(o, check.ErrOf(o.store.Materialize(o.ctx, materialize.PassOptions{NoGrace: true})))
		}
		time.Sleep(2 * time.Hour)
		for _, durable := range []bool{false, true} {
			c := o.subscribe(topic.Exclusive, func(opts *topic.ConsumerOptions) { opts.Compacted, opts.Durable = true, durable })
			o.gets(c, "b=1", "d=", "a=3", "c=2", "e=1", "f=1")
			last, err := c.Last(o.ctx)
			check.OK(o, err)
			check.Equal(o, last.Entry, int64(4))
			check.Equal(o, last.BatchIndex, int32(1))
			c.Close()
		}
		o.gets(o.subscribe(topic.Exclusive, func(opts *topic.ConsumerOptions) { opts.Subscription = "whole" }))
	})
}

// A client that batches by key numbers its messages as they come, and sends them key by key.
func TestBatchesByKeyAreNotTakenForDuplicates(t *testing.T) {
	bubble(t, func(o *owner) {
		const count = 5000
		var batch []byte
		for i := range int64(count) {
			batch = wire.AppendSized(batch, wire.Append(nil, &wire.Single{Sequence: new(2 * i)}))
		}
		check.OK(o, check.ErrOf(o.send(o.ctx, "p", wire.Entry(wire.Append(nil, &wire.Metadata{Count: new(int32(count))}), batch))))
		time.Sleep(time.Minute)
		o = o.successor(1)
		for _, want := range []int64{1, -1} {
			id, err := o.send(o.ctx, "p", entry(1, "b=1"))
			check.OK(o, err)
			check.Equal(o, id.Entry, want)
		}
	})
}

func TestAProducerIsToldOfASendThatItsPredecessorHasUnderWay(t *testing.T) {
	bubble(t, func(o *owner) {
		o.add("a=1")
		old, err := o.Producer(topic.ProducerOptions{Name: "p"})
		check.OK(o, err)
		o.Inject(func(c faults.Call) (f faults.Fault) {
			f.Kind = map[provider.Op]faults.Kind{provider.MetaCommit: faults.LoseReply, provider.MetaGet: faults.Fail}[c.Op]
			return f
		})
		check.OK(o, check.ErrOf(old.Send(o.ctx, entry(0, "b=0"))))
		time.Sleep(time.Second)
		go func() { _, _ = old.Send(o.ctx, entry(1, "b=1")) }() // it waits for the writer
		time.Sleep(time.Second)
		p, err := o.Producer(topic.ProducerOptions{Name: "p", Access: topic.FenceOthers})
		check.OK(o, err)
		time.AfterFunc(time.Second, func() { o.Inject(nil) })
		_, highest, err := p.Ready(o.ctx)
		check.OK(o, err)
		a, err := p.Send(o.ctx, entry(highest+1, "c=1"))
		check.OK(o, err)
		check.OK(o, check.ErrOf(a.Wait(o.ctx)))
		o.gets(o.subscribe(topic.Exclusive), "a=1", "b=0", "b=1", "c=1")
	})
}

func TestAKeyDoesNotMoveInTheMiddleOfAChunkedMessage(t *testing.T) {
	for _, outOfOrder := range []bool{false, true} {
		bubble(t, func(o *owner) {
			const keys = 64
			chunks := func(index int32) {
				for i := range keys {
					m := wire.Metadata{Key: new(fmt.Sprint(i)), UUID: fmt.Sprint("u", i), Chunks: 2, Chunk: index}
					check.OK(o, check.ErrOf(o.send(o.ctx, "", wire.Entry(wire.Append(nil, &m), []byte("v")))))
				}
			}
			policy := func(opts *topic.ConsumerOptions) { opts.OutOfOrder = outOfOrder }
			first := o.subscribe(topic.KeyShared, policy)
			chunks(0)
			held := o.receive(first)
			late := o.subscribe(topic.KeyShared, policy)
			chunks(1)
			o.gets(late)
			held = append(held, o.receive(first)...)
			check.Equal(o, len(held), 2*keys)

			for _, m := range held {
				check.OK(o, first.Ack(o.ctx, false, topic.Ack{ID: m.ID}))
			}
			chunks(0)
			moved := len(o.receive(late))
			check.True(o, moved > 0)
			check.Equal(o, moved+len(o.receive(first)), keys)
		})
	}
}

func TestAConsumerThatWantsKeyOrderDoesNotJoinOneThatWaivesIt(t *testing.T) {
	bubble(t, func(o *owner) {
		o.subscribe(topic.KeyShared, func(opts *topic.ConsumerOptions) { opts.OutOfOrder = true })
		coded(o, check.ErrOf(o.Subscribe(o.ctx, topic.ConsumerOptions{Subscription: "s", Type: topic.KeyShared, Durable: true})), wire.ConsumerBusy)
	})
}

// compacted has a compacted subscription whose backlog begins with a batch that only the compacted view still has.
func (o *owner) compacted() (c *topic.Consumer, batch topic.ID) {
	batch = o.add("a=1", "b=1", "c=1")
	o.add("a=2")
	check.OK(o, o.Compact(o.ctx))
	check.OK(o, check.ErrOf(o.store.Materialize(o.ctx, materialize.PassOptions{NoGrace: true})))
	time.Sleep(2 * time.Hour)
	return o.subscribe(topic.Exclusive, func(opts *topic.ConsumerOptions) { opts.Compacted = true }), batch
}

func TestAnAckOfPartOfABatchCountsForNothingElse(t *testing.T) {
	bubble(t, func(o *owner) {
		c, batch := o.compacted()
		check.OK(o, c.Ack(o.ctx, false, topic.Ack{ID: batch, Unacked: []uint64{0b101}}))
		o.gets(c, "c=1", "a=2")
	})
	bubble(t, func(o *owner) {
		o.add("a=1", "b=1")
		c := o.subscribe(topic.Exclusive)
		check.OK(o, c.Ack(o.ctx, true, topic.Ack{ID: topic.ID{Ledger: o.Ledger(), Entry: -1}, Unacked: []uint64{0b10}}))
		o.gets(c, "a=1", "b=1")
	})
}

func TestABatchLeavesTheBacklogWhenCompactionTakesAllThatIsUnacknowledged(t *testing.T) {
	bubble(t, func(o *owner) {
		c, batch := o.compacted()
		check.OK(o, c.Ack(o.ctx, false, topic.Ack{ID: batch, Unacked: []uint64{0b001}}))
		messages := o.gets(c, "a=2")
		check.OK(o, c.Ack(o.ctx, false, topic.Ack{ID: messages[len(messages)-1].ID}))
		check.OK(o, c.Flush(o.ctx))
		check.Equal(o, o.Stats().Subscriptions["s"].Backlog, 0)
	})
}

func TestWhatIsReturnedBeforeItIsSentDoesNotPileUp(t *testing.T) {
	bubble(t, func(o *owner) {
		o.add("a=1")
		stalled := o.subscribe(topic.Shared)
		other := o.subscribe(topic.Shared, func(opts *topic.ConsumerOptions) { opts.Priority = 1 })
		for range 500 {
			o.gets(other)
			stalled.Redeliver(0)
		}
		stats, _ := stalled.Stats()
		check.Equal(o, stats.Permits > 900, true) // each that is kept has taken one
		o.gets(stalled, "a=1")
	})
}

func TestAWrongClockDoesNotChangeHowLongAMessageIsKept(t *testing.T) {
	bubble(t, func(o *owner) {
		now := time.Now()
		for skew, want := range map[time.Duration]time.Duration{-30 * 24 * time.Hour: 0, -time.Minute: -time.Minute, 2 * time.Hour: 0} {
			id, err := o.send(o.ctx, "", wire.Entry(wire.Append(nil, &wire.Metadata{PublishTime: now.Add(skew).UnixMilli()}), []byte("v")))
			check.OK(o, err)
			res, err := o.s.Read(o.ctx, stream.ReadRequest{From: stream.Offset(id.Entry)})
			check.OK(o, err)
			check.Equal(o, res.Entries[0].Time.Sub(now).Round(time.Minute), want)
		}
	})
}

func TestANewOwnerDoesNotBringBackASubscriptionThatIsBeingDeleted(t *testing.T) {
	for call, reached := 0, true; reached; call++ {
		bubble(t, func(old *owner) {
			check.OK(old, old.CreateSubscription(old.ctx, "s", topic.Earliest()))
			faulty, deleted := faults.Wrap(old.set), false
			var calls atomic.Int64
			faulty.Inject(func(faults.Call) (none faults.Fault) {
				if calls.Add(1) == int64(call+1) {
					deleted = old.DeleteSubscription(old.ctx, "s", false) == nil
				}
				return none
			})
			o := (&owner{T: old.T, set: faulty.Set}).successor(1)
			synctest.Wait()
			faulty.Inject(nil)
			_, exists := o.Stats().Subscriptions["s"]
			check.Equal(o, exists, !deleted)
			reached = deleted
		})
	}
}

func TestADamagedSubscriptionIsShownAndCanBeDeleted(t *testing.T) {
	bubble(t, func(o *owner) {
		o.add("a=1")
		check.OK(o, o.CreateSubscription(o.ctx, "s", topic.Earliest()))
		holds, err := o.set.Meta.Scan(o.ctx, "k", "l", 2) // the snapshot's, and its own
		check.OK(o, err)
		check.OK(o, o.set.Meta.Commit(o.ctx, []provider.Txn{{Then: []provider.KV{{Key: holds[1].Key, Value: []byte("bad")}}}})[0])
		o = o.successor(1)
		coded(o, check.ErrOf(o.Subscribe(o.ctx, topic.ConsumerOptions{Subscription: "s", Durable: true, Start: topic.Latest()})), wire.PersistenceError)
		stats := o.Stats().Subscriptions["s"]
		check.True(o, stats.Durable)
		check.Equal(o, stats.Backlog, int64(1))
		check.OK(o, o.DeleteSubscription(o.ctx, "s", false))
		check.Equal(o, len(o.Stats().Subscriptions), 0)
		for _, name := range []string{"s", "pulsar-checkpoint", ""} {
			coded(o, o.DeleteSubscription(o.ctx, name, false), wire.SubscriptionNotFound)
		}
		time.Sleep(time.Minute)
		check.OK(o, check.ErrOf(o.s.Trim(o.ctx, 1)))
	})
}

func TestASubscriptionWhoseCreationWasInDoubtIsShownAndCanBeDeleted(t *testing.T) {
	for _, kind := range []faults.Kind{faults.LoseReply, faults.LandLate} {
		for _, waits := range []bool{false, true} {
			bubble(t, func(o *owner) {
				synctest.Wait()
				var committed atomic.Bool
				o.Inject(func(c faults.Call) (f faults.Fault) {
					if committed.Load() {
						f.Kind = faults.Fail
					} else if c.Op == provider.MetaCommit {
						f.Kind = kind
						committed.Store(true)
					}
					return f
				})
				ctx, cancel := context.WithTimeout(o.ctx, time.Second)
				defer cancel()
				coded(o, o.CreateSubscription(ctx, "s", topic.Earliest()), wire.ServiceNotReady)
				o.Inject(nil)
				if waits {
					time.Sleep(time.Minute)
				}
				o.Land(o.ctx)
				if waits {
					time.Sleep(time.Minute)
					check.Equal(o, o.Stats().Subscriptions["s"].Durable, true)
				}
				check.OK(o, o.DeleteSubscription(o.ctx, "s", false))
				check.Equal(o, len(o.successor(1).Stats().Subscriptions), 0)
			})
		}
	}
}

func TestABatchThatCannotBeOpenedIsADuplicateOnlyOfItself(t *testing.T) {
	bubble(t, func(o *owner) {
		for _, c := range []struct {
			first, last int64
			count       int32
			want        int64
		}{{0, 4, 3, 0}, {1, 3, 2, 1}, {0, 4, 3, -1}, {5, 7, 3, 2}, {6, 6, 1, 3}} {
			m := wire.Metadata{Sequence: c.first, Highest: c.last, Count: &c.count, EncryptionKeys: []wire.Empty{{}}}
			id, err := o.send(o.ctx, "p", wire.Entry(wire.Append(nil, &m), []byte("encrypted")))
			check.OK(o, err)
			check.Equal(o, id.Entry, c.want)
		}
	})
}

func TestAReaderKeepsItsPlaceThroughASeekAMinuteAfterAnother(t *testing.T) {
	bubble(t, func(o *owner) {
		o.add("a=1")
		id := o.add("b=1")
		reader := func(opts *topic.ConsumerOptions) { opts.Durable, opts.Start = false, topic.Latest() }
		check.OK(o, o.subscribe(topic.Exclusive, reader).Seek(o.ctx, topic.Earliest(), nil))
		c := o.subscribe(topic.Exclusive, reader)
		time.Sleep(59 * time.Second)
		check.OK(o, c.Seek(o.ctx, topic.Position{ID: id}, nil))
		time.Sleep(2 * time.Second)
		c = o.subscribe(topic.Exclusive, reader)
		o.gets(c, "b=1")

		check.OK(o, c.Seek(o.ctx, topic.Earliest(), nil)) // and it does not come back
		time.Sleep(61 * time.Second)
		check.Equal(o, len(o.Stats().Subscriptions), 0)
	})
}

// Consumers come, go, ack and nack, while owners fail and are replaced. Producers retry as clients do.
func TestNothingIsLostDoubledOrOutOfKeyOrder(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			bubble(t, func(o *owner) {
				rng, kind := rand.New(rand.NewPCG(seed, 0)), []topic.Type{topic.KeyShared, topic.Shared, topic.Failover}[seed%3]
				check.OK(o, o.CreateSubscription(o.ctx, "s", topic.Earliest()))
				var sent, term int64
				held := map[*topic.Consumer][]topic.Message{}
				var consumers []*topic.Consumer
				acked, receipted := map[int64]bool{}, map[int64]bool{}
				replace := func() {
					term++
					if rng.IntN(2) == 0 {
						o.crash()
					}
					o, consumers = o.successor(uint64(term)), nil
					clear(held)
				}
				faulty := func(do func(context.Context) error) error {
					var once sync.Once
					fault := []faults.Kind{0, 0, 0, 0, faults.Fail, faults.LoseReply, faults.LoseRequest}[rng.IntN(7)]
					o.Inject(func(faults.Call) (f faults.Fault) {
						once.Do(func() { f.Kind = fault })
						f.Delay = time.Millisecond
						return f
					})
					defer o.Inject(nil)
					ctx, cancel := context.WithTimeout(o.ctx, time.Duration(1+rng.IntN(12))*time.Millisecond)
					defer cancel()
					return do(ctx)
				}
				take := func(c *topic.Consumer) {
					for _, m := range o.receive(c) {
						check.Equal(o, texts([]topic.Message{m}), []string{fmt.Sprintf("%d=%d", m.Entry%5, m.Entry)})
						if receipted[m.Entry] {
							o.Fatalf("entry %d came back after its ack was receipted", m.Entry)
						}
						for earlier := m.Entry - 5; earlier >= 0 && kind != topic.Shared; earlier -= 5 {
							if !acked[earlier] && !slices.ContainsFunc(held[c], func(h topic.Message) bool { return h.Entry == earlier }) {
								o.Fatalf("entry %d passed %d", m.Entry, earlier)
							}
						}
						held[c] = append(held[c], m)
					}
				}
				ack := func(c *topic.Consumer, flush func(context.Context) error) {
					m := held[c][0]
					held[c], acked[m.Entry] = held[c][1:], true
					if c.Ack(o.ctx, false, topic.Ack{ID: m.ID}) == nil && flush(o.ctx) == nil {
						receipted[m.Entry] = true
					}
				}
				for range 300 {
					if o.Err() != nil {
						replace()
					}
					roll := rng.IntN(40)
					if len(consumers) == 0 || roll < 2 {
						consumers = append(consumers, o.subscribe(kind))
					}
					switch c := consumers[rng.IntN(len(consumers))]; {
					case roll == 2:
						replace()
					case roll < 5:
						c.Close()
						consumers = slices.DeleteFunc(consumers, func(other *topic.Consumer) bool { return other == c })
					case roll < 7:
						c.Redeliver(0)
						held[c] = nil
					case roll < 16:
						for faulty(func(ctx context.Context) error {
							return check.ErrOf(o.send(ctx, "p", entry(sent, fmt.Sprintf("%d=%d", sent%5, sent))))
						}) != nil || rng.IntN(8) == 0 {
							if o.Err() != nil || rng.IntN(4) == 0 {
								replace()
							}
						}
						sent++
					case roll < 26:
						take(c)
					case len(held[c]) > 0:
						ack(c, func(context.Context) error { return faulty(c.Flush) })
					}
				}
				replace()
				c := o.subscribe(kind)
				for take(c); len(held[c]) > 0; {
					ack(c, c.Flush)
				}
				status, err := o.s.Status(o.ctx)
				check.OK(o, err)
				check.Equal(o, int64(len(acked)), sent)
				check.Equal(o, int64(status.End), sent)
				check.Equal(o, o.Stats().Subscriptions["s"].Backlog, int64(0))
			})
		})
	}
}
