package kafka

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The states of a classic group, by the names that DescribeGroups gives them.
const (
	empty      = "Empty"
	preparing  = "PreparingRebalance"
	completing = "CompletingRebalance"
	stable     = "Stable"
	dead       = "Dead"
)

const (
	minSession, maxSession = 6 * time.Second, 30 * time.Minute
	// A group's members and their subscriptions must fit in one entry, with their assignments.
	maxMembers, maxGroupBytes = 10_000, 8 << 20
)

// group is a consumer group in Kafka's classic protocol. Its coordinator's lock guards it.
//
//	Empty → PreparingRebalance (all join) → CompletingRebalance (the leader assigns) → Stable
//
// It is stored when it becomes Stable or Empty, so after a failover its members go on in that generation.
type group struct {
	of                             *groups
	id, state                      string
	generation                     int32
	protocolType, protocol, leader string
	// changed is when it last became Empty or Stable.
	changed time.Time

	members   map[string]*member
	instances map[string]*member
	// promised are the IDs given to clients that are to join with them. A rebalance waits for those too.
	promised map[string]*time.Timer
	// deadline ends a rebalance's wait for joins, or for syncs. round tells a timer that is out of date.
	deadline *time.Timer
	round    int
	joined   int
	// gathering is set while a first rebalance waits for more members, though all that it knows of have joined.
	gathering bool

	// consumer is set while the group has the consumer protocol instead.
	consumer *consumerGroup

	offsets map[part]offset
	// pending has the offsets of open transactions, by producer.
	pending map[int64]map[part]offset
}

type member struct {
	id, clientID, host string
	instance           *string
	session, rebalance time.Duration
	protocols          []kmsg.JoinGroupRequestProtocol
	assignment         []byte
	order              int
	synced             bool

	// joining and syncing are set while a request of its waits, which keeps it alive.
	joining chan kmsg.JoinGroupResponse
	syncing chan kmsg.SyncGroupResponse
	expires time.Time
	timer   *time.Timer
}

func (m *member) metadata(protocol string) ([]byte, bool) {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return nil, false
}

func (m *member) size() int {
	size := 2*len(m.id) + len(m.clientID) + 64
	for _, p := range m.protocols {
		size += len(p.Name) + len(p.Metadata)
	}
	return size
}

// refuseWaiting answers the member's waiting requests.
func (m *member) refuseWaiting(code int16) {
	if m.joining != nil {
		m.joining <- kmsg.JoinGroupResponse{ErrorCode: code, MemberID: m.id, Generation: -1}
	}
	if m.syncing != nil {
		m.syncing <- kmsg.SyncGroupResponse{ErrorCode: code}
	}
	m.joining, m.syncing = nil, nil
}

// sorted returns the members in the order in which they came.
func (g *group) sorted() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return cmp.Compare(a.order, b.order) })
}

// check returns a member, or why a request that names it is refused.
func (g *group) check(id string, instance *string) (*member, int16) {
	if g == nil || (instance != nil && g.instances[*instance] == nil) {
		return nil, unknownMember
	}
	if instance != nil && g.instances[*instance].id != id {
		return nil, fencedInstance
	}
	if g.members[id] == nil {
		return nil, unknownMember
	}
	return g.members[id], 0
}

// current is check for a request of some generation, which is also a sign of life.
func (g *group) current(id string, instance *string, generation int32) (*member, int16) {
	m, code := g.check(id, instance)
	if m == nil {
		return nil, code
	}
	if generation != g.generation {
		return nil, illegalGeneration
	}
	m.expires = time.Now().Add(m.session)
	return m, 0
}

func (g *group) add(m *member) {
	g.joined++
	m.order, g.members[m.id] = g.joined, m
	if m.instance != nil {
		g.instances[*m.instance] = m
	}
	m.expires = time.Now().Add(m.session)
	m.timer = g.of.after(m.session, func() {
		if m.joining != nil || m.syncing != nil {
			m.expires = time.Now().Add(m.session)
		}
		if left := time.Until(m.expires); g.members[m.id] == m && left > 0 {
			m.timer.Reset(left)
		} else if g.members[m.id] == m {
			g.remove(m, unknownMember)
			g.rebalance()
		}
	})
}

func (g *group) remove(m *member, code int16) {
	m.refuseWaiting(code)
	m.timer.Stop()
	delete(g.members, m.id)
	if m.instance != nil {
		delete(g.instances, *m.instance)
	}
}

// admits returns why a member cannot join with its protocols, in the place of old if that is set.
func (g *group) admits(m, old *member, protocolType string) int16 {
	common, size := m.protocols, m.size()
	for _, other := range g.members {
		if other != old {
			size += other.size()
			common = slices.DeleteFunc(slices.Clone(common), func(p kmsg.JoinGroupRequestProtocol) bool {
				_, has := other.metadata(p.Name)
				return !has
			})
		}
	}
	if protocolType == "" || len(common) == 0 || (len(g.members) > 0 && protocolType != g.protocolType) {
		return inconsistentProtocol
	}
	if size > maxGroupBytes || (old == nil && len(g.members)+len(g.promised) > maxMembers) {
		return groupTooLarge
	}
	return 0
}

// vote returns the protocol that all members have, and that most prefer.
func (g *group) vote() (winner string) {
	support, votes, members := map[string]int{}, map[string]int{}, g.sorted()
	for _, m := range members {
		seen := map[string]bool{}
		for _, p := range m.protocols {
			if !seen[p.Name] {
				seen[p.Name] = true
				support[p.Name]++
			}
		}
	}
	for _, m := range members {
		if i := slices.IndexFunc(m.protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return support[p.Name] == len(members) }); i >= 0 {
			votes[m.protocols[i].Name]++
			if votes[m.protocols[i].Name] > votes[winner] || len(votes) == 1 {
				winner = m.protocols[i].Name
			}
		}
	}
	return winner
}

// join takes in a JoinGroup, for which m has been made. The answer comes on m.joining, at once or when the rebalance ends.
func (g *group) join(m *member, req *kmsg.JoinGroupRequest) {
	var old *member
	var code int16
	if m.id != "" && !g.redeem(m) {
		old, code = g.check(m.id, m.instance)
	} else if m.instance != nil {
		old = g.instances[*m.instance]
	}
	code = cmp.Or(code, g.admits(m, old, req.ProtocolType))
	if code != 0 {
		m.refuseWaiting(code)
		g.completeIfAllJoined()
		return
	}
	known := m.id != ""
	if !known {
		m.id = cmp.Or(deref(m.instance), m.clientID) + "-" + rand.Text()
	}
	if !known && m.instance == nil && req.Version >= 4 {
		g.promise(m)
		return
	}
	g.protocolType = req.ProtocolType
	if old == nil {
		g.add(m)
		g.rebalance()
		return
	}
	leads, same := g.leader == old.id, slices.EqualFunc(m.protocols, old.protocols, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	code = rebalanceInProgress
	if !known {
		code = fencedInstance
	}
	m.instance, m.assignment, m.synced = old.instance, old.assignment, old.synced
	g.remove(old, code)
	g.add(m)
	m.order = old.order
	if leads {
		g.leader = m.id
	}
	switch {
	case !known && g.state == stable && g.vote() == g.protocol: // a static member that has restarted keeps its assignment
		g.store()
		answer := g.answer(m)
		answer.SkipAssignment = leads
		if leads && req.Version < 9 { // it must not take itself for the leader, and assign
			answer.LeaderID, answer.Members = old.id, nil
		}
		m.joining <- answer
	case known && same && (g.state == completing || (g.state == stable && !leads)):
		m.joining <- g.answer(m)
	default:
		g.rebalance()
		return
	}
	m.joining = nil
}

func deref(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

// promise gives a client its ID before it joins, so that one that gives up and tries again leaves no member behind.
func (g *group) promise(m *member) {
	id := m.id
	g.promised[id] = g.of.after(m.session, func() {
		delete(g.promised, id)
		g.completeIfAllJoined()
	})
	m.refuseWaiting(memberIDRequired)
}

// redeem reports whether a member joins with an ID that was promised, which it then no longer is.
func (g *group) redeem(m *member) bool {
	promise := g.promised[m.id]
	if promise == nil || m.instance != nil {
		return false
	}
	promise.Stop()
	delete(g.promised, m.id)
	return true
}

func (g *group) answer(m *member) kmsg.JoinGroupResponse {
	res := kmsg.JoinGroupResponse{Generation: g.generation, ProtocolType: new(g.protocolType), Protocol: new(g.protocol), LeaderID: g.leader, MemberID: m.id}
	if m.id == g.leader {
		for _, other := range g.sorted() {
			metadata, _ := other.metadata(g.protocol)
			res.Members = append(res.Members, kmsg.JoinGroupResponseMember{MemberID: other.id, InstanceID: other.instance, ProtocolMetadata: metadata})
		}
	}
	return res
}

// await runs step if the present phase of a rebalance lasts for the longest that a member allows.
func (g *group) await(step func()) {
	g.setDeadline(max(g.rebalanceTimeout(), time.Second), step)
}

func (g *group) rebalanceTimeout() (longest time.Duration) {
	for _, m := range g.members {
		longest = max(longest, m.rebalance)
	}
	return longest
}

// gather holds a first rebalance back until a whole delay has brought no new member, or the
// rebalance timeout is used up. Members that start together then share one generation.
func (g *group) gather(left time.Duration) {
	wait, joined := min(g.of.opts.InitialRebalanceDelay, left), g.joined
	g.setDeadline(wait, func() {
		g.gathering = g.joined > joined && left > wait
		if g.gathering {
			g.gather(left - wait)
		} else {
			g.complete()
		}
	})
}

// setDeadline runs step after some time, in place of the last one that was set.
func (g *group) setDeadline(wait time.Duration, step func()) {
	g.round++
	if g.deadline != nil {
		g.deadline.Stop()
	}
	round := g.round
	g.deadline = g.of.after(wait, func() {
		if round == g.round {
			step()
		}
	})
}

// rebalance begins one unless one is being prepared.
func (g *group) rebalance() {
	if g.state != preparing {
		for _, m := range g.members {
			if m.syncing != nil {
				m.syncing <- kmsg.SyncGroupResponse{ErrorCode: rebalanceInProgress}
				m.syncing, m.expires = nil, time.Now().Add(m.session)
			}
		}
		g.gathering = g.state == empty && g.of.opts.InitialRebalanceDelay > 0
		g.state = preparing
		if g.gathering {
			g.gather(g.rebalanceTimeout())
		} else {
			g.await(g.complete)
		}
	}
	g.completeIfAllJoined()
}

func (g *group) completeIfAllJoined() {
	for _, m := range g.members {
		if m.joining == nil {
			return
		}
	}
	if g.state == preparing && len(g.promised) == 0 && !g.gathering {
		g.complete()
	}
}

// complete begins the next generation, with those that have joined. Static members stay until their sessions end.
func (g *group) complete() {
	var leader *member
	for _, m := range g.sorted() {
		if m.joining == nil && m.instance == nil {
			g.remove(m, unknownMember)
		} else if m.joining != nil && (leader == nil || m.id == g.leader) {
			leader = m
		}
	}
	if len(g.members) == 0 {
		g.generation, g.round, g.state, g.protocol, g.leader = g.generation+1, g.round+1, empty, "", ""
		g.store()
		return
	}
	if leader == nil {
		g.await(g.complete)
		return
	}
	g.generation, g.state, g.protocol, g.leader = g.generation+1, completing, g.vote(), leader.id
	for _, m := range g.members {
		m.assignment, m.synced = nil, m.joining == nil
		if m.joining != nil {
			m.joining <- g.answer(m)
			m.joining, m.expires = nil, time.Now().Add(m.session)
		}
	}
	g.await(func() {
		before := len(g.members)
		for _, m := range g.members {
			if !m.synced {
				g.remove(m, unknownMember)
			}
		}
		if len(g.members) < before {
			g.rebalance()
		}
	})
}

// sync takes in a SyncGroup. The answer comes at once, or when the leader has assigned.
func (g *group) sync(req *kmsg.SyncGroupRequest, answer chan kmsg.SyncGroupResponse) {
	if g != nil && g.consumer != nil {
		answer <- g.syncAsClassic(req)
		return
	}
	m, code := g.current(req.MemberID, req.InstanceID, req.Generation)
	if m != nil && (*cmp.Or(req.ProtocolType, &g.protocolType) != g.protocolType || *cmp.Or(req.Protocol, &g.protocol) != g.protocol) {
		code = inconsistentProtocol
	} else if m != nil && g.state == preparing {
		code = rebalanceInProgress
	}
	if code != 0 {
		answer <- kmsg.SyncGroupResponse{ErrorCode: code}
		return
	}
	m.refuseWaiting(rebalanceInProgress)
	m.syncing, m.synced = answer, true
	if g.state == completing && m.id == g.leader {
		for _, a := range req.GroupAssignment {
			if to := g.members[a.MemberID]; to != nil {
				to.assignment = a.MemberAssignment
			}
		}
		g.state = stable
		g.store()
	}
	for _, m := range g.members {
		if g.state == stable && m.syncing != nil {
			m.syncing <- kmsg.SyncGroupResponse{ProtocolType: new(g.protocolType), Protocol: new(g.protocol), MemberAssignment: m.assignment}
			m.syncing, m.expires = nil, time.Now().Add(m.session)
		}
	}
}

// leave removes a member, which an administrator may name by its instance alone.
func (g *group) leave(id string, instance *string) int16 {
	if g != nil && g.consumer != nil {
		defer g.save()
		return g.consumer.Remove(id, deref(instance))
	}
	if g != nil && g.promised[id] != nil {
		g.promised[id].Stop()
		delete(g.promised, id)
		g.completeIfAllJoined()
		return 0
	}
	if g != nil && id == "" && instance != nil && g.instances[*instance] != nil {
		id = g.instances[*instance].id
	}
	m, code := g.check(id, instance)
	if m != nil {
		g.remove(m, unknownMember)
		g.rebalance()
	}
	return code
}
