package peers

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/headwater-log/headwater/internal/check"
)

// natsLog is JetStream in this process, on no socket.
type natsLog struct {
	ctx     context.Context
	server  *server.Server
	conn    *nats.Conn
	js      jetstream.JetStream
	streams []jetstream.Stream
	batches atomic.Int64
}

func startNATS(t testing.TB, dir string, syncAlways bool) *natsLog {
	srv, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", DontListen: true, NoLog: true, NoSigs: true, JetStream: true, StoreDir: dir, SyncAlways: syncAlways,
	})
	check.OK(t, err)
	srv.Start()
	if !srv.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	l := &natsLog{ctx: t.Context(), server: srv}
	l.conn, err = nats.Connect("", nats.InProcessServer(srv), nats.NoReconnect())
	check.OK(t, err)
	l.js, err = jetstream.New(l.conn, jetstream.WithDefaultTimeout(time.Minute))
	check.OK(t, err)
	return l
}

func openNATS(t testing.TB, s setup) log {
	l := startNATS(t, s.dir, true)
	for i := range s.streams {
		stream, err := l.js.CreateOrUpdateStream(l.ctx, jetstream.StreamConfig{Name: fmt.Sprint("s", i), AllowAtomicPublish: true, AllowDirect: true})
		check.OK(t, err)
		l.streams = append(l.streams, stream)
	}
	return l
}

func (l *natsLog) appender(stream int, records [][]byte) func() error {
	subject := fmt.Sprint("s", stream)
	return func() error {
		msg := &nats.Msg{Subject: subject, Data: records[0]}
		if len(records) > 1 { // an atomic batch shares a flush
			msg.Header = nats.Header{server.JSBatchId: {fmt.Sprint(l.batches.Add(1))}}
			for i, record := range records {
				msg.Data, msg.Header[server.JSBatchSeq] = record, []string{strconv.Itoa(i + 1)}
				if i == len(records)-1 {
					msg.Header[server.JSBatchCommit] = []string{"1"}
				} else if err := l.conn.PublishMsg(msg); err != nil {
					return err
				}
			}
		}
		_, err := l.js.PublishMsg(l.ctx, msg)
		return err
	}
}

func (l *natsLog) scan(n int, visit func([]byte)) error {
	consumer, err := l.streams[0].OrderedConsumer(l.ctx, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(8192))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for range n {
		msg, err := messages.Next()
		if err != nil {
			return err
		}
		visit(msg.Data())
	}
	return nil
}

func (l *natsLog) get(i int) ([]byte, error) {
	msg, err := l.streams[0].GetMsg(l.ctx, uint64(i)+1)
	if err != nil {
		return nil, err
	}
	return msg.Data, nil
}

func (l *natsLog) close() error {
	l.conn.Close()
	l.server.Shutdown()
	l.server.WaitForShutdown()
	return nil
}
