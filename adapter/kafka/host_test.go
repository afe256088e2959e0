package kafka_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

func record(key, value string) stream.Entry {
	return stream.Entry{Key: []byte(key), Value: []byte(value)}
}

func (s *server) open(topic string) []*headwater.Stream {
	s.Helper()
	return check.Must(kafka.OpenTopic(s.Context(), s.store, topic, partition.RecordsOptions{}))(s)
}

func TestKeysGoToThePartitionsOfKafkasDefaultPartitioner(t *testing.T) {
	rng, theirs := rand.New(rand.NewPCG(1, 2)), kgo.StickyKeyPartitioner(nil).ForTopic("t")
	for i := range 2000 {
		key, partitions := make([]byte, i%23), 1+rng.IntN(100)
		for j := range key {
			key[j] = byte(rng.Uint32())
		}
		check.Equal(t, int(kafka.PartitionFor(key, int32(partitions))), theirs.Partition(&kgo.Record{Key: key}, partitions))
	}
}

func TestAHostProducesWhatClientsAndGoRead(t *testing.T) {
	bubble(t, func(w *world) {
		s, ctx := w.start(0), w.Context()
		sent := stream.Entry{Key: []byte("a"), Value: []byte("1"), Time: time.Now().Add(-time.Minute), Headers: []stream.Header{{Name: "h", Value: []byte("v")}}}
		produced := check.Must(s.Produce(ctx, "t", sent, stream.Entry{Key: []byte("gone")}))(w)
		check.Equal(w, produced.Partition, 0)
		check.Equal(w, produced.Range, stream.Range{End: 2})
		records, _ := s.read("t")
		check.Equal(w, records, []string{"0:a=1", "1:gone"})
		got := check.Must(s.open("t")[0].Read(ctx, stream.ReadRequest{}))(w).Entries[0]
		check.Equal(w, got.Headers, sent.Headers)
		check.True(w, got.Time.Equal(sent.Time))

		s.create("wide", 4)
		for _, key := range []string{"a", "b", "c", "d", "e"} {
			check.Equal(w, check.Must(s.Produce(ctx, "wide", record(key, "")))(w).Partition, kafka.PartitionFor([]byte(key), 4))
		}
		used := map[int32]bool{}
		for range 4 {
			used[check.Must(s.Produce(ctx, "wide", stream.Entry{}))(w).Partition] = true
		}
		check.Equal(w, len(used), 4)
		check.Equal(w, len(s.open("wide")), 4)
	})
}

func TestWhatAHostCannotProduceIsKnownNotCommitted(t *testing.T) {
	bubble(t, func(w *world) {
		s, ctx := w.start(0, func(o *kafka.Options) { o.NoAutoCreate = true }), w.Context()
		s.create("t", 16, "cleanup.policy=compact")
		refused := func(class outcome.Class, topic string, records ...stream.Entry) {
			w.Helper()
			_, err := s.Produce(ctx, topic, records...)
			check.Equal(w, outcome.ClassOf(err), class)
			check.Equal(w, outcome.Of(err), outcome.KnownNotCommitted)
		}
		refused(outcome.Invalid, "t")
		refused(outcome.Invalid, "t", stream.Entry{Key: []byte("a"), Span: 2})
		refused(outcome.Invalid, "t", stream.Entry{Value: []byte("no key")})
		refused(outcome.Invalid, "t", record("a", ""), record("b", ""), record("c", ""))
		refused(outcome.TooLarge, "t", stream.Entry{Key: []byte("a"), Value: make([]byte, 2<<20)})
		refused(outcome.Invalid, "a b", record("a", ""))
		refused(outcome.Invalid, "__consumer_offsets", record("a", ""))
		refused(outcome.NotFound, "missing", record("a", ""))
		_, err := kafka.OpenTopic(ctx, s.store, "missing", partition.RecordsOptions{})
		check.Equal(w, outcome.ClassOf(err), outcome.NotFound)
		check.OK(w, s.Close(ctx))
		refused(outcome.Closed, "t", record("a", ""))
	})
}

func TestAHostSettlesAProduceThatMayHaveCommitted(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		check.Must(s.Produce(w.Context(), "t", record("a", "1")))(w)
		s.Inject(func(c faults.Call) faults.Fault {
			if c.Op == provider.MetaCommit {
				return faults.Fault{Delay: 2 * time.Second}
			}
			return faults.Fault{}
		})
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		produced, err := s.Produce(ctx, "t", record("b", "2"))
		check.Equal(w, outcome.Of(err), outcome.MayHaveCommitted)
		s.Inject(nil)
		_, err = s.store.Settle(w.Context(), produced.Attempt) // which overtakes the commit
		check.Equal(w, outcome.Of(err), outcome.KnownNotCommitted)
		time.Sleep(time.Minute)
		check.Equal(w, check.Must(s.Produce(w.Context(), "t", record("c", "3")))(w).Range, stream.Range{Start: 1, End: 2})
	})
}

func TestAConsumerInGoWorksOnATopicAndShowsAsAGroup(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		coded(w, s.produce("t", "", kafkatest.Producer{}.Batch("a=1", "b=2")).ErrorCode, nil)
		p := check.Must(kafkatest.Begin(s.dial(), "x", "t", time.Minute))(w)
		coded(w, s.produce("t", "x", p.Batch("c=aborted")).ErrorCode, nil)
		coded(w, s.produce("t", "", kafkatest.Producer{}.Batch("a=3")).ErrorCode, nil)

		var mu sync.Mutex
		var seen []string
		c := check.Must(consume.Start(w.Context(), "billing", s.open("t"), func(_ context.Context, d consume.Delivery) error {
			mu.Lock()
			defer mu.Unlock()
			seen = append(seen, kafkatest.Text(&d.Entry))
			return nil
		}, consume.Options{Workers: 4}))(w)
		time.Sleep(30 * time.Second)
		check.Equal(w, s.offset("billing", "t").Offset, 2, "while the transaction is open")
		time.Sleep(2 * time.Minute) // it times out
		check.OK(w, c.Close(w.Context()))
		slices.Sort(seen)
		check.Equal(w, seen, []string{"0:a=1", "1:b=2", "3:a=3"})
		check.Equal(w, s.offset("billing", "t").Offset, 5, "past the marker")

		listed := ask[*kmsg.ListGroupsResponse](s, &kmsg.ListGroupsRequest{Version: 4}).Groups
		check.Equal(w, len(listed), 1)
		check.Equal(w, listed[0].Group, "billing")
		check.Equal(w, ask[*kmsg.DescribeGroupsResponse](s, &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{"billing"}}).Groups[0].State, "Empty")
		coded(w, s.commit("billing", "t", 0), kerr.UnknownMemberID)
		check.Equal(w, s.offset("billing", "t").Offset, 5, "after a refused reset")
	})
}

func TestATopicsDeadLetterIsLeftAndHoldsBackNoOther(t *testing.T) {
	bubble(t, func(w *world) {
		s, ctx := w.start(0), w.Context()
		check.Must(s.Produce(ctx, "t", record("a", "1")))(w)
		own, letters := s.stream("own", stream.Config{}, record("b", "2")), s.stream("letters", stream.Config{})
		for _, from := range []*headwater.Stream{s.open("t")[0], own} {
			c := check.Must(consume.Start(ctx, "billing", []*headwater.Stream{from}, func(context.Context, consume.Delivery) error {
				return consume.Final(context.Canceled)
			}, consume.Options{DeadLetter: letters}))(w)
			time.Sleep(10 * time.Second)
			check.OK(w, c.Close(ctx))
		}
		check.Equal(w, check.Must(consume.Redrive(ctx, letters, consume.RedriveOptions{}))(w), consume.RedriveReport{Sent: 1, Left: 1})
	})
}

func TestATopicCannotBeADeadLetterStream(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		s.create("letters", 1)
		c, err := consume.Start(w.Context(), "billing", s.open("t"), func(context.Context, consume.Delivery) error { return nil }, consume.Options{DeadLetter: s.open("letters")[0]})
		if err == nil {
			check.OK(w, c.Close(w.Context()))
		}
		check.Equal(w, outcome.ClassOf(err), outcome.Invalid)
	})
}

func TestAProduceBehindOneThatFailsIsRetryable(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		check.Must(s.Produce(w.Context(), "t", record("a", "1")))(w)
		s.Inject(func(c faults.Call) faults.Fault {
			if c.Op == provider.MetaCommit {
				return faults.Fault{Delay: 2 * time.Second}
			}
			return faults.Fault{}
		})
		const behind = 5
		errs := make(chan error, behind)
		for i := range behind {
			time.AfterFunc(time.Duration(i+1)*100*time.Millisecond, func() { errs <- check.ErrOf(s.Produce(w.Context(), "t", record("c", "3"))) })
		}
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		produced, _ := s.Produce(ctx, "t", record("b", "2"))
		s.Inject(nil)
		check.Equal(w, outcome.Of(check.ErrOf(s.store.Settle(w.Context(), produced.Attempt))), outcome.KnownNotCommitted)
		for range behind {
			err := <-errs
			check.Equal(w, outcome.Of(err), outcome.KnownNotCommitted)
			check.Equal(w, outcome.Retryable(err), true, err.Error())
		}
	})
}
