package integration

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// with changes a request on its way into a step.
func with[R kmsg.Request](req R, change func(R)) R {
	change(req)
	return req
}

func atVersion[R kmsg.Request](version int16, req R) R {
	req.SetVersion(version)
	return req
}

func createTopic(name string, partitions int32, replicas int16, configs ...string) *kmsg.CreateTopicsRequest {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
	for _, config := range configs {
		name, value, _ := strings.Cut(config, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 20000, Topics: []kmsg.CreateTopicsRequestTopic{topic}}
}

// create makes a topic, and waits until it can be used.
func (p *probe) create(name string, partitions int32, configs ...string) {
	p.ask("create "+name, createTopic(name, partitions, 1, configs...))
	for partition := range partitions {
		_, _ = p.try(listOffset(name, partition, latest), func(text string) bool { return strings.Contains(text, "Offset=") })
	}
}

func metadata(topic string) *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
}

// describe gives what each server chooses for itself: a topic's ID, and its first partition's leader epoch.
func (p *probe) describe(topic string) (id [16]byte, epoch int32) {
	resp, _ := p.send(metadata(topic))
	for _, topic := range resp.(*kmsg.MetadataResponse).Topics {
		for _, partition := range topic.Partitions {
			if partition.Partition == 0 {
				return topic.TopicID, partition.LeaderEpoch
			}
		}
	}
	return id, epoch
}

func deleteTopic(name string) *kmsg.DeleteTopicsRequest {
	return &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: 20000, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}}
}

func createPartitions(topic string, count int32) *kmsg.CreatePartitionsRequest {
	return &kmsg.CreatePartitionsRequest{Version: 3, TimeoutMillis: 20000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: count}}}
}

func scriptTopics(p *probe) {
	p.create("topic", 2)
	p.ask("create it again", createTopic("topic", 2, 1))
	p.ask("create with defaults", createTopic("defaults", -1, -1))
	p.ask("no partitions", createTopic("wrong", 0, 1))
	p.ask("negative partitions", createTopic("wrong", -2, 1))
	p.ask("no replicas", createTopic("wrong", 1, 0))
	p.ask("more replicas than servers", createTopic("wrong", 1, 3))
	for _, name := range []string{"", ".", "..", "a b", "a/b", "é"} {
		p.ask(fmt.Sprintf("the name %q", name), createTopic(name, 1, 1))
	}
	p.ask("the longest name", createTopic(strings.Repeat("n", 249), 1, 1))
	p.ask("too long a name", createTopic(strings.Repeat("n", 250), 1, 1))
	p.create("a.b", 1)
	p.ask("a name that differs only in dot and underscore", createTopic("a_b", 1, 1))
	p.ask("one name twice", with(createTopic("twice", 1, 1), func(r *kmsg.CreateTopicsRequest) { r.Topics = append(r.Topics, r.Topics[0]) }))
	assign := func(r *kmsg.CreateTopicsRequest) {
		r.Topics[0].ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{0}}}
	}
	p.ask("an assignment", with(createTopic("assigned", -1, -1), assign))
	p.ask("both an assignment and counts", with(createTopic("wrong", 1, 1), assign))
	p.ask("validate only", with(createTopic("validated", 3, 1), func(r *kmsg.CreateTopicsRequest) { r.ValidateOnly = true }))
	p.ask("metadata of what was only validated", metadata("validated"))

	auto := func(r *kmsg.MetadataRequest) { r.AllowAutoTopicCreation = true }
	id, _ := p.describe("topic")
	p.ask("metadata", metadata("topic"))
	p.ask("metadata at an old version", atVersion(1, metadata("topic")))
	p.ask("metadata by ID", &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}})
	p.ask("metadata of an unknown ID", &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: [16]byte{9}}}})
	p.ask("metadata of an invalid name", metadata("a b"))
	p.ask("first use of an invalid name", with(metadata("a b"), auto))
	p.await("first use", with(metadata("automatic"), auto), "Partition=0")

	p.ask("add partitions", createPartitions("topic", 3))
	p.await("metadata after adding", metadata("topic"), "Partition=2")
	p.ask("as many partitions", createPartitions("topic", 3))
	p.ask("fewer partitions", createPartitions("topic", 1))
	p.ask("add partitions to an unknown topic", createPartitions("unknown", 3))
	p.ask("validate adding", with(createPartitions("topic", 9), func(r *kmsg.CreatePartitionsRequest) { r.ValidateOnly = true }))
	p.ask("metadata after validating", metadata("topic"))

	byID := func(id [16]byte) kmsg.Request {
		return &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: 20000, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}}
	}
	p.ask("produce", produce("topic", 0, batch{records: 3}))
	p.ask("delete by ID", byID(id))
	p.await("metadata after deleting", metadata("topic"), "UNKNOWN")
	p.await("produce after deleting", produce("topic", 0, batch{records: 1}), "UNKNOWN")
	p.ask("delete an unknown topic", deleteTopic("topic"))
	p.ask("delete an unknown ID", byID(id))
	p.ask("create it anew", createTopic("topic", 1, 1))
	p.await("it is empty", listOffset("topic", 0, latest), "Offset=")
	p.ask("fetch by its old ID", fetchByID(id, 0))
	p.ask("delete by name", deleteTopic("topic"))
}

func describeConfig(topic, name string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{name}},
	}}
}

func alterConfig(topic string, op kmsg.IncrementalAlterConfigOp, name, value string) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Op: op, Value: &value}},
	}}}
}

func scriptConfigs(p *probe) {
	const topic, set = "configured", kmsg.IncrementalAlterConfigOpSet
	for _, config := range []string{"no.such=1", "retention.ms=soon", "retention.ms=-2", "cleanup.policy=shred", "max.message.bytes=-1", "message.timestamp.type=Never"} {
		p.ask("create with "+config, createTopic("wrong", 1, 1, config))
	}
	p.create(topic, 1, "retention.ms=3600000")
	p.ask("one that was set", describeConfig(topic, "retention.ms"))
	for _, name := range []string{"cleanup.policy", "retention.bytes", "max.message.bytes", "no.such"} {
		p.ask("the default "+name, describeConfig(topic, name))
	}
	p.ask("describe an unknown topic", describeConfig("unknown", "retention.ms"))
	p.ask("describe an invalid name", describeConfig("a b", "retention.ms"))
	p.ask("set", alterConfig(topic, set, "retention.ms", "7200000"))
	p.await("after setting", describeConfig(topic, "retention.ms"), "7200000")
	p.ask("set a wrong value", alterConfig(topic, set, "retention.ms", "soon"))
	p.ask("set an unknown name", alterConfig(topic, set, "no.such", "1"))
	p.ask("set on an unknown topic", alterConfig("unknown", set, "retention.ms", "1"))
	p.ask("validate only", with(alterConfig(topic, set, "retention.ms", "5"), func(r *kmsg.IncrementalAlterConfigsRequest) { r.ValidateOnly = true }))
	p.ask("after validating", describeConfig(topic, "retention.ms"))
	p.ask("append to a number", alterConfig(topic, kmsg.IncrementalAlterConfigOpAppend, "retention.ms", "1"))
	p.ask("append to a list", alterConfig(topic, kmsg.IncrementalAlterConfigOpAppend, "cleanup.policy", "compact"))
	p.await("after appending", describeConfig(topic, "cleanup.policy"), "compact")
	p.ask("delete", alterConfig(topic, kmsg.IncrementalAlterConfigOpDelete, "retention.ms", ""))
	p.await("after deleting", describeConfig(topic, "retention.ms"), "DEFAULT")
}
