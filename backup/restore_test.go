package backup_test

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func TestARestoredStoreHasAllThatTheOriginalHad(t *testing.T) {
	for _, ledgers := range []bool{true, false} {
		storetest.Run(t, func(w *storetest.World) {
			ctx, n, sh, rng := w.Context(), w.Open(), newShelf(w), rand.New(rand.NewPCG(1, 2))
			streams := []*storetest.Handle{n.Stream("compacted", storetest.Compacting)}
			for _, profile := range storetest.Profiles {
				streams = append(streams, n.Stream(profile.String(), stream.Config{Profile: profile}))
			}
			for _, then := range []func(){func() { n.Retire() }, func() { n.MustMaterialize() }, func() {}} {
				for _, s := range streams {
					s.MustAppend(storetest.RandomBatch(rng)...)
					s.MustAppend(storetest.RandomBatch(rng)...)
				}
				then()
			}
			n.Stream("deleted", stream.Config{}).Add("a")
			check.OK(w, n.Stream("deleted", stream.Config{}).Delete(ctx))
			marked, state := streams[1], storetest.Noise(1, 40<<10)
			trim := marked.MustTrim(marked.All(stream.Committed)[1].Offset)
			check.OK(w, marked.Hold(ctx, "audit", trim))
			bookmark := check.Must(marked.Bookmarks().Take(ctx, "reader", coord.TakeOptions{Create: &trim}))(w)
			check.OK(w, bookmark.Save(ctx, coord.Place{Offset: trim, State: state}))
			absent := check.Must(n.Namespace("host").Get(ctx, "k"))(w)
			check.Must(n.Namespace("host").Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: absent, Value: []byte("v"), Blob: state}}}))(w)
			term := check.Must(n.Namespace("host").Acquire(ctx, "leader", coord.LeaseOptions{}))(w).Term()
			check.Equal(w, sh.take(n, backup.Options{}).Backup.Streams, int64(len(streams)))

			set := memory.New()
			if !ledgers {
				set.Ledgers = nil
			}
			restored := sh.restoreTo(set, 0)
			restored.MustCollect() // it needs no Adopt, and deletes nothing that is needed
			restored.MustVerify()
			check.Equal(w, restored.Diagnosis().Findings, n.Diagnosis().Findings)
			for _, s := range streams {
				back := restored.Stream(s.Name(), stream.Config{})
				want, got := s.MustStatus(), back.MustStatus()
				if !ledgers {
					check.Equal(w, got.Config.Profile == stream.ObjectSync, want.Config.Profile == stream.ObjectSync || want.Config.Profile == stream.LedgerSyncObject)
					want.Config.Profile = got.Config.Profile
				}
				want.Epoch = got.Epoch
				check.Equal(w, got, want)
				storetest.CheckEntries(w, back.All(stream.Committed), s.All(stream.Committed))
				check.Equal(w, back.Add("next").Start, want.End)
			}
			compacted := restored.Stream("compacted", stream.Config{}).All(stream.Compacted)
			storetest.CheckEntries(w, compacted[:len(compacted)-1], streams[0].All(stream.Compacted))
			check.Class(w, check.ErrOf(restored.Open(ctx, "deleted")), outcome.NotFound)
			back := restored.Stream(marked.Name(), stream.Config{})
			check.Equal(w, check.Must(back.Holds(ctx))(w), check.Must(marked.Holds(ctx))(w))
			check.Equal(w, check.Must(back.Bookmarks().Load(ctx, "reader"))(w).State, state)
			host := restored.Namespace("host")
			record := check.Must(host.Get(ctx, "k"))(w)
			check.Equal(w, check.Must(host.Blob(ctx, record))(w), state)
			start := time.Now()
			check.Equal(w, check.Must(host.Acquire(ctx, "leader", coord.LeaseOptions{}))(w).Term(), term+1)
			check.Equal(w, time.Since(start), 0)

			restored.Retire()
			restored.MustCollect()
			restored.MustVerify()
			restored.DeleteStreams()
			restored.MustCollect()
			check.Equal(w, len(restored.World.Objects()), 1) // the host's blob
		})
	}
}

func TestARestoredStoreSettlesNoLaterAttempt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		ctx, n, sh := w.Context(), w.Open(), newShelf(w)
		attempt := func(n *storetest.Node) stream.Attempt {
			return check.Must(n.Stream("s", stream.Config{}).Append(ctx, stream.Entry{}))(w).Attempt
		}
		earlier := attempt(n)
		n = w.Open()
		attempt(n)
		sh.take(n, backup.Options{})
		later := []stream.Attempt{attempt(n), attempt(w.Open()), attempt(w.Open()), attempt(sh.restore(0))}
		later = append(later, check.Must(n.Stream("new", stream.Config{}).Append(ctx, stream.Entry{}))(w).Attempt)

		restored := sh.restore(0)
		for range 4 { // its own epochs and offsets go on
			attempt(restored.World.Open())
			attempt(restored.World.Open())
		}
		check.Must(restored.Settle(ctx, earlier))(w)
		for _, a := range later {
			check.Equal(w, outcome.Of(check.ErrOf(restored.Settle(ctx, a))), outcome.MayHaveCommitted, a.String())
		}
		check.Class(w, check.ErrOf(restored.Settle(ctx, later[0])), outcome.Expired)
	})
}

func TestARestoreThatFailsAtAnyCallDoesNotOpenAndResumes(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		ctx, n, sh := w.Context(), w.Open(), newShelf(w)
		mixed(n)
		sh.take(n, backup.Options{})
		n.Stream("object", stream.Config{}).Add("later")
		sh.take(n, backup.Options{})
		for _, kind := range []faults.Kind{faults.Fail, faults.LoseReply, faults.LandLate} {
			for call := int64(1); ; call++ {
				to := w.On(memory.New())
				faulty := faults.Wrap(to.Set)
				reached := failAt(faulty, call, kind)
				_, err := backup.Restore(ctx, sh.place(), faulty.Set, backup.RestoreOptions{Number: 1})
				if !reached() {
					check.True(w, err == nil && call > 10)
					break
				}
				number := uint64(1)
				if err != nil && len(to.Records("")) > 0 {
					check.Class(w, check.ErrOf(headwater.New(ctx, to.Set, headwater.Options{})), outcome.WrongStore)
					check.Class(w, check.ErrOf(backup.Restore(ctx, sh.place(), to.Set, backup.RestoreOptions{Number: 2})), outcome.Exists)
					number = 0 // which is then the unfinished one
				}
				if err != nil {
					sh.restoreTo(to.Set, number).MustClose()
				}
				restored := to.Open()
				restored.Stream("ledger", stream.Config{}).Add("c")
				faulty.Land(ctx)
				restored.Stream("ledger", stream.Config{}).CheckValues("a", "b", "c")
				restored.Stream("object", stream.Config{}).CheckValues("c")
				restored.MustVerify()
				restored.MustClose()
			}
		}
	})
}

func TestDamageToAnyPartOfABackupFailsItsRestore(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, sh := w.Open(), newShelf(w)
		mixed(n)
		sh.take(n, backup.Options{})
		keys := append(sh.Objects(), "headwater.backups")
		check.Equal(w, len(keys), 7)
		for _, key := range keys {
			sh.Flip(key, 3)
			set := memory.New()
			check.Refused(w, check.ErrOf(backup.Restore(w.Context(), sh.place(), set, backup.RestoreOptions{})), outcome.Damaged, key)
			sh.Flip(key, 3)
			checkMixed(sh.restoreTo(set, 0))
		}
	})
}

func TestARestoreReplacesNothing(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		ctx, n, sh := w.Context(), w.Open(), newShelf(w)
		restore := func(set provider.Set, number uint64) error {
			return check.ErrOf(backup.Restore(ctx, sh.place(), set, backup.RestoreOptions{Number: number}))
		}
		empty := memory.New()
		check.Refused(w, restore(empty, 0), outcome.NotFound)
		mixed(n)
		sh.take(n, backup.Options{})
		check.Refused(w, restore(empty, 2), outcome.NotFound)
		check.Refused(w, restore(provider.Set{}, 0), outcome.Invalid)
		for _, set := range []provider.Set{
			{Meta: w.Set.Meta, Objects: empty.Objects},
			{Meta: empty.Meta, Objects: w.Set.Objects},
			{Meta: empty.Meta, Objects: sh.place()},
			{Meta: empty.Meta, Objects: empty.Objects, Ledgers: w.Set.Ledgers},
		} {
			check.Refused(w, restore(set, 0), outcome.Exists)
		}
		check.Equal(w, len(w.On(empty).Records("")), 0)
		checkMixed(n)
	})
}

func TestADirectoryWithABucketIsRestoredAfterAnInterruption(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	place, to := backup.Directory(filepath.Join(dir, "backups")), filepath.Join(dir, "restored")
	n := storetest.OpenDir(t, filepath.Join(dir, "store"), func(o *headwater.Options) { o.Objects = memory.New().Objects })
	mixed(n)
	check.Refused(t, check.ErrOf(n.BackupTo(ctx, backup.Directory(filepath.Join(n.Dir(), "a", "b")), backup.Options{})), outcome.Invalid)
	check.Refused(t, check.ErrOf(backup.RestoreDir(ctx, place, to, backup.RestoreOptions{})), outcome.NotFound)
	check.True(t, os.IsNotExist(check.ErrOf(os.Stat(to))))
	check.Must(n.BackupTo(ctx, place, backup.Options{}))(t)

	bucket := memory.New().Objects
	interrupted, interrupt := context.WithCancel(ctx)
	defer interrupt()
	_, err := backup.RestoreDir(interrupted, place, to, backup.RestoreOptions{Objects: bucket, OnProgress: func(backup.Report) { interrupt() }})
	check.Class(t, err, outcome.Canceled)
	check.Refused(t, check.ErrOf(headwater.Open(ctx, to, headwater.Options{Objects: bucket})), outcome.WrongStore)
	check.Must(backup.RestoreDir(ctx, place, to, backup.RestoreOptions{Objects: bucket}))(t)
	restored := storetest.OpenDir(t, to, func(o *headwater.Options) { o.Objects = bucket })
	restored.MustCollect()
	restored.MustVerify()
	checkMixed(restored)
}

// The place in testdata is never changed. It has a generation, and a commit that lay in a ledger.
func TestABackupOfFormat1Restores(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		check.Must(backup.Restore(w.Context(), backup.Directory("testdata/format-1"), w.Set, backup.RestoreOptions{}))(w)
		n := w.Open()
		n.MustVerify()
		n.Stream("orders", stream.Config{}).CheckValues("a", "b", "c")
	})
}
