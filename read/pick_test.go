package read_test

import (
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

// One committed block lies on both sides of the coverage, and a reverse scan comes to it from above.
func TestFallingPicksTakeNoCommittedEntryInsideTheCoverage(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{IndexKeys: true, Compaction: stream.Compaction{Enabled: true, UseCeiling: true}})
		s.Set("k=0", "k=1")
		check.OK(w, s.SetCeiling(w.Context(), 2))
		n.Retire()
		s.Set("k=2", "k=3")
		n.Retire()
		req := stream.ScanRequest{From: stream.Oldest, View: stream.Compacted, Reverse: true}
		var values []string
		for _, entry := range w.Collect(s.ScanKey(w.Context(), []byte("k"), req)) {
			values = append(values, string(entry.Value))
		}
		check.Equal(w, values, []string{"3", "2", "1"})
	})
}
