package scrub_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/scrub"
)

// damageRecord begins the key of the stored findings, and not that of the progress.
const damageRecord = "u\x0fheadwater/scrubd"

func verifyDamaged(w *storetest.World) {
	w.Helper()
	n := w.Open()
	check.Class(w, check.ErrOf(n.Verify(w.Context(), read.VerifyOptions{})), outcome.Damaged)
	n.MustClose()
}

func TestAFindingSurvivesARestartAndEndsWithItsCause(t *testing.T) {
	const name = "a user's name"
	finders := map[string]func(w *storetest.World){
		"verify": verifyDamaged,
		"a round": func(w *storetest.World) {
			n := w.Open(scrubbing(scrub.Options{Interval: time.Hour}))
			time.Sleep(70 * time.Minute)
			n.MustClose()
		},
	}
	endings := map[string]func(w *storetest.World, s *storetest.Handle, key string){
		"mended":  func(w *storetest.World, _ *storetest.Handle, key string) { w.Flip(key, 3) },
		"trimmed": func(_ *storetest.World, s *storetest.Handle, _ string) { s.MustTrim(3) },
		"deleted": func(w *storetest.World, s *storetest.Handle, _ string) { check.OK(w, s.Delete(w.Context())) },
	}
	for finder, find := range finders {
		for ending, end := range endings {
			t.Run(finder+" "+ending, func(t *testing.T) {
				storetest.Run(t, func(w *storetest.World) {
					s := w.Open().Stream(name, storetest.ObjectWAL)
					s.Add("a")
					key := w.NewObjects(func() { s.Add("b", "c") })[0]
					s.Add("d")
					w.Flip(key, 3)
					find(w)

					n := w.Open()
					commits, found := n.Calls(provider.MetaCommit), n.Findings(diagnosis.Damage)
					check.Equal(w, len(found), 1)
					check.Equal(w, []string{found[0].Stream, found[0].Root}, []string{name, storetest.RootOf(key)})
					check.Equal(w, found[0].Evidence, "offsets [1, 3): "+key+" has wrong bytes, or is cut short")
					check.False(w, strings.Contains(string(w.Records(damageRecord)[0].Value), name), "the name is stored")

					watcher := w.Open(scrubbing(scrub.Options{Off: true}))
					time.Sleep(2 * time.Minute)
					check.Equal(w, damageIn(watcher.Health()), found)

					end(w, s, key)
					check.Equal(w, n.Findings(diagnosis.Damage), []diagnosis.Finding{})
					check.Equal(w, n.Calls(provider.MetaCommit), commits, "a diagnosis writes nothing")
					time.Sleep(5 * time.Minute)
					check.Equal(w, damageIn(watcher.Health()), []diagnosis.Finding{})
					check.Equal(w, w.Records(damageRecord), nil)
				})
			})
		}
	}
}

func TestAnOutageNeitherClearsAFindingNorHidesIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Open().Stream("s", storetest.ObjectWAL).Add("abc")
		w.Flip(w.Objects()[0], 3)
		verifyDamaged(w)
		n := w.Open(scrubbing(scrub.Options{Off: true}))
		n.Always(storetest.Op(provider.ObjectRead, provider.ObjectStat), faults.Fault{Kind: faults.Fail})
		time.Sleep(time.Hour)
		check.Equal(w, len(n.Findings(diagnosis.Damage)), 1)
	})
}

func TestADamagedBlobIsAFindingUntilItsRecordGoes(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		ns := w.Open().Namespace("ns")
		records := check.Must(ns.Commit(w.Context(), coord.Txn{Changes: []coord.Change{{Old: coord.Record{Key: "k"}, Blob: []byte("a blob")}}}))(w)
		key := w.Objects()[0]
		w.Flip(key, 3)
		verifyDamaged(w)
		found := w.Open().Findings(diagnosis.Damage)
		check.Equal(w, len(found), 1)
		check.Equal(w, found[0].Evidence, `the state of record "k" of namespace "ns": `+key+" has wrong bytes, or is cut short")
		check.Must(ns.Commit(w.Context(), coord.Txn{Changes: []coord.Change{{Old: records[0], Delete: true}}}))(w)
		check.Equal(w, w.Open().Findings(diagnosis.Damage), []diagnosis.Finding{})
	})
}

func TestAGapInTheCatalogIsAFindingUntilAVerificationFindsNone(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := w.Open().Stream("s", storetest.LedgerOnly)
		s.Add("a")
		s.Add("b")
		commit := w.Records("c")[0]
		w.Put(provider.KV{Key: commit.Key})
		verifyDamaged(w)
		found := w.Open().Findings(diagnosis.Damage)
		check.Equal(w, len(found), 1)
		check.Equal(w, found[0].Evidence, "the catalog's records of offsets [0, 1) were found wrong or missing, and verify says how")
		w.Put(commit)
		time.Sleep(time.Second)
		w.Open().MustVerify()
		check.Equal(w, w.Records(damageRecord), nil)
	})
}

func TestStoredFindingsAreBounded(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		for i := range 210 {
			n.Stream(fmt.Sprint(i), storetest.LedgerOnly).Add("a")
		}
		n.MustClose()
		for _, ledger := range w.Ledgers() {
			check.OK(w, w.Set.Ledgers.Delete(w.Context(), ledger.ID))
		}
		verifyDamaged(w)
		report := w.Open().Diagnosis()
		damage := damageIn(report)
		check.Equal(w, len(damage)+report.Omitted, 200)
		check.True(w, strings.HasSuffix(damage[0].Evidence, "only 200 places are remembered, and verify names them all"), damage[0].Evidence)
	})
}
