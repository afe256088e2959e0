package kafka_test

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/faults"
)

func TestAServerStaysOutOfALaterFormatOrAnotherServersID(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		check.Equal(w, outcome.ClassOf(check.ErrOf(w.tryStart(kafka.Options{}))), outcome.Timeout)
		check.OK(w, s.Close(w.Context()))
		ns := s.store.Namespace("kafka/cluster")
		view, err := ns.Get(w.Context(), "view")
		check.OK(w, err)
		check.OK(w, check.ErrOf(ns.Commit(w.Context(), coord.Txn{Changes: []coord.Change{{Old: view, Value: bytes.Replace(view.Value, []byte(`"format":1`), []byte(`"format":99`), 1)}}})))
		check.Equal(w, outcome.ClassOf(check.ErrOf(w.tryStart(kafka.Options{}))), outcome.NewerFormat)
	})
}

func TestAStoreInADirectoryWaitsForNoLeaseAfterACrash(t *testing.T) {
	dir, copied := t.TempDir(), t.TempDir()
	for _, path := range []string{dir, copied} {
		store, err := headwater.Open(t.Context(), path, headwater.Options{})
		check.OK(t, err)
		var opts kafka.Options
		opts.LeaseTTL = time.Hour
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		s, err := kafka.Serve(ctx, store, kafkatest.Listen(9000), opts)
		check.OK(t, err)
		if path == dir {
			check.OK(t, store.Backup(ctx, copied)) // in which the lease is held
		}
		check.Equal(t, []error{s.Close(ctx), store.Close(ctx)}, []error{nil, nil})
		cancel()
	}
}

func TestATopicThatACrashLeftHalfMadeOrHalfDeletedIsFinished(t *testing.T) {
	for _, request := range []kmsg.Request{kafkatest.Create("t", 4), &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}}} {
		bubble(t, func(w *world) {
			s, want := w.start(0), 4
			if request.Key() == kmsg.DeleteTopics.Int16() {
				s.create("t", 4)
				want = 0
			}
			time.Sleep(time.Second)
			s.Inject(func(c faults.Call) (f faults.Fault) {
				if len(c.Txns) > 0 && c.Txns[0].Then[0].Key[0] != 'u' { // anything but the topic's record
					f = faults.Fault{Kind: faults.Fail, Class: outcome.Stopped}
				}
				return f
			})
			ask[kmsg.Response](s, request)
			s.crash()
			s = w.start(0)
			time.Sleep(time.Minute)
			page, err := s.store.List(w.Context(), headwater.ListRequest{Prefix: "kafka/topics/"})
			topic := ask[*kmsg.MetadataResponse](s, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}}).Topics[0]
			check.OK(w, err)
			check.Equal(w, len(page.Streams), want)
			check.Equal(w, len(topic.Partitions), want)
		})
	}
}

func TestAPartitionWhoseStreamHasGoneDoesNotStartAfresh(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		s.produce("t", "", anyone.Batch("a=1"))
		page, err := s.store.List(w.Context(), headwater.ListRequest{Prefix: "kafka/topics/"})
		check.OK(w, err)
		stream, err := s.store.Open(w.Context(), page.Streams[0].Name)
		check.OK(w, err)
		check.OK(w, stream.Delete(w.Context()))
		for range 3 {
			coded(w, s.produce("t", "", anyone.Batch("b=2")).ErrorCode, kerr.UnknownTopicOrPartition)
			time.Sleep(time.Minute)
		}
	})
}
