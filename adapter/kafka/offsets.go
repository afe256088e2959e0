package kafka

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/stream"
)

const maxOffsetMetadata = 4096

// commit is the offsets of one request that can be stored, and the codes of the others.
type commit struct {
	offsets map[part]offset
	codes   map[part]int16
	// knowsEpochs is set for an OffsetCommit whose version can carry a member epoch.
	transactional, knowsEpochs bool
}

func newCommit() commit { return commit{offsets: map[part]offset{}, codes: map[part]int16{}} }

func (c *call) offer(to commit, p part, at int64, leaderEpoch int32, metadata *string) {
	if _, seen := to.codes[p]; seen {
		return
	}
	switch t, err := c.topics.find(c.ctx, p.Topic, p.Index); {
	case err != nil:
		to.codes[p] = coordinatorNotAvailable
	case t == nil:
		to.codes[p] = unknownTopic
	case len(deref(metadata)) > maxOffsetMetadata:
		to.codes[p] = offsetMetadataTooLarge
	default:
		to.offsets[p] = offset{OffsetCommitValue: kmsg.OffsetCommitValue{
			Version: 4, Offset: at, LeaderEpoch: leaderEpoch, Metadata: deref(metadata), CommitTimestamp: time.Now().UnixMilli(), TopicID: t.ID,
		}}
	}
}

// mayCommit returns why a commit is refused. One from outside the group is allowed while that is empty, or in a transaction.
func (g *group) mayCommit(id string, instance *string, generation int32, to commit) int16 {
	switch outside := generation < 0 && id == "" && instance == nil; {
	case generation < 0 && (g == nil || g.state == empty), outside && to.transactional:
		return 0
	case g == nil && to.knowsEpochs:
		return groupNotFound
	case g == nil:
		return illegalGeneration
	case g.consumer != nil:
		return g.mayCommitAsConsumer(id, deref(instance), generation, to)
	}
	if _, code := g.current(id, instance, generation); code != 0 || to.transactional || g.state != completing {
		return code
	}
	return rebalanceInProgress
}

func (c *call) offsetCommit(req *kmsg.OffsetCommitRequest, res *kmsg.OffsetCommitResponse) {
	to := newCommit()
	to.knowsEpochs = req.Version >= 9
	for _, rt := range req.Topics {
		for _, rp := range rt.Partitions {
			c.offer(to, part{rt.Topic, rp.Partition}, rp.Offset, rp.LeaderEpoch, rp.Metadata)
		}
	}
	refused := c.refuseCursor(req.Group, to)
	code := c.withGroup(req.Group, func(gs *groups, g *group) int16 {
		if refused != 0 {
			return refused
		}
		code := g.mayCommit(req.MemberID, req.InstanceID, req.Generation, to)
		if code == 0 {
			var entries []stream.Entry
			for p, o := range to.offsets {
				entries = gs.ensure(req.Group).replace(entries, p, &o)
			}
			gs.write(entries...)
		}
		return code
	})
	for _, rt := range req.Topics {
		topic := kmsg.OffsetCommitResponseTopic{Topic: rt.Topic}
		for _, rp := range rt.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: rp.Partition, ErrorCode: c.note(cmp.Or(to.codes[part{rt.Topic, rp.Partition}], code))})
		}
		res.Topics = append(res.Topics, topic)
	}
}

func (c *call) txnOffsetCommit(req *kmsg.TxnOffsetCommitRequest, res *kmsg.TxnOffsetCommitResponse) {
	to := newCommit()
	to.transactional = true
	for _, rt := range req.Topics {
		for _, rp := range rt.Partitions {
			c.offer(to, part{rt.Topic, rp.Partition}, rp.Offset, rp.LeaderEpoch, rp.Metadata)
		}
	}
	code := c.commitPending(req, to)
	for _, rt := range req.Topics {
		topic := kmsg.TxnOffsetCommitResponseTopic{Topic: rt.Topic}
		for _, rp := range rt.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: rp.Partition, ErrorCode: c.note(cmp.Or(to.codes[part{rt.Topic, rp.Partition}], code))})
		}
		res.Topics = append(res.Topics, topic)
	}
}

func (c *call) commitPending(req *kmsg.TxnOffsetCommitRequest, to commit) int16 {
	// The coordinator is found first, so that it is the one that sees any marker after the confirmation.
	gs, code := c.groupsOf(req.Group)
	if code != 0 {
		return code
	}
	a := c.confirm(c.ctx, req.TransactionalID, question{Producer: req.ProducerID, Epoch: req.ProducerEpoch, Parts: []part{{groupsTopic, int32(shardOf(req.Group))}}})
	if a.Codes[0] != 0 {
		return a.Codes[0]
	}
	err := gs.do(c.ctx, func() {
		code = gs.byID[req.Group].mayCommit(req.MemberID, req.InstanceID, req.Generation, to)
		if gs.marked[req.ProducerID].serial >= a.Serial {
			code = invalidTxnState
		} else if code == 0 {
			var entries []stream.Entry
			for p, o := range to.offsets {
				o.serial = a.Serial
				entries = append(entries, gs.ensure(req.Group).set(req.ProducerID, p, &o))
			}
			gs.write(entries...)
		}
	})
	return cmp.Or(coordinatorCode(err), code)
}

func (c *call) offsetFetch(req *kmsg.OffsetFetchRequest, res *kmsg.OffsetFetchResponse) {
	if req.Version < 8 {
		g := kmsg.OffsetFetchRequestGroup{Group: req.Group, MemberEpoch: -1}
		if req.Topics != nil {
			g.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
		}
		for _, rt := range req.Topics {
			g.Topics = append(g.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: rt.Topic, Partitions: rt.Partitions})
		}
		req.Groups = []kmsg.OffsetFetchRequestGroup{g}
	}
	seen := map[string]bool{}
	for _, rg := range req.Groups {
		if !seen[rg.Group] {
			seen[rg.Group], res.Groups = true, append(res.Groups, c.offsetsOf(rg, req.RequireStable))
		}
	}
	if req.Version >= 8 {
		return
	}
	res.ErrorCode = res.Groups[0].ErrorCode
	for _, t := range res.Groups[0].Topics {
		topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		res.Topics = append(res.Topics, topic)
	}
}

func (c *call) offsetsOf(req kmsg.OffsetFetchRequestGroup, requireStable bool) kmsg.OffsetFetchResponseGroup {
	wanted := map[part]offset{}
	for _, rt := range req.Topics {
		for _, index := range rt.Partitions {
			wanted[part{rt.Topic, index}] = offset{}
		}
	}
	unstable, res := map[part]bool{}, kmsg.OffsetFetchResponseGroup{Group: req.Group}
	exists := true
	res.ErrorCode = c.withGroup(req.Group, func(_ *groups, g *group) int16 {
		exists = g != nil
		if code := g.mayFetch(deref(req.MemberID), req.MemberEpoch); g == nil || code != 0 {
			return code
		}
		for p, o := range g.offsets {
			if _, asked := wanted[p]; asked || req.Topics == nil {
				wanted[p] = o
			}
		}
		for _, offsets := range g.pending {
			for p := range offsets {
				unstable[p] = requireStable
			}
		}
		return 0
	})
	if !exists && res.ErrorCode == 0 {
		asked := wanted
		if req.Topics == nil {
			asked = nil
		}
		ofCursor, err := c.cursorOffsets(req.Group, asked)
		res.ErrorCode = c.note(coordinatorCode(err))
		maps.Copy(wanted, ofCursor)
	}
	for _, p := range slices.SortedFunc(maps.Keys(wanted), compareParts) {
		o, out := wanted[p], kmsg.OffsetFetchResponseGroupTopicPartition{Partition: p.Index, Offset: -1, LeaderEpoch: -1, Metadata: new("")}
		t := c.topics.byID(o.TopicID)
		if t == nil && o.Version != 0 && res.ErrorCode == 0 { // to say that there is none would move the consumer
			var err error
			t, err = c.topics.current(c.ctx, p.Topic)
			res.ErrorCode = c.note(coordinatorCode(err))
		}
		out.ErrorCode = res.ErrorCode
		if unstable[p] {
			out.ErrorCode = c.note(unstableOffsetCommit)
		} else if t != nil && t.ID == o.TopicID && res.ErrorCode == 0 {
			out.Offset, out.LeaderEpoch, out.Metadata = o.Offset, o.LeaderEpoch, &o.Metadata
		} else if req.Topics == nil {
			continue
		}
		if n := len(res.Topics); n == 0 || res.Topics[n-1].Topic != p.Topic {
			res.Topics = append(res.Topics, kmsg.OffsetFetchResponseGroupTopic{Topic: p.Topic})
		}
		last := &res.Topics[len(res.Topics)-1]
		last.Partitions = append(last.Partitions, out)
	}
	return res
}

func compareParts(a, b part) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
}

// subscribed returns the topics that a group's members read.
func (g *group) subscribed() (topics map[string]bool, known bool) {
	if g.consumer != nil {
		return g.consumer.subscribed(), true
	}
	topics = map[string]bool{}
	for _, m := range g.members {
		var subscription kmsg.ConsumerMemberMetadata
		if g.protocolType != "consumer" || subscription.ReadFrom(m.protocols[0].Metadata) != nil {
			return nil, false
		}
		for _, topic := range subscription.Topics {
			topics[topic] = true
		}
	}
	return topics, true
}

func (c *call) offsetDelete(req *kmsg.OffsetDeleteRequest, res *kmsg.OffsetDeleteResponse) {
	to := newCommit()
	for _, rt := range req.Topics {
		for _, rp := range rt.Partitions {
			c.offer(to, part{rt.Topic, rp.Partition}, 0, 0, nil)
		}
	}
	res.ErrorCode = c.withGroup(req.Group, func(gs *groups, g *group) int16 {
		if g == nil {
			return groupNotFound
		}
		subscribed, known := g.subscribed()
		if !known {
			return nonEmptyGroup
		}
		var entries []stream.Entry
		for p := range to.offsets {
			if subscribed[p.Topic] {
				to.codes[p] = groupSubscribed
			} else {
				entries = g.replace(entries, p, nil)
			}
		}
		gs.write(entries...)
		return 0
	})
	for i := 0; i < len(req.Topics) && res.ErrorCode == 0; i++ {
		topic := kmsg.OffsetDeleteResponseTopic{Topic: req.Topics[i].Topic}
		for _, rp := range req.Topics[i].Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: rp.Partition, ErrorCode: c.note(to.codes[part{topic.Topic, rp.Partition}])})
		}
		res.Topics = append(res.Topics, topic)
	}
}
