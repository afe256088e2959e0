// Package servertest runs what is built on a store (a consumer, a Kafka server, a Pulsar server) on a
// [storetest.Node], for the tests of diagnosis and of metrics. The servers listen in memory.
//
// It stands apart from storetest so that the engines' tests link no adapter.
package servertest

import (
	"context"
	"errors"
	"net"
	"net/http/httptest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/adapter/pulsar"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// Consume appends an entry for each letter, which is its key, and starts a consumer with the cursor "c".
func Consume(s *storetest.Handle, keys string, opts consume.Options, handler consume.Handler) *consume.Consumer {
	w := s.World
	w.Helper()
	for _, key := range []byte(keys) {
		s.MustAppend(stream.Entry{Key: []byte{key}})
	}
	c := check.Must(consume.Start(w.Context(), "c", []*headwater.Stream{s.Stream}, handler, opts))(w)
	w.Cleanup(func() { _ = c.Close(context.Background()) })
	return c
}

// ByKey is a handler that fails on the key f, panics on p, hangs on h and takes a second on s.
func ByKey(ctx context.Context, d consume.Delivery) error {
	switch string(d.Key) {
	case "f":
		return errors.New("no")
	case "p":
		panic("no")
	case "h":
		<-ctx.Done()
	case "s":
		time.Sleep(time.Second)
	}
	return nil
}

// Broker is a Kafka server and one connection to it.
type Broker struct {
	*kafka.Server
	node     *storetest.Node
	listener *kafkatest.Listener
	conn     net.Conn
}

// Kafka starts a server. Unless the server asks clients to log in, it is given a topic "t" of one partition.
func Kafka(n *storetest.Node, opts kafka.Options) *Broker {
	w := n.World
	w.Helper()
	b := &Broker{node: n, listener: kafkatest.Listen(9092)}
	b.Server = check.Must(kafka.Serve(w.Context(), n.Store, b.listener, opts))(w)
	w.Cleanup(func() { _ = b.Close(context.Background()) })
	b.conn = b.Dial()
	if opts.Users == nil {
		b.Ask(kafkatest.Create("t", 1))
	}
	return b
}

// Dial opens another connection.
func (b *Broker) Dial() net.Conn {
	w := b.node.World
	return check.Must(b.listener.Dial(w.Context()))(w)
}

// Ask sends a request and waits for its response, whatever that says.
func (b *Broker) Ask(req kmsg.Request) {
	_, err := kafkatest.Ask[kmsg.Response](b.conn, req)
	check.OK(b.node.World, err)
}

// Begin leaves a transaction open on two records.
func (b *Broker) Begin() {
	producer := check.Must(kafkatest.Begin(b.conn, "x", "t", 10*time.Minute))(b.node.World)
	req := kafkatest.Produce("t", 0, producer.Batch("a=1", "b=2"))
	req.TransactionID = new("x")
	b.Ask(req)
}

// Intrude appends to the partition's stream what no broker would, and waits until the server has met it.
func (b *Broker) Intrude() { b.intrude(func(*storetest.Handle) {}) }

// Spoil is Intrude with a snapshot past the entry, which then counts as the server's own. So the partition cannot be opened.
func (b *Broker) Spoil() {
	b.intrude(func(s *storetest.Handle) {
		w, status := s.World, s.MustStatus()
		snapshot := check.Must(s.Bookmarks().Take(w.Context(), "kafka-checkpoint", coord.TakeOptions{Term: status.Term}))(w)
		check.OK(w, snapshot.Save(w.Context(), coord.Place{Offset: status.End, State: []byte("no snapshot")}))
	})
}

func (b *Broker) intrude(then func(*storetest.Handle)) {
	w := b.node.World
	page := check.Must(b.node.List(w.Context(), headwater.ListRequest{Prefix: "kafka/topics/"}))(w)
	b.Ask(kafkatest.Produce("t", 0, kafkatest.Producer{}.Batch("a=1")))
	s := b.node.Stream(page.Streams[0].Name, stream.Config{})
	AppendAsAdapter(s, "no batch")
	then(s)
	b.Ask(kafkatest.Produce("t", 0, kafkatest.Producer{}.Batch("a=1")))
	time.Sleep(20 * time.Second)
}

// AppendAsAdapter appends a value to a stream that refuses plain appends.
func AppendAsAdapter(s *storetest.Handle, value string) {
	w := s.World
	writer := check.Must(s.NewWriter(w.Context(), wal.WriterOptions{Adapter: true}))(w)
	check.Must(writer.Append(w.Context(), stream.Entry{Value: []byte(value)}))(w)
}

// Pulsar starts a server. It returns a function that sends a request to its admin API, and its listener.
func Pulsar(n *storetest.Node) (admin func(method, path string), listener *kafkatest.Listener) {
	w := n.World
	w.Helper()
	listener = kafkatest.Listen(6650)
	server := check.Must(pulsar.Serve(w.Context(), n.Store, listener, pulsar.Options{}))(w)
	w.Cleanup(func() { _ = server.Close(context.Background()) })
	admin = func(method, path string) {
		server.Admin().ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, "/admin/v2/"+path, nil))
	}
	return admin, listener
}
