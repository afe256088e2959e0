// Package front is the network side of a protocol server: its listener, TLS, and limits.
package front

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/adapter"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

// Offence is something a client did that ends its connection.
type Offence metrics.Word

const (
	Malformed       Offence = "malformed"
	TooLarge        Offence = "too_large"
	Unsupported     Offence = "unsupported"
	Unauthenticated Offence = "unauthenticated"
	TooMany         Offence = "too_many"
)

func (o Offence) Error() string { return string(o) }

// Budget is bytes that connections share. A claim above all of it takes all of it.
type Budget struct {
	size int64
	free *semaphore.Weighted
}

func newBudget(size int64) *Budget { return &Budget{size, semaphore.NewWeighted(size)} }

// Take waits for some bytes, in turn.
func (b *Budget) Take(ctx context.Context, n int64) (taken int64, err error) {
	n = min(n, b.size)
	if err := b.free.Acquire(ctx, n); err != nil {
		return 0, err
	}
	return n, nil
}

// Try takes some bytes if they are free now.
func (b *Budget) Try(n int64) bool { return b.free.TryAcquire(n) }

// Give returns what was taken.
func (b *Budget) Give(n int64) { b.free.Release(n) }

// Front accepts a server's connections.
type Front struct {
	adapter.Options
	// Host and Port are what it advertises.
	Host    string
	Port    int32
	In, Out *Budget
	// Gate is set by OpenGate.
	Gate *access.Gate

	listener net.Listener
	rec      *metrics.Recorder
	labels   metrics.Labels
	open     atomic.Int64
	ctx      context.Context
	cancel   context.CancelFunc
	// accepting has the goroutine that accepts, and serving those of the connections.
	accepting, serving sync.WaitGroup
	// mu keeps a connection from being added once ctx has ended.
	mu sync.Mutex
}

// New checks the options against a listener, and fills in their defaults.
func New(listener net.Listener, opts adapter.Options, rec *metrics.Recorder, protocol string) (*Front, error) {
	verified := opts.TLS != nil && opts.TLS.ClientAuth == tls.RequireAndVerifyClientCert
	if opts.Node < 0 || min(opts.MaxConnections, opts.MaxFrameBytes) < 0 || opts.InflightBytes < 0 || opts.LeaseTTL < 0 {
		return nil, outcome.New(outcome.Invalid, "a server's option is negative")
	}
	if tcp, ok := listener.Addr().(*net.TCPAddr); ok && !tcp.IP.IsLoopback() && !opts.NeedsLogin() && !verified && !opts.Unauthenticated {
		return nil, outcome.New(outcome.Invalid, "%v is beyond loopback, so it needs users, client certificates, or leave to be unauthenticated", tcp)
	}
	opts.Advertise, opts.LeaseTTL = cmp.Or(opts.Advertise, listener.Addr().String()), cmp.Or(opts.LeaseTTL, 6*time.Second)
	opts.MaxConnections, opts.MaxFrameBytes = cmp.Or(opts.MaxConnections, 10_000), cmp.Or(opts.MaxFrameBytes, 100<<20)
	opts.InflightBytes = cmp.Or(opts.InflightBytes, 256<<20)
	host, portText, _ := net.SplitHostPort(opts.Advertise) // it leaves them empty if it fails
	port, _ := strconv.ParseUint(portText, 10, 32)
	if host == "" || net.ParseIP(host).IsUnspecified() || port == 0 || port > 65535 {
		return nil, outcome.New(outcome.Invalid, "clients cannot be sent to %q: say which host:port to advertise", opts.Advertise)
	}
	f := &Front{
		Options: opts, Host: host, Port: int32(port), In: newBudget(opts.InflightBytes), Out: newBudget(opts.InflightBytes),
		listener: listener, rec: rec, labels: metrics.Labels{Protocol: protocol},
	}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	return f, nil
}

// Serve gives each connection to handle, on a goroutine of its own, until Close ends the context and the connection.
func (f *Front) Serve(handle func(context.Context, net.Conn) error) {
	f.accepting.Go(func() {
		defer f.rec.Observe(func(g *metrics.Gauges) { g.Set(metrics.Connections, f.open.Load(), f.labels) })()
		for {
			conn := &hostConn{f: f}
			err := f.callHost("the listener's Accept", func() (err error) {
				conn.inner, err = f.listener.Accept()
				return err
			})
			switch {
			case err == nil && f.open.Load() >= int64(f.MaxConnections):
				f.end(conn, TooMany)
			case err == nil:
				f.admit(conn, handle)
			case f.ctx.Err() != nil || errors.Is(err, net.ErrClosed):
				return
			default: // out of descriptors, say
				f.rec.Log().Warn("accepting a connection failed", "error", err)
				time.Sleep(100 * time.Millisecond)
			}
		}
	})
}

func (f *Front) admit(conn net.Conn, handle func(context.Context, net.Conn) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		f.end(conn, nil)
		return
	}
	f.open.Add(1)
	f.serving.Go(func() { f.serve(conn, handle) })
}

func (f *Front) serve(raw net.Conn, handle func(context.Context, net.Conn) error) {
	defer f.open.Add(-1)
	defer context.AfterFunc(f.ctx, func() { _ = raw.Close() })()
	conn := raw
	if f.TLS != nil {
		conn = &hostConn{f: f, inner: tls.Server(raw, f.TLS)} // its reads and writes run the hooks
	}
	f.end(raw, f.Guard(func() error { return handle(f.ctx, conn) }))
}

// Guard turns a panic into an error, so that a request costs at most its own connection.
func (f *Front) Guard(do func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			f.rec.Log().Error("a request caused a panic", "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
			err = Malformed
		}
	}()
	return do()
}

func (f *Front) end(conn net.Conn, why error) {
	if offence, ok := errors.AsType[Offence](why); ok {
		labels := f.labels
		labels.Kind = metrics.Word(offence)
		f.rec.Add(metrics.Disconnects, 1, labels)
		f.rec.Log().Debug("a connection was ended", "client", conn.RemoteAddr().String(), "reason", why)
	}
	_ = conn.Close() // there is nobody left to tell
}

// Close ends the listener and every connection, and waits for their handlers.
func (f *Front) Close() {
	f.mu.Lock()
	f.cancel()
	f.mu.Unlock()
	// Its owner may have closed it first. After a panic it may still be open, and Accept may never return.
	err := f.callHost("the listener's Close", f.listener.Close)
	if outcome.ClassOf(err) != outcome.Panicked {
		f.accepting.Wait()
	}
	f.serving.Wait()
	if f.Gate != nil {
		f.Gate.Close()
	}
}

// ForStore gives the options the defaults that depend on the store. No other process can take over in
// a directory, and each renewal of a lease costs an idle server a flush.
func ForStore(opts adapter.Options, dir string) adapter.Options {
	if dir != "" {
		opts.LeaseTTL = cmp.Or(opts.LeaseTTL, 30*time.Second)
	}
	return opts
}
