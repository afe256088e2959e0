package headwater_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
	"github.com/headwater-log/headwater/wrap"
)

func asGuest(t testing.TB, s *storetest.Handle) error {
	return check.ErrOf(s.AppendAsGuest(t.Context(), storetest.Texts("guest")...))
}

func TestAGuestIsRefusedByAWriterThatCountsOnBeingAlone(t *testing.T) {
	host := storetest.OpenDir(t, t.TempDir())
	for name, c := range map[string]struct {
		term  uint64
		batch stream.Batch
	}{"a term": {term: 3}, "an expected end": {batch: stream.Batch{ExpectedEnd: new(stream.Offset)}}, "state": {batch: stream.Batch{State: []byte{}}}} {
		s := host.Stream(name, stream.Config{})
		w := s.Writer(c.term)
		c.batch.Entries = storetest.Texts("host")
		check.OK(t, check.ErrOf(w.AppendBatch(t.Context(), c.batch)))
		check.Refused(t, asGuest(t, s), outcome.Fenced, name)
		check.OK(t, check.ErrOf(w.Append(t.Context(), c.batch.Entries...)), name)

		check.OK(t, w.Close(t.Context()))
		check.OK(t, asGuest(t, s), name)
		check.OK(t, asGuest(t, s), name)
		check.OK(t, check.ErrOf(s.Writer(c.term).Append(t.Context(), c.batch.Entries...)), name)
		s.CheckValues("host", "host", "guest", "guest", "host")
	}
}

func TestAGuestPassesTheWrappersOnce(t *testing.T) {
	marking := wrap.Wrapper{Append: func(ctx context.Context, _ wrap.Stream, batch stream.Batch, next wal.BatchAppender) (stream.Result, error) {
		batch.Entries[0].Value = append(batch.Entries[0].Value, '!')
		return next.AppendBatch(ctx, batch)
	}}
	host := storetest.OpenDir(t, t.TempDir(), func(o *headwater.Options) { o.Wrappers = []wrap.Wrapper{marking} })
	s := host.Stream("s", stream.Config{})
	check.OK(t, asGuest(t, s), "with no writer")
	s.Add("shared")
	check.OK(t, asGuest(t, s), "through the shared writer")
	s.Writer(0)
	check.OK(t, asGuest(t, s), "through an explicit one")
	s.CheckValues("guest!", "shared!", "guest!", "guest!")
}

// lateMeta is slow to answer the next commit after late is set, though that commit has applied.
type lateMeta struct {
	provider.Meta
	late *atomic.Bool
}

func (m lateMeta) Commit(ctx context.Context, txns []provider.Txn) []error {
	results := m.Meta.Commit(ctx, txns)
	if m.late.Swap(false) {
		time.Sleep(time.Second)
	}
	return results
}

func TestAGuestDoesNotFenceAWriterThatIsJustTakingOver(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		set, late := w.Set, new(atomic.Bool)
		set.Meta = lateMeta{set.Meta, late}
		s := w.On(set).Open().Stream("s", stream.Config{})
		synctest.Wait()
		late.Store(true)
		var writer *wal.Writer
		var wg sync.WaitGroup
		wg.Go(func() { writer = s.Writer(0) })
		synctest.Wait()
		check.OK(w, asGuest(w, s))
		wg.Wait()
		check.OK(w, check.ErrOf(writer.Append(w.Context(), storetest.Texts("host")...)))
		s.CheckValues("guest", "host")
	})
}

func TestCloseFirstCallsWhatIsBuiltOnTheStore(t *testing.T) {
	host := storetest.OpenDir(t, t.TempDir())
	s := host.Stream("s", stream.Config{})
	var ends []stream.Offset
	check.OK(t, host.BeforeClose(func(context.Context) { ends = append(ends, s.Add("a").End) }))
	check.OK(t, host.BeforeClose(func(context.Context) { panic("the host's") }))
	check.OK(t, host.BeforeClose(func(context.Context) { ends = append(ends, s.MustStatus().End) }))
	check.Class(t, host.Close(t.Context()), outcome.Panicked)
	check.Equal(t, ends, []stream.Offset{0, 1})
	check.Refused(t, host.BeforeClose(func(context.Context) {}), outcome.Closed)
}
