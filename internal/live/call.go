package live

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"path/filepath"
	"syscall"
	"time"

	"github.com/headwater-log/headwater/internal/build"
	"github.com/headwater-log/headwater/outcome"
)

// helloTimeout is how long a holder has to say who it is, which takes it no I/O.
const helloTimeout = 5 * time.Second

// ErrGone is the cause of an error if the holder has exited, or closed the store.
var ErrGone = errors.New("it has exited, or closed the store")

// Client is the [Store] of a process that asks the holder. It keeps nothing open, and is safe for concurrent use.
type Client struct {
	// Holder is the process that Dial found.
	Holder Holder
	dir    string
	owner  int
}

var _ Store = (*Client)(nil)

// Dial returns a client of the process that serves a directory. It returns nil and no error if none does.
func Dial(ctx context.Context, dir string) (*Client, error) {
	// The socket is reached again for each call, by which time the working directory may be another.
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	owner, inode, err := identify(dir)
	if err != nil {
		return nil, nil // Open says what is wrong with the directory
	}
	c := &Client{dir: dir, owner: owner}
	hello, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	c.Holder, err = exchange[Holder](hello, c, request[none]{path: helloPath})
	switch {
	case errors.Is(err, ErrGone):
		return nil, nil
	case err != nil && ctx.Err() == nil && hello.Err() != nil:
		return nil, outcome.New(outcome.Timeout, "it has not answered on its socket for %v, and may be suspended", helloTimeout)
	case err != nil:
		return nil, err
	case c.Holder.Protocol != version:
		return nil, c.otherVersion()
	case c.Holder.Inode != inode:
		return nil, outcome.New(outcome.WrongStore, "the socket in %s leads to %v, which has another directory open", dir, c.Holder)
	}
	return c, nil
}

func (c *Client) otherVersion() error {
	return outcome.New(outcome.Unsupported, "%v has Headwater %q with protocol %d, and cannot serve this command, which is %q with protocol %d: use the command of its version",
		c.Holder, c.Holder.Version, c.Holder.Protocol, build.Info().Version, version)
}

// request is one call of the holder.
type request[Body any] struct {
	path string
	body Body
	// attached follows the body's JSON.
	attached []byte
	// changes says that the call may change the store, so that its outcome is unknown if its answer is lost.
	changes bool
	// onEvent, if it returns an error, ends the call with it.
	onEvent func(payload []byte) error
}

// ask makes a call that changes nothing and has no events.
func ask[Result, Body any](ctx context.Context, c *Client, name string, body Body) (Result, error) {
	return exchange[Result](ctx, c, request[Body]{path: pathOf(name), body: body})
}

// tell makes a call that may change the store and has no events.
func tell[Result, Body any](ctx context.Context, c *Client, name string, body Body) (Result, error) {
	return exchange[Result](ctx, c, request[Body]{path: pathOf(name), body: body, changes: true})
}

// pass makes a call that reports its totals as it goes. onEvent returns the totals in an event, or nil.
// If the answer is lost, the result is the last of those.
func pass[Totals, Event, Body any](ctx context.Context, c *Client, name string, body Body, onEvent func(Event) *Totals) (totals Totals, err error) {
	final, err := exchange[*Totals](ctx, c, request[Body]{path: pathOf(name), body: body, changes: true, onEvent: func(payload []byte) error {
		var event Event
		if err := json.Unmarshal(payload, &event); err != nil {
			return err
		}
		if latest := onEvent(event); latest != nil {
			totals = *latest
		}
		return nil
	}})
	if final != nil {
		totals = *final
	}
	return totals, err
}

func exchange[Result, Body any](ctx context.Context, c *Client, req request[Body]) (result Result, err error) {
	body, err := json.Marshal(req.body)
	if err != nil {
		return result, outcome.Wrap(outcome.Invalid, err, "encoding the request")
	}
	body = append(body, req.attached...)
	if len(body) > maxRequestBytes {
		return result, outcome.Exceeds("the request's size", int64(len(body)), maxRequestBytes)
	}
	conn, err := connect(ctx, c.dir, c.owner)
	if err != nil && ctx.Err() == nil && !nobodyListens(err) {
		return result, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	if err != nil {
		return result, c.lost(ctx, outcome.KnownNotCommitted)
	}
	hangUp := func() { _ = conn.Close() } // that is also what cancels the holder's work
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()

	in := bufio.NewReaderSize(conn, 64<<10)
	status, err := announce(conn, in, req.path, len(body))
	if err != nil {
		return result, c.lost(ctx, outcome.KnownNotCommitted)
	}
	if status != http.StatusContinue {
		return result, c.otherVersion()
	}
	ifLost := outcome.KnownNotCommitted
	if req.changes {
		ifLost = outcome.MayHaveCommitted
	}
	frames, err := send(conn, in, body)
	for err == nil {
		var kind byte
		var payload []byte
		kind, payload, err = readFrame(frames)
		if err == nil && kind == frameEnd {
			return decodeEnding[Result](c, payload, ifLost)
		}
		if err == nil && req.onEvent != nil {
			if err := req.onEvent(payload); err != nil {
				return result, err
			}
		}
	}
	return result, c.lost(ctx, ifLost)
}

func nobodyListens(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ENOTDIR)
}

// announce sends a request's headers, and returns the status with which the holder asks for its body, or refuses it.
// An [http.Client] would not tell whether a failed request had been sent, and an append's outcome depends on that.
func announce(conn net.Conn, in *bufio.Reader, path string, length int) (status int, err error) {
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: headwater\r\nConnection: close\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", path, length)
	if err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(in, nil) //nolint:bodyclose // the caller closes the connection
	if err != nil {
		return 0, err
	}
	return response.StatusCode, nil
}

// send sends a request's body, and returns that of its answer.
func send(conn net.Conn, in *bufio.Reader, body []byte) (io.Reader, error) {
	if _, err := conn.Write(body); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(in, nil) //nolint:bodyclose // the caller closes the connection
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func decodeEnding[Result any](c *Client, payload []byte, ifLost outcome.Outcome) (Result, error) {
	var end ending[Result]
	if err := json.Unmarshal(payload, &end); err != nil {
		return end.Result, outcome.Restate(outcome.Wrap(outcome.Unsupported, err, "the answer of %v is not understood, and may be of a later version", c.Holder), ifLost)
	}
	if end.Closing && end.Fault != nil {
		return end.Result, c.gone(outcome.Outcome(end.Fault.Outcome))
	}
	return end.Result, end.Fault.err()
}

// lost returns the error of a call whose connection has failed. The end of ctx closes it too.
func (c *Client) lost(ctx context.Context, o outcome.Outcome) error {
	if ctx.Err() != nil {
		return outcome.Restate(ctx.Err(), o)
	}
	return c.gone(o)
}

func (c *Client) gone(o outcome.Outcome) error {
	return outcome.Restate(outcome.Wrap(outcome.Unavailable, ErrGone, "%v was doing this command's work", c.Holder), o)
}
