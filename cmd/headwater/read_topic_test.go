//go:build linux || darwin || freebsd

package main

import (
	"encoding/binary"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/control"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/internal/servertest"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// producing is a stock Kafka client of a server that has a topic "t" of two partitions.
type producing struct {
	shell
	*kgo.Client
}

func (s shell) kafkaClient(address string, opts ...kgo.Opt) producing {
	opts = append(opts, kgo.SeedBrokers(address), kgo.DefaultProduceTopic("t"), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(10*time.Millisecond))
	client := check.Must(kgo.NewClient(opts...))(s)
	s.Cleanup(client.Close)
	return producing{s, client}
}

func (s shell) serveTopic() (address string, stop func()) {
	at, stop := s.serve(1, "--kafka", "127.0.0.1:0")
	conn := check.Must(new(net.Dialer).DialContext(s.Context(), "tcp", at["kafka"]))(s)
	defer func() { _ = conn.Close() }()
	created := check.Must(kafkatest.Ask[*kmsg.CreateTopicsResponse](conn, kafkatest.Create("t", 2, "retention.ms=-1")))(s)
	check.Equal(s, created.Topics[0].ErrorCode, 0)
	return at["kafka"], stop
}

func (p producing) send(partition int32, values ...string) {
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Partition: partition, Value: []byte(value)})
	}
	check.OK(p.T, p.ProduceSync(p.T.Context(), records...).FirstErr())
}

func (p producing) begin(values ...string) {
	check.OK(p.T, p.BeginTransaction())
	p.send(0, values...)
}

func (p producing) end(commit kgo.TransactionEndTry) {
	check.OK(p.T, p.EndTransaction(p.T.Context(), commit))
}

func (s shell) readsTopic(name string, cases map[string]string) {
	s.Helper()
	for flags, want := range cases {
		got := s.ok("", append([]string{"read", "--topic", name}, strings.Fields(flags)...)...)
		check.Equal(s, strings.Join(strings.Fields(got), " "), want, flags)
	}
}

func TestReadPrintsAKafkaTopicsCommittedRecords(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	address, stop := s.serveTopic()
	plain, transactional := s.kafkaClient(address), s.kafkaClient(address, kgo.TransactionalID("x"))
	check.OK(t, plain.ProduceSync(t.Context(), &kgo.Record{
		Partition: 1, Key: []byte("k"), Value: []byte("x"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}}, Timestamp: time.Unix(1e9, 0),
	}).FirstErr())
	plain.send(1, "y", "z")
	plain.send(0, "a", "b")
	transactional.begin("aborted")
	transactional.end(kgo.TryAbort)
	transactional.begin("c")
	transactional.end(kgo.TryCommit)
	transactional.begin("open") // this waits for the last transaction's marker
	reads := func() {
		s.readsTopic("t", map[string]string{
			"": "a b c x y z", "--format raw": "abcxyz", "--partition 1": "x y z", "--limit 4": "a b c x", "--limit 0": "", "--tail 2": "b c y z",
			"--reverse": "z y x c b a", "--reverse --limit 1": "z", "--partition 0 --from 1": "b c", "--partition 0 --until 4": "a b",
			"--since 2020-01-01": "a b c y z", "--until 2020-01-01": "x", "--partition 0 --follow --until 6": "a b c", "--follow --limit 5": "a b c x y",
		})
		line := `{"partition":1,"offset":0,"time":"2001-09-09T01:46:40Z","key":"k","value":"x","headers":[{"name":"h","value":"v"}]}` + "\n"
		s.same(s.ok("", "read", "--topic", "t", "--partition", "1", "--limit", "1", "--format", "jsonl"), line)
		s.ok(line, "append", "copy", "--format", "jsonl")
		s.fails("", "has no partition 2", "read", "--topic", "t", "--partition", "2")
		s.fails("", "choose one with --partition", "read", "--topic", "t", "--from", "1")
		s.fails("", "no Kafka or Pulsar topic copy", "read", "--topic", "copy")
	}
	reads()
	stop()
	reads()

	stored := strings.Fields(strings.Split(s.ok("", "streams", "--prefix", "kafka/topics/"), "\n")[1])[0]
	_, hint, code := s.run("", "read", stored)
	check.Equal(t, code, 0)
	s.matches(hint, "read --topic t --partition 0 decodes them\n$")
	before := s.ok("", "streams", "--json")
	s.fails("x\n", "produce with a Kafka client", "append", stored)
	s.fails("x\n", "produce with a Pulsar client", "append", "pulsar/topics/a/b/c")
	s.same(s.ok("", "streams", "--json"), before)
}

func TestAFollowerOfATopicWaitsForATransaction(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	address, stop := s.serveTopic()
	defer stop()
	plain, transactional := s.kafkaClient(address), s.kafkaClient(address, kgo.TransactionalID("x"))
	plain.send(0, "a")
	transactional.begin("b")
	follower := s.start("read", "--topic", "t", "--follow", "--limit", "3")
	follower.expect("^a$")
	plain.send(1, "x")
	follower.expect("^x$")
	transactional.end(kgo.TryCommit)
	follower.expect("^b$")
	follower.ends(0)
}

// addBatch appends a batch of values in Pulsar's format.
func addBatch(s *storetest.Handle, values ...string) {
	const payloadSize, messages = 3, 11
	sized := func(to []byte, field protowire.Number, n int) []byte {
		metadata := protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), uint64(n))
		return append(binary.BigEndian.AppendUint32(to, uint32(len(metadata))), metadata...)
	}
	batch := sized(nil, messages, len(values))
	for _, value := range values {
		batch = append(sized(batch, payloadSize, len(value)), value...)
	}
	servertest.AppendAsAdapter(s, string(batch))
}

func TestReadPrintsAPulsarTopicsMessages(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	host := s.hold()
	single := host.Stream("pulsar/topics/public/default/p", stream.Config{})
	addBatch(single, "a", "b", "c")
	servertest.AppendAsAdapter(single, "foreign")
	addBatch(single, "d", "e")
	for index, value := range map[string]string{"2": "x", "10": "y", "other": "z"} {
		addBatch(host.Stream("pulsar/topics/a/b/c-partition-"+index, stream.Config{}), value)
	}
	s.fails("", "control.Options.Decode", "read", "--topic", "p")
	check.OK(t, host.Close(t.Context()))
	reads := func() {
		s.readsTopic("p", map[string]string{
			"": "a b c d e", "--tail 1": "e", "--tail 4": "b c d e", "--tail 9": "a b c d e", "--reverse --tail 3": "e d c",
			"--limit 2": "a b", "--from 1": "d e", "--follow --tail 3 --until 3": "c d e", "--partition 0 --until 1": "a b c",
		})
		s.readsTopic("persistent://a/b/c", map[string]string{"": "x y", "--partition 10": "y"})
	}
	reads()
	check.OK(t, control.Serve(storetest.OpenDir(t, s.dir).Store, control.Options{Decode: topic.Messages}))
	reads()
}

func TestAReadGoesOnInsideTheBatchWhereItsHolderLeftIt(t *testing.T) {
	for want, reverse := range map[string]bool{"abcde": false, "edcba": true} {
		storetest.Run(t, func(w *storetest.World) {
			host := w.Open()
			s := host.Stream("pulsar/topics/a/b/c", stream.Config{})
			addBatch(s, "a", "b", "c")
			addBatch(s, "d", "e")
			var out strings.Builder
			model := readerOf("", &out)
			model.format, model.reverse = formatRaw, reverse
			r := &topicReader{name: "a/b/c", model: model, left: math.MaxInt64}
			check.True(w, r.catchUp(w.Context(), leaving{direct(host.Store)}) != nil)
			check.OK(w, r.catchUp(w.Context(), direct(host.Store)))
			check.Equal(w, out.String(), want)
		})
	}
}

func TestANameOfTwoTopicsMustBeChosenBetween(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	address, stop := s.serveTopic()
	s.kafkaClient(address).send(0, "of-kafka")
	stop()
	host := s.hold()
	addBatch(host.Stream("pulsar/topics/public/default/t", stream.Config{}), "of-pulsar")
	s.fails("", "control.Options.OpenTopic", "read", "--topic", "kafka://t")
	check.OK(t, host.Close(t.Context()))
	s.fails("", "choose with --topic kafka://t or --topic persistent://public/default/t", "read", "--topic", "t")
	s.readsTopic("kafka://t", map[string]string{"": "of-kafka"})
	s.readsTopic("persistent://public/default/t", map[string]string{"": "of-pulsar"})
}

func TestTopicFlagsThatMeanNothingAreRefused(t *testing.T) {
	s := newShell(t)
	s.fails("", "not both", "read", "s", "--topic", "t")
	s.fails("", "--partition needs --topic", "read", "s", "--partition", "0")
	s.fails("", "key index", "read", "--topic", "t", "--key", "k")
	s.fails("", "leave --view out", "read", "--topic", "t", "--view", "committed")
	s.fails("", "--kafka-streams needs --kafka", "serve", "--pulsar", "127.0.0.1:0", "--kafka-streams", "shop/")
}

func TestServeOffersStreamsByPrefix(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.ok("paid\n", "append", "shop/orders")
	s.ok("seen\n", "append", "web/clicks")
	at, stop := s.serve(1, "--kafka", "127.0.0.1:0", "--kafka-streams", "shop/", "--kafka-streams", "web/")
	defer stop()
	client := s.kafkaClient(at["kafka"], kgo.ConsumeTopics("shop.orders", "web.clicks"), kgo.FetchMaxWait(50*time.Millisecond))
	got := map[string]string{}
	for len(got) < 2 {
		fetches := client.PollFetches(t.Context())
		check.OK(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got[r.Topic] = string(r.Value) })
	}
	check.Equal(t, got, map[string]string{"shop.orders": "paid", "web.clicks": "seen"})
}

func TestDoctorReportsAForeignEntryThatIsOnRecord(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.ok("", "append", "s")
	const name topic.Name = "a/b/c"
	check.OK(t, (&app{dir: s.dir}).withStore(t.Context(), existing(), func(store *headwater.Store) error {
		ctx := t.Context()
		stored := check.Must(store.OpenOrCreate(ctx, name.Stream(), stream.Config{}))(t)
		check.Must(check.Must(stored.NewWriter(ctx, wal.WriterOptions{Adapter: true}))(t).Append(ctx, stream.Entry{Value: []byte("plain")}))(t)
		return check.Must(topic.Open(ctx, store, name, topic.Options{}))(t).Close(ctx)
	}))
	s.matches(s.ok("", "doctor"), `foreign_entry, stream pulsar/topics/a/b/c\n +evidence: offsets \[0, 1\)`)
	s.ok("", "trim", name.Stream(), "--before", "1")
	check.False(t, strings.Contains(s.ok("", "doctor"), "foreign_entry"))
}
