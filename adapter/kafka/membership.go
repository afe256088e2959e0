package kafka

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/internal/cluster"
	"github.com/headwater-log/headwater/adapter/kafka/internal/consumers"
	"github.com/headwater-log/headwater/outcome"
)

// loadWait is how long a request waits for a coordinator that is opening.
const loadWait = 5 * time.Second

// coordinator returns a shard's, or an error code.
func coordinator[T cluster.Resource](ctx context.Context, owned *cluster.Owned[T], prefix string, shard int) (T, int16) {
	ctx, cancel := context.WithTimeout(ctx, loadWait)
	defer cancel()
	found, _, err := owned.Get(ctx, shardName(prefix, shard))
	if ctx.Err() != nil && outcome.ClassOf(err) == outcome.Timeout {
		return found, coordinatorLoading
	}
	return found, coordinatorCode(err)
}

func (c *call) groupsOf(id string) (*groups, int16) {
	if len(id) > maxIDBytes {
		return nil, invalidGroupID
	}
	return coordinator(c.ctx, c.groups, groupsPrefix, shardOf(id))
}

// withGroup runs step on a group's coordinator, and returns its code once what it saw is durable. The group is nil if there is none.
func (c *call) withGroup(id string, step func(*groups, *group) int16) int16 {
	gs, code := c.groupsOf(id)
	if code == 0 {
		err := gs.do(c.ctx, func() { code = step(gs, gs.byID[id]) })
		code = cmp.Or(coordinatorCode(err), code)
	}
	return c.note(code)
}

// awaited begins a request whose answer may take a whole rebalance, and returns that once it is durable.
// It refuses a user who has lost the right meanwhile. prepare runs first, without the lock.
func awaited[T any](c *call, id string, prepare func(*groups), begin func(*groups, chan T)) (res T, code int16) {
	gs, code := c.groupsOf(id)
	if id == "" || code != 0 {
		return res, cmp.Or(code, invalidGroupID)
	}
	prepare(gs)
	answer := make(chan T, 1)
	gs.lock(func() { begin(gs, answer) })
	select {
	case res = <-answer:
	case <-gs.ctx.Done():
	case <-c.gone:
		return res, notCoordinator
	}
	ctx, cancel := context.WithTimeout(c.Server.ctx, requestTimeout)
	defer cancel()
	code = coordinatorCode(gs.do(ctx, func() {}))
	return res, cmp.Or(c.lacks(access.Read, access.Group, id), code)
}

func (c *call) joinGroup(req *kmsg.JoinGroupRequest, res *kmsg.JoinGroupResponse) {
	host, _, _ := net.SplitHostPort(c.net.RemoteAddr().String()) // empty if it has none
	m := &member{
		id: req.MemberID, instance: req.InstanceID, clientID: c.clientID[:min(len(c.clientID), maxIDBytes)], host: "/" + host,
		protocols: req.Protocols, session: millis(req.SessionTimeoutMillis), rebalance: millis(req.RebalanceTimeoutMillis),
	}
	if req.Version == 0 {
		m.rebalance = m.session
	}
	var asClassic *classicJoin
	read := func(gs *groups) { asClassic = c.readClassicJoin(gs, m, req) }
	answer, code := awaited(c, req.Group, read, func(gs *groups, answer chan kmsg.JoinGroupResponse) {
		const maxProtocols = 64
		m.joining = answer
		switch {
		case m.session < minSession || m.session > maxSession:
			m.refuseWaiting(invalidSessionTimeout)
		case len(m.protocols) > maxProtocols || max(len(deref(m.instance)), len(req.ProtocolType)) > maxIDBytes:
			m.refuseWaiting(invalidRequest)
		case gs.byID[req.Group] == nil && m.id != "":
			m.refuseWaiting(unknownMember)
		case gs.ensure(req.Group).consumer != nil:
			gs.byID[req.Group].joinAsClassic(m, req, asClassic)
		default:
			gs.ensure(req.Group).join(m, req)
		}
	})
	if code != 0 {
		answer = kmsg.JoinGroupResponse{ErrorCode: code, MemberID: req.MemberID, Generation: -1}
	}
	*res = answer
	res.Version = req.Version
	c.note(res.ErrorCode)
}

func (c *call) syncGroup(req *kmsg.SyncGroupRequest, res *kmsg.SyncGroupResponse) {
	answer, code := awaited(c, req.Group, func(*groups) {}, func(gs *groups, answer chan kmsg.SyncGroupResponse) { gs.byID[req.Group].sync(req, answer) })
	if code != 0 {
		answer = kmsg.SyncGroupResponse{ErrorCode: code}
	}
	*res = answer
	res.Version = req.Version
	c.note(res.ErrorCode)
}

// heartbeat does not wait for the store: whatever its answer makes a member do, that does.
func (c *call) heartbeat(req *kmsg.HeartbeatRequest, res *kmsg.HeartbeatResponse) {
	gs, code := c.groupsOf(req.Group)
	var isConsumer bool
	if code == 0 {
		gs.lock(func() {
			g := gs.byID[req.Group]
			isConsumer = g != nil && g.consumer != nil
			_, code = g.current(req.MemberID, req.InstanceID, req.Generation)
			if code == 0 && g.state == preparing {
				code = rebalanceInProgress
			}
		})
		code = cmp.Or(coordinatorCode(gs.Err()), code)
	}
	if isConsumer {
		code = c.heartbeatAsClassic(gs, req)
	}
	res.ErrorCode = c.note(code)
}

func (c *call) leaveGroup(req *kmsg.LeaveGroupRequest, res *kmsg.LeaveGroupResponse) {
	res.ErrorCode = c.withGroup(req.Group, func(_ *groups, g *group) int16 {
		if req.Version < 3 {
			return g.leave(req.MemberID, nil)
		}
		for _, m := range req.Members {
			res.Members = append(res.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: c.note(g.leave(m.MemberID, m.InstanceID))})
		}
		return 0
	})
}

// distinct drops repeats, so that a small request cannot ask for a huge answer.
func distinct(ids []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		repeated := seen[id]
		seen[id] = true
		return repeated
	})
}

func (c *call) describeGroups(req *kmsg.DescribeGroupsRequest, res *kmsg.DescribeGroupsResponse) {
	for _, id := range distinct(req.Groups) {
		out := kmsg.NewDescribeGroupsResponseGroup()
		out.Group, out.State = id, dead
		if req.IncludeAuthorizedOperations {
			out.AuthorizedOperations = c.authorized(groupOperations, access.Group, id)
		}
		var exists bool
		out.ErrorCode = c.withGroup(id, func(_ *groups, g *group) int16 {
			exists = g != nil
			if g == nil || g.consumer != nil { // which ConsumerGroupDescribe shows
				return 0
			}
			out.State, out.ProtocolType = g.state, g.protocolType
			if g.state == stable {
				out.Protocol = g.protocol
			}
			for _, m := range g.sorted() {
				member := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.id, InstanceID: m.instance, ClientID: m.clientID, ClientHost: m.host}
				if g.state == stable {
					member.ProtocolMetadata, _ = m.metadata(g.protocol)
					member.MemberAssignment = m.assignment
				}
				out.Members = append(out.Members, member)
			}
			return 0
		})
		if !exists && out.ErrorCode == 0 {
			cursors, err := c.allCursors()
			out.ErrorCode = c.note(coordinatorCode(err))
			if cursors[id] != nil {
				out.State, out.ProtocolType = empty, "consumer"
			}
		}
		if out.State == dead && out.ErrorCode == 0 && req.Version >= 6 {
			out.ErrorCode, out.ErrorMessage = c.refused(refuse(groupNotFound, "there is no such classic group"))
		}
		res.Groups = append(res.Groups, out)
	}
}

func (c *call) listGroups(req *kmsg.ListGroupsRequest, res *kmsg.ListGroupsResponse) {
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(f string) bool { return strings.EqualFold(f, value) })
	}
	states := map[string]bool{}
	for _, state := range []string{empty, preparing, completing, stable, consumers.Assigning, consumers.Reconciling} {
		states[state] = passes(req.StatesFilter, state)
	}
	types := map[string]bool{"classic": passes(req.TypesFilter, "classic"), consumerType: passes(req.TypesFilter, consumerType)}
	cursors, err := c.allCursors()
	res.ErrorCode = c.note(coordinatorCode(err))
	for shard := range shards {
		gs, code := coordinator(c.ctx, c.groups, groupsPrefix, shard)
		if code == 0 {
			gs.lock(func() {
				for name := range cursors {
					if states[empty] && types["classic"] && shardOf(name) == shard && gs.byID[name] == nil {
						res.Groups = append(res.Groups, kmsg.ListGroupsResponseGroup{Group: name, ProtocolType: "consumer", GroupState: empty, GroupType: "classic"})
					}
				}
				for _, g := range gs.byID {
					if state, kind := g.shownAs(); states[state] && types[kind] {
						res.Groups = append(res.Groups, kmsg.ListGroupsResponseGroup{Group: g.id, ProtocolType: g.protocolType, GroupState: state, GroupType: kind})
					}
				}
			})
		}
		if code != notCoordinator && (code != 0 || gs.Err() != nil) {
			res.ErrorCode = c.note(cmp.Or(code, coordinatorNotAvailable))
		}
	}
}

func (c *call) deleteGroups(req *kmsg.DeleteGroupsRequest, res *kmsg.DeleteGroupsResponse) {
	for _, id := range distinct(req.Groups) {
		res.Groups = append(res.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: c.withGroup(id, func(_ *groups, g *group) int16 {
			if g == nil {
				return groupNotFound
			}
			if g.state != empty {
				return nonEmptyGroup
			}
			g.delete()
			return 0
		})})
	}
}
