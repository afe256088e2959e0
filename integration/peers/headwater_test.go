package peers

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/stream"
)

type headwaterLog struct {
	ctx     context.Context
	store   *headwater.Store
	streams []*headwater.Stream
	buffer  *stream.Buffer // nil for entries that stay valid, which are read with Entries
	// deadlines is the setup's.
	deadlines bool
}

// openPlain opens a log that only grows, and uses it as the README does.
func openPlain(profile stream.Profile) func(testing.TB, setup) log {
	return func(t testing.TB, s setup) log {
		s.steady = false
		l := openProfile(t, s, profile)
		l.buffer = nil
		if s.rewritten {
			check.OK(t, check.ErrOf(l.store.Materialize(l.ctx, materialize.PassOptions{NoGrace: true})))
			check.OK(t, check.ErrOf(l.store.Collect(l.ctx, gc.PassOptions{NoGrace: true})))
		}
		return l
	}
}

func openHeadwater(t testing.TB, s setup) log { return openProfile(t, s, stream.LedgerOnly) }

func openProfile(t testing.TB, s setup, profile stream.Profile) *headwaterLog {
	store, err := headwater.Open(t.Context(), s.dir, headwater.Options{})
	check.OK(t, err)
	l, config := &headwaterLog{ctx: t.Context(), store: store, buffer: new(stream.Buffer), deadlines: s.deadlines}, stream.Config{Profile: profile}
	if s.steady {
		l.age(t)
		config.Retention.Bytes = 64 << 20 / int64(s.streams)
	}
	for i := range s.streams {
		opened, err := store.OpenOrCreate(l.ctx, fmt.Sprint("s", i), config)
		check.OK(t, err)
		l.streams = append(l.streams, opened)
	}
	return l
}

// age brings a new store to its steady state, in which ledgers are of full size and are recycled.
func (l *headwaterLog) age(t testing.TB) {
	s, err := l.store.Create(l.ctx, "past", stream.Config{Profile: stream.LedgerOnly})
	check.OK(t, err)
	entry := stream.Entry{Value: noise(0, 1, 1<<20)[0]}
	for range 280 {
		_, err := s.Append(l.ctx, entry)
		check.OK(t, err)
	}
	check.OK(t, s.Delete(l.ctx))
	check.OK(t, l.store.Roll(l.ctx))
	_, err = l.store.Collect(l.ctx, gc.PassOptions{NoGrace: true})
	check.OK(t, err)
}

func (l *headwaterLog) appender(i int, records [][]byte) func() error {
	entries := make([]stream.Entry, len(records))
	for j, record := range records {
		entries[j].Value = record
	}
	ctx := context.WithoutCancel(l.ctx) // or all writers would wait on one channel
	return func() error {
		ctx := ctx
		if l.deadlines {
			bounded, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			ctx = bounded
		}
		_, err := l.streams[i].Append(ctx, entries...)
		return err
	}
}

func (l *headwaterLog) scan(n int, visit func([]byte)) error {
	for e, err := range l.streams[0].Scan(l.ctx, stream.ScanRequest{Until: stream.Offset(n), Borrow: l.buffer != nil}) {
		if err != nil {
			return err
		}
		visit(e.Value)
	}
	return nil
}

func (l *headwaterLog) get(i int) ([]byte, error) {
	if l.buffer == nil {
		for e, err := range l.streams[0].Entries(l.ctx, stream.Offset(i)) {
			return e.Value, err
		}
	}
	res, err := l.streams[0].Read(l.ctx, stream.ReadRequest{From: stream.Offset(i), MaxEntries: 1, Buffer: l.buffer})
	if err != nil {
		return nil, err
	}
	return res.Entries[0].Value, nil
}

func (l *headwaterLog) close() error { return l.store.Close(l.ctx) }
