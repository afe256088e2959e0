package salvage_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

// outdated returns a directory whose snapshot is from between two uses. Only its tables have what the second did.
func outdated(t *testing.T, first, second func(*storetest.Node)) (dir string) {
	dir = t.TempDir()
	n := storetest.OpenDir(t, dir, small)
	n.Stream("first", stream.Config{})
	first(n)
	n.MustClose()
	older := check.Must(filepath.Glob(filepath.Join(dir, snapshots)))(t)[0]
	data := check.Must(os.ReadFile(older))(t)

	n = storetest.OpenDir(t, dir, small)
	second(n)
	// These keep the other records out of the last block, which dates the tables.
	filler := n.Namespace("the last namespace")
	for i, e := range storetest.Kibibytes(2, 60) {
		change := coord.Change{Old: check.Must(filler.Get(t.Context(), fmt.Sprint(100+i)))(t), Value: e.Value}
		check.OK(t, check.ErrOf(filler.Commit(t.Context(), coord.Txn{Changes: []coord.Change{change}})))
	}
	n.MustClose()
	remove(t, dir, snapshots)
	check.OK(t, os.WriteFile(older, data, 0o600)) // as a kill would have left it
	return dir
}

// rare returns a name that does not compress, so that it can be looked for in the files.
func rare(seed byte) string {
	name := storetest.Noise(seed, 60)
	for i := range name {
		name[i] = "abcdefghijklmnopqrstuvwxyzABCDEF"[name[i]%32]
	}
	return string(name)
}

// flipInLastTable spoils the first block of the newest table that has a rare name.
func flipInLastTable(t *testing.T, dir, name string) {
	tables := check.Must(filepath.Glob(filepath.Join(dir, "meta", "*.sst")))(t)
	last := tables[len(tables)-1]
	at := bytes.Index(check.Must(os.ReadFile(last))(t), []byte(name[20:40]))
	check.True(t, at >= 0)
	harm{last, "flipped", at}.apply(t, "")
}

func TestAnOutdatedSnapshotDoesNotStandInForThePolicy(t *testing.T) {
	t.Parallel()
	allow := func(topic string) func(*storetest.Node) {
		return func(n *storetest.Node) {
			check.OK(n.World, access.Update(n.World.Context(), n.Store, func(p *access.Policy) error {
				p.On, p.Rules = true, []access.Rule{{User: "ann", Operation: access.Read, Kind: access.Topic, Name: topic}}
				return nil
			}))
		}
	}
	for name, first := range map[string]func(*storetest.Node){"it has none": func(*storetest.Node) {}, "it has a revoked rule": allow("secrets")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := outdated(t, first, allow(rare(1)))
			flipInLastTable(t, dir, rare(1))

			n, report := rescueDir(t, dir)
			check.Equal(t, check.Must(access.Load(t.Context(), n.Store))(t), access.Policy{On: true})
			check.True(t, strings.Contains(fmt.Sprint(report.LostRecords), `"policy"`), fmt.Sprint(report))
		})
	}
}

func TestOutdatedSettingsDeleteNothing(t *testing.T) {
	t.Parallel()
	brief := func(n *storetest.Node) {
		n.Stream(rare(1), stream.Config{Retention: stream.Retention{Age: 1}}).Add("a", "b")
	}
	forever := func(n *storetest.Node) {
		check.OK(n.World, open(n, rare(1)).Reconfigure(n.World.Context(), stream.Config{}))
	}
	for name, build := range map[string]func(*testing.T) string{
		"a bad block": func(t *testing.T) string {
			dir := outdated(t, brief, forever)
			flipInLastTable(t, dir, rare(1))
			return dir
		},
		"a damaged record": func(t *testing.T) string {
			dir := t.TempDir()
			n := storetest.OpenDir(t, dir, small)
			brief(n)
			n.MustClose()
			return spoil(t, dir, "l") // nothing shows what that record had
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, report := rescueDir(t, build(t))
			n.MustCollect()
			s := open(n, rare(1))
			s.CheckValues("a", "b")
			check.True(t, strings.Contains(fmt.Sprint(report.LostRecords), cursor(s).Name), fmt.Sprint(report))
		})
	}
}

// inOrder returns two streams, in the order of their records.
func inOrder(n *storetest.Node) (a, b *storetest.Handle) {
	a, b = n.Stream("a", stream.Config{}), n.Stream("b", stream.Config{})
	if a.ID() > b.ID() {
		return b, a
	}
	return a, b
}

func TestAnOutdatedHoldDoesNotHideALostOne(t *testing.T) {
	t.Parallel()
	for name, earlier := range map[string]string{"released": "earlier", "lowered": rare(1)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := outdated(t, func(n *storetest.Node) {
				s, _ := inOrder(n)
				check.OK(t, s.Reconfigure(t.Context(), stream.Config{Retention: stream.Retention{Age: 1}}))
				s.Add("a", "b")
				check.OK(t, s.Hold(t.Context(), earlier, 2))
			}, func(n *storetest.Node) {
				s, later := inOrder(n)
				check.OK(t, s.ReleaseHold(t.Context(), earlier))
				check.OK(t, s.Hold(t.Context(), rare(1), 0))
				// The holds of a stream that sorts later keep the layouts out of the bad block.
				for i := range byte(100) {
					check.OK(t, later.Hold(t.Context(), rare(i+2)+rare(i+102), 0))
				}
			})
			flipInLastTable(t, dir, rare(1))

			n, report := rescueDir(t, dir)
			n.MustCollect()
			s, _ := inOrder(n)
			s.CheckValues("a", "b")
			check.True(t, strings.Contains(fmt.Sprint(report.LostRecords), cursor(s).Name), fmt.Sprint(report))
		})
	}
}
