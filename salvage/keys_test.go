package salvage_test

import (
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

func TestAnIndexedStreamComesBackIndexed(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	indexed := stream.Config{IndexKeys: true}
	for _, name := range []string{"on", "off", "deleted"} {
		n.Stream(name, indexed).Set("a=1", "b=1", "c=1")
	}
	n.Retire()
	open(n, "on").Set("a=2", "c")
	check.OK(t, open(n, "off").Reconfigure(t.Context(), stream.Config{}))
	check.OK(t, open(n, "deleted").Delete(t.Context()))
	n.MustClose()

	for _, hasMeta := range []bool{true, false} {
		if !hasMeta {
			remove(t, dir, "meta")
		}
		rescued, report := rescueDir(t, dir)
		check.True(t, report.Whole())
		check.Equal(t, report.Current, hasMeta)
		if hasMeta {
			check.Equal(t, report.Notes, nil)
		}
		check.Equal(t, names(report), []string{"off", "on"})
		check.False(t, open(rescued, "off").MustStatus().Config.IndexKeys)

		s := open(rescued, "on")
		check.True(t, s.MustStatus().Config.IndexKeys)
		latest := func() []stream.Offset { return []stream.Offset{s.OffsetOf("a"), s.OffsetOf("b"), s.OffsetOf("c")} }
		check.Equal(t, latest(), []stream.Offset{3, 1, stream.NoEntry})
		rescued.MustMaterialize()
		check.Equal(t, s.MustStatus().Indexed, 5)
		check.Equal(t, latest(), []stream.Offset{3, 1, stream.NoEntry})
	}
}
