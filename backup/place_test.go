package backup_test

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
)

// FuzzPlace overwrites a part of one object of a backup. A restore then fails with an error that says so, or gives every entry.
func FuzzPlace(f *testing.F) {
	w := &storetest.World{TB: f, Set: memory.New()}
	n, original := w.Open(), newShelf(w)
	mixed(n)
	original.take(n, backup.Options{})
	n.MustClose()
	objects := map[string][]byte{}
	page, _, err := original.Set.Objects.List(f.Context(), "", "", 1000)
	check.OK(f, err)
	for i, object := range page {
		objects[object.Key] = make([]byte, object.Size)
		check.OK(f, original.Set.Objects.Read(f.Context(), object.Key, 0, objects[object.Key]))
		f.Add(uint8(i), uint16(3), []byte{0xff})
	}
	keys := slices.Sorted(maps.Keys(objects))

	f.Fuzz(func(t *testing.T, which uint8, pos uint16, patch []byte) {
		storetest.Run(t, func(w *storetest.World) {
			place := memory.New().Objects
			for i, key := range keys {
				data := slices.Clone(objects[key])
				if i == int(which)%len(keys) {
					copy(data[int(pos)%len(data):], patch)
					if strings.HasPrefix(key, "manifests/") { // so that the fuzzer gets past its checksum
						body := data[:len(data)-4]
						data = binary.LittleEndian.AppendUint32(body, format.Checksum(body))
					}
				}
				check.OK(w, place.Put(w.Context(), key, provider.Body(data)))
			}
			if _, err := backup.Restore(w.Context(), place, w.Set, backup.RestoreOptions{}); err != nil {
				check.True(w, outcome.ClassOf(err) == outcome.Damaged || outcome.ClassOf(err) == outcome.NewerFormat, err.Error())
				return
			}
			checkMixed(w.Open())
		})
	})
}
