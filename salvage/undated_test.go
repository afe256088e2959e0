package salvage_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

// The tables say in their last block how far they have come. Without it, they may be later than the snapshot.
func TestUndatedTablesDoNotLoseToASnapshotUnnoticed(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	s := n.Stream("s", stream.Config{Retention: stream.Retention{Age: 1}})
	s.Add("a", "b")
	check.OK(t, s.Hold(t.Context(), "audit", 2))
	setRecord(n, coord.Change{Value: []byte("old")}, "changed")
	setRecord(n, coord.Change{Value: []byte("same")}, "unchanged")
	n.MustClose()
	older := check.Must(filepath.Glob(filepath.Join(dir, snapshots)))(t)[0]
	data := check.Must(os.ReadFile(older))(t)

	n = storetest.OpenDir(t, dir, small, func(o *headwater.Options) { o.SnapshotInterval = -1 })
	check.OK(t, access.Clear(t.Context(), n.Store))
	check.OK(t, open(n, "s").Hold(t.Context(), "audit", 0))
	setRecord(n, coord.Change{Value: []byte("new")}, "changed")
	setRecord(n, coord.Change{Value: []byte("new")}, "created")
	// These keep the others out of the last block.
	filler, entries := n.Namespace("the last namespace"), storetest.Kibibytes(2, 60)
	for i, e := range entries {
		change := coord.Change{Old: check.Must(filler.Get(t.Context(), fmt.Sprint(100+i)))(t), Value: e.Value}
		check.OK(t, check.ErrOf(filler.Commit(t.Context(), coord.Txn{Changes: []coord.Change{change}})))
	}
	last := storetest.Kibibytes(3, 1)[0].Value[:64]
	change := coord.Change{Old: check.Must(filler.Get(t.Context(), "last"))(t), Value: last}
	check.OK(t, check.ErrOf(filler.Commit(t.Context(), coord.Txn{Changes: []coord.Change{change}})))
	n.MustClose()
	remove(t, dir, snapshots)
	check.OK(t, os.WriteFile(older, data, 0o600)) // as a kill would have left it
	flipIn(t, dir, last)

	n, report := rescueDir(t, dir)
	check.Equal(t, check.Must(access.Load(t.Context(), n.Store))(t), access.Policy{On: true})
	n.MustCollect()
	open(n, "s").CheckValues("a", "b")
	check.Equal(t, string(record(n, "created").Value), "new")
	lost := fmt.Sprint(report.LostRecords)
	check.True(t, !report.Closed && strings.Contains(lost, `"changed"`) && !strings.Contains(lost, `"unchanged"`), fmt.Sprint(report))
}

func TestUndatedTablesShowWhetherTheStoreWasUsedAfterAClose(t *testing.T) {
	t.Parallel()
	// Each fills the blocks before the last.
	streams := func(n *storetest.Node) {
		for i := range byte(20) {
			n.Stream(rare(i+2)+rare(i+52)+rare(i+102)+rare(i+152), stream.Config{})
		}
	}
	for name, use := range map[string]func(*storetest.Node){"new streams": streams, "new records": addEarlyRecords} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			n := storetest.OpenDir(t, dir, small)
			n.Stream("s", stream.Config{})
			n.MustClose()
			older := check.Must(filepath.Glob(filepath.Join(dir, snapshots)))(t)[0]
			data := check.Must(os.ReadFile(older))(t)

			n = storetest.OpenDir(t, dir, small)
			use(n)
			check.OK(t, access.Update(t.Context(), n.Store, func(p *access.Policy) error {
				p.On, p.Rules = true, []access.Rule{{User: "ann", Operation: access.Read, Kind: access.Topic, Name: rare(1)}}
				return nil
			}))
			n.MustClose()
			flipInLastTable(t, dir, rare(1))
			_, report := rescueDir(t, dir)
			check.True(t, report.Closed && report.Whole(), fmt.Sprint(report.Notes, report.LostRecords))

			remove(t, dir, snapshots)
			check.OK(t, os.WriteFile(older, data, 0o600)) // as a kill would have left it
			n, report = rescueDir(t, dir)
			check.False(t, report.Closed || report.Whole())
			check.Equal(t, check.Must(access.Load(t.Context(), n.Store))(t), access.Policy{On: true})
		})
	}
}
