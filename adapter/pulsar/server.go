// Package pulsar serves Apache Pulsar's binary protocol on a Headwater store, to unmodified clients.
//
// Topics are streams, kept by package topic. Servers that share a store form a cluster, in which a lookup
// leads to a topic's owner, and a topic moves with nothing to copy. docs/pulsar.md lists what is supported.
package pulsar

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter"
	"github.com/headwater-log/headwater/adapter/internal/cluster"
	"github.com/headwater-log/headwater/adapter/internal/front"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	protocol = "pulsar"
	// format is the latest of all that this package stores, and of the calls between servers.
	// A cluster has firstFormat until it uses something that needs a later one.
	format, firstFormat = 2, 1
	// ledgersFormat is the first in which a topic's ledger need not be its stream's ID.
	ledgersFormat = 2
	// adminFormat is the first with terminated topics and deleted schemas, which an earlier server would overlook.
	adminFormat = 2
	// accessFormat is the first whose servers enforce permissions.
	accessFormat = 2
	// requestTimeout bounds the store's part in a request.
	requestTimeout = 25 * time.Second
	// A subscription that has had a backlog and no consumer for abandonedAfter is a finding.
	abandonedAfter = 10 * time.Minute
)

// Options configures a server. The zero value works. A client's token is name:password, or the password alone of one of Users.
type Options struct {
	adapter.Options
	// NoAutoCreate keeps a topic from being created by its first use.
	NoAutoCreate bool
	// NoDeduplication stores every message that is sent, except in the topics and namespaces for which an
	// administrator has turned deduplication on. A chunk that a client sends again is still stored once.
	NoDeduplication bool
	// Profile is that of the streams that it creates. The default is the store's.
	Profile stream.Profile
	// Retention is how long a new topic keeps a message that no subscription needs. The default is seven days.
	Retention time.Duration
}

// Server is one Pulsar broker.
type Server struct {
	opts    Options
	store   *headwater.Store
	rec     *metrics.Recorder
	front   *front.Front
	node    *cluster.Node
	topics  *cluster.Owned[owned]
	ledgers *topic.Ledgers
	budget  topic.Budget
	naming  naming
	// compactions asks for a pass of the materializer.
	compactions   chan struct{}
	deduplication settings

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
	ending front.Ending
}

// owned counts a topic's end.
type owned struct {
	*topic.Topic
	s *Server
}

func (o owned) Close(ctx context.Context) error {
	o.s.count("released")
	return o.Topic.Close(ctx)
}

func (s *Server) count(event metrics.Word) {
	s.rec.Add(metrics.TopicEvents, 1, metrics.Labels{Kind: event})
}

// Serve joins the store's cluster, and serves a listener until Close, which closes it. ctx covers only the start.
func Serve(ctx context.Context, store *headwater.Store, listener net.Listener, opts Options) (_ *Server, err error) {
	opts.Retention = cmp.Or(opts.Retention, 7*24*time.Hour)
	if err := opts.config().Check(); err != nil {
		return nil, err
	}
	s := &Server{opts: opts, store: store, rec: store.Recorder(), compactions: make(chan struct{}, 1)}
	s.front, err = front.New(listener, front.ForStore(opts.Options, store.Dir()), s.rec, protocol)
	if err != nil {
		return nil, err
	}
	if err := s.loadDeduplication(ctx); err != nil {
		return nil, err
	}
	self := cluster.Member{ID: opts.Node, Host: s.front.Host, Port: s.front.Port, Format: format}
	s.node, err = cluster.Join(ctx, store, cluster.Config{Protocol: protocol, Self: self, TTL: s.front.LeaseTTL, Preempt: opts.Preempt, FirstFormat: firstFormat})
	if err != nil {
		return nil, err
	}
	if err := s.front.OpenGate(ctx, store, func(ctx context.Context) error { return s.node.Raise(ctx, accessFormat) }); err != nil {
		s.node.Leave()
		return nil, err
	}
	topic.RegisterCodec(store)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.ledgers = topic.NewLedgers(store, func(ctx context.Context) error { return s.node.Raise(ctx, ledgersFormat) })
	s.topics = cluster.NewOwned(s.node, "topic", s.open)
	s.node.Answer(s.answer)
	s.wg.Go(s.followDeduplication)
	s.wg.Go(s.keepOpen)
	s.wg.Go(s.keepCompacting)
	s.front.Serve(s.serve)
	return s, nil
}

func (o *Options) config() stream.Config {
	return stream.Config{Profile: o.Profile, Retention: stream.Retention{Age: o.Retention}}
}

// Close ends every connection, stores the acks and leaves the cluster. It may be
// repeated. If ctx ends first, that goes on by itself. Close the store afterwards.
func (s *Server) Close(ctx context.Context) error {
	return s.ending.Await(ctx, func() {
		s.cancel()
		s.front.Close()
		s.wg.Wait()
		s.topics.Close()
		s.node.Leave()
	})
}

func (s *Server) open(ctx context.Context, key string, epoch int32) (owned, error) {
	name := topic.Name(strings.TrimPrefix(key, topic.StreamPrefix))
	_, index := partitionOf(name)
	keys := deduplicationKeys(name)
	t, err := topic.Open(ctx, s.store, name, topic.Options{
		Term: uint64(epoch), Partition: max(index, 0), Retention: s.opts.Retention, Ledgers: s.ledgers, Budget: &s.budget,
		Deduplicate: func() bool { return s.deduplicates(keys) },
	})
	if err == nil {
		s.count("taken")
	}
	return owned{t, s}, err
}

// own returns a topic of this server's, which it may create.
func (s *Server) own(ctx context.Context, name topic.Name, create bool) (*topic.Topic, error) {
	for {
		t, _, err := s.topics.Get(ctx, name.Stream())
		if outcome.ClassOf(err) != outcome.NotFound {
			return t.Topic, err
		}
		s.topics.Forget(name.Stream())
		_, err = s.store.Open(ctx, name.Stream())
		if outcome.ClassOf(err) == outcome.NotFound && create && !s.opts.NoAutoCreate {
			err = s.create(ctx, name)
		}
		if err != nil && outcome.ClassOf(err) != outcome.Exists {
			return nil, err
		}
	}
}

// keepOpen opens what this server owns before anyone asks: that fences the last owner's
// acks, shows the backlogs, and moves producer snapshots that would hold back retention.
func (s *Server) keepOpen() {
	defer s.rec.Examine(s.examine)()
	for s.ctx.Err() == nil {
		view, wait := s.node.View(), time.Minute
		s.topics.Keep(func(string) bool { return true }) // the clients of what has moved must go now
		ctx, cancel := context.WithTimeout(s.ctx, wait)
		names, err := s.list(ctx, "")
		cancel()
		if err != nil {
			wait = time.Second
		}
		listed := map[string]bool{}
		for _, name := range names {
			listed[name.Stream()] = true
			s.topics.Prepare(name.Stream())
		}
		for _, key := range s.topics.Keys() {
			if !listed[key] {
				s.topics.Forget(key)
			}
		}
		select {
		case <-view.Replaced():
		case <-time.After(wait):
		case <-s.ctx.Done():
		}
	}
}

// unsupported refuses a capability, before anything has changed.
func (s *Server) unsupported(capability metrics.Word) error {
	err := outcome.Wrap(outcome.Unsupported, wire.NotAllowedError, "this server does not support %s", strings.ReplaceAll(string(capability), "_", " "))
	s.rec.Add(metrics.CapabilityRefusals, 1, metrics.Labels{Kind: capability})
	s.rec.Note(diagnosis.Finding{Bottleneck: diagnosis.Unsupported, Operation: string(capability)}, err)
	return err
}

// parse is [topic.ParseName] that knows what is not supported.
func (s *Server) parse(text string) (topic.Name, error) {
	name, err := topic.ParseName(text)
	if outcome.ClassOf(err) == outcome.Unsupported {
		return "", s.unsupported("non_persistent_topics")
	}
	if strings.HasPrefix(string(name), "pulsar/system/transaction_coordinator_assign") { // a client's first step towards one
		return "", s.unsupported("transactions")
	}
	return name, err
}

func (s *Server) examine() (findings []diagnosis.Finding) {
	for key, t := range s.topics.Open() {
		findings = append(findings, t.Findings()...)
		for name, sub := range t.Stats().Subscriptions {
			var why string
			if sub.Durable && sub.Backlog > 0 && sub.Alone >= abandonedAfter {
				why = fmt.Sprintf("it has had no consumer for %v", sub.Alone.Round(time.Second))
			}
			for _, c := range sub.Consumers {
				if c.Blocked {
					why = fmt.Sprintf("consumer %q gets no more until it acknowledges some of its %d", c.Name, c.Unacked)
				}
			}
			if why != "" {
				findings = append(findings, diagnosis.Finding{
					Bottleneck: diagnosis.Backlog, Stream: key, Hold: name, Weight: sub.Backlog, Evidence: fmt.Sprintf("its backlog is %d entries, and %s", sub.Backlog, why),
				})
			}
		}
	}
	return findings
}
