package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

const (
	offeredTopic = "shop.orders"
	// soughtMillis is the time of the entry at offset 7, rounded down. insideSpan is within the entry before that.
	soughtMillis, insideSpan = 1_700_000_003_000, 4
	// offeredEnd is where the stream ends at first.
	offeredEnd = 12
)

// These are the records that clients must see: at first, from either of the places that they seek, and after appendMore.
var (
	offeredLines = []string{
		"0 1700000000000 1:a 6:placed [h=1,h=2,empty=,null=NULL]",
		"1 1700000001000 -1: 7:keyless []",
		"2 1700000002000 1:b 4:wide []",
		"7 1700000003000 1:a -1: []",
		"8 1700000004000 0: 0: []",
		"9 1700000005000 1:c 4:last [h=3]",
	}
	soughtLines = offeredLines[3:]
	moreLines   = []string{"12 1700000006000 1:d 4:more []"}
)

// offeredStream is a host's own stream, with all that an entry can have, and its server.
type offeredStream struct {
	kafkaHost
	t      *testing.T
	ctx    context.Context
	orders *headwater.Stream
	admin  *kadm.Client
}

func offeredTime(second int64) time.Time { return time.Unix(1_700_000_000+second, 999_999) }

func offerStream(t *testing.T) offeredStream {
	o := offeredStream{kafkaHost: startKafkaHost(t), t: t, ctx: patiently(t)}
	o.orders = check.Must(o.store.OpenOrCreate(o.ctx, "shop/orders", stream.Config{}))(t)
	headers := []stream.Header{{Name: "h", Value: []byte("1")}, {Name: "h", Value: []byte("2")}, {Name: "empty", Value: []byte{}}, {Name: "null"}}
	for i, e := range []stream.Entry{
		{Key: []byte("a"), Value: []byte("placed"), Headers: headers},
		{Value: []byte("keyless")},
		{Key: []byte("b"), Value: []byte("wide"), Span: 5},
		{Key: []byte("a")},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte("c"), Value: []byte("last"), Headers: []stream.Header{{Name: "h", Value: []byte("3")}}, Span: 3},
	} {
		e.Time = offeredTime(int64(i))
		check.Must(o.orders.Append(o.ctx, e))(t)
	}
	cl := franz(t, o.address)
	awaitPartitions(o.ctx, t, cl, offeredTopic, 1)
	o.admin = kadm.NewClient(cl)
	return o
}

// appendMore also shows that no client has fenced the host's writer, or appended anything.
func (o offeredStream) appendMore() {
	more := stream.Entry{Key: []byte("d"), Value: []byte("more"), Time: offeredTime(6)}
	check.Must(o.orders.AppendBatch(o.ctx, stream.Batch{Entries: []stream.Entry{more}, ExpectedEnd: new(stream.Offset(offeredEnd))}))(o.t)
}

func (o offeredStream) awaitCommit(group string, offset int64) {
	eventually(o.t, fmt.Sprint("group ", group, " has committed offset ", offset), func() bool {
		offsets, err := o.admin.FetchOffsets(o.ctx, group)
		return err == nil && offsets[offeredTopic][0].At == offset
	})
}

func TestFranzGoReadsANativeStream(t *testing.T) {
	t.Parallel()
	o := offerStream(t)
	consumer := func(opts ...kgo.Opt) *kgo.Client {
		return franz(t, o.address, append(opts, kgo.ConsumeTopics(offeredTopic))...)
	}
	expect := func(cl *kgo.Client, want []string, about string) {
		sameLines(t, recordLines(franzConsume(o.ctx, t, cl, len(want))), want, about)
	}
	member := consumer(kgo.ConsumerGroup("franz"))
	expect(member, offeredLines, "in a group")
	check.OK(t, member.CommitUncommittedOffsets(o.ctx))
	member.Close()
	expect(consumer(kgo.ConsumeResetOffset(kgo.NewOffset().AfterMilli(soughtMillis))), soughtLines, "from a time")
	expect(consumer(kgo.ConsumeResetOffset(kgo.NewOffset().At(insideSpan))), soughtLines, "from inside a span")

	follower := consumer(kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	expect(follower, offeredLines, "read-committed")
	err := franz(t, o.address).ProduceSync(o.ctx, &kgo.Record{Topic: offeredTopic}).FirstErr()
	check.True(t, errors.Is(err, kerr.TopicAuthorizationFailed), fmt.Sprint(err))
	o.appendMore()
	expect(follower, moreLines, "following")
	expect(consumer(kgo.ConsumerGroup("franz")), moreLines, "from the group's offset")
}

func TestTheJavaClientReadsANativeStream(t *testing.T) {
	t.Parallel()
	o := offerStream(t)
	read := runJavaBridge(o.ctx, t, "offered", o.address, offeredTopic, fmt.Sprint(soughtMillis), fmt.Sprint(insideSpan))
	check.Equal(t, read, map[string][]string{"group": offeredLines, "time": soughtLines, "offset": soughtLines})
	o.awaitCommit("java", offeredEnd)
	o.appendMore()
}

func TestKcatReadsANativeStream(t *testing.T) {
	t.Parallel()
	o := offerStream(t)
	// With -e it ends only once it has passed the span at the end.
	expect := func(want []string, args ...string) {
		out := runKcat(o.ctx, t, o.address, "", append([]string{"-m", "120", "-e", "-f", kcatLine}, args...)...)
		check.Equal(t, out, strings.Join(want, "\n")+"\n", args...)
	}
	inGroup := []string{"-G", "kcat", "-X", "auto.offset.reset=earliest", offeredTopic}
	expect(offeredLines, inGroup...)
	expect(soughtLines, "-C", "-t", offeredTopic, "-o", fmt.Sprint("s@", soughtMillis))
	expect(soughtLines, "-C", "-t", offeredTopic, "-o", fmt.Sprint(insideSpan))

	// A refusal that it retried would end as a timeout.
	output(t, kcatCommand(o.ctx, t, o.address, "refused\n", "-m", "120", "-P", "-t", offeredTopic), false, "Topic authorization failed")
	o.appendMore()
	expect(moreLines, inGroup...)
}

// With no host, the REST listener would bind to every interface.
const connectWorker = `
bootstrap.servers=%s
listeners=http://127.0.0.1:0
offset.storage.file.filename=%s/offsets
offset.flush.interval.ms=200
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
plugin.discovery=service_load
`

const connectFileSink = `
name=sink
connector.class=org.apache.kafka.connect.file.FileStreamSinkConnector
topics=%s
file=%s
`

func TestKafkaConnectsFileSinkReadsANativeStream(t *testing.T) {
	t.Parallel()
	o, file := offerStream(t), tempFile(t, "orders.txt", "")
	worker := tempFile(t, "worker.properties", fmt.Sprintf(connectWorker, o.address, t.TempDir()))
	sink := tempFile(t, "sink.properties", fmt.Sprintf(connectFileSink, offeredTopic, file))
	connect := &daemon{
		t: t, name: "Kafka Connect", ready: regexp.MustCompile("Kafka Connect started"),
		command: func() *exec.Cmd {
			const logged = "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.connect.runtime.Connect=info"
			return javaFrom(t.Context(), t, "MIRROR", logged, "org.apache.kafka.connect.cli.ConnectStandalone", worker, sink)
		},
	}
	connect.start()
	// The sink writes only values, and a tombstone as "null".
	expect := func(want string) {
		var got []byte
		eventually(t, "the sink has written the records", func() bool {
			got = check.Must(os.ReadFile(file))(t)
			return len(got) >= len(want)
		})
		check.Equal(t, string(got), want)
	}
	const first = "placed\nkeyless\nwide\nnull\n\nlast\n"
	expect(first)
	o.appendMore()
	o.awaitCommit("connect-sink", offeredEnd+1)
	expect(first + "more\n")
	connect.kill()
}
