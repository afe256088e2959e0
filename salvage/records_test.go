package salvage_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/local"
	"github.com/headwater-log/headwater/stream"
)

// spoil flips a bit in each record of a closed directory whose key has a prefix. The files' own checksums stay right.
// It returns a copy from before the directory is closed again, whose tables still have the sound records.
func spoil(t *testing.T, dir, prefix string) (killed string) {
	t.Helper()
	p := check.Must(local.Open(t.Context(), dir, local.Options{}))(t)
	records := check.Must(p.Set().Meta.Scan(t.Context(), prefix, prefix+"\xff", 100))(t)
	check.True(t, len(records) > 0, prefix)
	for i := range records {
		records[i].Value = bytes.Clone(records[i].Value)
		records[i].Value[len(records[i].Value)/2] ^= 1
	}
	check.OK(t, p.Set().Meta.Commit(t.Context(), []provider.Txn{{Then: records}})[0])
	killed = crashed(t, dir)
	check.OK(t, p.Close())
	return killed
}

func TestARecordThatFailsItsOwnChecksumIsReported(t *testing.T) {
	t.Parallel()
	for prefix, want := range map[string]string{"u": `record "key"`, "k": `"audit"`, "h": `state of stream "s"`, "l": "trim"} {
		t.Run(prefix, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			n := storetest.OpenDir(t, dir, small)
			s := n.Stream("s", storetest.LedgerOnly)
			s.Add("a", "b", "c")
			s.MustTrim(1)
			check.OK(t, s.Hold(t.Context(), "audit", 2))
			setRecord(n, coord.Change{Value: []byte("value")}, "key")
			n.MustClose()

			for _, dir := range []string{spoil(t, dir, prefix), dir} {
				_, report := rescueDir(t, dir)
				check.False(t, report.Whole(), fmt.Sprint(report))
				check.True(t, report.Streams[0].Unconfigured || strings.Contains(fmt.Sprint(report.LostRecords), want), fmt.Sprint(report))
			}
		})
	}
}

func TestAKeyIndexWhoseRecordIsDamagedStaysOn(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	n.Stream("s", stream.Config{IndexKeys: true}).Set("a=1")
	n.MustClose()
	spoil(t, dir, "X")

	n, _ = rescueDir(t, dir)
	check.True(t, open(n, "s").MustStatus().Config.IndexKeys)
}

func TestACompactedViewOutlivesItsStreamsLayout(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	s := n.Stream("s", storetest.Compacting)
	s.Set("a=1", "b=1", "a=2")
	n.Retire()
	check.OK(t, check.ErrOf(s.TrimCommitted(t.Context(), 3)))
	n.Retire()
	n.MustCollect()
	n.MustClose()
	spoil(t, dir, "l")

	n, _ = rescueDir(t, dir)
	n.Retire()
	n.MustCollect()
	open(n, "s").CheckCompacted("1:b=1", "2:a=2")
}
