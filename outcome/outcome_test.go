package outcome_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/headwater-log/headwater/outcome"
)

func TestWhatAnErrorSays(t *testing.T) {
	full := outcome.New(outcome.BufferFull, "")
	for _, c := range []struct {
		err       error
		outcome   outcome.Outcome
		class     outcome.Class
		retryable bool
	}{
		{nil, outcome.KnownCommitted, 0, false},
		{errors.New("not committed: not found"), outcome.MayHaveCommitted, outcome.Unavailable, false},
		{context.DeadlineExceeded, outcome.MayHaveCommitted, outcome.Timeout, false},
		{&outcome.Error{Class: outcome.Timeout}, outcome.MayHaveCommitted, outcome.Timeout, false},
		{fmt.Errorf("a host wraps it: %w", full), outcome.KnownNotCommitted, outcome.BufferFull, true},
		{outcome.Restate(full, outcome.KnownCommitted), outcome.KnownCommitted, outcome.BufferFull, false},
		{outcome.Restate(context.Canceled, outcome.KnownNotCommitted), outcome.KnownNotCommitted, outcome.Canceled, true},
		{outcome.Wrap(outcome.Fenced, full, ""), outcome.KnownNotCommitted, outcome.Fenced, false},
	} {
		if outcome.Of(c.err) != c.outcome || outcome.ClassOf(c.err) != c.class || outcome.Retryable(c.err) != c.retryable {
			t.Errorf("%v is %v, %v, retryable %v", c.err, outcome.Of(c.err), outcome.ClassOf(c.err), outcome.Retryable(c.err))
		}
	}
}

func TestAnErrorHasOneClassAndKeepsItsCause(t *testing.T) {
	err := outcome.Wrap(outcome.Damaged, outcome.Wrap(outcome.NotFound, io.EOF, "object"), "bytes")
	err.Damage = &outcome.Damage{Start: 1, End: 3, Root: "object-1"}
	if !errors.Is(err, outcome.Damaged) || errors.Is(err, outcome.NotFound) || !errors.Is(err, io.EOF) {
		t.Errorf("%v matches the wrong things", err)
	}
	if got := outcome.About(err, "s").Error(); got != `damaged: stream "s": offsets [1, 3) in object-1: bytes: not found: object: EOF` || err.Stream != "" {
		t.Errorf("got %s", got)
	}
}

func TestEveryValueHasItsOwnName(t *testing.T) {
	names(t, outcome.MayHaveCommitted, "may_have_committed")
	names(t, outcome.KeyConflict, "key_conflict")
	names(t, outcome.TaskCancelled, "cancelled")
	names(t, outcome.BlockedByCodec, "missing_codec")
	names(t, outcome.RootDeleted, "deleted")
	names(t, outcome.VetoNotOwner, "not_owner")
}

func names[T interface {
	~uint8
	String() string
}](t *testing.T, last T, lastName string) {
	seen := map[string]bool{}
	for v := range last + 1 {
		seen[v.String()] = true
	}
	if len(seen) != int(last)+1 || last.String() != lastName || T(0).String() != "unset" || (last+1).String() != "unset" {
		t.Errorf("the names of %T are %v", last, seen)
	}
}
