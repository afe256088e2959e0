package salvage_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/local"
	"github.com/headwater-log/headwater/stream"
)

func TestALostHoldStillKeepsItsEntries(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, string){
		"damaged": func(t *testing.T, dir string) { spoil(t, dir, "k") },
		"missing": func(t *testing.T, dir string) {
			p := check.Must(local.Open(t.Context(), dir, local.Options{}))(t)
			hold := check.Must(p.Set().Meta.Scan(t.Context(), "k", "l", 1))(t)[0]
			check.OK(t, p.Set().Meta.Commit(t.Context(), []provider.Txn{{Then: []provider.KV{{Key: hold.Key}}}})[0])
			check.OK(t, p.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			n := storetest.OpenDir(t, dir, small, func(o *headwater.Options) { o.SnapshotInterval = -1 })
			s := n.Stream("s", stream.Config{Retention: stream.Retention{Age: 1}})
			check.OK(t, s.Hold(t.Context(), "audit", 0))
			s.Add("a", "b")
			n.MustCollect()
			n.MustClose()
			lose(t, dir)

			n, report := rescueDir(t, dir)
			n.MustCollect()
			s = open(n, "s")
			s.CheckValues("a", "b")
			standIn := cursor(s).Name
			check.True(t, !report.Whole() && strings.Contains(fmt.Sprint(report.LostRecords), standIn), fmt.Sprint(report))
			check.OK(t, consume.Delete(t.Context(), s.Stream, standIn))
			n.MustCollect()
			check.Equal(t, s.MustStatus().Trim, 2)
		})
	}
}
