package kafka_test

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
)

func TestATopicWithAFieldOfALaterVersionIsNotRewritten(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		ns := s.store.Namespace("kafka/topics")
		old, err := ns.Get(w.Context(), "t")
		ok(w, err)
		later := bytes.Replace(old.Value, []byte("{"), []byte(`{"later":1,`), 1)
		ok(w, second(ns.Commit(w.Context(), coord.Txn{Changes: []coord.Change{{Old: old, Value: later}}})))

		grown := ask[*kmsg.CreatePartitionsResponse](s, &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}}})
		now, err := ns.Get(w.Context(), "t")
		equal(w, []any{grown.Topics[0].ErrorCode != 0, string(now.Value), err}, []any{true, string(later), nil})
		s.stop()
		equal(w, outcome.ClassOf(second(w.tryStart(kafka.Options{}))), outcome.NewerFormat)
	})
}
