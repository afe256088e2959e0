package integration

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// member is who a request claims to be. One with generation -1 and no ID is outside the group.
type member struct {
	group      string
	id         string
	generation int32
	instance   *string
}

func outsider(group string) member { return member{group: group, generation: -1} }

func (m member) named(id string) member { m.id = id; return m }

func (m member) in(generation int32) member { m.generation = generation; return m }

func (m member) after(resp kmsg.Response) member {
	joined := resp.(*kmsg.JoinGroupResponse)
	return m.named(joined.MemberID).in(joined.Generation)
}

// subscription is in the consumer protocol, because OffsetDelete looks into it.
var subscription = (&kmsg.ConsumerMemberMetadata{Topics: []string{"joined"}}).AppendTo(nil)

func (m member) join() *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: 9, Group: m.group, MemberID: m.id, InstanceID: m.instance, SessionTimeoutMillis: 120000, RebalanceTimeoutMillis: 120000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription}},
	}
}

// sync gives each of the members its place in the list as its assignment.
func (m member) sync(members ...member) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{
		Version: 5, Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation, ProtocolType: new("consumer"), Protocol: new("range"),
	}
	for i, to := range members {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: to.id, MemberAssignment: []byte{'a' + byte(i)}})
	}
	return req
}

func (m member) heartbeat() kmsg.Request {
	return &kmsg.HeartbeatRequest{Version: 4, Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation}
}

func (m member) leave() *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{Version: 4, Group: m.group, MemberID: m.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}}}
}

func (m member) commit(topic string, partition int32, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{
		Version: 8, Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, LeaderEpoch: -1}}}},
	}
}

func fetchOffsets(group, topic string, partitions ...int32) *kmsg.OffsetFetchRequest {
	return &kmsg.OffsetFetchRequest{Version: 7, Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: partitions}}}
}

func deleteOffset(group, topic string, partition int32) kmsg.Request {
	return &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: partition}}},
	}}
}

func describeGroup(group string) *kmsg.DescribeGroupsRequest {
	return &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{group}}
}

func deleteGroup(group string) kmsg.Request {
	return &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{group}}
}

func listGroups(states ...string) kmsg.Request {
	return &kmsg.ListGroupsRequest{Version: 4, StatesFilter: states}
}

func findCoordinator(kind int8, key string) kmsg.Request {
	return &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorType: kind, CoordinatorKeys: []string{key}}
}

func scriptOffsets(p *probe) {
	const topic, group = "committed", "simple"
	me := outsider(group)
	note := func(text string) func(*kmsg.OffsetCommitRequest) {
		return func(r *kmsg.OffsetCommitRequest) {
			r.Topics[0].Partitions[0].Metadata, r.Topics[0].Partitions[0].LeaderEpoch = &text, 0
		}
	}
	p.create(topic, 3)
	p.ask("find the coordinator", findCoordinator(0, group))
	p.ask("fetch for an unknown group", fetchOffsets(group, topic, 0))
	p.ask("commit to an unknown group as a member", me.named("nobody").in(1).commit(topic, 0, 1))
	p.ask("commit", me.commit(topic, 0, 5))
	p.ask("commit with metadata", with(me.commit(topic, 1, 7), note("note")))
	p.ask("fetch", fetchOffsets(group, topic, 0, 1, 2))
	p.ask("commit backwards", me.commit(topic, 0, 2))
	p.ask("too much metadata", with(me.commit(topic, 1, 8), note(strings.Repeat("m", 4097))))
	p.ask("commit to an unknown topic", me.commit("unknown", 0, 1))
	p.ask("commit to an unknown partition", me.commit(topic, 3, 1))
	p.ask("fetch all", &kmsg.OffsetFetchRequest{Version: 7, Group: group})
	p.ask("fetch for two groups", &kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group}, {Group: "unknown"}}})
	p.ask("fetch from an unknown topic", fetchOffsets(group, "unknown", 0))
	p.ask("describe", describeGroup(group))
	p.ask("list", listGroups())
	p.ask("the offsets topic is closed to producers", produce("__consumer_offsets", 0, batch{records: 1}))
	p.ask("delete an offset", deleteOffset(group, topic, 0))
	p.ask("delete an offset that is not there", deleteOffset(group, topic, 2))
	p.ask("delete an offset of an unknown topic", deleteOffset(group, "unknown", 0))
	p.ask("delete an offset of an unknown group", deleteOffset("unknown", topic, 0))
	p.ask("fetch after deleting", fetchOffsets(group, topic, 0, 1))
	p.create("doomed", 1)
	p.ask("commit to a doomed topic", me.commit("doomed", 0, 4))
	p.ask("delete the topic", deleteTopic("doomed"))
	p.await("its offsets go with it", fetchOffsets(group, "doomed", 0), "Offset=-1")
	p.ask("delete the group", deleteGroup(group))
	p.ask("delete it again", deleteGroup(group))
	p.ask("fetch from the deleted group", fetchOffsets(group, topic, 1))
	p.ask("describe the deleted group", describeGroup(group))
}

func scriptGroups(p *probe) {
	const topic, group = "joined", "dynamic"
	p.create(topic, 1)
	p.create("unjoined", 1)
	nobody := outsider(group).named("nobody")
	p.ask("heartbeat to an unknown group", nobody.in(1).heartbeat())
	p.ask("sync with an unknown group", nobody.in(1).sync())
	p.ask("leave an unknown group", nobody.leave())
	p.ask("join an unknown group with an ID", nobody.join())
	p.ask("join without a group", outsider("").join())
	p.ask("too short a session", with(outsider(group).join(), func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1 }))
	p.ask("too long a session", with(outsider(group).join(), func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1 << 30 }))
	p.ask("no protocols", with(outsider(group).join(), func(r *kmsg.JoinGroupRequest) { r.Protocols = nil }))

	a := outsider(group).after(p.ask("a asks for an ID", outsider(group).join()))
	a = a.after(p.ask("a joins", a.join()))
	p.ask("describe before the sync", describeGroup(group))
	p.ask("heartbeat before the sync", a.heartbeat())
	p.ask("commit before the sync", a.commit(topic, 0, 1))
	p.ask("sync in a wrong generation", a.in(9).sync(a))
	p.ask("sync as a stranger", a.named("nobody").sync(a))
	p.ask("sync with another protocol", with(a.sync(a), func(r *kmsg.SyncGroupRequest) { r.Protocol = new("other") }))
	p.ask("a syncs", a.sync(a))
	p.ask("a syncs again", a.sync())
	p.ask("describe when stable", describeGroup(group))
	p.ask("list the stable", listGroups("Stable"))
	p.ask("list the empty", listGroups("Empty"))
	p.ask("heartbeat", a.heartbeat())
	p.ask("heartbeat in a wrong generation", a.in(9).heartbeat())
	p.ask("heartbeat as a stranger", a.named("nobody").heartbeat())
	p.ask("commit", a.commit(topic, 0, 2))
	p.ask("commit to another topic", a.commit("unjoined", 0, 2))
	p.ask("commit in a wrong generation", a.in(9).commit(topic, 0, 3))
	p.ask("commit as a stranger", a.named("nobody").commit(topic, 0, 3))
	p.ask("commit from outside", outsider(group).commit(topic, 0, 3))
	p.ask("join as a stranger", nobody.join())
	p.ask("join with another type", with(outsider(group).join(), func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" }))
	p.ask("join with no protocol in common", with(outsider(group).join(), func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "other" }))
	p.ask("delete a group with members", deleteGroup(group))
	p.ask("delete an offset that is in use", deleteOffset(group, topic, 0))
	p.ask("delete an offset that is not in use", deleteOffset(group, "unjoined", 0))

	b := outsider(group).after(p.ask("b asks for an ID", outsider(group).join()))
	joining := p.park(b.join())
	p.await("a hears of the rebalance", a.heartbeat(), "REBALANCE")
	p.ask("list the rebalancing", listGroups("PreparingRebalance"))
	p.ask("commit during the rebalance", a.commit(topic, 0, 4))
	p.ask("sync during the rebalance", a.sync())
	old := a
	a = a.after(p.ask("a joins again", a.join()))
	b = b.after(joining("b joins"))
	syncing := p.park(b.sync())
	p.ask("a assigns", a.sync(a, b))
	syncing("b gets its assignment")
	p.ask("heartbeat in the old generation", old.heartbeat())
	p.ask("commit in the old generation", old.commit(topic, 0, 5))
	p.ask("a follower that joins unchanged starts no rebalance", b.join())
	p.ask("describe two members", describeGroup(group))

	p.ask("a stranger leaves", nobody.leave())
	p.ask("a stranger leaves at an old version", atVersion(2, nobody.leave()))
	p.ask("the leader leaves", a.leave())
	p.ask("heartbeat after leaving", a.heartbeat())
	p.ask("b hears of it", b.heartbeat())
	b = b.after(p.ask("b leads", b.join()))
	p.ask("b assigns nothing", b.sync())
	p.ask("b leaves", b.leave())
	p.ask("describe when empty", describeGroup(group))
	p.ask("the offsets stay", fetchOffsets(group, topic, 0))
	p.ask("commit from outside when empty", outsider(group).commit(topic, 0, 6))
	c := outsider(group).after(p.ask("an old version needs no ID", atVersion(3, outsider(group).join())))
	p.ask("it leaves", atVersion(1, c.leave()))
	p.ask("delete", deleteGroup(group))
}

func scriptStaticMembers(p *probe) {
	const topic, group = "joined", "static"
	unnamed := member{group: group, instance: new("one")}
	first := unnamed.after(p.ask("join needs no ID", unnamed.join()))
	p.ask("sync", first.sync(first))
	p.ask("describe", describeGroup(group))
	second := unnamed.after(p.ask("a restart starts no rebalance", unnamed.join()))
	p.ask("it keeps its assignment", second.sync())
	p.ask("its heartbeat", second.heartbeat())
	p.ask("its commit", second.commit(topic, 0, 1))
	p.ask("the old process's heartbeat", first.heartbeat())
	p.ask("the old process's sync", first.sync())
	p.ask("the old process's commit", first.commit(topic, 0, 2))
	p.ask("the old process's join", first.join())
	p.ask("the old process's leave", first.leave())
	other := second
	other.instance = new("two")
	p.ask("heartbeat under an unknown instance", other.heartbeat())
	p.ask("remove an unknown instance", other.named("").leave())
	p.ask("remove by instance alone", unnamed.leave())
	p.ask("heartbeat after removal", second.heartbeat())
	p.ask("describe when empty", describeGroup(group))
}
