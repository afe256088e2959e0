package kafka

import (
	"cmp"
	"crypto/rand"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/kafka/internal/consumers"
	"github.com/headwater-log/headwater/outcome"
)

const unsupportedAssignor int16 = 112

// consumerGroupHeartbeat waits for the store even if nothing has changed. A coordinator that
// has been replaced must not tell a member to carry on, because its successor would time that member out.
func (c *call) consumerGroupHeartbeat(req *kmsg.ConsumerGroupHeartbeatRequest, res *kmsg.ConsumerGroupHeartbeatResponse) {
	b, no := c.readBeat(req)
	var answer consumers.Answer
	if no == nil {
		answer, no = c.beat(req.Group, b)
	}
	if no != nil {
		res.ErrorCode, res.ErrorMessage = c.refused(no)
		return
	}
	res.MemberID, res.MemberEpoch, res.HeartbeatIntervalMillis = &b.ID, answer.Epoch, int32(answer.Interval.Milliseconds())
	if answer.Assigns {
		res.Assignment = new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
		for _, t := range answer.Assignment {
			res.Assignment.Topics = append(res.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.ID, Partitions: t.Indexes})
		}
	}
}

func checkBeat(req *kmsg.ConsumerGroupHeartbeatRequest) *refusal {
	blank := func(text *string) bool { return text != nil && strings.TrimSpace(*text) == "" }
	joins := req.MemberEpoch == consumers.Joining
	switch {
	case blank(&req.Group) || blank(req.InstanceID) || blank(req.RackID):
		return refuse(invalidRequest, "a group, an instance or a rack cannot be empty")
	case blank(&req.MemberID) && (req.Version > 0 || !joins):
		return refuse(invalidRequest, "the member's ID is missing")
	case max(len(req.MemberID), len(deref(req.InstanceID)), len(deref(req.RackID))) > maxIDBytes:
		return refuse(invalidRequest, "the ID of a member, an instance or a rack has at most %d bytes", maxIDBytes)
	case req.MemberEpoch < consumers.Away || req.RebalanceTimeoutMillis < -1:
		return refuse(invalidRequest, "the member's epoch or rebalance timeout is out of range")
	case joins && (req.RebalanceTimeoutMillis == -1 || (req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil)):
		return refuse(invalidRequest, "a member that joins must give its rebalance timeout and its subscription")
	case joins && (req.Topics == nil || len(req.Topics) > 0):
		return refuse(invalidRequest, "a member that joins must give an empty list of partitions")
	case req.ServerAssignor != nil && !consumers.IsAssignor(*req.ServerAssignor):
		return refuse(unsupportedAssignor, "the assignors are %s and %s, and not %.100q", consumers.Uniform, consumers.Range, *req.ServerAssignor)
	case !(&consumers.Profile{Subscription: consumers.Subscription{Names: req.SubscribedTopicNames}}).Fits():
		return beatRefusal(groupTooLarge)
	}
	return nil
}

// readBeat checks a request, and returns it with its topics yet to be resolved.
func (c *call) readBeat(req *kmsg.ConsumerGroupHeartbeatRequest) (*consumers.Beat, *refusal) {
	if no := checkBeat(req); no != nil {
		return nil, no
	}
	b := &consumers.Beat{
		ID: req.MemberID, Epoch: req.MemberEpoch, Instance: deref(req.InstanceID), Rack: deref(req.RackID), Assignor: deref(req.ServerAssignor),
		ClientID: c.clientID[:min(len(c.clientID), maxIDBytes)], Names: req.SubscribedTopicNames, Pattern: req.SubscribedTopicRegex,
	}
	host, _, _ := net.SplitHostPort(c.net.RemoteAddr().String()) // empty if it has none
	b.Host = "/" + host
	if strings.TrimSpace(b.ID) == "" {
		b.ID = rand.Text()
	}
	if req.RebalanceTimeoutMillis >= 0 {
		b.Rebalance = max(millis(req.RebalanceTimeoutMillis), time.Second)
	}
	slices.Sort(b.Names)
	b.Names = slices.Compact(b.Names)
	if req.Topics != nil {
		b.Owned = consumers.Owned{}
	}
	for _, t := range req.Topics {
		if len(b.Owned)+len(t.Partitions) > consumers.MaxPartitions {
			return nil, refuse(invalidRequest, "a member has at most %d partitions", consumers.MaxPartitions)
		}
		for _, index := range t.Partitions {
			b.Owned[consumers.ByID(t.TopicID, index)] = true
		}
	}
	return b, nil
}

func (c *call) beat(id string, b *consumers.Beat) (answer consumers.Answer, no *refusal) {
	gs, code := c.groupsOf(id)
	if code != 0 {
		return answer, beatRefusal(code)
	}
	joins := b.Epoch == consumers.Joining
	if b.Epoch >= 0 {
		old, _ := gs.subscription(id, b.ID)
		b.Resolved = b.Subscription(old)
		b.Topics, no = c.resolve(b.Resolved, joins)
	}
	if no == nil && joins {
		no = c.prepareToJoin(b)
	}
	if no != nil {
		return answer, no
	}
	err := gs.do(c.ctx, func() {
		g := gs.byID[id]
		if joins {
			g = gs.ensure(id)
			no = g.upgrade()
		}
		switch {
		case no != nil:
		case g == nil:
			no = refuse(groupNotFound, "there is no such group")
		case g.consumer == nil: // it has become classic since the member was removed, and the member may join again
			no = beatRefusal(unknownMember)
		default:
			answer, code = g.consumer.Heartbeat(b, time.Now())
			no = beatRefusal(code)
			g.save()
		}
	})
	return answer, cmp.Or(beatRefusal(coordinatorCode(err)), no)
}

// subscription returns a member's, and whether its group is of the consumer protocol.
func (gs *groups) subscription(group, member string) (s consumers.Subscription, isConsumer bool) {
	gs.lock(func() {
		if g := gs.byID[group]; g != nil && g.consumer != nil {
			s, isConsumer = g.consumer.Subscription(member), true
		}
	})
	return s, isConsumer
}

// prepareToJoin raises the cluster's format, unless the member could join no group.
func (c *call) prepareToJoin(b *consumers.Beat) *refusal {
	if !(&consumers.Profile{Subscription: b.Resolved, Topics: b.Topics}).Fits() {
		return beatRefusal(groupTooLarge)
	}
	err := c.node.Raise(c.ctx, consumerFormat)
	if outcome.ClassOf(err) == outcome.Unsupported {
		c.rec.Log().Warn("a Kafka client was refused the consumer protocol", "error", err)
		return refuse(unsupportedVersion, "the consumer protocol is served once every server of the cluster has been upgraded")
	}
	return beatRefusal(coordinatorCode(err))
}

// beatRefusal returns a code with its explanation, or nil for 0.
func beatRefusal(code int16) *refusal {
	switch code {
	case 0:
		return nil
	case unknownMember:
		return refuse(code, "the group has no such member")
	case fencedInstance:
		return refuse(code, "the instance and the member do not belong together")
	case consumers.UnreleasedInstance:
		return refuse(code, "another member has this instance ID, until it leaves or its session ends")
	case consumers.FencedEpoch:
		return refuse(code, "that is not the member's epoch, so it must give up its partitions and join again")
	case invalidRequest:
		return refuse(code, "only a static member can leave for a while")
	case invalidGroupID:
		return refuse(code, "a group's ID has at most %d bytes", maxIDBytes)
	case groupTooLarge:
		return refuse(code, "a group has at most %d members and %d MiB of subscriptions, and a member's has at most %d MiB and %d partitions",
			consumers.MaxMembers, consumers.MaxGroupBytes>>20, consumers.MaxMemberBytes>>20, consumers.MaxPartitions)
	}
	return refuse(code, "this server cannot coordinate the group now")
}

func (c *call) consumerGroupDescribe(req *kmsg.ConsumerGroupDescribeRequest, res *kmsg.ConsumerGroupDescribeResponse) {
	for _, id := range distinct(req.Groups) {
		out := kmsg.NewConsumerGroupDescribeResponseGroup()
		out.Group = id
		out.ErrorCode = c.withGroup(id, func(_ *groups, g *group) int16 {
			if id == "" {
				return invalidGroupID
			}
			if g == nil || g.consumer == nil { // a client then tries DescribeGroups
				out.ErrorMessage = new("there is no such group of the consumer protocol")
				return groupNotFound
			}
			out.State, out.AssignorName = g.consumer.State(), g.consumer.Assignor()
			out.Epoch, out.AssignmentEpoch = g.consumer.Epochs()
			for _, m := range g.consumer.Members() {
				out.Members = append(out.Members, describeMember(m))
			}
			return 0
		})
		if req.IncludeAuthorizedOperations {
			out.AuthorizedOperations = c.authorized(groupOperations, access.Group, id)
		}
		res.Groups = append(res.Groups, out)
	}
}

func describeMember(m *consumers.Member) kmsg.ConsumerGroupDescribeResponseGroupMember {
	held := consumers.Holding{}
	maps.Copy(held, m.Assigned)
	maps.Copy(held, m.Revoking)
	out := kmsg.ConsumerGroupDescribeResponseGroupMember{
		MemberID: m.ID, InstanceID: nilIfEmpty(m.Instance), RackID: nilIfEmpty(m.Rack), MemberEpoch: m.Epoch, ClientID: m.ClientID, ClientHost: m.Host,
		SubscribedTopics: m.Names, SubscribedTopicRegex: new(m.Pattern), Assignment: describeHolding(held), TargetAssignment: describeHolding(m.Target()),
	}
	if m.Classic == nil {
		out.MemberType = 1
	}
	return out
}

func describeHolding(h consumers.Holding) (out kmsg.Assignment) {
	for _, t := range h.List() {
		out.TopicPartitions = append(out.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: t.ID, Topic: t.Name, Partitions: t.Indexes})
	}
	return out
}

func nilIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
