package headwater_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

func (w *world) spoil(record provider.KV) {
	w.put(provider.KV{Key: record.Key, Value: []byte("spoilt")})
}

func TestADamagedHeadHarmsOnlyItsStream(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		bad := n.stream("bad", ledgerOnly)
		bad.add("a")
		head := w.records(headKeys)[0]
		good := n.stream("good", stream.Config{})
		fenced, badValues, goodValues := good.writer(0).Fenced(), follow(w.Context(), bad), follow(w.Context(), good)
		equal(w, <-badValues, "a")
		w.spoil(head)

		w.open().stream("good", ledgerOnly).add("b")
		equal(w, []string{<-goodValues, <-badValues}, []string{"b", "damaged"})
		<-fenced
		refused(w, second(bad.Append(w.Context(), texts("x")...)), outcome.Damaged)
		page, err := n.List(w.Context(), headwater.ListRequest{})
		equal(w, []any{refused(w, err, outcome.Damaged).Stream, len(page.Streams)}, []any{"bad", 1})
		report, err := n.Materialize(w.Context(), materialize.PassOptions{})
		equal(w, []any{report.Generations, outcome.ClassOf(err)}, []any{int64(1), outcome.Damaged})
	})
}

func TestAFollowerLearnsThatItsProviderHasStopped(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		values := follow(w.Context(), n.stream("s", ledgerOnly))
		synctest.Wait()
		n.always(op(provider.MetaGet), faults.Fault{Kind: faults.Fail, Class: outcome.Stopped})
		equal(w, <-values, "stopped")
	})
}

func TestRecordsThatNothingNeedsHoldUpNothingWhenDamaged(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s := n.stream("s", stream.Config{})
		s.add("a")
		n.retire()
		s.add("b")
		w.spoil(w.records(generationKeys)[0])
		w.spoil(provider.KV{Key: leaseKeys + "12345678"})
		w.spoil(provider.KV{Key: taskKeys + "12345678"})
		s.trim(2)
		n.collect()
		n.retire()
		equal(w, len(w.objects())+len(w.ledgers())+len(w.records(generationKeys))+len(w.records(leaseKeys))+len(w.records(taskKeys)), 0)
	})
}

// The scans of refs and of holds are the two that deletion rests on.
func TestAScanThatComesBackEmptyIsNoProof(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s := n.stream("s", objectWAL)
		s.add("a", "b")
		ok(w, s.Hold(w.Context(), "h", 1))
		time.Sleep(time.Second)
		n.always(func(c faults.Call) bool {
			return c.Op == provider.MetaScan && strings.ContainsAny(c.Key[:1], refKeys+holdKeys)
		}, faults.Fault{Kind: faults.Vanish})
		equal(w, outcome.Retryable(second(s.Trim(w.Context(), 2))), true)
		equal(w, n.collect().Kept[outcome.VetoDoubt], 1)
		n.Inject(nil)
		equal(w, n.collect().Kept[outcome.VetoCommit], 1)
		s.holds("a", "b")
		equal(w, len(w.records(refKeys)), 1)
	})
}

func TestGenerationsThatCannotBeRepairedHoldUpNoOtherWork(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open(func(o *headwater.Options) { o.Materialize.GenerationBytes = 1 }) // so nothing merges
		s := n.stream("s", objectWAL)
		build := func(value string, pass func() materialize.Report) (commit, generation string) {
			return w.newObjects(func() { s.add(value) })[0], w.newObjects(func() { pass() })[0]
		}
		_, noFallback := build("a", n.retire)
		badFallback, withBadFallback := build("b", n.materialize)
		_, repairable := build("c", n.materialize)
		for _, object := range []string{noFallback, badFallback, withBadFallback, repairable} {
			w.flip(object, 3)
		}
		report, err := n.Verify(w.Context(), read.VerifyOptions{})
		equal(w, []any{report.Damaged, outcome.ClassOf(err)}, []any{int64(4), outcome.Damaged})
		s.add("d")
		for range 3 {
			_, _ = n.Materialize(w.Context(), materialize.PassOptions{NoGrace: true})
		}
		n.collect()
		equal(w, []any{s.status().Materialized, slices.Contains(w.objects(), repairable)}, []any{stream.Offset(4), false})
	})
}

func TestRebuildingACompactedViewGetsTimeForItsSize(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open(func(o *headwater.Options) { o.Read.CacheBytes = 1 })
		s := n.stream("s", stream.Config{Profile: stream.LedgerOnly, Compaction: compacting.Compaction})
		for range 24 {
			ok(w, second(s.Append(w.Context(), stream.Entry{Key: []byte("k"), Value: make([]byte, 1<<20)})))
		}
		w.flip(w.newObjects(func() { n.retire() })[0], 3)
		refused(w, second(s.Read(w.Context(), stream.ReadRequest{View: stream.Compacted})), outcome.Damaged)
		n.always(op(provider.LedgerRead), faults.Fault{Delay: 3500 * time.Millisecond})
		start := time.Now()
		n.retire()
		equal(w, []any{len(s.entries(stream.Compacted)), time.Since(start) > 2*time.Minute}, []any{1, true})
	})
}

func TestVerifyWhileAStreamChanges(t *testing.T) {
	scanOfGenerations := func(c faults.Call) bool { return c.Op == provider.MetaScan && strings.HasPrefix(c.Key, generationKeys) }
	bubble(t, func(w *world) {
		n, other := w.open(), w.open()
		s := other.stream("s", stream.Config{})
		s.add("a")
		other.retire()
		lost := w.records(generationKeys)[0]
		w.put(provider.KV{Key: lost.Key})
		n.before(scanOfGenerations, func() {
			s.add("b")
			other.materialize()
		})
		refused(w, second(n.Verify(w.Context(), read.VerifyOptions{})), outcome.Damaged)

		w.put(lost)
		n.before(scanOfGenerations, func() {
			ok(w, s.Delete(w.Context()))
			ok(w, second(other.Collect(w.Context(), gc.PassOptions{})))
		})
		n.verify()
	})
}

func TestVerifyFindsARootThatGCWouldTake(t *testing.T) {
	for _, kind := range []string{refKeys, rootKeys} {
		bubble(t, func(w *world) {
			n := w.open()
			n.stream("s", ledgerOnly).add("a")
			w.wipe(kind)
			var found atomic.Value
			_, err := n.Verify(w.Context(), read.VerifyOptions{OnDamage: func(e *outcome.Error) { found.Store(fmt.Sprint(e.Stream, e.Damage.End)) }})
			equal(w, []any{outcome.ClassOf(err), found.Load()}, []any{outcome.Damaged, "s1"})
		})
	}
}

func TestALostRaceIsNotDamage(t *testing.T) {
	bubble(t, func(w *world) { // a source is collected, and the look that would show why fails
		n, other := w.open(), w.open()
		s := other.stream("s", objectWAL)
		s.add("a")
		n.before(op(provider.ObjectRead), func() {
			ok(w, second(s.Trim(w.Context(), 1)))
			other.collect()
			n.always(func(c faults.Call) bool { return c.Op == provider.MetaGet && strings.HasPrefix(c.Key, headKeys) }, faults.Fault{Kind: faults.Fail})
		})
		refused(w, second(n.Materialize(w.Context(), materialize.PassOptions{})), outcome.Unavailable)
	})
	bubble(t, func(w *world) { // the compacted view is trimmed while a trim of the other checks it
		n, other := w.open(), w.open()
		s := other.stream("s", compacting)
		s.add("a", "b")
		other.retire()
		n.before(op(provider.MetaScan), func() { ok(w, second(s.Trim(w.Context(), 2))); other.collect() })
		ok(w, second(n.stream("s", compacting).TrimCommitted(w.Context(), 1)))
	})
}
