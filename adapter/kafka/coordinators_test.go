package kafka_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

func (s *server) begin(timeout time.Duration) kafkatest.Producer {
	s.Helper()
	p, err := kafkatest.Begin(s.dial(), "x", "t", timeout)
	check.OK(s, err)
	coded(s, s.produce("t", "x", p.Batch("a=1")).ErrorCode, nil)
	s.commitIn("x", p, 7)
	return p
}

func (s *server) commitIn(id string, p kafkatest.Producer, offset int64) {
	s.Helper()
	coded(s, ask[*kmsg.AddOffsetsToTxnResponse](s, &kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: id, ProducerID: p.ID - 1, ProducerEpoch: p.Epoch, Group: "g"}).ErrorCode, nil)
	coded(s, ask[*kmsg.TxnOffsetCommitResponse](s, &kmsg.TxnOffsetCommitRequest{
		Version: 3, TransactionalID: id, ProducerID: p.ID - 1, ProducerEpoch: p.Epoch, Group: "g", Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "t", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}).Topics[0].Partitions[0].ErrorCode, nil)
}

func (s *server) end(p kafkatest.Producer) int16 {
	return ask[*kmsg.EndTxnResponse](s, &kmsg.EndTxnRequest{Version: 3, TransactionalID: "x", ProducerID: p.ID - 1, ProducerEpoch: p.Epoch, Commit: true}).ErrorCode
}

func TestATransactionIsAllOrNothingWhereverItsCommitCrashes(t *testing.T) {
	committed := map[bool]int{}
	for calls := range 12 {
		bubble(t, func(w *world) {
			s := w.start(0)
			s.create("t", 1)
			p := s.begin(time.Minute)
			left := make(chan struct{}, calls)
			s.Inject(func(c faults.Call) faults.Fault {
				if c.Op != provider.MetaCommit && len(left) < calls {
					return faults.Fault{}
				}
				select {
				case left <- struct{}{}:
					return faults.Fault{}
				default:
					return faults.Fault{Kind: faults.Fail, Class: outcome.Stopped}
				}
			})
			acknowledged := s.end(p) == 0
			s.crash()
			s = w.start(0)
			time.Sleep(2 * time.Minute)
			records, end := s.read("t")
			did := len(records) > 0
			check.Equal(w, end, int64(2))
			check.Equal(w, s.offset("g", "t").Offset, map[bool]int64{true: 7, false: -1}[did])
			check.True(w, did || !acknowledged)
			coded(w, s.end(p), map[bool]error{false: kerr.ProducerFenced}[did])
			committed[did]++
		})
	}
	check.Equal(t, len(committed), 2)
}

func TestATransactionTimesOutAndItsProducerCanStartAgain(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		p := s.begin(10 * time.Second)
		time.Sleep(9 * time.Second)
		coded(w, s.offset("g", "t").ErrorCode, kerr.UnstableOffsetCommit)
		time.Sleep(2 * time.Second)
		records, end := s.read("t")
		check.Equal(w, len(records), 0)
		check.Equal(w, end, int64(2))
		check.Equal(w, s.offset("g", "t").Offset, int64(-1))
		p.Sequence++
		coded(w, s.produce("t", "x", p.Batch("b=2")).ErrorCode, kerr.InvalidProducerEpoch)
		again := ask[*kmsg.InitProducerIDResponse](s, &kmsg.InitProducerIDRequest{Version: 4, TransactionalID: new("x"), TransactionTimeoutMillis: 1000, ProducerID: p.ID - 1})
		coded(w, again.ErrorCode, nil)
		check.Equal(w, again.ProducerEpoch, 2)
	})
}

func TestATransactionEndsThoughItsTopicHasGone(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 3)
		p := s.begin(time.Minute)
		coded(w, ask[*kmsg.DeleteTopicsResponse](s, &kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}}).Topics[0].ErrorCode, nil)
		coded(w, s.end(p), nil)
		page, err := s.store.List(w.Context(), headwater.ListRequest{Prefix: "kafka/topics/"})
		check.OK(w, err)
		check.Equal(w, len(page.Streams), 0)
		s.create("t", 1)
		check.Equal(w, s.offset("g", "t").Offset, -1)
		s.begin(time.Minute)
	})
}

func (s *server) join(id string) *kmsg.JoinGroupResponse {
	return ask[*kmsg.JoinGroupResponse](s, &kmsg.JoinGroupRequest{
		Version: 3, Group: "g", MemberID: id, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
	})
}

func (s *server) sync(m *kmsg.JoinGroupResponse) *kmsg.SyncGroupResponse {
	return ask[*kmsg.SyncGroupResponse](s, &kmsg.SyncGroupRequest{
		Group: "g", MemberID: m.MemberID, Generation: m.Generation, GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: m.MemberID, MemberAssignment: []byte("mine")}},
	})
}

func (s *server) heartbeat(m *kmsg.JoinGroupResponse) int16 {
	return ask[*kmsg.HeartbeatResponse](s, &kmsg.HeartbeatRequest{Group: "g", MemberID: m.MemberID, Generation: m.Generation}).ErrorCode
}

func TestAGroupGoesOnAfterACrashAndDropsThoseThatHoldItUp(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		a := s.join("")
		s.sync(a)
		s.crash()
		s = w.start(0)
		coded(w, s.heartbeat(a), nil)
		check.Equal(w, string(s.sync(a).MemberAssignment), "mine")

		beats := func(m *kmsg.JoinGroupResponse) {
			for s.heartbeat(m) != kerr.UnknownMemberID.Code {
				time.Sleep(time.Second)
			}
		}
		took := func(want time.Duration, do func()) {
			w.Helper()
			start := time.Now()
			do()
			check.Equal(w, time.Since(start).Round(10*time.Second), want)
		}
		took(10*time.Second, func() { a = s.join("") }) // the first has gone silent
		took(time.Minute, func() { beats(a) })          // it never syncs
		a = s.join("")
		s.sync(a)
		done := make(chan struct{})
		go func() { defer close(done); beats(a) }()
		took(time.Minute, func() { check.Equal(w, len(s.join("").Members), 1) }) // it is alive, and never joins again
		<-done
	})
}

func TestUnusedGroupsAndTransactionalIDsExpire(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		p := s.begin(time.Minute)
		coded(w, s.end(p), nil)
		for _, c := range []struct {
			days   int
			offset int64
			end    error
		}{{6, 7, nil}, {2, -1, kerr.InvalidProducerIDMapping}} {
			s.stop()
			time.Sleep(time.Duration(c.days) * 24 * time.Hour)
			s = w.start(0)
			time.Sleep(6 * time.Minute)
			check.Equal(w, s.offset("g", "t").Offset, c.offset)
			coded(w, s.end(p), c.end)
		}
		check.Equal(w, len(ask[*kmsg.ListGroupsResponse](s, &kmsg.ListGroupsRequest{}).Groups), 0)
	})
}

func TestACoordinatorWithADamagedGenerationRefusesToOpenUntilItIsRestored(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		for offset := range int64(50) {
			coded(w, s.commit("g", "t", offset), nil)
		}
		coded(w, s.end(s.begin(time.Minute)), nil)
		coded(w, s.commit("g", "t", 99), nil)
		check.OK(w, check.ErrOf(s.store.Materialize(w.Context(), materialize.PassOptions{NoGrace: true})))
		time.Sleep(6 * time.Minute) // the compacted view becomes the only copy
		check.OK(w, s.store.Roll(w.Context()))
		check.OK(w, check.ErrOf(s.store.Collect(w.Context(), gc.PassOptions{NoGrace: true})))
		s.stop()

		objects, _, err := w.set.Objects.List(w.Context(), "", "", 100)
		check.OK(w, err)
		flip := func() {
			for _, o := range objects {
				if data := make([]byte, o.Size); strings.Contains(o.Key, "/") && w.set.Objects.Read(w.Context(), o.Key, 0, data) == nil {
					for i := range data {
						data[i] ^= 1
					}
					check.OK(w, w.set.Objects.Delete(w.Context(), o.Key))
					check.OK(w, w.set.Objects.Put(w.Context(), o.Key, provider.Body(data)))
				}
			}
		}
		flip()
		s = w.start(0)
		time.Sleep(time.Minute)
		coded(w, s.offset("g", "t").ErrorCode, kerr.CoordinatorNotAvailable)
		coded(w, s.commit("g", "t", 1), kerr.CoordinatorNotAvailable)
		coded(w, s.end(kafkatest.Producer{ID: 1}), kerr.CoordinatorNotAvailable)
		report, _ := s.store.Diagnose(w.Context())
		for _, role := range []string{"groups", "transactions"} {
			if !slices.ContainsFunc(report.Findings, func(f diagnosis.Finding) bool {
				return f.Bottleneck == diagnosis.Unopened && f.Class == outcome.Damaged && strings.Contains(f.Evidence, fmt.Sprintf("the coordinator of %s will not start", role))
			}) {
				w.Fatalf("%+v", report.Findings)
			}
		}
		flip()
		check.OK(w, check.ErrOf(s.store.Verify(w.Context(), read.VerifyOptions{})))
		time.Sleep(time.Second)
		check.Equal(w, s.offset("g", "t").Offset, 99)
	})
}

func TestACoordinatorThatIsOvertakenWhileItOpensDoesNotAnswer(t *testing.T) {
	for at := range int32(12) {
		bubble(t, func(w *world) {
			s := w.start(0)
			s.create("t", 1)
			coded(w, s.commit("g", "t", 1), nil)
			other, err := headwater.New(w.Context(), w.set, headwater.Options{})
			check.OK(w, err)
			defer func() { check.OK(w, other.Close(w.Context())) }()
			shard, err := other.Open(w.Context(), fmt.Sprint("kafka/groups/", xxhash.Sum64String("g")%8))
			check.OK(w, err)
			time.Sleep(100 * time.Millisecond)
			check.OK(w, check.ErrOf(shard.NewWriter(w.Context(), wal.WriterOptions{Adapter: true})))
			s.offset("g", "t") // which ends the coordinator

			var calls atomic.Int32
			overtaken := make(chan struct{})
			s.Inject(func(faults.Call) faults.Fault {
				if calls.Add(1) == at+1 {
					defer close(overtaken)
					check.OK(w, check.ErrOf(shard.NewWriter(w.Context(), wal.WriterOptions{Term: 1, Adapter: true})))
				}
				return faults.Fault{}
			})
			s.offset("g", "t")
			s.Inject(nil)
			if calls.Load() > at {
				<-overtaken // the call may have been a background one, which the request did not wait for
				coded(w, s.offset("g", "t").ErrorCode, kerr.NotCoordinator)
			}
		})
	}
}

func TestAMarkerReachesATopicThatWasCreatedAgainUnseenByItsCoordinator(t *testing.T) {
	for range 12 { // the topic's IDs decide who leads
		bubble(t, func(w *world) {
			servers := []*server{w.start(0), w.start(1)}
			time.Sleep(2 * time.Second)
			at := ask[*kmsg.FindCoordinatorResponse](servers[0], &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: "x"}).NodeID
			behind, s := servers[at], servers[1-at]
			behind.create("t", 1)
			time.Sleep(time.Second)
			behind.Inject(func(c faults.Call) (f faults.Fault) {
				if c.Op == provider.MetaScan && strings.Contains(c.Key, "kafka/topics") {
					f.Kind = faults.Fail
				}
				return f
			})
			// As after a DeleteTopics that has not come to the streams yet.
			ns := s.store.Namespace("kafka/topics")
			old, err := ns.Get(w.Context(), "t")
			check.OK(w, err)
			check.OK(w, check.ErrOf(ns.Commit(w.Context(), coord.Txn{Changes: []coord.Change{{Old: old, Delete: true}}})))
			s.create("t", 1)
			p, err := kafkatest.Begin(behind.dial(), "x", "t", time.Minute)
			check.OK(w, err)
			if s.produce("t", "x", p.Batch("a=1")).ErrorCode == 0 {
				coded(w, behind.end(p), nil)
				behind.Inject(nil)
				time.Sleep(time.Minute)
				records, _ := s.read("t")
				check.Equal(w, records, []string{"0:a=1"})
			}
		})
	}
}

func TestOfTwoPendingOffsetsTheLaterWins(t *testing.T) {
	for _, order := range [][]int{{0, 1}, {1, 0}} {
		bubble(t, func(w *world) {
			s, ids := w.start(0), []string{"x", "y"}
			s.create("t", 1)
			var producers []kafkatest.Producer
			for i, id := range ids {
				p, err := kafkatest.Begin(s.dial(), id, "t", time.Minute)
				check.OK(w, err)
				s.commitIn(id, p, int64(i))
				producers = append(producers, p)
			}
			s.stop()
			s = w.start(0)
			for _, i := range order {
				coded(w, ask[*kmsg.EndTxnResponse](s, &kmsg.EndTxnRequest{TransactionalID: ids[i], ProducerID: producers[i].ID - 1, Commit: true}).ErrorCode, nil)
			}
			check.Equal(w, s.offset("g", "t").Offset, 1)
		})
	}
}

func TestTheEpochThatIsKeptForAnAbortBeginsNoTransaction(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		s.stop()
		store, err := headwater.New(w.Context(), w.set, headwater.Options{})
		check.OK(w, err)
		shard, err := store.OpenOrCreate(w.Context(), fmt.Sprint("kafka/transactions/", xxhash.Sum64String("x")%8), stream.Config{Compaction: stream.Compaction{Enabled: true}})
		check.OK(w, err)
		check.OK(w, check.ErrOf(check.Must(shard.NewWriter(w.Context(), wal.WriterOptions{Adapter: true}))(w).Append(w.Context(), stream.Entry{Key: []byte("x"), Value: []byte(`{"producer":5,"epoch":32767,"timeout_ms":1000,"state":"ended","serial":1}`)})))
		check.OK(w, store.Close(w.Context()))
		req := &kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: "x", ProducerID: 5, ProducerEpoch: 32767, Group: "g"}
		coded(w, ask[*kmsg.AddOffsetsToTxnResponse](w.start(0), req).ErrorCode, kerr.ProducerFenced)
	})
}

// Fake time stops for good if one request waits on a mutex that another holds while it waits for the store.
func TestRequestsWaitForEachOtherWhileTheStoreIsSlow(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.Inject(func(faults.Call) faults.Fault { return faults.Fault{Delay: time.Millisecond} })
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() {
				coded(w, ask[*kmsg.InitProducerIDResponse](s, &kmsg.InitProducerIDRequest{}).ErrorCode, nil)
			})
		}
		wg.Wait()
	})
}
