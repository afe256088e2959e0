package consumers

import (
	"cmp"
	"time"
)

// maxReminders is for how many heartbeats a member's next step waits for it to confirm the last. One whose topic has been deleted may never.
const maxReminders = 3

// Beat is a ConsumerGroupHeartbeat. Whatever is nil or empty has not changed.
type Beat struct {
	ID                       string
	Epoch                    int32
	Instance, Rack, Assignor string
	ClientID, Host           string
	Rebalance                time.Duration
	Names                    []string
	Pattern                  *string
	Owned                    Owned
	// Topics is what the subscription Resolved comes to.
	Resolved Subscription
	Topics   []Sized
}

// Subscription returns what the heartbeat makes of a member's.
func (b *Beat) Subscription(old Subscription) Subscription {
	if b.Epoch == Joining {
		old = Subscription{}
	}
	if b.Names != nil {
		old.Names = b.Names
	}
	if b.Pattern != nil {
		old.Pattern = *b.Pattern
	}
	return old
}

func (b *Beat) profile(p Profile) Profile {
	if b.Epoch == Joining {
		p = Profile{Instance: b.Instance}
	}
	p.Rack, p.Assignor, p.Rebalance = cmp.Or(b.Rack, p.Rack), cmp.Or(b.Assignor, p.Assignor), cmp.Or(b.Rebalance, p.Rebalance)
	p.ClientID, p.Host, p.Subscription = b.ClientID, b.Host, b.Subscription(p.Subscription)
	if p.equal(b.Resolved) { // or another request has changed it meanwhile, and the next heartbeat resolves that
		p.Topics = b.Topics
	}
	return p
}

// Answer is that to a heartbeat.
type Answer struct {
	Epoch int32
	// Interval is never shortened to hurry a rebalance, because librdkafka also takes it for the timeout of a heartbeat.
	Interval time.Duration
	// Assignment counts only if Assigns is set.
	Assigns    bool
	Assignment []Listed
}

// Heartbeat takes one in. If it is refused, nothing changes.
func (g *Group) Heartbeat(b *Beat, now time.Time) (Answer, int16) {
	if b.Epoch < 0 {
		return Answer{Epoch: b.Epoch}, g.depart(b, now)
	}
	m, code := g.sender(b)
	if code != 0 {
		return Answer{}, code
	}
	var p Profile
	if m != nil {
		p = m.Profile
	}
	p = b.profile(p)
	if !g.admits(&p, m) {
		return Answer{}, TooLarge
	}
	if b.Epoch == Joining {
		m = g.enter(b.ID, p, m, now)
	} else {
		g.update(m, p, now)
	}
	g.assignIfDue(now)
	// librdkafka says nothing of an answer that it has missed, so an assignment is repeated until it is confirmed.
	// Nothing is taken back meanwhile: a client that never got a partition would not acknowledge its loss.
	reminds := !m.confirmed && b.Owned == nil
	moved := (!reminds || m.reminders >= maxReminders) && g.reconcile(m, b.Owned, now)
	if moved {
		m.confirmed, m.reminders = false, 0
	} else if reminds {
		m.reminders++
	}
	if b.Owned != nil {
		m.confirmed = len(b.Owned) == len(m.Assigned) && b.Owned.count(m.Assigned) == len(m.Assigned)
	}
	if g.changed[m.ID] {
		m.Previous = b.Epoch
	}
	g.hear(m, now)

	a := Answer{Epoch: m.Epoch, Interval: g.timing.Interval}
	// A client sends every field when it joins, and after any error, when it may have missed an answer.
	whole := b.Rebalance != 0 && (b.Names != nil || b.Pattern != nil) && b.Owned != nil
	if moved || reminds || whole {
		a.Assigns, a.Assignment = true, m.Assigned.List()
	}
	return a, 0
}

// sender returns the member that has sent a heartbeat. For one that joins, it returns the member whose place it takes, if any.
func (g *Group) sender(b *Beat) (*Member, int16) {
	if b.Epoch == Joining {
		m, holder := g.members[b.ID], g.instances[b.Instance]
		switch {
		case m != nil && m.Instance != b.Instance:
			return nil, FencedInstance
		case m != nil || holder == nil:
			return m, 0
		case holder.Epoch != Away && holder.Classic == nil: // a classic static member stops without saying so
			return nil, UnreleasedInstance
		}
		return holder, 0
	}
	m, code := g.find(b.ID, b.Instance)
	if code != 0 {
		return nil, code
	}
	if m.Classic != nil {
		return nil, UnknownMember
	}
	missedAnswer := b.Epoch == m.Previous && b.Epoch < m.Epoch && b.Owned != nil && b.Owned.count(m.Assigned) == len(b.Owned)
	if b.Epoch != m.Epoch && !missedAnswer {
		return nil, FencedEpoch
	}
	return m, 0
}

// depart removes a member, or keeps a static one's partitions for a session.
func (g *Group) depart(b *Beat, now time.Time) int16 {
	m, code := g.find(b.ID, b.Instance)
	switch {
	case code != 0:
		return code
	case b.Epoch == Leaving:
		g.remove(m)
		g.epoch++
	case m.Instance == "" || m.Classic != nil:
		return InvalidRequest
	default:
		g.acknowledge(m, Owned{})
		m.Epoch, m.Previous = Away, Away
		g.changed[m.ID] = true
		delete(g.unheard, m)
		g.hear(m, now)
	}
	return 0
}

// Remove takes a member out at once. An administrator may name a static one by its instance alone.
func (g *Group) Remove(id, instance string) int16 {
	if m := g.instances[instance]; m != nil && id == "" {
		id = m.ID
	}
	return g.depart(&Beat{ID: id, Instance: instance, Epoch: Leaving}, time.Time{})
}
