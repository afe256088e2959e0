package kafka_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/headwater-log/headwater/adapter"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
)

var anyone = kafkatest.Producer{}

func framed(body ...byte) []byte { return kbin.AppendBytes(nil, body) }

func TestABadRequestCostsOnlyItsOwnConnection(t *testing.T) {
	many := kafkatest.Produce("t", 0, nil)
	many.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, 100_001)
	whole := kafkatest.Frame(kafkatest.Create("u", 1))
	for name, frame := range map[string][]byte{
		"a negative size":     {0xff, 0, 0, 0, 0, 0},
		"a huge Produce":      {0x7f, 0, 0, 0, 0, 0},
		"a large Metadata":    {0, 0x40, 0, 1, 0, 3},
		"HTTP":                []byte("GET / HTTP/1.1\r\n\r\n"),
		"half a header":       framed(0, 3, 0),
		"an unknown API":      framed(0x7f, 0, 0, 0, 0, 0, 0, 0, 0, 0),
		"an unserved version": kafkatest.Frame(&kmsg.ProduceRequest{Version: 2}),
		"a body cut short":    framed(whole[4 : len(whole)-5]...),
		"too many partitions": kafkatest.Frame(many),
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				s := w.start(0)
				s.create("t", 1)
				good, bad := s.dial(), s.dial()
				_, _ = bad.Write(frame) // it may not be read to its end
				hungUp(w, bad)
				res, err := kafkatest.Ask[*kmsg.ProduceResponse](good, kafkatest.Produce("t", 0, anyone.Batch("a=1")))
				check.OK(w, err)
				check.Equal(w, res.Topics[0].Partitions[0].BaseOffset, int64(0))
			})
		})
	}
}

func TestALaterApiVersionsIsAnsweredInTheFirst(t *testing.T) {
	bubble(t, func(w *world) {
		conn := w.start(0).dial()
		check.OK(w, check.ErrOf(conn.Write(framed(0, 18, 0, 99, 0, 0, 0, 1, 0xff))))
		frame, err := kafkatest.Read(conn)
		var res kmsg.ApiVersionsResponse
		check.Equal(w, []error{err, res.ReadFrom(frame[4:])}, []error{nil, nil})
		coded(w, res.ErrorCode, kerr.UnsupportedVersion)
		check.Equal(w, len(res.ApiKeys) > 30, true)
	})
}

func TestPipelinedProducesShareFlushesAndOutliveTheirClient(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		s.produce("t", "", anyone.Batch("a=1"))
		s.Inject(func(faults.Call) faults.Fault { return faults.Fault{Delay: 10 * time.Millisecond} })
		before, _ := s.Count(provider.LedgerAppend)
		conn := s.dial()
		for i := range int32(100) {
			req := kafkatest.Produce("t", 0, kafkatest.Producer{ID: 1, Sequence: i}.Batch("b=2"))
			req.Acks = 0
			check.OK(w, check.ErrOf(conn.Write(kafkatest.Frame(req))))
		}
		check.OK(w, conn.Close())
		time.Sleep(time.Second)
		after, _ := s.Count(provider.LedgerAppend)
		_, end := s.read("t")
		check.Equal(w, end, int64(101))
		check.True(w, after-before <= 3)
	})
}

func TestConnectionsAndBytesInFlightAreLimited(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, func(o *kafka.Options) { o.MaxConnections, o.InflightBytes = 3, 100_000 })
		s.create("t", 1)
		synctest.Wait()
		large := kafkatest.Frame(kafkatest.Produce("t", 0, anyone.Batch("a="+strings.Repeat("v", 90_000))))
		stalled, waiting, small := s.dial(), s.dial(), s.dial()
		hungUp(w, s.dial())
		check.OK(w, check.ErrOf(stalled.Write(large[:100])))
		synctest.Wait()
		start := time.Now()
		check.OK(w, check.ErrOf(kafkatest.Ask[*kmsg.ProduceResponse](small, kafkatest.Produce("t", 0, anyone.Batch("b=2")))))
		check.Equal(w, time.Since(start), 0)
		check.OK(w, check.ErrOf(waiting.Write(large)))
		check.OK(w, check.ErrOf(kafkatest.Read(waiting)))
		check.Equal(w, time.Since(start), time.Minute)
		hungUp(w, stalled)

		// An answer that is not read keeps its bytes, until its client is cut off too.
		check.OK(w, check.ErrOf(small.Write(kafkatest.Frame(fetch("t", 1)))))
		time.Sleep(50 * time.Second)
		res, err := kafkatest.Ask[*kmsg.FetchResponse](waiting, fetch("t", 1))
		check.OK(w, err)
		check.True(w, len(res.Topics[0].Partitions[0].RecordBatches) > 90_000)
		check.Equal(w, time.Since(start), 2*time.Minute)
		time.Sleep(11 * time.Minute)
		hungUp(w, waiting)
	})
}

func TestALongPollEndsWithItsClient(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, func(o *kafka.Options) { o.MaxConnections = 1 })
		s.create("t", 1)
		synctest.Wait()
		conn, req := s.dial(), fetch("t", 0)
		req.MinBytes, req.MaxWaitMillis = 1, 200_000
		check.OK(w, check.ErrOf(conn.Write(kafkatest.Frame(req))))
		time.Sleep(100 * time.Second)
		check.OK(w, conn.Close())
		synctest.Wait()
		s.create("u", 1)
	})
}

func TestLogins(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, func(o *kafka.Options) { o.Users = map[string]string{"ann": "secret", "é,=": "pä ss"} })
		for _, c := range []struct {
			name, password string
			good           bool
		}{{"ann", "secret", true}, {"é,=", "pä ss", true}, {"ann", "secre", false}, {"bob", "secret", false}} {
			for _, mechanism := range []sasl.Mechanism{
				plain.Auth{User: c.name, Pass: c.password}.AsMechanism(),
				scram.Auth{User: c.name, Pass: c.password}.AsSha256Mechanism(), scram.Auth{User: c.name, Pass: c.password}.AsSha512Mechanism(),
			} {
				client, err := kgo.NewClient(append(w.client(kgo.SASL(mechanism)), kgo.SeedBrokers("127.0.0.1:9000"))...)
				check.OK(w, err)
				err = client.Ping(w.Context())
				if (err == nil) != c.good {
					w.Errorf("%s as %s: %v", mechanism.Name(), c.name, err)
				}
				client.Close()
			}
		}
		for message, good := range map[string]bool{"\x00ann\x00secret": true, "bob\x00ann\x00secret": false, "\x00bob\x00": false} {
			conn := s.dial()
			check.OK(w, check.ErrOf(kafkatest.Ask[*kmsg.SASLHandshakeResponse](conn, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})))
			check.OK(w, check.ErrOf(conn.Write(framed([]byte(message)...))))
			if !good {
				hungUp(w, conn)
				continue
			}
			check.OK(w, check.ErrOf(kafkatest.Read(conn)))
			check.OK(w, check.ErrOf(kafkatest.Ask[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{})))
		}
		for _, frame := range [][]byte{kafkatest.Frame(&kmsg.MetadataRequest{}), kafkatest.Frame(kafkatest.Produce("t", 0, nil)), {0, 2, 0, 0, 0, 18}} {
			conn := s.dial()
			check.OK(w, check.ErrOf(conn.Write(frame)))
			hungUp(w, conn)
		}
		lingers := s.dial()
		for range 3 {
			check.OK(w, check.ErrOf(kafkatest.Ask[*kmsg.ApiVersionsResponse](lingers, &kmsg.ApiVersionsRequest{})))
			time.Sleep(11 * time.Second)
		}
		hungUp(w, lingers)
	})
}

func TestAnOpenDoorBeyondLoopbackIsRefused(t *testing.T) {
	bubble(t, func(w *world) {
		store := w.start(1).store
		for _, c := range []struct {
			opts adapter.Options
			want outcome.Class
		}{
			{adapter.Options{Advertise: "kafka.example:9092"}, outcome.Invalid},
			{adapter.Options{Unauthenticated: true}, outcome.Invalid},
			{adapter.Options{Advertise: "kafka.example:9092", Unauthenticated: true}, 0},
			{adapter.Options{Advertise: "kafka.example:9092", Users: map[string]string{"a": "b"}}, 0},
		} {
			listener := kafkatest.Listen(0)
			listener.Address = &net.TCPAddr{IP: net.IPv4zero, Port: 9092}
			s, err := kafka.Serve(w.Context(), store, listener, kafka.Options{Options: c.opts})
			check.Equal(w, outcome.ClassOf(err), c.want)
			if err == nil {
				check.OK(w, s.Close(context.Background()))
			}
		}
	})
}

// FuzzRequests sends frames, one after another, to a server that has a topic. It must not panic, hang, or stop serving.
func FuzzRequests(f *testing.F) {
	join := &kmsg.JoinGroupRequest{Version: 3, Group: "g", SessionTimeoutMillis: 9000, ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}}}
	f.Add(slices.Concat(kafkatest.Frame(kafkatest.Produce("t", 0, anyone.Batch("a=1"))), kafkatest.Frame(fetch("t", 0)), kafkatest.Frame(kafkatest.Commit("g", "t", 1)), kafkatest.Frame(join)))
	f.Add(kafkatest.Frame(kafkatest.Create("u", 2, "retention.ms=5")))
	for key := range int16(kmsg.MaxKey) {
		if req := kmsg.RequestForKey(key); req != nil {
			var frames []byte
			for version := range min(req.MaxVersion(), 4) + 1 {
				req.SetVersion(version)
				frames = append(frames, kafkatest.Frame(req)...)
			}
			f.Add(frames)
		}
	}
	f.Fuzz(func(t *testing.T, frames []byte) {
		bubble(t, func(w *world) {
			s := w.start(0)
			s.create("t", 1)
			for len(frames) >= 4 {
				size := min(int(binary.BigEndian.Uint32(frames)), len(frames)-4)
				conn := s.dial()
				check.OK(w, conn.SetDeadline(time.Now().Add(time.Second)))
				_, _ = conn.Write(framed(frames[4 : 4+size]...)) // it may be refused
				_, _ = kafkatest.Read(conn)
				frames = frames[4+size:]
			}
			check.Equal(w, len(ask[*kmsg.MetadataResponse](s, &kmsg.MetadataRequest{Version: 12}).Brokers), 1)
		})
	})
}

func TestCloseEndsAWaitThatHasARequestBehindIt(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		req, start := fetch("t", 0), time.Now()
		req.MinBytes, req.MaxWaitMillis = 1, 200_000
		check.OK(w, check.ErrOf(s.dial().Write(slices.Concat(kafkatest.Frame(req), kafkatest.Frame(req)))))
		time.Sleep(time.Second)
		check.OK(w, s.Close(w.Context()))
		check.Equal(w, time.Since(start).Round(time.Second), time.Second)
	})
}

func heap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // which empties the pools
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAnswersThatAreNotReadKeepLittleMemory(t *testing.T) {
	many := kafkatest.Produce("unknown", 0, nil)
	many.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, 50_000)
	for name, c := range map[string]struct {
		conns  int
		frames []byte
	}{"fetches": {60, kafkatest.Frame(fetch("t", 0))}, "produces": {1, bytes.Repeat(kafkatest.Frame(many), 20)}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				s := w.start(0, func(o *kafka.Options) { o.InflightBytes = 4 << 20 })
				s.create("t", 1)
				for range 2 {
					s.produce("t", "", anyone.Batch("a="+strings.Repeat("v", 1e6)))
				}
				before := heap()
				for range c.conns {
					conn := s.dial()
					go func() { _, _ = conn.Write(c.frames) }() // it may not be read to its end
				}
				time.Sleep(time.Second)
				if grown := heap() - before; grown > 60<<20 {
					w.Errorf("the heap has grown by %d MiB", grown>>20)
				}
			})
		})
	}
}

func TestALongPollDoesNotKeepTheBudgetFromOthers(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, func(o *kafka.Options) { o.InflightBytes = 100_000 })
		s.create("t", 1)
		s.produce("t", "", anyone.Batch("a="+strings.Repeat("v", 90_000)))
		req := fetch("t", 0)
		req.MinBytes, req.MaxWaitMillis = 1e6, 200_000
		conn := s.dial()
		go func() { _, _ = kafkatest.Ask[*kmsg.FetchResponse](conn, req) }()
		time.Sleep(time.Second)
		start := time.Now()
		_, end := s.read("t")
		check.Equal(w, end, int64(1))
		check.True(w, time.Since(start) <= time.Second)
	})
}

// It is on real time, which decompression takes.
func TestAProduceStopsDecompressingAtItsTimeout(t *testing.T) {
	s := (&world{T: t, set: memory.New()}).start(0)
	s.create("t", 1)
	req := kafkatest.Produce("t", 0, kafkatest.Producer{Codec: kgo.ZstdCompression()}.Batch("a="+strings.Repeat("v", 60<<20)))
	req.TimeoutMillis, req.Topics[0].Partitions = 1000, slices.Repeat(req.Topics[0].Partitions, 1000)
	start := time.Now()
	coded(t, ask[*kmsg.ProduceResponse](s, req).Topics[0].Partitions[999].ErrorCode, kerr.KafkaStorageError)
	check.Equal(t, time.Since(start) < 15*time.Second, true)
}
