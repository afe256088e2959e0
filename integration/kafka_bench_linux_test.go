package integration

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// BenchmarkBesideApacheKafka has one client produce and then fetch 256 MiB of 1 KiB records, in turns: on Headwater,
// on Apache Kafka flushing every batch, and on Apache Kafka never flushing. The first round only warms up.
func BenchmarkBesideApacheKafka(b *testing.B) {
	const rounds = 3
	ours := startHeadwater(b, kafkaOptions{}, "--store", b.TempDir())
	apache := startApache(b, kafkaOptions{longLived: true})
	contenders := []struct {
		server  *daemon
		configs map[string]*string
	}{{ours, nil}, {apache, map[string]*string{"flush.messages": kadm.StringPtr("1")}}, {apache, nil}}
	for _, partitions := range []int32{1, 64} {
		b.Run(fmt.Sprint(partitions), func(b *testing.B) {
			figures := map[string][]float64{}
			for round := range rounds + 1 {
				var produce, fetch [3]float64
				for turn := range contenders {
					i := (round + turn) % len(contenders)
					produce[i], fetch[i] = produceAndFetch(b, contenders[i].server, partitions, contenders[i].configs)
				}
				for unit, value := range map[string]float64{
					"produce-MB/s": produce[0], "produce/flushing": produce[0] / produce[1], "produce/unflushed": produce[0] / produce[2],
					"fetch-MB/s": fetch[0], "fetch/apache": fetch[0] / fetch[2],
				} {
					figures[unit] = append(figures[unit], value)
				}
			}
			for unit, values := range figures {
				b.Logf("%s: %.2f", unit, values[1:])
				b.ReportMetric(slices.Sorted(slices.Values(values[1:]))[rounds/2], unit)
			}
			b.ReportMetric(peakMemory(b, ours), "peak-MiB")
			b.ReportMetric(peakMemory(b, ours)/peakMemory(b, apache), "memory/apache")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// produceAndFetch returns the megabytes a second of each, on a new topic.
func produceAndFetch(b *testing.B, server *daemon, partitions int32, configs map[string]*string) (produce, fetch float64) {
	const size, records, inFlight = 1 << 10, 256 << 10, 16 << 10
	ctx, topic, values := patiently(b), fresh(), incompressible(inFlight*size)
	cl := franz(b, server.address, kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(inFlight), kgo.MetadataMinAge(100*time.Millisecond))
	defer cl.Close()
	createServed(ctx, b, cl, topic, partitions, configs)
	send := func(n int) {
		answered := func(_ *kgo.Record, err error) { check(b, err) }
		for i := range n {
			cl.Produce(ctx, &kgo.Record{Partition: int32(i) % partitions, Value: values[i%inFlight*size:][:size]}, answered)
		}
		ok(b, cl.Flush(ctx))
	}
	send(int(partitions)) // every partition is open before the clock starts
	start := time.Now()
	send(records)
	produce = records * size / 1e6 / time.Since(start).Seconds()

	reader := franz(b, server.address, kgo.ConsumeTopics(topic))
	defer reader.Close()
	start = time.Now()
	for n := 0; n < records+int(partitions); {
		fetches := reader.PollFetches(ctx)
		ok(b, fetches.Err())
		n += fetches.NumRecords()
	}
	return produce, records * size / 1e6 / time.Since(start).Seconds()
}

// peakMemory is the most MiB that a process has had resident.
func peakMemory(b *testing.B, d *daemon) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.process.Pid))
	ok(b, err)
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	ok(b, err)
	return kib / 1024
}
