package integration

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// These scripts are for the consumer protocol (KIP-848). Where two members share a topic, they use the range
// assignor and static members, because only then does the protocol say which partitions each gets.

// showAssignment gives a heartbeat's topics by their aliases, and a description's by their names.
func (p *probe) showAssignment(assignment any) string {
	var topics []string
	switch a := assignment.(type) {
	case kmsg.ConsumerGroupHeartbeatResponseAssignment:
		for _, t := range a.Topics {
			topics = append(topics, fmt.Sprint(p.alias("topic", fmt.Sprint(t.TopicID)), slices.Sorted(slices.Values(t.Partitions))))
		}
	case kmsg.Assignment:
		for _, t := range a.TopicPartitions {
			topics = append(topics, fmt.Sprint(t.Topic, slices.Sorted(slices.Values(t.Partitions))))
		}
	}
	slices.Sort(topics)
	return "{" + strings.Join(topics, " ") + "}"
}

// createKnown makes a topic, gives it the next alias, and returns its ID.
func (p *probe) createKnown(name string, partitions int32) [16]byte {
	p.create(name, partitions)
	id, _ := p.describe(name)
	p.alias("topic", fmt.Sprint(id))
	return id
}

type beat = kmsg.ConsumerGroupHeartbeatRequest

// beat is a heartbeat that says nothing new.
func (m member) beat() *beat {
	return &beat{Version: 1, Group: m.group, MemberID: m.id, MemberEpoch: m.generation, InstanceID: m.instance, RebalanceTimeoutMillis: -1}
}

func (m member) owns(topic [16]byte, partitions ...int32) *beat {
	return with(m.beat(), func(r *beat) {
		r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: topic, Partitions: partitions}}
	})
}

func (m member) subscribe(topics ...string) *beat {
	return with(m.in(0).beat(), func(r *beat) {
		r.RebalanceTimeoutMillis, r.ServerAssignor = 120000, new("range")
		r.SubscribedTopicNames, r.Topics = topics, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	})
}

func (m member) told(resp kmsg.Response) member {
	return m.in(resp.(*kmsg.ConsumerGroupHeartbeatResponse).MemberEpoch)
}

func (m member) commitByEpoch(topic string, partition int32, offset int64) kmsg.Request {
	return atVersion(9, m.commit(topic, partition, offset))
}

func (m member) fetchByEpoch(topic string) kmsg.Request {
	g := kmsg.OffsetFetchRequestGroup{Group: m.group, MemberEpoch: m.generation, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, Partitions: []int32{0}}}}
	if m.id != "" {
		g.MemberID = &m.id
	}
	return &kmsg.OffsetFetchRequest{Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{g}}
}

func describeConsumers(group string) *kmsg.ConsumerGroupDescribeRequest {
	return &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: []string{group}}
}

func listConsumerGroups(states ...string) kmsg.Request {
	return &kmsg.ListGroupsRequest{Version: 5, TypesFilter: []string{"Consumer"}, StatesFilter: states}
}

func scriptConsumers(p *probe) {
	const topic, group = "shared", "consumers"
	id := p.createKnown(topic, 4)
	p.create("unshared", 1)
	a, b := member{group: group, id: "a", instance: new("a")}, member{group: group, id: "b", instance: new("b")}
	stranger := member{group: group, id: "stranger", generation: 1}
	for _, wrong := range []struct {
		step   string
		change func(*beat)
	}{
		{"no group", func(r *beat) { r.Group = "" }},
		{"no member ID", func(r *beat) { r.MemberID = "" }},
		{"an empty instance", func(r *beat) { r.InstanceID = new("") }},
		{"an empty rack", func(r *beat) { r.RackID = new("") }},
		{"no rebalance timeout", func(r *beat) { r.RebalanceTimeoutMillis = -1 }},
		{"no subscription", func(r *beat) { r.SubscribedTopicNames = nil }},
		{"no list of partitions", func(r *beat) { r.Topics = nil }},
		{"partitions of its own", func(r *beat) { r.Topics = a.owns(id, 0).Topics }},
		{"an unknown assignor", func(r *beat) { r.ServerAssignor = new("other") }},
		{"an epoch of -3", func(r *beat) { r.MemberEpoch = -3 }},
	} {
		p.ask("join with "+wrong.step, with(a.subscribe(topic), wrong.change))
	}
	p.ask("heartbeat to an unknown group", stranger.beat())
	p.ask("leave an unknown group", stranger.in(-1).beat())
	p.ask("commit to an unknown group", stranger.commitByEpoch(topic, 0, 1))
	p.ask("fetch from an unknown group", stranger.fetchByEpoch(topic))
	p.ask("describe an unknown group", describeConsumers(group))
	p.ask("describe no group", describeConsumers(""))
	p.ask("describe an unknown classic group", atVersion(6, describeGroup(group)))

	a = a.told(p.ask("a joins", with(a.subscribe(topic), func(r *beat) { r.RackID = new("rack") })))
	p.ask("a acknowledges", a.owns(id, 0, 1, 2, 3))
	p.ask("describe", with(describeConsumers(group), func(r *kmsg.ConsumerGroupDescribeRequest) { r.IncludeAuthorizedOperations = true }))
	p.ask("describe as classic", describeGroup(group))
	p.ask("describe as classic at version 6", atVersion(6, describeGroup(group)))
	p.ask("list", listConsumerGroups())
	p.ask("list the classic and stable", &kmsg.ListGroupsRequest{Version: 5, TypesFilter: []string{"classic"}, StatesFilter: []string{"Stable"}})
	p.ask("heartbeat as a stranger", stranger.beat())
	p.ask("leave as a stranger", stranger.in(-1).beat())
	p.ask("heartbeat in a later epoch", a.in(99).beat())
	p.ask("commit", a.commitByEpoch(topic, 0, 1))
	p.ask("commit to another topic", a.commitByEpoch("unshared", 0, 1))
	p.ask("commit at an old version", a.commit(topic, 0, 2))
	p.ask("commit in a later epoch", a.in(99).commitByEpoch(topic, 0, 2))
	p.ask("commit as a stranger", stranger.commitByEpoch(topic, 0, 2))
	p.ask("commit from outside", outsider(group).commitByEpoch(topic, 0, 2))
	p.ask("fetch", a.fetchByEpoch(topic))
	p.ask("fetch in a later epoch", a.in(99).fetchByEpoch(topic))
	p.ask("fetch as a stranger", stranger.fetchByEpoch(topic))
	p.ask("fetch from outside", outsider(group).fetchByEpoch(topic))
	p.ask("fetch at an old version", fetchOffsets(group, topic, 0))
	p.ask("delete a group with members", deleteGroup(group))
	p.ask("delete an offset that is in use", deleteOffset(group, topic, 0))
	p.ask("delete an offset that is not in use", deleteOffset(group, "unshared", 0))

	b = b.told(p.ask("b joins, and gets nothing yet", b.subscribe(topic)))
	p.ask("list the reconciling", listConsumerGroups("Reconciling"))
	p.ask("a is told to give some up", a.beat())
	p.ask("describe while revoking", describeConsumers(group))
	p.ask("a still has them", a.owns(id, 0, 1, 2, 3))
	p.ask("b still waits", b.beat())
	p.ask("a commits what it is giving up", a.commitByEpoch(topic, 3, 3))
	old := a
	a = a.told(p.ask("a has given them up", a.owns(id, 0, 1)))
	p.ask("a has missed that answer", old.owns(id, 0, 1))
	p.ask("the old epoch with the old partitions", old.owns(id, 0, 1, 2, 3))
	p.ask("the old epoch with no list", old.beat())
	p.ask("b gets them", b.beat())
	p.ask("b acknowledges", b.owns(id, 2, 3))
	p.ask("describe two members", describeConsumers(group))
	p.ask("commit what it has kept in the old epoch", old.commitByEpoch(topic, 0, 4))
	p.ask("commit what it has lost in the old epoch", old.commitByEpoch(topic, 3, 4))
	p.ask("commit in an epoch before it had the partition", b.in(old.generation).commitByEpoch(topic, 3, 4))
	p.ask("fetch in the old epoch", old.fetchByEpoch(topic))

	x := p.transactor("a producer starts", "consuming")
	p.ask("add the group", x.addGroup(group))
	p.ask("a transaction commits in a later epoch", x.commitOffset(a.in(99), topic, 5))
	p.ask("a transaction commits another's partition in the old epoch", x.commitOffset(b.in(old.generation), topic, 5))
	p.ask("a transaction commits as a stranger", x.commitOffset(stranger, topic, 5))
	p.ask("a transaction commits from outside", x.commitOffset(outsider(group), topic, 5))
	p.ask("a transaction commits in the old epoch", x.commitOffset(old, topic, 6))
	p.ask("a transaction commits", x.commitOffset(a, topic, 7))
	p.ask("it ends", x.commit())
	p.await("its offset counts", a.fetchByEpoch(topic), "Offset=7")

	p.ask("a leaves", a.in(-1).beat())
	p.ask("list the assigning", listConsumerGroups("Assigning"))
	p.ask("heartbeat after leaving", a.beat())
	b = b.told(p.ask("b gets all", b.beat()))
	p.ask("b joins again", b.subscribe(topic))
	p.ask("b leaves", b.in(-1).beat())
	p.ask("list the empty", listConsumerGroups("Empty"))
	p.ask("commit from outside when empty", outsider(group).commitByEpoch(topic, 0, 8))
	p.ask("delete", deleteGroup(group))
	p.ask("its offsets have gone", fetchOffsets(group, topic, 0))
}

func scriptStaticConsumers(p *probe) {
	const topic, group = "kept", "static consumers"
	id := p.createKnown(topic, 2)
	first, second := member{group: group, id: "first", instance: new("one")}, member{group: group, id: "second", instance: new("one")}
	first = first.told(p.ask("join", first.subscribe(topic)))
	p.ask("the instance is taken", second.subscribe(topic))
	p.ask("heartbeat as another member", second.in(first.generation).beat())
	p.ask("heartbeat under an unknown instance", with(first.beat(), func(r *beat) { r.InstanceID = new("two") }))
	p.ask("leave for a while", first.in(-2).beat())
	p.ask("describe while it is away", describeConsumers(group))
	p.ask("heartbeat while it is away", first.beat())
	p.ask("commit while it is away", first.commitByEpoch(topic, 0, 1))
	second = second.told(p.ask("a restart keeps the epoch and the partitions", second.subscribe(topic)))
	p.ask("its heartbeat", second.owns(id, 0, 1))
	p.ask("the old process's heartbeat", first.beat())
	p.ask("the old process's commit", first.commitByEpoch(topic, 0, 1))
	p.ask("the old process's leave", first.in(-2).beat())
	p.ask("describe", describeConsumers(group))
	p.ask("remove by instance alone", second.named("").leave())
	p.ask("heartbeat after removal", second.beat())
	p.ask("delete", deleteGroup(group))
}

func scriptSubscriptions(p *probe) {
	const group = "subscriptions"
	first := p.createKnown("named", 1)
	m := member{group: group, id: "m"}
	m = m.told(p.ask("join with a topic that does not exist", with(m.subscribe("named", "later"), func(r *beat) { r.ServerAssignor = nil })))
	p.createKnown("later", 1)
	m = m.told(p.await("it appears", m.beat(), "topic2"))
	p.ask("add partitions", &kmsg.CreatePartitionsRequest{Version: 3, TimeoutMillis: 20000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "later", Count: 3}}})
	m = m.told(p.await("it grows", m.beat(), "topic2[0 1 2]"))
	p.ask("delete it", deleteTopic("later"))
	p.await("it goes", m.beat(), "{topic1[0]}")
	m = m.told(p.ask("acknowledge", m.owns(first, 0)))
	p.ask("unsubscribe", with(m.beat(), func(r *beat) { r.SubscribedTopicNames = []string{} }))
	m = m.told(p.ask("acknowledge nothing", m.owns(first)))
	p.ask("describe", describeConsumers(group))
	p.ask("a malformed pattern", with(m.beat(), func(r *beat) { r.SubscribedTopicRegex = new("[") }))
	p.ask("leave", m.in(-1).beat())

	// Apache Kafka matches a pattern in the background, and takes more epochs for it. So only the outcome is compared.
	p.createKnown("matched-1", 1)
	p.createKnown("unmatched-1", 1)
	join := with(m.subscribe(), func(r *beat) { r.SubscribedTopicRegex = new("matched-[0-9]") })
	resp, _ := p.try(join, func(text string) bool { return strings.Contains(text, "topic3") })
	_, assignment, _ := strings.Cut(p.show(resp), "Assignment=")
	p.note("a pattern matches whole names", join, assignment)
	p.ask("commit from outside", outsider(group).commitByEpoch("matched-1", 0, 1))
	p.ask("delete an offset that a pattern uses", deleteOffset(group, "matched-1", 0))
	p.ask("leave again", m.in(-1).beat())
	p.ask("delete the group", deleteGroup(group))
}

func scriptUpgrade(p *probe) {
	const topic, group = "upgraded", "upgrade"
	id := p.createKnown(topic, 2)
	join := func(m member, owned ...int32) kmsg.Request {
		subscription := kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{topic}}
		if owned != nil {
			subscription.OwnedPartitions = []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: topic, Partitions: owned}}
		}
		return with(m.join(), func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Metadata = subscription.AppendTo(nil) })
	}
	assign := func(m member, protocol string, userData []byte) kmsg.Request {
		all := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: topic, Partitions: []int32{0, 1}}}, UserData: userData}
		return with(m.sync(m), func(r *kmsg.SyncGroupRequest) {
			r.Protocol, r.GroupAssignment[0].MemberAssignment = &protocol, all.AppendTo(nil)
		})
	}
	// The servers encode an assignment at different versions.
	sync := func(step string, m member) {
		resp, _ := p.send(m.sync())
		var assignment kmsg.ConsumerMemberAssignment
		err := assignment.ReadFrom(resp.(*kmsg.SyncGroupResponse).MemberAssignment)
		p.note(step, m.sync(), fmt.Sprint(resp.(*kmsg.SyncGroupResponse).ErrorCode, assignment.Topics, err))
	}
	old, young := member{group: group, instance: new("a")}, member{group: group, id: "young", instance: new("b")}
	old = old.after(p.ask("a classic member joins", join(old)))
	p.ask("it assigns", assign(old, "range", nil))
	p.ask("it commits", old.commit(topic, 0, 5))
	p.ask("describe a classic group", describeConsumers(group))

	young = young.told(p.ask("a consumer joins", young.subscribe(topic)))
	p.ask("describe both", describeConsumers(group))
	p.ask("the offsets stay", young.fetchByEpoch(topic))
	p.ask("the classic member commits", old.commit(topic, 0, 6))
	p.ask("it commits in a wrong generation", old.in(9).commit(topic, 0, 7))
	p.ask("its heartbeat in a wrong generation", old.in(9).heartbeat())
	p.ask("it hears of the rebalance", old.heartbeat())
	old = old.after(p.ask("it joins with all", join(old, 0, 1)))
	sync("it is to keep one", old)
	p.ask("the consumer waits", young.beat())
	old = old.after(p.ask("it joins with one", join(old, 0)))
	sync("it keeps one", old)
	p.ask("its heartbeat", old.heartbeat())
	p.ask("the consumer gets the other", young.beat())
	p.ask("it acknowledges", young.owns(id, 1))
	p.ask("join with another type", with(outsider(group).join(), func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" }))
	p.ask("the classic member leaves", old.leave())
	p.ask("the consumer gets both", young.beat())
	p.ask("the consumer leaves", young.in(-1).beat())

	old = member{group: group, instance: new("a")}
	old = old.after(p.ask("a classic member takes the empty group", join(old)))
	p.ask("it is classic again", describeConsumers(group))
	p.ask("the offsets stay again", fetchOffsets(group, topic, 0))
	p.ask("it leaves again", old.leave())
	p.ask("a consumer takes the empty group", young.subscribe(topic))
	p.ask("it leaves too", young.in(-1).beat())
	p.ask("delete", deleteGroup(group))

	own := member{group: "own assignor", instance: new("a")}
	own = own.after(p.ask("a member with its own assignor joins", with(own.join(), func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "own" })))
	p.ask("it assigns data of its own", assign(own, "own", []byte("data")))
	p.ask("that group is not upgraded", member{group: own.group, id: "young"}.subscribe(topic))
	p.ask("its member carries on", own.heartbeat())
}
