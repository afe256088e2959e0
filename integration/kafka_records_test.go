package integration

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/stream"
)

// The same records go to both of these topics, which have one partition each.
const keptTopic, compactedTopic = "kept", "compacted"

// everyCodec is in the order of Kafka's numbers for them.
var everyCodec = []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}

// history writes to keptTopic and compactedTopic, and remembers what it has committed.
type history struct {
	t       *testing.T
	ctx     context.Context
	address string
	batches int
	// committed has each topic's records in the order of their transactions' ends.
	committed map[string][]*kgo.Record
}

// producer retries for as long as the server may be down.
func (h *history) producer(opts ...kgo.Opt) *kgo.Client {
	return franz(h.t, h.address, append(opts, kgo.MetadataMinAge(100*time.Millisecond), kgo.AlwaysRetryEOF(),
		kgo.RequestRetries(1000), kgo.RetryTimeout(3*time.Minute), kgo.UnknownTopicRetries(-1))...)
}

// begin returns a producer in a transaction that does not time out.
func (h *history) begin(id string, opts ...kgo.Opt) *kgo.Client {
	cl := h.producer(append(opts, kgo.TransactionalID(id), kgo.TransactionTimeout(time.Hour))...)
	check.OK(h.t, cl.BeginTransaction())
	return cl
}

// write sends records whose values begin with a label. Compaction will keep some of them and drop others.
func (h *history) write(cl *kgo.Client, label string) (records []*kgo.Record) {
	h.batches++
	for _, topic := range []string{keptTopic, compactedTopic} {
		for i := range 8 {
			r := &kgo.Record{Topic: topic, Key: fmt.Append(nil, "shared", i), Value: []byte(compressible(label, i))}
			r.Timestamp = time.Now().Add(-time.Duration(i%3) * time.Minute)
			if i%2 == 1 {
				r.Key = fmt.Append(nil, "own", h.batches, ".", i)
			}
			switch i {
			case 1:
				r.Headers = []kgo.RecordHeader{{Key: "h", Value: []byte(label)}, {Key: "h", Value: []byte{}}, {Key: "null"}}
			case 2, 3:
				r.Value = nil
			case 5:
				r.Value = []byte{}
			}
			records = append(records, r)
		}
	}
	check.OK(h.t, cl.ProduceSync(h.ctx, records...).FirstErr())
	return records
}

func (h *history) remember(records []*kgo.Record) {
	for _, r := range records {
		h.committed[r.Topic] = append(h.committed[r.Topic], r)
	}
}

func (h *history) commit(cl *kgo.Client, records []*kgo.Record) {
	check.OK(h.t, cl.EndTransaction(h.ctx, kgo.TryCommit))
	h.remember(records)
}

// writeEveryCodec interleaves, in each codec, a transaction that commits, records of none, and a transaction that aborts.
func (h *history) writeEveryCodec() {
	for number, codec := range everyCodec {
		compression := kgo.ProducerBatchCompression(codec)
		plain := h.producer(compression)
		committer, aborter := h.begin(fresh(), compression), h.begin(fresh(), compression)
		records := h.write(committer, "committed")
		h.remember(h.write(plain, "plain"))
		h.write(aborter, "aborted")
		h.commit(committer, records)
		check.OK(h.t, aborter.EndTransaction(h.ctx, kgo.TryAbort))
		check.Equal(h.t, int(records[0].Attrs.CompressionType()), number, "the codec that was used")
		for _, cl := range []*kgo.Client{plain, committer, aborter} {
			cl.Close()
		}
	}
}

// awaitStable waits until every transaction marker has been written, but those of a transaction that begins with some records.
func (h *history) awaitStable(open []*kgo.Record, topics ...string) {
	admin := kadm.NewClient(h.producer())
	eventually(h.t, "the transactions have ended", func() bool {
		stable, stableErr := admin.ListCommittedOffsets(h.ctx, topics...)
		ends, endsErr := admin.ListEndOffsets(h.ctx, topics...)
		settled := stableErr == nil && endsErr == nil && stable.Error() == nil && ends.Error() == nil
		ends.Each(func(end kadm.ListedOffset) {
			if i := slices.IndexFunc(open, func(r *kgo.Record) bool { return r.Topic == end.Topic }); i >= 0 {
				end.Offset = open[i].Offset
			}
			settled = settled && stable[end.Topic][end.Partition].Offset == end.Offset
		})
		return settled
	})
}

// left returns a topic's committed records, less those that compaction up to an offset drops.
func (h *history) left(topic string, coverage stream.Offset) []*kgo.Record {
	records := slices.SortedFunc(slices.Values(h.committed[topic]), func(a, b *kgo.Record) int { return int(a.Offset - b.Offset) })
	last := map[string]int64{}
	for _, r := range records {
		if r.Offset < int64(coverage) {
			last[string(r.Key)] = r.Offset
		}
	}
	return slices.DeleteFunc(records, func(r *kgo.Record) bool { return r.Offset < last[string(r.Key)] })
}

// compactStopped compacts the store of a server that has stopped, and returns the status of compactedTopic.
func compactStopped(ctx context.Context, t *testing.T, dir string) stream.Status {
	store := check.Must(headwater.Open(ctx, dir, headwater.Options{}))(t)
	defer func() { check.OK(t, store.Close(ctx)) }()
	partition.RegisterCodec(store)
	s := check.Must(kafka.OpenTopic(ctx, store, compactedTopic, partition.RecordsOptions{}))(t)[0]
	check.Must(store.Materialize(ctx, materialize.PassOptions{NoGrace: true}))(t)
	return check.Must(s.Status(ctx))(t)
}

func scanLines(ctx context.Context, t *testing.T, s *headwater.Stream) (lines []string) {
	for e, err := range s.Entries(ctx, stream.Oldest) {
		check.OK(t, err)
		lines = append(lines, entryLine(e))
	}
	return lines
}

func TestGoReadsWhatTheJavaConsumerReads(t *testing.T) {
	t.Parallel()
	const javaTopic, javaRecords = "java", 20
	ctx, dir := patiently(t), t.TempDir()
	server := startHeadwater(t, kafkaOptions{port: steadyPort(t)}, "--store", dir)
	h := &history{t: t, ctx: ctx, address: server.address, committed: map[string][]*kgo.Record{}}
	cl := h.producer()
	createServed(ctx, t, cl, keptTopic, 1, nil)
	createServed(ctx, t, cl, compactedTopic, 1, map[string]*string{"cleanup.policy": new("compact")})
	createServed(ctx, t, cl, javaTopic, 2, nil)
	runJavaBridge(ctx, t, "transact", server.address, javaTopic, fmt.Sprint(javaRecords))
	h.writeEveryCodec()

	// The kill falls among the load's requests, and within two transactions. One commits afterwards, and a new producer aborts the other.
	survivor := h.begin("survivor")
	survived := h.write(survivor, "committed")
	h.write(h.begin("orphan"), "aborted")
	load := startLoad(t, server.address)
	load.progresses("at first")
	server.kill()
	server.start()
	load.progresses("after the kill")
	load.verify()
	h.commit(survivor, survived)
	heir := h.begin("orphan")
	h.commit(heir, h.write(heir, "committed"))

	// A server that stops saves its producer snapshots, unless that takes too long. Compaction can come up to them.
	var coverage stream.Offset
	eventually(t, "all that is written is compacted", func() bool {
		h.awaitStable(nil, keptTopic, compactedTopic)
		server.stop()
		status := compactStopped(ctx, t, dir)
		server.start()
		coverage = status.Compacted.End
		return coverage == status.End
	})
	// This lag keeps compaction where it is, so that the log cannot change between the two readers.
	lag := []kadm.AlterConfig{{Name: "min.compaction.lag.ms", Value: new("86400000")}}
	check.OK(t, check.Must(kadm.NewClient(h.producer()).AlterTopicConfigs(ctx, lag, compactedTopic))(t)[0].Err)
	h.writeEveryCodec()
	open := h.write(h.begin("open"), "open")
	h.write(h.producer(), "behind")
	topics := []string{keptTopic, compactedTopic, javaTopic, loadTopic}
	h.awaitStable(open, topics...)
	byJava := runJavaBridge(ctx, t, append([]string{"dump", server.address}, topics...)...)
	server.kill()

	store := check.Must(headwater.Open(ctx, dir, headwater.Options{}))(t)
	defer func() { check.OK(t, store.Close(ctx)) }()
	for _, topic := range topics {
		uncommitted := check.Must(kafka.OpenTopic(ctx, store, topic, partition.RecordsOptions{Uncommitted: true}))(t)
		var all, committed []string
		for i, s := range check.Must(kafka.OpenTopic(ctx, store, topic, partition.RecordsOptions{}))(t) {
			name, byGo := fmt.Sprint(topic, "-", i), scanLines(ctx, t, s)
			sameLines(t, byGo, byJava[name], name)
			all, committed = append(all, scanLines(ctx, t, uncommitted[i])...), append(committed, byGo...)
		}
		t.Logf("%s: %d of %d records are committed", topic, len(committed), len(all))

		// The two readers must not agree merely because there was nothing to leave out.
		switch topic {
		case loadTopic:
			check.True(t, len(committed) > 0 && len(all) > len(committed), "the load has committed and aborted")
		case javaTopic:
			check.Equal(t, []int{len(committed), len(all)}, []int{len(everyCodec) * javaRecords, 2 * len(everyCodec) * javaRecords})
		case keptTopic:
			sameLines(t, committed, recordLines(h.left(topic, 0)), "what was committed")
		case compactedTopic:
			check.Equal(t, check.Must(uncommitted[0].Status(ctx))(t).Compacted.End, coverage)
			check.True(t, len(committed) < len(h.committed[topic]), "compaction has dropped records")
			sameLines(t, committed, recordLines(h.left(topic, coverage)), "what compaction leaves")
		}
		if h.committed[topic] != nil {
			for _, label := range []string{":aborted ", ":open ", ":behind "} {
				check.True(t, strings.Contains(strings.Join(all, "\n"), label), topic, label)
			}
		}
	}
}

func TestKafkasToolShowsTheLagOfAGoCursor(t *testing.T) {
	t.Parallel()
	const topic, cursor, records, handled = "payments", "billing", 10, 4
	host, ctx := startKafkaHost(t), patiently(t)
	for i := range 2 { // the cursor stops inside the first batch
		check.Must(host.server.Produce(ctx, topic, slices.Repeat([]stream.Entry{{Value: fmt.Append(nil, i)}}, records/2)...))(t)
	}
	partitions := check.Must(kafka.OpenTopic(ctx, host.store, topic, partition.RecordsOptions{}))(t)
	released, release := context.WithCancel(ctx)
	consumer := check.Must(consume.Start(ctx, cursor, partitions, func(_ context.Context, d consume.Delivery) error {
		if d.Offset >= handled {
			<-released.Done()
		}
		return nil
	}, consume.Options{}))(t)
	defer func() {
		release()
		check.OK(t, consumer.Close(ctx))
	}()
	admin := kadm.NewClient(franz(t, host.address))
	awaitLag := func(want int64) {
		eventually(t, fmt.Sprint("the lag is ", want), func() bool {
			lags, err := admin.Lag(ctx, cursor)
			lag, found := lags[cursor].Lag.Lookup(topic, 0)
			return err == nil && found && lag.Lag == want
		})
	}
	awaitLag(records - handled)

	// It lists the groups itself. Its columns are the group, the topic, the partition, the offset, the end and the lag.
	const tool = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
	out := stdoutOf(t, java(ctx, t, tool, "--bootstrap-server", host.address, "--timeout", "180000", "--describe", "--all-groups"))
	row := fmt.Sprintf(`(?m)^%s +%s +0 +%d +%d +%d `, cursor, topic, handled, records, records-handled)
	check.True(t, regexp.MustCompile(row).MatchString(out), out)
	release()
	awaitLag(0)
}
