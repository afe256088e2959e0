// This tag gives franz-go locks that fake time can wait on.
//go:build synctests

package kafka_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider/faults"
)

var seeds = flag.Uint64("seeds", 20/min(check.Stride, 4), "how many seeds to run")

// copyAll moves records from "in" to "out" in transactions, with a new client after each failure.
func copyAll(ctx context.Context, w *world, id string) {
	for ctx.Err() == nil {
		session, err := kgo.NewGroupTransactSession(w.client(
			kgo.TransactionalID(id), kgo.TransactionTimeout(20*time.Second), kgo.ConsumerGroup("copy"), kgo.ConsumeTopics("in"),
			kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.SessionTimeout(25*time.Second), kgo.FetchMaxWait(time.Second),
		)...)
		for round := 1; err == nil && ctx.Err() == nil; round++ {
			time.Sleep(200 * time.Millisecond)
			records := session.PollRecords(ctx, 5).Records()
			err = session.Begin()
			if err == nil {
				for _, r := range records {
					session.Produce(ctx, &kgo.Record{Topic: "out", Key: r.Key, Value: r.Value}, nil)
				}
				_, err = session.End(ctx, kgo.TransactionEndTry(round%4 != 0))
			}
		}
		session.Close()
		time.Sleep(time.Second)
	}
}

// Real clients copy a topic exactly once, while servers crash, hang, and lose requests and replies.
func TestAClusterCopiesExactlyOnceUnderFaults(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			bubble(t, func(w *world) {
				const count = 120
				rng, servers := rand.New(rand.NewPCG(seed, 0)), []*server{w.start(0), w.start(1), w.start(2)}
				servers[0].create("in", 3)
				servers[1].create("out", 3)
				ctx, cancel := context.WithTimeout(w.Context(), 30*time.Minute)
				var wg sync.WaitGroup
				defer wg.Wait()
				defer cancel()
				client, err := kgo.NewClient(w.client(kgo.ConsumeTopics("out"), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.StopProducerOnDataLossDetected(), kgo.UnknownTopicRetries(-1))...)
				check.OK(w, err)
				defer client.Close()
				wg.Go(func() { copyAll(ctx, w, "a") })
				wg.Go(func() { copyAll(ctx, w, "b") })
				for i := range count {
					client.Produce(ctx, &kgo.Record{Topic: "in", Key: []byte{byte(i % 10)}, Value: fmt.Append(nil, i)}, nil)
					time.Sleep(time.Duration(rng.IntN(1500)) * time.Millisecond)
					if i%12 == 5 {
						servers = harm(rng, servers)
					}
				}
				next := map[byte]int{}
				for seen, quiet := 0, ctx; quiet.Err() == nil; {
					for _, r := range client.PollFetches(quiet).Records() {
						n, _ := strconv.Atoi(string(r.Value))
						check.Equal(w, n, int(r.Key[0])+10*next[r.Key[0]])
						next[r.Key[0]]++
						seen++
						if seen == count {
							var stop context.CancelFunc
							quiet, stop = context.WithTimeout(ctx, time.Minute)
							defer stop()
						}
					}
				}
				check.OK(w, ctx.Err())
			})
		})
	}
}

func harm(rng *rand.Rand, servers []*server) []*server {
	i := rng.IntN(len(servers))
	var mu sync.Mutex
	dice, until, roll := rand.New(rand.NewPCG(rng.Uint64(), 0)), time.Now().Add(time.Duration(1+rng.IntN(15))*time.Second), rng.IntN(4)
	if s := servers[i]; roll == 0 {
		s.crash()
		time.Sleep(time.Until(until))
		servers[i] = s.start(int32(i))
		return servers
	}
	servers[i].Inject(func(faults.Call) (f faults.Fault) {
		mu.Lock()
		defer mu.Unlock()
		if left := time.Until(until); left > 0 && roll == 1 {
			f.Delay = left
		} else if left > 0 && dice.IntN(3) == 0 {
			f.Kind = []faults.Kind{faults.Fail, faults.LoseRequest, faults.LoseReply}[dice.IntN(3)]
		}
		return f
	})
	return servers
}
