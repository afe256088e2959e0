package local

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// rig is a provider in memory, seen from inside.
type rig struct {
	*testing.T
	meta
}

func newRig(t *testing.T, disk vfs.FS) rig {
	r := rig{T: t}
	check.OK(r.T, disk.MkdirAll("store", 0o750))
	p, err := open(t.Context(), disk, "store", Options{})
	check.OK(r.T, err)
	t.Cleanup(func() { check.OK(r.T, p.Close()) })
	r.Provider = p
	return r
}

func (r rig) put(key string, value []byte) {
	check.OK(r.T, r.Commit(r.Context(), []provider.Txn{{Then: []provider.KV{{Key: key, Value: value}}}})[0])
}

func (r rig) absorb() { check.OK(r.T, r.index.awaitAbsorbed(r.Context())) }

// shows checks a key's value, as a read and as a condition see it.
func (r rig) shows(key string, want []byte) {
	r.Helper()
	got, err := r.Get(r.Context(), key)
	check.OK(r.T, err)
	if !bytes.Equal(got[0], want) {
		r.Fatalf("%s reads as %q, not %q", key, got[0], want)
	}
	if err := r.Commit(r.Context(), []provider.Txn{{If: []provider.KV{{Key: key, Value: want}}}})[0]; err != nil {
		r.Fatalf("%s does not compare as %q: %v", key, want, err)
	}
}

func TestReadsAndConditionsFollowEveryChange(t *testing.T) {
	r, rng, model := newRig(t, vfs.NewMem()), rand.New(rand.NewPCG(5, 6)), map[string][]byte{}
	for era := range 6 {
		prefix := fmt.Sprint(era, "/")
		for i := range 200 * (era % 2) { // enough for the sweep to be a range
			r.put(fmt.Sprint(prefix, "filler", i), []byte("x"))
		}
		for step := range 400 {
			switch key := fmt.Sprint(prefix, rng.IntN(6)); rng.IntN(8) {
			case 0:
				r.absorb()
			case 1:
				model[key] = nil
				r.put(key, nil)
			case 2:
				model[key] = fmt.Append(nil, step)
				r.put(key, model[key])
			default:
				r.shows(key, model[key])
			}
		}
		check.OK(r.T, r.Sweep(t.Context(), prefix, prefix+"\xff"))
		for i := range 6 {
			r.shows(fmt.Sprint(prefix, i), nil)
		}
	}
}

func TestAReadNeverGoesBackWhilePebbleAbsorbs(t *testing.T) {
	r := newRig(t, vfs.NewMem())
	var wg sync.WaitGroup
	defer wg.Wait()
	done := make(chan struct{})
	defer close(done)
	wg.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				_, _ = r.Get(t.Context(), "k") // it only fills the read cache
			}
		}
	})
	for i := range 300 {
		r.put("k", fmt.Append(nil, i))
		r.absorb()
		r.shows("k", fmt.Append(nil, i))
	}
}

func TestTheReadCacheRefusesAValueFromBeforePebbleChanged(t *testing.T) {
	r := newRig(t, vfs.NewMem())
	r.put("k", []byte("old"))
	r.absorb()
	version := r.index.readCache.version
	r.put("k", []byte("new"))
	r.absorb()
	r.index.readCache.keep(version, "k", []byte("old"))
	r.shows("k", []byte("new"))
}

// The steps are those of Sweep and absorb. A scan reads Pebble, so it is the first to see the keys go.
func TestASweptKeyIsGoneForEveryoneAtOnce(t *testing.T) {
	r, value := newRig(t, vfs.NewMem()), []byte("v")
	r.put("k", value)
	r.absorb()
	r.shows("k", value)

	defer r.seq.sweeping("a", "z")()
	_, err := r.seq.submit(t.Context(), &request{changes: []provider.KV{sweepChange("a", "z")}})
	check.OK(r.T, err)
	w, swept, _ := r.index.freeze()
	defer r.index.thaw()
	r.shows("k", value)
	check.OK(r.T, r.index.give(w, swept))
	if page, err := r.Scan(t.Context(), "a", "z", 1); len(page) > 0 || err != nil {
		t.Fatalf("got %q, %v", page, err)
	}
	r.shows("k", nil)
}

func TestTheReadCacheIsBounded(t *testing.T) {
	var m readCache
	value := make([]byte, 1<<10)
	for i := range 3000 {
		m.keep(0, fmt.Sprint(i), value)
		if len(m.values) > readCacheBytes/len(value) {
			t.Fatalf("it has %d values", len(m.values))
		}
	}
}

func TestHotValuesAreThinnedToThoseInUse(t *testing.T) {
	var h hot
	now, large := time.Unix(1e9, 0), make([]byte, provider.MaxValueBytes)
	h.begin(now)
	for _, key := range []string{"busy", "idle"} {
		h.add(key, []byte("v"))
		h.get(key)
	}
	for i := range 400 {
		h.begin(now.Add(time.Duration(i) * time.Second))
		if _, found := h.get("busy"); !found {
			t.Fatal("a value in use was dropped")
		}
		// A value that shrinks keeps its memory.
		key := fmt.Sprint(i)
		h.add(key, large)
		h.change(key, large[:1])
		var memory int
		for _, v := range h.values {
			memory += cap(v.bytes)
		}
		if memory > hotLeast+len(large) {
			t.Fatalf("the values take %d bytes", memory)
		}
	}
	if _, found := h.get("idle"); found {
		t.Fatal("an idle value was kept")
	}
}

func TestTheResultsOfAppendCommitAreThoseOfTheLastCall(t *testing.T) {
	r := newRig(t, vfs.NewMem())
	w, err := r.Set().Ledgers.Create(t.Context(), 1, 4<<10)
	check.OK(r.T, err)
	for _, passes := range []string{"nnyn", "y", "", "yyny", "nyyyyn"} {
		txns := make([]provider.Txn, len(passes))
		for i := range txns {
			if passes[i] == 'n' {
				txns[i].If = []provider.KV{{Key: "absent", Value: []byte("v")}}
			}
		}
		results, err := w.AppendCommit(t.Context(), []byte("frame"), txns)
		check.OK(r.T, err)
		var got string
		for _, err := range results {
			got += map[outcome.Class]string{0: "y", outcome.Conflict: "n"}[outcome.ClassOf(err)]
		}
		if got != passes {
			t.Fatalf("got %q, want %q", got, passes)
		}
	}
}

func (r rig) freeFiles(want int) {
	r.Helper()
	names, err := r.dir.fs.List(r.dir.at(logsDir))
	check.OK(r.T, err)
	if strings.Count(strings.Join(names, " "), "-"+freeSuffix) != want {
		r.Fatalf("want %d free files among %q", want, names)
	}
}

// burst creates some ledgers, and then deletes them all.
func (r rig) burst(n int) {
	for id := range provider.LedgerID(n) {
		w, err := r.Set().Ledgers.Create(r.Context(), id+1, recycleFrom)
		check.OK(r.T, err)
		check.OK(r.T, w.Append(r.Context(), make([]byte, recycleFrom*3/4)))
		check.OK(r.T, w.Seal(r.Context()))
	}
	for id := range provider.LedgerID(n) {
		check.OK(r.T, r.Set().Ledgers.Delete(r.Context(), id+1))
	}
}

func TestThePoolFollowsDemand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const many = poolFiles + 2
		r := newRig(t, vfs.NewMem())
		r.burst(many)
		r.freeFiles(many)
		time.Sleep(poolWindow * 2 / 3)
		r.burst(many - 1) // from the pool, which they keep in demand
		r.freeFiles(many)
		time.Sleep(poolWindow * 2 / 3)
		r.logs.pool.shrink()
		r.freeFiles(many - 1)
		time.Sleep(poolWindow)
		synctest.Wait()
		r.freeFiles(poolFiles)

		r.burst(many)
		check.OK(r.T, r.Close())
		r.freeFiles(0)
	})
}

// After Close the directory may be another process's.
func TestAStoppedProviderLeavesItsPoolToTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		r := newRig(t, disk)
		r.burst(poolFiles + 1)
		r.closed = true
		check.OK(r.T, r.release())
		time.Sleep(2 * poolWindow)
		r.freeFiles(poolFiles + 1)
		newRig(t, disk).freeFiles(poolFiles)
	})
}
