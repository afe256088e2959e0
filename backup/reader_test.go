package backup_test

import (
	"testing"

	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func TestARepairTakesEntriesFromABackupWhereverTheyLayThen(t *testing.T) {
	for _, materialized := range []bool{false, true} {
		storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
			ctx, place, entries := w.Context(), memory.New().Objects, storetest.Kibibytes(1, 2000)
			check.Refused(w, check.ErrOf(backup.NewReader(ctx, place, 0)), outcome.NotFound)
			n := w.Open()
			s := n.Stream("s", config)
			check.OK(w, check.ErrOf(n.BackupTo(ctx, place, backup.Options{})))
			s.MustAppend(entries[:1000]...)
			s.MustAppend(entries[1000:]...)
			if materialized {
				n.Retire()
			}
			check.OK(w, check.ErrOf(n.BackupTo(ctx, place, backup.Options{})))
			n.Retire()
			n.MustCollect()
			for _, key := range w.Objects() {
				check.OK(w, w.Set.Objects.Delete(ctx, key))
			}

			earlier := check.Must(backup.NewReader(ctx, place, 1))(w)
			check.Class(w, check.ErrOf(s.Repair(ctx, materialize.RepairOptions{From: earlier})), outcome.Damaged)
			check.Refused(w, check.ErrOf(earlier.Read(ctx, s.ID()+1, stream.ReadRequest{})), outcome.NotFound)
			newest := check.Must(backup.NewReader(ctx, place, 0))(w)
			report := check.Must(s.Repair(ctx, materialize.RepairOptions{From: newest}))(w)
			check.Equal(w, report.Restored, []stream.Range{storetest.Span(0, 2000)})
			check.Equal(w, s.Values()[1999], string(entries[1999].Value))
		})
	}
}
