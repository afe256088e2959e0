package golden

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// withKeys is a store with the indexed stream "keys". Its index has two runs, which end at 100 and 103, and no run has the last two entries.
// It is compacted below 100, and only the compacted view has the offsets below 50.
const withKeys = "testdata/format-1-keys.zip"

func TestWriteAKeyIndex(t *testing.T) {
	if *target == "" {
		t.Skip("it needs -write")
	}
	dir := t.TempDir()
	at(t, written, func(t *testing.T) {
		w := &writer{host: &host{T: t, ctx: t.Context()}, dir: dir}
		w.session(func() {
			s := w.create("keys", stream.Config{Profile: stream.ObjectAsync, IndexKeys: true, Compaction: stream.Compaction{Enabled: true, UseCeiling: true}})
			texts := []string{"old=0", "=1", "gone=2", "no key", "old=4"}
			for i := len(texts); i < 100; i++ {
				texts = append(texts, fmt.Sprintf("k%d=%d", i%30, i))
			}
			w.add("keys", texts...)
			check.OK(t, s.SetCeiling(w.ctx, 100))
			w.materialize()
			check.OK(t, check.ErrOf(s.TrimCommitted(w.ctx, 50)))
			w.add("keys", "k0=100", "gone=")
			check.Must(s.Append(w.ctx, stream.Entry{Key: []byte("\x00\xff"), Value: []byte("102")}))(t)
			w.materialize()
			check.Must(w.store.Collect(w.ctx, gc.PassOptions{NoGrace: true}))(t)
			w.add("keys", "k0=103", "new=104")
		})
	})
	var archive bytes.Buffer
	z := zip.NewWriter(&archive)
	check.OK(t, z.AddFS(os.DirFS(dir)))
	check.OK(t, z.Close())
	saveArchive(t, &archive)
}

// offsetsOf returns the offsets of a key's entries, having found that a reverse scan gives the same.
func (h *host) offsetsOf(name, key string, view stream.View) []stream.Offset {
	h.Helper()
	found := map[bool][]stream.Offset{}
	for _, reverse := range []bool{false, true} {
		for e, err := range h.stream(name).ScanKey(h.ctx, []byte(key), stream.ScanRequest{From: stream.Oldest, View: view, Reverse: reverse}) {
			check.OK(h, err)
			found[reverse] = append(found[reverse], e.Offset)
		}
	}
	slices.Reverse(found[true])
	check.Equal(h, found[true], found[false], key)
	return found[false]
}

func TestTheStoredKeyIndexHasSeveralRuns(t *testing.T) {
	var runs int
	for _, kv := range records(t, withKeys) {
		if kv.Key[0] == new(catalog.KeyRun).Kind() {
			runs++
		}
	}
	check.Equal(t, runs, 2)
}

func TestAStoredKeyIndexIsRead(t *testing.T) {
	dir := unpack(t, withKeys)
	at(t, written, func(t *testing.T) {
		h := open(t, filepath.Join(dir, "store"))
		s := h.stream("keys")
		for key, want := range map[string]struct {
			committed, compacted []stream.Offset
			latest               stream.Offset
		}{
			"old":      {nil, []stream.Offset{4}, 4},
			"":         {nil, []stream.Offset{1}, 1},
			"gone":     {[]stream.Offset{101}, []stream.Offset{2, 101}, stream.NoEntry},
			"k0":       {[]stream.Offset{60, 90, 100, 103}, []stream.Offset{90, 100, 103}, 103},
			"k29":      {[]stream.Offset{59, 89}, []stream.Offset{89}, 89},
			"\x00\xff": {[]stream.Offset{102}, []stream.Offset{102}, 102},
			"new":      {[]stream.Offset{104}, []stream.Offset{104}, 104},
			"no key":   {nil, nil, stream.NoEntry},
		} {
			check.Equal(t, h.offsetsOf("keys", key, stream.Committed), want.committed, key)
			check.Equal(t, h.offsetsOf("keys", key, stream.Compacted), want.compacted, key)
			latest, _, err := s.Get(h.ctx, []byte(key))
			check.OK(t, err)
			check.Equal(t, latest.Offset, want.latest, key)
		}
		h.verify()
		// A run that could not be read would have been dropped, and the answers would still be right.
		check.Equal(t, h.status("keys").Indexed, 103)

		batch := stream.Batch{Entries: []stream.Entry{{Key: []byte("old"), Value: []byte("105")}}, ExpectedKeys: []stream.KeyOffset{{Key: []byte("old"), Offset: 4}}}
		check.Must(s.AppendBatch(h.ctx, batch))(t)
		check.Refused(t, check.ErrOf(s.AppendBatch(h.ctx, batch)), outcome.KeyConflict)
		h.materialize()
		check.Equal(t, h.status("keys").Indexed, 106)
		check.Equal(t, h.offsetsOf("keys", "old", stream.Compacted), []stream.Offset{4, 105})
	})
}

func TestFormat1IsReadByKeyOnceItsIndexIsOn(t *testing.T) {
	dir := filepath.Join(unpack(t, format1), "store")
	at(t, written.Add(time.Minute), func(t *testing.T) {
		h := open(t, dir)
		names := []string{"shapes", "shapes/rewritten é", "compacted", "sealed"}
		for _, name := range names {
			config := h.status(name).Config
			check.False(t, config.IndexKeys)
			config.IndexKeys = true
			check.OK(t, h.stream(name).Reconfigure(h.ctx, config))
		}
		checkKeys := func() {
			for _, name := range names[:2] {
				check.Equal(t, h.offsetsOf(name, "", stream.Committed), []stream.Offset{1})
				check.Equal(t, h.offsetsOf(name, "k", stream.Committed), []stream.Offset{2})
			}
			for _, view := range []stream.View{stream.Committed, stream.Compacted} {
				want := map[string][]stream.Offset{}
				for e, err := range h.stream("compacted").Scan(h.ctx, stream.ScanRequest{From: stream.Oldest, View: view}) {
					check.OK(t, err)
					if e.Key != nil {
						want[string(e.Key)] = append(want[string(e.Key)], e.Offset)
					}
				}
				check.True(t, len(want) >= 3)
				for key, offsets := range want {
					check.Equal(t, h.offsetsOf("compacted", key, view), offsets, key)
				}
			}
		}
		checkKeys()
		b := h.serve() // the adapters' streams are compacted by their codecs
		b.close()
		h.materialize()
		check.OK(t, h.store.Close(h.ctx))

		h = open(t, dir)
		checkKeys()
		for _, name := range names {
			status := h.status(name)
			check.Equal(t, status.Indexed, status.End, name)
		}
		h.checkStreams(false)
		h.verify()
	})
}
