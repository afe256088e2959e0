package kafka_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/internal/cluster"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// consumer is a member of the consumer protocol. Each of its heartbeats has every field.
type consumer struct {
	kmsg.ConsumerGroupHeartbeatRequest
	// told is the last assignment. Topics is what it says that it has.
	told []kmsg.ConsumerGroupHeartbeatRequestTopic
}

func newConsumer(id string, topics ...string) *consumer {
	c := &consumer{ConsumerGroupHeartbeatRequest: kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: id, RebalanceTimeoutMillis: 120_000, SubscribedTopicNames: append([]string{}, topics...),
	}}
	c.reset()
	return c
}

func (c *consumer) reset() {
	c.MemberEpoch, c.told = 0, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	c.obey()
}

func (c *consumer) obey() { c.Topics = c.told }

func (c *consumer) take(res *kmsg.ConsumerGroupHeartbeatResponse) int16 {
	if res.ErrorCode == 0 && res.Assignment != nil {
		c.MemberEpoch, c.told = res.MemberEpoch, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, t := range res.Assignment.Topics {
			c.told = append(c.told, kmsg.ConsumerGroupHeartbeatRequestTopic(t))
		}
	}
	return res.ErrorCode
}

// count is how many partitions it was last assigned.
func (c *consumer) count() (n int) {
	for _, t := range c.told {
		n += len(t.Partitions)
	}
	return n
}

func (s *server) beat(c *consumer) int16 {
	s.Helper()
	return c.take(ask[*kmsg.ConsumerGroupHeartbeatResponse](s, &c.ConsumerGroupHeartbeatRequest))
}

// settle has members follow their assignments until the group is stable, and returns how many partitions each has.
func (s *server) settle(members ...*consumer) (counts []int) {
	s.Helper()
	for range 4 {
		for _, c := range members {
			coded(s, s.beat(c), nil)
			c.obey()
		}
	}
	check.Equal(s, s.consumers().State, "Stable")
	for _, c := range members {
		counts = append(counts, c.count())
	}
	return counts
}

func (s *server) depart(c *consumer, epoch int32) {
	s.Helper()
	c.MemberEpoch = epoch
	coded(s, s.beat(c), nil)
}

func (s *server) consumers() kmsg.ConsumerGroupDescribeResponseGroup {
	return ask[*kmsg.ConsumerGroupDescribeResponse](s, &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: []string{"g"}}).Groups[0]
}

func (s *server) commitAs(c *consumer, topic string, offset int64) int16 {
	req := kafkatest.Commit(c.Group, topic, offset)
	req.Version, req.MemberID, req.Generation = 9, c.MemberID, c.MemberEpoch
	return ask[*kmsg.OffsetCommitResponse](s, req).Topics[0].Partitions[0].ErrorCode
}

// awaitAll has members send a heartbeat each second, and returns how long it takes until the first has some number of partitions.
func (s *server) awaitAll(partitions int, members ...*consumer) time.Duration {
	start := time.Now()
	for members[0].count() < partitions && time.Since(start) < time.Hour {
		time.Sleep(time.Second)
		for _, c := range members {
			s.beat(c)
		}
	}
	return time.Since(start).Round(5 * time.Second)
}

func TestAConsumerLosesItsPartitionsOnlyWhenItsTimeIsUp(t *testing.T) {
	for name, c := range map[string]struct {
		heartbeats bool
		want       time.Duration
	}{"it is silent": {false, 45 * time.Second}, "it gives nothing up": {true, 2 * time.Minute}} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(w *world) {
				s, a, b := w.start(0), newConsumer("a", "t"), newConsumer("b", "t")
				s.create("t", 2)
				s.settle(a)
				coded(w, s.beat(b), nil)
				coded(w, s.beat(a), nil)
				s.crash()
				s = w.start(0)
				members := []*consumer{b}
				if c.heartbeats {
					members = append(members, a)
				}
				check.Equal(w, s.awaitAll(1, members...), c.want)
				coded(w, s.beat(a), kerr.UnknownMemberID)
				coded(w, s.commitAs(a, "t", 1), kerr.UnknownMemberID)
			})
		})
	}
}

func TestAStableGroupDoesNotNoticeAFailover(t *testing.T) {
	bubble(t, func(w *world) {
		s, a, b := w.start(0), newConsumer("a", "t"), newConsumer("b", "t")
		s.create("t", 5)
		s.settle(a, b)
		before := s.consumers()
		s.crash()
		s = w.start(0)
		check.Equal(w, s.consumers(), before)
		coded(w, s.commitAs(a, "t", 1), nil)
		s.settle(a, b)
		check.Equal(w, s.consumers(), before)
	})
}

func TestAStaticConsumerKeepsItsPartitionsForASession(t *testing.T) {
	bubble(t, func(w *world) {
		s, a, again, b := w.start(0), newConsumer("a", "t"), newConsumer("again", "t"), newConsumer("b", "t")
		a.InstanceID, again.InstanceID = new("i"), new("i")
		s.create("t", 4)
		s.settle(a, b)
		coded(w, s.beat(again), kerr.UnreleasedInstanceID)
		epoch := a.MemberEpoch
		s.depart(a, -2)
		s.crash()
		s = w.start(0)
		s.settle(b, again)
		check.Equal(w, again.told, a.told)
		check.Equal(w, again.MemberEpoch, epoch)
		s.depart(again, -2)
		check.Equal(w, s.awaitAll(4, b), 45*time.Second)
	})
}

func TestConsumersFollowTopicsThatComeGrowAndGo(t *testing.T) {
	bubble(t, func(w *world) {
		s, a, b := w.start(0, offering("shop/")), newConsumer("a", "named"), newConsumer("b", "named")
		a.SubscribedTopicRegex, b.SubscribedTopicRegex = new(`t|t\d|shop\..*`), new(`t|t\d|shop\..*`)
		check.Equal(w, s.settle(a, b), []int{0, 0})
		s.create("t1", 4)
		s.create("at1", 1)
		s.create("t1a", 1)
		coded(w, s.beat(a), nil)
		check.Equal(w, a.count(), 0, "the first to hear of a topic must not get all of it")
		check.Equal(w, s.settle(a, b), []int{2, 2})
		s.create("named", 2)
		check.Equal(w, s.settle(a, b), []int{3, 3})
		ask[*kmsg.CreatePartitionsResponse](s, &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t1", Count: 6}}})
		check.Equal(w, s.settle(a, b), []int{4, 4})
		s.stream("shop/orders/0", stream.Config{})
		last := s.stream("shop/orders/1", stream.Config{})
		time.Sleep(6 * time.Second)
		check.Equal(w, s.settle(a, b), []int{5, 5})
		s.deleteTopic("t1")
		check.Equal(w, s.settle(a, b), []int{2, 2})
		check.OK(w, last.Delete(w.Context()))
		s.deleteTopic("named")
		time.Sleep(6 * time.Second)
		counts := s.settle(a, b)
		check.Equal(w, counts[0]+counts[1], 1)
	})
}

func TestAHeartbeatPastALimitIsRefusedAndMakesNoGroup(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		for _, c := range []struct {
			change func(*consumer)
			want   error
		}{
			{func(c *consumer) { c.Group = strings.Repeat("g", 1025) }, kerr.InvalidGroupID},
			{func(c *consumer) { c.MemberID = strings.Repeat("m", 1025) }, kerr.InvalidRequest},
			{func(c *consumer) { c.SubscribedTopicNames = []string{strings.Repeat("t", 1<<20)} }, kerr.GroupMaxSizeReached},
			{func(c *consumer) { c.SubscribedTopicRegex = new(strings.Repeat("t", 8193)) }, kerr.InvalidRegularExpression},
			{func(c *consumer) { c.SubscribedTopicRegex = new(strings.Repeat("t{999}", 20)) }, kerr.InvalidRegularExpression},
			{func(c *consumer) { c.SubscribedTopicRegex = new("a)(b") }, kerr.InvalidRegularExpression},
		} {
			member := newConsumer("m", "t")
			c.change(member)
			coded(w, s.beat(member), c.want)
		}
		check.Equal(w, len(ask[*kmsg.ListGroupsResponse](s, &kmsg.ListGroupsRequest{}).Groups), 0)
		for _, opts := range []kafka.Options{{ConsumerSessionTimeout: -1}, {ConsumerSessionTimeout: time.Hour}, {ConsumerHeartbeatInterval: time.Minute}} {
			check.Class(w, check.ErrOf(w.tryStart(opts)), outcome.Invalid)
		}
	})
}

func TestAConsumerOfVersion0IsGivenItsID(t *testing.T) {
	bubble(t, func(w *world) {
		s, c := w.start(0), newConsumer("", "t")
		c.Version = 0
		s.create("t", 1)
		res := ask[*kmsg.ConsumerGroupHeartbeatResponse](s, &c.ConsumerGroupHeartbeatRequest)
		coded(w, c.take(res), nil)
		c.MemberID = *res.MemberID
		check.Equal(w, s.settle(c), []int{1})
	})
}

func TestTheConsumerProtocolWaitsForEveryServerAndThenKeepsEarlierOnesOut(t *testing.T) {
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		coded(w, s.commit("g", "t", 7), nil)
		firstRelease := cluster.Config{Protocol: "kafka", Self: cluster.Member{ID: 1, Format: 1}, TTL: 6 * time.Second}
		old := check.Must(cluster.Join(w.Context(), s.store, firstRelease))(w)
		time.Sleep(2 * time.Second)
		c := newConsumer("a", "t")
		for i := 0; ask[*kmsg.FindCoordinatorResponse](s, &kmsg.FindCoordinatorRequest{CoordinatorKey: c.Group}).NodeID != 0; i++ {
			c.Group = fmt.Sprint(i)
		}
		coded(w, s.beat(c), kerr.UnsupportedVersion)
		old.Leave()
		time.Sleep(2 * time.Second)
		s.settle(newConsumer("a", "t"))
		check.Class(w, check.ErrOf(cluster.Join(w.Context(), s.store, firstRelease)), outcome.NewerFormat)
		check.Equal(w, s.offset("g", "t").Offset, 7)
	})
}

func TestAGroupOfConsumersShowsItsLagAndExpiresOnlyWhenEmpty(t *testing.T) {
	bubble(t, func(w *world) {
		s, a := w.start(0), newConsumer("a", "t")
		s.create("t", 1)
		s.add("t", "a=1", "b=2", "c=3")
		s.settle(a)
		coded(w, s.commitAs(a, "t", 1), nil)
		s.store.Recorder().Sample()
		time.Sleep(5 * time.Second)
		check.True(w, slices.Contains(s.store.Recorder().Sample(), metrics.Sample{Instrument: metrics.GroupLag, Stream: "t", Cursor: "g", Kind: "0", Value: 2}))
		const day = 24 * time.Hour
		s.ExpireAt(time.Now().Add(8 * day))
		time.Sleep(time.Minute)
		check.Equal(w, s.consumers().State, "Empty")
		for _, c := range []struct {
			after  time.Duration
			offset int64
			code   error
		}{{6 * day, 1, nil}, {2 * day, -1, kerr.GroupIDNotFound}, {0, -1, kerr.GroupIDNotFound}} {
			s.stop()
			time.Sleep(c.after)
			s = w.start(0)
			coded(w, s.commit("other", "t", 0), nil)
			time.Sleep(6 * time.Minute)
			check.Equal(w, s.offset("g", "t").Offset, c.offset)
			coded(w, s.consumers().ErrorCode, c.code)
		}
	})
}

func TestADeletedGroupOfConsumersIsErased(t *testing.T) {
	bubble(t, func(w *world) {
		s, a := w.start(0), newConsumer(marker, "t", marker)
		a.Group = marker
		s.create("t", 1)
		coded(w, s.beat(a), nil)
		coded(w, s.commitAs(a, "t", 1), nil)
		check.True(w, len(s.mentions()) > 0)
		s.depart(a, -1)
		s.deleteGroup(marker)
		check.OK(w, kafka.PrepareErase(w.Context(), s.store))
		check.Equal(w, s.mentions(), nil)
	})
}

// joinClassic has a cooperative member join and sync. If it leads, it assigns itself some partitions of "t".
func (s *server) joinClassic(id string, owned, assigned []int32) (*kmsg.JoinGroupResponse, []int32) {
	s.Helper()
	subscription := kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{"t"}, OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "t", Partitions: owned}}}
	m := ask[*kmsg.JoinGroupResponse](s, &kmsg.JoinGroupRequest{
		Version: 3, Group: "g", MemberID: id, SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "cooperative-sticky", Metadata: subscription.AppendTo(nil)}},
	})
	coded(s, m.ErrorCode, nil)
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "t", Partitions: assigned}}, UserData: []byte("as librdkafka has")}
	check.OK(s, assignment.ReadFrom(ask[*kmsg.SyncGroupResponse](s, &kmsg.SyncGroupRequest{
		Group: "g", MemberID: m.MemberID, Generation: m.Generation, GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: m.MemberID, MemberAssignment: assignment.AppendTo(nil)}},
	}).MemberAssignment))
	return m, assignment.Topics[0].Partitions
}

func TestAnUpgradeWaitsForWhatAClassicMemberIsStillGivingUp(t *testing.T) {
	bubble(t, func(w *world) {
		s, young := w.start(0), newConsumer("young", "t")
		s.create("t", 2)
		old, _ := s.joinClassic("", []int32{0, 1}, []int32{0})
		coded(w, s.beat(young), nil)
		s.crash()
		s = w.start(0)
		coded(w, s.beat(young), nil)
		check.Equal(w, young.count(), 0)
		coded(w, s.heartbeat(old), kerr.RebalanceInProgress)
		old, has := s.joinClassic(old.MemberID, []int32{0}, nil)
		check.Equal(w, has, []int32{0})
		check.Equal(w, s.settle(young), []int{1})
		coded(w, s.heartbeat(old), nil)

		s.depart(young, -1)
		coded(w, s.heartbeat(old), kerr.RebalanceInProgress)
		old, has = s.joinClassic(old.MemberID, has, nil)
		check.Equal(w, has, []int32{0, 1})
		coded(w, s.heartbeat(old), kerr.RebalanceInProgress) // the group is classic again, and needs a leader
		s.crash()
		s = w.start(0)
		coded(w, s.consumers().ErrorCode, kerr.GroupIDNotFound)
		young.MemberEpoch = 2
		coded(w, s.beat(young), kerr.UnknownMemberID)
		old, _ = s.joinClassic(old.MemberID, has, has)
		check.Equal(w, old.LeaderID, old.MemberID)
	})
}

func TestAClassicMemberThatNeverRejoinsAnUpgradedGroupIsRemoved(t *testing.T) {
	bubble(t, func(w *world) {
		s, young := w.start(0), newConsumer("young", "t")
		s.create("t", 2)
		old, _ := s.joinClassic("", nil, []int32{0, 1})
		coded(w, s.beat(young), nil)
		coded(w, s.heartbeat(old), kerr.RebalanceInProgress)
		check.Equal(w, s.awaitAll(2, young), time.Minute)
		coded(w, s.heartbeat(old), kerr.UnknownMemberID)
	})
}

// joinRequest is a JoinGroup of a member that reads "t".
func joinRequest(id string, instance *string) *kmsg.JoinGroupRequest {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"t"}}
	return &kmsg.JoinGroupRequest{
		Version: 5, Group: "g", MemberID: id, InstanceID: instance, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "cooperative-sticky", Metadata: subscription.AppendTo(nil)}},
	}
}

// Only the refusal tells a cooperative member that its partitions are lost. Let in, it would read them and commit for them.
func TestARemovedClassicMemberCannotRejoinAnUpgradedGroupByItsOldID(t *testing.T) {
	bubble(t, func(w *world) {
		s, young := w.start(0), newConsumer("young", "t")
		join := func(id string, want error) string {
			res := ask[*kmsg.JoinGroupResponse](s, joinRequest(id, nil))
			coded(w, res.ErrorCode, want)
			return res.MemberID
		}
		s.create("t", 2)
		s.settle(young)
		id, unused := join("", kerr.MemberIDRequired), join("", kerr.MemberIDRequired)
		join(id, nil)
		join(id, nil)
		time.Sleep(11 * time.Second)
		check.Equal(w, s.settle(young), []int{2})
		join(id, kerr.UnknownMemberID)
		join(unused, kerr.UnknownMemberID)
	})
}

// Told only that it is unknown, it would join again and take the instance back.
func TestAReplacedStaticMemberOfAnUpgradedGroupIsFencedWhenItCommits(t *testing.T) {
	bubble(t, func(w *world) {
		s, young := w.start(0), newConsumer("young", "t")
		young.InstanceID = new("i")
		s.create("t", 1)
		old := ask[*kmsg.JoinGroupResponse](s, joinRequest("", young.InstanceID))
		coded(w, old.ErrorCode, nil)
		s.settle(young)
		req := kafkatest.Commit("g", "t", 1)
		req.Version, req.MemberID, req.InstanceID, req.Generation = 8, old.MemberID, young.InstanceID, old.Generation
		coded(w, ask[*kmsg.OffsetCommitResponse](s, req).Topics[0].Partitions[0].ErrorCode, kerr.FencedInstanceID)
	})
}

func TestAnUpgradeWaitsForAClassicMemberWhoseTopicIsCreatedAgain(t *testing.T) {
	bubble(t, func(w *world) {
		s, young := w.start(0), newConsumer("young", "t")
		s.create("t", 2)
		old, has := s.joinClassic("", nil, []int32{0, 1})
		s.deleteTopic("t")
		coded(w, s.beat(young), nil)
		s.create("t", 2)
		for range 3 {
			time.Sleep(5 * time.Second)
			coded(w, s.beat(young), nil)
		}
		check.Equal(w, young.count(), 0)
		coded(w, ask[*kmsg.LeaveGroupResponse](s, &kmsg.LeaveGroupRequest{Group: "g", MemberID: old.MemberID}).ErrorCode, nil)
		check.Equal(w, s.settle(young), []int{len(has)})
	})
}

func TestAChangeOfProtocolIsAllOrNothingWhereverItIsCutShort(t *testing.T) {
	var entries []stream.Entry
	bubble(t, func(w *world) {
		s, young := w.start(0), newConsumer("young", "t")
		s.create("t", 1)
		old, has := s.joinClassic("", nil, []int32{0})
		coded(w, s.beat(young), nil)
		s.depart(young, -1)
		s.heartbeat(old)
		old, _ = s.joinClassic(old.MemberID, has, nil)
		s.heartbeat(old)
		coded(w, s.consumers().ErrorCode, kerr.GroupIDNotFound)
		for e, err := range check.Must(s.store.Open(w.Context(), tableOf("g")))(w).Entries(w.Context(), 0) {
			check.OK(w, err)
			entries = append(entries, stream.Entry{Key: bytes.Clone(e.Key), Value: bytes.Clone(e.Value)})
		}
	})
	for kept := range entries {
		bubble(t, func(w *world) {
			n := w.storage().Open()
			table := check.Must(n.Create(w.Context(), tableOf("g"), stream.Config{Compaction: stream.Compaction{Enabled: true}}))(w)
			writer := check.Must(table.NewWriter(w.Context(), wal.WriterOptions{Adapter: true}))(w)
			check.Must(writer.Append(w.Context(), entries[:kept+1]...))(w)
			s := w.start(0)
			classic := ask[*kmsg.DescribeGroupsResponse](s, &kmsg.DescribeGroupsRequest{Groups: []string{"g"}}).Groups[0].Members
			upgraded := slices.DeleteFunc(s.consumers().Members, func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool { return m.MemberID == "young" })
			check.Equal(w, len(classic)+len(upgraded), 1)

			time.Sleep(11 * time.Minute) // the sessions end
			s.deleteGroup("g")
			live := map[string]bool{}
			for e, err := range table.Scan(w.Context(), stream.ScanRequest{View: stream.Compacted}) {
				check.OK(w, err)
				live[string(e.Key)] = e.Value != nil
			}
			for key, isLive := range live {
				check.False(w, isLive, key)
			}
		})
	}
}

// herd is members that keep the protocol's rules, on a cluster that fails.
type herd struct {
	*world
	rng     *rand.Rand
	servers []*server
	members []*consumer
	// heard is when each sent the last heartbeat that was answered. It stops reading a session later.
	heard map[*consumer]time.Time
}

func (h *herd) checkOwners() (owned int) {
	owners := map[string]string{}
	for _, c := range h.members {
		if c.MemberEpoch > 0 && time.Since(h.heard[c]) >= 45*time.Second {
			c.reset()
		}
		for _, t := range slices.Concat(c.Topics, c.told) {
			for _, index := range t.Partitions {
				key := fmt.Sprint(t.TopicID, index)
				if other := owners[key]; other != "" && other != c.MemberID {
					h.Fatalf("%s and %s both have partition %d", other, c.MemberID, index)
				}
				owners[key] = c.MemberID
			}
		}
	}
	return len(owners)
}

// send tries each server in turn, as a client whose idea of the coordinator is out of date would.
func (h *herd) send(c *consumer, losesAnswer bool) {
	for _, i := range h.rng.Perm(len(h.servers)) {
		sent := time.Now()
		res := ask[*kmsg.ConsumerGroupHeartbeatResponse](h.servers[i], &c.ConsumerGroupHeartbeatRequest)
		if losesAnswer || kerr.IsRetriable(kerr.ErrorForCode(res.ErrorCode)) {
			continue
		}
		h.heard[c] = sent
		if c.take(res) != 0 {
			c.reset()
		}
		return
	}
}

func (h *herd) harm() {
	i := h.rng.IntN(len(h.servers))
	if h.rng.IntN(2) == 0 {
		h.servers[i].crash()
		h.servers[i] = h.start(int32(i))
		return
	}
	var mu sync.Mutex
	dice, until := rand.New(rand.NewPCG(h.rng.Uint64(), 0)), time.Now().Add(time.Duration(1+h.rng.IntN(60))*time.Second)
	odds := 1 + h.rng.IntN(3)
	h.servers[i].Inject(func(faults.Call) (f faults.Fault) {
		mu.Lock()
		defer mu.Unlock()
		if time.Now().Before(until) && dice.IntN(odds) == 0 {
			f.Kind = []faults.Kind{faults.Fail, faults.LoseRequest, faults.LoseReply}[dice.IntN(3)]
		}
		return f
	})
}

func TestNoPartitionHasTwoOwnersWhileMembersAndServersComeAndGo(t *testing.T) {
	for seed := range uint64(1 + 11/check.Stride) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			bubble(t, func(w *world) {
				h := &herd{world: w, rng: rand.New(rand.NewPCG(seed, 0)), servers: []*server{w.start(0), w.start(1)}, heard: map[*consumer]time.Time{}}
				h.servers[0].create("t", 7)
				recruit := func(id int) *consumer {
					c := newConsumer(fmt.Sprint(id), "t")
					c.RebalanceTimeoutMillis, c.ServerAssignor = 3_600_000, new([]string{"uniform", "range"}[seed%2])
					return c
				}
				for i := range 4 {
					h.members = append(h.members, recruit(-i))
				}
				for step := 1; step <= 300; step++ {
					time.Sleep(time.Duration(h.rng.IntN(1000)) * time.Millisecond)
					at := h.rng.IntN(len(h.members))
					switch c, roll := h.members[at], h.rng.IntN(40); {
					case roll == 0:
						h.harm()
					case roll < 4: // it leaves, or only dies
						h.members[at], c.MemberEpoch = recruit(step), -1
						if roll > 1 {
							h.send(c, false)
						}
					default:
						if roll%3 > 0 {
							c.obey()
						}
						// One that has yet to take up a partition cannot say that it lacks it.
						c.Topics = append(c.Topics[:len(c.Topics):len(c.Topics)], c.told...)
						h.send(c, roll < 8)
					}
					h.checkOwners()
				}
				for range 40 {
					time.Sleep(4 * time.Second)
					for _, c := range h.members {
						c.obey()
						h.send(c, false)
						h.checkOwners()
					}
				}
				check.Equal(w, h.checkOwners(), 7)
				for _, c := range h.members {
					check.True(w, c.count() == 1 || c.count() == 2)
				}
			})
		})
	}
}
