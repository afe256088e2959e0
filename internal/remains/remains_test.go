package remains

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/klauspost/compress/zstd"

	"github.com/headwater-log/headwater/internal/check"
)

// Each half of the marker comes before it, so that compression leaves none of it whole.
const marker = "one half, and the other"

var text = []byte(strings.Repeat("one half, and | and the other|", 50) + marker)

func TestAMarkerIsFoundInAnyCompressedFrame(t *testing.T) {
	encoder := check.Must(zstd.NewWriter(nil))(t)
	other, frame := encoder.EncodeAll(text[:200], nil), encoder.EncodeAll(text, nil)
	check.False(t, bytes.Contains(frame, []byte(marker)))
	check.True(t, InBytes(t, slices.Concat([]byte("plain"), other, []byte("plain"), frame, []byte("directory")), marker))
	check.False(t, InBytes(t, slices.Concat(other, []byte("directory")), marker))
}

func TestAMarkerIsFoundInACompressedTable(t *testing.T) {
	dir := t.TempDir()
	db := check.Must(pebble.Open(dir, &pebble.Options{DisableWAL: true, Logger: quiet{pebble.DefaultLogger}}))(t)
	check.OK(t, db.Set([]byte("k"), text, pebble.NoSync))
	check.OK(t, db.Flush())
	check.OK(t, db.Close())
	tables := check.Must(filepath.Glob(filepath.Join(dir, "*.sst")))(t)
	check.False(t, bytes.Contains(check.Must(os.ReadFile(tables[0]))(t), []byte(marker)))
	check.Equal(t, InDir(t, dir, marker), tables)
	check.Equal(t, InDir(t, dir, "absent"), nil)
}

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}
