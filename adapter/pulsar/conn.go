package pulsar

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/adapter/internal/front"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// maxMessageBytes is what clients are told to keep to. A frame has padding beyond it for its command and metadata.
	maxMessageBytes, framePadding = 5 << 20, 10 << 10
	maxLoginBytes                 = 64 << 10
	// smallFrame is the size up to which a frame is not charged to the budget, so that acks pass bulk.
	smallFrame = 4 << 10
	// A connection that has been silent for keepAlive is pinged, and ended after as long again. A frame must cross within transferTimeout.
	keepAlive, transferTimeout = 30 * time.Second, time.Minute
	// maxRequests bounds a connection's requests under way, and maxAttached its producers and consumers.
	maxRequests, maxAttached = 1024, 100_000
	// A request counts once more for each requestBytes of its command.
	requestBytes    = 16 << 10
	protocolVersion = 21
)

// conn is one client. Its reader does what must stay in order: sends, flows and acks. Other requests, and
// each producer and consumer, have goroutines of their own.
type conn struct {
	*Server
	net net.Conn
	in  *bufio.Reader
	// ctx ends with the connection, and has the cause.
	ctx       context.Context
	hangUp    context.CancelCauseFunc
	wg        sync.WaitGroup
	requests  *semaphore.Weighted
	weight    int64 // of the command that the reader has
	connected bool
	session   *access.Session
	java      bool          // whether it is that client
	version   string        // the client's
	writing   chan struct{} // a lock, which is a channel so that fake time passes while a write waits
	// delivering is a lock on the connection's one claim on the budget, so that a client that does not read cannot take it all.
	delivering *semaphore.Weighted

	mu        sync.Mutex
	producers map[uint64]*producer
	consumers map[uint64]*consumer
	// refused has the answer to a producer's next attempt to attach, if an entry of its has been refused.
	refused map[uint64]error
	// returning has the readers that have been told to attach again, until they are closed.
	returning map[uint64]bool
	// held counts the producers and consumers by the right that each was let in on.
	held map[right]int
}

func (s *Server) serve(ctx context.Context, nc net.Conn) error {
	c := &conn{
		Server: s, net: nc, in: bufio.NewReaderSize(nc, 16<<10), requests: semaphore.NewWeighted(maxRequests), writing: make(chan struct{}, 1),
		delivering: semaphore.NewWeighted(1), producers: map[uint64]*producer{}, consumers: map[uint64]*consumer{}, refused: map[uint64]error{},
		returning: map[uint64]bool{}, held: map[right]int{},
	}
	c.ctx, c.hangUp = context.WithCancelCause(ctx)
	context.AfterFunc(c.ctx, func() { _ = nc.Close() }) // which ends its reads and writes
	c.hangUp(s.front.Guard(c.read))
	c.wg.Wait()
	return context.Cause(c.ctx)
}

// spawn runs something that belongs to the connection.
func (c *conn) spawn(do func()) {
	c.wg.Go(func() {
		if err := c.front.Guard(func() error { do(); return nil }); err != nil {
			c.hangUp(err)
		}
	})
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (c *conn) read() error {
	_ = c.net.SetDeadline(time.Now().Add(keepAlive)) // for the login and TLS; if it fails, so does the read
	for pinged := false; ; {
		_, err := c.in.Peek(4)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded) && c.connected && !pinged:
			pinged = true
			c.send(wire.Frame(wire.TypePing, &wire.Empty{}, 0))
		case err != nil:
			return err
		default:
			pinged = false
			if err := c.take(); err != nil {
				return err
			}
		}
		_ = c.net.SetReadDeadline(time.Now().Add(keepAlive))
	}
}

func (c *conn) frameLimit() int { return min(c.front.MaxFrameBytes, maxMessageBytes+framePadding) }

// take reads one frame, and acts on it.
func (c *conn) take() error {
	prefix, _ := c.in.Peek(4) // it is there
	size := int64(binary.BigEndian.Uint32(prefix))
	if size > int64(c.frameLimit()) || (size > maxLoginBytes && !c.connected) {
		return front.TooLarge
	}
	if size > smallFrame && c.connected {
		taken, err := c.front.In.Take(c.ctx, size)
		if err != nil {
			return err
		}
		defer c.front.In.Give(taken)
		_ = c.net.SetReadDeadline(time.Now().Add(transferTimeout))
	}
	buffer, _ := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = slices.Grow((*buffer)[:0], int(4+size))[:4+size]
	if _, err := io.ReadFull(c.in, *buffer); err != nil {
		return err
	}
	kind, command, entry, err := wire.Split((*buffer)[4:])
	if err == nil && c.connected == (kind == wire.TypeConnect) {
		return front.Unauthenticated
	}
	if err == nil {
		c.weight = 1 + int64(len(command))/requestBytes
		err = c.dispatch(kind, command, entry)
	}
	if errors.Is(err, wire.ErrMalformed) {
		return fmt.Errorf("%w: command %d", front.Malformed, kind)
	}
	return err
}

func (c *conn) dispatch(kind wire.Type, command, entry []byte) error {
	switch kind {
	case wire.TypeConnect:
		return inOrder(command, c.connect)
	case wire.TypeSend:
		return inOrder(command, func(req *wire.Send) error { return c.publish(req, entry) })
	case wire.TypeFlow:
		return inOrder(command, c.flow)
	case wire.TypeAck:
		return inOrder(command, c.ack)
	case wire.TypeRedeliver:
		return inOrder(command, c.redeliver)
	case wire.TypeProducer:
		return inOrder(bytes.Clone(command), c.addProducer)
	case wire.TypeSubscribe:
		return inOrder(bytes.Clone(command), c.addConsumer)
	case wire.TypeCloseProducer:
		return inOrder(command, c.closeProducer)
	case wire.TypeCloseConsumer:
		return inOrder(command, c.closeConsumer)
	case wire.TypePing:
		c.send(wire.Frame(wire.TypePong, &wire.Empty{}, 0))
	case wire.TypePong:
	case wire.TypePartitionedMetadata:
		return aside(c, "PartitionedMetadata", command, c.partitionedMetadata)
	case wire.TypeLookup:
		return aside(c, "Lookup", command, c.lookup)
	case wire.TypeTopics:
		return aside(c, "GetTopicsOfNamespace", command, c.topicsOfNamespace)
	case wire.TypeGetSchema:
		return aside(c, "GetSchema", command, c.getSchema)
	case wire.TypeAddSchema:
		return aside(c, "GetOrCreateSchema", command, c.addSchema)
	case wire.TypeSeek:
		return aside(c, "Seek", command, c.seek)
	case wire.TypeUnsubscribe:
		return aside(c, "Unsubscribe", command, c.unsubscribe)
	case wire.TypeLastID:
		return aside(c, "GetLastMessageId", command, c.lastID)
	case wire.TypeConsumerStats:
		return aside(c, "ConsumerStats", command, c.consumerStats)
	default:
		return inOrder(command, func(req *wire.Request) error { return c.refuseCommand(kind, req.Request) })
	}
	return nil
}

// inOrder handles a command on the reader. An error ends the connection.
func inOrder[T any](command []byte, handle func(*T) error) error {
	req := new(T)
	if err := wire.Decode(command, req); err != nil {
		return err
	}
	return handle(req)
}

// aside handles a request beside the others. It answers with a frame, and returns the error that this tells of.
func aside[T any](c *conn, api metrics.Word, command []byte, handle func(context.Context, *T) ([]byte, error)) error {
	return inOrder(bytes.Clone(command), func(req *T) error {
		return c.later(api, func(ctx context.Context) ([]byte, error) { return handle(ctx, req) })
	})
}

// admit has the reader wait for room for its request, so a client that asks too much at once is only slowed. answered may be repeated.
func (c *conn) admit() (answered func(), err error) {
	weight := c.weight
	if err := c.requests.Acquire(c.ctx, weight); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { c.requests.Release(weight) }), nil
}

// later answers the reader's request on a goroutine of its own.
func (c *conn) later(api metrics.Word, handle func(context.Context) ([]byte, error)) error {
	answered, err := c.admit()
	if err != nil {
		return err
	}
	start := c.rec.Start()
	c.spawn(func() {
		defer answered()
		ctx, cancel := context.WithTimeout(c.Server.ctx, requestTimeout)
		defer cancel()
		frame, err := handle(ctx)
		c.measure(api, start, err)
		if frame != nil {
			c.send(frame)
		}
	})
	return nil
}

func (s *Server) measure(api metrics.Word, start time.Time, err error) {
	labels := metrics.Labels{Kind: api, Protocol: protocol}
	s.rec.Since(metrics.RequestDuration, start, labels)
	if err != nil {
		labels.Code = wire.Code(topic.Code(err)).Error()
	}
	s.rec.Add(metrics.Requests, 1, labels)
}

// send writes whole frames, or ends the connection.
func (c *conn) send(frames []byte) {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	_ = c.net.SetWriteDeadline(time.Now().Add(transferTimeout)) // if it fails, so does the write
	if _, err := c.net.Write(frames); err != nil {
		c.hangUp(err)
	}
}

// failure tells a client of an error. The text of a store's failure is the operator's business.
func failure(request uint64, err error) *wire.Failure {
	f := &wire.Failure{Request: request, Code: wire.Code(topic.Code(err)), Message: err.Error()}
	if f.Code == wire.ServiceNotReady || f.Code == wire.PersistenceError {
		f.Message = fmt.Sprintf("the topic cannot be served here now, with class %v", outcome.ClassOf(err))
	}
	return f
}

// result is the answer to a request that has nothing to say but how it ended.
func result(request uint64, err error) ([]byte, error) {
	if err != nil {
		return wire.Frame(wire.TypeError, failure(request, err), 0), err
	}
	return wire.Frame(wire.TypeSuccess, &wire.Success{Request: request}, 0), nil
}

func (c *conn) connect(req *wire.Connect) error {
	if !c.logIn(req) {
		c.send(wire.Frame(wire.TypeError, &wire.Failure{Request: noRequest, Code: wire.AuthenticationError, Message: "the token is missing or wrong"}, 0))
		return front.Unauthenticated
	}
	c.version = req.ClientVersion[:min(len(req.ClientVersion), maxClientBytes)]
	c.connected, c.java = true, strings.HasPrefix(req.ClientVersion, "Pulsar-Java")
	c.send(wire.Frame(wire.TypeConnected, &wire.Connected{
		ServerVersion: "Headwater", ProtocolVersion: min(req.ProtocolVersion, protocolVersion),
		MaxMessageSize: int32(max(c.frameLimit()-framePadding, c.frameLimit()/2)), Features: wire.Features{MetadataWithoutCreation: true},
	}, 0))
	return nil
}

// noRequest marks what the server sends unasked.
const noRequest = 1<<64 - 1

// refuseCommand answers what is known and not supported in the way that its client waits for.
func (c *conn) refuseCommand(kind wire.Type, request uint64) error {
	switch {
	case kind == wire.TypeCoordinatorConnect:
		c.send(wire.Frame(kind+1, failure(request, c.unsupported("transactions")), 0))
	case kind >= wire.TypeNewTransaction && kind < wire.TypeCoordinatorConnect && kind%2 == 0:
		c.send(wire.Frame(kind+1, new(wire.TransactionFailure(*failure(request, c.unsupported("transactions")))), 0))
	case kind == wire.TypeWatchTopics || kind == wire.TypeUnwatchTopics:
		c.send(wire.Frame(wire.TypeError, failure(request, c.unsupported("topic_watchers")), 0))
	default:
		return fmt.Errorf("%w: command %d", front.Unsupported, kind)
	}
	return nil
}
