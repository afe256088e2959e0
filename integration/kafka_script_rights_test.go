package integration

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// scriptRules compares how ACLs combine, by the operations that the guest is told it may do.
func scriptRules(p *accessProbe) {
	const topic = "ruled"
	p.create(topic, 1)
	all := onTopic(opAll, topic)
	for _, c := range []struct {
		name string
		acls []acl
	}{
		{"none", nil},
		{"all", []acl{all}},
		{"read", []acl{onTopic(opRead, topic)}},
		{"write", []acl{onTopic(opWrite, topic)}},
		{"delete", []acl{onTopic(opDelete, topic)}},
		{"alter", []acl{onTopic(opAlter, topic)}},
		{"create", []acl{onTopic(opCreate, topic)}},
		{"alter configs", []acl{onTopic(opAlterConfigs, topic), onTopic(opDescribe, topic)}},
		{"a prefix", []acl{onTopic(opRead, "rul").prefixed()}},
		{"the whole name as a prefix", []acl{onTopic(opRead, topic).prefixed()}},
		{"a longer prefix", []acl{onTopic(opRead, topic+"x").prefixed()}},
		{"every name", []acl{onTopic(opRead, "*")}},
		{"every user", []acl{all.of("User:*")}},
		{"another user", []acl{all.of("User:cy")}},
		{"this host", []acl{all.from("127.0.0.1")}},
		{"another host", []acl{all.from("127.0.0.2")}},
		{"a group of that name", []acl{onGroup(opAll, topic)}},
		{"all on the cluster", []acl{onCluster(opAll)}},
		{"a denial of one operation", []acl{all, onTopic(opRead, topic).denied()}},
		{"a denial of describing", []acl{all, onTopic(opDescribe, topic).denied()}},
		{"a denial by prefix", []acl{all, onTopic(opWrite, "r").prefixed().denied()}},
		{"a denial for every user", []acl{all, onTopic(opAll, "*").of("User:*").denied()}},
		{"a denial for another host", []acl{all, all.denied().from("127.0.0.2")}},
	} {
		p.setACLs(c.acls...)
		p.asGuest(func() {
			p.ask(c.name, with(metadata(topic), func(r *kmsg.MetadataRequest) { r.IncludeTopicAuthorizedOperations = true }))
		})
	}
	p.setACLs(all.of("User:*").denied())
	p.ask("a denial does not reach a super user", metadata(topic))
}

// needs sends a request as the guest: with no rights, without each of those that it needs, and with them all.
func (p *accessProbe) needs(step string, req kmsg.Request, acls ...acl) {
	p.lacks(step, req, acls...)
	p.setACLs(acls...)
	p.asGuest(func() { p.ask(step, req) })
}

// lacks is needs without the last step.
func (p *accessProbe) lacks(step string, req kmsg.Request, acls ...acl) {
	p.setACLs()
	p.asGuest(func() { p.ask(step+" with no rights", req) })
	for i := 0; i < len(acls) && len(acls) > 1; i++ {
		p.setACLs(slices.Delete(slices.Clone(acls), i, i+1)...)
		p.asGuest(func() { p.ask(fmt.Sprint(step, " without ", acls[i].Operation, " on the ", acls[i].ResourceType), req) })
	}
}

const guardedTopic, guardedGroup, guardedID = "guarded", "guards", "guard"

// scriptRights sends each API as a user without the right, and with it.
func scriptRights(p *accessProbe) {
	p.create(guardedTopic, 1)
	p.ask("a record", produce(guardedTopic, 0, batch{records: 1}))
	p.ask("the group's coordinator", findCoordinator(0, guardedGroup))
	p.ask("the transaction's coordinator", findCoordinator(1, guardedID))
	p.ask("an offset", outsider(guardedGroup).commit(guardedTopic, 0, 1))
	x := p.transactor("a producer", guardedID)
	rightsInListings(p)
	rightsOnRecords(p)
	rightsOnGroups(p)
	rightsOnTransactions(p, x)
	rightsOnTheCluster(p)
	rightsOnTopics(p)
}

func rightsInListings(p *accessProbe) {
	group := onGroup(opRead, guardedGroup)
	for _, c := range []struct {
		name string
		acls []acl
	}{
		{"no rights", nil},
		{"the cluster", []acl{onCluster(opDescribe)}},
		{"the group", []acl{group}},
		{"one of each", []acl{group, onTopic(opWrite, guardedTopic), onTransaction(opWrite, guardedID)}},
	} {
		p.setACLs(c.acls...)
		p.asGuest(func() {
			p.askFor("topics with "+c.name, &kmsg.MetadataRequest{Version: 12}, "Topic")
			p.ask("groups with "+c.name, listGroups())
			p.ask("transactions with "+c.name, &kmsg.ListTransactionsRequest{})
			p.ask("all offsets with "+c.name, &kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{{Group: guardedGroup}}})
			p.ask("the cluster's operations with "+c.name, &kmsg.DescribeClusterRequest{Version: 1, EndpointType: 1, IncludeClusterAuthorizedOperations: true})
			p.ask("the group's operations with "+c.name, with(describeGroup(guardedGroup), func(r *kmsg.DescribeGroupsRequest) { r.IncludeAuthorizedOperations = true }))
		})
	}
}

func rightsOnRecords(p *accessProbe) {
	const topic = guardedTopic
	id, _ := p.describe(topic)
	describe, read := onTopic(opDescribe, topic), onTopic(opRead, topic)
	p.needs("metadata", metadata(topic), describe)
	p.needs("metadata by ID", &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}, describe)
	p.needs("metadata of an unknown topic", metadata("unknown"), onTopic(opDescribe, "unknown"))
	p.needs("produce", produce(topic, 0, batch{records: 1}), onTopic(opWrite, topic))
	p.needs("produce to an unknown topic", produce("unknown", 0, batch{records: 1}), onTopic(opWrite, "unknown"))
	p.needs("fetch", fetch(topic, 0, 0), read)
	p.needs("fetch by ID", fetchByID(id, 0), read)
	p.needs("fetch an unknown topic", fetch("unknown", 0, 0), onTopic(opRead, "unknown"))
	p.needs("list offsets", listOffset(topic, 0, latest), describe)
	p.needs("an epoch's end", &kmsg.OffsetForLeaderEpochRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: -1}}},
	}}, describe)
	p.needs("producers", &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}, read)
	p.needs("delete records", deleteRecords(topic, 0, 1), onTopic(opDelete, topic))
	p.needs("an idempotent producer that may write", initProducer(nil), onTopic(opWrite, "any").prefixed())
	p.needs("an idempotent producer", initProducer(nil), onCluster(kmsg.ACLOperationIdempotentWrite))
}

func rightsOnGroups(p *accessProbe) {
	const topic, group = guardedTopic, guardedGroup
	me, describe, read := outsider(group), onGroup(opDescribe, group), onGroup(opRead, group)
	p.needs("find a group's coordinator", findCoordinator(0, group), describe)
	p.needs("find it at an old version", &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: group}, describe)
	p.needs("join", outsider("joined").join(), onGroup(opRead, "joined"))
	stranger := me.named("nobody").in(1)
	p.needs("sync", stranger.sync(), read)
	p.needs("heartbeat", stranger.heartbeat(), read)
	p.needs("leave", stranger.leave(), read)
	p.needs("describe a group", describeGroup(group), describe)
	p.needs("commit an offset", me.commit(topic, 0, 2), read, onTopic(opRead, topic))
	for _, version := range []int16{1, 7} {
		p.needs(fmt.Sprint("fetch offsets at version ", version), atVersion(version, fetchOffsets(group, topic, 0)), describe, onTopic(opDescribe, topic))
	}
	p.needs("fetch the offsets of groups", &kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{
		{Group: group, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, Partitions: []int32{0}}}},
	}}, describe, onTopic(opDescribe, topic))
	p.needs("delete an offset", deleteOffset(group, topic, 0), onGroup(opDelete, group), onTopic(opRead, topic))
	p.ask("another group", outsider("doomed").commit(topic, 0, 1))
	p.needs("delete a group", deleteGroup("doomed"), onGroup(opDelete, "doomed"))
}

func rightsOnTransactions(p *accessProbe, x transactor) {
	const topic, group = guardedTopic, "transacting"
	describe, write := onTransaction(opDescribe, x.name), onTransaction(opWrite, x.name)
	p.needs("find a transaction's coordinator", findCoordinator(1, x.name), describe)
	p.needs("start a producer", initProducer(new("started")), onTransaction(opWrite, "started"))
	p.needs("add a partition", x.add(topic, 0), write, onTopic(opWrite, topic))
	p.asGuest(func() {
		p.ask("add an allowed and a forbidden topic", with(x.add(topic, 0), func(r *kmsg.AddPartitionsToTxnRequest) {
			r.Topics = append(r.Topics, x.add("ruled", 0).Topics...)
		}))
	})
	p.needs("produce in a transaction", x.produce(topic, 0, 0), write, onTopic(opWrite, topic))
	p.needs("describe a transaction", &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{x.name}}, describe, onTopic(opDescribe, topic))
	p.needs("add a group", x.addGroup(group), write, onGroup(opRead, group))
	p.needs("commit an offset in a transaction", x.commitOffset(outsider(group), topic, 1), write, onGroup(opRead, group), onTopic(opRead, topic))
	p.needs("end a transaction", x.commit(), write)
}

func rightsOnTheCluster(p *accessProbe) {
	describe, alter := onCluster(opDescribe), onCluster(opAlter)
	p.needs("log directories", &kmsg.DescribeLogDirsRequest{Version: 4, Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: "ruled", Partitions: []int32{0}}}}, describe)
	p.needs("reassignments", &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 20000}, describe)
	p.needs("quotas", &kmsg.DescribeClientQuotasRequest{Version: 1}, onCluster(opDescribeConfigs))
	p.needs("a broker's configs", &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "0", ConfigNames: []string{"no.such"}},
	}}, onCluster(opDescribeConfigs))
	p.needs("describe ACLs", describeACLs(anyACL), describe)
	p.needs("create an ACL", createACLs(onTopic(opRead, "more")), alter)
	p.awaitACLs(2)
	p.needs("delete ACLs", deleteACLs(aclsNamed("none", kmsg.ACLResourcePatternTypeLiteral)), alter)
	p.needs("describe users", describeUsers("cy"), describe)
	p.needs("add a user", setCredential("flo", 1, 4096), alter)
}

func rightsOnTopics(p *accessProbe) {
	const topic = guardedTopic
	p.needs("describe configs", describeConfig(topic, "retention.ms"), onTopic(opDescribeConfigs, topic))
	p.needs("alter a config", alterConfig(topic, kmsg.IncrementalAlterConfigOpSet, "retention.ms", "7200000"), onTopic(opAlterConfigs, topic))
	p.needs("replace the configs", &kmsg.AlterConfigsRequest{Version: 2, Resources: []kmsg.AlterConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic},
	}}, onTopic(opAlterConfigs, topic))
	p.needs("add partitions", createPartitions(topic, 2), onTopic(opAlter, topic))
	p.needs("create a topic", createTopic("made", 1, 1), onTopic(opCreate, "made"))
	p.needs("create a topic and see its configs", createTopic("seen", 1, 1), onTopic(opAll, "seen"))
	p.needs("create a topic by a right on the cluster", createTopic("anywhere", 1, 1), onCluster(opCreate))
	p.needs("create a topic that exists", createTopic(topic, 1, 1), onTopic(opCreate, topic))

	use := with(metadata("used"), func(r *kmsg.MetadataRequest) { r.AllowAutoTopicCreation = true })
	toUse := []acl{onTopic(opDescribe, "used"), onTopic(opCreate, "used")}
	p.lacks("first use", use, toUse...)
	p.setACLs(toUse...)
	p.asGuest(func() { p.await("first use", use, "Partition=0") })

	id, _ := p.describe(topic)
	byID := &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: 20000, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}}
	p.needs("delete a topic that may only be seen", deleteTopic(topic), onTopic(opDescribe, topic))
	p.needs("delete an unknown topic that may only be seen", deleteTopic("unknown"), onTopic(opDescribe, "unknown"))
	p.needs("delete a topic", deleteTopic("made"), onTopic(opDelete, "made"))
	p.needs("delete a topic by a right on the cluster", deleteTopic("anywhere"), onCluster(opDelete))
	p.needs("delete a topic by ID", byID, onTopic(opDelete, topic))
}
