package gc_test

import (
	"context"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
)

func TestTheInventoryNoticesAMissingLedger(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		var first []provider.Ledger
		for life := range 2 {
			writer := w.Open()
			for range 5 {
				writer.Stream("s", storetest.LedgerOnly).Add("a", "b")
			}
			writer.MustClose()
			w.Open().MustCollect()
			if life == 0 {
				first = w.Ledgers()
			}
		}
		for _, ledger := range w.Ledgers() {
			if ledger.ID != first[0].ID {
				check.OK(w, w.Set.Ledgers.Delete(w.Context(), ledger.ID))
			}
		}
		checkFinding := func(n *storetest.Node) {
			found := n.Findings(diagnosis.Damage)
			check.Equal(w, len(found), 1)
			check.Equal(w, found[0].Stream, "s")
			check.Equal(w, found[0].Evidence, "offsets [10, 20): "+found[0].Root+" is missing")
		}

		n := w.Open()
		before := w.Records("")
		check.Equal(w, check.Must(n.Collect(w.Context(), gc.PassOptions{DryRun: true}))(w).Inventory.Missing, 1)
		checkFinding(n)
		check.Equal(w, w.Records(""), before, "the catalog after a dry run")

		check.Equal(w, n.MustCollect().Inventory.Missing, 1)
		checkFinding(w.Open())
	})
}

// unlisting leaves every root out of its listings.
type unlisting struct{ provider.Objects }

func (u unlisting) List(ctx context.Context, prefix, token string, limit int) ([]provider.Object, string, error) {
	if !strings.HasPrefix(prefix, "headwater.") {
		return nil, "", nil
	}
	return u.Objects.List(ctx, prefix, token, limit)
}

func TestAListingOnlySuggestsThatAnObjectIsMissing(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(w *storetest.World, n *storetest.Node)
		class   outcome.Class
	}{
		"it is there": {func(*storetest.World, *storetest.Node) {}, 0},
		"the bucket goes away": {func(_ *storetest.World, n *storetest.Node) {
			gone := false
			n.Always(func(c faults.Call) bool {
				gone = gone || c.Op == provider.ObjectStat
				return gone && (c.Op == provider.ObjectStat || c.Op == provider.ObjectRead)
			}, faults.Fault{Kind: faults.Fail, Class: outcome.NotFound})
		}, outcome.Unavailable},
		"another collector takes it": {func(w *storetest.World, n *storetest.Node) {
			other := w.Open()
			n.Before(storetest.Op(provider.ObjectStat), func() {
				other.DeleteStreams()
				check.Equal(w, other.MustCollect().Deleted, 1)
			})
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				writer := w.Open()
				writer.Stream("s", storetest.ObjectWAL).Add("a")
				writer.MustClose()
				w.Open().MustCollect()
				n := w.On(provider.Set{Meta: w.Set.Meta, Objects: unlisting{w.Set.Objects}, Ledgers: w.Set.Ledgers}).Open()
				c.arrange(w, n)
				report, err := n.CollectNow()
				check.Equal(w, outcome.ClassOf(err), c.class)
				check.Equal(w, n.Calls(provider.ObjectStat), 1)
				check.Equal(w, report.Inventory.Missing, 0)
				check.Equal(w, w.Records("u"), nil)
			})
		})
	}
}
