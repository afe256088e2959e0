package salvage_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

// flipInObjects flips a bit of some bytes in each object that has them, except those that are spared.
func flipInObjects(t *testing.T, dir string, part []byte, spared []string) {
	t.Helper()
	var flipped bool
	for _, name := range files(t, dir) {
		at := bytes.Index(check.Must(os.ReadFile(filepath.Join(dir, name)))(t), part)
		if at >= 0 && strings.Contains(name, "object-") && !slices.Contains(spared, name) {
			harm{name, "flipped", at}.apply(t, dir)
			flipped = true
		}
	}
	check.True(t, flipped)
}

func withOwnKeys(entries []stream.Entry) []stream.Entry {
	for i := range entries {
		entries[i].Key = fmt.Append(nil, i)
	}
	return entries
}

func TestTheCompactedViewLosesNothingThatTheCommittedViewHas(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		trim    stream.Offset
		loseEnd bool
		lost    []stream.Range
		want    int
	}{
		"damage above the trim":       {trim: 10, want: 201},
		"damage across the trim":      {trim: 70, lost: []stream.Range{span(64, 70)}, want: 195},
		"a loss beyond the view, too": {loseEnd: true, want: 200},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, entries := t.TempDir(), withOwnKeys(storetest.Kibibytes(1, 201))
			n := storetest.OpenDir(t, dir, small)
			s := n.Stream("s", stream.Config{})
			s.MustAppend(entries[:200]...)
			n.Retire()
			n.MustCollect()
			committed := files(t, dir)
			check.OK(t, s.Reconfigure(t.Context(), storetest.Compacting))
			n.Retire()
			check.OK(t, check.ErrOf(s.TrimCommitted(t.Context(), c.trim)))
			s.MustAppend(entries[200])
			n.MustClose()
			flipInObjects(t, dir, entries[66].Value, committed)
			if c.loseEnd {
				flipIn(t, dir, entries[200].Value)
			}

			n, report := rescueDir(t, dir)
			check.Equal(t, ranges(report.Streams[0].LostCompacted), c.lost)
			s = open(n, "s")
			check.Equal(t, len(s.All(stream.Compacted)), c.want)
			n.Retire()
			check.OK(t, check.ErrOf(s.TrimCommitted(t.Context(), 200)))
			n.MustCollect()
			check.Equal(t, len(s.All(stream.Compacted)), c.want)
			n.MustVerify()
		})
	}
}

func TestAnEarlierCompactedViewStandsInIfItReachesTheTrim(t *testing.T) {
	t.Parallel()
	dir, entries := t.TempDir(), withOwnKeys(storetest.Kibibytes(1, 200))
	n := storetest.OpenDir(t, dir, small)
	s := n.Stream("s", storetest.Compacting)
	s.MustAppend(entries[:100]...)
	n.Retire()
	check.OK(t, check.ErrOf(s.TrimCommitted(t.Context(), 100)))
	earlier := files(t, dir)
	s.MustAppend(entries[100:]...)
	n.MustMaterialize()
	n.MustClose()
	flipInObjects(t, dir, entries[10].Value, earlier)

	n, report := rescueDir(t, dir)
	check.True(t, report.Whole(), fmt.Sprint(report))
	check.Equal(t, len(open(n, "s").All(stream.Compacted)), 200)
	n.Retire()
	check.Equal(t, len(open(n, "s").All(stream.Compacted)), 200)
}

// A ceiling is never past the end. One that was would let new entries be compacted before the host allows it.
func TestACeilingShowsThatItsOffsetsWereCommitted(t *testing.T) {
	t.Parallel()
	dir, config := t.TempDir(), storetest.Compacting
	config.Compaction.UseCeiling = true
	n := storetest.OpenDir(t, dir, small)
	n.Stream("s", config)
	n.MustClose()
	n = storetest.OpenDir(t, dir, small)
	s := open(n, "s")
	s.Set("a=1", "b=1", "c=1")
	check.OK(t, s.SetCeiling(t.Context(), 3))
	dir = crashed(t, dir)
	remove(t, dir, "meta")
	for _, name := range files(t, dir) {
		if strings.HasPrefix(name, "logs/") && !strings.HasSuffix(name, "-journal") {
			remove(t, dir, name)
		}
	}

	n, report := rescueDir(t, dir)
	s = open(n, "s")
	check.Equal(t, s.MustStatus().Ceiling, 3)
	s.Set("k=1", "k=2")
	n.Retire()
	s.CheckCompacted("3:k=1", "4:k=2")
	check.Equal(t, ranges(report.Streams[0].Lost), []stream.Range{span(0, 3)})
}
