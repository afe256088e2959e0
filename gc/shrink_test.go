package gc_test

import (
	"context"
	"testing"

	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
)

func TestOnlyARealPassWithNoGraceShrinksTheProviders(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		info := w.Set.Meta.Info()
		info.Shrink = func(context.Context) error { return outcome.New(outcome.Denied, "shrinking") }
		w.Set.Meta = storetest.WithInfo(w.Set.Meta, info)
		n := w.Open()
		check.OK(w, check.ErrOf(n.Collect(w.Context(), gc.PassOptions{})))
		check.OK(w, check.ErrOf(n.Collect(w.Context(), gc.PassOptions{NoGrace: true, DryRun: true})))
		check.Class(w, check.ErrOf(n.Collect(w.Context(), gc.PassOptions{NoGrace: true})), outcome.Denied)
	})
}
