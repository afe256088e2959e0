package gc_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

var seeds = flag.Uint64("seeds", 60, "how many random histories of trims and retention to run")

var views = [...]stream.View{stream.Committed, stream.Compacted}

// Each seed takes one compacted stream through a random history. After each step, a view's start may have
// moved only as far as that step, the holds and the retention allow, and the view has all its entries from there on.
func TestNeitherViewLosesWhatItMustKeep(t *testing.T) {
	for seed := uint64(0); seed < *seeds; seed += check.Stride {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				h := &history{w: w, rng: rand.New(rand.NewPCG(seed, 0)), holds: map[string]stream.Offset{}}
				h.config = stream.Config{
					Profile:    pick(h.rng, stream.LedgerAsyncObject, stream.LedgerOnly, stream.ObjectAsync),
					Compaction: stream.Compaction{Enabled: true, UseCeiling: h.rng.IntN(3) > 0, TombstoneAge: time.Hour},
					Retention:  h.randomRetention(),
					IndexKeys:  h.rng.IntN(3) == 0,
				}
				h.misdates = h.rng.IntN(4) == 0
				h.open()
				for range 60 {
					h.step()
				}
			})
		})
	}
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// history is a stream and its model.
type history struct {
	w      *storetest.World
	n      *storetest.Node
	s      *storetest.Handle
	rng    *rand.Rand
	config stream.Config
	// misdates says that some entries are dated in the future.
	misdates bool

	// entries is all that was ever appended, and lost is what has been declared lost.
	entries []stream.Entry
	lost    []stream.Range
	// holds has the holds, and the bookmarks that are not loose.
	holds map[string]stream.Offset
	// status and seen are the stream and each of its views after the last step.
	status stream.Status
	seen   [len(views)][]stream.Entry
}

// allowance is how far a step may move the views' starts, if no hold is in the way.
type allowance struct {
	upTo      [len(views)]stream.Offset
	retention bool
}

func (h *history) open() {
	h.n = h.w.Open(func(o *headwater.Options) { o.Materialize.GenerationBytes = 1 << 20 })
	h.s = h.n.Stream("s", h.config)
}

func (h *history) randomRetention() stream.Retention {
	return stream.Retention{Age: pick(h.rng, 0, 0, time.Hour, 5*time.Hour), Bytes: pick[int64](h.rng, 0, 100, 400, 1500, 100_000)}
}

func (h *history) randomKey() []byte { return []byte{'a' + byte(h.rng.IntN(10))} }

// between returns an offset from low to high, both included.
func (h *history) between(low, high stream.Offset) stream.Offset {
	return low + stream.Offset(h.rng.Int64N(int64(max(high-low, 0))+1))
}

func (h *history) step() {
	w, s, ctx, was := h.w, h.s, h.w.Context(), h.status
	var may allowance
	switch n := h.rng.IntN(100); {
	case n < 24:
		h.append()
	case n < 31:
		d := pick(h.rng, time.Minute, 25*time.Minute, 70*time.Minute, 4*time.Hour)
		w.Log("sleep", d)
		time.Sleep(d)
	case n < 43:
		if h.config.Compaction.UseCeiling {
			ceiling := h.between(was.Compacted.End, was.End)
			w.Log("ceiling", ceiling)
			check.OK(w, s.SetCeiling(ctx, ceiling))
		}
		opts := materialize.PassOptions{NoGrace: h.rng.IntN(3) > 0}
		w.Log("materialize, no grace:", opts.NoGrace)
		check.Must(h.n.Materialize(ctx, opts))(w)
	case n < 47:
		w.Log("vacate")
		h.vacate()
	case n < 57:
		to := pick(h.rng, was.Compacted.End, h.between(was.Compacted.Start, was.Compacted.End))
		w.Log("trim the committed view to", to)
		may.upTo[0] = to
		h.okOrHeld(s.TrimCommitted(ctx, to))
	case n < 60:
		to := h.between(was.Compacted.Start, pick(h.rng, was.Trim, was.End))
		w.Log("trim to", to)
		may.upTo = [...]stream.Offset{to, to}
		h.okOrHeld(s.Trim(ctx, to))
	case n < 63:
		h.moveHold()
	case n < 69:
		h.moveBookmark()
	case n < 72:
		h.config.Retention = h.randomRetention()
		h.config.Compaction.Enabled = h.rng.IntN(4) > 0
		w.Logf("reconfigure %+v", h.config)
		check.OK(w, s.Reconfigure(ctx, h.config))
	case n < 76:
		h.damageAndRepair()
	case n < 78:
		w.Log("back up and restore")
		place, set := memory.New().Objects, memory.New()
		check.Must(h.n.BackupTo(ctx, place, backup.Options{}))(w)
		check.Must(backup.Restore(ctx, place, set, backup.RestoreOptions{}))(w)
		h.n.MustClose()
		h.w = w.On(set)
		h.open()
	case n < 82:
		w.Log("erase")
		may.retention = true
		h.erase()
	default:
		w.Log("collect")
		may.retention = true
		h.n.MustCollect()
	}
	h.check(may)
}

func (h *history) okOrHeld(_ stream.Offset, err error) {
	if outcome.ClassOf(err) != outcome.Held {
		check.OK(h.w, err)
	}
}

func (h *history) append() {
	batch := make([]stream.Entry, 1+h.rng.IntN(5))
	for i := range batch {
		e := &batch[i]
		size := h.rng.IntN(pick(h.rng, 10, 10, 60, 200))
		if h.rng.IntN(40) == 0 {
			size = 70_000 // a block of its own
		}
		e.Value = append([]byte(marker(len(h.entries)+i)), storetest.Noise(byte(h.rng.Uint32()), size)...)
		e.Span = 1
		if h.rng.IntN(5) == 0 {
			e.Span = 3
		}
		e.Time = time.Now().Add(-pick(h.rng, 0, 0, 0, 40*time.Minute, 9*time.Hour))
		if h.misdates && h.rng.IntN(12) == 0 {
			e.Time = time.Now().Add(pick(h.rng, 2*time.Hour, 1000*time.Hour))
		}
		if h.rng.IntN(6) > 0 {
			e.Key = h.randomKey()
			if h.rng.IntN(8) == 0 {
				e.Value = nil
			}
		}
	}
	r := h.s.MustAppend(batch...)
	h.w.Log("append", r)
	h.entries = append(h.entries, storetest.Placed(batch, r.Start)...)
}

// marker begins the value of the i'th entry.
func marker(i int) string { return fmt.Sprintf("<entry %d>", i) }

// erase checks that a complete erasure leaves nothing of the last entries that neither view had.
func (h *history) erase() {
	_, err := h.n.Erase(h.w.Context(), erase.PassOptions{})
	h.okOrHeld(0, err)
	readable, checked := slices.Concat(h.seen[:]...), 0
	for i, e := range slices.Backward(h.entries) {
		if err == nil && checked < 4 && !slices.ContainsFunc(readable, func(r stream.Entry) bool { return r.Offset == e.Offset }) {
			check.Equal(h.w, h.w.Remains(marker(i)), nil, fmt.Sprint("offset ", e.Offset))
			checked++
		}
	}
}

func (h *history) vacate() {
	check.OK(h.w, h.n.Roll(h.w.Context()))
	names := roots(h.w)
	for i := range h.w.Objects() {
		names[i] = storetest.RootOf(names[i])
	}
	check.Must(h.n.Materialize(h.w.Context(), materialize.PassOptions{NoGrace: h.rng.IntN(2) == 0, Vacate: names}))(h.w)
}

func (h *history) moveHold() {
	if _, held := h.holds["hold"]; held && h.rng.IntN(3) > 0 {
		h.w.Log("release the hold")
		check.OK(h.w, h.s.ReleaseHold(h.w.Context(), "hold"))
		delete(h.holds, "hold")
		return
	}
	h.holds["hold"] = h.between(h.status.Trim, h.status.End)
	h.w.Log("hold", h.holds["hold"])
	check.OK(h.w, h.s.Hold(h.w.Context(), "hold", h.holds["hold"]))
}

func (h *history) moveBookmark() {
	w, ctx := h.w, h.w.Context()
	at := h.between(h.status.Compacted.Start, pick(h.rng, h.status.Trim, h.status.Trim, h.status.End))
	bookmark := check.Must(h.s.Bookmarks().Take(ctx, "bookmark", coord.TakeOptions{Create: &at}))(w)
	_, held := h.holds["bookmark"]
	delete(h.holds, "bookmark")
	if held && h.rng.IntN(2) == 0 {
		w.Log("delete the bookmark")
		check.OK(w, bookmark.Delete(ctx))
		return
	}
	loose := h.rng.IntN(5) == 0
	w.Log("bookmark", at, "loose:", loose)
	check.OK(w, bookmark.Save(ctx, coord.Place{Offset: at, Loose: loose}))
	if !loose {
		h.holds["bookmark"] = at
	}
}

// damageAndRepair flips a bit of a generation of the committed view, and then restores its entries or declares them lost.
func (h *history) damageAndRepair() {
	w, ctx := h.w, h.w.Context()
	cat := check.Must(catalog.Open(ctx, w.Set))(w)
	gens := check.Must(catalog.Collect(cat.AllGenerations(ctx, h.s.ID(), stream.Committed, h.status.Trim)))(w)
	gens = slices.DeleteFunc(gens, func(g catalog.Generation) bool { return g.Lost || g.Quarantined })
	place, opts := h.rng.Float64(), pick(h.rng, materialize.RepairOptions{From: h}, materialize.RepairOptions{DeclareLost: storetest.Span(0, h.status.End)})
	if len(gens) == 0 {
		return
	}
	g := pick(h.rng, gens...)
	key, pos := cat.ObjectKey(g.Root), int(g.Pos)+int(place*float64(g.Size))
	h.n.MustClose()
	w.Flip(key, pos)
	h.open()
	if len(check.Must(h.s.Damaged(ctx))(w)) == 0 { // the bit is trimmed, or another source has its entry
		w.Flip(key, pos)
		return
	}
	report := check.Must(h.s.Repair(ctx, opts))(w)
	w.Log("repair: restored", report.Restored, "lost", report.Lost)
	h.lost = append(h.lost, report.Lost...)
}

// Read makes the model a backup to repair from.
func (h *history) Read(_ context.Context, _ stream.ID, req stream.ReadRequest) (stream.ReadResult, error) {
	i := slices.IndexFunc(h.entries, func(e stream.Entry) bool { return e.End() > req.From })
	return stream.ReadResult{Entries: h.entries[i : i+1], Next: h.entries[i].End()}, nil
}

// check compares the stream with the model, after a step.
func (h *history) check(may allowance) {
	w, was, now := h.w, h.status, h.s.MustStatus()
	h.status = now
	starts := func(s stream.Status) [len(views)]stream.Offset { return [...]stream.Offset{s.Trim, s.Compacted.Start} }
	for v, view := range views {
		from, to := starts(was)[v], starts(now)[v]
		if to != from {
			w.Logf("the %v view now starts at %d", view, to)
		}
		for name, at := range h.holds {
			if to > max(from, at) {
				w.Fatalf("the %v view has passed the %s at %d", view, name, at)
			}
		}
		if to < from || (!may.retention && to > max(from, may.upTo[v])) {
			w.Fatalf("the start of the %v view has moved from %d to %d", view, from, to)
		}
		for _, e := range h.seen[v] {
			if may.retention && e.End() <= to && !h.givesUp(&e) {
				w.Fatalf("retention %+v has taken offset %d from the %v view", h.config.Retention, e.Offset, view)
			}
		}
		h.seen[v] = h.s.All(view)
		h.checkEntries(view, to, h.seen[v])
		if h.config.IndexKeys {
			h.checkKey(view, h.seen[v])
		}
	}
}

// checkKey checks that the key index finds the last entry that a view has of some key.
func (h *history) checkKey(view stream.View, entries []stream.Entry) {
	key := h.randomKey()
	var want stream.Entry
	for _, e := range entries {
		if bytes.Equal(e.Key, key) {
			want = e
		}
	}
	got, _, err := h.s.GetIn(h.w.Context(), view, key)
	check.OK(h.w, err)
	check.True(h.w, bytes.Equal(got.Value, want.Value), fmt.Sprintf("key %s of the %v view is at %d, not %d", key, view, want.Offset, got.Offset))
}

// givesUp reports whether the retention lets an entry go, if all before it go.
func (h *history) givesUp(e *stream.Entry) bool {
	var after int64
	for i := range h.entries {
		if h.entries[i].Offset > e.Offset {
			after += h.entries[i].Size()
		}
	}
	keep := h.config.Retention
	return (keep.Age > 0 && time.Since(e.Time) > keep.Age) || (keep.Bytes > 0 && after >= keep.Bytes)
}

// checkEntries checks that a view has every entry from its start on, unless that is lost or compaction may drop it, and no others.
func (h *history) checkEntries(view stream.View, start stream.Offset, got []stream.Entry) {
	coverage := h.status.Compacted.End
	for i, e := range h.entries {
		if e.End() <= start {
			continue
		}
		if len(got) > 0 && got[0].Offset == e.Offset {
			check.True(h.w, bytes.Equal(got[0].Key, e.Key) && bytes.Equal(got[0].Value, e.Value))
			got = got[1:]
			continue
		}
		lost := slices.ContainsFunc(h.lost, func(r stream.Range) bool { return r.Contains(e.End() - 1) })
		replaced := slices.ContainsFunc(h.entries[i+1:], func(later stream.Entry) bool {
			return later.Offset < coverage && bytes.Equal(later.Key, e.Key)
		})
		compacted := view == stream.Compacted && e.Key != nil && e.Offset < coverage && (replaced || e.Value == nil)
		if !lost && !compacted {
			h.w.Fatalf("the %v view starts at %d, and lacks offset %d", view, start, e.Offset)
		}
	}
	check.Equal(h.w, len(got), 0)
}
