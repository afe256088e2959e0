package materialize_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// unreadable reads each offset by itself from a new store, and returns those that fail as Damaged.
func unreadable(w *storetest.World, name string) (offsets []stream.Offset) {
	w.Helper()
	n := w.Open()
	defer n.MustClose()
	s := existing(n, name)
	status := s.MustStatus()
	for at := status.Trim; at < status.End; at++ {
		if _, err := s.Read(w.Context(), stream.ReadRequest{From: at, Until: at + 1}); err != nil {
			check.Class(w, err, outcome.Damaged)
			offsets = append(offsets, at)
		}
	}
	return offsets
}

// meetDamage runs a pass that is to find damage, and go on around it.
func meetDamage(n *storetest.Node) {
	n.World.Helper()
	check.Class(n.World, check.ErrOf(n.Materialize(n.World.Context(), materialize.PassOptions{NoGrace: true})), outcome.Damaged)
}

// blocks returns n entries that each fill a block of a commit.
func blocks(n int) (entries []stream.Entry) {
	for i := range n {
		entries = append(entries, stream.Entry{Value: storetest.Noise(byte(i), 9000)})
	}
	return entries
}

func TestADamagedCommitIsSetAside(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.ObjectWAL)
		before := w.NewObjects(func() { s.Add("a") })[0]
		time.Sleep(time.Minute)
		written := time.Now()
		damaged := w.NewObjects(func() { s.MustAppend(blocks(3)...) })[0]
		after := w.NewObjects(func() { s.Add("b") })[0]
		want := s.All(stream.Committed)
		w.Flip(damaged, 10000)
		n.MustClose()

		n = w.Open()
		s = existing(n, "s")
		meetDamage(n)
		n.MustCollect()
		check.Equal(w, s.MustStatus().Checkpoint, 5)
		check.False(w, slices.Contains(w.Objects(), before) || slices.Contains(w.Objects(), after))
		check.Equal(w, unreadable(w, "s"), []stream.Offset{2})
		check.Equal(w, check.Must(s.OffsetAt(w.Context(), written))(w), 1)
		check.Equal(w, blockers(n.Retire()), []outcome.Blocker{outcome.BlockedByNoFallback})
		found := finding(n, diagnosis.Quarantine, "s")
		check.Equal(w, found.Root, storetest.RootOf(damaged))
		check.True(w, strings.Contains(found.Advice, "repair"))

		w.Flip(damaged, 10000)
		n.MustVerify()
		n.Retire()
		n.MustCollect()
		storetest.CheckEntries(w, s.All(stream.Committed), want)
		check.False(w, slices.Contains(w.Objects(), damaged))
	})
}

func TestEveryCommitOfAMissingLedgerIsSetAside(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		for i := range 300 {
			s.Add(fmt.Sprint(i))
		}
		n.MustClose()
		for _, ledger := range w.Ledgers() {
			check.OK(w, w.Set.Ledgers.Delete(w.Context(), ledger.ID))
		}
		n = w.Open()
		s = existing(n, "s")
		check.OK(w, s.Reconfigure(w.Context(), stream.Config{Profile: stream.LedgerSyncObject}))
		s.Add("behind")
		n.Retire()
		check.Equal(w, s.MustStatus().Checkpoint, 301)
		check.Equal(w, len(unreadable(w, "s")), 300)
		check.Equal(w, len(n.Findings(diagnosis.Quarantine)), 1)

		s.MustTrim(300)
		n.MustCollect()
		check.Equal(w, len(w.Records(storetest.GenerationKeys)), 1)
		n.MustVerify()
	})
}

func TestASyncAppendWhoseOwnCommitIsDamagedSaysSo(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{Profile: stream.LedgerSyncObject})
		n.Always(storetest.Op(provider.LedgerRead), faults.Fault{Kind: faults.Corrupt})
		check.Fails(w, check.ErrOf(s.Append(w.Context(), storetest.Texts("a")...)), outcome.Damaged, outcome.KnownCommitted)
		n.Inject(nil)
		s.Add("b")
		n.Retire()
		s.CheckValues("a", "b")
		n.MustVerify()
	})
}

func TestAFailingProviderSetsNothingAside(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Stream("s", storetest.ObjectWAL).Add("a")
		n.Always(storetest.Op(provider.ObjectRead), faults.Fault{Kind: faults.Fail})
		check.Class(w, check.ErrOf(n.Materialize(w.Context(), materialize.PassOptions{})), outcome.Unavailable)
		check.Equal(w, len(w.Records(storetest.GenerationKeys)), 0)
	})
}

func TestACommitWhoseRecordIsDamagedIsSetAside(t *testing.T) {
	for name, test := range map[string]struct {
		commit int
		harm   func(*storetest.World, provider.KV)
	}{
		"spoilt":      {1, (*storetest.World).Spoil},
		"spoilt last": {2, (*storetest.World).Spoil},
		"missing":     {1, func(w *storetest.World, record provider.KV) { w.Put(provider.KV{Key: record.Key}) }},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open()
				s := n.Stream("s", storetest.ObjectWAL)
				var objects []string
				for _, value := range []string{"a", "b", "c"} {
					objects = append(objects, w.NewObjects(func() { s.Add(value) })...)
				}
				n.MustClose()
				test.harm(w, w.Records(storetest.CommitKeys)[test.commit])
				n = w.Open()
				meetDamage(n)
				n.MustCollect()
				check.Equal(w, existing(n, "s").MustStatus().Checkpoint, 3)
				check.Equal(w, unreadable(w, "s"), []stream.Offset{stream.Offset(test.commit)})
				kept := slices.DeleteFunc(slices.Clone(objects), func(key string) bool { return !slices.Contains(w.Objects(), key) })
				check.Equal(w, kept, objects[test.commit:test.commit+1])
			})
		})
	}
}

func TestARecordThatOnlySeemedDamagedKeepsItsCommit(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.ObjectWAL)
		for _, value := range []string{"a", "b", "c"} {
			s.Add(value)
		}
		n.MustClose()
		record := w.Records(storetest.CommitKeys)[0]
		w.Spoil(record)
		n = w.Open()
		n.Before(storetest.Writing(storetest.GenerationKeys), func() { w.Put(record) })
		meetDamage(n)
		n.Retire()
		n.MustCollect()
		existing(w.Open(), "s").CheckValues("a", "b", "c")
		n.MustVerify()
	})
}

func TestASyncAppendOutlastsAFailedLookForDamage(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{Profile: stream.LedgerSyncObject})
		s.Add("a")
		time.Sleep(time.Hour) // the stream is then due
		engine := check.Must(materialize.New(w.Context(), n.Set, materialize.Options{Source: copied(nil), Manual: true}))(w)
		defer func() { check.OK(w, engine.Close(w.Context())) }()
		n.Once(storetest.Op(provider.MetaScan), faults.Fault{Kind: faults.Fail})
		check.OK(w, engine.Complete(w.Context(), s.ID(), 1))
	})
}

func TestCommitsRetireAroundDamageToBothCopies(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.ObjectWAL)
		s.Add("a")
		commit := w.NewObjects(func() { s.Add("b") })[0]
		s.Add("c")
		w.Flip(w.NewObjects(func() { n.MustMaterialize() })[0], 3)
		w.Flip(commit, 3)
		check.Equal(w, unreadable(w, "s"), []stream.Offset{1})
		meetDamage(n)
		n.MustCollect()
		check.Equal(w, s.MustStatus().Checkpoint, 3)
		check.Equal(w, unreadable(w, "s"), []stream.Offset{1})
		check.Equal(w, n.Retire().Generations, 0)
	})
}

func TestCompactionWaitsAtDamageAndMergesDoNot(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{Profile: stream.ObjectAsync, Compaction: storetest.Compacting.Compaction})
		s.Set("k=old")
		n.Retire()
		w.Flip(w.NewObjects(func() { s.Set("k=new") })[0], 3)
		for range 3 {
			s.Set("other=value")
			meetDamage(n)
		}
		status := s.MustStatus()
		check.Equal(w, status.Compacted.End, 1)
		check.Equal(w, status.Checkpoint, 5)
		// The view, the first entry, the damaged one, a merge of two, and the last.
		check.Equal(w, len(w.Records(storetest.GenerationKeys)), 5)
	})
}

func TestEraseNamesTheDamagedRootThatItCannotVacate(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.ObjectWAL)
		damaged := w.NewObjects(func() { s.MustAppend(blocks(3)...) })[0]
		w.Flip(damaged, 10000)
		meetDamage(n)
		s.MustTrim(1)
		report, err := n.Erase(w.Context(), erase.PassOptions{})
		check.Class(w, err, outcome.Held)
		check.Equal(w, report.Obstacles[0].Root, storetest.RootOf(damaged))
	})
}

func TestTiersAndRetentionGoOnPastDamage(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.ObjectWAL)
		damaged := w.NewObjects(func() { s.Add("a") })[0]
		w.Flip(damaged, 3)
		meetDamage(n)
		time.Sleep(time.Hour)
		for range 2 * 32 { // each two are merged, and 32 of those merges are a tier
			s.Add("b")
			n.Retire()
		}
		check.Equal(w, len(w.Records(storetest.GenerationKeys)), 2)

		check.OK(w, s.Reconfigure(w.Context(), stream.Config{Retention: stream.Retention{Age: time.Minute}}))
		n.MustCollect()
		check.Equal(w, s.MustStatus().Trim, 1)
		check.False(w, slices.Contains(w.Objects(), damaged))
		n.MustVerify()
	})
}

func TestBuildsGoOnPastADamagedRecordOfAGeneration(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		s.Add("a")
		n.MustMaterialize()
		w.Spoil(w.Records(storetest.GenerationKeys)[0])
		s.Add("b")
		meetDamage(n)
		check.Equal(w, s.MustStatus().Materialized, 2)
	})
}

func TestTheBackgroundGoesOnAroundDamageAndReadsLittleOfItAgain(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		for range 200 {
			s.Add("gone")
		}
		n.MustClose()
		for _, ledger := range w.Ledgers() {
			check.OK(w, w.Set.Ledgers.Delete(w.Context(), ledger.ID))
		}
		n = w.Open(storetest.Background)
		s = existing(n, "s")
		s.Add("later")
		time.Sleep(2 * time.Minute)
		check.Equal(w, s.MustStatus().Checkpoint, 201)
		before := n.Calls(provider.LedgerRead)
		time.Sleep(time.Minute)
		check.True(w, n.Calls(provider.LedgerRead)-before < 100)
	})
}
