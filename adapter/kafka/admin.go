package kafka

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// create makes a topic and its streams.
func (s *Server) create(ctx context.Context, name string, t *topic, validateOnly bool) (*topic, *refusal) {
	if no := checkTopicName(name); no != nil {
		return nil, no
	}
	offered, err := s.topics.offers.find(ctx, name)
	if err != nil {
		return nil, s.trouble(err)
	}
	_, now, no, err := s.topics.update(ctx, name, func(old *topic) (*topic, *refusal) {
		switch {
		case old != nil || offered != nil:
			return old, refuse(topicExists, "topic %s exists", name)
		case s.topics.offers.reserves(name):
			return nil, refuse(policyViolation, "the name %s is kept for a stream that the server offers", name)
		}
		if no := s.topics.admit(name, t.Partitions); no != nil || validateOnly {
			return nil, no
		}
		return t, nil
	})
	if err == nil && !validateOnly { // whoever created it may not be done
		now, err = s.topics.complete(ctx, now)
	}
	return now, cmp.Or(s.trouble(err), no)
}

// unchangeable returns the refusal to change a topic that has no record.
func (c *call) unchangeable(name string) *refusal {
	if t, _ := c.topics.offers.find(c.ctx, name); t != nil {
		return readOnly(t)
	}
	return absent(nil)
}

func (c *call) createTopics(req *kmsg.CreateTopicsRequest, res *kmsg.CreateTopicsResponse) {
	times := map[string]int{}
	for _, r := range req.Topics {
		times[r.Topic]++
	}
	for _, r := range req.Topics {
		out := kmsg.NewCreateTopicsResponseTopic()
		t, no := c.requested(&r)
		switch n := times[r.Topic]; {
		case n == 0:
			continue
		case n > 1:
			no, times[r.Topic] = refuse(invalidRequest, "the topic is named twice"), 0
		case len(times) > maxResources:
			no = refuse(policyViolation, "a request takes at most %d topics", maxResources)
		case no == nil:
			_, no = c.create(c.ctx, r.Topic, t, req.ValidateOnly)
		}
		out.Topic = r.Topic
		if no == nil {
			out.TopicID, out.NumPartitions, out.ReplicationFactor = t.ID, t.Partitions, 1
			for _, config := range describe(t.Configs) {
				out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: config.Name, Value: config.Value, Source: int8(config.Source)})
			}
		}
		out.ErrorCode, out.ErrorMessage = c.refused(no)
		res.Topics = append(res.Topics, out)
	}
}

// requested checks what a topic is asked to be. Durability is the store's, so any number of replicas is accepted, and ignored.
func (c *call) requested(r *kmsg.CreateTopicsRequestTopic) (*topic, *refusal) {
	partitions, configs := r.NumPartitions, map[string]string{}
	if partitions == -1 {
		partitions = cmp.Or(int32(len(r.ReplicaAssignment)), c.opts.Partitions)
	}
	for _, config := range r.Configs {
		if no := setConfig(configs, config.Name, config.Value); no != nil {
			return nil, no
		}
	}
	switch {
	case len(r.ReplicaAssignment) > 0 && (r.NumPartitions != -1 || r.ReplicationFactor != -1):
		return nil, refuse(invalidRequest, "give an assignment or counts, not both")
	case r.ReplicationFactor < -1 || r.ReplicationFactor == 0:
		return nil, refuse(invalidReplicationFactor, "the replication factor is at least 1, or -1 for the default")
	case partitions < 1 || partitions > MaxPartitions:
		return nil, refuse(invalidPartitions, "a topic has from 1 to %d partitions", MaxPartitions)
	case slices.ContainsFunc(r.ReplicaAssignment, func(a kmsg.CreateTopicsRequestTopicReplicaAssignment) bool {
		return a.Partition < 0 || a.Partition >= partitions || len(a.Replicas) == 0
	}):
		return nil, refuse(invalidReplicaAssignment, "an assignment numbers its partitions from 0, and gives each a replica")
	}
	return newTopic(partitions, configs), nil
}

func (c *call) createPartitions(req *kmsg.CreatePartitionsRequest, res *kmsg.CreatePartitionsResponse) {
	for _, r := range req.Topics {
		no := absent(nil)
		if checkTopicName(r.Topic) == nil {
			no = c.grow(r.Topic, r.Count, req.ValidateOnly)
		}
		out := kmsg.CreatePartitionsResponseTopic{Topic: r.Topic}
		out.ErrorCode, out.ErrorMessage = c.refused(no)
		res.Topics = append(res.Topics, out)
	}
}

func (c *call) grow(name string, count int32, validateOnly bool) *refusal {
	_, now, no, err := c.topics.update(c.ctx, name, func(old *topic) (*topic, *refusal) {
		if old == nil {
			return nil, c.unchangeable(name)
		}
		if count <= old.Partitions || count > MaxPartitions {
			return old, refuse(invalidPartitions, "it has %d partitions, and can grow to %d", old.Partitions, MaxPartitions)
		}
		if no := c.topics.admit(name, count-old.Partitions); no != nil || validateOnly {
			return old, no
		}
		next := *old
		next.Partitions = count
		return &next, nil
	})
	if err == nil {
		_, err = c.topics.complete(c.ctx, now)
	}
	return cmp.Or(c.trouble(err), no)
}

func (c *call) deleteTopics(req *kmsg.DeleteTopicsRequest, res *kmsg.DeleteTopicsResponse) {
	var deleted bool
	for _, name := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	for _, r := range req.Topics {
		out, no := kmsg.DeleteTopicsResponseTopic{Topic: r.Topic, TopicID: r.TopicID}, absent(nil)
		if r.Topic == nil {
			no = refuse(unknownTopicID, "there is no such topic")
			if t := c.topics.byID(r.TopicID); t != nil {
				out.Topic = &t.name
			}
		}
		if out.Topic != nil && checkTopicName(*out.Topic) == nil {
			old, _, missing, err := c.topics.update(c.ctx, *out.Topic, func(old *topic) (*topic, *refusal) {
				if missing := c.unchangeable(*out.Topic); missing.code != unknownTopic && (old == nil || isOfferedID(r.TopicID)) {
					return old, missing
				}
				if old == nil || (r.Topic == nil && old.ID != r.TopicID) {
					return old, no
				}
				return nil, nil
			})
			no = cmp.Or(c.trouble(err), missing)
			if no == nil {
				out.TopicID = old.ID
				c.trouble(c.topics.sweep(c.ctx, *out.Topic)) // the topic is gone, and housekeeping does the rest
				deleted = true
			}
		}
		out.ErrorCode, out.ErrorMessage = c.refused(no)
		res.Topics = append(res.Topics, out)
	}
	if deleted {
		for _, gs := range c.groups.Open() { // the other servers' coordinators follow in their upkeep
			c.trouble(gs.dropDeletedTopics(c.ctx))
		}
	}
}
