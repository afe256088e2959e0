package headwater_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

var compacting = stream.Config{Compaction: stream.Compaction{Enabled: true, TombstoneAge: time.Hour}}

// compacted is the model: the last entry of each key, less the tombstones below an offset.
func compacted(entries []stream.Entry, dropBelow stream.Offset) (kept []stream.Entry) {
	last := map[string]stream.Offset{}
	for _, e := range entries {
		if e.Key != nil {
			last[string(e.Key)] = e.Offset
		}
	}
	for _, e := range entries {
		if e.Key == nil || (last[string(e.Key)] == e.Offset && (e.Value != nil || e.Offset >= dropBelow)) {
			kept = append(kept, e)
		}
	}
	return kept
}

// set appends "key=value", or a tombstone for a bare "key".
func (h *handle) set(pairs ...string) {
	h.w.Helper()
	for _, pair := range pairs {
		key, value, live := strings.Cut(pair, "=")
		entry := stream.Entry{Key: []byte(key)}
		if live {
			entry.Value = []byte(value)
		}
		ok(h.w, second(h.Append(h.w.Context(), entry)))
	}
}

// shows checks the compacted view, as "offset:key=value".
func (h *handle) shows(want ...string) {
	h.w.Helper()
	var got []string
	for _, e := range h.entries(stream.Compacted) {
		if got = append(got, fmt.Sprintf("%d:%s", e.Offset, e.Key)); e.Value != nil {
			got[len(got)-1] += "=" + string(e.Value)
		}
	}
	equal(h.w, got, want)
}

func TestTheCompactedViewGoesOnPastItsCoverage(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s := n.stream("s", compacting)
		s.set("a=1", "b=1", "a=2", "b=2")
		s.shows("0:a=1", "1:b=1", "2:a=2", "3:b=2")
		n.materialize()
		s.set("a=3")
		s.shows("2:a=2", "3:b=2", "4:a=3")
		res, err := s.Read(w.Context(), stream.ReadRequest{View: stream.Compacted, Until: 2})
		equal(w, []any{len(res.Entries), res.Next, res.Coverage, err}, []any{0, stream.Offset(2), stream.Offset(4), nil})
		s.holds("1", "1", "2", "2", "3")
	})
}

func TestATombstoneOutlastsItsAgeAndEveryFallback(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open(func(o *headwater.Options) { o.Materialize.FallbackWindow = 5 * time.Hour })
		s := n.stream("s", compacting)
		s.set("a=1", "b=1")
		n.materialize()
		s.set("a")
		n.materialize()
		s.shows("1:b=1", "2:a")
		// Old enough, but a read could still fall back to the generation that has a=1.
		time.Sleep(2 * time.Hour)
		s.set("c=1")
		n.materialize()
		s.shows("1:b=1", "2:a", "3:c=1")
		n.retire()
		s.shows("1:b=1", "3:c=1")

		s.set("b", "c")
		n.retire()
		time.Sleep(59 * time.Minute)
		n.retire()
		s.shows("4:b", "5:c")
		time.Sleep(time.Minute)
		n.retire()
		s.shows()
		n.verify()
	})
}

func TestTheCompactedViewNeverFallsBackToTheCommittedOne(t *testing.T) {
	bubble(t, func(w *world) {
		config := stream.Config{Profile: stream.LedgerOnly, Compaction: compacting.Compaction}
		n := w.open()
		s := n.stream("s", config)
		s.set("a=1", "a=2")
		n.materialize()
		s.set("b=1", "b=2")
		w.flip(w.newObjects(func() { n.materialize() })[0], 3)

		res, err := s.Read(w.Context(), stream.ReadRequest{View: stream.Compacted})
		equal(w, []any{len(res.Entries), res.Next, err}, []any{1, stream.Offset(2), nil})
		refused(w, second(s.Read(w.Context(), stream.ReadRequest{From: 2, View: stream.Compacted})), outcome.Damaged)
		refused(w, second(s.TrimCommitted(w.Context(), 4)), outcome.Damaged)
		n.retire()
		s.shows("1:a=2", "3:b=2")
		n.verify()
	})
}

func TestReleasingTheLosslessPrefix(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s := n.stream("s", compacting)
		s.set("a=1", "b=1", "a=2")
		refused(w, second(s.TrimCommitted(w.Context(), 1)), outcome.OutOfRange)
		n.retire()
		ok(w, s.Hold(w.Context(), "cursor", 1))
		refused(w, second(s.TrimCommitted(w.Context(), 3)), outcome.Held)
		ok(w, s.ReleaseHold(w.Context(), "cursor"))
		ok(w, second(s.TrimCommitted(w.Context(), 3)))
		n.collect()
		equal(w, []int{len(w.objects()), len(w.ledgers())}, []int{1, 0})
		s.holds()
		s.set("c=1")
		n.retire()
		s.shows("1:b=1", "2:a=2", "3:c=1")
		ok(w, second(s.Trim(w.Context(), 2)))
		s.shows("2:a=2", "3:c=1")
		n.verify()
	})
}

func TestTheCeiling(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s := n.stream("s", stream.Config{Compaction: stream.Compaction{Enabled: true, UseCeiling: true}})
		s.set("a=1", "a=2")
		ok(w, second(s.Append(w.Context(), stream.Entry{Key: []byte("a"), Value: []byte("3"), Span: 3})))
		n.retire()
		s.shows("0:a=1", "1:a=2", "2:a=3")
		ok(w, s.SetCeiling(w.Context(), 4)) // inside the last entry
		n.retire()
		s.shows("1:a=2", "2:a=3")
		refused(w, s.SetCeiling(w.Context(), 1), outcome.OutOfRange)
		refused(w, s.SetCeiling(w.Context(), 6), outcome.OutOfRange)

		ok(w, s.SetCeiling(w.Context(), 5))
		n.before(op(provider.ObjectPut), func() { ok(w, s.SetCeiling(w.Context(), 2)) })
		n.retire()
		s.shows("1:a=2", "2:a=3")
	})
}

// listCodec reads a value as records joined by commas. A dash is one that was removed.
type listCodec struct{}

func (listCodec) Records(e stream.Entry) (records []materialize.Record, _ error) {
	for i, pair := range strings.Split(string(e.Value), ",") {
		if key, _, live := strings.Cut(pair, "="); pair != "-" {
			records = append(records, materialize.Record{Offset: e.Offset + stream.Offset(i), Key: []byte(key), Tombstone: !live})
		}
	}
	return records, nil
}

func (listCodec) Keep(e stream.Entry, indexes []int) (stream.Entry, error) {
	pairs, listed := strings.Split(string(e.Value), ","), 0
	for i, pair := range pairs {
		if pair != "-" {
			if !slices.Contains(indexes, listed) {
				pairs[i] = "-"
			}
			listed++
		}
	}
	return stream.Entry{Value: []byte(strings.Join(pairs, ","))}, nil
}

func TestACodecCompactsInsideEntries(t *testing.T) {
	bubble(t, func(w *world) {
		without := w.open()
		s := without.stream("s", stream.Config{Compaction: stream.Compaction{Enabled: true, Codec: "list"}})
		for _, value := range []string{"a=1,b=1,c=1", "d=1,d=2", "b,d=3"} {
			ok(w, second(s.Append(w.Context(), stream.Entry{Value: []byte(value), Span: int64(strings.Count(value, ",") + 1)})))
		}
		equal(w, blockers(without.retire()), []outcome.Blocker{outcome.BlockedByCodec})
		equal(w, s.status().Compacted, span(0, 0))

		with := w.open()
		with.RegisterCodec("list", func(context.Context, *headwater.Stream) (materialize.Codec, error) { return listCodec{}, nil })
		with.retire()
		s.shows("0:=a=1,-,c=1", "5:=b,d=3")
		time.Sleep(24 * time.Hour)
		with.retire()
		s.shows("0:=a=1,-,c=1", "5:=-,d=3")
	})
}

func TestMoreKeysThanFitInMemory(t *testing.T) {
	dir := t.TempDir()
	bubble(t, func(w *world) {
		meters, rng := newMeters(), rand.New(rand.NewPCG(5, 6))
		n := w.open(meters.option, func(o *headwater.Options) { o.Materialize.StagingBytes, o.Materialize.SpillDir = 1<<20, dir })
		s := n.stream("s", stream.Config{Profile: stream.LedgerOnly, Compaction: compacting.Compaction})
		all := make([]stream.Entry, 80_000)
		for i := range all {
			all[i] = stream.Entry{Key: fmt.Append(nil, rng.IntN(50_000)), Value: [][]byte{nil, {1}, {2}}[rng.IntN(3)], Span: 1, Time: time.Unix(1, 0).UTC()}
		}
		ok(w, second(s.Append(w.Context(), all...)))
		n.retire()
		sameEntries(w, s.entries(stream.Compacted), compacted(placed(all, 0), 0))
		if spilled := meters.read(w, "materialize.staging.spill"); spilled < 2<<20 {
			w.Fatalf("only %v bytes were spilled", spilled)
		}
		time.Sleep(time.Hour)
		n.retire()
		sameEntries(w, s.entries(stream.Compacted), compacted(placed(all, 0), 80_000))
	})
}

func TestTheBackgroundCompacts(t *testing.T) {
	for _, profile := range profiles {
		bubble(t, func(w *world) {
			s := w.open(background).stream("s", stream.Config{Profile: profile, Compaction: compacting.Compaction})
			s.set("a=1", "b=1", "a=2", "b")
			time.Sleep(5 * time.Minute)
			s.shows("2:a=2", "3:b")
			time.Sleep(2 * time.Hour)
			s.shows("2:a=2")
		})
	}
}

func TestACompactionIsNotPublishedUnderOtherRules(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s := n.stream("s", stream.Config{Profile: stream.LedgerOnly, Compaction: compacting.Compaction})
		s.set("a=1", "a=2")
		n.before(op(provider.ObjectPut), func() {
			ok(w, s.Reconfigure(w.Context(), stream.Config{Compaction: stream.Compaction{Enabled: true, Codec: "list"}}))
		})
		equal(w, blockers(n.retire()), []outcome.Blocker{outcome.BlockedByCodec})
		s.shows("0:a=1", "1:a=2")
	})
}

func TestACompactionDuringAReadHidesNoKey(t *testing.T) {
	for _, during := range []string{"a read", "a scan"} {
		bubble(t, func(w *world) {
			other, n := w.open(), w.open()
			s := other.stream("s", compacting)
			set := func(keys ...string) {
				for _, key := range keys {
					ok(w, second(s.Append(w.Context(), stream.Entry{Key: []byte(key), Value: noise(1, 700_000)})))
				}
				other.retire()
			}
			set("a", "b", "c")
			if during == "a read" { // between its snapshot and its look at the generations
				n.before(op(provider.MetaScan), func() { set("a", "b", "c") })
			}
			keys := map[string]bool{}
			for e, err := range n.stream("s", compacting).Scan(w.Context(), stream.ScanRequest{View: stream.Compacted}) {
				if ok(w, err); during == "a scan" && len(keys) == 0 {
					set("c")
				}
				keys[string(e.Key)] = true
			}
			equal(w, len(keys), 3)
		})
	}
	bubble(t, func(w *world) {
		other, n := w.open(), w.open()
		s := other.stream("s", compacting)
		set := func() {
			ok(w, second(s.Append(w.Context(), stream.Entry{Key: []byte("k"), Value: []byte("v")})))
			other.materialize()
		}
		set()
		n.before(op(provider.MetaScan), set)
		res, err := n.stream("s", compacting).Read(w.Context(), stream.ReadRequest{View: stream.Compacted})
		ok(w, err)
		equal(w, []int{len(res.Entries), int(res.Coverage)}, []int{1, 1})
	})
}
