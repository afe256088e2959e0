package kafka_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wrap"
)

const marker = "MARKER"

func (w *world) storage() *storetest.World { return &storetest.World{TB: w, Set: w.set} }

// mentions purges what is deleted, and returns where the marker is left.
func (s *server) mentions() []string {
	s.Helper()
	check.Must(s.store.Collect(s.Context(), gc.PassOptions{PurgeNow: true, NoGrace: true}))(s)
	return s.storage().Mentions(s.store, marker)
}

func (s *server) add(topic string, records ...string) {
	s.Helper()
	coded(s, s.produce(topic, "", kafkatest.Producer{}.Batch(records...)).ErrorCode, nil)
}

func (s *server) deleteTopic(name string) {
	s.Helper()
	coded(s, ask[*kmsg.DeleteTopicsResponse](s, &kmsg.DeleteTopicsRequest{TopicNames: []string{name}}).Topics[0].ErrorCode, nil)
}

func (s *server) deleteGroup(id string) {
	s.Helper()
	coded(s, ask[*kmsg.DeleteGroupsResponse](s, &kmsg.DeleteGroupsRequest{Groups: []string{id}}).Groups[0].ErrorCode, nil)
}

func (s *server) deleteRecords(topic string, before int64) {
	s.Helper()
	coded(s, ask[*kmsg.DeleteRecordsResponse](s, &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: before}}},
	}}).Topics[0].Partitions[0].ErrorCode, nil)
}

func TestWhatAClientDeletesLeavesNoRecordOrEntry(t *testing.T) {
	// Each case plants the marker, and returns how to delete it.
	for name, plant := range map[string]func(s *server) func(){
		"a topic": func(s *server) func() {
			s.create(marker, 2, "message.format.version=1.0"+marker)
			p := check.Must(kafkatest.Begin(s.dial(), "x", marker, time.Hour))(s)
			coded(s, s.produce(marker, "x", p.Batch(marker+"="+marker)).ErrorCode, nil)
			coded(s, s.end(p), nil)
			coded(s, s.commit("g", marker, 1), nil)
			return func() { s.deleteTopic(marker) }
		},
		"a group": func(s *server) func() {
			coded(s, s.commit(marker, "t", 1), nil)
			return func() { s.deleteGroup(marker) }
		},
		"an offset": func(s *server) func() {
			req := kafkatest.Commit("g", "u", 1)
			req.Topics[0].Partitions[0].Metadata = new(marker)
			s.create("u", 1)
			coded(s, ask[*kmsg.OffsetCommitResponse](s, req).Topics[0].Partitions[0].ErrorCode, nil)
			return func() {
				coded(s, ask[*kmsg.OffsetDeleteResponse](s, &kmsg.OffsetDeleteRequest{Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{
					{Topic: "u", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}},
				}}).ErrorCode, nil)
			}
		},
		"records": func(s *server) func() {
			s.create("u", 1)
			s.add("u", marker+"="+marker)
			s.add("u", "k=v")
			return func() { s.deleteRecords("u", 1) }
		},
		"a value of a compacted topic": func(s *server) func() {
			s.create("u", 1, "cleanup.policy=compact")
			s.add("u", "k="+marker, "other=kept")
			return func() { // the server stops before it can compact these
				s.add("u", "k="+marker)
				s.add("u", "k=v")
			}
		},
		"a key of a compacted topic": func(s *server) func() {
			s.create("u", 1, "cleanup.policy=compact", "delete.retention.ms=1000")
			s.add("u", marker+"="+marker)
			return func() {
				s.add("u", marker, "other=kept")
				time.Sleep(time.Minute)
				check.Must(s.store.Materialize(s.Context(), materialize.PassOptions{}))(s)
				time.Sleep(time.Second) // the tombstone's age counts from its first compaction
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				s := w.start(0)
				s.create("t", 1)
				coded(w, s.commit("g", "t", 7), nil)
				remove := plant(s)
				time.Sleep(time.Minute)
				check.OK(w, kafka.PrepareErase(w.Context(), s.store))
				check.True(w, len(s.mentions()) > 0)
				remove()
				s.stop()

				n := w.storage().Open()
				check.OK(w, kafka.PrepareErase(w.Context(), n.Store))
				check.Must(n.Collect(w.Context(), gc.PassOptions{PurgeNow: true, NoGrace: true}))(w)
				check.Equal(w, w.storage().Mentions(n.Store, marker), nil)
				check.Equal(w, n.Stream(tableOf("g"), stream.Config{}).MustStatus().Config.Compaction, stream.Compaction{Enabled: true})
				check.Equal(w, w.start(0).offset("g", "t").Offset, 7)
			})
		})
	}
}

func tableOf(group string) string { return fmt.Sprint("kafka/groups/", xxhash.Sum64String(group)%8) }

func TestARecordStaysWhileItsBatchStraddlesTheLogStart(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		s.add("t", "a="+marker, "b=1")
		s.deleteRecords("t", 1)
		check.True(w, len(s.mentions()) > 0)
		s.deleteRecords("t", 2)
		check.Equal(w, s.mentions(), nil)
	})
}

func TestAServerReleasesWhatCompactionHasReplaced(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1, "cleanup.policy=compact")
		s.add("t", "k="+marker)
		s.add("t", "k=v")
		time.Sleep(7 * time.Minute)
		check.Equal(w, s.mentions(), nil)
		records, _ := s.read("t")
		check.Equal(w, len(records), 1)
	})
}

func TestEveryCoordinatorDropsADeletedTopicsOffsetsAndNoOthers(t *testing.T) {
	bubble(t, func(w *world) {
		a := w.start(0)
		a.create(marker, 1)
		a.create("t", 1)
		for i := range 24 {
			coded(w, a.commit(fmt.Sprint(i), marker, 1), nil)
			coded(w, a.commit(fmt.Sprint(i), "t", 7), nil)
		}
		b := w.start(1)
		time.Sleep(5 * time.Second)
		a.deleteTopic(marker)
		time.Sleep(5 * time.Minute)
		check.OK(w, kafka.PrepareErase(w.Context(), a.store))
		check.Equal(w, a.mentions(), nil)
		b.stop()
		time.Sleep(5 * time.Second)
		for i := range 24 {
			check.Equal(w, a.offset(fmt.Sprint(i), "t").Offset, 7)
		}
	})
}

func TestACoordinatorThatStartsDuringAnEraseBringsNothingBack(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		coded(w, s.commit("g", "t", 7), nil)
		s.deleteGroup("g")
		s.stop()

		// The erase comes between the read of the offset and that of its tombstone.
		n := w.storage().Open()
		var erased atomic.Bool
		w.wrappers = []wrap.Wrapper{{
			Read: func(ctx context.Context, of wrap.Stream, req stream.ReadRequest, next read.Resolver) (stream.ReadResult, error) {
				req.MaxEntries = 1
				res, err := next.Read(ctx, of.ID, req)
				if len(res.Entries) > 0 && !erased.Swap(true) {
					err = kafka.PrepareErase(ctx, n.Store)
				}
				return res, err
			},
		}}
		s = w.start(0)
		time.Sleep(10 * time.Second)
		check.Equal(w, s.offset("g", "t").Offset, -1)
		check.True(w, erased.Load())
	})
}

func TestCallsToAServerThatHasDiedAreRemoved(t *testing.T) {
	bubble(t, func(w *world) {
		a, b := w.start(0), w.start(1)
		time.Sleep(5 * time.Second)
		b.crash()
		answer := coord.Change{Old: coord.Record{Key: "to/1/answer/0/id"}, Value: []byte(marker)}
		check.Must(a.store.Namespace("kafka/calls").Commit(w.Context(), coord.Txn{Changes: []coord.Change{answer}}))(w)
		time.Sleep(time.Minute)
		check.Equal(w, a.mentions(), nil)
	})
}

func TestACoordinatorRestoresWhatAKilledPrepareEraseHasChanged(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		coded(w, s.commit("g", "t", 7), nil)
		hurried := func() (tables int) {
			for _, status := range check.Must(s.store.List(w.Context(), headwater.ListRequest{}))(w).Streams {
				if status.Config.Compaction.TombstoneAge == time.Nanosecond {
					tables++
				}
			}
			return tables
		}

		n := w.storage().Open()
		var killed atomic.Bool
		n.Always(func(c faults.Call) bool {
			killed.CompareAndSwap(false, c.Op == provider.ObjectPut)
			return killed.Load()
		}, storetest.Denial)
		check.True(w, kafka.PrepareErase(w.Context(), n.Store) != nil)
		check.Equal(w, hurried(), 1)
		time.Sleep(6 * time.Minute)
		check.Equal(w, hurried(), 0)
		coded(w, s.commit("g", "t", 8), nil)
	})
}
