package kafka

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
)

// mayMetadata answers alike for a topic that exists and one that does not, unless the user may see it.
func (c *call) mayMetadata(req *kmsg.MetadataRequest, res *kmsg.MetadataResponse, serve func()) {
	var refused []kmsg.MetadataResponseTopic
	all := req.Topics == nil || (req.Version == 0 && len(req.Topics) == 0)
	sift(&req.Topics, func(r *kmsg.MetadataRequestTopic) int16 {
		if r.Topic == nil || (*r.Topic == "" && r.TopicID != [16]byte{}) {
			return c.lacksByID(access.Describe, r.TopicID)
		}
		return c.lacks(access.Describe, access.Topic, *r.Topic)
	}, func(r *kmsg.MetadataRequestTopic, code int16) {
		id := r.TopicID
		if deref(r.Topic) != "" {
			id = [16]byte{}
		}
		refused = append(refused, c.topicError(r.Topic, id, code))
	})
	if !all && len(req.Topics) == 0 {
		req.Version = max(req.Version, 1) // in which no topics are not all of them
	}
	serve()
	if all {
		res.Topics = slices.DeleteFunc(res.Topics, func(t kmsg.MetadataResponseTopic) bool { return !c.sees(access.Topic, deref(t.Topic)) })
	}
	res.Topics = append(res.Topics, refused...)
}

// lacksByID also refuses an ID that is not known, because its topic could appear before the handler looks.
func (c *call) lacksByID(op access.Operation, id [16]byte) int16 {
	t := c.topics.byID(id)
	if t == nil {
		return c.note(unknownTopicID)
	}
	return c.lacks(op, access.Topic, t.name)
}

// lacksToCreate takes the right on the cluster as one on every topic.
func (c *call) lacksToCreate(name string) int16 {
	if c.login.session.May(access.Create, access.Cluster, access.ClusterName) {
		return 0
	}
	return c.lacks(access.Create, access.Topic, name)
}

// produceRefusal returns the code for the batches of one topic in a Produce, or 0.
func (c *call) produceRefusal(req *kmsg.ProduceRequest, rt *kmsg.ProduceRequestTopic) int16 {
	const atAttributes, transactional = 22, 0x10 // of a batch, in the byte that has the flag
	if slices.ContainsFunc(rt.Partitions, func(rp kmsg.ProduceRequestTopicPartition) bool {
		return len(rp.Records) > atAttributes && rp.Records[atAttributes]&transactional != 0
	}) {
		if code := c.lacks(access.Write, access.Transaction, deref(req.TransactionID)); code != 0 {
			return code
		}
	}
	return c.lacks(access.Write, access.Topic, rt.Topic)
}

func (c *call) mayFetch(req *kmsg.FetchRequest, res *kmsg.FetchResponse, serve func()) {
	var refused []kmsg.FetchResponseTopic
	sift(&req.Topics, func(rt *kmsg.FetchRequestTopic) int16 {
		if req.Version >= 13 {
			return c.lacksByID(access.Read, rt.TopicID)
		}
		return c.lacks(access.Read, access.Topic, rt.Topic)
	}, func(rt *kmsg.FetchRequestTopic, code int16) {
		topic := kmsg.FetchResponseTopic{Topic: rt.Topic, TopicID: rt.TopicID}
		for _, rp := range rt.Partitions {
			out := kmsg.NewFetchResponseTopicPartition()
			out.Partition, out.ErrorCode, out.HighWatermark, out.RecordBatches = rp.Partition, code, -1, []byte{}
			topic.Partitions = append(topic.Partitions, out)
		}
		refused = append(refused, topic)
	})
	serve()
	res.Topics = append(res.Topics, refused...)
}

func (c *call) mayListOffsets(req *kmsg.ListOffsetsRequest, res *kmsg.ListOffsetsResponse, serve func()) {
	sift(&req.Topics, func(rt *kmsg.ListOffsetsRequestTopic) int16 { return c.lacks(access.Describe, access.Topic, rt.Topic) }, func(rt *kmsg.ListOffsetsRequestTopic, code int16) {
		topic := kmsg.ListOffsetsResponseTopic{Topic: rt.Topic}
		for _, rp := range rt.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsResponseTopicPartition{Partition: rp.Partition, ErrorCode: code, Timestamp: -1, Offset: -1, LeaderEpoch: -1})
		}
		res.Topics = append(res.Topics, topic)
	})
	serve()
}

func (c *call) mayOffsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest, res *kmsg.OffsetForLeaderEpochResponse, serve func()) {
	sift(&req.Topics, func(rt *kmsg.OffsetForLeaderEpochRequestTopic) int16 {
		return c.lacks(access.Describe, access.Topic, rt.Topic)
	}, func(rt *kmsg.OffsetForLeaderEpochRequestTopic, code int16) {
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: rt.Topic}
		for _, rp := range rt.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: rp.Partition, ErrorCode: code, LeaderEpoch: -1, EndOffset: -1})
		}
		res.Topics = append(res.Topics, topic)
	})
	serve()
}

func (c *call) mayDeleteRecords(req *kmsg.DeleteRecordsRequest, res *kmsg.DeleteRecordsResponse, serve func()) {
	sift(&req.Topics, func(rt *kmsg.DeleteRecordsRequestTopic) int16 { return c.lacks(access.Delete, access.Topic, rt.Topic) }, func(rt *kmsg.DeleteRecordsRequestTopic, code int16) {
		topic := kmsg.DeleteRecordsResponseTopic{Topic: rt.Topic}
		for _, rp := range rt.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.DeleteRecordsResponseTopicPartition{Partition: rp.Partition, ErrorCode: code, LowWatermark: -1})
		}
		res.Topics = append(res.Topics, topic)
	})
	serve()
}

func (c *call) mayDescribeProducers(req *kmsg.DescribeProducersRequest, res *kmsg.DescribeProducersResponse, serve func()) {
	sift(&req.Topics, func(rt *kmsg.DescribeProducersRequestTopic) int16 {
		return c.lacks(access.Read, access.Topic, rt.Topic)
	}, func(rt *kmsg.DescribeProducersRequestTopic, code int16) {
		topic := kmsg.DescribeProducersResponseTopic{Topic: rt.Topic}
		for _, index := range rt.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: code})
		}
		res.Topics = append(res.Topics, topic)
	})
	serve()
}

func (c *call) mayCreateTopics(req *kmsg.CreateTopicsRequest, res *kmsg.CreateTopicsResponse, serve func()) {
	sift(&req.Topics, func(r *kmsg.CreateTopicsRequestTopic) int16 { return c.lacksToCreate(r.Topic) }, func(r *kmsg.CreateTopicsRequestTopic, code int16) {
		out := kmsg.NewCreateTopicsResponseTopic()
		out.Topic, out.ErrorCode = r.Topic, code
		res.Topics = append(res.Topics, out)
	})
	serve()
	for i := range res.Topics {
		if t := &res.Topics[i]; t.ErrorCode == 0 && !c.login.session.May(access.DescribeConfigs, access.Topic, t.Topic) {
			t.ConfigErrorCode, t.Configs, t.NumPartitions, t.ReplicationFactor = topicForbidden, nil, -1, -1
		}
	}
}

func (c *call) mayDeleteTopics(req *kmsg.DeleteTopicsRequest, res *kmsg.DeleteTopicsResponse, serve func()) {
	byName := func(name *string) int16 {
		switch {
		case c.login.session.May(access.Delete, access.Cluster, access.ClusterName):
			return 0
		case c.sees(access.Topic, *name) && c.topics.byName(*name) == nil && !c.login.session.May(access.Delete, access.Topic, *name):
			return c.note(unknownTopic)
		}
		return c.lacks(access.Delete, access.Topic, *name)
	}
	sift(&req.TopicNames, byName, func(name *string, code int16) {
		res.Topics = append(res.Topics, kmsg.DeleteTopicsResponseTopic{Topic: name, ErrorCode: code})
	})
	sift(&req.Topics, func(r *kmsg.DeleteTopicsRequestTopic) int16 {
		if r.Topic != nil {
			return byName(r.Topic)
		}
		if t := c.topics.byID(r.TopicID); t != nil {
			return byName(&t.name)
		}
		return c.note(unknownTopicID)
	}, func(r *kmsg.DeleteTopicsRequestTopic, code int16) {
		out := kmsg.DeleteTopicsResponseTopic{Topic: r.Topic, TopicID: r.TopicID, ErrorCode: code}
		if t := c.topics.byID(r.TopicID); r.Topic == nil && t != nil && c.sees(access.Topic, t.name) {
			out.Topic = &t.name
		}
		res.Topics = append(res.Topics, out)
	})
	serve()
}

func (c *call) mayCreatePartitions(req *kmsg.CreatePartitionsRequest, res *kmsg.CreatePartitionsResponse, serve func()) {
	sift(&req.Topics, func(r *kmsg.CreatePartitionsRequestTopic) int16 { return c.lacks(access.Alter, access.Topic, r.Topic) }, func(r *kmsg.CreatePartitionsRequestTopic, code int16) {
		res.Topics = append(res.Topics, kmsg.CreatePartitionsResponseTopic{Topic: r.Topic, ErrorCode: code})
	})
	serve()
}

func (c *call) lacksOnConfigs(op access.Operation, of kmsg.ConfigResourceType, name string) int16 {
	kind := cmp.Or(map[kmsg.ConfigResourceType]access.Kind{kmsg.ConfigResourceTypeTopic: access.Topic, kmsg.ConfigResourceTypeGroupConfig: access.Group}[of], access.Cluster)
	if kind == access.Cluster {
		name = access.ClusterName
	}
	return c.lacks(op, kind, name)
}

func (c *call) mayDescribeConfigs(req *kmsg.DescribeConfigsRequest, res *kmsg.DescribeConfigsResponse, serve func()) {
	sift(&req.Resources, func(r *kmsg.DescribeConfigsRequestResource) int16 {
		return c.lacksOnConfigs(access.DescribeConfigs, r.ResourceType, r.ResourceName)
	}, func(r *kmsg.DescribeConfigsRequestResource, code int16) {
		res.Resources = append(res.Resources, kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: code})
	})
	serve()
}

func (c *call) mayAlterConfigs(req *kmsg.AlterConfigsRequest, res *kmsg.AlterConfigsResponse, serve func()) {
	sift(&req.Resources, func(r *kmsg.AlterConfigsRequestResource) int16 {
		return c.lacksOnConfigs(access.AlterConfigs, r.ResourceType, r.ResourceName)
	}, func(r *kmsg.AlterConfigsRequestResource, code int16) {
		res.Resources = append(res.Resources, kmsg.AlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: code})
	})
	serve()
}

func (c *call) mayIncrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest, res *kmsg.IncrementalAlterConfigsResponse, serve func()) {
	sift(&req.Resources, func(r *kmsg.IncrementalAlterConfigsRequestResource) int16 {
		return c.lacksOnConfigs(access.AlterConfigs, r.ResourceType, r.ResourceName)
	}, func(r *kmsg.IncrementalAlterConfigsRequestResource, code int16) {
		res.Resources = append(res.Resources, kmsg.IncrementalAlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: code})
	})
	serve()
}
