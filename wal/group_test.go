package wal

import (
	"bytes"
	"errors"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/format"
)

func TestAnAppendThatIsDecidedWhileItIsCopiedKeepsItsBytes(t *testing.T) {
	e := &Engine{}
	e.pace.init(func() int64 { return 1 }, true)
	w, g := &Writer{e: e}, &group{}
	var want []byte
	requests := make([]*request, 4)
	for i := range requests {
		data := bytes.Repeat([]byte{byte(i)}, copyLockedBytes)
		requests[i] = &request{Batch: format.Batch{Data: data}, pipelined: i == 2, traffic: &e.pace.ledgers}
		g.addAppend(requests[i])
		want = append(want, data...)
	}
	check.Equal(t, len(g.frame), copyLockedBytes)

	w.decide(requests[1], errors.New("fenced"))
	w.decide(requests[2], errors.New("fenced"))
	e.decided = requestList{}
	e.recycle(requests[1])
	check.True(t, e.requests.Get() == nil && e.batches.get(copyLockedBytes) == nil)

	g.copyLoans(e)
	check.True(t, bytes.Equal(g.frame, want))
	w.decide(requests[3], nil)
	check.True(t, !requests[3].stillLent)
}
