// Package kafka serves Apache Kafka's protocol on a Headwater store, to unmodified clients.
//
// Partitions are streams, kept by package partition. Topics are records of the store's. Groups and
// transactions live in compacted internal streams. Servers that share a store form a cluster, in which a
// partition moves by a takeover of its stream, with nothing to copy. docs/kafka.md lists what is supported.
package kafka

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter"
	"github.com/headwater-log/headwater/adapter/internal/cluster"
	"github.com/headwater-log/headwater/adapter/internal/front"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	protocol = "kafka"
	// format is the latest of all that this package stores, and of the calls between servers.
	// A cluster has firstFormat until it uses something that needs a later one.
	format, firstFormat = 2, 1
	// accessFormat is the first whose servers enforce permissions.
	accessFormat = 2
	// requestTimeout bounds the store's part in a request.
	requestTimeout = 30 * time.Second
	// longestTimeout is the most that the protocol can express.
	longestTimeout = math.MaxInt32 * time.Millisecond
)

// Options configures a server. The zero value works.
type Options struct {
	adapter.Options
	// Partitions is how many a topic gets unless it asks for a number. The default is 1.
	Partitions int32
	// NoAutoCreate keeps a topic from being created by its first use.
	NoAutoCreate bool
	// Profile is that of the streams that it creates. The default is the store's.
	Profile stream.Profile
	// MaxTransactionTimeout is the longest timeout that a transactional producer may ask for.
	// The default is an hour, which is what Flink asks for.
	MaxTransactionTimeout time.Duration
	// InitialRebalanceDelay is how long an empty group's first rebalance waits for more members. It waits
	// again while they keep coming, up to their rebalance timeout. The default is not to wait.
	InitialRebalanceDelay time.Duration
	// ConsumerSessionTimeout is how long a member of the consumer protocol (KIP-848) may be silent before it loses
	// its partitions. The default is 45 s. In the classic protocol, each client chooses its own.
	ConsumerSessionTimeout time.Duration
	// ConsumerHeartbeatInterval is how often such a member is told to send a heartbeat, and so how soon it learns
	// of a rebalance. It must be below the session timeout. The default is 5 s, or a third of that timeout if that is less.
	ConsumerHeartbeatInterval time.Duration

	// OfferPrefixes offers to consumers each of the host's streams whose name begins with one of them. Its topic has
	// that name, with a dot for each slash. A last part that is a number is a partition: "shop/orders/2" is partition 2 of "shop.orders".
	OfferPrefixes []string
	// Offers offers streams under names of the host's choosing. It maps each topic to the streams that are its partitions, in order.
	//
	// Offered topics can only be read. Give all the servers of a cluster the same offers.
	Offers map[string][]string
}

// Server is one Kafka broker.
type Server struct {
	opts   Options
	store  *headwater.Store
	rec    *metrics.Recorder
	front  *front.Front
	node   *cluster.Node
	apis   map[int16]api
	rights map[kmsg.Key]right

	topics       *topics
	producerIDs  producerIDs
	logs         *cluster.Owned[*partition.Log]
	groups       *cluster.Owned[*groups]
	transactions *cluster.Owned[*transactions]
	lags         lags
	patterns     patterns
	// keyless counts the calls of Produce that have had no key.
	keyless atomic.Uint32

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
	ending front.Ending
}

// Serve joins the store's cluster, and serves a listener until Close, which closes it. ctx covers only the start.
func Serve(ctx context.Context, store *headwater.Store, listener net.Listener, opts Options) (_ *Server, err error) {
	opts.Partitions = cmp.Or(opts.Partitions, 1)
	if opts.Partitions < 0 || opts.Partitions > MaxPartitions {
		return nil, outcome.New(outcome.Invalid, "a topic has from 1 to %d partitions, not %d", MaxPartitions, opts.Partitions)
	}
	if err := (stream.Config{Profile: opts.Profile}).Check(); err != nil {
		return nil, err
	}
	opts.MaxTransactionTimeout = cmp.Or(opts.MaxTransactionTimeout, time.Hour)
	if opts.MaxTransactionTimeout < time.Millisecond || opts.MaxTransactionTimeout > longestTimeout {
		return nil, outcome.New(outcome.Invalid, "the longest transaction timeout is from 1ms to %v, not %v", longestTimeout, opts.MaxTransactionTimeout)
	}
	if opts.InitialRebalanceDelay < 0 || opts.InitialRebalanceDelay > longestTimeout {
		return nil, outcome.New(outcome.Invalid, "the first rebalance's delay is from 0 to %v, not %v", longestTimeout, opts.InitialRebalanceDelay)
	}
	if err := opts.settleConsumerTiming(); err != nil {
		return nil, err
	}
	offers, err := newOffers(store, &opts)
	if err != nil {
		return nil, err
	}
	if err := offers.refresh(ctx); err != nil {
		return nil, err
	}
	s := &Server{
		opts: opts, store: store, rec: store.Recorder(), apis: apis(), rights: rights(),
		producerIDs: producerIDs{ns: store.Namespace("kafka/producers"), refilling: semaphore.NewWeighted(1)},
	}
	s.front, err = front.New(listener, front.ForStore(opts.Options, store.Dir()), s.rec, protocol)
	if err != nil {
		return nil, err
	}
	self := cluster.Member{ID: opts.Node, Host: s.front.Host, Port: s.front.Port, Format: format}
	s.node, err = cluster.Join(ctx, store, cluster.Config{Protocol: protocol, Self: self, TTL: s.front.LeaseTTL, Preempt: opts.Preempt, FirstFormat: firstFormat})
	if err != nil {
		return nil, err
	}
	s.topics, err = loadTopics(ctx, store, opts.Profile, offers)
	if err == nil {
		err = s.front.OpenGate(ctx, store, func(ctx context.Context) error { return s.node.Raise(ctx, accessFormat) })
	}
	if err != nil {
		s.node.Leave()
		return nil, err
	}
	partition.RegisterCodec(store)
	s.producerIDs.node = s.node
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.logs = cluster.NewOwned(s.node, "partition", s.openLog)
	s.groups = cluster.NewOwned(s.node, "groups", s.openGroups)
	s.transactions = cluster.NewOwned(s.node, "transactions", s.openTransactions)
	s.node.Answer(s.answer)
	s.wg.Go(func() { s.topics.follow(s.ctx) })
	s.wg.Go(func() { offers.follow(s.ctx) })
	s.wg.Go(s.keepOpen)
	s.wg.Go(s.keepHouse)
	s.wg.Go(s.followLag)
	s.front.Serve(s.serve)
	return s, nil
}

// Close ends every connection, saves the partitions' producer snapshots and leaves the cluster. It may be
// repeated. If ctx ends first, that goes on by itself. Close the store afterwards.
func (s *Server) Close(ctx context.Context) error {
	return s.ending.Await(ctx, func() {
		s.cancel()
		s.front.Close()
		s.wg.Wait()
		s.transactions.Close()
		s.groups.Close()
		s.logs.Close()
		s.node.Leave()
	})
}

func (s *Server) openLog(ctx context.Context, key string, epoch int32) (*partition.Log, error) {
	id, _ := partition.ParseID(key) // the key was made from one
	t := s.topics.byID(id.TopicID)
	if t == nil {
		return nil, outcome.New(outcome.NotFound, "its topic has been deleted")
	}
	return partition.Open(ctx, s.store, id, epoch, t.config)
}

// lead returns the log of a partition that this server leads, or an error code. current
// is the leader epoch that the client knows, or -1.
func (s *Server) lead(ctx context.Context, t *topic, index, current int32) (*partition.Log, int16) {
	if t == nil || index < 0 || index >= t.Ready {
		return nil, unknownTopic
	}
	if t.name == groupsTopic || t.offered != nil {
		return nil, topicForbidden
	}
	log, epoch, err := s.openLed(ctx, t, index)
	switch {
	case outcome.ClassOf(err) == outcome.Refused: // a wrapper has refused the takeover or the replay, which says nothing of any one batch
		return nil, topicForbidden
	case err != nil:
		return nil, partition.Code(outcome.Restate(err, outcome.KnownNotCommitted))
	case current > epoch:
		return nil, unknownLeaderEpoch
	case current != -1 && current < epoch:
		return nil, fencedLeaderEpoch
	}
	return log, 0
}

// openLed returns the log of a partition that this server leads, with the topic's settings in force, and its leader epoch.
func (s *Server) openLed(ctx context.Context, t *topic, index int32) (*partition.Log, int32, error) {
	log, epoch, err := s.logs.Get(ctx, t.streams[index])
	if err != nil {
		return nil, 0, err
	}
	log.Raise(epoch)
	if *log.Config() != t.config { // it may be the topic that is out of date
		if now := s.topics.byID(t.ID); now != nil {
			err = log.Configure(ctx, now.config)
		}
	}
	return log, epoch, err
}

// keepOpen opens what this server owns before anyone asks: coordinators have timeouts to
// run, and a partition's old producer snapshot holds back its retention.
func (s *Server) keepOpen() {
	for s.ctx.Err() == nil {
		view, all, settled := s.node.View(), s.topics.all(), true
		for i := range shards {
			settled = prepare(s, s.groups, view, shardName(groupsPrefix, i)) && settled
			settled = prepare(s, s.transactions, view, shardName(transactionsPrefix, i)) && settled
		}
		wanted := map[string]bool{}
		for _, t := range all {
			for i, key := range t.streams {
				wanted[key] = true
				if log, open := s.logs.Prepare(key); open && *log.Config() != t.config {
					ctx, cancel := context.WithTimeout(s.ctx, requestTimeout)
					_, code := s.lead(ctx, t, int32(i), -1)
					cancel()
					settled = settled && code == 0
				} else if !open && s.node.Owns(view, key) {
					settled = false
				}
			}
		}
		s.logs.Keep(func(key string) bool { return wanted[key] || s.topics.has(key) })
		wait := 10 * time.Second
		if !settled {
			wait = time.Second
		}
		select {
		case <-view.Replaced():
		case <-s.topics.changed:
		case <-time.After(wait):
		case <-s.ctx.Done():
		}
	}
}

func prepare[T cluster.Resource](s *Server, owned *cluster.Owned[T], view *cluster.View, key string) (settled bool) {
	_, open := owned.Prepare(key)
	return open || !s.node.Owns(view, key)
}

// keepHouse finishes what others have left half done.
func (s *Server) keepHouse() {
	defer s.rec.Observe(s.observe)()
	defer s.rec.Examine(s.examine)()
	const interval = 15 * time.Second
	for round := 0; wait.Sleep(s.ctx, interval); round++ {
		ctx, cancel := context.WithTimeout(s.ctx, 4*interval)
		s.topics.refreshStale(ctx)
		var err error
		if s.node.Owns(s.node.View(), controllerKey) {
			err = s.topics.completeAll(ctx)
			if round%int(time.Hour/interval) == 0 {
				err = cmp.Or(err, s.topics.sweep(ctx, ""))
			}
		}
		cancel()
		if err != nil && s.ctx.Err() == nil {
			s.rec.Log().Warn("the Kafka server's housekeeping failed", "error", fmt.Sprint(err))
		}
	}
}

// controllerKey's owner does the cluster's housekeeping. Any server can answer an administrator.
const controllerKey = "controller"
