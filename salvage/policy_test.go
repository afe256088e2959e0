package salvage_test

import (
	"fmt"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
)

func TestALostAccessPolicyLeavesPermissionsOn(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, string){
		"blob":   func(t *testing.T, dir string) { flipIn(t, dir, []byte(`"topic 999"`)) },
		"record": func(t *testing.T, dir string) { spoil(t, dir, "u") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			n := storetest.OpenDir(t, dir, small)
			check.OK(t, access.Update(t.Context(), n.Store, func(p *access.Policy) error {
				p.On = true
				for i := range 1000 { // which need a blob
					p.Rules = append(p.Rules, access.Rule{User: "ann", Operation: access.Read, Kind: access.Topic, Name: fmt.Sprint("topic ", i)})
				}
				return nil
			}))
			n.MustClose()
			lose(t, dir)

			n, report := rescueDir(t, dir)
			check.Equal(t, check.Must(access.Load(t.Context(), n.Store))(t), access.Policy{On: true})
			check.Equal(t, len(report.LostRecords), 1)
		})
	}
}

func TestPermissionsAreOnUnlessThePolicyIsKnownToBeAbsent(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		on   bool
		lose func(*testing.T, string)
	}{
		"its block of the metadata": {true, func(t *testing.T, dir string) { flipIn(t, dir, []byte(`"on":true`)) }},
		"all the metadata":          {true, func(t *testing.T, dir string) { remove(t, dir, "meta") }},
		"no policy, and no logs":    {false, func(t *testing.T, dir string) { remove(t, dir, "logs") }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			n := storetest.OpenDir(t, dir, small, func(o *headwater.Options) { o.SnapshotInterval = -1 })
			if c.on {
				check.OK(t, access.Clear(t.Context(), n.Store))
			}
			n.Stream("s", storetest.ObjectWAL).Add("secret")
			n.Retire()
			n.MustClose()
			c.lose(t, dir)

			n, report := rescueDir(t, dir)
			check.Equal(t, check.Must(access.Load(t.Context(), n.Store))(t), access.Policy{On: c.on})
			check.Equal(t, len(report.LostRecords) == 1, c.on)
		})
	}
}

// The policy sorts late, so it tends to share the block that dates the tables.
func TestAPolicyThatIsLostWithTheTablesDateLeavesPermissionsOn(t *testing.T) {
	t.Parallel()
	dir, noSnapshots := t.TempDir(), func(o *headwater.Options) { o.SnapshotInterval = -1 }
	n := storetest.OpenDir(t, dir, small)
	n.Stream("s", storetest.ObjectWAL)
	n.MustClose()
	n = storetest.OpenDir(t, dir, small, noSnapshots)
	n.Stream("t", storetest.ObjectWAL)
	n.MustClose() // this stores a snapshot that is not marked as from a close
	n = storetest.OpenDir(t, dir, small, noSnapshots)
	s := open(n, "s")
	for i := range byte(100) { // these fill the blocks before the last
		check.OK(t, s.Hold(t.Context(), rare(i+2)+rare(i+102), 0))
	}
	check.OK(t, access.Update(t.Context(), n.Store, func(p *access.Policy) error {
		p.On, p.Rules = true, []access.Rule{{User: "ann", Operation: access.Read, Kind: access.Topic, Name: rare(1)}}
		return nil
	}))
	n.MustClose()
	flipInLastTable(t, dir, rare(1))

	n, _ = rescueDir(t, dir)
	check.Equal(t, check.Must(access.Load(t.Context(), n.Store))(t), access.Policy{On: true})
}

// addEarlyRecords fills some blocks of the tables before the policy's.
func addEarlyRecords(n *storetest.Node) {
	w, early := n.World, n.Namespace("a")
	var txn coord.Txn
	for i, e := range storetest.Kibibytes(2, 20) {
		txn.Changes = append(txn.Changes, coord.Change{Old: check.Must(early.Get(w.Context(), fmt.Sprint(i)))(w), Value: e.Value})
	}
	check.OK(w, check.ErrOf(early.Commit(w.Context(), txn)))
}

func TestASnapshotDoesNotStandInForAPolicyThatIsLostWithTheTablesDate(t *testing.T) {
	t.Parallel()
	dir, noSnapshots := t.TempDir(), func(o *headwater.Options) { o.SnapshotInterval = -1 }
	allow := func(n *storetest.Node, topic string) {
		check.OK(t, access.Update(t.Context(), n.Store, func(p *access.Policy) error {
			p.On, p.Rules = true, []access.Rule{{User: "ann", Operation: access.Read, Kind: access.Topic, Name: topic}}
			return nil
		}))
	}
	n := storetest.OpenDir(t, dir, small)
	allow(n, "secrets")
	n.MustClose()
	n = storetest.OpenDir(t, dir, small, noSnapshots)
	n.Stream("s", storetest.ObjectWAL)
	n.MustClose() // this stores a snapshot that is not marked as from a close
	n = storetest.OpenDir(t, dir, small, noSnapshots)
	addEarlyRecords(n)
	allow(n, rare(1))
	n.MustClose()
	flipInLastTable(t, dir, rare(1))

	n, _ = rescueDir(t, dir)
	check.Equal(t, check.Must(access.Load(t.Context(), n.Store))(t), access.Policy{On: true})
}
