package salvage_test

import (
	"sync"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/salvage"
)

// A bucket has no lock, so a salvage can be run again while the first is still alive.
func TestASalvageThatIsTakenOverStops(t *testing.T) {
	t.Parallel()
	source := &storetest.World{TB: t, Set: memory.New()}
	n := source.Open(small)
	n.Stream("s", storetest.ObjectWAL).Add("a")
	n.MustClose()
	from := salvage.Source{Objects: source.Set.Objects}
	run := func(t *testing.T, to provider.Set) error {
		return check.ErrOf(salvage.Into(t.Context(), from, to, salvage.Options{}))
	}

	t.Run("before it finishes a store that has been cleared", func(t *testing.T) {
		w := &storetest.World{TB: t, Set: memory.New()}
		first := faults.Wrap(w.Set)
		first.Inject(func(call faults.Call) faults.Fault {
			if call.Op == provider.MetaCommit && storetest.Puts(call.Txns[0], "S") {
				salvageUntilHeads(t, from, w.Set)
			}
			return faults.Fault{}
		})
		check.Refused(t, run(t, first.Set), outcome.Conflict)
		check.OK(t, run(t, w.Set))
		open(w.Open(), "s").CheckValues("a")
		check.Equal(t, len(check.Must(w.Set.Meta.Scan(t.Context(), "y", "z", 1))(t)), 0)
	})

	// The other run may have had other options, so this one's report would be of a store that was never made.
	t.Run("before it takes the other's store for its own", func(t *testing.T) {
		w := &storetest.World{TB: t, Set: memory.New()}
		first := faults.Wrap(w.Set)
		first.Inject(func(call faults.Call) faults.Fault {
			if call.Op == provider.MetaCommit && storetest.Puts(call.Txns[0], "S") {
				check.OK(t, run(t, w.Set))
			}
			return faults.Fault{}
		})
		check.Refused(t, run(t, first.Set), outcome.Conflict)
		open(w.Open(), "s").CheckValues("a")
	})

	t.Run("before it deletes the objects of a store that is in use", func(t *testing.T) {
		w := &storetest.World{TB: t, Set: memory.New()}
		salvageUntilHeads(t, from, w.Set)
		first, wroteHeads := faults.Wrap(w.Set), make(chan struct{})
		takeOver := sync.OnceFunc(func() {
			check.OK(t, run(t, w.Set))
			n := w.Open(small)
			n.Stream("new", storetest.ObjectWAL).Add("b")
			n.MustClose()
		})
		first.Inject(func(call faults.Call) faults.Fault {
			if call.Op == provider.MetaCommit && storetest.Puts(call.Txns[0], "h") {
				close(wroteHeads)
			}
			select {
			case <-wroteHeads:
				if call.Op == provider.ObjectList {
					takeOver()
				}
			default:
			}
			return faults.Fault{}
		})
		err := run(t, first.Set)
		open(w.Open(), "new").CheckValues("b")
		check.Refused(t, err, outcome.Conflict)
	})
}
