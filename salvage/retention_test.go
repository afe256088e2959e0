package salvage_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

func TestRetentionByBytesKeepsWhatLiesBeforeALoss(t *testing.T) {
	t.Parallel()
	for name, trim := range map[string]stream.Offset{"trimmed at a generation's start": 1000, "trimmed inside one": 1500} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, entries := t.TempDir(), storetest.Kibibytes(1, 1800)
			n := storetest.OpenDir(t, dir, small)
			s := n.Stream("s", stream.Config{})
			s.MustAppend(entries[:1000]...)
			s.MustTrim(1000)
			n.Retire()
			s.MustAppend(entries[1000:]...)
			n.Retire()
			s.MustTrim(trim)
			check.OK(t, s.Reconfigure(t.Context(), stream.Config{Retention: stream.Retention{Bytes: int64(1900-trim) << 10}}))
			n.MustCollect()
			check.Equal(t, s.MustStatus().Trim, trim)
			want := s.MustStatus().Bytes
			n.MustClose()
			flipIn(t, dir, entries[1700].Value)

			n, report := rescueDir(t, dir)
			check.Equal(t, len(report.Streams[0].Certain), 2, fmt.Sprint(report))
			n.MustCollect()
			check.Equal(t, open(n, "s").MustStatus().Trim, trim)
			check.Equal(t, open(n, "s").MustStatus().Bytes, want)
		})
	}
}

// Retention trims both views, so giving up a loss too soon takes the compacted view's entries with it.
func TestRetentionKeepsTheCompactedViewAtAndBeforeALoss(t *testing.T) {
	t.Parallel()
	for name, keep := range map[string]stream.Retention{"by age": {Age: time.Hour}, "by bytes": {Bytes: 250 << 10}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, entries := t.TempDir(), storetest.Kibibytes(1, 700)
			for i := range entries {
				entries[i].Key = fmt.Append(nil, i)
			}
			n := storetest.OpenDir(t, dir, small)
			s := n.Stream("s", stream.Config{})
			s.MustAppend(entries[:500]...)
			s.MustTrim(500)
			s.MustAppend(entries[500:]...)
			n.Retire()
			n.MustCollect()
			committed := files(t, dir)
			config := storetest.Compacting
			config.Retention = keep
			check.OK(t, s.Reconfigure(t.Context(), config))
			n.Retire()
			check.OK(t, check.ErrOf(s.TrimCommitted(t.Context(), 600)))
			n.MustCollect()
			check.Equal(t, len(s.All(stream.Compacted)), 200)
			n.MustClose()
			remove(t, dir, "logs")
			for _, name := range committed {
				if data, _ := os.ReadFile(filepath.Join(dir, name)); strings.Contains(name, "object-") && bytes.Contains(data, entries[600].Value) {
					harm{name, "flipped", bytes.Index(data, entries[600].Value)}.apply(t, dir)
				}
			}

			n, report := rescueDir(t, dir)
			check.Equal(t, ranges(report.Streams[0].Lost)[0].Start, 600)
			check.Equal(t, len(open(n, "s").All(stream.Compacted)), 200)
			n.MustCollect()
			check.Equal(t, len(open(n, "s").All(stream.Compacted)), 200)
		})
	}
}

func TestRetentionKeepsACompactedViewThatIsLaterThanTheSnapshot(t *testing.T) {
	t.Parallel()
	dir, config := t.TempDir(), storetest.Compacting
	config.Retention.Age = time.Hour
	n := storetest.OpenDir(t, dir, small)
	n.Stream("s", config)
	n.MustClose()
	n = storetest.OpenDir(t, dir, small)
	s := open(n, "s")
	s.Set("a=1", "b=1", "a=2")
	n.Retire()
	check.OK(t, check.ErrOf(s.TrimCommitted(t.Context(), 3)))
	n.Retire()
	n.MustCollect()
	dir = crashed(t, dir)
	remove(t, dir, "meta", "logs")

	n, report := rescueDir(t, dir)
	check.Equal(t, ranges(report.Streams[0].Lost), []stream.Range{span(0, 3)})
	open(n, "s").CheckCompacted("1:b=1", "2:a=2")
	n.MustCollect()
	open(n, "s").CheckCompacted("1:b=1", "2:a=2")
}

func TestRetentionKeepsAnEarlierCompactedViewAsLongAsTheLast(t *testing.T) {
	t.Parallel()
	dir, config, entries := t.TempDir(), storetest.Compacting, storetest.Kibibytes(1, 40)
	for i := range entries {
		entries[i].Key = fmt.Append(nil, i)
	}
	n := storetest.OpenDir(t, dir, small)
	s := n.Stream("s", config)
	s.MustAppend(entries[:10]...)
	n.Retire()
	earlier := files(t, dir)
	s.MustAppend(entries[10:]...)
	n.Retire()
	check.OK(t, check.ErrOf(s.TrimCommitted(t.Context(), 40)))
	config.Retention.Bytes = 20 << 10
	check.OK(t, s.Reconfigure(t.Context(), config))
	n.MustClose()
	original := storetest.OpenDir(t, crashed(t, dir), small)
	original.MustCollect()
	check.Equal(t, len(open(original, "s").All(stream.Compacted)), 40)
	for _, name := range files(t, dir) {
		if strings.Contains(name, "object-") && !slices.Contains(earlier, name) {
			remove(t, dir, name)
		}
	}

	n, _ = rescueDir(t, dir)
	check.Equal(t, len(open(n, "s").All(stream.Compacted)), 10)
	n.MustCollect()
	check.Equal(t, len(open(n, "s").All(stream.Compacted)), 10)
}
