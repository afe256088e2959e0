package wal

import (
	"errors"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

func TestWhichBatchesCanEverBeAdmitted(t *testing.T) {
	opts := Options{MaxEntryBytes: 10, MaxBatchBytes: 25}
	sized := func(sizes ...int) (entries []stream.Entry) {
		for _, size := range sizes {
			entries = append(entries, stream.Entry{Value: make([]byte, size)})
		}
		return entries
	}
	one := func(e stream.Entry) stream.Batch { return stream.Batch{Entries: []stream.Entry{e}} }
	for name, c := range map[string]struct {
		batch stream.Batch
		want  outcome.Class
	}{
		"an empty entry":                {one(stream.Entry{}), 0},
		"no entries":                    {stream.Batch{}, outcome.Invalid},
		"state alone":                   {stream.Batch{State: []byte("s")}, 0},
		"entries at both limits":        {stream.Batch{Entries: sized(10, 10, 5)}, 0},
		"an entry a byte over":          {stream.Batch{Entries: sized(11)}, outcome.TooLarge},
		"a batch a byte over":           {stream.Batch{Entries: sized(10, 10, 6)}, outcome.TooLarge},
		"keys and headers count":        {one(stream.Entry{Key: []byte("12345"), Headers: []stream.Header{{Name: "123", Value: []byte("456")}}}), outcome.TooLarge},
		"too many empty headers":        {one(stream.Entry{Headers: make([]stream.Header, stream.MaxHeaders+1)}), outcome.TooLarge},
		"the widest span":               {one(stream.Entry{Span: stream.MaxSpan}), 0},
		"a wider span":                  {one(stream.Entry{Span: stream.MaxSpan + 1}), outcome.TooLarge},
		"a negative span":               {one(stream.Entry{Span: -1}), outcome.Invalid},
		"a time that cannot be stored":  {one(stream.Entry{Time: time.Date(2300, 1, 1, 0, 0, 0, 0, time.UTC)}), outcome.Invalid},
		"the largest state":             {stream.Batch{Entries: sized(1), State: make([]byte, stream.MaxStateBytes)}, 0},
		"a larger state":                {stream.Batch{Entries: sized(1), State: make([]byte, stream.MaxStateBytes+1)}, outcome.TooLarge},
		"an expected end that is below": {stream.Batch{Entries: sized(1), ExpectedEnd: new(stream.Offset(-1))}, outcome.OutOfRange},
	} {
		check.Class(t, check.ErrOf(opts.measure(&c.batch)), c.want, name)
	}
}

func TestWhatMakesAnAppendWait(t *testing.T) {
	failure := errors.New("no reply")
	for name, c := range map[string]struct {
		lane       lane
		own, whole usage
		want       obstacle
	}{
		"an empty buffer":                             {want: noObstacle},
		"a byte under both limits":                    {own: usage{buffered: 49}, whole: usage{buffered: 99}, want: noObstacle},
		"half of the buffer is one stream's share":    {own: usage{buffered: 50}, whole: usage{buffered: 50}, want: shareFull},
		"other streams have filled the buffer":        {whole: usage{buffered: 100}, want: bufferFull},
		"a wrapper's copies hold up their own stream": {own: usage{copied: 50}, whole: usage{copied: 50}, want: shareFull},
		"but no other stream":                         {whole: usage{copied: 500}, want: noObstacle},
		"a lane that recovers from a failure":         {lane: lane{state: suspended, lastFailure: failure}, want: laneSuspended},
		"a lane that only reads its head again":       {lane: lane{state: suspended}, want: noObstacle},
		"a lane that has resumed after a failure":     {lane: lane{state: committing, lastFailure: failure}, want: noObstacle},
	} {
		w := &Writer{e: &Engine{opts: Options{BufferBytes: 100}, usage: c.whole}, lane: c.lane}
		w.usage = c.own
		check.Equal(t, w.obstacle(), c.want, name)
	}
}
