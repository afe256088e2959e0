package consumers

import (
	"slices"
	"time"
)

// A member of the classic protocol takes the same steps as any other, by other requests. Its generation is its epoch.
// A Heartbeat tells it to rejoin when it has a step to take, its JoinGroup reports what it has and takes the step,
// and its SyncGroup fetches the result. None of them waits for another member, and no member is the leader.

// Join takes in a JoinGroup. fresh is whether the ID has just been made, as it is for a static member that has restarted.
func (g *Group) Join(id string, fresh bool, p Profile, owned Owned, now time.Time) (generation int32, code int16) {
	m := g.members[id]
	if fresh {
		m = g.instances[p.Instance]
	} else if p.Instance != "" {
		m, code = g.find(id, p.Instance)
	}
	switch {
	case code != 0:
		return 0, code
	case m != nil && !fresh && m.Classic == nil:
		return 0, UnknownMember
	case !g.sharesProtocol(p.Classic, m):
		return 0, InconsistentProtocol
	case !g.admits(&p, m):
		return 0, TooLarge
	case m == nil || fresh:
		m = g.enter(id, p, m, now)
	default:
		p.Instance = m.Instance
		g.update(m, p, now)
	}
	g.assignIfDue(now)
	g.reconcile(m, owned, now)
	m.stepBy = now.Add(m.Rebalance)
	g.hear(m, now)
	return m.Epoch, 0
}

// sharesProtocol reports whether the classic members would still have a protocol in common, so that the group can become classic again.
func (g *Group) sharesProtocol(c *Classic, old *Member) bool {
	return slices.ContainsFunc(c.Protocols, func(p Protocol) bool {
		for _, other := range g.members {
			if other != old && other.Classic != nil && !other.Classic.has(p.Name) {
				return false
			}
		}
		return true
	})
}

func (c *Classic) has(protocol string) bool {
	return slices.ContainsFunc(c.Protocols, func(p Protocol) bool { return p.Name == protocol })
}

func (g *Group) findClassic(id, instance string, generation int32) (*Member, int16) {
	m, code := g.find(id, instance)
	switch {
	case code != 0:
		return nil, code
	case m.Classic == nil:
		return nil, UnknownMember
	case m.Epoch != generation:
		return nil, IllegalGeneration
	}
	return m, 0
}

// Sync takes in a SyncGroup, which may name a protocol. The answer is the member's Assigned.
func (g *Group) Sync(id, instance string, generation int32, protocol *string, now time.Time) (*Member, int16) {
	m, code := g.findClassic(id, instance, generation)
	if code != 0 {
		return nil, code
	}
	if protocol != nil && !m.Classic.has(*protocol) {
		return nil, InconsistentProtocol
	}
	m.stepBy = time.Time{}
	g.hear(m, now)
	return m, 0
}

// ClassicHeartbeat takes in a Heartbeat. topics is what the subscription resolved comes to.
func (g *Group) ClassicHeartbeat(id, instance string, generation int32, resolved Subscription, topics []Sized, now time.Time) int16 {
	m, code := g.findClassic(id, instance, generation)
	if code != 0 {
		return code
	}
	p := m.Profile
	p.Topics = topics
	if p.equal(resolved) && g.admits(&p, m) {
		g.update(m, p, now)
	}
	g.assignIfDue(now)
	if g.hasStep(m) {
		code = RebalanceInProgress
		m.stepBy = earlier(m.stepBy, now.Add(m.Rebalance))
	}
	g.hear(m, now)
	return code
}

// hasStep reports whether a member would get further by rejoining. One that is waiting
// for partitions rejoins only once it can have them all, because it may stop reading to do so.
func (g *Group) hasStep(m *Member) bool {
	if m.Epoch != g.assignmentEpoch || len(m.Revoking) > 0 {
		return true
	}
	for p := range m.target {
		if !m.Assigned.has(p) && !g.canGive(m, p) {
			return false
		}
	}
	return !g.settled(m)
}

// AllClassic reports whether the group could be a classic one as it stands: it has only classic members,
// they are all in one generation, each has fetched its assignment, and their size is within a limit.
func (g *Group) AllClassic(maxBytes int) bool {
	if g.classic < len(g.members) || g.size > maxBytes || g.State() != Stable {
		return false
	}
	for _, m := range g.members {
		if !m.stepBy.IsZero() {
			return false
		}
	}
	return true
}
