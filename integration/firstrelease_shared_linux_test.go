//go:build firstrelease

package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/etcd"
	"github.com/headwater-log/headwater/stream"
)

// share starts etcd and a bucket, and has the first release create a store on them. open opens it with today's library.
func (r releases) share(t *testing.T) (first, today releaseCommand, open func() *headwater.Store) {
	meta, bucket := startEtcdCluster(t, 1, noFsync).members[0].address, startVersitygw(t).emptyBucket(t)
	first, today = r.on(t, "--meta", "etcd://"+meta+"/shared", "--objects", bucket.url(bucket.server.address))
	first.do("append orders --format jsonl", keyedLines("a1", "b1")...)
	return first, today, func() *headwater.Store {
		c := check.Must(clientv3.New(clientv3.Config{Endpoints: []string{meta}, Logger: zap.NewNop()}))(t)
		t.Cleanup(func() { _ = c.Close() })
		set := provider.Set{Meta: check.Must(etcd.New(t.Context(), c, etcd.Options{Prefix: "shared"}))(t), Objects: bucket.objects(t)}
		return openOn(t, set, headwater.Options{})
	}
}

func (r releases) shareStreams(t *testing.T) {
	first, today, open := r.share(t)
	// agree has each release rewrite and collect, and the other read what is left.
	agree := func(orders ...string) {
		t.Helper()
		for _, pair := range [][2]releaseCommand{{first, today}, {today, first}} {
			pair[0].do("materialize --no-grace")
			pair[0].do("gc --no-grace --delete-orphans")
			pair[1].do("verify")
			pair[1].prints("read orders", orders...)
		}
	}
	today.do("append orders --format jsonl --index-keys", keyedLines("a2")...)
	today.do("append prices --format jsonl --compact", keyedLines("a1", "b1", "a2")...)
	store := open()
	check.Must(consume.Open(t.Context(), check.Must(store.Open(t.Context(), "orders"))(t), "billing", consume.CursorOptions{}))(t).Close()
	check.OK(t, store.Close(t.Context()))
	first.do("cursors reset orders billing --to 1")
	agree("a1", "b1", "a2")
	first.prints("read prices --view compacted", "b1", "a2")

	store = open()
	commitJointly(t, store, stream.Range{Start: 1, End: 2})
	check.OK(t, store.Close(t.Context()))
	first.do("append orders --format jsonl", keyedLines("a3")...)
	agree("a1", "b1", "a2", "a9", "a3")
	today.prints("read orders --key a", "a1", "a2", "a9", "a3")
	check.Equal(t, first.do("cursors list orders"), today.do("cursors list orders"))

	store = open()
	postpone(t, check.Must(store.Open(t.Context(), "orders"))(t), "later")
	check.OK(t, store.Close(t.Context()))
	cursors := today.do("cursors list orders --json")
	first.refuses("cursors list orders", "newer format")
	agree("a1", "b1", "a2", "a9", "a3")
	check.Equal(t, today.do("cursors list orders --json"), cursors)
}

// awaitBrokers waits until each server counts just these as its cluster.
func awaitBrokers(t *testing.T, servers ...wholeServer) {
	eventually(t, "the servers know each other", func() bool {
		return !slices.ContainsFunc(servers, func(s wholeServer) bool {
			resp, err := askOnce(&daemon{address: s.kafka}, kmsg.NewPtrMetadataRequest())
			return err != nil || len(resp.(*kmsg.MetadataResponse).Brokers) != len(servers)
		})
	})
}

func (r releases) shareKafka(t *testing.T) {
	const topic, partitions = "wide", 24 // so that each server all but surely leads some
	first, today, _ := r.share(t)
	older, newer, ctx := first.serve("--node 1"), today.serve("--node 2"), patiently(t)
	awaitBrokers(t, older, newer)
	cl := franz(t, newer.kafka)
	createServed(ctx, t, cl, topic, partitions, nil)

	// transact spans every partition, so its coordinator calls the other release.
	transact := func(id string, end kgo.TransactionEndTry) {
		producer := franz(t, newer.kafka, kgo.TransactionalID(id), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		defer producer.Close()
		check.OK(t, producer.BeginTransaction())
		var records []*kgo.Record
		for p := range int32(partitions) {
			records = append(records, &kgo.Record{Topic: topic, Partition: p, Value: []byte(id)})
		}
		check.OK(t, producer.ProduceSync(ctx, records...).FirstErr())
		check.OK(t, producer.EndTransaction(ctx, end))
	}
	// nameAt returns a group's or a transaction's name that a node coordinates.
	nameAt := func(kind int8, prefix string, node int32) string {
		for i := range 200 {
			name := fmt.Sprint(prefix, i)
			if found := check.Must(cl.Request(ctx, findCoordinator(kind, name)))(t).(*kmsg.FindCoordinatorResponse).Coordinators[0]; found.ErrorCode == 0 && found.NodeID == node {
				return name
			}
		}
		t.Fatalf("node %d coordinates nothing", node)
		return ""
	}
	atOlder, atNewer := nameAt(1, "older", 1), nameAt(1, "newer", 2)
	for _, id := range []string{atOlder, atNewer} {
		transact(id, kgo.TryAbort)
		transact(id, kgo.TryCommit)
	}
	// consumes has a group read one record of each transaction from each partition, and commit them.
	consumes := func(group string, ids []string, opts ...kgo.Opt) {
		t.Helper()
		member := franz(t, newer.kafka, append(opts, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group), kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
		defer member.Close()
		records, got := franzConsume(ctx, t, member, partitions*len(ids)), make([][]string, partitions)
		for _, record := range records {
			got[record.Partition] = append(got[record.Partition], string(record.Value))
		}
		check.Equal(t, got, slices.Repeat([][]string{ids}, partitions), group)
		check.OK(t, member.CommitRecords(ctx, records...))
	}
	groups := []string{nameAt(0, "group", 1), nameAt(0, "group", 2)}
	for _, group := range groups {
		consumes(group, []string{atOlder, atNewer})
	}
	leaders := map[int32]bool{}
	for _, p := range check.Must(kadm.NewClient(cl).ListTopics(ctx, topic))(t)[topic].Partitions {
		leaders[p.Leader] = true
	}
	check.Equal(t, leaders, map[int32]bool{1: true, 2: true})

	join := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	join.Group, join.MemberID, join.RebalanceTimeoutMillis = groups[1], "early", 60_000
	join.SubscribedTopicNames, join.Topics = []string{topic}, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	answer := check.Must(join.RequestWith(ctx, cl.Broker(2)))(t)
	check.Equal(t, answer.ErrorCode, kerr.UnsupportedVersion.Code, "the consumer protocol, beside the first release")

	older.terminate()
	awaitBrokers(t, newer)
	transact("alone", kgo.TryCommit)
	consumes(groups[0], []string{"alone"}, kgo.ServerSideBalancer())
	first.isKeptOutOf("kafka")
	transact("last", kgo.TryCommit)
	consumes(groups[0], []string{"last"}, kgo.ServerSideBalancer())
	consumes(groups[1], []string{"alone", "last"})
	newer.terminate()
	first.isKeptOutOf("kafka")
	today.do("verify")
	check.Equal(t, strings.Fields(today.do("read --topic "+topic)), slices.Repeat([]string{atOlder, atNewer, "alone", "last"}, partitions))
}

func (r releases) sharePulsar(t *testing.T) {
	first, today, _ := r.share(t)
	older, newer := first.serve("--node 1"), today.serve("--node 2")
	awaitBrokers(t, older, newer)
	u := newPulsarUser(t, newer.pulsarServer)
	var topics []string
	left := map[string]pulsar.MessageID{}
	for older.sends() == 0 || newer.sends() == 0 {
		check.True(t, len(topics) < 40, "each server comes to own a topic")
		name := fmt.Sprint("topic", len(topics))
		c := u.on(name).consumer(partialAcks)
		topics, left[name] = append(topics, name), u.on(name).send("a", "b", "c")[1]
		m := u.expect(c, "a", "b", "c")
		u.ack(c, m[0], m[2])
		c.Close()
	}
	u.client.Close()
	resumes := func(server wholeServer) {
		t.Helper()
		u := newPulsarUser(t, server.pulsarServer)
		defer u.client.Close()
		for _, name := range topics {
			check.Equal(t, placeOf(u.expect(u.on(name).consumer(partialAcks), "b")[0].ID()), placeOf(left[name]), "a message's ID")
		}
	}
	// The topics that today's release created beside the first have raised no format.
	newer.terminate()
	older.terminate()
	older = first.serve("--node 1")
	resumes(older)
	older.terminate()

	newer = today.serve("--node 2")
	u = newPulsarUser(t, newer.pulsarServer).on("new")
	c := u.consumer(partialAcks)
	u.expectOnly(c)
	first.isKeptOutOf("pulsar")
	u.expectOnly(c)
	u.client.Close()
	resumes(newer)
	newer.terminate()
	today.do("verify")
}

func (r releases) sharePermissions(t *testing.T) {
	first, today, _ := r.share(t)
	older := first.serve("--node 1")
	today.do("access user add ann", kafkaPassword)
	for _, protocol := range []string{"kafka", "pulsar"} {
		today.refuses("serve --node 2 --permissions --"+protocol+" 127.0.0.1:0", "node 1 understands only 1: upgrade it first")
	}
	check.True(t, strings.Contains(today.do("access list"), "permissions are off"))
	producer := franz(t, older.kafka, kgo.DefaultProduceTopic("payments"))
	createServed(patiently(t), t, producer, "payments", 1, nil)
	sendValues(t, producer, "p0")
	older.terminate()

	today.serve("--node 2 --permissions").terminate()
	today.do("access off")
	first.isKeptOutOf("kafka")
	first.isKeptOutOf("pulsar")
	today.do("verify")
	today.prints("read --topic payments", "p0")
}
