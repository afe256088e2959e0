package salvage

import (
	"slices"
	"testing"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/snapshot"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/stream"
)

// After the tables' moment, the stream was deleted, purged and created again. The logs of that are lost.
func TestAStreamThatTookItsNameDuringTheSnapshotIsKept(t *testing.T) {
	t.Parallel()
	const older, newer = stream.ID(1), stream.ID(2)
	e := newEvidence(t.TempDir())
	defer e.close()
	e.snapshot = &snapshot.Snapshot{From: 10, To: 20}
	e.tables = &wiring.Tables{Sequence: 12, Covers: func(string) bool { return true }}
	for id, at := range map[stream.ID]moment{older: {12, fromTables}, newer: {10, fromSnapshot}} {
		_, head, layout := catalog.StreamRecords(id, catalog.Head{Epoch: 1, End: 1}, catalog.Layout{Name: "s"})
		check.OK(t, e.learn(head, at))
		check.OK(t, e.learn(layout, at))
	}
	ids, _ := e.survivors()
	check.True(t, slices.Contains(ids, newer))
}
