package golden

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
)

// kafka2 is a store of format 1 whose Kafka cluster is in format 2.
const kafka2 = "testdata/kafka-format-2.zip"

func consumerOf(group, id string, epoch int32) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: group, MemberID: id, MemberEpoch: epoch, RebalanceTimeoutMillis: 60_000,
		SubscribedTopicNames: []string{"orders"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func (b *brokers) beat(req *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	b.Helper()
	return ask[*kmsg.ConsumerGroupHeartbeatResponse](b, req)
}

func (b *brokers) commitAs(group, id string, epoch int32, offset int64) int16 {
	req := kafkatest.Commit(group, "orders", offset)
	req.Version, req.MemberID, req.Generation = 9, id, epoch
	return ask[*kmsg.OffsetCommitResponse](b, req).Topics[0].Partitions[0].ErrorCode
}

func TestTheFirstReleasesGroupsKeepTheirOffsetsInTheConsumerProtocol(t *testing.T) {
	dir := filepath.Join(unpack(t, format1), "store")
	at(t, written, func(t *testing.T) {
		h := open(t, dir)
		b, epochs := h.serve(), map[string]int32{}
		for _, group := range []string{"readers", "pending"} {
			joined := b.beat(consumerOf(group, "m", 0))
			check.Equal(t, joined.ErrorCode, 0)
			check.Equal(t, joined.Assignment.Topics[0].Partitions, []int32{0, 1})
			epochs[group] = joined.MemberEpoch
		}
		// Its member is no consumer, so it stays as it is.
		check.Equal(t, b.beat(consumerOf("members", "m", 0)).ErrorCode, kerr.GroupIDNotFound.Code)
		b.close()
		check.OK(t, h.store.Close(h.ctx))

		b = open(t, dir).serve()
		defer b.close()
		b.checkKafka(false)
		b.endTransaction("open", 1001, true)
		check.Equal(t, b.offset("pending").Offset, 8)
		check.Equal(t, b.commitAs("readers", "m", epochs["readers"], 4), 0)
		check.Equal(t, b.offset("readers").Offset, 4)
	})
}

func TestWriteAKafkaStore(t *testing.T) {
	if *target == "" {
		t.Skip("it needs -write")
	}
	dir := t.TempDir()
	at(t, written, func(t *testing.T) {
		w := &writer{host: &host{T: t, ctx: t.Context()}, dir: dir}
		w.session(func() {
			b := w.serve()
			defer b.close()
			check.Equal(t, ask[*kmsg.CreateTopicsResponse](b, kafkatest.Create("orders", 2)).Topics[0].ErrorCode, 0)
			first := consumerOf("mixed", "first", 0)
			first.InstanceID, first.RackID, first.ServerAssignor, first.SubscribedTopicRegex = new("a"), new("rack"), new("range"), new("o.*")
			first.MemberEpoch = b.beat(first).MemberEpoch
			check.Equal(t, b.commitAs("mixed", "first", first.MemberEpoch, 3), 0)
			check.Equal(t, ask[*kmsg.JoinGroupResponse](b, &kmsg.JoinGroupRequest{
				Version: 5, Group: "mixed", InstanceID: new("b"), SessionTimeoutMillis: 1_800_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
				Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{"orders"}}).AppendTo(nil)}},
			}).ErrorCode, 0)
			first.Topics = nil
			check.Equal(t, b.beat(first).Assignment.Topics[0].Partitions, []int32{0})
			b.beat(consumerOf("empty", "gone", 0))
			b.beat(consumerOf("empty", "gone", -1))
		})
	})
	var archive bytes.Buffer
	z := zip.NewWriter(&archive)
	check.OK(t, z.AddFS(os.DirFS(dir)))
	check.OK(t, z.Close())
	saveArchive(t, &archive)
}

func TestKafkasFormat2IsReadWhole(t *testing.T) {
	dir := unpack(t, kafka2)
	at(t, written, func(t *testing.T) {
		b := open(t, filepath.Join(dir, "store")).serve()
		defer b.close()
		groups := ask[*kmsg.ConsumerGroupDescribeResponse](b, &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: []string{"mixed", "empty"}}).Groups
		check.Equal(t, fmt.Sprint(groups[1].State, groups[1].Epoch), "Empty3")
		check.Equal(t, groups[0].AssignorName, "range")
		classic, first := groups[0].Members[0], groups[0].Members[1]
		check.Equal(t, []string{first.MemberID, *first.InstanceID, *first.RackID, first.ClientID, *first.SubscribedTopicRegex}, []string{"first", "a", "rack", "test", "o.*"})
		check.Equal(t, first.SubscribedTopics, []string{"orders"})
		check.Equal(t, first.Assignment.TopicPartitions[0].Partitions, []int32{0, 1})
		check.Equal(t, first.TargetAssignment.TopicPartitions[0].Partitions, []int32{0})
		check.Equal(t, b.offset("mixed").Offset, 3)

		// The classic member gets its partition only once the other has given it up.
		join := &kmsg.JoinGroupRequest{
			Version: 5, Group: "mixed", MemberID: classic.MemberID, InstanceID: new("b"), SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
			Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{"orders"}}).AppendTo(nil)}},
		}
		for topics := range 2 {
			sync := &kmsg.SyncGroupRequest{Group: "mixed", MemberID: classic.MemberID, Generation: ask[*kmsg.JoinGroupResponse](b, join).Generation}
			var assignment kmsg.ConsumerMemberAssignment
			check.OK(t, assignment.ReadFrom(ask[*kmsg.SyncGroupResponse](b, sync).MemberAssignment))
			check.Equal(t, len(assignment.Topics), topics)
			check.Equal(t, b.beat(consumerOf("mixed", "first", first.MemberEpoch)).ErrorCode, 0)
		}
	})
}
