package integration

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
)

func pulsarAdminTopics(t *testing.T, u pulsarUser) {
	topics, used := u.admin.Topics(), u.on("used")
	u.refused("the stats of no topic", second(topics.GetStats(u.name())), "code: 404")
	u.refused("deleting no topic", topics.Delete(u.name(), false, true), "code: 404")
	ok(t, topics.Create(u.name(), 0))
	u.refused("creating it again", topics.Create(u.name(), 0), "code: 409")
	u.refused("creating it again with partitions", topics.Create(u.name(), 2), "code: 409")
	equal(t, "partitions", must(topics.GetMetadata(u.name()))(t).Partitions, 0)
	used.send("a")
	u.expectTopics(nil, []string{u.topic, used.topic})

	p := u.producer(pulsar.ProducerOptions{})
	u.refused("deleting a topic in use", topics.Delete(u.name(), false, true), "code: 412")
	p.Close()
	ok(t, topics.Delete(u.name(), false, true))
	u.expectTopics(nil, []string{used.topic})

	// The producer comes back by itself, to a new topic.
	p = used.producer(pulsar.ProducerOptions{})
	ok(t, topics.Delete(used.name(), true, true))
	u.publish(p, pulsarMessages("b")...)
	u.expectRest("after a forced deletion", used.reader(pulsar.ReaderOptions{}), "b")
}

func pulsarAdminPartitions(t *testing.T, u pulsarUser) {
	topics := u.admin.Topics()
	ok(t, topics.Create(u.name(), 2))
	u.refused("creating it again", topics.Create(u.name(), 2), "code: 409")
	ok(t, topics.Update(u.name(), 3))
	u.refused("fewer partitions", topics.Update(u.name(), 1), "code: 4")
	equal(t, "partitions", must(topics.GetMetadata(u.name()))(t).Partitions, 3)
	ok(t, u.admin.Subscriptions().Create(u.name(), "sub", utils.Earliest))
	equal(t, "subscriptions", must(u.admin.Subscriptions().List(u.name()))(t), []string{"sub"})
	u.send(numbered("m", 6)...) // in turn to each partition
	partitions := must(u.client.TopicPartitions(u.topic))(t)
	u.expectTopics([]string{u.topic}, partitions)

	stats := must(topics.GetPartitionedStats(u.name(), true))(t)
	equal(t, "partitions in the stats", stats.Metadata.Partitions, 3)
	equal(t, "the backlog", stats.Subscriptions["sub"].MsgBacklog, 6)
	for _, partition := range partitions {
		equal(t, "the backlog of "+partition, stats.Partitions[partition].Subscriptions["sub"].MsgBacklog, 2)
	}
	ok(t, topics.Delete(u.name(), false, false))
	u.expectTopics(nil, nil)
}

func pulsarAdminSubscriptions(t *testing.T, u pulsarUser) {
	subscriptions, p := u.admin.Subscriptions(), u.producer(pulsar.ProducerOptions{Name: "writer", DisableBatching: true})
	u.publish(p, pulsarMessages("a", "b")...)
	ok(t, subscriptions.Create(u.name(), "sub", utils.Earliest))
	ok(t, subscriptions.Create(u.name(), "late", utils.Latest))
	u.refused("creating it again", subscriptions.Create(u.name(), "sub", utils.Latest), "code: 409")
	equal(t, "subscriptions", inOrder(must(subscriptions.List(u.name()))(t)), []string{"late", "sub"})
	u.publish(p, pulsarMessages("c")...)
	c := u.consumer(pulsar.ConsumerOptions{Type: pulsar.Shared, Name: "worker", AckWithResponse: true})
	u.ack(c, u.expect(c, "a", "b", "c")[1])

	stats := must(u.admin.Topics().GetStats(u.name()))(t)
	sub := stats.Subscriptions["sub"]
	equal(t, "messages in", stats.MsgCounterIn, 3)
	equal(t, "backlogs", []int64{sub.MsgBacklog, stats.Subscriptions["late"].MsgBacklog}, []int64{2, 1})
	equal(t, "unacknowledged", sub.UnAckedMessages, 2)
	equal(t, "producers and consumers", []int{len(stats.Publishers), len(sub.Consumers)}, []int{1, 1})
	equal(t, "names", []string{stats.Publishers[0].ProducerName, sub.Consumers[0].ConsumerName, sub.SubType}, []string{"writer", "worker", "Shared"})

	u.refused("deleting a subscription in use", subscriptions.Delete(u.name(), "sub"), "code: 412")
	c.Close()
	ok(t, subscriptions.Delete(u.name(), "sub"))
	u.refused("deleting it again", subscriptions.Delete(u.name(), "sub"), "code: 404")
	equal(t, "subscriptions", must(subscriptions.List(u.name()))(t), []string{"late"})
	u.expectOnly(u.consumer(pulsar.ConsumerOptions{SubscriptionName: "late"}), "c")
}
