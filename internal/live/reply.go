package live

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
)

// reply sends the frames of one answer. It is safe for concurrent use.
type reply struct {
	// cancel ends the request's work. That is done when a frame cannot be sent, so no sender needs to check.
	cancel context.CancelCauseFunc

	mu sync.Mutex
	w  http.ResponseWriter
}

// send waits for the client until a deadline, or if that is zero for as long as it takes.
func (r *reply) send(kind byte, payload []byte, deadline time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	conn := http.NewResponseController(r.w)
	if err := errors.Join(conn.SetWriteDeadline(deadline), writeFrame(r.w, kind, payload), conn.Flush()); err != nil {
		r.cancel(err)
	}
}

// emit sends an event. An engine waits for that in the middle of a pass, so a client that has been suspended is given up on.
func emit[Event any](r *reply, event Event) {
	payload, err := json.Marshal(event)
	if err != nil {
		r.cancel(err)
		return
	}
	r.send(frameEvent, payload, time.Now().Add(patience))
}

// answer makes a handler of a function. Its result is sent beside an error too.
func answer[Request, Result any](do func(context.Context, Request, *reply) (Result, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		out := &reply{cancel: cancel, w: w}
		var end ending[Result]
		req, err := decodeRequest[Request](w, r)
		if err == nil {
			end.Result, err = guarded(func() (Result, error) { return do(ctx, req, out) })
		}
		end.Fault = faultOf(err)
		end.Closing = err != nil && errors.Is(context.Cause(ctx), errClosing)
		payload, err := json.Marshal(end)
		if err != nil { // the work has been done, so the error proves nothing of its outcome
			payload, _ = json.Marshal(ending[*none]{Fault: faultOf(err)}) // a fault always encodes
		}
		out.send(frameEnd, payload, time.Time{})
	}
}

// guarded turns a panic into an error. Package http would only hang up, and the client would say that the holder has exited.
func guarded[Result any](do func() (Result, error)) (result Result, err error) {
	if panicked := guard.Do("a command's work", func() { result, err = do() }); panicked != nil {
		return result, outcome.Restate(panicked, outcome.MayHaveCommitted)
	}
	return result, err
}

// simple is answer for a function that has no events.
func simple[Request, Result any](do func(context.Context, Request) (Result, error)) http.HandlerFunc {
	return answer(func(ctx context.Context, req Request, _ *reply) (Result, error) { return do(ctx, req) })
}

func decodeRequest[Request any](w http.ResponseWriter, r *http.Request) (req Request, err error) {
	// The whole body is read, because only then does the server notice a client that goes away.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return req, outcome.Exceeds("the request's size", r.ContentLength, maxRequestBytes)
	}
	if err != nil {
		return req, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&req); err != nil {
		return req, outcome.Wrap(outcome.Unsupported, err, "the process that has the store open does not understand the request, and may be of an older version")
	}
	if taker, ok := any(&req).(interface{ attach([]byte) }); ok {
		taker.attach(body[decoder.InputOffset():])
	}
	return req, nil
}
