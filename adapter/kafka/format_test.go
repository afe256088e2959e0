package kafka_test

import (
	"bytes"
	"encoding/json"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
)

func TestADamagedPolicyRaisesNoFormatUntilPermissionsAreOn(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.setRules(may(access.Read, access.Topic, "t"))
		formatSoon := func() int {
			time.Sleep(time.Minute)
			var view struct{ Format int }
			check.OK(w, json.Unmarshal(check.Must(s.store.Namespace("kafka/cluster").Get(w.Context(), "view"))(w).Value, &view))
			return view.Format
		}
		storage := &storetest.World{TB: w, Set: w.set}
		sound := storage.Records("u\x06access")[0]
		storage.Spoil(sound)
		check.Equal(w, formatSoon(), 1, "damaged")
		storage.Put(sound)
		check.Equal(w, formatSoon(), 1, "put back")
		storage.Spoil(sound)
		check.Equal(w, formatSoon(), 1, "damaged again")
		check.OK(w, access.Clear(w.Context(), s.store))
		check.Equal(w, formatSoon(), 2, "cleared")
	})
}

func TestATopicWithAFieldOfALaterVersionIsNotRewritten(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		ns := s.store.Namespace("kafka/topics")
		old, err := ns.Get(w.Context(), "t")
		check.OK(w, err)
		later := bytes.Replace(old.Value, []byte("{"), []byte(`{"later":1,`), 1)
		check.OK(w, check.ErrOf(ns.Commit(w.Context(), coord.Txn{Changes: []coord.Change{{Old: old, Value: later}}})))

		grown := ask[*kmsg.CreatePartitionsResponse](s, &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}}})
		now, err := ns.Get(w.Context(), "t")
		check.OK(w, err)
		check.True(w, grown.Topics[0].ErrorCode != 0)
		check.Equal(w, string(now.Value), string(later))
		s.stop()
		check.Equal(w, outcome.ClassOf(check.ErrOf(w.tryStart(kafka.Options{}))), outcome.NewerFormat)
	})
}
