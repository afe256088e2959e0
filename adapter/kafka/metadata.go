package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/internal/cluster"
)

func (c *call) metadata(req *kmsg.MetadataRequest, res *kmsg.MetadataResponse) {
	view := c.node.View()
	for _, m := range view.Members {
		res.Brokers = append(res.Brokers, kmsg.MetadataResponseBroker{NodeID: m.ID, Host: m.Host, Port: m.Port})
	}
	res.ClusterID, res.ControllerID = &view.Cluster, view.Owner(controllerKey).ID
	all := req.Topics == nil || (req.Version == 0 && len(req.Topics) == 0)
	// An offered topic may have gained a partition, and the client will not ask again for minutes.
	if all || slices.ContainsFunc(req.Topics, func(r kmsg.MetadataRequestTopic) bool {
		return c.topics.offers.found.Load().names[deref(r.Topic)] != nil
	}) {
		_ = c.topics.offers.refresh(c.ctx) // the streams that were last found will do
	}
	if all {
		for _, t := range c.topics.shown() {
			if no := c.topics.clash(t.name); no != nil {
				res.Topics = append(res.Topics, c.topicError(&t.name, t.ID, no.code))
			} else if t.Ready > 0 {
				res.Topics = append(res.Topics, describeTopic(view, t))
			}
		}
	}
	seen := map[*topic]bool{} // a topic's answer is far larger than its name
	for _, r := range req.Topics {
		t, code := c.topics.byID(r.TopicID), unknownTopicID
		if r.Topic != nil && (*r.Topic != "" || r.TopicID == [16]byte{}) {
			var no *refusal
			t, no = c.lookUp(c.ctx, *r.Topic, false)
			if t == nil && no.code == unknownTopic && !c.opts.NoAutoCreate && (req.AllowAutoTopicCreation || req.Version < 4) {
				t, no = c.autoCreate(*r.Topic)
			}
			code, _ = no.fields()
		}
		if t == nil {
			res.Topics = append(res.Topics, c.topicError(r.Topic, r.TopicID, code))
		} else if !seen[t] {
			seen[t], res.Topics = true, append(res.Topics, describeTopic(view, t))
		}
	}
	if req.IncludeClusterAuthorizedOperations {
		res.AuthorizedOperations = c.authorized(clusterOperations, access.Cluster, access.ClusterName)
	}
	if req.IncludeTopicAuthorizedOperations {
		for i := range res.Topics {
			t, ops := &res.Topics[i], topicOperations
			if isOfferedID(t.TopicID) {
				ops = offeredOperations
			}
			t.AuthorizedOperations = c.authorized(ops, access.Topic, deref(t.Topic))
		}
	}
}

func (c *call) autoCreate(name string) (*topic, *refusal) {
	if code := c.lacksToCreate(name); code != 0 {
		return nil, &refusal{code: code}
	}
	return c.lookUp(c.ctx, name, true)
}

func (c *call) topicError(name *string, id [16]byte, code int16) kmsg.MetadataResponseTopic {
	out := kmsg.NewMetadataResponseTopic()
	out.Topic, out.TopicID, out.ErrorCode = name, id, c.note(code)
	return out
}

// lookUp returns a topic that has a partition, or else why not.
func (s *Server) lookUp(ctx context.Context, name string, create bool) (*topic, *refusal) {
	if name == groupsTopic {
		return s.topics.internal, nil
	}
	if no := checkTopicName(name); no != nil {
		return nil, no
	}
	t, err := s.topics.find(ctx, name, 0)
	if no := s.topics.clash(name); no != nil {
		return nil, no
	}
	switch {
	case t != nil:
		return t, nil
	case err == nil && (!create || s.topics.offers.reserves(name)):
		return nil, refuse(unknownTopic, "there is no topic %s", name)
	case err == nil:
		var no *refusal
		t, no = s.create(ctx, name, newTopic(s.opts.Partitions, nil), false)
		if t != nil {
			return t, nil
		}
		if no != nil && (no.code == invalidTopic || no.code == policyViolation) {
			return nil, no
		}
	}
	return nil, refuse(leaderNotAvailable, "the store has failed to find or create topic %s", name)
}

func describeTopic(view *cluster.View, t *topic) kmsg.MetadataResponseTopic {
	out := kmsg.NewMetadataResponseTopic()
	out.Topic, out.TopicID, out.IsInternal = &t.name, t.ID, t.name == groupsTopic
	for i, key := range t.streams {
		p := kmsg.MetadataResponseTopicPartition{Partition: int32(i), Leader: view.Owner(key).ID, LeaderEpoch: view.Epoch}
		if p.Leader < 0 {
			p.ErrorCode = leaderNotAvailable
		} else {
			p.Replicas = []int32{p.Leader}
		}
		p.ISR = p.Replicas
		out.Partitions = append(out.Partitions, p)
	}
	return out
}

func (c *call) describeCluster(req *kmsg.DescribeClusterRequest, res *kmsg.DescribeClusterResponse) {
	if req.Version > 0 && req.EndpointType != 1 {
		res.ErrorCode, res.ErrorMessage = c.refused(refuse(unsupportedEndpoint, "there are only brokers"))
		return
	}
	view := c.node.View()
	res.ClusterID, res.ControllerID = view.Cluster, view.Owner(controllerKey).ID
	if req.IncludeClusterAuthorizedOperations {
		res.ClusterAuthorizedOperations = c.authorized(clusterOperations, access.Cluster, access.ClusterName)
	}
	for _, m := range view.Members {
		res.Brokers = append(res.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: m.ID, Host: m.Host, Port: m.Port})
	}
}

func (c *call) findCoordinator(req *kmsg.FindCoordinatorRequest, res *kmsg.FindCoordinatorResponse) {
	view := c.node.View()
	if req.Version < 4 {
		req.CoordinatorKeys = []string{req.CoordinatorKey}
	}
	for _, key := range req.CoordinatorKeys {
		m, code := cluster.Member{ID: -1, Port: -1}, invalidRequest
		if prefix, known := map[int8]string{0: groupsPrefix, 1: transactionsPrefix}[req.CoordinatorType]; known {
			m, code = view.Owner(shardName(prefix, shardOf(key))), 0
			if m.ID < 0 {
				code = coordinatorNotAvailable
			}
		}
		res.ErrorCode, res.NodeID, res.Host, res.Port = c.note(code), m.ID, m.Host, m.Port
		res.Coordinators = append(res.Coordinators, kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: m.ID, Host: m.Host, Port: m.Port, ErrorCode: code})
	}
}
