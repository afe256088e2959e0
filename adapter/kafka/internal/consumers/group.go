// Package consumers decides who reads which partition, in a group of Kafka's consumer protocol (KIP-848).
// It does no I/O, and is told the time.
//
// Each change of members, subscriptions or topics raises the group's epoch. An assignor then computes a
// target for every member, and the assignment epoch catches up. Each member moves to its target by
// itself, one heartbeat at a time, so the others never stop reading:
//
//	          its target lacks some            it says that it         the last of its target
//	          of its partitions                no longer has them      has been released
//	settled ─────────────────────→ revoking ─────────────────→ waiting ─────────────────────→ settled
//	                               (old epoch)                 (new epoch)
//
// No partition has two owners, because of these rules:
//
//  1. A partition is given only if it is in no member's Assigned or Revoking. That goes by the topic's
//     name, because a client may go on reading a topic that has been deleted and created again.
//  2. It leaves those only when its member reports that it does not have it, leaves, or is removed.
//  3. The caller stores each step's [Changes] in order, and sends no answer before they are durable.
//
// Targets are not stored, and no rule depends on them. [Restore] computes them again from what the members have.
package consumers

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// The limits on a group. A member's size is that of its subscription, and of the names of the topics that it comes to.
const (
	MaxMembers, MaxGroupBytes     = 10_000, 32 << 20
	MaxMemberBytes, MaxPartitions = 1 << 20, 250_000
)

// A heartbeat has one of these in place of an epoch to join, to leave, or to leave and keep a static member's partitions.
const Joining, Leaving, Away = 0, -1, -2

// Kafka's error codes.
const (
	IllegalGeneration    int16 = 22
	InconsistentProtocol int16 = 23
	UnknownMember        int16 = 25
	RebalanceInProgress  int16 = 27
	UnsupportedVersion   int16 = 35
	InvalidRequest       int16 = 42
	TooLarge             int16 = 81
	FencedInstance       int16 = 82
	FencedEpoch          int16 = 110
	UnreleasedInstance   int16 = 111
	StaleEpoch           int16 = 113
)

// The states of a group, by Kafka's names.
const Empty, Assigning, Reconciling, Stable = "Empty", "Assigning", "Reconciling", "Stable"

// Timing is how often members send heartbeats, and how long one may be silent.
type Timing struct{ Interval, Session time.Duration }

// Group is the state of one group. It is not safe for concurrent use.
type Group struct {
	timing Timing
	// assignmentEpoch is the epoch for which the targets were computed, so it is at most epoch.
	epoch, assignmentEpoch int32

	members, instances map[string]*Member
	// held has every member's Assigned and Revoking, by name.
	held map[Partition]bool
	// size is the sum of the members' sizes, and classic how many speak the classic protocol.
	size, classic int

	// A member learns of a change of topics at its own heartbeat. So that the first does not get all of a new
	// topic, the next assignment waits for those in unheard, until heardBy.
	unheard map[*Member]bool
	heardBy time.Time
	// restUntil keeps a large group from spending its coordinator's time on assignments.
	restUntil time.Time
	// due is at or before every member's deadline.
	due time.Time

	// changed has the IDs of the members that are not as stored, and storedEpoch is the epoch that is.
	changed     map[string]bool
	storedEpoch int32
}

// Restore returns the group that has some members, who hold no partition in common. Their timeouts start afresh.
// If they already have what they should, the epoch stays. A new group is one of epoch 0 with no members.
func Restore(timing Timing, epoch int32, members []*Member, now time.Time) *Group {
	g := &Group{
		timing: timing, epoch: max(epoch, 1), storedEpoch: epoch,
		members: map[string]*Member{}, instances: map[string]*Member{}, held: map[Partition]bool{}, unheard: map[*Member]bool{}, changed: map[string]bool{},
	}
	for _, m := range members {
		m.target = m.Assigned
		g.epoch = max(g.epoch, m.Epoch)
		g.add(m)
		if len(m.Revoking) > 0 {
			m.revokeBy = now.Add(m.Rebalance)
		}
		g.hear(m, now)
	}
	g.assign(now)
	for _, m := range members {
		if !maps.EqualFunc(m.target, m.Assigned, func(int32, int32) bool { return true }) {
			g.epoch++
			break
		}
	}
	g.assignmentEpoch = g.epoch
	return g
}

// Epochs returns the group's epoch, and the one for which the targets were computed.
func (g *Group) Epochs() (group, assignment int32) { return g.epoch, g.assignmentEpoch }

// Len returns the number of members.
func (g *Group) Len() int { return len(g.members) }

// Has reports whether there is such a member.
func (g *Group) Has(id string) bool { return g.members[id] != nil }

// Replaced reports whether an instance belongs to another member than the one named.
func (g *Group) Replaced(id, instance string) bool {
	_, code := g.find(id, instance)
	return code == FencedInstance
}

// Members returns the members in the order of their IDs.
func (g *Group) Members() []*Member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *Member) int { return cmp.Compare(a.ID, b.ID) })
}

// Subscription returns a member's, which is empty if there is no such member.
func (g *Group) Subscription(id string) Subscription {
	if m := g.members[id]; m != nil {
		return m.Subscription
	}
	return Subscription{}
}

// State returns one of the four.
func (g *Group) State() string {
	if len(g.members) == 0 {
		return Empty
	}
	if g.assignmentEpoch < g.epoch {
		return Assigning
	}
	for _, m := range g.members {
		if !g.settled(m) {
			return Reconciling
		}
	}
	return Stable
}

func (g *Group) settled(m *Member) bool {
	return m.Epoch == g.assignmentEpoch && len(m.Revoking) == 0 && len(m.Assigned) == len(m.target)
}

// Changes is what must be stored, in this order. A member's removal comes before anything that it has made possible.
type Changes struct {
	Removed []string
	Members []*Member
	// Epoch is 0 if it has not changed.
	Epoch int32
}

// Changes returns what has changed since it was last called.
func (g *Group) Changes() (c Changes) {
	for _, id := range slices.Sorted(maps.Keys(g.changed)) {
		if m := g.members[id]; m != nil {
			c.Members = append(c.Members, m)
		} else {
			c.Removed = append(c.Removed, id)
		}
	}
	clear(g.changed)
	if g.epoch != g.storedEpoch {
		c.Epoch, g.storedEpoch = g.epoch, g.epoch
	}
	return c
}

// Due returns when to call Expire, or the zero time.
func (g *Group) Due() time.Time { return g.due }

// Expire removes the members that have gone silent, or have held a rebalance up for too long.
func (g *Group) Expire(now time.Time) {
	g.due = time.Time{}
	for _, m := range g.members {
		if now.Before(m.deadline()) {
			g.due = earlier(g.due, m.deadline())
		} else {
			g.remove(m)
			g.epoch++
		}
	}
}

// hear renews a member's session, and takes note of its other deadlines.
func (g *Group) hear(m *Member, now time.Time) {
	m.expires = now.Add(g.timing.Session)
	if m.Classic != nil {
		m.expires = now.Add(m.Classic.Session)
	}
	g.due = earlier(g.due, m.deadline())
}

func (g *Group) add(m *Member) {
	g.members[m.ID] = m
	if m.Instance != "" {
		g.instances[m.Instance] = m
	}
	g.count(&m.Profile, 1)
	for _, h := range []Holding{m.Assigned, m.Revoking} {
		for p := range h {
			g.held[ByName(p.Name, p.Index)] = true
		}
	}
}

func (g *Group) remove(m *Member) {
	delete(g.members, m.ID)
	delete(g.instances, m.Instance)
	delete(g.unheard, m)
	g.count(&m.Profile, -1)
	g.release(m.Assigned)
	g.release(m.Revoking)
	g.changed[m.ID] = true
}

func (g *Group) count(p *Profile, sign int) {
	g.size += sign * p.size()
	if p.Classic != nil {
		g.classic += sign
	}
}

func (g *Group) release(h Holding) {
	for p := range h {
		delete(g.held, ByName(p.Name, p.Index))
	}
}

// find returns a member, or why a request that names it is refused. The request need not name a static member's instance.
func (g *Group) find(id, instance string) (*Member, int16) {
	m := g.members[id]
	if instance != "" {
		m = g.instances[instance]
	}
	if m == nil {
		return nil, UnknownMember
	}
	if m.ID != id {
		return nil, FencedInstance
	}
	return m, 0
}

// admits reports whether the group has room for a profile, in the place of old if that is set.
func (g *Group) admits(p *Profile, old *Member) bool {
	if old == nil {
		return p.Fits() && len(g.members) < MaxMembers && g.size+p.size() <= MaxGroupBytes
	}
	return p.Fits() && g.size+p.size()-old.size() <= MaxGroupBytes
}

// enter adds a member. If old is set, the member takes over its place and its partitions, and has nothing left to give up.
func (g *Group) enter(id string, p Profile, old *Member, now time.Time) *Member {
	m := &Member{ID: id, Profile: p, Assigned: Holding{}}
	if old == nil {
		g.epoch++
		clear(g.unheard)
	} else {
		g.remove(old)
		m.Profile, m.Assigned, m.target = old.Profile, old.Assigned, old.target
	}
	g.add(m)
	g.update(m, p, now)
	g.changed[id] = true
	return m
}

// update gives a member a profile, and raises the epoch if that could change the targets.
func (g *Group) update(m *Member, p Profile, now time.Time) {
	switch {
	case !p.equal(m.Subscription) || p.Assignor != m.Assignor:
		g.epoch++
		g.changed[m.ID] = true
	case !slices.Equal(p.Topics, m.Topics):
		if g.assignmentEpoch == g.epoch {
			g.epoch++
			g.awaitOthers(now)
		}
		g.changed[m.ID] = true
	case p.Rack != m.Rack || p.ClientID != m.ClientID || p.Host != m.Host || p.Rebalance != m.Rebalance || p.Classic != m.Classic:
		g.changed[m.ID] = true
	}
	delete(g.unheard, m)
	g.count(&m.Profile, -1)
	m.Profile = p
	g.count(&m.Profile, 1)
}

func (g *Group) awaitOthers(now time.Time) {
	g.heardBy = now.Add(g.timing.Interval * 3 / 2)
	for _, m := range g.members {
		if m.Epoch != Away {
			g.unheard[m] = true
		}
	}
}

// assignIfDue brings the targets up to the group's epoch, unless that is to wait.
func (g *Group) assignIfDue(now time.Time) {
	waits := now.Before(g.restUntil) || (len(g.unheard) > 0 && now.Before(g.heardBy))
	if g.assignmentEpoch < g.epoch && !waits {
		g.assign(now)
	}
}

func (g *Group) assign(now time.Time) {
	members := g.Members()
	work := assignors[g.Assignor()](members)
	g.assignmentEpoch = g.epoch
	clear(g.unheard)
	// The rest is some ten times what the work takes.
	const smallWork, restPerUnit = 2000, 10 * time.Microsecond
	if work > smallWork {
		g.restUntil = now.Add(time.Duration(work) * restPerUnit)
	}
}

// Assignor returns the one that most members prefer. A tie goes to the uniform one.
func (g *Group) Assignor() string {
	votes := map[string]int{}
	for _, m := range g.members {
		votes[m.Assignor]++
	}
	if votes[Range] > votes[Uniform] {
		return Range
	}
	return Uniform
}

// reconcile takes a member as far towards its target as it can go, and reports whether its Assigned has changed.
func (g *Group) reconcile(m *Member, owned Owned, now time.Time) (moved bool) {
	if g.settled(m) || !g.acknowledge(m, owned) {
		return false
	}
	for p, since := range m.Assigned {
		if !m.target.has(p) {
			if m.Revoking == nil {
				m.Revoking = Holding{}
			}
			m.Revoking[p], moved = since, true
			delete(m.Assigned, p)
		}
	}
	if moved {
		m.revokeBy = now.Add(m.Rebalance)
		g.changed[m.ID] = true
	}
	// A member that never heard of those partitions has nothing to do, and would send no acknowledgement later.
	if !g.acknowledge(m, owned) {
		return moved
	}
	for p := range m.target {
		if g.canGive(m, p) {
			m.Assigned[p], moved = g.assignmentEpoch, true
			g.held[ByName(p.Name, p.Index)] = true
		}
	}
	if moved || m.Epoch != g.assignmentEpoch {
		m.Epoch = g.assignmentEpoch
		g.changed[m.ID] = true
	}
	return moved
}

// canGive is for a partition of the member's target, which may be older than its topics.
func (g *Group) canGive(m *Member, p Partition) bool {
	return !g.held[ByName(p.Name, p.Index)] && m.reads(p.Topic)
}

// acknowledge releases what a member was to give up, if it says that it has none of it. It reports whether nothing is left.
func (g *Group) acknowledge(m *Member, owned Owned) bool {
	if len(m.Revoking) > 0 && owned != nil && owned.count(m.Revoking) == 0 {
		g.release(m.Revoking)
		m.Revoking, m.revokeBy = nil, time.Time{}
		g.changed[m.ID] = true
	}
	return len(m.Revoking) == 0
}

// MayCommit returns why a member may not commit offsets for some partitions, or 0. An earlier epoch
// will do for partitions that the member has had ever since, so a rebalance of others fails no commit.
// knowsEpochs is whether the request's version can carry a member epoch.
func (g *Group) MayCommit(id string, epoch int32, knowsEpochs bool, partitions []Partition) int16 {
	m := g.members[id]
	switch {
	case m == nil:
		return UnknownMember
	case m.Classic == nil && !knowsEpochs:
		return UnsupportedVersion
	case m.Epoch == Away:
		return StaleEpoch
	case m.Classic != nil || epoch >= m.Epoch:
		return g.MayFetch(id, epoch)
	}
	for _, p := range partitions {
		if since := cmp.Or(m.Assigned[p], m.Revoking[p]); since == 0 || epoch < since {
			return StaleEpoch
		}
	}
	return 0
}

// MayFetch returns why a member may not fetch the group's offsets, or 0.
func (g *Group) MayFetch(id string, epoch int32) int16 {
	switch m := g.members[id]; {
	case m == nil:
		return UnknownMember
	case m.Epoch == epoch:
		return 0
	case m.Classic != nil:
		return IllegalGeneration
	}
	return StaleEpoch
}
