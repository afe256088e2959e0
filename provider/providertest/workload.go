package providertest

import (
	"fmt"
	"testing"

	"github.com/headwater-log/headwater/internal/sim"
	"github.com/headwater-log/headwater/provider"
)

// TestWorkload runs three stores at once on a set of providers, for about three seconds
// a seed: writers, takeovers, readers, trims, deletes, materialization, compaction and GC,
// while calls fail, lose their replies and land late, and stores pause and crash. Then it
// checks every answer that they gave, and that the storage drains to empty. A failure
// prints its seed and history. The set's Ledgers may be nil.
func TestWorkload(t *testing.T, open func(*testing.T) provider.Set, seeds int) {
	t.Helper()
	for seed := range uint64(max(seeds, 1)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			must(t, sim.Run(t.Context(), sim.Config{Seed: seed, Set: open(t), RealTime: true}))
		})
	}
}
