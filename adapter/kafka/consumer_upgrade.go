package kafka

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/kafka/internal/consumers"
	"github.com/headwater-log/headwater/stream"
)

// A group has the consumer protocol from when the first member of that protocol joins. Its classic members stay, and
// others can come. It becomes classic again when a classic member joins it empty, or when only such members are left.
// Its offsets are untouched by either change.

// upgrade gives the group the consumer protocol, unless it has it. Its members keep their partitions.
func (g *group) upgrade() *refusal {
	if g.consumer != nil {
		return nil
	}
	members, no := g.carryOver()
	if no != nil {
		return no
	}
	epoch := g.generation
	if len(members) == 0 {
		epoch = 0
	}
	g.host(epoch, members)
	for _, m := range members {
		g.of.write(stream.Entry{Key: g.memberKey(m.ID), Value: m.Encode()})
	}
	g.of.write(g.epochEntry())
	g.dropClassic()
	return nil
}

// dropClassic ends the group's classic membership. Members that are waiting are told to join again.
func (g *group) dropClassic() {
	for _, m := range g.members {
		g.remove(m, rebalanceInProgress)
	}
	for _, promise := range g.promised {
		promise.Stop()
	}
	clear(g.promised)
	g.round++
	g.generation, g.state, g.protocol, g.leader, g.gathering = 0, empty, "", "", false
	g.of.write(stream.Entry{Key: g.key(groupKey)})
}

// carryOver returns the classic members as those of a group of the consumer protocol.
//
// A cooperative member may still be reading what it owned when it last joined, though its assignment lacks that.
// Those partitions count as being revoked. In a generation that has no assignment yet, it keeps them.
func (g *group) carryOver() ([]*consumers.Member, *refusal) {
	var members []*consumers.Member
	var owned []consumers.Owned
	taken := map[consumers.Partition]bool{}
	take := func(into consumers.Holding, name string, index int32) {
		p := consumers.ByName(name, index)
		if index < 0 || index >= MaxPartitions || taken[p] {
			return
		}
		taken[p] = true
		if t := g.of.topics.byName(name); t != nil { // or it is held by name alone, in case the topic appears
			p.ID = t.ID
		}
		into[p] = g.generation
	}
	olds := g.sorted()
	for _, old := range olds {
		profile, has, ok := classicProfile(old, g.protocolType)
		var assignment kmsg.ConsumerMemberAssignment
		ok = ok && (len(old.assignment) == 0 || assignment.ReadFrom(old.assignment) == nil)
		if !ok || (len(assignment.UserData) > 0 && !isStandardAssignor(g.protocol)) {
			return nil, refuse(groupNotFound, "this classic group can take the consumer protocol only once it is empty: its members are not consumers, or their assignor keeps data of its own")
		}
		var named []*topic
		for _, name := range profile.Names {
			named = append(named, g.of.topics.byName(name))
		}
		profile.Topics = g.of.topics.sized(named)
		m := &consumers.Member{ID: old.id, Profile: profile, Epoch: g.generation, Previous: g.generation, Assigned: consumers.Holding{}, Revoking: consumers.Holding{}}
		for _, t := range assignment.Topics {
			for _, index := range t.Partitions {
				take(m.Assigned, t.Topic, index)
			}
		}
		if !profile.Fits() || len(m.Assigned)+len(has) > consumers.MaxPartitions {
			return nil, beatRefusal(groupTooLarge)
		}
		members, owned = append(members, m), append(owned, has)
	}
	for i, m := range members {
		into := m.Revoking
		if len(olds[i].assignment) == 0 {
			into = m.Assigned
		}
		for p := range owned[i] {
			take(into, p.Name, p.Index)
		}
	}
	return members, nil
}

// isStandardAssignor reports whether a classic assignor is one of Kafka's own, whose members need nothing but their partitions.
func isStandardAssignor(name string) bool {
	return slices.Contains([]string{"range", "roundrobin", "sticky", "cooperative-sticky"}, name)
}

// classicProfile returns a classic member's, with its topics yet to be resolved, and what it says that it owns. ok is false unless it is a consumer.
func classicProfile(m *member, protocolType string) (p consumers.Profile, owned consumers.Owned, ok bool) {
	var subscription kmsg.ConsumerMemberMetadata
	if protocolType != consumerType || len(m.protocols) == 0 || subscription.ReadFrom(m.protocols[0].Metadata) != nil {
		return p, nil, false
	}
	p = consumers.Profile{
		Instance: deref(m.instance), Rack: deref(subscription.Rack), ClientID: m.clientID, Host: m.host,
		Rebalance: max(m.rebalance, time.Second), Classic: &consumers.Classic{Session: m.session},
	}
	p.Names = slices.Compact(slices.Sorted(slices.Values(subscription.Topics)))
	for _, protocol := range m.protocols {
		p.Classic.Protocols = append(p.Classic.Protocols, consumers.Protocol{Name: protocol.Name, Metadata: bytes.Clone(protocol.Metadata)})
	}
	owned = consumers.Owned{}
	for _, t := range subscription.OwnedPartitions {
		for _, index := range t.Partitions {
			owned[consumers.ByName(t.Topic, index)] = true
		}
	}
	return p, owned, true
}

// downgrade makes the group classic again, with the members that it has. They then rebalance, to choose a leader and an assignor.
func (g *group) downgrade() {
	members := g.consumer.Members()
	g.generation, g.state = 0, empty
	for _, m := range members {
		old := &member{
			id: m.ID, instance: nilIfEmpty(m.Instance), clientID: m.ClientID, host: m.Host,
			session: m.Classic.Session, rebalance: m.Rebalance, assignment: classicAssignment(m), synced: true,
		}
		for _, p := range m.Classic.Protocols {
			old.protocols = append(old.protocols, kmsg.JoinGroupRequestProtocol{Name: p.Name, Metadata: p.Metadata})
		}
		g.add(old)
		g.generation, g.state, g.leader = m.Epoch, stable, m.ID
	}
	g.protocol = g.vote()
	g.store()
	g.dropConsumer()
	if len(members) > 0 {
		g.rebalance()
	}
}

// classicAssignment encodes what a classic member may read. Every version has the same fields, so it takes the one that all clients know.
func classicAssignment(m *consumers.Member) []byte {
	var assignment kmsg.ConsumerMemberAssignment
	for _, t := range m.Assigned.List() {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Name, Partitions: t.Indexes})
	}
	return assignment.AppendTo(nil)
}

// classicJoin is a JoinGroup, as a group of the consumer protocol takes it.
type classicJoin struct {
	profile consumers.Profile
	owned   consumers.Owned
	code    int16
}

// readClassicJoin returns nil unless the request's group has the consumer protocol.
func (c *call) readClassicJoin(gs *groups, m *member, req *kmsg.JoinGroupRequest) *classicJoin {
	if _, isConsumer := gs.subscription(req.Group, m.id); !isConsumer {
		return nil
	}
	profile, owned, ok := classicProfile(m, req.ProtocolType)
	if !ok {
		return &classicJoin{code: inconsistentProtocol}
	}
	topics, no := c.resolve(profile.Subscription, m.id == "")
	code, _ := no.fields()
	profile.Topics = topics
	return &classicJoin{profile, owned, code}
}

// joinAsClassic answers a JoinGroup to a group of the consumer protocol at once, unless the group is empty and so becomes classic.
func (g *group) joinAsClassic(m *member, req *kmsg.JoinGroupRequest, j *classicJoin) {
	fresh, promised := m.id == "", g.redeem(m)
	switch {
	case g.consumer.Len() == 0 && fresh:
		g.downgrade()
		g.join(m, req)
		return
	case g.consumer.Len() == 0, !fresh && !promised && m.instance == nil && !g.consumer.Has(m.id):
		m.refuseWaiting(unknownMember) // by which a member that was removed learns that its partitions are lost
		return
	case fresh && len(g.promised) >= maxMembers:
		m.refuseWaiting(groupTooLarge)
		return
	case j == nil: // the group has been upgraded since the request was read
		m.refuseWaiting(rebalanceInProgress)
		return
	case j.code != 0:
		m.refuseWaiting(j.code)
		return
	case fresh:
		m.id = cmp.Or(deref(m.instance), m.clientID) + "-" + rand.Text()
	}
	if fresh && m.instance == nil && req.Version >= 4 {
		g.promise(m)
		return
	}
	generation, code := g.consumer.Join(m.id, fresh, j.profile, j.owned, time.Now())
	g.save()
	if code != 0 {
		m.id = req.MemberID
		m.refuseWaiting(code)
		return
	}
	m.joining <- kmsg.JoinGroupResponse{Generation: generation, ProtocolType: new(consumerType), Protocol: &m.protocols[0].Name, MemberID: m.id}
}

// syncAsClassic answers a SyncGroup to a group of the consumer protocol.
func (g *group) syncAsClassic(req *kmsg.SyncGroupRequest) kmsg.SyncGroupResponse {
	if req.ProtocolType != nil && *req.ProtocolType != consumerType {
		return kmsg.SyncGroupResponse{ErrorCode: inconsistentProtocol}
	}
	m, code := g.consumer.Sync(req.MemberID, deref(req.InstanceID), req.Generation, req.Protocol, time.Now())
	g.save()
	if code != 0 {
		return kmsg.SyncGroupResponse{ErrorCode: code}
	}
	return kmsg.SyncGroupResponse{ProtocolType: new(consumerType), Protocol: cmp.Or(req.Protocol, &m.Classic.Protocols[0].Name), MemberAssignment: classicAssignment(m)}
}

// heartbeatAsClassic answers a Heartbeat to a group that had the consumer protocol a moment ago.
func (c *call) heartbeatAsClassic(gs *groups, req *kmsg.HeartbeatRequest) (code int16) {
	subscription, _ := gs.subscription(req.Group, req.MemberID)
	topics, no := c.resolve(subscription, false)
	if no != nil {
		return no.code
	}
	err := gs.do(c.ctx, func() {
		g := gs.byID[req.Group]
		if g == nil || g.consumer == nil {
			code = rebalanceInProgress
			return
		}
		code = g.consumer.ClassicHeartbeat(req.MemberID, deref(req.InstanceID), req.Generation, subscription, topics, time.Now())
		g.save()
		if code == 0 && g.consumer.AllClassic(maxGroupBytes) {
			g.downgrade()
			code = rebalanceInProgress
		}
	})
	return cmp.Or(coordinatorCode(err), code)
}
