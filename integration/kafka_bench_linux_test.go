package integration

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

// BenchmarkBesideApacheKafka has one client produce and then fetch 256 MiB of 1 KiB records, in turns: on Apache Kafka flushing
// every batch, on Apache Kafka never flushing, and on Headwater with two profiles. It then times records from
// producer to consumer at a fixed rate. The first round only warms up.
func BenchmarkBesideApacheKafka(b *testing.B) {
	const rounds, flushing, unflushed = 5, 0, 1
	apache := startApache(b, kafkaOptions{longLived: true})
	contenders := []struct {
		name    string
		server  *daemon
		configs map[string]*string
	}{
		flushing: {"flushing", apache, map[string]*string{"flush.messages": kadm.StringPtr("1")}}, unflushed: {"unflushed", apache, nil},
		{"LedgerOnly", startHeadwater(b, kafkaOptions{}, "--store", b.TempDir(), "--profile", stream.LedgerOnly.String()), nil},
		{"default", startHeadwater(b, kafkaOptions{}, "--store", b.TempDir()), nil},
	}
	for _, partitions := range []int32{1, 64} {
		b.Run(fmt.Sprint(partitions), func(b *testing.B) {
			figures := map[string][]float64{}
			for round := range rounds + 1 {
				produce, fetch, tail := make([]float64, len(contenders)), make([]float64, len(contenders)), make([]float64, len(contenders))
				for turn := range contenders {
					i := (round + turn) % len(contenders)
					produce[i], fetch[i] = produceAndFetch(b, contenders[i].server, partitions, contenders[i].configs)
					awaitQuiet(b, contenders[i].server)
					tail[i] = endToEnd(b, contenders[i].server, partitions, contenders[i].configs).Seconds() * 1000
					awaitQuiet(b, contenders[i].server)
				}
				for i, c := range contenders {
					values := map[string]float64{"produce MB/s": produce[i], "fetch MB/s": fetch[i], "p99 ms": tail[i], "peak MiB": peakMemory(b, c.server)}
					if c.server != apache {
						values["produce over flushing"], values["produce over unflushed"] = produce[i]/produce[flushing], produce[i]/produce[unflushed]
						values["fetch over unflushed"], values["memory over Kafka"] = fetch[i]/fetch[unflushed], peakMemory(b, c.server)/peakMemory(b, apache)
					}
					for name, value := range values {
						figures[c.name+", "+name] = append(figures[c.name+", "+name], value)
					}
				}
			}
			for _, name := range slices.Sorted(maps.Keys(figures)) {
				sorted := slices.Sorted(slices.Values(figures[name][1:]))
				fmt.Printf("%d partitions, %s: %.2f (%.2f–%.2f)\n", partitions, name, sorted[rounds/2], sorted[0], sorted[rounds-1])
			}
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
		answered := func(_ *kgo.Record, err error) { reportError(b, err) }
		for i := range n {
			cl.Produce(ctx, &kgo.Record{Partition: int32(i) % partitions, Value: values[i%inFlight*size:][:size]}, answered)
		}
		check.OK(b, cl.Flush(ctx))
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
		check.OK(b, fetches.Err())
		n += fetches.NumRecords()
	}
	return produce, records * size / 1e6 / time.Since(start).Seconds()
}

// endToEnd sends 5,000 records a second for 2 s. It returns the p99 of the time from when a record was due until a consumer has it.
func endToEnd(b *testing.B, server *daemon, partitions int32, configs map[string]*string) time.Duration {
	const size, records, every = 1 << 10, 10_000, 200 * time.Microsecond
	ctx, topic, values := patiently(b), fresh(), incompressible(records*size)
	cl := franz(b, server.address, kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0), kgo.MetadataMinAge(100*time.Millisecond))
	defer cl.Close()
	createServed(ctx, b, cl, topic, partitions, configs)
	reader := franz(b, server.address, kgo.ConsumeTopics(topic), kgo.MetadataMinAge(100*time.Millisecond))
	defer reader.Close()
	send := func(i int) {
		record := &kgo.Record{Partition: int32(i) % partitions, Value: values[i*size:][:size]}
		cl.Produce(ctx, record, func(_ *kgo.Record, err error) { reportError(b, err) })
	}
	receive := func(n int, each func(*kgo.Record)) {
		for n > 0 {
			fetches := reader.PollFetches(ctx)
			check.OK(b, fetches.Err())
			fetches.EachRecord(each)
			n -= fetches.NumRecords()
		}
	}
	for i := range int(partitions) { // every partition is open, and the consumer is waiting, before the clock starts
		send(i)
	}
	receive(int(partitions), func(*kgo.Record) {})

	start := time.Now()
	due := func(i int) time.Time { return start.Add(time.Duration(i) * every) }
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		for i := range records {
			time.Sleep(time.Until(due(i)))
			send(i)
		}
	})
	var took []time.Duration
	receive(records, func(r *kgo.Record) {
		took = append(took, time.Since(due(int(r.Offset-1)*int(partitions)+int(r.Partition))))
	})
	sending.Wait()
	check.OK(b, cl.Flush(ctx))
	slices.Sort(took)
	return took[len(took)*99/100]
}

// awaitQuiet returns once a server has done the work that it had put off, which must not fall into another's turn.
func awaitQuiet(b *testing.B, d *daemon) {
	const period = 600 * time.Millisecond
	for before := -period; ; time.Sleep(period) {
		now := processorTime(b, d)
		if now-before < period/10 {
			return
		}
		before = now
	}
}

func processorTime(b *testing.B, d *daemon) time.Duration {
	const userField, systemField, tick = 13, 14, 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", d.process.Pid))
	check.OK(b, err)
	fields := strings.Fields(string(stat))
	var user, system int64
	_, err = fmt.Sscan(fields[userField]+" "+fields[systemField], &user, &system)
	check.OK(b, err)
	return time.Duration(user+system) * tick
}

// peakMemory is the most MiB that a process has had resident.
func peakMemory(b *testing.B, d *daemon) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.process.Pid))
	check.OK(b, err)
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	check.OK(b, err)
	return kib / 1024
}
