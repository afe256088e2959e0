package pulsar_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/internal/cluster"
	"github.com/headwater-log/headwater/adapter/pulsar"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
)

// guardedCommand is about the topic a/b/t, on which it needs one operation.
type guardedCommand struct {
	op access.Operation
	// before attaches the producer or the consumer that the command acts on.
	before [][]byte
	frame  []byte
	// refused is all that a user without the right is told, and passed is the last that one with it is told.
	refused []reply
	passed  wire.Type
}

func (c guardedCommand) kind() wire.Type {
	kind, _, _, _ := wire.Split(c.frame[4:]) // it was made here
	return kind
}

func guardedCommands(id wire.MessageID) []guardedCommand {
	const name = "a/b/t"
	flow := wire.Frame(wire.TypeFlow, &wire.Flow{Consumer: 1, Permits: 9}, 0)
	asProducer, asConsumer := [][]byte{producer(name)}, [][]byte{subscribe(name)}
	naming := func(op access.Operation, frame []byte, answer wire.Type) guardedCommand {
		return guardedCommand{op, nil, frame, []reply{{answer, wire.AuthorizationError}}, answer}
	}
	consuming := func(frame []byte, refusal, answer wire.Type) guardedCommand {
		return guardedCommand{access.Read, asConsumer, frame, []reply{{refusal, wire.ConsumerNotFound}}, answer}
	}
	return []guardedCommand{
		naming(access.Describe, wire.Frame(wire.TypePartitionedMetadata, &wire.PartitionedMetadata{Topic: name}, 0), wire.TypePartitionedMetadataResponse),
		naming(access.Describe, wire.Frame(wire.TypeLookup, &wire.Lookup{Topic: name}, 0), wire.TypeLookupResponse),
		naming(access.Describe, wire.Frame(wire.TypeGetSchema, &wire.GetSchema{Topic: name}, 0), wire.TypeGetSchemaResponse),
		naming(access.Write, wire.Frame(wire.TypeAddSchema, &wire.AddSchema{Topic: name, Schema: wire.Schema{Type: 1, Data: []byte("new")}}, 0), wire.TypeAddSchemaResponse),

		{access.Write, nil, producer(name), forbidden, wire.TypeProducerSuccess},
		{access.Write, asProducer, send(1), nil, wire.TypeSendReceipt},
		{access.Write, asProducer, wire.Frame(wire.TypeCloseProducer, &wire.Of{ID: 1}, 0), succeeded, wire.TypeSuccess},

		{access.Read, nil, subscribe(name), forbidden, wire.TypeSuccess},
		{access.Read, nil, wire.Frame(wire.TypeSubscribe, &wire.Subscribe{Topic: name, Subscription: "reader", Durable: new(false)}, 0), forbidden, wire.TypeSuccess},
		{access.Read, asConsumer, flow, nil, wire.TypeMessage},
		{access.Read, [][]byte{subscribe(name), flow}, wire.Frame(wire.TypeRedeliver, &wire.Redeliver{Consumer: 1}, 0), nil, wire.TypeMessage},
		{access.Read, asConsumer, wire.Frame(wire.TypeCloseConsumer, &wire.Of{ID: 1}, 0), succeeded, wire.TypeSuccess},
		consuming(wire.Frame(wire.TypeAck, &wire.Ack{Consumer: 1, IDs: []wire.MessageID{id}, Request: new(uint64(1))}, 0), wire.TypeAckResponse, wire.TypeAckResponse),
		consuming(wire.Frame(wire.TypeSeek, &wire.Seek{Consumer: 1, ID: &id}, 0), wire.TypeError, wire.TypeSuccess),
		consuming(wire.Frame(wire.TypeUnsubscribe, &wire.Unsubscribe{Consumer: 1}, 0), wire.TypeError, wire.TypeSuccess),
		consuming(wire.Frame(wire.TypeLastID, &wire.Of{ID: 1}, 0), wire.TypeError, wire.TypeLastIDResponse),
		consuming(wire.Frame(wire.TypeConsumerStats, &wire.ConsumerStats{Consumer: 1}, 0), wire.TypeConsumerStatsResponse, wire.TypeConsumerStatsResponse),
	}
}

// try sends a command on a connection of its own, and returns the replies to it.
func (c guardedCommand) try(s guarded, exchange func(*client, []byte) []reply) []reply {
	ann := s.as("ann")
	defer func() { check.OK(s, ann.Close()) }()
	for _, frame := range c.before {
		exchange(ann, frame)
	}
	return exchange(ann, c.frame)
}

// exchangeSlowly is exchange for a command that may wait for the store.
func (c *client) exchangeSlowly(frame []byte) []reply {
	c.write(frame)
	time.Sleep(2 * time.Second)
	return c.exchange(wire.Frame(wire.TypePong, &wire.Empty{}, 0))
}

func TestEveryCommandIsRefusedWithoutItsRightAndChangesNothing(t *testing.T) {
	// Anybody may send the first two. The listing has a test of its own.
	covered := []wire.Type{wire.TypePing, wire.TypePong, wire.TypeTopics}
	for i, c := range guardedCommands(wire.MessageID{}) {
		covered = append(covered, c.kind())
		t.Run(fmt.Sprint(c.kind()), func(t *testing.T) {
			guardedBubble(t, func(s guarded) {
				c := guardedCommands(s.furnish())[i]
				for _, rules := range [][]access.Rule{nil, allBut(may(c.op, "a/b/t"))} {
					s.setRules(rules...)
					before := s.state()
					check.Equal(s, c.try(s, (*client).exchange), c.refused)
					check.Equal(s, s.state(), before)
				}
				s.setRules(may(c.op, "a/b/t"))
				replies := c.try(s, (*client).exchangeSlowly)
				check.Equal(s, replies[max(len(replies)-1, 0):], []reply{{kind: c.passed}})
			})
		})
	}
	// A command is handled if its connection outlives it. One that is not covered must be refused even to a super user.
	guardedBubble(t, func(s guarded) {
		for kind := range wire.Type(126) {
			kind += 2
			root := s.as("root")
			replies := root.exchange(wire.Frame(kind, &wire.Empty{}, 0))
			handled := len(root.exchange(ping)) > 0
			if slices.Contains(covered, kind) {
				check.True(s, handled, fmt.Sprint("command ", kind))
			} else if handled && (len(replies) != 1 || replies[0].code != wire.NotAllowedError) {
				s.Errorf("command %d is handled, and not covered", kind)
			}
		}
	})
}

func TestAClientWithoutAUserIsNotLetIn(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		for _, frame := range [][]byte{wire.Frame(wire.TypeConnect, &wire.Connect{}, 0), logInAs("nobody")} {
			c := s.dial()
			check.Equal(s, c.exchange(frame), []reply{{wire.TypeError, wire.AuthenticationError}})
			c.hungUp()
		}
	})
}

func TestAProducersInitialSubscriptionNeedsTheRightToRead(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		s.furnish()
		ann, frame := s.as("ann"), wire.Frame(wire.TypeProducer, &wire.Producer{Topic: "a/b/t", InitialSubscription: "first"}, 0)
		s.setRules(may(access.Write, "a/b/t"))
		before := s.state()
		check.Equal(s, ann.exchange(frame), forbidden)
		check.Equal(s, s.state(), before)
		s.setRules(may(access.Write, "a/b/t"), may(access.Read, "a/b/t"))
		check.Equal(s, ann.exchangeSlowly(frame), producing)
	})
}

func TestUsingATopicCreatesItOnlyForAUserWhoMay(t *testing.T) {
	for name, c := range map[string]struct {
		frame  []byte
		passed []reply
	}{"producer": {producer("a/b/new"), producing}, "consumer": {subscribe("a/b/new"), succeeded}} {
		t.Run(name, func(t *testing.T) {
			guardedBubble(t, func(s guarded) {
				ann := s.as("ann")
				s.setRules(allBut(may(access.Create, "a/b/new"))...)
				check.Equal(s, ann.exchangeSlowly(c.frame), forbidden)
				check.Equal(s, s.streams(), "")
				s.setRules(may(access.All, "a/b/new"))
				check.Equal(s, ann.exchangeSlowly(c.frame), c.passed)
			})
		})
	}
}

func TestATopicsRulesAreThoseOfItsPartitions(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		s.furnish()
		ann := s.as("ann")
		s.setRules(allBut(may(access.All, "a/b/p"))...)
		check.Equal(s, ann.exchange(producer("a/b/p-partition-1")), forbidden)
		check.Equal(s, ann.exchange(subscribe("persistent://a/b/p-partition-0")), forbidden)
		status, _ := s.rest("ann", "DELETE"+inAB+"p-partition-0", "")
		check.Equal(s, status, http.StatusForbidden)

		s.setRules(may(access.Write, "a/b/p"), may(access.Read, "a/b/p"))
		s.must("root", "POST"+inAB+"p/partitions", "3")
		check.Equal(s, ann.exchange(producer("a/b/p-partition-x")), forbidden)
		check.Equal(s, ann.exchangeSlowly(producer("a/b/p-partition-2")), producing)
		check.Equal(s, ann.exchangeSlowly(subscribe("a/b/p-partition-0")), succeeded)
		s.must("ann", "PUT"+inAB+"p-partition-1/subscription/s", "")
	})
}

func TestARuleOnANamespaceAloneCoversNoTopic(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		const name = "a/b/-partition-0"
		ann, rule := s.as("ann"), may(access.All, "a/b/")
		s.setRules(rule)
		check.Equal(s, ann.exchangeSlowly(producer(name)), forbidden)
		check.Equal(s, ann.exchangeSlowly(subscribe(name)), forbidden)
		rule.Prefix = true
		s.setRules(rule)
		check.Equal(s, ann.exchangeSlowly(producer(name)), producing)
	})
}

func TestARevocationEndsOnlyTheConnectionsThatHoldTheRight(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		s.furnish()
		write, read := may(access.Write, "a/b/t"), may(access.Read, "a/b/t")
		s.setRules(write, read)
		writer, reader, former := s.as("ann"), s.as("ann"), s.as("ann")
		check.Equal(s, writer.exchange(producer("a/b/t")), producing)
		check.Equal(s, reader.exchange(subscribe("a/b/t")), succeeded)
		check.Equal(s, former.exchange(producer("a/b/t")), producing)
		check.Equal(s, former.exchange(wire.Frame(wire.TypeCloseProducer, &wire.Of{ID: 1}, 0)), succeeded)

		s.setRules(read)
		writer.hungUp()
		check.Equal(s, reader.exchange(ping), pong)
		check.Equal(s, s.as("ann").exchange(producer("a/b/t")), forbidden)

		s.setRules()
		reader.hungUp()
		check.Equal(s, former.exchange(ping), pong)
		check.Equal(s, s.as("ann").exchange(subscribe("a/b/t")), forbidden)
	})
}

// A closed consumer stays attached for as long as a write to its client takes.
func TestAClosedConsumerWhoseClientIsNotReadingCannotActAfterARevocation(t *testing.T) {
	for name, command := range map[string]func(wire.MessageID) []byte{
		"Ack": func(id wire.MessageID) []byte {
			return wire.Frame(wire.TypeAck, &wire.Ack{Consumer: 1, Cumulative: true, IDs: []wire.MessageID{id}}, 0)
		},
		"Seek": func(id wire.MessageID) []byte {
			id.Entry++
			return wire.Frame(wire.TypeSeek, &wire.Seek{Consumer: 1, ID: &id}, 0)
		},
		"Unsubscribe": func(wire.MessageID) []byte {
			return wire.Frame(wire.TypeUnsubscribe, &wire.Unsubscribe{Consumer: 1}, 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			guardedBubble(t, func(s guarded) {
				id := s.furnish()
				s.setRules(may(access.Read, "a/b/t"))
				ann := check.Must(s.listener.Dial(s.Context()))(s)
				for _, frame := range [][]byte{logInAs("ann"), subscribe("a/b/t")} {
					check.Must(ann.Write(frame))(s)
					check.Must(kafkatest.Read(ann))(s)
				}
				tell := func(frame []byte) {
					_, _ = ann.Write(frame) // the revocation ends the connection
					time.Sleep(2 * time.Second)
				}
				tell(wire.Frame(wire.TypeFlow, &wire.Flow{Consumer: 1, Permits: 9}, 0))
				tell(wire.Frame(wire.TypeCloseConsumer, &wire.Of{ID: 1}, 0))
				s.setRules()
				tell(command(id))

				var stats struct {
					Subscriptions map[string]struct{ MsgBacklog int }
				}
				check.OK(s, json.Unmarshal([]byte(s.must("root", "GET"+inAB+"t/stats", "")), &stats))
				check.Equal(s, stats.Subscriptions["s"].MsgBacklog, 1)
			})
		})
	}
}

func TestARevocationOnOneServerReachesAConsumerOnAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set := memory.New()
		servers := []guarded{startGuarded(t, set, 0), startGuarded(t, set, 1)}
		time.Sleep(5 * time.Second)
		servers[0].must("root", "POST"+topicGrants+"/ann", `["consume"]`)
		time.Sleep(2 * time.Second)
		attached := 0
		for i, s := range servers {
			if ann := s.as("ann"); slices.Equal(ann.exchangeSlowly(subscribe("a/b/t")), succeeded) { // at the topic's owner
				attached++
				servers[1-i].must("root", "DELETE"+topicGrants+"/ann", "")
				time.Sleep(2 * time.Second)
				ann.hungUp()
			}
		}
		check.Equal(t, attached, 1)
	})
}

func TestRemovingAUserEndsTheirConnectionsAndANewPasswordDoesNot(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		s.furnish()
		s.setRules(access.Rule{User: access.Any, Operation: access.All, Kind: access.PulsarTopic, Name: access.Any})
		s.update(func(p *access.Policy) error { return p.SetPassword("cy", "cy's") })
		writer, reader, idle := s.as("cy"), s.as("cy"), s.as("cy")
		check.Equal(s, writer.exchange(producer("a/b/t")), producing)
		check.Equal(s, reader.exchange(subscribe("a/b/t")), succeeded)
		s.must("cy", "GET"+inAB+"t/stats", "")

		s.update(func(p *access.Policy) error { return p.SetPassword("cy", "another") })
		check.Equal(s, writer.exchange(ping), pong)

		s.update(func(p *access.Policy) error {
			delete(p.Users, "cy")
			return nil
		})
		for _, c := range []*client{writer, reader, idle} {
			c.hungUp()
		}
		status, _ := s.rest("cy", "GET"+inAB+"t/stats", "")
		check.Equal(s, status, http.StatusUnauthorized)
	})
}

func TestPermissionsAndAServerOfTheFirstFormatKeepEachOtherOut(t *testing.T) {
	bubble(t, func(s *server) {
		join := func() (*cluster.Node, error) {
			return cluster.Join(s.Context(), s.store, cluster.Config{Protocol: "pulsar", Self: cluster.Member{ID: 1, Format: 1}, TTL: time.Second})
		}
		var opts pulsar.Options
		opts.Node, opts.Access.Enforce = 2, true
		old := check.Must(join())(s)
		check.Class(s, check.ErrOf(pulsar.Serve(s.Context(), s.store, kafkatest.Listen(6652), opts)), outcome.Unsupported)
		check.False(s, check.Must(access.Load(s.Context(), s.store))(s).On)
		old.Leave()

		enforcing := check.Must(pulsar.Serve(s.Context(), s.store, kafkatest.Listen(6652), opts))(s)
		defer func() { check.OK(s, enforcing.Close(context.Background())) }()
		check.Class(s, check.ErrOf(join()), outcome.NewerFormat)
	})
}

func TestOnlyAConsumerWhoMayWriteGivesATopicItsFirstSchema(t *testing.T) {
	guardedBubble(t, func(s guarded) {
		s.must("root", "PUT"+inAB+"t", "")
		schemaAfterSubscribing := func(subscription string, rules ...access.Rule) int {
			s.setRules(rules...)
			frame := wire.Frame(wire.TypeSubscribe, &wire.Subscribe{Topic: "a/b/t", Subscription: subscription, Schema: &stringSchema}, 0)
			check.Equal(s, s.as("ann").exchangeSlowly(frame)[0], succeeded[0])
			status, _ := s.rest("root", "GET /admin/v2/schemas/a/b/t/schema", "")
			return status
		}
		check.Equal(s, schemaAfterSubscribing("one", may(access.Read, "a/b/t")), http.StatusNotFound)
		check.Equal(s, schemaAfterSubscribing("two", may(access.Read, "a/b/t"), may(access.Write, "a/b/t")), http.StatusOK)
	})
}
