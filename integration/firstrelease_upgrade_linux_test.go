//go:build firstrelease

package integration

import (
	"bytes"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

const oldSecret = "kq7Zx0vLw93TbnE5"

// oldStore is what the first release has left in a directory.
type oldStore struct {
	dir    string
	server wholeServer
	// printed has the first release's output for some command lines.
	printed map[string]string
	// open is the producer whose transaction is open.
	open *kgo.Client
	// unacknowledged has the IDs of the messages that Pulsar's subscription has yet to acknowledge.
	unacknowledged []pulsarPlace
}

var partialAcks = pulsar.ConsumerOptions{Type: pulsar.Shared, AckWithResponse: true, EnableBatchIndexAcknowledgment: true}

// transacts begins a transaction, and sends some values in it.
func transacts(t *testing.T, address, id, topic string, values ...string) *kgo.Client {
	cl := franz(t, address, kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute), kgo.DefaultProduceTopic(topic))
	check.OK(t, cl.BeginTransaction())
	sendValues(t, cl, values...)
	return cl
}

func sendValues(t *testing.T, cl *kgo.Client, values ...string) {
	t.Helper()
	for _, value := range values {
		check.OK(t, cl.ProduceSync(patiently(t), kgo.StringRecord(value)).FirstErr())
	}
}

// readsCommitted checks a new client's first records, and closes it. One in a group commits them.
func readsCommitted(t *testing.T, address, topic string, want []string, opts ...kgo.Opt) {
	t.Helper()
	cl := franz(t, address, append(opts, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
	defer cl.Close()
	var got []string
	records := franzConsume(patiently(t), t, cl, len(want))
	for _, record := range records {
		got = append(got, string(record.Value))
	}
	check.Equal(t, got, want, "the records of "+topic)
	if cl.OptValue(kgo.ConsumerGroup) != "" {
		check.OK(t, cl.CommitRecords(patiently(t), records...))
	}
}

func (r releases) writeOldStore(first releaseCommand, end func(*pulsarServer)) oldStore {
	t, ctx := first.T, patiently(first)
	old := oldStore{dir: first.store[1], printed: map[string]string{}}
	first.do("append orders --format jsonl", keyedLines("x0", "a1", "b1", "a2")...)
	first.do("append prices --format jsonl --compact", keyedLines("a1", "b1", "a2", "c1")...)
	first.do("append secrets", oldSecret)
	first.do("materialize")
	first.do("append orders --format jsonl", keyedLines("b2", "a3")...)
	first.do("trim orders --before 1")
	user{T: t, dir: r.source}.run("", "go", "run", tempFile(t, "cursor.go", cursorProgram), old.dir)
	first.prints("read prices --view compacted", "b1", "a2", "c1")
	for _, line := range []string{"read orders --format jsonl", "read prices --view compacted --format jsonl", "read secrets", "cursors list orders"} {
		old.printed[line] = first.do(line)
	}

	old.server = first.serve("")
	address := old.server.kafka
	plain := franz(t, address, kgo.DefaultProduceTopic("payments"))
	createServed(ctx, t, plain, "payments", 1, nil)
	sendValues(t, plain, "p0", "p1")
	readsCommitted(t, address, "payments", []string{"p0", "p1"}, kgo.ConsumerGroup("audit"))
	check.OK(t, transacts(t, address, "commits", "payments", "committed").EndTransaction(ctx, kgo.TryCommit))
	check.OK(t, transacts(t, address, "aborts", "payments", "aborted").EndTransaction(ctx, kgo.TryAbort))
	sendValues(t, plain, "p2")
	old.open = transacts(t, address, "stays", "payments", "open")
	sendValues(t, plain, "p3")
	plain.Close()

	u := newPulsarUser(t, old.server.pulsarServer)
	u.hold()
	c := u.consumer(partialAcks)
	u.send("a", "b", "c")
	u.sendBatch("d", "e", "f")
	m := u.expect(c, "a", "b", "c", "d", "e", "f")
	u.ack(c, m[0], m[2], m[4])
	old.unacknowledged = []pulsarPlace{placeOf(m[1].ID()), placeOf(m[3].ID()), placeOf(m[5].ID())}
	u.client.Close()
	end(old.server.pulsarServer)
	return old
}

// isWholeIn checks all that the first release stored, and consumes none of it.
func (old oldStore) isWholeIn(today releaseCommand) {
	t, ctx := today.T, patiently(today)
	t.Log("checking", today.store)
	today.do("verify")
	for line, want := range old.printed {
		check.Equal(t, today.do(line), want, line)
	}
	today.prints("read --topic payments", "p0", "p1", "committed", "p2")

	server := today.serve("")
	readsCommitted(t, server.kafka, "payments", []string{"p0", "p1", "committed", "p2"})
	admin := kadm.NewClient(franz(t, server.kafka))
	defer admin.Close()
	check.Equal(t, check.Must(admin.FetchOffsets(ctx, "audit"))(t)["payments"][0].At, 2, "the group's offset")
	check.Equal(t, check.Must(admin.ListEndOffsets(ctx, "payments"))(t)["payments"][0].Offset, 9, "the end")
	check.Equal(t, check.Must(admin.DescribeTransactions(ctx, "stays"))(t)["stays"].State, "Ongoing")

	u := newPulsarUser(t, server.pulsarServer)
	u.expect(u.consumer(pulsar.ConsumerOptions{SubscriptionName: "hold"}), "a", "b", "c", "d", "e", "f")
	for i, message := range u.expect(u.consumer(partialAcks), "b", "d", "f") {
		check.Equal(t, placeOf(message.ID()), old.unacknowledged[i], "a message's ID")
	}
	u.client.Close()
	server.terminate()
}

// upgrades has today's release take over a directory from a server of the first, and use each feature that the first lacks.
func (r releases) upgrades(t *testing.T, end func(*pulsarServer)) {
	first, today := r.on(t, "--store", filepath.Join(t.TempDir(), "data"))
	old := r.writeOldStore(first, end)
	untouched, ctx := filepath.Join(t.TempDir(), "data"), patiently(t)
	check.OK(t, os.CopyFS(untouched, os.DirFS(old.dir)))
	old.isWholeIn(today)

	buckets := startVersitygw(t)
	today.do("backup --to backups")
	for _, store := range []string{"restored", buckets.emptyBucket(t).url(buckets.address)} {
		today.at(store).do("restore --from backups")
		old.isWholeIn(today.at(store))
	}
	today.at(untouched).do("salvage salvaged")
	old.isWholeIn(today.at("salvaged"))

	today.do("append orders --index-keys")
	today.do("materialize")
	today.prints("read orders --key a", "a1", "a2", "a3")

	store := check.Must(headwater.Open(ctx, old.dir, headwater.Options{}))(t)
	commitJointly(t, store, stream.Range{Start: 3, End: 4})
	var values []string
	for e, err := range check.Must(kafka.OpenTopic(ctx, store, "payments", partition.RecordsOptions{}))(t)[0].Entries(ctx, 0) {
		check.OK(t, err)
		values = append(values, string(e.Value))
	}
	check.Equal(t, values, []string{"p0", "p1", "committed", "p2"}, "the topic, from Go")
	check.OK(t, store.Close(ctx))
	today.prints("read orders --key a", "a1", "a2", "a3", "a9")

	check.True(t, len(filesWith(t, old.dir, oldSecret)) > 0, "the secret can be found")
	today.do("delete secrets")
	today.do("gc --erase")
	check.Equal(t, filesWith(t, old.dir, oldSecret), nil, "files with the secret")

	// Nothing so far has raised a format, so the first release can have the store back.
	for _, c := range []releaseCommand{first, today} {
		c.do("verify")
		c.prints("read orders", "a1", "b1", "a2", "b2", "a3", "a9")
		c.prints("read prices --from 4", "a9")
		check.Equal(t, strings.Fields(strings.Split(c.do("cursors list orders"), "\n")[1])[:2], []string{"billing", "5"})
	}
	first.serve("").terminate()

	server := today.serveInPlaceOf(old.server, "")
	check.OK(t, old.open.EndTransaction(ctx, kgo.TryCommit), "the transaction that the first release began")
	readsCommitted(t, server.kafka, "payments", []string{"committed", "p2", "open", "p3"}, kgo.ConsumerGroup("audit"), kgo.ServerSideBalancer())
	u := newPulsarUser(t, server.pulsarServer)
	u.expectOnly(u.consumer(partialAcks), "b", "d", "f")
	u.client.Close()
	server.terminate()
	first.isKeptOutOf("kafka")

	today.do("access user add ann", kafkaPassword)
	today.do("access allow ann read topic payments")
	server = today.serve("--permissions")
	ann := kgo.SASL(scram.Auth{User: "ann", Pass: kafkaPassword}.AsSha256Mechanism())
	readsCommitted(t, server.kafka, "payments", []string{"p0", "p1", "committed", "p2", "open", "p3"}, ann)
	writer := franz(t, server.kafka, ann, kgo.DefaultProduceTopic("payments"), kgo.DisableIdempotentWrite())
	check.Equal[error](t, writer.ProduceSync(ctx, kgo.StringRecord("denied")).FirstErr(), kerr.TopicAuthorizationFailed)
	server.terminate()
	first.isKeptOutOf("pulsar")
	today.do("verify")
}

// commitJointly appends a9 to orders and prices, and acknowledges a range of the cursor billing.
func commitJointly(t *testing.T, store *headwater.Store, done stream.Range) {
	ctx, batch := t.Context(), stream.Batch{Entries: []stream.Entry{{Key: []byte("a"), Value: []byte("a9")}}}
	orders, prices := check.Must(store.Open(ctx, "orders"))(t), check.Must(store.Open(ctx, "prices"))(t)
	cursor := check.Must(consume.Open(ctx, orders, "billing", consume.CursorOptions{}))(t)
	defer cursor.Close()
	check.Must(store.Commit(ctx, headwater.Txn{
		Appends: []headwater.Append{{Stream: orders, Batch: batch}, {Stream: prices, Batch: batch}},
		With:    []coord.Part{cursor.Part(done)},
	}))(t)
}

func filesWith(t *testing.T, dir, text string) (paths []string) {
	check.OK(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && bytes.Contains(check.Must(os.ReadFile(path))(t), []byte(text)) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func (r releases) refusesALoss(t *testing.T) {
	dir := t.TempDir()
	first, today := r.on(t, "--store", filepath.Join(dir, "data"))
	for _, value := range []string{"placed", "returned", "refunded"} {
		first.do("append orders", value)
	}
	runbookReader{T: t, dir: dir}.spoil("returned")
	today.do("repair orders --declare-lost 1:2")

	first.refuses("read orders", "newer format")
	first.prints("read orders --from 2", "refunded")
	first.do("append orders", "closed")
	for _, line := range []string{"verify", "materialize --no-grace", "gc --no-grace"} {
		_ = first.command(line).Run() // it may refuse, but must do no harm
	}
	today.prints("read orders", "placed", "refunded", "closed")
}

// postpone leaves a note in a new cursor, which needs version 2 of its state.
func postpone(t *testing.T, s *headwater.Stream, cursor string) {
	ctx, second := t.Context(), make(chan struct{})
	// One worker takes the second entry only after it has dealt with the first.
	var seen int
	c := check.Must(consume.Start(ctx, cursor, []*headwater.Stream{s}, func(context.Context, consume.Delivery) error {
		if seen++; seen == 2 {
			close(second)
		}
		return consume.RetryAfter(time.Hour, nil)
	}, consume.Options{Workers: 1, Order: consume.Unordered}))(t)
	<-second
	check.OK(t, c.Close(ctx))
}
