package pulsar

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/internal/front"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/outcome"
)

// maxPipelined bounds a producer's sends that wait for their receipts.
const maxPipelined = 1024

// attachment is a producer's or a consumer's ID on a connection. Its goroutine has it from the request on.
type attachment struct {
	// ctx ends when the client lets go, and ended is closed when the goroutine has.
	ctx   context.Context
	leave context.CancelFunc
	ended chan struct{}
	// holds is the right that it was let in on. It is the goroutine's.
	holds *right
}

func (c *conn) attachment() attachment {
	ctx, leave := context.WithCancel(c.ctx)
	return attachment{ctx: ctx, leave: leave, ended: make(chan struct{})}
}

func (a *attachment) base() *attachment { return a }

// attach gives an ID to a new attachment, and runs it once the last with that ID has ended.
// A client repeats an ID when it has given up on a request, or is coming back. It counts as a request until run calls answered.
func attach[T interface {
	comparable
	base() *attachment
}](c *conn, all map[uint64]T, id uint64, next T, run func(answered func())) error {
	answered, err := c.admit()
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	old, replaces := all[id]
	if len(c.producers)+len(c.consumers)+len(c.refused) >= maxAttached {
		return front.TooLarge
	}
	all[id] = next
	if replaces {
		old.base().leave()
	}
	c.spawn(func() {
		defer answered()
		defer close(next.base().ended)
		defer c.dropRight(next.base())
		defer next.base().leave()
		if replaces {
			<-old.base().ended
		}
		run(answered)
		c.mu.Lock()
		defer c.mu.Unlock()
		if all[id] == next {
			delete(all, id)
		}
	})
	return nil
}

type producer struct {
	attachment
	attached atomic.Pointer[topic.Producer]
	// sends has what is to be answered, in order.
	sends chan sent
	// sending is a lock, held from a send's start until it is in sends. It is not a semaphore,
	// because answerSends must go on taking from sends while it waits for the lock, whose holder may be waiting for room there.
	sending chan struct{}
}

// sent is a send, or with no command the end of them.
type sent struct {
	*wire.Send
	append *topic.Append
	err    error
	began  time.Time
}

func (c *conn) addProducer(req *wire.Producer) error {
	p := &producer{attachment: c.attachment(), sends: make(chan sent, maxPipelined), sending: make(chan struct{}, 1)}
	return attach(c, c.producers, req.ID, p, func(answered func()) {
		start := c.rec.Start()
		attached, success, err := c.openProducer(p.base(), req, answered)
		c.measure("Producer", start, err)
		if attached != nil {
			defer attached.Close()
		}
		if err != nil {
			c.send(wire.Frame(wire.TypeError, failure(req.Request, err), 0))
			return
		}
		p.attached.Store(attached)
		c.send(wire.Frame(wire.TypeProducerSuccess, success, 0))
		answered()
		c.answerSends(req.ID, p, attached)
	})
}

func (c *conn) openProducer(as *attachment, req *wire.Producer, answered func()) (p *topic.Producer, success *wire.ProducerSuccess, err error) {
	name, err := c.topicHeld(as, access.Write, req.Topic)
	if err == nil && req.InitialSubscription != "" {
		err = permit(c.session, access.Read, name)
	}
	err = cmp.Or(c.takeRefusal(req.ID), err)
	if err != nil {
		return nil, nil, err
	}
	if req.Transactional {
		return nil, nil, c.unsupported("transactions")
	}
	client := c.client(req.Metadata)
	req.Metadata = nil // it can be large
	call, cancel := context.WithTimeout(as.ctx, requestTimeout)
	defer cancel()
	success = &wire.ProducerSuccess{Request: req.Request, LastSequence: -1}
	t, err := c.ownAsUser(call, name, true)
	if err == nil {
		success.SchemaVersion, err = c.register(call, name, req.Schema, storeAny)
		req.Schema = nil // it would keep the whole command in memory
	}
	if err == nil && req.InitialSubscription != "" {
		err = t.CreateSubscription(call, req.InitialSubscription, topic.Earliest())
		if outcome.ClassOf(err) == outcome.Exists {
			err = nil
		}
	}
	opts := topic.ProducerOptions{Name: req.Name, Access: topic.Access(req.Access), Epoch: req.TopicEpoch, Client: client}
	if !orTrue(req.NamedByUser) { // nobody else can have a name that the server made up
		opts.NamedByServer, opts.Reconnects = true, req.Epoch
	}
	if err == nil {
		p, err = t.Producer(opts)
	}
	if err != nil {
		return nil, nil, err
	}
	success.Name = p.Name()
	if p.Waits() {
		c.send(wire.Frame(wire.TypeProducerSuccess, success, 0))
		answered()
	}
	epoch, sequence, err := p.Ready(as.ctx)
	success.Ready, success.LastSequence = true, sequence
	if opts.Access != topic.SharedAccess {
		success.TopicEpoch = &epoch
	}
	return p, success, err
}

func (c *conn) producer(id uint64) *producer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.producers[id]
}

// publish drops the sends of a producer that has ended: its client is told so, and sends them again.
func (c *conn) publish(req *wire.Send, entry []byte) error {
	p := c.producer(req.Producer)
	if p == nil || p.attached.Load() == nil {
		return nil
	}
	select {
	case p.sending <- struct{}{}:
		defer func() { <-p.sending }()
	case <-p.ctx.Done():
		return nil
	}
	s := sent{Send: req, began: c.rec.Start()}
	if req.TxnLow|req.TxnHigh != 0 {
		s.err = c.unsupported("transactions")
		p.attached.Load().Close()
	} else {
		ctx, cancel := context.WithTimeout(p.ctx, requestTimeout)
		s.append, s.err = p.attached.Load().Send(ctx, entry)
		cancel()
	}
	p.enqueue(s)
	return nil
}

func (p *producer) enqueue(s sent) bool {
	select {
	case p.sends <- s:
		return true
	case <-p.ctx.Done():
		return false
	}
}

// answerSends gives receipts in order. An append that fails, or is in doubt, gets no answer: the client
// is told to attach again, which takes a topic that knows its outcome, and then sends it again.
func (c *conn) answerSends(id uint64, p *producer, attached *topic.Producer) {
	var frames []byte
	defer func() {
		attached.Close()
		if p.ctx.Err() == nil {
			c.send(append(frames, wire.Frame(wire.TypeCloseProducer, &wire.Of{ID: id, Request: noRequest}, 0)...))
		}
	}()
	for {
		var s sent
		select {
		case s = <-p.sends:
		case <-attached.Done():
			select {
			case s = <-p.sends:
			case p.sending <- struct{}{}: // no send is under way that could say why, and none will be
				if len(p.sends) == 0 {
					return
				}
				s = <-p.sends
				<-p.sending
			}
		case <-p.ctx.Done():
			return
		}
		if s.Send == nil {
			p.leave()
			return
		}
		var stored topic.ID
		if s.err == nil {
			stored, s.err = s.append.Wait(p.ctx)
		}
		c.measure("Send", s.began, s.err)
		switch {
		case s.err == nil:
			frames = append(frames, wire.Frame(wire.TypeSendReceipt, &wire.SendReceipt{Producer: id, Sequence: s.Sequence, Highest: s.Highest, ID: idOf(stored)}, 0)...)
		case s.append == nil && refusesEntry(s.err):
			frames = append(frames, c.refuseSend(id, s)...)
			return
		default:
			return
		}
		c.send(frames)
		frames = frames[:0]
	}
}

// refusesEntry reports whether the error of a send that was never submitted would be the same if the entry were sent again.
func refusesEntry(err error) bool {
	switch outcome.ClassOf(err) {
	case outcome.Invalid, outcome.TooLarge, outcome.Unsupported, outcome.Refused:
		return !endsProducer(err)
	default:
		return false
	}
}

// endsProducer reports whether an error is about the producer and not its entry. The client hears of it when it attaches again.
func endsProducer(err error) bool {
	code := wire.Code(topic.Code(err))
	return code == wire.ProducerFenced || code == wire.TopicTerminated
}

// refuseSend returns what goes before the CloseProducer, for an entry that is known not to be stored.
//
// Only Java's client gives an entry up at a NotAllowedError. Go's stops listening for its producer, for good, and at any
// other error it sends the entry again. But it fails all that is pending, and goes on, if it is once blocked from attaching.
func (c *conn) refuseSend(id uint64, s sent) []byte {
	f, sequence := failure(0, s.err), s.Sequence
	if f.Code == wire.NotAllowedError && !c.java {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.refused[id] = outcome.Wrap(outcome.Invalid, wire.ProducerBlocked, "the entry with sequence ID %d was refused, and those after it with it: %s", sequence, f.Message)
		return nil
	}
	if f.Code == wire.NotAllowedError { // it knows a batch by its last
		sequence = max(sequence, s.Highest)
	}
	return wire.Frame(wire.TypeSendError, &wire.SendError{Producer: id, Sequence: sequence, Code: f.Code, Message: f.Message}, 0)
}

func (c *conn) takeRefusal(id uint64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.refused[id]
	delete(c.refused, id)
	return err
}

func idOf(id topic.ID) wire.MessageID { return wire.MessageID{Ledger: id.Ledger, Entry: id.Entry} }

// closeProducer is answered after the sends before it.
func (c *conn) closeProducer(req *wire.Of) error {
	p := c.producer(req.ID)
	if p != nil && (p.attached.Load() == nil || !p.enqueue(sent{})) {
		p.leave()
	}
	return c.later("CloseProducer", func(context.Context) ([]byte, error) {
		if p != nil {
			<-p.ended
		}
		_ = c.takeRefusal(req.ID) // it is not coming back
		return result(req.Request, nil)
	})
}
