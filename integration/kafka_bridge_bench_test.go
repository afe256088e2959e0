package integration

import (
	"encoding/hex"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/stream"
)

// bridgeBench is a host on default options, and 128 MiB of values of one size, or as many as HEADWATER_TEST_RECORDS says.
// The server and the client share the benchmark's process.
type bridgeBench struct {
	kafkaHost
	b             *testing.B
	size, records int
	values        []byte
}

func eachBridgeSize(b *testing.B, run func(*testing.B, int)) {
	for _, size := range []int{100, 1 << 10} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) { run(b, size) })
	}
}

func newBridgeBench(b *testing.B, size int) *bridgeBench {
	// Half of each value is random, and half is the same in all, so that Snappy about halves a batch.
	const distinct = 1 << 14
	var values []byte
	common := hex.AppendEncode(nil, incompressible(size/4))
	for range distinct {
		values = append(append(values, incompressible(size-len(common))...), common...)
	}
	return &bridgeBench{startKafkaHost(b), b, size, kafkaRecords(128 << 20 / size), values}
}

func (w *bridgeBench) record(i int) (key, value []byte) {
	return fmt.Appendf(nil, "key%05d", i%10_000), w.values[i*w.size%len(w.values):][:w.size]
}

func (w *bridgeBench) fillTopic(topic string, opts ...kgo.Opt) {
	ctx, cl := patiently(w.b), franz(w.b, w.address, opts...)
	defer cl.Close()
	createServed(ctx, w.b, cl, topic, 1, nil)
	for i := range w.records {
		key, value := w.record(i)
		cl.Produce(ctx, &kgo.Record{Topic: topic, Key: key, Value: value}, func(_ *kgo.Record, err error) { reportError(w.b, err) })
	}
	check.OK(w.b, cl.Flush(ctx))
}

func (w *bridgeBench) fillStream(name string) {
	ctx := patiently(w.b)
	s := check.Must(w.store.OpenOrCreate(ctx, name, stream.Config{}))(w.b)
	var batch []stream.Entry
	for i := range w.records {
		key, value := w.record(i)
		batch = append(batch, stream.Entry{Key: key, Value: value})
		if len(batch) == 256 || i == w.records-1 {
			check.Must(s.Append(ctx, batch...))(w.b)
			batch = batch[:0]
		}
	}
}

// bridgeReader reads all the records once, and says how long that took.
type bridgeReader struct {
	name string
	read func() time.Duration
}

func (w *bridgeBench) fetching(name, topic string) bridgeReader {
	ctx := patiently(w.b)
	return bridgeReader{name, func() time.Duration {
		cl := franz(w.b, w.address, kgo.ConsumeTopics(topic))
		defer cl.Close()
		start := time.Now()
		for left := w.records * w.size; left > 0; {
			fetches := cl.PollFetches(ctx)
			check.OK(w.b, fetches.Err())
			fetches.EachRecord(func(r *kgo.Record) { left -= len(r.Value) })
		}
		return time.Since(start)
	}}
}

func (w *bridgeBench) scanning(name string, s *headwater.Stream, req stream.ScanRequest) bridgeReader {
	ctx := patiently(w.b)
	return bridgeReader{name, func() time.Duration {
		start, bytes := time.Now(), 0
		for e, err := range s.Scan(ctx, req) {
			if err != nil {
				w.b.Fatal(err)
			}
			bytes += len(e.Value)
		}
		check.Equal(w.b, bytes, w.records*w.size)
		return time.Since(start)
	}}
}

// compare lets readers take turns, and prints the median and the range of each one's rate, and of its ratio to the first's.
// The first round only warms up.
func (w *bridgeBench) compare(readers ...bridgeReader) {
	const rounds, passes = 5, 3
	// The materializer must not work during anyone's turn.
	check.Must(w.store.Materialize(patiently(w.b), materialize.PassOptions{NoGrace: true}))(w.b)
	rates, ratios := make([][]float64, len(readers)), make([][]float64, len(readers))
	for round := range rounds + 1 {
		for turn := range readers {
			i := (round + turn) % len(readers)
			runtime.GC()
			var took time.Duration
			for range passes {
				took += readers[i].read()
			}
			rates[i] = append(rates[i], float64(passes*w.records*w.size)/1e6/took.Seconds())
		}
		for i := range readers {
			ratios[i] = append(ratios[i], rates[i][round]/rates[0][round])
		}
	}
	spread := func(format string, values []float64) string {
		sorted := slices.Sorted(slices.Values(values[1:]))
		return fmt.Sprintf(format+" ("+format+"–"+format+")", sorted[rounds/2], sorted[0], sorted[rounds-1])
	}
	for i, r := range readers {
		fmt.Printf("%s, %s: %s MB/s, ratio %s\n", w.b.Name(), r.name, spread("%.0f", rates[i]), spread("%.2f", ratios[i]))
	}
}

// BenchmarkGoReadsATopic compares kafka.OpenTopic with franz-go over loopback, on the same topic.
func BenchmarkGoReadsATopic(b *testing.B) {
	eachBridgeSize(b, func(b *testing.B, size int) {
		run := func(name string, opts ...kgo.Opt) {
			b.Run(name, func(b *testing.B) {
				w := newBridgeBench(b, size)
				w.fillTopic("t", opts...)
				s := check.Must(kafka.OpenTopic(b.Context(), w.store, "t", partition.RecordsOptions{}))(b)[0]
				w.compare(w.fetching("franz-go", "t"), w.scanning("Go", s, stream.ScanRequest{}), w.scanning("Go, borrowing", s, stream.ScanRequest{Borrow: true}))
			})
		}
		run("uncompressed", kgo.ProducerBatchCompression(kgo.NoCompression()))
		run("snappy") // the client's default
	})
}

// BenchmarkFetchingANativeStream has franz-go fetch an offered stream, and an uncompressed topic with the same records.
func BenchmarkFetchingANativeStream(b *testing.B) {
	eachBridgeSize(b, func(b *testing.B, size int) {
		w := newBridgeBench(b, size)
		w.fillStream("shop/orders")
		w.fillTopic("t", kgo.ProducerBatchCompression(kgo.NoCompression()))
		w.compare(w.fetching("topic", "t"), w.fetching("stream", "shop.orders"))
	})
}
