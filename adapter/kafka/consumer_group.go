package kafka

import (
	"cmp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/headwater-log/headwater/adapter/kafka/internal/consumers"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// consumerFormat is the first format with groups of the consumer protocol. An earlier server cannot read their keys.
const consumerFormat = 2

// The keys of such a group. While it has the first, its groupKey does not count. While it lacks it, its members do not.
// So one entry changes a group's protocol, however many are needed to prepare for that or to clear up after it.
const (
	consumerKey = 'c' // its value is a version, the group's epoch and when that last changed
	memberKey   = 'm' // then a member's ID
)

// consumerType is the protocol type of every consumer, and the type of a group of the consumer protocol.
const consumerType = "consumer"

// consumerGroup is the membership of a group of the consumer protocol (KIP-848). Its [group] keeps
// the offsets, has no members of its own, and is in state stable or empty by whether this has any.
type consumerGroup struct {
	*consumers.Group
	// timer calls Expire at due.
	timer *time.Timer
	due   time.Time
}

// settleConsumerTiming fills in the defaults, and checks the result.
func (o *Options) settleConsumerTiming() error {
	o.ConsumerSessionTimeout = cmp.Or(o.ConsumerSessionTimeout, 45*time.Second)
	if o.ConsumerSessionTimeout < time.Second || o.ConsumerSessionTimeout > maxSession {
		return outcome.New(outcome.Invalid, "a consumer's session timeout is from 1s to %v, not %v", maxSession, o.ConsumerSessionTimeout)
	}
	o.ConsumerHeartbeatInterval = cmp.Or(o.ConsumerHeartbeatInterval, min(5*time.Second, o.ConsumerSessionTimeout/3))
	if o.ConsumerHeartbeatInterval < time.Millisecond || o.ConsumerHeartbeatInterval >= o.ConsumerSessionTimeout {
		return outcome.New(outcome.Invalid, "a consumer's heartbeat interval is from 1ms to below its session timeout of %v, not %v", o.ConsumerSessionTimeout, o.ConsumerHeartbeatInterval)
	}
	return nil
}

// shownAs returns a group's state and type.
func (g *group) shownAs() (state, kind string) {
	if g.consumer != nil {
		return g.consumer.State(), consumerType
	}
	return g.state, "classic"
}

// host makes the group one of the consumer protocol, in memory.
func (g *group) host(epoch int32, members []*consumers.Member) {
	timing := consumers.Timing{Interval: g.of.opts.ConsumerHeartbeatInterval, Session: g.of.opts.ConsumerSessionTimeout}
	g.consumer, g.protocolType = &consumerGroup{Group: consumers.Restore(timing, epoch, members, time.Now())}, consumerType
}

// save follows each step of a group of the consumer protocol. It stores what has changed, and sets the timer.
func (g *group) save() {
	cg := g.consumer
	changes := cg.Changes()
	var entries []stream.Entry
	for _, id := range changes.Removed {
		entries = append(entries, stream.Entry{Key: g.memberKey(id)})
	}
	for _, m := range changes.Members {
		entries = append(entries, stream.Entry{Key: g.memberKey(m.ID), Value: m.Encode()})
	}
	if changes.Epoch != 0 {
		entries = append(entries, g.epochEntry())
	}
	g.of.write(entries...)

	g.state = stable
	if cg.Len() == 0 {
		g.state = empty
	}
	if due := cg.Due(); !due.Equal(cg.due) {
		cg.stopTimer()
		cg.due = due
		cg.timer = g.of.after(time.Until(due), func() {
			if g.consumer == cg && cg.due.Equal(due) {
				cg.due = time.Time{}
				cg.Expire(time.Now())
				g.save()
			}
		})
	}
}

// stopTimer may be called on nil.
func (cg *consumerGroup) stopTimer() {
	if cg != nil && cg.timer != nil {
		cg.timer.Stop()
	}
}

func (g *group) memberKey(id string) []byte { return kbin.AppendCompactString(g.key(memberKey), id) }

// epochEntry marks the group as changed now, and returns its record.
func (g *group) epochEntry() stream.Entry {
	g.changed = time.Now()
	epoch, _ := g.consumer.Epochs()
	return stream.Entry{Key: g.key(consumerKey), Value: kbin.AppendInt64(kbin.AppendInt32(kbin.AppendInt16(nil, 0), epoch), g.changed.UnixMilli())}
}

// dropConsumer deletes the group's records of the consumer protocol, if it has any.
func (g *group) dropConsumer() {
	if g.consumer == nil {
		return
	}
	entries := []stream.Entry{{Key: g.key(consumerKey)}}
	for _, m := range g.consumer.Members() {
		entries = append(entries, stream.Entry{Key: g.memberKey(m.ID)})
	}
	g.of.write(entries...)
	g.consumer.stopTimer()
	g.consumer = nil
}

// storedConsumers gathers the records of the consumer protocol by group, while a table is read.
type storedConsumers map[string]*storedConsumer

type storedConsumer struct {
	// epoch is 0 if the group has no record.
	epoch   int32
	changed time.Time
	members map[string]*consumers.Member
}

// apply takes in an entry, of whose key the kind and the group have been read. It reports whether that is well formed.
func (all storedConsumers) apply(kind int8, id string, key *kbin.Reader, value []byte) bool {
	if all[id] == nil {
		all[id] = &storedConsumer{members: map[string]*consumers.Member{}}
	}
	stored := all[id]
	if kind == memberKey {
		member := key.CompactString()
		if value == nil {
			delete(stored.members, member)
			return key.Ok()
		}
		stored.members[member] = consumers.Decode(member, value)
		return key.Ok() && stored.members[member] != nil
	}
	r := kbin.Reader{Src: value}
	version := r.Int16()
	stored.epoch, stored.changed = r.Int32(), time.UnixMilli(r.Int64())
	return key.Ok() && (value == nil || (version == 0 && r.Ok() && len(r.Src) == 0))
}

// restore brings the groups back, after the classic ones. It finishes any change of protocol that a crash has cut short.
func (all storedConsumers) restore(gs *groups) {
	for id, stored := range all {
		var members []*consumers.Member
		for _, m := range stored.members {
			members = append(members, m)
		}
		if stored.epoch == 0 {
			for _, m := range members {
				gs.write(stream.Entry{Key: (&group{id: id}).memberKey(m.ID)})
			}
			continue
		}
		g := gs.ensure(id)
		if !g.changed.IsZero() {
			g.dropClassic()
		}
		g.changed = stored.changed
		g.host(stored.epoch, members)
		g.save()
	}
}

// mayCommitAsConsumer is mayCommit for a member of a group of the consumer protocol.
func (g *group) mayCommitAsConsumer(id, instance string, epoch int32, to commit) int16 {
	// Only a classic member's ID begins with its instance. Told that it is unknown, it would join again and take the instance back.
	if strings.HasPrefix(id, instance+"-") && g.consumer.Replaced(id, instance) {
		return fencedInstance
	}
	var partitions []consumers.Partition
	for p, o := range to.offsets {
		partitions = append(partitions, consumers.Partition{Topic: consumers.Topic{Name: p.Topic, ID: o.TopicID}, Index: p.Index})
	}
	code := g.consumer.MayCommit(id, epoch, to.transactional || to.knowsEpochs, partitions)
	if code == consumers.StaleEpoch && to.transactional { // which producers do not know
		return illegalGeneration
	}
	return code
}

// mayFetch returns why the group's offsets are refused to a request, which need not name a member. g may be nil.
func (g *group) mayFetch(id string, epoch int32) int16 {
	if g == nil || g.consumer == nil || (id == "" && epoch < 0) {
		return 0
	}
	return g.consumer.MayFetch(id, epoch)
}

// subscribed returns the topics that the members name, or that their patterns match.
func (cg *consumerGroup) subscribed() map[string]bool {
	topics := map[string]bool{}
	for _, m := range cg.Members() {
		for _, name := range m.Names {
			topics[name] = true
		}
		for _, t := range m.Topics {
			topics[t.Name] = true
		}
	}
	return topics
}
