package kafka

import (
	"context"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// logDir names the one log directory that each server shows. A store need not have a path.
const logDir = "/headwater"

// listAllOffsets is listOffsets that also answers for the groups' topic, because tools ask about every
// topic that Metadata lists, and fail whole on one error. It is shown as empty.
func (c *call) listAllOffsets(req *kmsg.ListOffsetsRequest, res *kmsg.ListOffsetsResponse) {
	const latest, earliest = -1, -2
	for i, rt := range req.Topics {
		if rt.Topic != groupsTopic {
			one := *req
			one.Topics = req.Topics[i : i+1]
			c.listOffsets(&one, res)
			continue
		}
		topic := kmsg.ListOffsetsResponseTopic{Topic: rt.Topic}
		for _, rp := range rt.Partitions {
			out := kmsg.ListOffsetsResponseTopicPartition{Partition: rp.Partition, Timestamp: -1, Offset: -1, LeaderEpoch: -1}
			if rp.Partition < 0 || rp.Partition >= shards {
				out.ErrorCode = c.note(unknownTopic)
			} else if rp.Timestamp == latest || rp.Timestamp == earliest {
				out.Offset = 0
			}
			topic.Partitions = append(topic.Partitions, out)
		}
		res.Topics = append(res.Topics, topic)
	}
}

// listPartitionReassignments answers that there are none: a partition moves in one step, with nothing to copy.
func (c *call) listPartitionReassignments(*kmsg.ListPartitionReassignmentsRequest, *kmsg.ListPartitionReassignmentsResponse) {
}

// describeClientQuotas answers that there are none. A null list would mean an error.
func (c *call) describeClientQuotas(_ *kmsg.DescribeClientQuotasRequest, res *kmsg.DescribeClientQuotasResponse) {
	res.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
}

// describeLogDirs shows the partitions that this server leads. As in Kafka, any other that is asked for is left out.
func (c *call) describeLogDirs(req *kmsg.DescribeLogDirsRequest, res *kmsg.DescribeLogDirsResponse) {
	asked := map[part]bool{}
	for _, rt := range req.Topics {
		for _, index := range rt.Partitions {
			asked[part{rt.Topic, index}] = true
		}
	}
	dir := kmsg.DescribeLogDirsResponseDir{Dir: logDir, TotalBytes: -1, UsableBytes: -1}
	sizes, err := c.partitionSizes()
	if c.trouble(err) != nil {
		dir.ErrorCode = c.note(storageError)
		res.Dirs = append(res.Dirs, dir)
		return
	}
	view := c.node.View()
	for _, t := range c.topics.shown() {
		topic := kmsg.DescribeLogDirsResponseDirTopic{Topic: t.name}
		for i, key := range t.streams {
			if c.node.Owns(view, key) && (req.Topics == nil || asked[part{t.name, int32(i)}]) {
				topic.Partitions = append(topic.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: int32(i), Size: sizes[key]})
			}
		}
		if len(topic.Partitions) > 0 {
			dir.Topics = append(dir.Topics, topic)
		}
	}
	res.Dirs = append(res.Dirs, dir)
}

// partitionSizes returns each partition's size, by its stream's name.
func (c *call) partitionSizes() (map[string]int64, error) {
	sizes := map[string]int64{}
	return sizes, c.eachPartition(c.ctx, func(status stream.Status) { sizes[status.Name] = sizeOf(status) })
}

// eachPartition visits the stream of every partition, the offered ones included.
func (s *Server) eachPartition(ctx context.Context, visit func(stream.Status)) error {
	for req, more := (headwater.ListRequest{Prefix: partition.StreamPrefix}), true; more; more = req.After != "" {
		page, err := s.store.List(ctx, req)
		if err != nil {
			return err
		}
		for _, status := range page.Streams {
			visit(status)
		}
		req.After = page.Next
	}
	for _, o := range s.topics.offers.found.Load().streams {
		status, err := o.s.Status(ctx)
		if err == nil {
			visit(status)
		} else if outcome.ClassOf(err) != outcome.NotFound {
			return err
		}
	}
	return nil
}

// sizeOf returns the bytes of a partition's batches. A stream tells only how many it has ever
// taken, so those below the log start are deducted at the mean size of an offset.
func sizeOf(status stream.Status) int64 {
	if status.Compacted.Start == 0 {
		return status.Bytes
	}
	kept := float64(status.End-status.Compacted.Start) / float64(status.End)
	return int64(math.Ceil(kept * float64(status.Bytes)))
}

func (c *call) describeProducers(req *kmsg.DescribeProducersRequest, res *kmsg.DescribeProducersResponse) {
	seen := map[part]bool{} // a partition's answer is far larger than its number
	for _, rt := range req.Topics {
		topic := kmsg.DescribeProducersResponseTopic{Topic: rt.Topic}
		for _, index := range rt.Partitions {
			p := part{rt.Topic, index}
			if seen[p] {
				continue
			}
			seen[p] = true
			producers, code := c.producersOf(p)
			out := kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: c.note(code)}
			out.ActiveProducers = slices.Grow(out.ActiveProducers, len(producers))
			for _, producer := range producers {
				out.ActiveProducers = append(out.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
					ProducerID: producer.ID, ProducerEpoch: int32(producer.Epoch), LastSequence: producer.LastSequence,
					LastTimestamp: producer.LastWrite.UnixMilli(), CoordinatorEpoch: -1, CurrentTxnStartOffset: producer.OpenAt,
				})
			}
			topic.Partitions = append(topic.Partitions, out)
		}
		res.Topics = append(res.Topics, topic)
	}
}

func (c *call) producersOf(p part) ([]partition.Producer, int16) {
	if t := c.topics.byName(p.Topic); t.showsEmpty(p.Index) || (t != nil && p.Index >= 0 && int(p.Index) < len(t.offered)) {
		return nil, 0
	}
	log, code := c.lead(c.ctx, c.topics.byName(p.Topic), p.Index, -1)
	if log == nil {
		return nil, code
	}
	producers, err := log.Producers(c.ctx)
	if err != nil {
		return nil, partition.Code(outcome.Restate(err, outcome.KnownNotCommitted))
	}
	return producers, 0
}
