package backup_test

import (
	"testing"
	"time"

	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// twoBackups returns a place whose first backup has a stream that the second lacks.
func twoBackups(w *storetest.World) (*storetest.Node, shelf) {
	n, sh := w.Open(), newShelf(w)
	mixed(n)
	n.Stream("old", storetest.ObjectWAL).Add("old")
	sh.take(n, backup.Options{})
	check.OK(w, n.Stream("old", stream.Config{}).Delete(w.Context()))
	sh.take(n, backup.Options{})
	return n, sh
}

func TestAPruningThatFailsAtAnyCallBreaksNoListedBackup(t *testing.T) {
	storetest.Run(t, func(world *storetest.World) {
		for call, more := int64(1), true; more; call++ {
			w := newShelf(world).World
			_, sh := twoBackups(w)
			reached := failAt(sh.faulty, call, faults.LoseReply)
			_, _ = backup.Prune(w.Context(), sh.place(), 1)
			more = reached()
			for _, number := range sh.numbers() {
				checkMixed(sh.restore(number))
			}
			check.Must(backup.Prune(w.Context(), sh.place(), 1))(w)
			check.Equal(w, sh.numbers(), []uint64{2})
			check.Equal(w, len(sh.keys("copies/")), 3)
			check.Equal(w, len(sh.keys("dumps/")), 2)
		}
	})
}

func TestABrokenBackupPushesNoGoodOneOut(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, sh := twoBackups(w)
		n.Stream("new", storetest.ObjectWAL).Add("new")
		for _, key := range sh.NewObjects(func() { sh.take(n, backup.Options{}) }) {
			data := make([]byte, check.Must(sh.place().Stat(w.Context(), key))(w).Size)
			check.OK(w, sh.place().Read(w.Context(), key, 0, data))
			if key == "manifests/0000000003" {
				continue
			}
			check.OK(w, sh.place().Delete(w.Context(), key))
			check.Refused(w, check.ErrOf(backup.Prune(w.Context(), sh.place(), 1)), outcome.Damaged, key)
			check.OK(w, sh.place().Put(w.Context(), key, provider.Body(data)))
		}
		check.Refused(w, check.ErrOf(backup.Prune(w.Context(), sh.place(), 0)), outcome.Invalid)
		check.Equal(w, sh.numbers(), []uint64{1, 2, 3})
	})
}

func TestABackupThatAPruningOvertakesIsNotListed(t *testing.T) {
	for _, step := range []string{"dumps/", "manifests/"} {
		storetest.Run(t, func(w *storetest.World) {
			n, sh := twoBackups(w)
			n.Stream("new", storetest.ObjectWAL).Add("new")
			sh.before(provider.ObjectPut, step, func() { check.Must(backup.Prune(w.Context(), sh.Set.Objects, 1))(w) })
			check.Refused(w, check.ErrOf(n.BackupTo(w.Context(), sh.place(), backup.Options{})), outcome.Conflict, step)
			check.Equal(w, sh.numbers(), []uint64{2})
			checkMixed(sh.restore(0))
		})
	}
}

func TestABackupThatAPruningHasKeptStays(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, sh := twoBackups(w)
		sh.faulty.Inject(func(c faults.Call) faults.Fault {
			if c.Op == provider.ObjectStat && len(sh.keys("manifests/")) == 3 {
				check.Must(backup.Prune(w.Context(), sh.Set.Objects, 1))(w)
			}
			return faults.Fault{}
		})
		check.Equal(w, sh.take(n, backup.Options{}).Backup.Number, 3)
		check.Equal(w, sh.numbers(), []uint64{3})
		checkMixed(sh.restore(0))
	})
}

func TestAKilledPruningHoldsBackupsUpForTenMinutes(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, sh := twoBackups(w)
		check.OK(w, sh.place().Put(w.Context(), "pruning/0000000000000001", provider.Body([]byte("in progress\n"))))
		time.Sleep(9 * time.Minute)
		check.Refused(w, check.ErrOf(n.BackupTo(w.Context(), sh.place(), backup.Options{})), outcome.Locked)
		time.Sleep(time.Minute)
		check.Equal(w, sh.take(n, backup.Options{}).Backup.Number, 3)
		check.Equal(w, len(sh.keys("pruning/"))+len(sh.keys("taking/")), 0)
	})
}

func TestPruningLeavesFilesThatNoBackupWrote(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		_, sh := twoBackups(w)
		foreign := []string{"copies/notes.txt", "copies/store/logs/1", "dumps/orders.sql", "dumps/orders.sql.partial-a", "pruning/roses", "taking/notes"}
		cutShort := []string{sh.keys("copies/")[0] + ".partial-abc", sh.keys("dumps/")[0] + ".partial-abc", "taking/0000000000000001.partial-abc"}
		for _, key := range append(cutShort, foreign...) {
			check.OK(w, sh.place().Put(w.Context(), key, provider.Body([]byte("x"))))
		}
		time.Sleep(time.Hour)
		check.Equal(w, check.Must(backup.Prune(w.Context(), sh.place(), 1))(w).Backups, 1)
		for _, key := range foreign {
			check.Must(sh.place().Stat(w.Context(), key))(w)
		}
		for _, key := range cutShort {
			check.Class(w, check.ErrOf(sh.place().Stat(w.Context(), key)), outcome.NotFound)
		}
	})
}

// A backup's manifest lands after one pruning has read the manifests, and before a second does.
func TestTwoPruningsAtOnceLeaveABackup(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		ctx := w.Context()
		n, sh := twoBackups(w)
		sh.take(n, backup.Options{})
		const late = "manifests/0000000003"
		data := make([]byte, check.Must(sh.place().Stat(ctx, late))(w).Size)
		check.OK(w, sh.place().Read(ctx, late, 0, data))
		check.OK(w, sh.place().Delete(ctx, late))
		var second error
		sh.before(provider.ObjectDelete, "manifests/", func() {
			check.OK(w, sh.Set.Objects.Put(ctx, late, provider.Body(data)))
			_, second = backup.Prune(ctx, sh.Set.Objects, 1)
		})
		check.Must(backup.Prune(ctx, sh.place(), 1))(w)
		checkMixed(sh.restore(2))
		check.Refused(w, second, outcome.Locked)
	})
}
