package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/internal/check"
)

// mirrorRecipe returns MirrorMaker's settings as the manual gives them, with the addresses of two servers.
func mirrorRecipe(t *testing.T, source, target string) string {
	page, err := os.ReadFile("../docs/kafka.md")
	check.OK(t, err)
	block := regexp.MustCompile("(?s)```properties\n(.*?)```").FindSubmatch(page)
	if block == nil {
		t.Fatal("docs/kafka.md has no settings for MirrorMaker")
	}
	recipe := string(block[1])
	for example, address := range map[string]string{"kafka.example:9092": source, "headwater.example:9092": target} {
		check.Equal(t, strings.Count(recipe, example), 1, "how often the recipe names "+example)
		recipe = strings.Replace(recipe, example, address, 1)
	}
	return recipe
}

// mirrored returns the first n records of a topic, by partition, as far as a mirror keeps them.
func mirrored(ctx context.Context, t *testing.T, address, topic string, n int) map[int32][]string {
	consumer := franz(t, address, kgo.ConsumeTopics(topic), kgo.MetadataMinAge(100*time.Millisecond), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer consumer.Close()
	records := map[int32][]string{}
	for n > 0 {
		fetches := consumer.PollFetches(ctx)
		check.OK(t, ctx.Err())
		for r := range fetches.RecordsAll() {
			records[r.Partition] = append(records[r.Partition], fmt.Sprintf("%s=%s %v at %d", r.Key, r.Value, r.Headers, r.Timestamp.UnixMilli()))
			n--
		}
	}
	return records
}

// abortOne leaves an aborted record and its marker in a topic's first partition.
func abortOne(ctx context.Context, t *testing.T, address, topic string) {
	producer := franz(t, address, kgo.TransactionalID("aborter"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer producer.Close()
	check.OK(t, producer.BeginTransaction())
	check.OK(t, producer.ProduceSync(ctx, &kgo.Record{Topic: topic, Key: []byte("aborted")}).FirstErr())
	check.OK(t, producer.EndTransaction(ctx, kgo.TryAbort))
	eventually(t, "the marker is written", func() bool {
		stable, err := kadm.NewClient(producer).ListCommittedOffsets(ctx, topic)
		return err == nil && stable[topic][0].Offset == 2
	})
}

// setConfigs returns the configs that are set on a topic itself.
func setConfigs(ctx context.Context, t *testing.T, admin *kadm.Client, topic string) map[string]string {
	described, err := admin.DescribeTopicConfigs(ctx, topic)
	check.OK(t, err)
	check.OK(t, described[0].Err)
	configs := map[string]string{}
	for _, c := range described[0].Configs {
		if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
			configs[c.Key] = c.MaybeValue()
		}
	}
	return configs
}

func TestMirrorMakerMovesRecordsConfigsAndOffsetsFromApacheKafka(t *testing.T) {
	t.Parallel()
	const partitions, each = 2, 50
	ctx := patiently(t)
	javaFrom(ctx, t, "MIRROR") // skips before any server has started
	apache, ours := startApache(t, kafkaOptions{}), startHeadwater(t, kafkaOptions{}, "--store", t.TempDir(), "--no-auto-create")
	producer := franz(t, apache.address, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(100*time.Millisecond))
	source, target := kadm.NewClient(producer), kadm.NewClient(franz(t, ours.address))

	// The records are a month old, so the default retention would delete them.
	topics := map[string]map[string]*string{
		"history": {"retention.ms": new("-1"), "compression.type": new("lz4"), "compression.lz4.level": new("3")},
		"table":   {"cleanup.policy": new("compact"), "compression.type": new("zstd"), "local.retention.ms": new("1000")},
	}
	fill := func(topic string, partition int32) {
		var records []*kgo.Record
		for i := range each {
			records = append(records, &kgo.Record{
				Topic: topic, Partition: partition, Key: fmt.Append(nil, "key", i), Value: fmt.Append(nil, "value", i),
				Headers: []kgo.RecordHeader{{Key: "n", Value: fmt.Append(nil, i)}}, Timestamp: time.Now().AddDate(0, -1, 0),
			})
		}
		check.OK(t, producer.ProduceSync(ctx, records...).FirstErr())
	}
	for topic, configs := range topics {
		createServed(ctx, t, producer, topic, partitions, configs)
		abortOne(ctx, t, apache.address, topic)
		fill(topic, 0)
	}
	fill("table", 1)
	// The first partition starts at 12 there and at 0 here, so the group's offsets must be translated.
	var trim, read kadm.Offsets
	trim.AddOffset("history", 0, 2+10, -1)
	trimmed, err := source.DeleteRecords(ctx, trim)
	check.OK(t, err)
	check.OK(t, trimmed.Error())
	read.AddOffset("history", 0, 2+each, -1)
	check.OK(t, source.CommitAllOffsets(ctx, "readers", read))

	// With these settings MirrorMaker opens no listener: its REST server is off, and JMX is not remote.
	settings := tempFile(t, "mm2.properties", mirrorRecipe(t, apache.address, ours.address))
	mirror := &daemon{
		t: t, name: "MirrorMaker", ready: regexp.MustCompile("Kafka MirrorMaker started"),
		command: func() *exec.Cmd {
			const class = "org.apache.kafka.connect.mirror.MirrorMaker"
			return javaFrom(t.Context(), t, "MIRROR", "-Dorg.slf4j.simpleLogger.log."+class+"=info", class, settings, "--clusters", "headwater")
		},
	}
	mirror.start()

	translated := func(partition int32, least int64) (at int64) {
		eventually(t, fmt.Sprint("the group has an offset in partition ", partition), func() bool {
			offsets, err := target.FetchOffsets(ctx, "readers")
			check.OK(t, err)
			at = offsets["history"][partition].At
			return at >= least
		})
		return at
	}
	check.Equal(t, translated(0, each-10), each-10, "the offset at the end of a partition")

	// MirrorMaker has at most ten of its pairs of offsets in flight, and drops the others but each partition's last.
	// It translates no offset below a partition's first pair. So this partition is filled once the others are done.
	mirrored(ctx, t, ours.address, "table", partitions*each)
	fill("history", 1)
	read.AddOffset("history", 1, 20, -1)
	check.OK(t, source.CommitAllOffsets(ctx, "readers", read))
	for topic, n := range map[string]int{"history": partitions*each - 10, "table": partitions * each} {
		check.Equal(t, mirrored(ctx, t, ours.address, topic, n), mirrored(ctx, t, apache.address, topic, n), "the records of "+topic)
		check.Equal(t, setConfigs(ctx, t, target, topic), setConfigs(ctx, t, source, topic), "the configs of "+topic)
	}
	behind := translated(1, 1)
	if behind > 20 {
		t.Fatalf("the group had read 20 records of a partition, and would go on from %d", behind)
	}
	left, err := source.ListTopics(ctx)
	check.OK(t, err)
	check.Equal(t, left.Names(), []string{"history", "table"}, "the topics in Apache Kafka")
	mirror.kill()
	apache.kill()

	out, err := javaFrom(ctx, t, "MIRROR", "Inspect", ours.address, "history").CombinedOutput()
	if err != nil || !strings.Contains(string(out), "passed\n") {
		t.Fatalf("the admin client: %v: %s", err, lastOf(string(out)))
	}
}
