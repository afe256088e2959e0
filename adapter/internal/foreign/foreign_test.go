package foreign_test

import (
	"testing"

	"github.com/headwater-log/headwater/adapter/internal/foreign"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

func TestTheListIsStoredOnlyWhenItHasGrown(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s, ctx := w.Open().Stream("s", stream.Config{}), w.Context()
		s.Add("a", "b")
		entries := foreign.New(s.Stream, "snapshot", func(*stream.Entry) bool { return false })
		check.OK(w, entries.Confirm(ctx, &stream.Entry{Offset: 0, Span: 1}))
		check.OK(w, entries.Save(ctx, 0))
		// To store the list would take the bookmark back.
		witness := check.Must(s.Bookmarks().Take(ctx, foreign.Bookmark, coord.TakeOptions{}))(w)
		check.OK(w, entries.Save(ctx, 0))
		check.OK(w, witness.Check(ctx))
		check.OK(w, entries.Confirm(ctx, &stream.Entry{Offset: 1, Span: 1}))
		check.OK(w, entries.Save(ctx, 0))
		check.Equal(w, outcome.ClassOf(witness.Check(ctx)), outcome.Fenced)
	})
}
