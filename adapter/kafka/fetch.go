package kafka

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
)

const (
	// maxFetchBytes bounds an answer, but for a first batch that is larger, and maxFetchWait a long poll.
	// A larger answer is no faster: its memory is not reused, and the client waits for all of it.
	maxFetchBytes, maxFetchWait = 4 << 20, 5 * time.Minute
	// askHostEvery bounds a long poll that the host's Authorize has let in, because nothing tells when its answer changes.
	askHostEvery = 5 * time.Second
	// A consumer that is bulkRecords behind is worth a buffer of that size.
	bulkRecords = 256
)

// bulkBuffers holds the buffers of batches. Among those of frames, one could be kept by a small answer that is not read.
var bulkBuffers = sync.Pool{New: func() any { return new(make([]byte, 0, maxFetchBytes+smallFrame)) }}

// fetchKey is a partition as a Fetch names it.
type fetchKey struct {
	topic     string
	id        [16]byte
	partition int32
}

// source is a partition as consumers read it: a [partition.Log], or an offered stream.
type source interface {
	Fetch(context.Context, partition.FetchRequest) (partition.Fetched, error)
	Notify(wake chan<- struct{}) (stop func())
	Offsets() partition.Offsets
	Refresh(context.Context) (partition.Offsets, error)
	Search(ctx context.Context, millis, until int64) (partition.Found, error)
	Latest(ctx context.Context, until int64) (partition.Found, error)
	Epoch() int32
	EpochAt(offset int64) int32
	EpochEnd(epoch int32) (found int32, end int64)
}

// source is lead for a consumer. An offered stream needs no leader, so any server that is asked serves it.
func (c *call) source(t *topic, index, current int32) (source, int16) {
	if t != nil && index >= 0 && int(index) < len(t.offered) {
		return t.offered[index], 0
	}
	log, code := c.lead(c.ctx, t, index, current)
	if log == nil {
		return nil, code
	}
	return log, 0
}

// fetched is one partition's part of a Fetch.
type fetched struct {
	key fetchKey
	// topic is its topic's name, which a key may lack.
	topic string
	out   *kmsg.FetchResponseTopicPartition
	log   source
	// The request moves on as batches come.
	partition.FetchRequest
}

// fetch gathers batches until it has enough, a partition has an error, or its wait is over. It has no
// sessions, which the protocol allows: a client that is given session 0 goes on sending whole requests.
func (c *call) fetch(req *kmsg.FetchRequest, res *kmsg.FetchResponse) {
	if req.SessionID != 0 && req.SessionEpoch > 0 {
		res.ErrorCode = c.note(fetchSessionNotFound)
		return
	}
	var parts []fetched
	idle := false // whether it names a partition that is always empty
	res.Topics = make([]kmsg.FetchResponseTopic, len(req.Topics))
	for i, rt := range req.Topics {
		t := c.topics.byName(rt.Topic)
		if req.Version >= 13 {
			t = c.topics.byID(rt.TopicID)
		}
		res.Topics[i] = kmsg.FetchResponseTopic{Topic: rt.Topic, TopicID: rt.TopicID, Partitions: make([]kmsg.FetchResponseTopicPartition, len(rt.Partitions))}
		for j, rp := range rt.Partitions {
			p := fetched{key: fetchKey{rt.Topic, rt.TopicID, rp.Partition}, out: &res.Topics[i].Partitions[j]}
			p.out.Default()
			p.out.Partition, p.out.HighWatermark, p.out.RecordBatches = rp.Partition, -1, []byte{}
			p.FetchRequest = partition.FetchRequest{Offset: rp.FetchOffset, MaxBytes: int(rp.PartitionMaxBytes), ReadCommitted: req.IsolationLevel == 1}
			if t.showsEmpty(rp.Partition) {
				idle = true
				c.fetchEmpty(rp.FetchOffset, p.out)
				continue
			}
			p.log, p.out.ErrorCode = c.source(t, rp.Partition, rp.CurrentLeaderEpoch)
			if t == nil && req.Version >= 13 {
				p.out.ErrorCode = unknownTopicID
			}
			if c.note(p.out.ErrorCode) == 0 {
				p.topic = t.name
				parts = append(parts, p)
			}
		}
	}
	// A client takes turns among its partitions for its own limit, but cannot know of ours.
	if i := slices.IndexFunc(parts, func(p fetched) bool { return p.key == c.passed }); i > 0 && req.MaxBytes > maxFetchBytes {
		parts = slices.Concat(parts[i:], parts[:i])
	}
	c.passed = fetchKey{}
	wake := make(chan struct{}, 1)
	for _, p := range parts {
		defer p.log.Notify(wake)()
	}
	longest := maxFetchWait
	if c.opts.Access.Authorize != nil {
		longest = askHostEvery
	}
	over := time.NewTimer(min(time.Duration(req.MaxWaitMillis)*time.Millisecond, longest))
	defer over.Stop()
	room, size := min(int(req.MaxBytes), maxFetchBytes), 0
	for {
		var more bool
		size, more = c.gather(parts, size, room)
		if c.code != 0 || (len(parts) == 0 && !idle) || size >= int(req.MinBytes) || more {
			return
		}
		c.release(parts)
		var again <-chan time.Time
		if c.held > 0 {
			if !c.front.Out.Try(0) { // another answer is waiting for the budget
				return
			}
			again = time.After(time.Second / 2)
		}
		select {
		case <-wake:
		case <-again:
		case <-over.C:
			return
		case <-c.gone:
			return
		case <-c.recheck:
		}
		select {
		case <-c.recheck: // the client asks again, if it still may
			return
		default:
		}
	}
}

// fetchEmpty answers for a partition that is shown as empty.
func (c *call) fetchEmpty(offset int64, out *kmsg.FetchResponseTopicPartition) {
	out.HighWatermark, out.LastStableOffset, out.LogStartOffset = 0, 0, 0
	if offset != 0 {
		out.ErrorCode = c.note(offsetOutOfRange)
	}
}

// gather adds what the partitions have now to an answer of some size. more says that a limit has left something out.
func (c *call) gather(parts []fetched, size, room int) (_ int, more bool) {
	ctx, cancel := context.WithTimeout(c.Server.ctx, requestTimeout)
	defer cancel()
	waited := false // for the budget, which a client can draw out by leaving other answers unread
	for i := range parts {
		p := &parts[i]
		if waited && c.refuseIfRevoked(p) {
			continue
		}
		req := p.FetchRequest
		req.MaxBytes, req.Strict = min(req.MaxBytes, room-size), size > 0
		if c.batches == nil && size < room && p.log.Offsets().HighWatermark-p.Offset >= bulkRecords {
			c.batches, _ = bulkBuffers.Get().(*[]byte)
		}
		if c.batches != nil {
			req.Into = (*c.batches)[len(*c.batches):]
		}
		f, err := p.log.Fetch(ctx, req)
		if n := len(f.Batches); err == nil && n > 0 && !c.hold(int64(n)) {
			// It waits without the batches, which the budget does not cover, and reads them again.
			c.release(parts)
			f.Batches, f.Aborted, f.Next = nil, nil, p.Offset
			req.MaxBytes, req.Into = n, nil
			room, waited = 0, true
			held := c.awaitHold(ctx, int64(n))
			if c.refuseIfRevoked(p) {
				continue
			}
			if held {
				f, err = p.log.Fetch(ctx, req)
			}
		}
		if err != nil {
			p.out.ErrorCode, p.out.RecordBatches = c.note(partition.Code(err)), []byte{}
			continue
		}
		out := p.out
		f.Batches = c.keep(f.Batches, req.Into)
		out.HighWatermark, out.LastStableOffset, out.LogStartOffset = f.HighWatermark, f.LastStable, f.LogStart
		if len(out.RecordBatches) > 0 {
			// Two reads may have seen different compactions, so what is aborted in one says nothing of the other.
			if len(f.Aborted)+len(out.AbortedTransactions) > 0 {
				more = true
				continue
			}
			out.RecordBatches = append(out.RecordBatches, f.Batches...)
		} else if len(f.Batches) > 0 {
			out.RecordBatches = f.Batches
		}
		for _, a := range f.Aborted {
			out.AbortedTransactions = append(out.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.Producer, FirstOffset: a.First})
		}
		p.Offset = f.Next
		p.MaxBytes -= len(f.Batches)
		size += len(f.Batches)
		left := f.Next < f.Visible(p.ReadCommitted)
		if left && len(out.RecordBatches) == 0 {
			c.passed = cmp.Or(c.passed, p.key)
		}
		more = more || left
		if left && req.MaxBytes < p.MaxBytes+len(f.Batches) {
			room = size // each other partition would read a batch only to find that it does not fit either
		}
	}
	return size, more
}

// refuseIfRevoked reports whether the user has lost the right to read a partition, and answers for it if so.
func (c *call) refuseIfRevoked(p *fetched) bool {
	code := c.lacks(access.Read, access.Topic, p.topic)
	if code != 0 {
		p.out.ErrorCode, p.out.RecordBatches = code, []byte{}
	}
	return code != 0
}

// keep records the memory of some batches as taken, if it is what was offered for them.
func (c *call) keep(batches, offered []byte) []byte {
	if n := len(batches); n > 0 && n <= cap(offered) {
		*c.batches = (*c.batches)[:len(*c.batches)+n]
	}
	return slices.Clip(batches)
}

// release gives the buffer of batches back, after copying out what some partitions have in it.
func (c *call) release(parts []fetched) {
	if c.batches != nil {
		for _, p := range parts {
			p.out.RecordBatches = slices.Clone(p.out.RecordBatches)
		}
		*c.batches = (*c.batches)[:0]
		bulkBuffers.Put(c.batches)
		c.batches = nil
	}
}

// hold takes bytes of the budget for an answer, if they are free.
func (c *call) hold(n int64) bool {
	free := c.front.Out.Try(n)
	if free {
		c.held += n
	}
	return free
}

// awaitHold waits for them. Only an answer that has none yet may, so that none can wait for another.
func (c *call) awaitHold(ctx context.Context, n int64) bool {
	if c.held > 0 {
		return false
	}
	var err error
	c.held, err = c.front.Out.Take(ctx, n)
	return err == nil
}

func (c *call) listOffsets(req *kmsg.ListOffsetsRequest, res *kmsg.ListOffsetsResponse) {
	for _, rt := range req.Topics {
		topic := kmsg.ListOffsetsResponseTopic{Topic: rt.Topic}
		for _, rp := range rt.Partitions {
			found := partition.Found{Offset: -1, Time: -1, LeaderEpoch: -1}
			log, code := c.source(c.topics.byName(rt.Topic), rp.Partition, rp.CurrentLeaderEpoch)
			if log != nil {
				code = c.locate(log, rp.Timestamp, req.IsolationLevel == 1, &found)
			}
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsResponseTopicPartition{
				Partition: rp.Partition, ErrorCode: c.note(code), Timestamp: found.Time, Offset: found.Offset, LeaderEpoch: found.LeaderEpoch,
			})
		}
		res.Topics = append(res.Topics, topic)
	}
}

func (c *call) locate(log source, when int64, readCommitted bool, found *partition.Found) (code int16) {
	const latest, earliest, latestTime = -1, -2, -3
	offsets, err := log.Refresh(c.ctx)
	switch until := offsets.Visible(readCommitted); {
	case err != nil:
	case when == latest:
		found.Offset, found.LeaderEpoch = until, log.Epoch()
	case when == earliest:
		found.Offset, found.LeaderEpoch = offsets.LogStart, log.EpochAt(offsets.LogStart)
	case when == latestTime:
		*found, err = log.Latest(c.ctx, until)
	case when < 0:
		return unsupportedVersion
	default:
		*found, err = log.Search(c.ctx, when, until)
	}
	return partition.Code(err)
}

func (c *call) offsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest, res *kmsg.OffsetForLeaderEpochResponse) {
	for _, rt := range req.Topics {
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: rt.Topic}
		for _, rp := range rt.Partitions {
			out := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: rp.Partition, LeaderEpoch: -1, EndOffset: -1}
			t := c.topics.byName(rt.Topic)
			log, code := c.source(t, rp.Partition, rp.CurrentLeaderEpoch)
			if t.showsEmpty(rp.Partition) {
				out.LeaderEpoch, out.EndOffset, code = rp.LeaderEpoch, 0, 0
			} else if log != nil { // a stale leader's answer would make a consumer truncate
				if _, err := log.Refresh(c.ctx); err == nil {
					out.LeaderEpoch, out.EndOffset = log.EpochEnd(rp.LeaderEpoch)
				} else {
					code = partition.Code(err)
				}
			}
			out.ErrorCode = c.note(code)
			topic.Partitions = append(topic.Partitions, out)
		}
		res.Topics = append(res.Topics, topic)
	}
}

func (c *call) deleteRecords(req *kmsg.DeleteRecordsRequest, res *kmsg.DeleteRecordsResponse) {
	for _, rt := range req.Topics {
		topic, t := kmsg.DeleteRecordsResponseTopic{Topic: rt.Topic}, c.topics.byName(rt.Topic)
		for _, rp := range rt.Partitions {
			start, err := int64(-1), error(nil)
			log, code := c.lead(c.ctx, t, rp.Partition, -1)
			if log != nil && !t.deletes() {
				code = policyViolation
			} else if log != nil {
				start, err = log.DeleteRecords(c.ctx, rp.Offset)
			}
			topic.Partitions = append(topic.Partitions, kmsg.DeleteRecordsResponseTopicPartition{Partition: rp.Partition, LowWatermark: start, ErrorCode: c.note(cmp.Or(code, partition.Code(err)))})
		}
		res.Topics = append(res.Topics, topic)
	}
}
