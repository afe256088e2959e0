package salvage_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
)

// A copy reaches the same epochs as its original, so the rule of settling cannot tell their appends apart.
func TestACopysAppendsDoNotDisplaceTheOriginals(t *testing.T) {
	t.Parallel()
	const streams = 12 // the choice between two pieces can rest on a random ID
	dir, bucket := t.TempDir(), memory.New().Objects
	add := func(dir, value string) {
		n := storetest.OpenDir(t, dir, small, func(o *headwater.Options) { o.Objects = bucket })
		for i := range streams {
			n.Stream(fmt.Sprint(i), storetest.ObjectWAL).Add(value)
		}
		n.MustClose()
	}
	add(dir, "shared")
	add(crashed(t, dir), "the copy's")
	before := listed(t, bucket)
	add(dir, "the original's")
	from := salvage.Source{Dir: dir, Objects: bucket}

	n, report := rescue(t, from, salvage.Options{})
	check.True(t, report.Whole() && report.Current)
	for i := range streams {
		open(n, fmt.Sprint(i)).CheckValues("shared", "the original's")
	}

	for key := range listed(t, bucket) {
		if !before[key] && strings.Contains(key, "object-") {
			check.OK(t, bucket.Delete(t.Context(), key))
		}
	}
	_, report = rescue(t, from, salvage.Options{})
	for _, s := range report.Streams {
		check.Equal(t, s.Certain, []stream.Range{span(0, 1)})
		check.Equal(t, ranges(s.Unproved), []stream.Range{span(1, 2)})
	}
}

func listed(t *testing.T, objects provider.Objects) map[string]bool {
	page, _, err := objects.List(t.Context(), "", "", 1<<20)
	check.OK(t, err)
	keys := map[string]bool{}
	for _, object := range page {
		keys[object.Key] = true
	}
	return keys
}

func TestLogsAreReadWithoutTheLabelAndTheirFirstRecords(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	n.Stream("s", stream.Config{})
	n.MustClose()
	n = storetest.OpenDir(t, dir, small)
	for _, value := range []string{"a", "b", "c"} {
		open(n, "s").Add(value)
	}
	dir = crashed(t, dir)
	remove(t, dir, "HEADWATER", "RESERVE")
	logs := slices.DeleteFunc(files(t, dir), func(name string) bool {
		return !strings.HasPrefix(name, "logs/0") || strings.HasSuffix(name, "latest")
	})
	const magic, sequence = 0, 8
	for _, at := range []int{magic, sequence} {
		for _, name := range logs {
			one := crashed(t, dir)
			harm{name, "flipped", at}.apply(t, one)
			n, _ := rescue(t, salvage.Source{Dir: one}, salvage.Options{})
			open(n, "s").CheckValues("a", "b", "c")
		}
		all := crashed(t, dir)
		for _, name := range logs {
			harm{name, "flipped", at}.apply(t, all)
		}
		_, report := rescueDir(t, all)
		check.False(t, report.Current || report.Closed, fmt.Sprint(report))
	}
}

func TestAClosedSnapshotIsNotTheLastIfALaterOneIsDamaged(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	n.Stream("s", stream.Config{}).Add("a")
	n.MustClose()
	older := check.Must(filepath.Glob(filepath.Join(dir, snapshots)))(t)[0]
	data := check.Must(os.ReadFile(older))(t)
	n = storetest.OpenDir(t, dir, small)
	n.DeleteStreams()
	n.MustClose()
	check.OK(t, os.Truncate(check.Must(filepath.Glob(filepath.Join(dir, snapshots)))(t)[0], 10))
	check.OK(t, os.WriteFile(older, data, 0o600)) // as if its removal had failed
	remove(t, dir, "meta")

	_, report := rescueDir(t, dir)
	check.False(t, report.Closed, fmt.Sprint(report))
}

func TestAClosedSnapshotIsNotTheLastOnceSnapshotsAreOff(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	n.Stream("s", stream.Config{}).Add("a")
	n.MustClose()
	n = storetest.OpenDir(t, dir, small, func(o *headwater.Options) { o.SnapshotInterval = -1 })
	n.DeleteStreams()
	n.MustClose()
	remove(t, dir, "meta")

	_, report := rescueDir(t, dir)
	check.False(t, report.Closed, fmt.Sprint(report))
}

func TestARefusedAppendDoesNotSplitAnUnprovedEntry(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		first, second := w.Open(), w.Open()
		s := first.Stream("s", storetest.ObjectWAL)
		s.Add("a")
		first.Always(storetest.Writing(storetest.CommitKeys), faults.Fault{Delay: time.Minute, Kind: faults.LoseRequest})
		for range 2 { // offsets 1 and 2, in an object each
			check.Class(w, check.ErrOf(s.Append(w.Within(time.Second), storetest.Texts("refused")...)), outcome.Timeout)
		}
		first.Crash()
		open(second, "s").MustAppend(stream.Entry{Value: []byte("wide"), Span: 5})
		second.Crash()

		report := check.Must(salvage.Into(w.Context(), salvage.Source{Objects: w.Set.Objects}, memory.New(), salvage.Options{}))(w)
		check.Equal(w, ranges(report.Streams[0].Unproved), []stream.Range{span(0, 1), span(1, 6)})
	})
}

func TestALapsedLeaseDoesNotMakeAYoungStreamDeleted(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		writer, other := w.Open(), w.Open()
		writer.Stream("old", storetest.ObjectWAL).Add("a") // it reserves objects ahead
		time.Sleep(time.Second)
		w.Wipe("p")
		other.Stream("empty", stream.Config{})
		other.MustClose()
		writer.Stream("young", storetest.ObjectWAL).Add("b")
		writer.Retire()
		writer.Crash()

		report := check.Must(salvage.Into(w.Context(), salvage.Source{Objects: w.Set.Objects}, memory.New(), salvage.Options{}))(w)
		check.Equal(w, report.Deleted, 0)
		check.Equal(w, report.Streams[2].Certain, []stream.Range{span(0, 1)})
	})
}

func TestASalvagedStoreCanBeSalvagedAtOnce(t *testing.T) {
	t.Parallel()
	dir, dest := t.TempDir(), t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	n.Stream("s", stream.Config{}).Add("a")
	n.MustClose()
	check.OK(t, check.ErrOf(salvage.IntoDir(t.Context(), salvage.Source{Dir: dir}, dest, salvage.Options{})))
	n = storetest.OpenDir(t, dest)
	open(n, "s").CheckValues("a")
	n.MustClose()
	remove(t, dest, "meta")

	n, report := rescueDir(t, dest)
	check.True(t, report.Whole(), fmt.Sprint(report))
	open(n, "s").CheckValues("a")
}

func TestARestoredStoreCanBeSalvagedAtOnce(t *testing.T) {
	t.Parallel()
	place, dir := backup.Directory(t.TempDir()), t.TempDir()
	n := storetest.OpenDir(t, t.TempDir(), small)
	n.Stream("s", stream.Config{}).Add("a")
	check.OK(t, check.ErrOf(n.BackupTo(t.Context(), place, backup.Options{})))
	check.OK(t, check.ErrOf(backup.RestoreDir(t.Context(), place, dir, backup.RestoreOptions{})))
	remove(t, dir, "meta")

	n, report := rescueDir(t, dir)
	check.True(t, report.Whole(), fmt.Sprint(report))
	open(n, "s").CheckValues("a")
}

func TestACopyHasNoSnapshotFromAfterItsMoment(t *testing.T) {
	t.Parallel()
	n := storetest.OpenDir(t, t.TempDir(), storetest.Background, func(o *headwater.Options) { o.SnapshotInterval = time.Millisecond })
	large := n.Stream("large", storetest.LedgerOnly)
	for range 48 {
		large.MustAppend(storetest.Kibibytes(1, 1024)...)
	}
	stop := n.KeepBusy(stream.LedgerOnly)
	defer stop()
	for range 3 {
		dir := t.TempDir()
		check.OK(t, n.Backup(t.Context(), dir))
		report := check.Must(salvage.Into(t.Context(), salvage.Source{Dir: dir}, memory.New(), salvage.Options{}))(t)
		check.True(t, report.Current, fmt.Sprint(report.Notes))
	}
}

func TestACloseAfterAKillReplacesTheSnapshotOfAnEarlierClose(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	n.Stream("s", stream.Config{}).Add("a")
	n.MustClose()
	n = storetest.OpenDir(t, dir, small)
	n.DeleteStreams()
	dir = crashed(t, dir)
	storetest.OpenDir(t, dir, small).MustClose() // which changes nothing, and removes the journal
	remove(t, dir, "meta")

	_, report := rescueDir(t, dir)
	check.False(t, report.Whole() && len(report.Streams) > 0, fmt.Sprint(report))
}
