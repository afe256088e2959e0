package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/outcome"
)

// produced is one partition's part of a Produce.
type produced struct {
	out    *kmsg.ProduceResponseTopicPartition
	topic  string
	log    *partition.Log
	append *partition.Append
	// records is what the client sent, and batch the same once it is found valid.
	records []byte
	batch   partition.Batch
	// behind says that the producer's batch before this one was not appended.
	behind bool
}

// fail answers with an error's code. The client gets the text too if the error is about its batch. Any other text is the operator's business.
func (p *produced) fail(err error) {
	p.out.ErrorCode = partition.Code(err)
	switch outcome.ClassOf(err) {
	case outcome.Invalid, outcome.TooLarge, outcome.Refused:
		p.out.ErrorMessage = new(fmt.Sprintf("%.1000s", err)) // a wrapper's text can be of any length
	}
}

// maxNamedRecords bounds the bad records that one answer names, but for the first of each partition.
const maxNamedRecords = 10_000

// nameRecords lists the records that a refusal is the fault of, as far as there is room, and returns how many.
func (p *produced) nameRecords(err error, room int) int {
	bad, found := errors.AsType[*partition.RecordsError](err)
	if !found {
		return 0
	}
	for _, r := range bad.Records[:min(len(bad.Records), max(room, 1))] {
		p.out.ErrorRecords = append(p.out.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: r.Index, ErrorMessage: new(r.Reason)})
	}
	return len(p.out.ErrorRecords)
}

// produce submits a request's batches, and returns the wait for its answer. Every
// value of acks is as durable as the others: 0 only leaves the answer out.
func (c *call) produce(req *kmsg.ProduceRequest) func() kmsg.Response {
	ctx, cancel := context.WithTimeout(c.ctx, min(max(time.Duration(req.TimeoutMillis)*time.Millisecond, time.Second), requestTimeout))
	res, _ := req.ResponseKind().(*kmsg.ProduceResponse)
	res.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	var parts, unconfirmed []*produced
	named := 0
	for i, rt := range req.Topics {
		t, forbidden := c.topics.byName(rt.Topic), c.produceRefusal(req, &req.Topics[i])
		res.Topics[i] = kmsg.ProduceResponseTopic{Topic: rt.Topic, Partitions: make([]kmsg.ProduceResponseTopicPartition, len(rt.Partitions))}
		for j, rp := range rt.Partitions {
			p := &produced{out: &res.Topics[i].Partitions[j], topic: rt.Topic, records: rp.Records}
			p.behind = c.pipeline.behindMissed(part{rt.Topic, rp.Partition}, rp.Records)
			p.out.Default()
			p.out.Partition = rp.Partition
			p.out.BaseOffset = -1
			parts = append(parts, p)
			switch {
			case forbidden != 0:
				p.out.ErrorCode = forbidden
			case req.Acks < -1 || req.Acks > 1:
				p.out.ErrorCode = invalidRequiredAcks
			case rt.Topic == groupsTopic:
				p.out.ErrorCode = invalidTopic
			case t != nil && t.offered != nil:
				p.out.ErrorCode, p.out.ErrorMessage = readOnly(t).fields()
			default:
				p.log, p.out.ErrorCode = c.lead(ctx, t, rp.Partition, -1)
			}
			if p.log == nil {
				continue
			}
			err := c.submit(ctx, p, req.Version)
			if errors.Is(err, partition.ErrUnconfirmed) && req.TransactionID != nil {
				unconfirmed = append(unconfirmed, p)
			} else if err != nil {
				p.fail(err)
				named += p.nameRecords(err, maxNamedRecords-named)
			}
		}
	}
	for some := range slices.Chunk(unconfirmed, maxCallParts) {
		c.beginTransaction(ctx, *req.TransactionID, some)
	}
	acks := req.Acks
	for _, p := range parts {
		if p.append == nil {
			c.pipeline.miss(part{p.topic, p.out.Partition}, p.records)
		}
		p.records, p.batch = nil, partition.Batch{} // its bytes are about to be reused
	}
	return func() kmsg.Response {
		defer cancel()
		for _, p := range parts {
			if p.append != nil {
				var err error
				p.out.BaseOffset, err = p.append.Wait(ctx)
				p.out.ErrorCode, p.out.LogStartOffset = partition.Code(err), p.log.Offsets().LogStart
			}
			c.note(p.out.ErrorCode)
		}
		if acks != 0 {
			return res
		}
		if c.code != 0 { // it is the only way to tell such a client
			c.hangUp = io.ErrClosedPipe
		}
		return nil
	}
}

func (c *call) submit(ctx context.Context, p *produced, version int16) (err error) {
	if ctx.Err() != nil { // a small request can hold hours of decompression
		return outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
	}
	p.batch, err = p.log.Config().Validate(p.records)
	if err != nil {
		return err
	}
	if p.batch.Zstd() && version < 7 {
		p.out.ErrorCode = unsupportedCompression
		return nil
	}
	if p.behind {
		p.batch = p.batch.BehindFailed()
	}
	p.out.LogAppendTime = p.batch.AppendTime()
	p.append, err = p.log.Submit(ctx, p.batch, 0)
	return err
}

// answerSize returns about how much memory a Produce keeps until it is answered.
func answerSize(req *kmsg.ProduceRequest) (size int64) {
	for _, rt := range req.Topics {
		size += int64(len(rt.Topic) + 256*(1+len(rt.Partitions)))
	}
	return size
}

// beginTransaction submits batches that begin a transaction on their partitions, if its coordinator
// has those partitions in it. Otherwise no transaction marker would ever come, and consumers would wait for good.
func (c *call) beginTransaction(ctx context.Context, id string, parts []*produced) {
	var q question
	q.Producer, q.Epoch = parts[0].batch.Producer()
	for _, p := range parts {
		q.Parts = append(q.Parts, part{p.topic, p.out.Partition})
	}
	a := c.confirm(ctx, id, q)
	for i, p := range parts {
		producer, epoch := p.batch.Producer()
		switch {
		case producer != q.Producer || epoch != q.Epoch:
			p.out.ErrorCode = invalidTxnState
		case a.Codes[i] == coordinatorNotAvailable:
			p.out.ErrorCode = notEnoughReplicas // which a producer retries
		default:
			p.out.ErrorCode = a.Codes[i]
		}
		if p.out.ErrorCode == 0 {
			var err error
			p.append, err = p.log.Submit(ctx, p.batch, a.Serial)
			if err != nil {
				p.fail(err)
			}
		}
	}
}
