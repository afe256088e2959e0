package headwater_test

import (
	"context"
	"net"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// broker is a Kafka server with a topic "t", and one connection to it.
type broker struct {
	*kafka.Server
	n        *node
	listener *kafkatest.Listener
	conn     net.Conn
}

func (n *node) broker(opts kafka.Options) *broker {
	b := &broker{n: n, listener: kafkatest.Listen(9092)}
	var err error
	b.Server, err = kafka.Serve(n.w.Context(), n.Store, b.listener, opts)
	ok(n.w, err)
	n.w.Cleanup(func() { _ = b.Close(context.Background()) })
	if b.conn = b.dial(); opts.Users == nil {
		b.ask(kafkatest.Create("t", 1))
	}
	return b
}

func (b *broker) dial() net.Conn {
	conn, err := b.listener.Dial(b.n.w.Context())
	ok(b.n.w, err)
	return conn
}

func (b *broker) ask(req kmsg.Request) { ok(b.n.w, second(kafkatest.Ask[kmsg.Response](b.conn, req))) }

// begin leaves a transaction open on two records.
func (b *broker) begin() {
	p, err := kafkatest.Begin(b.conn, "x", "t", 10*time.Minute)
	ok(b.n.w, err)
	req := kafkatest.Produce("t", 0, p.Batch("a=1", "b=2"))
	req.TransactionID = new("x")
	b.ask(req)
}

// spoil appends to the partition's stream what no broker would.
func (b *broker) spoil() {
	page, err := b.n.List(b.n.w.Context(), headwater.ListRequest{Prefix: "kafka/topics/"})
	ok(b.n.w, err)
	b.ask(kafkatest.Produce("t", 0, kafkatest.Producer{}.Batch("a=1")))
	b.n.stream(page.Streams[0].Name, stream.Config{}).add("no batch")
	b.ask(kafkatest.Produce("t", 0, kafkatest.Producer{}.Batch("a=1")))
	time.Sleep(20 * time.Second)
}

var kafkaConditions = map[string]func(*gauged){
	"a partition's bounds": func(g *gauged) {
		b := g.node().broker(kafka.Options{})
		b.ask(kafkatest.Produce("t", 0, kafkatest.Producer{}.Batch("a=1", "b=2", "c=3")))
		b.ask(kafkatest.Produce("t", 1, nil))
		b.ask(kafkatest.Commit("g", "t", 2))
		b.begin()
		b.ask(&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}}}})
		b.ask(&kmsg.FetchRequest{Version: 4, MinBytes: 1, MaxWaitMillis: 20_000, Topics: []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{{FetchOffset: 5}}}}})
		for bound, want := range map[string]float64{"high_watermark": 5, "last_stable": 3, "log_start": 1} {
			g.want(want, "kafka.published", bound)
		}
		g.want(2, "kafka.unstable")
		g.want(3, "kafka.group.lag", "g", "t")
		g.want(2, "server.requests", "kafka", "Produce", "!code")
		g.want(1, "server.requests", "Produce", "UNKNOWN_TOPIC_OR_PARTITION")
		g.sums(1, 20, "server.request.duration", "Fetch")
		g.want(1, "server.connections", "kafka")
		g.want(1, "server.members", "kafka")
	},
	"a new leader": func(g *gauged) {
		n := g.open()
		b := n.broker(kafka.Options{})
		b.begin()
		b.ask(kafkatest.Commit("g", "t", 2))
		n.crash()
		ok(g, b.Close(g.Context()))
		g.node().broker(kafka.Options{})
		time.Sleep(time.Second)
		g.want(1, "server.activations", "kafka", "!error.type")
		for role, want := range map[string][2]float64{"partition": {1, 1}, "groups": {8, 1}, "transactions": {8, 2}} {
			g.want(want[0], "server.open.duration", role, "!error.type")
			g.want(want[1], "server.replayed", role)
		}
	},
	"a partition that does not open": func(g *gauged) {
		g.node().broker(kafka.Options{}).spoil()
		g.want(1, "server.unopened")
		equal(g, strings.Contains(g.series(g, "server.open.duration", "damaged")[0].String(), "partition"), true)
	},
	"a lost lease": func(g *gauged) {
		n := g.node()
		n.broker(kafka.Options{})
		n.Inject(func(faults.Call) faults.Fault { return faults.Fault{Kind: faults.Fail} })
		time.Sleep(40 * time.Second)
		g.want(0, "server.members")
		g.want(1, "server.activations", "timeout")
		n.Inject(nil)
		time.Sleep(20 * time.Second)
		g.want(1, "server.members")
	},
	"bad clients": func(g *gauged) {
		var opts kafka.Options
		opts.Users, opts.MaxConnections = map[string]string{"a": "b"}, 2
		b := g.node().broker(opts)
		for reason, frame := range map[string][]byte{
			"malformed": {0, 0, 0, 2, 0, 3}, "too_large": {1, 0, 0, 0, 0, 0},
			"unsupported": kafkatest.Frame(&kmsg.ProduceRequest{}), "unauthenticated": kafkatest.Frame(&kmsg.MetadataRequest{}),
		} {
			ok(g, second(b.dial().Write(frame)))
			time.Sleep(time.Second)
			g.want(1, "server.disconnects", reason)
		}
		b.dial()
		b.dial()
		time.Sleep(time.Second)
		g.want(1, "server.disconnects", "too_many")
	},
}
