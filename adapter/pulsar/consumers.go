package pulsar

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
)

type consumer struct {
	attachment
	attached atomic.Pointer[topic.Consumer]
	// partition is its topic's index in a partitioned one, or -1. Clients compare it as part of a message's ID.
	partition int32
	// unsubscribing is a lock, held until such a request is answered. It guards unsubscribed.
	unsubscribing chan struct{}
	unsubscribed  bool
}

// expectsEnd reports whether its client is not to attach again.
func (c *consumer) expectsEnd() bool {
	c.unsubscribing <- struct{}{}
	defer func() { <-c.unsubscribing }()
	return c.unsubscribed || c.ctx.Err() != nil
}

func (c *conn) addConsumer(req *wire.Subscribe) error {
	name, _ := topic.ParseName(req.Topic) // subscribe refuses a bad one
	_, index := partitionOf(name)
	to := &consumer{attachment: c.attachment(), partition: int32(index), unsubscribing: make(chan struct{}, 1)}
	return attach(c, c.consumers, req.ID, to, func(answered func()) {
		start := c.rec.Start()
		attached, err := c.subscribe(to.base(), req)
		c.measure("Subscribe", start, err)
		to.attached.Store(attached)
		frame, _ := result(req.Request, err)
		c.send(frame)
		if err != nil {
			return
		}
		answered()
		req.Schema, req.Start, req.KeyShared, req.Metadata = nil, nil, nil, nil // these can be large
		err = c.deliver(to.ctx, req, to.partition, attached)
		attached.Close()
		if !to.expectsEnd() {
			if outcome.ClassOf(err) != outcome.Closed { // a read has failed, and would again at once
				c.rec.Log().Warn("a Pulsar consumer could not be served", "topic", req.Topic, "subscription", req.Subscription, "error", err)
				wait.Sleep(to.ctx, time.Second)
			}
			if !orTrue(req.Durable) {
				c.expectReader(req.ID)
			}
			c.send(wire.Frame(wire.TypeCloseConsumer, &wire.Of{ID: req.ID, Request: noRequest}, 0))
		}
	})
}

func (c *conn) subscribe(as *attachment, req *wire.Subscribe) (*topic.Consumer, error) {
	name, err := c.topicHeld(as, access.Read, req.Topic)
	if err != nil {
		return nil, err
	}
	if req.Replicated {
		return nil, c.unsupported("replication")
	}
	opts := topic.ConsumerOptions{
		Subscription: req.Subscription, Name: req.Name, Type: topic.Type(req.Type), Durable: orTrue(req.Durable), Compacted: req.Compacted, Priority: req.Priority, Start: topic.Latest(),
	}
	opts.Client = c.client(req.Metadata)
	opts.Pack = opts.Durable && opts.Compacted // a reader needs no acks, and resumes by the stored IDs
	opts.ResetChunks = strings.HasPrefix(c.version, "Pulsar-CPP")
	switch {
	case !opts.Durable && req.RollbackSeconds > 0:
		opts.Start.Time = time.Unix(time.Now().Unix()-min(req.RollbackSeconds, 1e9), 0)
	case !opts.Durable && req.Start != nil: // with that entry: the client drops what it does not want of it
		opts.Start.ID = topic.ID{Ledger: req.Start.Ledger, Entry: req.Start.Entry}
	case req.FromEarliest:
		opts.Start = topic.Earliest()
	}
	if req.Epoch != nil {
		opts.Epoch = *req.Epoch
	}
	if k := req.KeyShared; k != nil && opts.Type == topic.KeyShared {
		for i := 0; k.Sticky && i < len(k.Ranges); i++ {
			opts.Ranges = append(opts.Ranges, topic.HashRange{First: k.Ranges[i].First, Last: k.Ranges[i].Last})
		}
		opts.OutOfOrder = k.OutOfOrder
	}
	ctx, cancel := context.WithTimeout(as.ctx, requestTimeout)
	defer cancel()
	t, err := c.ownAsUser(ctx, name, orTrue(req.MayCreate))
	if err == nil {
		stores := storeNone
		if c.session.May(access.Write, access.PulsarTopic, resourceOf(name)) { // the first schema binds every producer
			stores = storeFirst
		}
		_, err = c.register(ctx, name, req.Schema, stores)
	}
	if err != nil {
		return nil, err
	}
	// A reader that comes back with an ID of another ledger has outlived its topic, and has seen nothing of this one.
	ofAnother := opts.Start.Ledger != t.Ledger() && opts.Start.ID != topic.Latest().ID
	if ofAnother && c.expectsReader(req.ID) {
		opts.Start.ID = topic.Earliest().ID
	}
	return t.Subscribe(ctx, opts)
}

// expectReader notes that a reader is being told to attach again.
func (c *conn) expectReader(id uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.returning) < maxAttached {
		c.returning[id] = true
	}
}

func (c *conn) expectsReader(id uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.returning[id]
}

// deliver sends a consumer its messages until it ends.
func (c *conn) deliver(ctx context.Context, req *wire.Subscribe, partition int32, from *topic.Consumer) error {
	for {
		d, err := from.Receive(ctx)
		if err != nil {
			return err
		}
		if d.End {
			if c.java { // the Go and C++ clients hang up at this command, which they do not know
				c.send(wire.Frame(wire.TypeEndOfTopic, &wire.EndOfTopic{Consumer: req.ID}, 0))
			}
		} else if d.Active != nil {
			c.send(wire.Frame(wire.TypeActiveChange, &wire.ActiveChange{Consumer: req.ID, Active: *d.Active}, 0))
		} else if err := c.sendMessages(ctx, req, partition, d); err != nil {
			return err
		}
	}
}

func (c *conn) sendMessages(ctx context.Context, req *wire.Subscribe, partition int32, d topic.Delivery) error {
	if err := c.delivering.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.delivering.Release(1)
	var size int
	for _, m := range d.Messages {
		size += len(m.Data) + 64
	}
	taken, err := c.front.Out.Take(ctx, int64(size))
	if err != nil {
		return err
	}
	defer c.front.Out.Give(taken)
	buffer, _ := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = slices.Grow((*buffer)[:0], size)
	for _, m := range d.Messages {
		message := wire.Message{Consumer: req.ID, ID: idOf(m.ID), Redeliveries: m.Redeliveries, AckSet: m.Unacked}
		message.ID.Partition = &partition
		if req.Epoch != nil {
			message.Epoch = &d.Epoch
		}
		*buffer = append(append(*buffer, wire.Frame(wire.TypeMessage, &message, len(m.Data))...), m.Data...)
	}
	c.send(*buffer)
	return nil
}

// consumer counts one that its client has let go of as not attached.
// Its goroutine can last for as long as the client leaves a write unread.
func (c *conn) consumer(id uint64) (*consumer, *topic.Consumer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := c.consumers[id]
	if found == nil || found.attached.Load() == nil || found.ctx.Err() != nil {
		return found, nil, errNotAttached(id)
	}
	return found, found.attached.Load(), nil
}

func errNotAttached(id uint64) error {
	return outcome.Wrap(outcome.Invalid, wire.ConsumerNotFound, "consumer %d is not attached", id)
}

func (c *conn) flow(req *wire.Flow) error {
	if _, attached, _ := c.consumer(req.Consumer); attached != nil {
		attached.Flow(req.Permits)
	}
	return nil
}

func (c *conn) redeliver(req *wire.Redeliver) error {
	if _, attached, _ := c.consumer(req.Consumer); attached != nil {
		var ids []topic.ID
		for _, id := range req.IDs {
			ids = append(ids, topic.ID{Ledger: id.Ledger, Entry: id.Entry})
		}
		attached.Redeliver(*cmp.Or(req.Epoch, new(uint64)), ids...)
	}
	return nil
}

// ack takes acks in at once. A receipt waits until they are durable.
func (c *conn) ack(req *wire.Ack) error {
	start := c.rec.Start()
	_, attached, err := c.consumer(req.Consumer)
	if req.TxnLow|req.TxnHigh != 0 {
		err = c.unsupported("transactions")
	} else if err == nil {
		acks := make([]topic.Ack, len(req.IDs))
		for i, id := range req.IDs {
			acks[i] = topic.Ack{ID: topic.ID{Ledger: id.Ledger, Entry: id.Entry}, Unacked: id.AckSet}
		}
		ctx, cancel := context.WithTimeout(c.ctx, requestTimeout)
		err = attached.Ack(ctx, req.Cumulative, acks...)
		cancel()
	}
	if req.Request == nil {
		c.measure("Ack", start, err)
		return nil
	}
	return c.later("Ack", func(ctx context.Context) ([]byte, error) {
		res := wire.AckResponse{Consumer: req.Consumer, Request: *req.Request}
		if err == nil {
			err = attached.Flush(ctx)
		}
		if err != nil {
			f := failure(0, err)
			res.Code, res.Message = &f.Code, &f.Message
		}
		return wire.Frame(wire.TypeAckResponse, &res, 0), err
	})
}

func (c *conn) closeConsumer(req *wire.Of) error {
	found, attached, _ := c.consumer(req.ID)
	if found != nil {
		found.leave()
	}
	return c.later("CloseConsumer", func(ctx context.Context) ([]byte, error) {
		if found != nil {
			<-found.ended
		}
		c.mu.Lock()
		delete(c.returning, req.ID)
		c.mu.Unlock()
		if attached != nil {
			_ = attached.Flush(ctx) // the client asked for no receipt, and they are tried again
		}
		return result(req.Request, nil)
	})
}

// seek is answered after its consumer has been told to attach again, as clients expect.
func (c *conn) seek(ctx context.Context, req *wire.Seek) ([]byte, error) {
	found, attached, err := c.consumer(req.Consumer)
	switch {
	case err != nil:
	case req.ID != nil:
		err = attached.Seek(ctx, topic.Position{ID: topic.ID{Ledger: req.ID.Ledger, Entry: req.ID.Entry}}, req.ID.AckSet)
	case req.Time != nil:
		err = attached.Seek(ctx, topic.Position{Time: time.UnixMilli(min(max(*req.Time, 1), 9e12))}, nil)
	default:
		err = outcome.New(outcome.Invalid, "a seek needs an ID or a time")
	}
	if err == nil {
		<-found.ended
	}
	return result(req.Request, err)
}

// unsubscribe sends its own answer. A failure may end the consumer, and a client attaches again only if it hears of that afterwards.
func (c *conn) unsubscribe(ctx context.Context, req *wire.Unsubscribe) ([]byte, error) {
	found, attached, err := c.consumer(req.Consumer)
	if err == nil {
		found.unsubscribing <- struct{}{}
		defer func() { <-found.unsubscribing }()
		// The client draws that wait out by leaving an earlier answer unread, and the consumer may have lost its right since.
		if found.ctx.Err() != nil {
			err = errNotAttached(req.Consumer)
		} else {
			err = attached.Unsubscribe(ctx, req.Force)
		}
		if err == nil {
			found.unsubscribed = true
		}
	}
	frame, _ := result(req.Request, err)
	c.send(frame)
	return nil, err
}

func (c *conn) lastID(ctx context.Context, req *wire.Of) ([]byte, error) {
	found, attached, err := c.consumer(req.ID)
	var last topic.Last
	if err == nil {
		last, err = attached.Last(ctx)
	}
	if err != nil {
		return result(req.Request, err)
	}
	res := wire.LastIDResponse{Request: req.Request, Last: idOf(last.ID), MarkDelete: idOf(last.Acked)}
	res.Last.BatchIndex, res.Last.Partition, res.MarkDelete.Partition = &last.BatchIndex, &found.partition, &found.partition
	return wire.Frame(wire.TypeLastIDResponse, &res, 0), nil
}

func (c *conn) consumerStats(_ context.Context, req *wire.ConsumerStats) ([]byte, error) {
	_, attached, err := c.consumer(req.Consumer)
	if err != nil {
		return wire.Frame(wire.TypeConsumerStatsResponse, failure(req.Request, err), 0), err
	}
	own, of := attached.Stats()
	return wire.Frame(wire.TypeConsumerStatsResponse, &wire.ConsumerStatsResponse{
		Request: req.Request, Name: own.Name, Permits: uint64(max(own.Permits, 0)), Unacked: uint64(own.Unacked), Type: of.Type.String(), Backlog: uint64(of.Backlog),
	}, 0), nil
}
