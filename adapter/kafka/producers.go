package kafka

import (
	"cmp"
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/adapter/internal/cluster"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
)

// producerIDs gives out IDs from blocks, which it takes from the cluster's counter.
type producerIDs struct {
	ns   *coord.Namespace
	node *cluster.Node
	// refilling lets one caller at a time reserve a block.
	refilling *semaphore.Weighted

	mu        sync.Mutex
	next, end int64
}

// take returns an ID, if the block has one left.
func (p *producerIDs) take() (int64, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.next == p.end {
		return 0, false
	}
	p.next++
	return p.next - 1, true
}

// refill takes a new block if this one is used up.
func (p *producerIDs) refill(ctx context.Context) error {
	const block = 1000
	if err := p.node.Err(); err != nil { // the rest of its block may be given out again
		return err
	}
	if err := p.refilling.Acquire(ctx, 1); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer p.refilling.Release(1)
	p.mu.Lock()
	left, given := p.end-p.next, p.end
	p.mu.Unlock()
	for left == 0 {
		old, err := p.ns.Get(ctx, "next")
		var start int64
		if err == nil && old.Exists() {
			start, err = strconv.ParseInt(string(old.Value), 10, 64)
		}
		if err == nil && start < given {
			// Two producers with one ID would have each other's batches dropped as duplicates.
			err = outcome.New(outcome.RolledBack, "Kafka's producer IDs [%d, %d) have been given out, and are free again", start, given)
			p.node.Halt(err)
		}
		if err == nil {
			_, err = p.ns.Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: old, Value: strconv.AppendInt(nil, start+block, 10)}}})
		}
		if err == nil {
			p.mu.Lock()
			p.next, p.end, left = start, start+block, block
			p.mu.Unlock()
		} else if outcome.ClassOf(err) != outcome.Conflict {
			return err
		}
	}
	return nil
}

// markerWait is how long a request waits for a transaction's markers, which spares its client a backoff.
const markerWait = 5 * time.Second

// withTransaction runs step on a transactional ID's coordinator, and returns its code once what it saw
// is durable. If the transaction is then ending, it waits for that, and runs a step that this held up once more.
func (c *call) withTransaction(id string, fencedKnown bool, step func(*transactions, *transaction) int16) int16 {
	xs, code := coordinator(c.ctx, c.transactions, transactionsPrefix, shardOf(id))
	for tries := 0; xs != nil && (tries == 0 || (tries == 1 && code == concurrentTransactions)); tries++ {
		var marked chan struct{}
		err := xs.do(c.ctx, func() {
			code = step(xs, xs.byID[id])
			if x := xs.byID[id]; x != nil && x.State == ending && (code == 0 || code == concurrentTransactions) {
				marked = x.marked
			}
		})
		code = cmp.Or(coordinatorCode(err), code)
		if err == nil && marked != nil && tries == 0 {
			select {
			case <-marked:
			case <-xs.ctx.Done():
			case <-time.After(markerWait):
			case <-c.ctx.Done():
			}
		}
	}
	if code == producerFenced && !fencedKnown {
		code = invalidProducerEpoch
	}
	return c.note(code)
}

func (c *call) initProducerID(req *kmsg.InitProducerIDRequest, res *kmsg.InitProducerIDResponse) {
	given, by, timeout := nobody, identity{req.ProducerID, req.ProducerEpoch}, millis(req.TransactionTimeoutMillis)
	switch id := deref(req.TransactionalID); {
	case (by.ID == -1) != (by.Epoch == -1), req.TransactionalID != nil && (id == "" || len(id) > maxIDBytes):
		res.ErrorCode = invalidRequest
	case c.trouble(c.producerIDs.refill(c.ctx)) != nil:
		res.ErrorCode = coordinatorLoading
	case req.TransactionalID == nil:
		var ok bool
		given.ID, ok = c.producerIDs.take()
		if !ok {
			res.ErrorCode = coordinatorLoading
		}
		given.Epoch = 0
	case timeout <= 0 || timeout > c.opts.MaxTransactionTimeout:
		res.ErrorCode = invalidTxnTimeout
	default:
		res.ErrorCode = c.withTransaction(id, req.Version >= 4, func(xs *transactions, _ *transaction) (code int16) {
			given, code = xs.start(id, by, req.TransactionTimeoutMillis, c.producerIDs.take)
			return code
		})
	}
	if c.note(res.ErrorCode) != 0 {
		given = nobody
	}
	res.ProducerID, res.ProducerEpoch = given.ID, given.Epoch
}

func (c *call) addToTransaction(id string, by identity, version int16, parts ...part) int16 {
	return c.withTransaction(id, version >= 2, func(xs *transactions, x *transaction) int16 {
		if code := x.check(by); code != 0 {
			return code
		}
		return xs.add(x, parts)
	})
}

func (c *call) addPartitionsToTxn(req *kmsg.AddPartitionsToTxnRequest, res *kmsg.AddPartitionsToTxnResponse) {
	var parts []part
	to := newCommit()
	for _, rt := range req.Topics {
		for _, index := range rt.Partitions {
			parts = append(parts, part{rt.Topic, index})
			c.offer(to, part{rt.Topic, index}, 0, 0, nil)
			if isOfferedID(to.offsets[part{rt.Topic, index}].TopicID) {
				to.codes[part{rt.Topic, index}] = topicForbidden
			}
		}
	}
	code := notAttempted
	if len(to.codes) == 0 {
		code = c.addToTransaction(req.TransactionalID, identity{req.ProducerID, req.ProducerEpoch}, req.Version, parts...)
	}
	for _, rt := range req.Topics {
		topic := kmsg.AddPartitionsToTxnResponseTopic{Topic: rt.Topic}
		for _, index := range rt.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: c.note(cmp.Or(to.codes[part{rt.Topic, index}], code))})
		}
		res.Topics = append(res.Topics, topic)
	}
}

func (c *call) addOffsetsToTxn(req *kmsg.AddOffsetsToTxnRequest, res *kmsg.AddOffsetsToTxnResponse) {
	res.ErrorCode = c.addToTransaction(req.TransactionalID, identity{req.ProducerID, req.ProducerEpoch}, req.Version, part{groupsTopic, int32(shardOf(req.Group))})
}

func (c *call) endTxn(req *kmsg.EndTxnRequest, res *kmsg.EndTxnResponse) {
	res.ErrorCode = c.withTransaction(req.TransactionalID, req.Version >= 2, func(xs *transactions, x *transaction) int16 {
		if code := x.check(identity{req.ProducerID, req.ProducerEpoch}); code != 0 {
			return code
		}
		return xs.end(x, req.Commit)
	})
}
