package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

const (
	maxBytes = 1 << 20 // of a message, and of those in a fetch
	timeout  = 5 * time.Second
	longPoll = 20 * time.Second
)

type topic struct {
	stream *headwater.Stream
	leases *coord.Namespace
	self   string                     // this node's URL
	writer atomic.Pointer[wal.Writer] // nil unless this node is the owner
}

// campaign owns the topic whenever it can, until ctx ends.
func (t *topic) campaign(ctx context.Context) {
	for ctx.Err() == nil {
		if err := t.own(ctx); err != nil && ctx.Err() == nil {
			log.Print(err)
			time.Sleep(time.Second)
		}
	}
}

func (t *topic) own(ctx context.Context) error {
	lease, err := t.leases.Acquire(ctx, t.stream.Name(), coord.LeaseOptions{Value: []byte(t.self)})
	if err != nil {
		return err
	}
	defer func() { _ = lease.Release(ctx) }() // failing that, it runs out
	// The lease only elects. Its term is what stops a node that was paused here from taking the stream back.
	writer, err := t.stream.NewWriter(ctx, wal.WriterOptions{Term: lease.Term()})
	if err != nil {
		return err
	}
	t.writer.Store(writer)
	select {
	case <-lease.Lost():
	case <-writer.Fenced():
	case <-ctx.Done():
	}
	t.writer.Store(nil)
	return errors.Join(writer.Err(), writer.Close(ctx))
}

func (t *topic) publish(w http.ResponseWriter, r *http.Request) {
	value, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBytes))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		answer(w, stream.Result{}, outcome.New(outcome.TooLarge, "a message is at most %d bytes", maxBytes))
		return
	} else if err != nil {
		answer(w, stream.Result{}, outcome.Wrap(outcome.Invalid, err, "reading the message"))
		return
	}
	// Cancelling an append, as stopping the node would, only leaves it in doubt.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), timeout)
	defer cancel()
	if writer := t.writer.Load(); writer != nil {
		res, err := writer.Append(ctx, stream.Entry{Value: value})
		answer(w, res, err)
	} else if owner, err := t.leases.Holder(ctx, t.stream.Name()); err == nil && owner.Live && string(owner.Value) != t.self {
		http.Redirect(w, r, string(owner.Value)+r.URL.RequestURI(), http.StatusTemporaryRedirect)
	} else {
		answer(w, stream.Result{}, outcome.Wrap(outcome.Unavailable, err, "no owner is known"))
	}
}

func settle(store *headwater.Store, w http.ResponseWriter, r *http.Request) {
	var attempt stream.Attempt
	if err := attempt.UnmarshalText([]byte(r.PathValue("attempt"))); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest) // no outcome: this says nothing of any publish
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	res, err := store.Settle(ctx, attempt)
	answer(w, res, err)
}

type receipt struct {
	Outcome outcome.Outcome `json:"outcome"`
	Offset  *stream.Offset  `json:"offset,omitzero"`
	Attempt stream.Attempt  `json:"attempt,omitzero"`
	Error   string          `json:"error,omitzero"`
}

// answer goes by the outcome first: a timeout, say, can come with any of the three.
func answer(w http.ResponseWriter, res stream.Result, err error) {
	status, body := http.StatusOK, receipt{Outcome: outcome.Of(err)}
	switch {
	case body.Outcome == outcome.KnownCommitted:
		body.Offset = &res.Range.Start
	case body.Outcome == outcome.MayHaveCommitted:
		status, body.Attempt = http.StatusGatewayTimeout, res.Attempt
	case errors.Is(err, outcome.TooLarge):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, outcome.Invalid):
		status = http.StatusBadRequest
	default: // Fenced and Closed too: they are final for this writer, but not for the next owner
		status = http.StatusServiceUnavailable
		w.Header().Set("Retry-After", "1")
	}
	if err != nil {
		body.Error = err.Error()
	}
	reply(w, status, body)
}

type page struct {
	Messages [][]byte      `json:"messages"` // in base64
	Next     stream.Offset `json:"next"`
}

func (t *topic) fetch(w http.ResponseWriter, r *http.Request) {
	from, err := strconv.ParseUint(r.URL.Query().Get("from"), 10, 63)
	if err != nil {
		http.Error(w, "from must be an offset", http.StatusBadRequest)
		return
	}
	res, err := t.poll(r.Context(), stream.ReadRequest{From: stream.Offset(from), MaxBytes: maxBytes})
	switch outcome.ClassOf(err) {
	case 0, outcome.EndOfStream:
		body := page{Messages: [][]byte{}, Next: stream.Offset(from)}
		for _, entry := range res.Entries {
			body.Messages, body.Next = append(body.Messages, entry.Value), entry.End()
		}
		reply(w, http.StatusOK, body)
	case outcome.Trimmed, outcome.OutOfRange:
		http.Error(w, err.Error(), http.StatusRequestedRangeNotSatisfiable)
	default:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

// poll is a read that waits a while at the end of the stream.
func (t *topic) poll(ctx context.Context, req stream.ReadRequest) (stream.ReadResult, error) {
	ctx, cancel := context.WithTimeout(ctx, longPoll+timeout)
	defer cancel()
	res, err := t.stream.Read(ctx, req)
	if !errors.Is(err, outcome.EndOfStream) {
		return res, err
	}
	watch := t.stream.Store().Watch()
	defer watch.Close()
	if err := watch.Add(ctx, t.stream.ID(), req.From); err != nil { // it reports a commit since the read, too
		return res, err
	}
	waiting, cancel := context.WithTimeout(ctx, longPoll)
	defer cancel()
	if _, quiet := watch.Next(waiting); quiet != nil {
		return res, err
	}
	return t.stream.Read(ctx, req)
}

func reply[T receipt | page](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
}
