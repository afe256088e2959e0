package live

import (
	"encoding/binary"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

const (
	// version is the protocol's. A command and a holder must have the same.
	version = 1
	// maxRequestBytes leaves room for the largest batch that the command sends.
	maxRequestBytes = 64 << 20
)

// The kinds of frame.
const (
	frameEvent = 'v' // JSON, or entries for a scan
	frameEnd   = 'e' // an [ending]
)

func writeFrame(w io.Writer, kind byte, payload []byte) error {
	if _, err := w.Write(binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(payload)))); err != nil {
		return err
	}
	_, err := w.Write(payload)
	return err
}

func readFrame(r io.Reader) (kind byte, payload []byte, err error) {
	var header [5]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	payload = make([]byte, binary.BigEndian.Uint32(header[1:]))
	_, err = io.ReadFull(r, payload)
	return header[0], payload, err
}

// Text is a string whose bytes JSON keeps, though they are not UTF-8.
type Text string

// MarshalText returns the text as a Go literal.
func (t Text) MarshalText() ([]byte, error) { return strconv.AppendQuoteToASCII(nil, string(t)), nil }

// UnmarshalText parses what MarshalText returned.
func (t *Text) UnmarshalText(literal []byte) error {
	text, err := strconv.Unquote(string(literal))
	*t = Text(text)
	return err
}

// ending is the last frame of a reply.
type ending[Result any] struct {
	Result Result
	Fault  *fault
	// Closing says that the fault is that the holder is closing the store.
	Closing bool
}

// fault is an error as it is sent. Class and Outcome are numbers, so that a class which only the holder knows still arrives.
type fault struct {
	Text, Stream, Detail Text
	Cause                *Text
	Class, Outcome       uint8
	RetryAfter           time.Duration
	Size, Limit          int64
	Damage               *outcome.Damage
}

func faultOf(err error) *fault {
	if err == nil {
		return nil
	}
	e := outcome.Restate(err, outcome.Of(err))
	f := &fault{
		Text: Text(err.Error()), Stream: Text(e.Stream), Detail: Text(e.Detail), Class: uint8(e.Class), Outcome: uint8(e.Outcome),
		RetryAfter: e.RetryAfter, Size: e.Size, Limit: e.Limit, Damage: e.Damage,
	}
	if e.Err != nil {
		f.Cause = new(Text(e.Err.Error()))
	}
	return f
}

func (f *fault) typed() *outcome.Error {
	e := &outcome.Error{
		Class: outcome.Class(f.Class), Outcome: outcome.Outcome(f.Outcome), Stream: string(f.Stream), Detail: string(f.Detail),
		RetryAfter: f.RetryAfter, Size: f.Size, Limit: f.Limit, Damage: f.Damage,
	}
	if f.Cause != nil {
		e.Err = errors.New(string(*f.Cause))
	}
	return e
}

// err returns the error that was sent, which may be nil.
func (f *fault) err() error {
	if f == nil {
		return nil
	}
	return &sentError{string(f.Text), f.typed()}
}

// sentError keeps the whole text of an error, which may have had more around its [outcome.Error], or none in it.
type sentError struct {
	text  string
	typed *outcome.Error
}

func (e *sentError) Error() string { return e.text }
func (e *sentError) Unwrap() error { return e.typed }

// appendRequest has its entries attached, because JSON would take several times as long as the append.
type appendRequest struct {
	Stream  Ref
	entries []byte
}

func (r *appendRequest) attach(rest []byte) { r.entries = rest }

// A holder refuses a field that it does not know. So the two requests below shadow the library's
// later fields, and send them only when they are set: an older holder still serves all the rest.

type ensureRequest struct {
	Name   Text
	Config sentConfig
}

type sentConfig struct {
	stream.Config
	IndexKeys bool `json:",omitzero"`
}

type scanRequest struct {
	Stream Ref
	stream.ScanRequest
	Reverse bool `json:",omitzero"`
}

// The other requests and events that are not types of the library's own.
type (
	none        struct{}
	listRequest struct {
		Prefix, After Text
		Limit         int
	}
	locateRequest struct {
		Stream    Ref
		Selection Selection
	}
	scanKeyRequest struct {
		Stream Ref
		Key    []byte
		stream.ScanRequest
	}
	trimRequest struct {
		Stream Ref
		Before stream.Offset
	}
	cursorRequest struct {
		Stream Ref
		Cursor Text
		To     Position
		Force  bool
	}
	materializeRequest struct{ NoGrace bool }
	collectRequest     struct{ DryRun, NoGrace, DeleteOrphans bool }
	collectEvent       struct {
		Item     *gc.Item
		Progress *gc.Report
	}
	verifyEvent struct {
		Damage   *fault
		Progress *read.VerifyReport
	}
)
