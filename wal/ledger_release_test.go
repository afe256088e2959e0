package wal_test

import (
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
)

func catalogOf(w *storetest.World) *catalog.Catalog {
	return check.Must(catalog.Open(w.Context(), w.Set))(w)
}

// leased returns the ledgers that any lease lists.
func leased(w *storetest.World) (ledgers []catalog.RootID) {
	for _, lease := range check.Must(catalogOf(w).Leases(w.Context()))(w) {
		for _, root := range lease.Roots {
			if root.Kind() == catalog.Ledger {
				ledgers = append(ledgers, root)
			}
		}
	}
	return ledgers
}

// mostOfALedger has a spare made, and does not fit into a first ledger twice.
var mostOfALedger = string(storetest.Noise(1, 600<<10))

func TestRollLetsGoOfEveryLedger(t *testing.T) {
	for name, slow := range map[string]provider.Op{"a spare that is being made": provider.LedgerCreate, "a full one that is being sealed": provider.LedgerSeal} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open()
				s := n.Stream("s", storetest.LedgerOnly)
				s.Add(mostOfALedger)
				time.Sleep(time.Second)
				n.Once(storetest.Op(slow), faults.Fault{Delay: 5 * time.Second})
				s.Add(mostOfALedger)
				s.Add(mostOfALedger)
				time.Sleep(time.Second)
				check.OK(w, n.Roll(w.Context()))
				check.Equal(w, leased(w), nil)
				s.Add("after")
			})
		})
	}
}

func TestAnIdleEngineLetsGoOfItsLedgers(t *testing.T) {
	for name, c := range map[string]struct {
		appends int
		kept    time.Duration
	}{"small": {1, 10 * time.Minute}, "large": {3, time.Minute}} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				s := w.Open().Stream("s", storetest.LedgerOnly)
				for range c.appends {
					s.Add(mostOfALedger)
				}
				time.Sleep(c.kept - time.Second)
				check.Equal(w, len(leased(w)), 2)
				time.Sleep(12 * time.Second)
				check.Equal(w, leased(w), nil)
			})
		})
	}
}

type (
	sharedObjects struct{ provider.Objects }
	sharedLedgers struct{ provider.Ledgers }
)

func (sharedObjects) Info() provider.Info { return provider.Info{Shared: true} }
func (sharedLedgers) Info() provider.Info { return provider.Info{Shared: true} }

func TestTouchingALedgersRecordGetsItReleased(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		meta := storetest.WithInfo(w.Set.Meta, provider.Info{Shared: true})
		w.Set = provider.Set{Meta: meta, Objects: sharedObjects{w.Set.Objects}, Ledgers: sharedLedgers{w.Set.Ledgers}}
		s := w.Open().Stream("s", storetest.LedgerOnly)
		s.Add(mostOfALedger)
		time.Sleep(time.Minute + time.Second)
		cat := catalogOf(w)
		roots := check.Must(cat.Roots(w.Context(), leased(w)...))(w)
		check.Equal(w, len(roots), 2)
		var touch provider.Txn
		for _, root := range roots {
			root.Save(&touch, cat.Now())
		}
		check.OK(w, cat.Apply(w.Context(), touch))
		time.Sleep(10 * time.Second)
		check.Equal(w, leased(w), nil)
		s.Add("after")
		s.CheckValues(mostOfALedger, "after")
	})
}
