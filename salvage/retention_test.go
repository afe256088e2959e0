package salvage_test

import (
	"fmt"
	"testing"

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
