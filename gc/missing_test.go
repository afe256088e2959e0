package gc_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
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

// A joint commit with a stream of an object profile puts a ledger stream's entries in an object.
func TestAMissingLedgersRangeReachesBackPastJointCommitsInObjects(t *testing.T) {
	for before := range 4 {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			s, other := n.Stream("s", storetest.LedgerOnly), n.Stream("other", stream.Config{Profile: stream.ObjectAsync})
			joint := func(times int) {
				for range times {
					check.Must(n.Commit(w.Context(), headwater.Txn{Appends: []headwater.Append{
						{Stream: s.Stream, Batch: storetest.BatchOf("joint")}, {Stream: other.Stream, Batch: storetest.BatchOf("joint")},
					}}))(w)
				}
			}
			joint(before)
			first := s.Add("a", "b")
			joint(5)
			last := s.Add("c")
			n.MustClose()
			w.Open().MustCollect()
			for _, ledger := range w.Ledgers() {
				check.OK(w, w.Set.Ledgers.Delete(w.Context(), ledger.ID))
			}

			n = w.Open()
			check.Equal(w, n.MustCollect().Inventory.Missing, 1)
			found := n.Findings(diagnosis.Damage)
			check.Equal(w, len(found), 1)
			check.Equal(w, found[0].Evidence, fmt.Sprintf("offsets [%d, %d): %s is missing", first.Start, last.End, found[0].Root))
		})
	}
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
