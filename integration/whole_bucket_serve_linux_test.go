package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater/internal/check"
)

// wholeServer is the command, serving every protocol from a bucket. It shares no address with another, and keeps no file.
type wholeServer struct {
	*pulsarServer
	kafka string
}

// startWhole returns once the server listens, or stands by.
func startWhole(t testing.TB, call func(...string) *exec.Cmd, store string) wholeServer {
	address := func() string { return fmt.Sprint("127.0.0.1:", steadyPort(t)) }
	kafka, pulsarAt, httpAt := address(), address(), address()
	s := wholeServer{&pulsarServer{url: "pulsar://" + pulsarAt, httpURL: "http://" + httpAt}, kafka}
	s.daemon = &daemon{
		t: t, name: "headwater", stopsCleanly: true,
		command: func() *exec.Cmd {
			s.cmd = call("serve", "--store", store, "--kafka", kafka, "--pulsar", pulsarAt, "--http", httpAt)
			return s.cmd
		},
		ready: regexp.MustCompile(`standing by|http listening on`),
	}
	s.start()
	return s
}

func (s wholeServer) awaitLast(what, otherwise string) wholeServer {
	s.t.Helper()
	eventually(s.t, "a server's last word is "+what, func() bool {
		select {
		case <-s.ended:
			s.t.Fatalf("the server has ended before %q", what)
		default:
		}
		out := s.out.String()
		return strings.LastIndex(out, what) > strings.LastIndex(out, otherwise)
	})
	return s
}

func (s wholeServer) awaitTurn() wholeServer { return s.awaitLast("http listening on", "standing by") }

func (s wholeServer) awaitStandby() wholeServer {
	return s.awaitLast("standing by", "http listening on")
}

// awaitMore waits for records to be acknowledged that were sent after the call.
func awaitMore(t *testing.T, what string, acknowledged *atomic.Int64) {
	t.Helper()
	for range 2 {
		was := acknowledged.Load()
		eventually(t, what, func() bool { return acknowledged.Load() > was || t.Failed() })
	}
}

// expectNumbers checks that records are those of produceNumbers, from an offset on.
func expectNumbers(t *testing.T, records []*kgo.Record, from int) {
	t.Helper()
	for i, record := range records {
		check.Equal(t, string(record.Key), strconv.Itoa(from+i))
		check.Equal(t, record.Offset, int64(from+i))
	}
}

func TestAWholeBucketResumesConsumersOnAServerThatHasOnlyItsURL(t *testing.T) {
	t.Parallel()
	const topic, consumed = "numbers", 70
	call, b, ctx := command(t), onSeaweedFS(t), patiently(t)
	store := b.url(b.server.address)
	member := func(s wholeServer) *kgo.Client { // a static one, which need not wait for its former self to be missed
		return franz(t, s.kafka, kgo.ConsumeTopics(topic), kgo.ConsumerGroup("group"), kgo.InstanceID("member"), kgo.DisableAutoCommit())
	}
	subscription, values := pulsar.ConsumerOptions{Type: pulsar.Shared, AckWithResponse: true}, numbered("m", 5)

	first := startWhole(t, call, store)
	producer := franz(t, first.kafka)
	createServed(ctx, t, producer, topic, 1, nil)
	acknowledged, stop := produceNumbers(ctx, t, producer, topic)
	awaitMore(t, "records are acknowledged", acknowledged)
	sent, before := stop(), member(first)
	records := franzConsume(ctx, t, before, sent)
	expectNumbers(t, records, 0)
	check.OK(t, before.CommitRecords(ctx, records[consumed-1]))
	before.Close()

	u := newPulsarUser(t, first.pulsarServer)
	c := u.consumer(subscription)
	u.send(values...)
	messages := u.expect(c, values...)
	u.ack(c, messages[0], messages[1], messages[3])
	u.client.Close()
	first.kill()

	second := startWhole(t, command(t), store).awaitTurn() // with another home directory
	after := member(second)
	defer after.Close()
	last := &kgo.Record{Topic: topic, Key: []byte(strconv.Itoa(sent))}
	check.OK(t, franz(t, second.kafka).ProduceSync(ctx, last).FirstErr())
	expectNumbers(t, franzConsume(ctx, t, after, sent+1-consumed), consumed)
	u = newPulsarUser(t, second.pulsarServer)
	defer u.client.Close()
	u.expectOnly(u.consumer(subscription), values[2], values[4])
}

func TestAWholeBucketIsServedInTurn(t *testing.T) {
	t.Parallel()
	call, b, ctx := command(t), onSeaweedFS(t), patiently(t)
	store := b.url(b.server.address)
	client := func(servers ...wholeServer) *kgo.Client {
		var seeds []string
		for _, s := range servers {
			seeds = append(seeds, s.kafka)
		}
		cl := check.Must(kgo.NewClient(kgo.SeedBrokers(seeds...), kgo.MetadataMinAge(100*time.Millisecond)))(t)
		t.Cleanup(cl.Close)
		return cl
	}
	first := startWhole(t, call, store)
	for _, topic := range []string{"early", "late"} {
		createServed(ctx, t, client(first), topic, 1, nil)
	}
	second := startWhole(t, call, store).awaitStandby()
	producer := client(first, second)
	acknowledged, stopEarly := produceNumbers(ctx, t, producer, "early")
	awaitMore(t, "the first server acknowledges", acknowledged)

	first.kill()
	second.awaitTurn()
	awaitMore(t, "the standby acknowledges", acknowledged)

	// This producer's request is in the paused server, and is answered or sent again after another has taken over.
	third := startWhole(t, call, store).awaitStandby()
	check.OK(t, producer.UpdateSeedBrokers(second.kafka, third.kafka))
	check.OK(t, second.process.Signal(syscall.SIGSTOP))
	third.awaitTurn()
	late, stopLate := produceNumbers(ctx, t, client(third), "late")
	awaitMore(t, "the third server acknowledges", late)
	check.OK(t, second.process.Signal(syscall.SIGCONT))
	second.awaitStandby()
	awaitMore(t, "the paused server's producer goes on", acknowledged)
	sent := map[string]int{"early": stopEarly(), "late": stopLate()}

	startWhole(t, call, store).awaitStandby().terminate()
	third.terminate()
	second.awaitTurn()
	for topic, n := range sent {
		last := &kgo.Record{Topic: topic, Key: []byte(strconv.Itoa(n))}
		check.OK(t, client(second).ProduceSync(ctx, last).FirstErr())
		expectNumbers(t, franzConsume(ctx, t, franz(t, second.kafka, kgo.ConsumeTopics(topic)), n+1), 0)
	}
	second.terminate()
}

// BenchmarkStandbyTakeover measures from the kill of a busy primary to the first append that its
// standby acknowledges to the same client, which has franz-go's defaults. Each request to the bucket takes 50 ms more.
func BenchmarkStandbyTakeover(b *testing.B) {
	call, bucket := command(b), onSeaweedFS(b)
	server := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: bucket.server.address})
	server.Transport = bucket.http.Transport
	server.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(50 * time.Millisecond)
		server.ServeHTTP(w, r)
	}))
	b.Cleanup(slow.Close)
	store := bucket.url(slow.Listener.Addr().String())
	primary := startWhole(b, call, store)
	createServed(patiently(b), b, franz(b, primary.kafka), "topic", 1, nil)
	var listening, worst time.Duration
	for b.Loop() {
		b.StopTimer()
		standby := startWhole(b, call, store).awaitStandby()
		client := check.Must(kgo.NewClient(kgo.SeedBrokers(primary.kafka, standby.kafka), kgo.DefaultProduceTopic("topic")))(b)
		ctx, cancel := context.WithTimeout(b.Context(), 4*time.Minute)
		produce := func() error { return client.ProduceSync(ctx, kgo.StringRecord("value")).FirstErr() }
		// The kill comes at any phase of the lease's renewals, and after the client's least time between two requests for metadata.
		for until := time.Now().Add(6*time.Second + rand.N(2*time.Second)); time.Now().Before(until); {
			check.OK(b, produce())
		}
		b.StartTimer()
		start, done := time.Now(), make(chan error, 1)
		primary.kill()
		go func() { done <- produce() }()
		standby.awaitTurn()
		listened := time.Since(start)
		check.OK(b, <-done)
		b.Logf("it listened after %.1f s, and acknowledged after %.1f s", listened.Seconds(), time.Since(start).Seconds())
		listening, worst, primary = listening+listened, max(worst, time.Since(start)), standby
		cancel()
		client.Close()
	}
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/takeover")
	b.ReportMetric(listening.Seconds()/float64(b.N), "s-to-listen")
	b.ReportMetric(worst.Seconds(), "worst-s")
}
