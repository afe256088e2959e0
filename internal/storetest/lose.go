package storetest

import (
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Lose destroys what write appends to a stream of a ledger profile, and declares it lost.
// The store is on set, and may still have the entries in memory.
func Lose(t testing.TB, set provider.Set, s *headwater.Stream, write func()) stream.Range {
	t.Helper()
	ctx := t.Context()
	check.OK(t, check.ErrOf(s.Store().Materialize(ctx, materialize.PassOptions{NoGrace: true})))
	start := check.Must(s.Status(ctx))(t).End
	write()
	lost := Span(start, check.Must(s.Status(ctx))(t).End)
	check.OK(t, s.Store().Roll(ctx))
	for _, ledger := range (&World{t, set}).Ledgers() {
		check.OK(t, set.Ledgers.Delete(ctx, ledger.ID))
	}
	check.Equal(t, check.Must(s.Repair(ctx, materialize.RepairOptions{DeclareLost: lost}))(t).Lost, []stream.Range{lost})
	return lost
}
