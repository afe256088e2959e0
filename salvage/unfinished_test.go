package salvage_test

import (
	"fmt"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/local"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
)

// salvageUntilHeads runs a salvage that fails when it comes to store its streams' records.
func salvageUntilHeads(t *testing.T, from salvage.Source, set provider.Set) {
	to := faults.Wrap(set)
	to.Inject(func(call faults.Call) faults.Fault {
		if call.Op == provider.MetaCommit && storetest.Puts(call.Txns[0], "h") {
			return faults.Fault{Kind: faults.Fail}
		}
		return faults.Fault{}
	})
	check.True(t, check.ErrOf(salvage.Into(t.Context(), from, to.Set, salvage.Options{})) != nil)
}

func TestAnUnfinishedDestinationDoesNotPassForAWholeStore(t *testing.T) {
	t.Parallel()
	dir, unfinished := t.TempDir(), t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	n.Stream("s", stream.Config{}).Add("a")
	n.MustClose()
	p := check.Must(local.Open(t.Context(), unfinished, local.Options{}))(t)
	salvageUntilHeads(t, salvage.Source{Dir: dir}, p.Set())
	check.OK(t, p.Close())

	n, report := rescueDir(t, unfinished)
	check.False(t, report.Whole() || report.Current || report.Deleted > 0, fmt.Sprint(report))
	open(n, report.Streams[0].Name).CheckValues("a")
}
