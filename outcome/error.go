package outcome

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Error is the type of every error that Headwater returns. Do not modify one
// that you were given: several callers may share it.
type Error struct {
	Class   Class
	Outcome Outcome
	// Stream is the name of the stream concerned, if there is one.
	Stream string
	// Detail is for people. No decision is taken on it.
	Detail string
	// RetryAfter is how long to wait before a retry, if the error is [Retryable].
	RetryAfter time.Duration
	// Size and Limit are set when a limit was met.
	Size, Limit int64
	// End is where the stream ends, if the class is [OffsetConflict].
	End int64
	// Key is the key of a [KeyConflict]. Offset is that of its latest entry, or stream.NoEntry.
	Key    string
	Offset int64
	// Damage locates the bad bytes of a [Damaged] error, where that is known.
	Damage *Damage
	// Err is the underlying cause, if any.
	Err error
}

// Damage says which stored bytes are bad.
type Damage struct {
	// Start and End are the half-open range of offsets that the bytes hold.
	Start, End int64
	// Root names the object or ledger.
	Root string
}

// defaultRetryAfter is the hint of a transient error that has no better one.
const defaultRetryAfter = 50 * time.Millisecond

// New returns a [KnownNotCommitted] error. Use [Restate] for another outcome.
func New(class Class, format string, args ...any) *Error {
	e := &Error{Class: class, Outcome: KnownNotCommitted, Detail: fmt.Sprintf(format, args...)}
	if class.Transient() {
		e.RetryAfter = defaultRetryAfter
	}
	return e
}

// Wrap is [New] with an underlying cause.
func Wrap(class Class, cause error, format string, args ...any) *Error {
	e := New(class, format, args...)
	e.Err = cause
	return e
}

// Exceeds returns the [TooLarge] error for something of the given size.
func Exceeds(what string, size, limit int64) *Error {
	e := New(TooLarge, "%s is %d, over the limit of %d", what, size, limit)
	e.Size, e.Limit = size, limit
	return e
}

// Restate returns a copy of err, which must not be nil, with the given outcome.
// A foreign error becomes the cause of one of ours.
func Restate(err error, o Outcome) *Error {
	var e Error
	if ours := find(err); ours != nil {
		e = *ours
	} else {
		e = *Wrap(ClassOf(err), err, "")
	}
	e.Outcome = o
	return &e
}

// About returns a copy of err that names a stream, and nil for nil.
func About(err error, stream string) error {
	if err == nil {
		return nil
	}
	e := Restate(err, Of(err))
	e.Stream = stream
	return e
}

// ClassOf returns the class of err, and zero for nil. A foreign error is
// [Unavailable], unless it is one of the context package's.
func ClassOf(err error) Class {
	if err == nil {
		return 0
	}
	if e := find(err); e != nil {
		return e.Class
	}
	if class, ok := errors.AsType[Class](err); ok {
		return class
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return Timeout
	case errors.Is(err, context.Canceled):
		return Canceled
	}
	return Unavailable
}

// Retryable reports whether sending the same request again is both safe and
// worth trying: it did not commit, and its cause may pass.
func Retryable(err error) bool {
	return Of(err) == KnownNotCommitted && ClassOf(err).Transient()
}

func (e *Error) Error() string {
	parts := []string{strings.ReplaceAll(e.Class.String(), "_", " ")}
	if e.Outcome == KnownCommitted || e.Outcome == MayHaveCommitted {
		parts[0] += " (" + strings.ReplaceAll(e.Outcome.String(), "_", " ") + ")"
	}
	if e.Stream != "" {
		parts = append(parts, fmt.Sprintf("stream %q", e.Stream))
	}
	if d := e.Damage; d != nil {
		parts = append(parts, fmt.Sprintf("offsets [%d, %d) in %s", d.Start, d.End, d.Root))
	}
	if e.Detail != "" {
		parts = append(parts, e.Detail)
	}
	if e.Err != nil {
		parts = append(parts, e.Err.Error())
	}
	return strings.Join(parts, ": ")
}

// Is reports whether target is the class of e.
func (e *Error) Is(target error) bool {
	class, ok := target.(Class)
	return ok && class == e.Class
}

// Unwrap returns the first cause that is not ours, so that an error has one
// class only: damage caused by a missing object is not also [NotFound].
func (e *Error) Unwrap() error {
	if inner := find(e.Err); inner != nil {
		return inner.Unwrap()
	}
	return e.Err
}

func find(err error) *Error {
	e, _ := errors.AsType[*Error](err)
	return e
}
