package integration

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

// kafkaHost is a Go program that embeds the server, and offers its streams under "shop/".
type kafkaHost struct {
	store   *headwater.Store
	server  *kafka.Server
	address string
}

func startKafkaHost(t testing.TB) kafkaHost {
	store := check.Must(headwater.Open(t.Context(), t.TempDir(), headwater.Options{}))(t)
	t.Cleanup(func() { check.OK(t, store.Close(context.Background())) })
	listener := check.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	server := check.Must(kafka.Serve(t.Context(), store, listener, kafka.Options{OfferPrefixes: []string{"shop/"}}))(t)
	t.Cleanup(func() { check.OK(t, server.Close(context.Background())) })
	return kafkaHost{store, server, listener.Addr().String()}
}

// kcatLine has kcat print a record as entryLine does.
const kcatLine = `%o %T %K:%k %S:%s [%h]\n`

// entryLine shows all that Kafka keeps of an entry, and tells null from empty. Bridge.java prints the same.
func entryLine(e stream.Entry) string {
	sized := func(b []byte) string {
		if b == nil {
			return "-1:"
		}
		return fmt.Sprintf("%d:%s", len(b), b)
	}
	var headers []string
	for _, h := range e.Headers {
		if h.Value == nil {
			h.Value = []byte("NULL")
		}
		headers = append(headers, h.Name+"="+string(h.Value))
	}
	return fmt.Sprintf("%d %d %s %s [%s]", e.Offset, e.Time.UnixMilli(), sized(e.Key), sized(e.Value), strings.Join(headers, ","))
}

func recordLines(records []*kgo.Record) (lines []string) {
	for _, r := range records {
		e := stream.Entry{Offset: stream.Offset(r.Offset), Time: r.Timestamp, Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			e.Headers = append(e.Headers, stream.Header{Name: h.Key, Value: h.Value})
		}
		lines = append(lines, entryLine(e))
	}
	return lines
}

// sameLines names the first line that differs.
func sameLines(t *testing.T, got, want []string, about string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		check.Equal(t, got[i], want[i], about, fmt.Sprint("record ", i))
	}
	check.Equal(t, len(got), len(want), about, "the number of records")
}

// runJavaBridge returns the records that Bridge.java has read, by label.
func runJavaBridge(ctx context.Context, t *testing.T, args ...string) map[string][]string {
	read := map[string][]string{}
	for line := range strings.Lines(stdoutOf(t, java(ctx, t, append([]string{"Bridge"}, args...)...))) {
		// The JVM prints its own warnings among the records.
		if label, record, found := strings.Cut(strings.TrimSuffix(line, "\n"), "\t"); found {
			read[label] = append(read[label], record)
		}
	}
	return read
}
