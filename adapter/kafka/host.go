package kafka

import (
	"context"
	"encoding/binary"
	"math"
	"time"

	"github.com/headwater-log/headwater/adapter/kafka/internal/encode"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Produced is what [Server.Produce] returns, also beside an error.
type Produced struct {
	// Partition is -1 if none was chosen.
	Partition int32
	stream.Result
}

// Produce appends records to one partition of a topic, all or nothing, and returns once they are durable and can be fetched.
// Its outcomes are those of an append, and the store's Settle settles its attempt. It creates the topic as a client's first use would.
//
// A record's key chooses the partition, as in Kafka's Java client. Keys that choose different partitions are class Invalid: see [PartitionFor].
// Calls with no key take turns among the partitions that this server leads. One for a partition that another server leads is class Fenced.
// Times are kept to the millisecond, and a record cannot have a span.
func (s *Server) Produce(ctx context.Context, topic string, records ...stream.Entry) (Produced, error) {
	produced := Produced{Partition: -1}
	submitted, err := s.submitRecords(ctx, topic, records, &produced)
	if err != nil {
		return produced, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	produced.Result, err = submitted.Result(ctx)
	if outcome.Of(err) == outcome.KnownNotCommitted {
		err = retryIfEnded(err)
	}
	return produced, err
}

// retryIfEnded makes an error retryable if it says only that a partition's log has ended. The next call opens another.
func retryIfEnded(err error) error {
	if class := outcome.ClassOf(err); class == outcome.Fenced || class == outcome.Closed || class == outcome.PipelineBroken {
		return outcome.Restate(outcome.Wrap(outcome.Unavailable, err, "the partition is changing leaders"), outcome.KnownNotCommitted)
	}
	return err
}

func (s *Server) submitRecords(ctx context.Context, topic string, records []stream.Entry, produced *Produced) (*partition.Append, error) {
	if s.ctx.Err() != nil {
		return nil, outcome.New(outcome.Closed, "the Kafka server is closed")
	}
	encoded, err := encodeRecords(records)
	if err != nil {
		return nil, err
	}
	t, no := s.lookUp(ctx, topic, !s.opts.NoAutoCreate)
	switch {
	case t == nil:
		return nil, no.asError(ctx)
	case t.offered != nil || t.name == groupsTopic:
		return nil, outcome.New(outcome.Invalid, "topic %s can only be read: append to its stream, %q, instead", t.name, t.streams[0])
	}
	produced.Partition, err = s.choosePartition(t, records)
	if err != nil {
		return nil, err
	}
	key := t.streams[produced.Partition]
	log, _, err := s.openLed(ctx, t, produced.Partition)
	if leader := s.node.View().Owner(key); outcome.ClassOf(err) == outcome.Fenced && leader.ID != s.opts.Node {
		return nil, outcome.About(outcome.New(outcome.Fenced, "node %d leads partition %d of topic %s: produce there, or with a Kafka client", leader.ID, produced.Partition, t.name), key)
	}
	var batch partition.Batch
	if err == nil {
		batch, err = log.Config().Validate(encoded)
	}
	var submitted *partition.Append
	if err == nil {
		submitted, err = log.Submit(ctx, batch, 0)
	}
	return submitted, retryIfEnded(err)
}

func encodeRecords(records []stream.Entry) ([]byte, error) {
	if len(records) == 0 {
		return nil, outcome.New(outcome.Invalid, "there are no records")
	}
	var size int64
	for i := range records {
		size += records[i].Size() + 32
	}
	if size > partition.MaxDecompressedBytes {
		return nil, outcome.Exceeds("the records' size", size, partition.MaxDecompressedBytes)
	}
	batch, now := encode.Begin(make([]byte, 0, encode.HeaderBytes+size)), time.Now()
	for i, record := range records {
		if record.Span != 0 && record.Span != 1 {
			return nil, outcome.New(outcome.Invalid, "record %d has a span of %d, and a Kafka record takes one offset", i, record.Span)
		}
		if record.Time.IsZero() {
			record.Time = now
		}
		batch.Add(&record, stream.Offset(i), math.MaxInt)
	}
	return batch.End(), nil
}

func (s *Server) choosePartition(t *topic, records []stream.Entry) (int32, error) {
	chosen := int32(-1)
	for i := range records {
		if records[i].Key == nil {
			continue
		}
		index := PartitionFor(records[i].Key, t.Ready)
		if chosen >= 0 && index != chosen {
			return -1, outcome.New(outcome.Invalid, "the records' keys belong to partitions %d and %d, and one call appends to one partition", chosen, index)
		}
		chosen = index
	}
	view := s.node.View()
	for tries := t.Ready; chosen < 0; tries-- {
		if next := int32(s.keyless.Add(1) % uint32(t.Ready)); tries == 0 || s.node.Owns(view, t.streams[next]) {
			chosen = next
		}
	}
	return chosen, nil
}

// PartitionFor returns which of so many partitions Kafka's default partitioner gives a key. It hashes by MurmurHash2.
func PartitionFor(key []byte, partitions int32) int32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(key) > 0 {
		var rest [4]byte
		copy(rest[:], key)
		h = (h ^ binary.LittleEndian.Uint32(rest[:])) * m
	}
	h = (h ^ h>>13) * m
	return int32((h^h>>15)&math.MaxInt32) % max(partitions, 1)
}
