package kafka

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/stream"
)

// groupsTopic stands for the groups' shards among the partitions of a transaction.
const groupsTopic = "__consumer_offsets"

// The keys of a groups table begin with one of these, and then have the group.
const (
	groupKey   = 'g' // its value is Kafka's GroupMetadataValue, version 4
	offsetKey  = 'o' // then a topic and a partition; its value is Kafka's OffsetCommitValue, version 4
	pendingKey = 'p' // then those and a producer; its value is the transaction's serial, and the same
)

// part is a topic's partition.
type part struct {
	Topic string `json:"t"`
	Index int32  `json:"p"`
}

// offset is a commit. It counts only while its topic has that ID. While it is pending,
// serial is its transaction's, and order its place among the table's pending offsets.
type offset struct {
	kmsg.OffsetCommitValue
	serial, order int64
}

// groups coordinates the groups of one shard.
type groups struct {
	table
	byID map[string]*group
	// inTransaction has the groups in which a producer has had pending offsets since its last marker.
	inTransaction map[int64]map[*group]bool
	// marked has each producer's last marker for a while, against a commit that was confirmed just before it.
	marked map[int64]marked
	// order is that of the last pending offset.
	order int64
}

type marked struct {
	serial int64
	at     time.Time
}

func (s *Server) openGroups(ctx context.Context, name string, epoch int32) (*groups, error) {
	gs := &groups{byID: map[string]*group{}, inTransaction: map[int64]map[*group]bool{}, marked: map[int64]marked{}}
	stored, ofConsumers := map[string]*kmsg.GroupMetadataValue{}, storedConsumers{}
	err := gs.open(ctx, s, name, epoch, "groups", func(key, value []byte) bool {
		r := kbin.Reader{Src: key}
		kind, id := r.Int8(), r.CompactString()
		if kind == consumerKey || kind == memberKey {
			return ofConsumers.apply(kind, id, &r, value)
		}
		if kind != groupKey {
			return gs.applyOffset(kind, id, &r, value)
		}
		delete(stored, id)
		if value != nil {
			stored[id] = new(kmsg.GroupMetadataValue)
			return stored[id].ReadFrom(value) == nil && r.Ok()
		}
		return r.Ok()
	})
	if err != nil {
		return nil, err
	}
	gs.lock(func() {
		maps.DeleteFunc(gs.byID, func(_ string, g *group) bool { return len(g.offsets)+len(g.pending) == 0 })
		for id, value := range stored {
			gs.ensure(id).restore(value)
		}
		ofConsumers.restore(gs)
	})
	gs.keep(gs.expire)
	gs.wg.Go(func() {
		for wait.Sleep(gs.ctx, upkeepEvery) {
			_ = gs.dropDeletedTopics(gs.ctx) // the next round tries again
		}
	})
	return gs, nil
}

// Close ends the coordinator, and waits for its writes.
func (gs *groups) Close(ctx context.Context) error {
	return gs.close(ctx, func() {
		for _, g := range gs.byID {
			g.stopTimers()
		}
	})
}

func (g *group) stopTimers() {
	g.consumer.stopTimer()
	if g.deadline != nil {
		g.deadline.Stop()
	}
	for _, m := range g.members {
		m.timer.Stop()
	}
	for _, promise := range g.promised {
		promise.Stop()
	}
}

func (gs *groups) applyOffset(kind int8, id string, key *kbin.Reader, value []byte) bool {
	p, producer := part{key.CompactString(), key.Int32()}, int64(-1)
	var o *offset
	r := kbin.Reader{Src: value}
	if value != nil {
		o = new(offset)
	}
	if kind == pendingKey {
		producer = key.Int64()
		if o != nil {
			o.serial = r.Int64()
		}
	}
	if (kind != offsetKey && kind != pendingKey) || !key.Ok() || (o != nil && o.ReadFrom(r.Src) != nil) {
		return false
	}
	gs.ensure(id).set(producer, p, o)
	return true
}

func (gs *groups) ensure(id string) *group {
	if gs.byID[id] == nil {
		gs.byID[id] = &group{
			of: gs, id: id, state: empty, members: map[string]*member{}, instances: map[string]*member{},
			promised: map[string]*time.Timer{}, offsets: map[part]offset{}, pending: map[int64]map[part]offset{},
		}
	}
	return gs.byID[id]
}

func (g *group) key(kind byte) []byte { return kbin.AppendCompactString([]byte{kind}, g.id) }

// set changes a committed offset, or with a producer a pending one, in memory. Nil deletes it. It returns the entry that does the same.
func (g *group) set(producer int64, p part, o *offset) (e stream.Entry) {
	offsets := g.offsets
	e.Key = kbin.AppendInt32(kbin.AppendCompactString(g.key(offsetKey), p.Topic), p.Index)
	if producer >= 0 {
		e.Key[0] = pendingKey
		e.Key = kbin.AppendInt64(e.Key, producer)
		if g.pending[producer] == nil {
			g.pending[producer] = map[part]offset{}
		}
		offsets = g.pending[producer]
	}
	if o == nil {
		delete(offsets, p)
		if len(g.pending[producer]) == 0 {
			delete(g.pending, producer)
		}
		return e
	}
	if producer >= 0 {
		g.of.order++
		o.order = g.of.order
		if g.of.inTransaction[producer] == nil {
			g.of.inTransaction[producer] = map[*group]bool{}
		}
		g.of.inTransaction[producer][g], e.Value = true, kbin.AppendInt64(nil, o.serial)
	}
	offsets[p], e.Value = *o, o.AppendTo(e.Value)
	return e
}

// replace is set for a committed offset. The later write wins, so no pending one can take effect after it.
func (g *group) replace(entries []stream.Entry, p part, o *offset) []stream.Entry {
	for producer, offsets := range g.pending {
		if _, found := offsets[p]; found {
			entries = append(entries, g.set(producer, p, nil))
		}
	}
	return append(entries, g.set(-1, p, o))
}

// mark ends a producer's transaction. Each offset takes effect before it stops being pending, so a repeat finishes what a crash has cut short.
func (gs *groups) mark(q *question) {
	gs.marked[q.Producer] = marked{max(q.Serial, gs.marked[q.Producer].serial), time.Now()}
	var entries []stream.Entry
	for g := range gs.inTransaction[q.Producer] {
		for p, o := range g.pending[q.Producer] {
			if o.serial <= q.Serial {
				if q.Commit && o.serial == q.Serial {
					entries = append(entries, g.set(-1, p, &o))
					for other, offsets := range g.pending { // the later write wins here too
						if earlier, found := offsets[p]; found && earlier.order < o.order {
							entries = append(entries, g.set(other, p, nil))
						}
					}
				}
				entries = append(entries, g.set(q.Producer, p, nil))
			}
		}
		if g.pending[q.Producer] == nil {
			delete(gs.inTransaction[q.Producer], g)
		}
	}
	gs.write(entries...)
	if len(gs.inTransaction[q.Producer]) == 0 {
		delete(gs.inTransaction, q.Producer)
	}
}

func (g *group) store() {
	g.changed = time.Now()
	value := kmsg.GroupMetadataValue{
		Version: 4, ProtocolType: g.protocolType, Generation: g.generation, Protocol: &g.protocol, Leader: &g.leader, CurrentStateTimestamp: g.changed.UnixMilli(),
	}
	for _, m := range g.sorted() {
		subscription, _ := m.metadata(g.protocol)
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.id, InstanceID: m.instance, ClientID: m.clientID, ClientHost: m.host, Subscription: subscription, Assignment: m.assignment,
			RebalanceTimeoutMillis: int32(m.rebalance.Milliseconds()), SessionTimeoutMillis: int32(m.session.Milliseconds()),
		})
	}
	g.of.write(stream.Entry{Key: g.key(groupKey), Value: value.AppendTo(nil)})
}

func (g *group) restore(v *kmsg.GroupMetadataValue) {
	g.protocolType, g.generation, g.protocol, g.leader = v.ProtocolType, v.Generation, deref(v.Protocol), deref(v.Leader)
	g.changed = time.UnixMilli(v.CurrentStateTimestamp)
	for _, m := range v.Members {
		g.state = stable
		g.add(&member{
			id: m.MemberID, instance: m.InstanceID, clientID: m.ClientID, host: m.ClientHost, assignment: m.Assignment, synced: true,
			session: millis(m.SessionTimeoutMillis), rebalance: millis(m.RebalanceTimeoutMillis),
			protocols: []kmsg.JoinGroupRequestProtocol{{Name: g.protocol, Metadata: m.Subscription}},
		})
	}
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

// delete removes an empty group and its offsets.
func (g *group) delete() {
	var entries []stream.Entry
	for p := range g.offsets {
		entries = append(entries, g.set(-1, p, nil))
	}
	for producer, offsets := range g.pending {
		for p := range offsets {
			entries = append(entries, g.set(producer, p, nil))
		}
	}
	g.of.write(append(entries, stream.Entry{Key: g.key(groupKey)})...)
	g.dropConsumer()
	g.state = dead
	g.stopTimers()
	delete(g.of.byID, g.id)
}

// expire drops the offsets that an empty group has not touched for a week, and then the group.
func (gs *groups) expire(now time.Time) {
	maps.DeleteFunc(gs.marked, func(_ int64, m marked) bool { return now.Sub(m.at) > 2*requestTimeout })
	for _, g := range gs.byID {
		if g.state != empty || len(g.promised)+len(g.pending) > 0 {
			continue
		}
		unused := gs.idleFor(g, now) >= stateLife
		for p, o := range g.offsets {
			// Its age is taken in any case, so that its wait runs beside the group's.
			age := gs.ages.Of(o.CommitTimestamp, now)
			if unused && age >= stateLife {
				gs.write(g.set(-1, p, nil))
			}
		}
		if unused && len(g.offsets) == 0 {
			g.delete()
		}
	}
}

// dropDeletedTopics deletes the offsets that were committed for topics which no longer exist.
//
// This server's copy of the topics can lag, so it asks the store. An offset is committed only for a topic
// that exists, and a topic's ID is never used again. So a later read that lacks the ID proves the deletion.
func (gs *groups) dropDeletedTopics(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	gone := map[[16]byte]string{}
	gs.lock(func() {
		for _, g := range gs.byID {
			for p, o := range g.offsets {
				// A stream may be offered again, or by other servers, so its offsets last as long as the group.
				if gs.topics.byID(o.TopicID) == nil && !isOfferedID(o.TopicID) {
					gone[o.TopicID] = p.Topic
				}
			}
		}
	})
	var failure error
	for id, name := range gone {
		t, err := gs.topics.refresh(ctx, name)
		failure = cmp.Or(failure, err)
		if err != nil || (t != nil && t.ID == id) {
			delete(gone, id)
		}
	}
	if len(gone) == 0 {
		return failure
	}
	return cmp.Or(failure, gs.do(ctx, func() {
		var entries []stream.Entry
		for _, g := range gs.byID {
			for p, o := range g.offsets {
				if gone[o.TopicID] != "" {
					entries = append(entries, g.set(-1, p, nil))
				}
			}
		}
		gs.write(entries...)
	}))
}

// idleFor returns how long ago a group last changed. If this coordinator changed it, that is by the monotonic clock.
func (gs *groups) idleFor(g *group, now time.Time) time.Duration {
	if idle := now.Sub(g.changed); idle >= 0 {
		return idle
	}
	return gs.ages.Of(g.changed.UnixMilli(), now)
}
