package integration

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/internal/check"
)

const benchTopic = "shop.orders.europe.west.confirmed"

// manyRules returns 10,000 rules on topics. Half are kafkaUser's and a tenth everybody's. A third are
// prefixes, of every length that benchTopic has, which is the most lookups that its decision can take.
func manyRules() []access.Rule {
	rules := []access.Rule{{User: kafkaUser, Operation: access.All, Kind: access.Topic, Name: "shop.", Prefix: true}}
	for i := 1; i < 10_000; i++ {
		r := access.Rule{User: fmt.Sprint("user", i%400), Deny: i%7 == 0, Operation: access.Write, Kind: access.Topic, Prefix: i%3 == 0}
		r.Name = fmt.Sprint(benchTopic[:i%31], i)
		if i%2 == 0 {
			r.User = kafkaUser
		} else if i%10 == 1 {
			r.User = access.Any
		}
		rules = append(rules, r)
	}
	return rules
}

func storeWithRules(b *testing.B, rules []access.Rule) *headwater.Store {
	store := check.Must(headwater.Open(b.Context(), b.TempDir(), headwater.Options{}))(b)
	b.Cleanup(func() { check.OK(b, store.Close(context.Background())) })
	if len(rules) > 0 {
		check.OK(b, access.Update(b.Context(), store, func(p *access.Policy) error {
			p.On, p.Rules = true, rules
			return nil
		}))
	}
	return store
}

// producerUnder starts a server with some rules, or with permissions off, and logs in as a user who is not a super user.
func producerUnder(b *testing.B, rules []access.Rule) *kgo.Client {
	var opts kafka.Options
	opts.Users, opts.Access.Enforce = map[string]string{kafkaUser: kafkaPassword}, len(rules) > 0
	listener := check.Must(new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0"))(b)
	server := check.Must(kafka.Serve(b.Context(), storeWithRules(b, rules), listener, opts))(b)
	b.Cleanup(func() { check.OK(b, server.Close(context.Background())) })
	cl := franz(b, listener.Addr().String(), kgo.SASL(plain.Auth{User: kafkaUser, Pass: kafkaPassword}.AsMechanism()),
		kgo.DefaultProduceTopic(benchTopic), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0))
	createServed(b.Context(), b, cl, benchTopic, 1, nil)
	return cl
}

// BenchmarkProducingWithPermissions compares franz-go's rate with 10,000 rules to that with permissions off. The servers and
// the clients share the process. A second server with permissions off shows how far two equal ones differ.
// Run it with -benchtime 1x.
func BenchmarkProducingWithPermissions(b *testing.B) {
	// A decision is made for each request, so it weighs most where a request has one record.
	b.Run("one-at-a-time", func(b *testing.B) { comparePermissions(b, 1, 1<<10) })
	b.Run("batched", func(b *testing.B) { comparePermissions(b, 1000, 100) })
}

// comparePermissions takes many short turns in a rotating order, so that the machine's drift falls on all servers alike.
func comparePermissions(b *testing.B, atOnce, size int) {
	const turn = 50 * time.Millisecond
	rounds := 150
	if testing.Short() {
		rounds = 3
	}
	names := []string{"off", "10,000 rules", "off again"}
	clients := []*kgo.Client{producerUnder(b, nil), producerUnder(b, manyRules()), producerUnder(b, nil)}
	ctx, value := patiently(b), incompressible(size)
	rate := func(cl *kgo.Client) float64 {
		start, sent := time.Now(), 0
		for records := make([]*kgo.Record, atOnce); time.Since(start) < turn; sent += atOnce {
			for i := range records {
				records[i] = &kgo.Record{Value: value}
			}
			check.OK(b, cl.ProduceSync(ctx, records...).FirstErr())
		}
		return float64(sent) / time.Since(start).Seconds()
	}
	for _, cl := range clients {
		rate(cl) // to warm up
	}
	runtime.GC()
	rates, ratios := make([][]float64, len(clients)), make([][]float64, len(clients))
	for round := range rounds {
		for place := range clients {
			i := (round + place) % len(clients)
			rates[i] = append(rates[i], rate(clients[i]))
		}
		for i := range clients {
			ratios[i] = append(ratios[i], rates[i][round]/rates[0][round])
		}
	}
	quartiles := func(format string, values []float64) string {
		sorted := slices.Sorted(slices.Values(values))
		return fmt.Sprintf(format+" (quartiles "+format+"–"+format+")", sorted[rounds/2], sorted[rounds/4], sorted[rounds*3/4])
	}
	for i, name := range names {
		fmt.Printf("%s, %s: %s records/s, ratio %s\n", b.Name(), name, quartiles("%.0f", rates[i]), quartiles("%.3f", ratios[i]))
	}
}

// BenchmarkOneDecision decides whether a user may write to a topic, under the rules of [BenchmarkProducingWithPermissions].
func BenchmarkOneDecision(b *testing.B) {
	for _, n := range []int{0, 1, 10_000} {
		b.Run(fmt.Sprint(n, "-rules"), func(b *testing.B) {
			gate := access.NewGate(storeWithRules(b, manyRules()[:n]), "kafka", map[string]string{kafkaUser: kafkaPassword}, access.Options{})
			defer gate.Close()
			check.OK(b, gate.Ready(b.Context()))
			session := check.Must(gate.LogIn(b.Context(), access.Credentials{User: kafkaUser, Password: kafkaPassword}))(b)
			b.ReportAllocs()
			for b.Loop() {
				if err := session.Check(access.Write, access.Topic, benchTopic); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
