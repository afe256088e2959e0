package kafka_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

func offering(prefixes ...string) func(*kafka.Options) {
	return func(o *kafka.Options) { o.OfferPrefixes = prefixes }
}

func (s *server) stream(name string, config stream.Config, entries ...stream.Entry) *headwater.Stream {
	s.Helper()
	created := check.Must(s.store.Create(s.Context(), name, config))(s)
	if len(entries) > 0 {
		check.Must(created.Append(s.Context(), entries...))(s)
	}
	return created
}

func (s *server) describe(topic string) kmsg.MetadataResponseTopic {
	req := &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	return ask[*kmsg.MetadataResponse](s, req).Topics[0]
}

func (s *server) seek(topic string, millis int64) int64 {
	s.Helper()
	req := &kmsg.ListOffsetsRequest{Version: 7, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: millis, CurrentLeaderEpoch: -1}}},
	}}
	found := ask[*kmsg.ListOffsetsResponse](s, req).Topics[0].Partitions[0]
	coded(s, found.ErrorCode, nil)
	return found.Offset
}

func TestAGroupFollowsOfferedStreamsBesideTheirWriters(t *testing.T) {
	bubble(t, func(w *world) {
		s, ctx := w.start(0, offering("shop/")), w.Context()
		w.start(1, offering("shop/"))
		time.Sleep(5 * time.Second) // until the first knows of it, or the group would be turned out once
		var writers []*wal.Writer
		for _, name := range []string{"shop/orders/0", "shop/orders/1"} {
			writers = append(writers, check.Must(s.stream(name, stream.Config{}).NewWriter(ctx, wal.WriterOptions{}))(w))
		}
		client := check.Must(kgo.NewClient(w.client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("shop.orders"), kgo.FetchMaxWait(time.Minute))...))(w)
		defer client.Close()
		for round := range 6 {
			time.Sleep(20 * time.Second)
			sent := stream.Entry{Key: []byte("k"), Time: time.Now().Add(1500 * time.Microsecond), Headers: []stream.Header{{Name: "h", Value: []byte{byte(round)}}}}
			check.Must(writers[round%2].Append(ctx, sent))(w)
			soon, cancel := context.WithTimeout(ctx, 2*time.Second) // so the append has ended a long poll
			records := client.PollFetches(soon).Records()
			cancel()
			check.Equal(w, len(records), 1, strconv.Itoa(round))
			r := records[0]
			check.Equal(w, []int64{int64(r.Partition), r.Offset, r.Timestamp.UnixMilli()}, []int64{int64(round % 2), int64(round / 2), sent.Time.UnixMilli()})
			check.Equal(w, r.Headers, []kgo.RecordHeader{{Key: "h", Value: []byte{byte(round)}}})
			check.True(w, string(r.Key) == "k" && r.Value == nil)
		}
		check.OK(w, client.CommitUncommittedOffsets(ctx))
		check.Equal(w, client.CommittedOffsets()["shop.orders"][1].Offset, 3)
	})
}

func TestAnOfferedStreamIsReadCompactedAndAcrossSpans(t *testing.T) {
	bubble(t, func(w *world) {
		s, ctx := w.start(0, func(o *kafka.Options) { o.Offers = map[string][]string{"t": {"a name that Kafka refuses"}} }), w.Context()
		start := time.Now()
		own := s.stream("a name that Kafka refuses", stream.Config{Compaction: stream.Compaction{Enabled: true}}, record("a", "old"), record("b", "1"))
		time.Sleep(time.Second)
		check.Must(own.Append(ctx, stream.Entry{Key: []byte("c"), Value: []byte("2"), Span: 10}, stream.Entry{Key: []byte("a"), Value: []byte("3"), Span: 5}))(w)
		check.Must(s.store.Materialize(ctx, materialize.PassOptions{NoGrace: true}))(w)
		coded(w, s.describe("t").ErrorCode, nil)
		records, next := s.read("t")
		check.Equal(w, records, []string{"1:b=1", "2:c=2", "12:a=3"})
		check.Equal(w, next, 17)
		for from := range int64(17) {
			for at := from; at < 17; { // a consumer reaches the end from anywhere
				_, next, err := kafkatest.Consume(&ask[*kmsg.FetchResponse](s, fetch("t", at)).Topics[0].Partitions[0], at, true)
				check.OK(w, err)
				check.True(w, next > at)
				at = next
			}
		}
		coded(w, ask[*kmsg.FetchResponse](s, fetch("t", 18)).Topics[0].Partitions[0].ErrorCode, kerr.OffsetOutOfRange)
		const latest, earliest, latestTime = -1, -2, -3
		check.Equal(w, []int64{s.seek("t", latest), s.seek("t", earliest), s.seek("t", latestTime)}, []int64{17, 0, 2})
		check.Equal(w, []int64{s.seek("t", start.UnixMilli()+1), s.seek("t", start.UnixMilli()+5000)}, []int64{2, -1})
		check.OK(w, check.ErrOf(own.Trim(ctx, 12)))
		coded(w, ask[*kmsg.FetchResponse](s, fetch("t", 2)).Topics[0].Partitions[0].ErrorCode, kerr.OffsetOutOfRange)
	})
}

func TestAnOfferedTopicCannotBeChanged(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, offering("own/"))
		own := s.stream("own/t", stream.Config{}, record("a", "1"))
		before := check.Must(own.Status(w.Context()))(w)
		const name = "own.t"
		id := s.describe(name).TopicID
		for _, code := range []int16{
			s.produce(name, "", kafkatest.Producer{}.Batch("b=2")).ErrorCode,
			ask[*kmsg.DeleteTopicsResponse](s, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{name}}).Topics[0].ErrorCode,
			ask[*kmsg.DeleteTopicsResponse](s, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}}).Topics[0].ErrorCode,
			ask[*kmsg.CreatePartitionsResponse](s, &kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: 2}}}).Topics[0].ErrorCode,
			ask[*kmsg.AlterConfigsResponse](s, &kmsg.AlterConfigsRequest{Version: 2, Resources: []kmsg.AlterConfigsRequestResource{
				{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name},
			}}).Resources[0].ErrorCode,
			ask[*kmsg.DeleteRecordsResponse](s, &kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{
				{Topic: name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}},
			}}).Topics[0].Partitions[0].ErrorCode,
		} {
			coded(w, code, kerr.TopicAuthorizationFailed)
		}
		coded(w, ask[*kmsg.CreateTopicsResponse](s, kafkatest.Create(name, 1)).Topics[0].ErrorCode, kerr.TopicAlreadyExists)
		check.Equal(w, outcome.ClassOf(check.ErrOf(s.Produce(w.Context(), name, record("b", "2")))), outcome.Invalid)
		after := check.Must(own.Status(w.Context()))(w)
		check.Equal(w, []stream.Offset{after.Trim, after.End}, []stream.Offset{0, 1})
		check.Equal(w, after.Config, before.Config)
		check.Equal(w, after.Epoch, before.Epoch)

		// A consumer that starts before the host must not leave an empty topic in the stream's way.
		coded(w, s.describe("own.later").ErrorCode, kerr.UnknownTopicOrPartition)
		s.stream("own/later", stream.Config{})
		coded(w, s.describe("own.later").ErrorCode, nil)
		for i := range 2 {
			s.stream("own/wide/"+strconv.Itoa(i), stream.Config{})
			check.Equal(w, len(s.describe("own.wide").Partitions), i+1)
		}
	})
}

func TestANameThatTwoThingsWouldHaveIsAnError(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, offering(""))
		s.create("both", 1)
		for _, name := range []string{"both", "a/b", "a.b", "no spaces", "gap/1"} {
			s.stream(name, stream.Config{}, record("a", "1"))
		}
		time.Sleep(10 * time.Second)
		coded(w, s.describe("both").ErrorCode, kerr.InvalidTopicException)
		coded(w, s.describe("a.b").ErrorCode, kerr.InvalidTopicException)
		var named []string
		for _, f := range check.Must(s.store.Diagnose(w.Context()))(w).Findings {
			if f.Bottleneck == diagnosis.Unoffered {
				named = append(named, f.Stream)
			}
		}
		slices.Sort(named)
		check.Equal(w, named, []string{"a.b", "both", "gap/1", "no spaces"})
		coded(w, ask[*kmsg.DeleteTopicsResponse](s, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"both"}}).Topics[0].ErrorCode, nil)
		coded(w, s.describe("both").ErrorCode, nil)
		records, _ := s.read("both")
		check.Equal(w, records, []string{"0:a=1"})
	})
}

func TestAnOfferedPartitionThatAFetchHasNoRoomForDoesNotSeemEmpty(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0, offering("own/"))
		s.stream("own/t/0", stream.Config{}, record("a", "1"))
		s.stream("own/t/1", stream.Config{}, record("b", "2"))
		coded(w, s.describe("own.t").ErrorCode, nil)
		req := fetchAll("own.t", 2, 1<<20)
		req.MaxBytes = 1
		answer := ask[*kmsg.FetchResponse](s, req).Topics[0].Partitions[1]
		check.Equal(w, len(answer.RecordBatches), 0)
		check.Equal(w, answer.HighWatermark, 1)
	})
}
