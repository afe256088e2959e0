package integration

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func initProducer(name *string) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{Version: 4, TransactionalID: name, TransactionTimeoutMillis: 120000, ProducerID: -1, ProducerEpoch: -1}
}

func (p producerID) resume(r *kmsg.InitProducerIDRequest) {
	r.ProducerID, r.ProducerEpoch = p.id, p.epoch
}

func (p *probe) initProducer(step string, req *kmsg.InitProducerIDRequest) producerID {
	resp := p.ask(step, req).(*kmsg.InitProducerIDResponse)
	return producerID{resp.ProducerID, resp.ProducerEpoch}
}

// transactor is a transactional producer in one epoch.
type transactor struct {
	name string
	producerID
}

func (p *probe) transactor(step, name string) transactor {
	return transactor{name, p.initProducer(step, initProducer(&name))}
}

func (x transactor) add(topic string, partitions ...int32) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: partitions}},
	}
}

// produce sends two records.
func (x transactor) produce(topic string, partition, sequence int32) *kmsg.ProduceRequest {
	req := produce(topic, partition, batch{records: 2, by: &x.producerID, sequence: sequence, transactional: true})
	req.TransactionID = &x.name
	return req
}

func (x transactor) commit() *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{Version: 3, TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Commit: true}
}

func (x transactor) abort() *kmsg.EndTxnRequest {
	return with(x.commit(), func(r *kmsg.EndTxnRequest) { r.Commit = false })
}

func (x transactor) addGroup(group string) kmsg.Request {
	return &kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch, Group: group}
}

func (x transactor) commitOffset(as member, topic string, offset int64) kmsg.Request {
	return &kmsg.TxnOffsetCommitRequest{
		Version: 3, TransactionalID: x.name, ProducerID: x.id, ProducerEpoch: x.epoch,
		Group: as.group, MemberID: as.id, Generation: as.generation, InstanceID: as.instance,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}},
	}
}

func fetchCommitted(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	return with(fetch(topic, partition, offset), func(r *kmsg.FetchRequest) { r.IsolationLevel = 1 })
}

func stableOffset(topic string, partition int32) *kmsg.ListOffsetsRequest {
	return with(listOffset(topic, partition, latest), func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 })
}

func (p *probe) awaitStable(step, topic string, partition int32, offset int64) {
	p.await(step, stableOffset(topic, partition), fmt.Sprint("Offset=", offset))
}

func scriptTransactions(p *probe) {
	const topic = "transacted"
	p.create(topic, 3)
	p.ask("find the coordinator", findCoordinator(1, "x"))
	p.ask("an empty ID", initProducer(new("")))
	p.ask("no timeout", with(initProducer(new("x")), func(r *kmsg.InitProducerIDRequest) { r.TransactionTimeoutMillis = 0 }))
	p.ask("too long a timeout", with(initProducer(new("x")), func(r *kmsg.InitProducerIDRequest) { r.TransactionTimeoutMillis = 1 << 30 }))
	x, y := p.transactor("x starts", "x"), p.transactor("y starts", "y")
	p.ask("commit nothing", x.commit())
	p.ask("abort nothing", x.abort())
	p.ask("add under an unknown ID", transactor{"unknown", x.producerID}.add(topic, 0))
	p.ask("commit under an unknown ID", transactor{"unknown", x.producerID}.commit())
	p.ask("add as another producer", transactor{"x", y.producerID}.add(topic, 0))
	p.ask("add in a later epoch", transactor{"x", x.plus(1)}.add(topic, 0))
	p.ask("add an unknown topic", x.add("unknown", 0))
	p.ask("add a known and an unknown partition", x.add(topic, 0, 3))
	p.ask("produce before adding", x.produce(topic, 0, 0))

	p.ask("add", x.add(topic, 0, 1))
	p.ask("add again", x.add(topic, 0))
	p.ask("produce to a partition that was not added", x.produce(topic, 2, 0))
	p.ask("produce", x.produce(topic, 0, 0))
	p.ask("produce again", x.produce(topic, 0, 0))
	p.ask("produce with a gap", x.produce(topic, 0, 5))
	p.ask("produce outside the open transaction", produce(topic, 0, batch{records: 1, by: &x.producerID, sequence: 2}))
	p.ask("a plain record behind it", produce(topic, 0, batch{records: 1}))
	p.ask("read uncommitted while open", fetch(topic, 0, 0))
	p.ask("read committed while open", fetchCommitted(topic, 0, 0))
	p.ask("read committed above the stable offset", fetchCommitted(topic, 0, 2))
	p.ask("the stable offset while open", stableOffset(topic, 0))
	p.ask("the end while open", listOffset(topic, 0, latest))
	p.ask("a time above the stable offset", with(stableOffset(topic, 0), func(r *kmsg.ListOffsetsRequest) { r.Topics[0].Partitions[0].Timestamp = 0 }))
	waiting := p.park(with(fetchCommitted(topic, 0, 0), func(r *kmsg.FetchRequest) { r.MinBytes, r.MaxWaitMillis = 1, 60000 }))
	p.ask("commit", x.commit())
	waiting("the commit ends a wait")
	p.awaitStable("a partition without records gets a marker too", topic, 1, 1)
	p.ask("commit again", x.commit())
	p.ask("abort what was committed", x.abort())
	p.ask("produce after the commit", x.produce(topic, 0, 2))

	p.ask("x adds", x.add(topic, 0))
	p.ask("y adds", y.add(topic, 0))
	p.ask("x produces", x.produce(topic, 0, 2))
	p.ask("y produces", y.produce(topic, 0, 0))
	p.ask("x produces more", x.produce(topic, 0, 4))
	p.ask("x aborts", x.abort())
	p.awaitStable("y holds the stable offset", topic, 0, 6)
	p.ask("read committed up to y", fetchCommitted(topic, 0, 0))
	p.ask("abort again", x.abort())
	p.ask("commit what was aborted", x.commit())
	p.ask("y aborts", y.abort())
	p.awaitStable("all is stable", topic, 0, 12)
	p.ask("x adds once more", x.add(topic, 0))
	p.ask("x produces once more", x.produce(topic, 0, 6))
	p.ask("x commits", x.commit())
	p.awaitStable("all is stable again", topic, 0, 15)
	for _, offset := range []int64{0, 8, 11, 12} {
		p.ask(fmt.Sprint("read committed from ", offset), fetchCommitted(topic, 0, offset))
	}
	p.ask("read uncommitted lists nothing aborted", fetch(topic, 0, 4))
	p.ask("delete into an aborted transaction", deleteRecords(topic, 0, 8))
	p.ask("the rest of it is still aborted", fetchCommitted(topic, 0, 8))
}

func scriptFencing(p *probe) {
	const topic = "fenced"
	p.create(topic, 1)
	old := p.transactor("the first process starts", "z")
	p.ask("it adds", old.add(topic, 0))
	p.ask("it produces", old.produce(topic, 0, 0))
	z := p.transactor("a second process starts", "z")
	p.note("its epoch is higher", initProducer(nil), fmt.Sprint(z.epoch > old.epoch))
	p.awaitStable("the open transaction ends", topic, 0, 3)
	p.ask("it was aborted", fetchCommitted(topic, 0, 0))
	p.ask("the old one produces", old.produce(topic, 0, 2))
	p.ask("the old one adds", old.add(topic, 0))
	p.ask("the old one adds at an old version", atVersion(1, old.add(topic, 0)))
	p.ask("the old one adds a group", old.addGroup("any"))
	p.ask("the old one commits", old.commit())
	p.ask("the old one commits at an old version", atVersion(1, old.commit()))
	p.ask("the old one aborts", old.abort())
	p.ask("the old one resumes", with(initProducer(&old.name), old.resume))
	p.ask("the new one adds", z.add(topic, 0))
	p.ask("the new one does not start at zero", z.produce(topic, 0, 2))
	p.ask("the new one produces", z.produce(topic, 0, 0))
	p.ask("the new one commits", z.commit())
	p.awaitStable("its commit is stable", topic, 0, 6)
	bumped := p.initProducer("it raises its own epoch", with(initProducer(&z.name), z.resume))
	again := p.initProducer("it repeats that request", with(initProducer(&z.name), z.resume))
	p.note("the epoch rose once", initProducer(nil), fmt.Sprint(bumped.epoch-z.epoch, again.epoch-z.epoch))
	p.ask("an ID without an epoch", with(initProducer(&z.name), producerID{z.id, -1}.resume))
	p.ask("another producer's ID", with(initProducer(&z.name), producerID{z.id + 1000, 0}.resume))
}

func scriptTransactionalOffsets(p *probe) {
	const topic, group = "consumed", "transactional"
	p.create(topic, 2)
	w, me := p.transactor("w starts", "w"), outsider(group)
	stable := with(fetchOffsets(group, topic, 0, 1), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = true })
	p.ask("commit an offset before adding the group", w.commitOffset(me, topic, 1))
	p.ask("add the group", w.addGroup(group))
	p.ask("commit an offset", w.commitOffset(me, topic, 5))
	p.ask("commit an offset of an unknown topic", w.commitOffset(me, "unknown", 5))
	p.ask("fetch while pending", fetchOffsets(group, topic, 0))
	p.ask("fetch stable while pending", stable)
	p.ask("commit", w.commit())
	p.await("fetch stable after the commit", stable, "Offset=5")

	p.ask("add the group again", w.addGroup(group))
	p.ask("commit an offset to be aborted", w.commitOffset(me, topic, 9))
	p.ask("fetch gives the earlier offset", fetchOffsets(group, topic, 0))
	p.ask("abort", w.abort())
	p.await("fetch stable after the abort", stable, "Offset=5")

	p.ask("add the group for a race", w.addGroup(group))
	p.ask("commit an offset first", w.commitOffset(me, topic, 10))
	p.ask("commit a plain offset later", me.commit(topic, 0, 11))
	p.ask("commit the earlier one", w.commit())
	p.await("the later write wins", stable, "Partition=0 Offset=")

	joiner := member{group: group, instance: new("one")}
	m := joiner.after(p.ask("a member joins", joiner.join()))
	p.ask("it syncs", m.sync(m))
	p.ask("add the group for a member", w.addGroup(group))
	p.ask("commit an offset in a wrong generation", w.commitOffset(m.in(9), topic, 12))
	p.ask("commit an offset as a stranger", w.commitOffset(me.named("nobody").in(m.generation), topic, 12))
	p.ask("commit an offset as a replaced instance", w.commitOffset(m.named("nobody"), topic, 12))
	p.ask("commit an offset from outside", w.commitOffset(me, topic, 12))
	p.ask("commit an offset as the member", w.commitOffset(m, topic, 13))
	p.transactor("a second process starts", "w")
	p.await("fencing drops the pending offset", stable, "Partition=0 Offset=")
	p.ask("the old one commits an offset", w.commitOffset(m, topic, 14))
}
