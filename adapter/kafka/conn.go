package kafka

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/adapter/internal/front"
	"github.com/headwater-log/headwater/metrics"
)

const (
	// These bound a connection's requests that wait for their answers, and the memory that those keep.
	maxPipelined, maxPipelinedBytes = 128, 4 << 20
	// A frame must cross within transferTimeout. A connection may be silent for idleTimeout, and take loginTimeout to log in.
	transferTimeout, idleTimeout, loginTimeout = time.Minute, 10 * time.Minute, 30 * time.Second
	// smallFrame is the size up to which a request is not charged to the budget, so that heartbeats pass bulk.
	smallFrame = 4 << 10
)

// conn is one client. A reader takes its requests, and a writer answers them in order. Produce requests
// are submitted by the reader, so that they share flushes. Any other runs alone, on the writer.
type conn struct {
	*Server
	net     net.Conn
	in      *bufio.Reader
	login   login
	replies chan reply
	// pipelined is the sum of the replies' sizes.
	pipelined atomic.Int64
	// gone is closed once nothing more can be read, which ends long waits.
	gone chan struct{}
	// passed is the first partition that had batches and got none into the last Fetch's answer. It is the writer's.
	passed fetchKey
	// pipeline is the reader's.
	pipeline pipeline
}

type reply struct {
	header
	*call
	began time.Time
	size  int64
	// finish returns the response, or nil if the client wants none.
	finish func() kmsg.Response
	// done, if set, is closed once it has been written.
	done chan struct{}
}

// buffers holds frames, both ways.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

func getBuffer() *[]byte {
	buffer, _ := buffers.Get().(*[]byte)
	return buffer
}

func putBuffer(buffer *[]byte) {
	if cap(*buffer) <= 8<<20 {
		buffers.Put(buffer)
	}
}

func (s *Server) serve(ctx context.Context, nc net.Conn) error {
	c := &conn{
		Server: s, net: nc, in: bufio.NewReaderSize(nc, 16<<10), replies: make(chan reply, maxPipelined), gone: make(chan struct{}),
		login: login{by: time.Now().Add(loginTimeout)},
	}
	written := make(chan error, 1)
	go func() { written <- c.write() }()
	err := s.front.Guard(func() error { return c.read(ctx) })
	close(c.gone)
	close(c.replies)
	return cmp.Or(<-written, err)
}

func (c *conn) read(ctx context.Context) error {
	// The first request comes soon, which also bounds a TLS handshake.
	_ = c.net.SetDeadline(c.login.by) // if it fails, so does the read
	for alone := (chan struct{})(nil); ; {
		// Waiting for the next request is how a client's leaving is noticed. The writer renews the deadline.
		if _, err := c.in.Peek(1); err != nil {
			return err
		}
		if alone != nil {
			select {
			case <-alone:
			case <-ctx.Done(): // or Close would wait for a whole long poll, or rebalance
				return ctx.Err()
			}
		}
		r, err := c.take(ctx)
		if err != nil {
			return err
		}
		if r.finish != nil {
			c.replies <- r
		}
		alone = r.done
	}
}

// expect sets how long the next read may take.
func (c *conn) expect(within time.Duration) {
	deadline := time.Now().Add(within)
	if !c.login.done {
		deadline = c.login.by
	}
	_ = c.net.SetReadDeadline(deadline) // if it fails, so does the read
}

// take reads one request, and submits it if it is a Produce.
func (c *conn) take(ctx context.Context) (r reply, err error) {
	if err := c.checkLogin(); err != nil {
		return r, err
	}
	c.expect(transferTimeout)
	prefix, err := c.in.Peek(6)
	if err != nil {
		return r, err
	}
	size, limit, cost := int64(int32(binary.BigEndian.Uint32(prefix))), int64(c.front.MaxFrameBytes), int64(1)
	produces := binary.BigEndian.Uint16(prefix[4:]) == uint16(kmsg.Produce)
	if !c.login.done {
		limit, cost = min(limit, maxLoginBytes), 0
	} else if !produces {
		limit, cost = min(limit, maxOtherBytes), expansion
	}
	if size < 2 {
		return r, front.Malformed
	}
	if size > limit {
		return r, front.TooLarge
	}
	if size > smallFrame && cost > 0 {
		cost, err = c.front.In.Take(ctx, cost*size)
		if err != nil {
			return r, err
		}
		defer c.front.In.Give(cost)
		c.expect(transferTimeout)
	}
	buffer := new([]byte)
	if produces { // its bytes are copied by the time that it is submitted
		buffer = getBuffer()
		defer putBuffer(buffer)
	}
	*buffer = slices.Grow((*buffer)[:0], int(4+size))[:4+size]
	if _, err := io.ReadFull(c.in, *buffer); err != nil {
		return r, err
	}
	if c.login.bare {
		return r, c.authenticateBare(ctx, (*buffer)[4:])
	}
	var req kmsg.Request
	r.header, req, err = parse((*buffer)[4:], c.apis)
	if err != nil {
		return r, err
	}
	if key := kmsg.Key(r.key); !c.login.done && key != kmsg.ApiVersions && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate {
		return r, front.Unauthenticated
	}
	// The client's leaving does not cancel its requests: it may have sent them without waiting.
	r.call, r.began = &call{conn: c, ctx: ctx, clientID: r.header.clientID}, c.rec.Start()
	if produce, ok := req.(*kmsg.ProduceRequest); ok {
		r.finish, r.size = r.produce(produce), answerSize(produce)
		if c.pipelined.Add(r.size) > maxPipelinedBytes {
			r.done = make(chan struct{})
		}
		c.expect(idleTimeout)
		return r, nil
	}
	r.done, r.finish = make(chan struct{}), func() kmsg.Response {
		var cancel context.CancelFunc
		r.ctx, cancel = context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		res := r.permit(req)
		if versions, ok := res.(*kmsg.ApiVersionsResponse); ok && r.version != req.GetVersion() {
			versions.ErrorCode = r.note(unsupportedVersion)
		}
		return res
	}
	if c.login.done { // it may wait for as long as a rebalance takes
		_ = c.net.SetReadDeadline(time.Time{})
	}
	return r, nil
}

// write answers until the reader ends. After a failure it only lets the reader go.
func (c *conn) write() (failure error) {
	buffer := getBuffer()
	defer func() { putBuffer(buffer) }()
	for r := range c.replies {
		if failure == nil {
			failure = c.front.Guard(func() error { return c.answerOne(r, buffer) })
			if failure != nil {
				_ = c.net.Close() // which ends the reader
			}
		}
		c.pipelined.Add(-r.size)
		if r.held > 0 {
			c.front.Out.Give(r.held)
		}
		if cap(*buffer) > smallAnswer { // an idle connection keeps little
			putBuffer(buffer)
			buffer = new([]byte)
		}
		if r.done != nil {
			c.expect(idleTimeout)
			close(r.done)
		}
	}
	return failure
}

func (c *conn) answerOne(r reply, buffer *[]byte) error {
	res := r.finish()
	labels := metrics.Labels{Kind: metrics.Word(kmsg.NameForKey(r.key)), Protocol: protocol}
	c.rec.Since(metrics.RequestDuration, r.began, labels)
	if r.code != 0 {
		labels.Code = kerr.TypedErrorForCode(r.code).Message
	}
	c.rec.Add(metrics.Requests, 1, labels)
	if res == nil {
		return r.hangUp
	}
	if r.held > int64(cap(*buffer)) {
		*buffer = slices.Grow((*getBuffer())[:0], int(r.held)+smallFrame)
	}
	*buffer = appendResponse((*buffer)[:0], r.header, res)
	r.release(nil)
	if err := c.charge(r, buffer); err != nil {
		return err
	}
	return cmp.Or(c.send(*buffer), r.hangUp)
}

func (c *conn) send(frame []byte) error {
	_ = c.net.SetWriteDeadline(time.Now().Add(transferTimeout)) // if it fails, so does the write
	_, err := c.net.Write(frame)
	return err
}
