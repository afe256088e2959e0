package backup_test

import (
	"context"
	"testing"

	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// held is a source for a repair, with the entries of a stream from its start.
type held []stream.Entry

func (h held) Read(_ context.Context, _ stream.ID, req stream.ReadRequest) (stream.ReadResult, error) {
	return stream.ReadResult{Entries: h[req.From:][:1], Next: req.From + 1}, nil
}

func TestAStoreIsBackedUpOnceItsDamageHasEnded(t *testing.T) {
	for _, in := range []string{"commit", "set aside", "retired", "generation"} {
		for _, remedy := range []string{"put back", "repair", "loss", "trim"} {
			t.Run(in+"/"+remedy, func(t *testing.T) {
				storetest.Run(t, func(w *storetest.World) { backUpAroundDamage(w, in, remedy) })
			})
		}
	}
}

func backUpAroundDamage(w *storetest.World, in, remedy string) {
	const size = 70_000 // each entry fills a block
	ctx, n, sh := w.Context(), w.Open(), newShelf(w)
	s := n.Stream("s", storetest.ObjectWAL)
	object := w.NewObjects(func() {
		s.MustAppend(stream.Entry{Value: storetest.Noise(0, size)}, stream.Entry{Value: storetest.Noise(1, size)}, stream.Entry{Value: storetest.Noise(2, size)})
	})[0]
	if in == "generation" {
		object = w.NewObjects(func() { n.Retire() })[0]
	}
	s.Add("later")
	want := s.All(stream.Committed)
	w.Flip(object, size*3/2)
	n.MustClose()
	n = w.Open()
	s = n.Stream("s", stream.Config{})
	if in == "set aside" || in == "retired" {
		check.Class(w, check.ErrOf(n.Materialize(ctx, materialize.PassOptions{})), outcome.Damaged)
	}
	if in == "retired" {
		n.Retire()
	}
	check.Class(w, check.ErrOf(n.BackupTo(ctx, sh.place(), backup.Options{})), outcome.Damaged)
	check.Equal(w, len(sh.numbers()), 0)

	switch remedy {
	case "put back":
		w.Flip(object, size*3/2)
	case "repair":
		check.Must(s.Repair(ctx, materialize.RepairOptions{From: held(want)}))(w)
	case "loss":
		check.Must(s.Repair(ctx, materialize.RepairOptions{DeclareLost: storetest.Span(1, 2)}))(w)
		want = append(want[:1], want[2:]...)
	case "trim":
		s.MustTrim(1)
		check.Class(w, check.ErrOf(n.BackupTo(ctx, sh.place(), backup.Options{})), outcome.Damaged)
		s.MustTrim(2)
		want = want[2:]
	}
	sh.take(n, backup.Options{})
	set := memory.New()
	check.Must(backup.Restore(ctx, sh.place(), set, backup.RestoreOptions{}))(w)
	restored := w.On(set).Open()
	back := restored.Stream("s", stream.Config{})
	for range 2 {
		storetest.CheckEntries(w, back.All(stream.Committed), want)
		losses := check.Must(back.Losses(ctx, 0, 0))(w)
		check.Equal(w, losses, check.Must(s.Losses(ctx, 0, 0))(w))
		check.Equal(w, len(losses) == 1, remedy == "loss")
		restored.Retire()
		restored.MustCollect()
		if remedy != "trim" { // objects are copied whole, so the trimmed block is as damaged as the original's
			restored.MustVerify()
		}
	}
}

func TestAnEarlierCopyOfALedgerStandsInForCommitsThatAreSetAside(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		ctx, n, sh := w.Context(), w.Open(), newShelf(w)
		n.Stream("s", stream.Config{}).Add("a", "b")
		n.Stream("s", stream.Config{}).MustAppend(storetest.Kibibytes(1, 3000)...)
		want := n.Stream("s", stream.Config{}).All(stream.Committed)
		sh.take(n, backup.Options{})
		n.MustClose()
		for _, ledger := range w.Ledgers() {
			check.OK(w, w.Set.Ledgers.Delete(ctx, ledger.ID))
		}
		n = w.Open()
		check.Class(w, check.ErrOf(n.Materialize(ctx, materialize.PassOptions{})), outcome.Damaged)
		for range 2 {
			check.Class(w, check.ErrOf(n.BackupTo(ctx, newShelf(w).place(), backup.Options{})), outcome.Damaged)
			sh.take(n, backup.Options{Keep: 1})
			restored := sh.restore(0)
			storetest.CheckEntries(w, restored.Stream("s", stream.Config{}).All(stream.Committed), want)
			restored.Retire()
			restored.MustCollect()
			restored.MustVerify()
			storetest.CheckEntries(w, restored.Stream("s", stream.Config{}).All(stream.Committed), want)
			n.Retire()
		}
	})
}

func TestALossInALedgerIsRestored(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, sh := w.Open(), newShelf(w)
		s := n.Stream("s", stream.Config{})
		s.Add("a")
		lost := storetest.Lose(w, w.Set, s.Stream, func() { s.Add("lost") })
		s.Add("b")
		sh.take(n, backup.Options{})
		back := sh.restore(0).Stream("s", stream.Config{})
		back.CheckValues("a", "b")
		check.Equal(w, check.Must(back.Losses(w.Context(), 0, 0))(w)[0].Range, lost)
	})
}
