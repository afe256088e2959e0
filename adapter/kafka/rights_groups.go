package kafka

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
)

func (c *call) mayFindCoordinator(req *kmsg.FindCoordinatorRequest, res *kmsg.FindCoordinatorResponse, serve func()) {
	kind := access.Group
	if req.CoordinatorType == 1 {
		kind = access.Transaction
	}
	if req.Version < 4 {
		res.NodeID, res.Port = -1, -1
		unless(c.lacks(access.Describe, kind, req.CoordinatorKey), &res.ErrorCode, serve)
		return
	}
	sift(&req.CoordinatorKeys, func(key *string) int16 { return c.lacks(access.Describe, kind, *key) }, func(key *string, code int16) {
		res.Coordinators = append(res.Coordinators, kmsg.FindCoordinatorResponseCoordinator{Key: *key, NodeID: -1, Port: -1, ErrorCode: code})
	})
	serve()
}

func (c *call) mayJoinGroup(req *kmsg.JoinGroupRequest, res *kmsg.JoinGroupResponse, serve func()) {
	unless(c.lacks(access.Read, access.Group, req.Group), &res.ErrorCode, serve)
}

func (c *call) maySyncGroup(req *kmsg.SyncGroupRequest, res *kmsg.SyncGroupResponse, serve func()) {
	unless(c.lacks(access.Read, access.Group, req.Group), &res.ErrorCode, serve)
}

func (c *call) mayHeartbeat(req *kmsg.HeartbeatRequest, res *kmsg.HeartbeatResponse, serve func()) {
	unless(c.lacks(access.Read, access.Group, req.Group), &res.ErrorCode, serve)
}

func (c *call) mayLeaveGroup(req *kmsg.LeaveGroupRequest, res *kmsg.LeaveGroupResponse, serve func()) {
	unless(c.lacks(access.Read, access.Group, req.Group), &res.ErrorCode, serve)
}

func (c *call) mayDescribeGroups(req *kmsg.DescribeGroupsRequest, res *kmsg.DescribeGroupsResponse, serve func()) {
	sift(&req.Groups, func(id *string) int16 { return c.lacks(access.Describe, access.Group, *id) }, func(id *string, code int16) {
		out := kmsg.NewDescribeGroupsResponseGroup()
		out.Group, out.ErrorCode = *id, code
		res.Groups = append(res.Groups, out)
	})
	serve()
}

// mayConsumerGroupHeartbeat refuses a topic that is named. Those of a pattern are sifted as it is resolved.
func (c *call) mayConsumerGroupHeartbeat(req *kmsg.ConsumerGroupHeartbeatRequest, res *kmsg.ConsumerGroupHeartbeatResponse, serve func()) {
	code := c.lacks(access.Read, access.Group, req.Group)
	for i := 0; i < len(req.SubscribedTopicNames) && code == 0; i++ {
		code = c.lacks(access.Describe, access.Topic, req.SubscribedTopicNames[i])
	}
	unless(code, &res.ErrorCode, serve)
}

// mayConsumerGroupDescribe refuses a group that has been assigned a topic which the user may not see.
func (c *call) mayConsumerGroupDescribe(req *kmsg.ConsumerGroupDescribeRequest, res *kmsg.ConsumerGroupDescribeResponse, serve func()) {
	refused := func(id string, code int16) kmsg.ConsumerGroupDescribeResponseGroup {
		out := kmsg.NewConsumerGroupDescribeResponseGroup()
		out.Group, out.ErrorCode = id, code
		return out
	}
	sift(&req.Groups, func(id *string) int16 { return c.lacks(access.Describe, access.Group, *id) }, func(id *string, code int16) {
		res.Groups = append(res.Groups, refused(*id, code))
	})
	serve()
	hidden := func(t kmsg.AssignmentTopicPartition) bool {
		return c.lacks(access.Describe, access.Topic, t.Topic) != 0
	}
	for i, g := range res.Groups {
		if slices.ContainsFunc(g.Members, func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
			return slices.ContainsFunc(m.Assignment.TopicPartitions, hidden) || slices.ContainsFunc(m.TargetAssignment.TopicPartitions, hidden)
		}) {
			res.Groups[i] = refused(g.Group, topicForbidden)
		}
	}
}

func (c *call) mayListGroups(_ *kmsg.ListGroupsRequest, res *kmsg.ListGroupsResponse, serve func()) {
	serve()
	if !c.sees(access.Cluster, access.ClusterName) {
		res.Groups = slices.DeleteFunc(res.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !c.sees(access.Group, g.Group) })
	}
}

func (c *call) mayDeleteGroups(req *kmsg.DeleteGroupsRequest, res *kmsg.DeleteGroupsResponse, serve func()) {
	sift(&req.Groups, func(id *string) int16 { return c.lacks(access.Delete, access.Group, *id) }, func(id *string, code int16) {
		res.Groups = append(res.Groups, kmsg.DeleteGroupsResponseGroup{Group: *id, ErrorCode: code})
	})
	serve()
}

// lacksToRead returns refused if that is a code, and otherwise the one for a topic that the user may not read.
func (c *call) lacksToRead(refused int16, topic string) int16 {
	if refused != 0 {
		return refused
	}
	return c.lacks(access.Read, access.Topic, topic)
}

func (c *call) mayOffsetCommit(req *kmsg.OffsetCommitRequest, res *kmsg.OffsetCommitResponse, serve func()) {
	refused := c.lacks(access.Read, access.Group, req.Group)
	sift(&req.Topics, func(rt *kmsg.OffsetCommitRequestTopic) int16 { return c.lacksToRead(refused, rt.Topic) }, func(rt *kmsg.OffsetCommitRequestTopic, code int16) {
		topic := kmsg.OffsetCommitResponseTopic{Topic: rt.Topic}
		for _, rp := range rt.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: rp.Partition, ErrorCode: code})
		}
		res.Topics = append(res.Topics, topic)
	})
	if refused == 0 {
		serve()
	}
}

func (c *call) mayTxnOffsetCommit(req *kmsg.TxnOffsetCommitRequest, res *kmsg.TxnOffsetCommitResponse, serve func()) {
	refused := cmp.Or(c.lacks(access.Write, access.Transaction, req.TransactionalID), c.lacks(access.Read, access.Group, req.Group))
	sift(&req.Topics, func(rt *kmsg.TxnOffsetCommitRequestTopic) int16 { return c.lacksToRead(refused, rt.Topic) }, func(rt *kmsg.TxnOffsetCommitRequestTopic, code int16) {
		topic := kmsg.TxnOffsetCommitResponseTopic{Topic: rt.Topic}
		for _, rp := range rt.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: rp.Partition, ErrorCode: code})
		}
		res.Topics = append(res.Topics, topic)
	})
	if refused == 0 {
		serve()
	}
}

func (c *call) mayOffsetDelete(req *kmsg.OffsetDeleteRequest, res *kmsg.OffsetDeleteResponse, serve func()) {
	unless(c.lacks(access.Delete, access.Group, req.Group), &res.ErrorCode, func() {
		sift(&req.Topics, func(rt *kmsg.OffsetDeleteRequestTopic) int16 { return c.lacksToRead(0, rt.Topic) }, func(rt *kmsg.OffsetDeleteRequestTopic, code int16) {
			topic := kmsg.OffsetDeleteResponseTopic{Topic: rt.Topic}
			for _, rp := range rt.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: rp.Partition, ErrorCode: code})
			}
			res.Topics = append(res.Topics, topic)
		})
		serve()
	})
}

// mayOffsetFetch leaves out the topics that the user may not see, and refuses those of them that were asked for by name.
func (c *call) mayOffsetFetch(req *kmsg.OffsetFetchRequest, res *kmsg.OffsetFetchResponse, serve func()) {
	if req.Version < 8 {
		refused := c.lacks(access.Describe, access.Group, req.Group)
		if refused != 0 && req.Version < 2 { // which has no code for the whole
			for _, rt := range req.Topics {
				res.Topics = append(res.Topics, refusedOffsets(rt.Topic, rt.Partitions, refused))
			}
		}
		unless(refused, &res.ErrorCode, func() { c.mayOffsetFetchOfOne(req, res, serve) })
		return
	}
	sift(&req.Groups, func(g *kmsg.OffsetFetchRequestGroup) int16 { return c.lacks(access.Describe, access.Group, g.Group) }, func(g *kmsg.OffsetFetchRequestGroup, code int16) {
		res.Groups = append(res.Groups, kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: code})
	})
	hidden := map[string][]kmsg.OffsetFetchResponseGroupTopic{}
	for i := range req.Groups {
		g := &req.Groups[i]
		sift(&g.Topics, func(rt *kmsg.OffsetFetchRequestGroupTopic) int16 {
			return c.lacks(access.Describe, access.Topic, rt.Topic)
		}, func(rt *kmsg.OffsetFetchRequestGroupTopic, code int16) {
			topic := kmsg.OffsetFetchResponseGroupTopic{Topic: rt.Topic}
			for _, p := range refusedOffsets(rt.Topic, rt.Partitions, code).Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(p))
			}
			hidden[g.Group] = append(hidden[g.Group], topic)
		})
	}
	serve()
	for i := range res.Groups {
		g := &res.Groups[i]
		g.Topics = slices.DeleteFunc(g.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool { return !c.sees(access.Topic, t.Topic) })
		g.Topics = append(g.Topics, hidden[g.Group]...)
	}
}

func (c *call) mayOffsetFetchOfOne(req *kmsg.OffsetFetchRequest, res *kmsg.OffsetFetchResponse, serve func()) {
	var hidden []kmsg.OffsetFetchResponseTopic
	sift(&req.Topics, func(rt *kmsg.OffsetFetchRequestTopic) int16 { return c.lacks(access.Describe, access.Topic, rt.Topic) }, func(rt *kmsg.OffsetFetchRequestTopic, code int16) {
		hidden = append(hidden, refusedOffsets(rt.Topic, rt.Partitions, code))
	})
	serve()
	res.Topics = slices.DeleteFunc(res.Topics, func(t kmsg.OffsetFetchResponseTopic) bool { return !c.sees(access.Topic, t.Topic) })
	res.Topics = append(res.Topics, hidden...)
}

func refusedOffsets(name string, partitions []int32, code int16) kmsg.OffsetFetchResponseTopic {
	topic := kmsg.OffsetFetchResponseTopic{Topic: name}
	for _, index := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code})
	}
	return topic
}

func (c *call) mayInitProducerID(req *kmsg.InitProducerIDRequest, res *kmsg.InitProducerIDResponse, serve func()) {
	res.ProducerID, res.ProducerEpoch = nobody.ID, nobody.Epoch
	switch {
	case req.TransactionalID != nil:
		unless(c.lacks(access.Write, access.Transaction, *req.TransactionalID), &res.ErrorCode, serve)
	case c.login.session.MaySome(access.Write, access.Topic):
		serve()
	default:
		unless(c.lacksOnCluster(access.IdempotentWrite), &res.ErrorCode, serve)
	}
}

// mayAddPartitionsToTxn adds all or none.
func (c *call) mayAddPartitionsToTxn(req *kmsg.AddPartitionsToTxnRequest, res *kmsg.AddPartitionsToTxnResponse, serve func()) {
	whole := c.lacks(access.Write, access.Transaction, req.TransactionalID)
	refused := whole != 0
	for _, rt := range req.Topics {
		code := whole
		if code == 0 {
			code = c.lacks(access.Write, access.Topic, rt.Topic)
		}
		refused = refused || code != 0
		topic := kmsg.AddPartitionsToTxnResponseTopic{Topic: rt.Topic}
		for _, index := range rt.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: cmp.Or(code, notAttempted)})
		}
		res.Topics = append(res.Topics, topic)
	}
	if !refused {
		res.Topics = nil
		serve()
	}
}

func (c *call) mayAddOffsetsToTxn(req *kmsg.AddOffsetsToTxnRequest, res *kmsg.AddOffsetsToTxnResponse, serve func()) {
	unless(cmp.Or(c.lacks(access.Write, access.Transaction, req.TransactionalID), c.lacks(access.Read, access.Group, req.Group)), &res.ErrorCode, serve)
}

func (c *call) mayEndTxn(req *kmsg.EndTxnRequest, res *kmsg.EndTxnResponse, serve func()) {
	unless(c.lacks(access.Write, access.Transaction, req.TransactionalID), &res.ErrorCode, serve)
}

func (c *call) mayDescribeTransactions(req *kmsg.DescribeTransactionsRequest, res *kmsg.DescribeTransactionsResponse, serve func()) {
	sift(&req.TransactionalIDs, func(id *string) int16 { return c.lacks(access.Describe, access.Transaction, *id) }, func(id *string, code int16) {
		res.TransactionStates = append(res.TransactionStates, kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: *id, ErrorCode: code})
	})
	serve()
	for i := range res.TransactionStates {
		x := &res.TransactionStates[i]
		x.Topics = slices.DeleteFunc(x.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
			return !c.sees(access.Topic, t.Topic)
		})
	}
}

func (c *call) mayListTransactions(_ *kmsg.ListTransactionsRequest, res *kmsg.ListTransactionsResponse, serve func()) {
	serve()
	res.TransactionStates = slices.DeleteFunc(res.TransactionStates, func(x kmsg.ListTransactionsResponseTransactionState) bool {
		return !c.sees(access.Transaction, x.TransactionalID)
	})
}
