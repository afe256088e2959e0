package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/remains"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

func (s shell) diskUsage() (bytes int64) {
	check.OK(s, filepath.WalkDir(s.dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			bytes += check.Must(entry.Info())(s).Size()
		}
		return err
	}))
	return bytes
}

func TestGCWithNoGraceLeavesLittleMoreThanIsLive(t *testing.T) {
	const streams, each = 120, 900 << 10
	s := newShell(t)
	n := storetest.OpenDir(t, s.dir)
	value := storetest.Noise(1, each)
	for i := range streams {
		n.Stream(fmt.Sprint(i), stream.Config{Profile: []stream.Profile{stream.LedgerOnly, stream.LedgerAsyncObject}[i%2]}).MustAppend(stream.Entry{Value: value})
	}
	n.MustMaterialize()
	for i := range streams {
		if i%20 > 1 {
			check.OK(t, n.Stream(fmt.Sprint(i), stream.Config{}).Delete(t.Context()))
		}
	}
	n.MustClose()
	const live = streams / 10 * each
	check.True(t, s.diskUsage() > live*3/2+64<<20)
	s.matches(s.ok("", "stat", "1"), `live +90\d\.\d KiB\ndead +\d+\.\d MiB, in the 1 object and 0 ledgers that it needs\n`)

	s.matches(s.ok("", "gc", "--no-grace"), `rewrote \d`)
	t.Logf("%d MiB for %d MiB live", s.diskUsage()>>20, live>>20)
	check.True(t, s.diskUsage() <= live*3/2+64<<20)
	var space stream.Space
	check.OK(t, json.Unmarshal([]byte(s.ok("", "stat", "--json")), &space))
	check.Equal(t, space.Live()>>20, live>>20)
	s.matches(s.ok("", "stat"), `STORAGE +COUNT +LIVE +DEAD\nobjects +\d+ +[\d.]+ MiB .*\nledgers `)
	s.same(s.ok("", "read", "20"), string(value)+"\n")
}

func TestGCErases(t *testing.T) {
	const secret = storetest.Secret
	s := newShell(t)
	s.ok(secret+"\n", "append", secret)
	s.ok(secret+"\nkept\n", "append", "s")
	s.ok("", "materialize")
	s.ok("", "delete", secret)
	s.ok("", "trim", "s", "--before", "1")
	s.ok("", "gc", "--no-grace")
	check.True(t, remains.InDir(t, s.dir, secret) != nil)

	s.fails("", "no dry run", "gc", "--erase", "--dry-run")
	s.matches(s.ok("", "gc", "--erase"), `erasing moved 4 B, and deleted 1 of 1 root\nerased all that was deleted`)
	check.Equal(t, remains.InDir(t, s.dir, secret), nil)
	s.same(s.ok("", "read", "s"), "kept\n")
}

func TestGCNamesTheHoldThatKeepsItFromErasing(t *testing.T) {
	s := newShell(t)
	n := storetest.OpenDir(t, s.dir)
	held := n.Stream("orders", stream.Config{Retention: stream.Retention{Age: time.Hour}})
	held.MustAppend(stream.Entry{Time: time.Now().Add(-2 * time.Hour)})
	check.OK(t, held.Hold(t.Context(), "audit", 0))
	n.MustClose()

	out, errs, code := s.run("", "gc", "--erase")
	check.Equal(t, code, 1)
	s.matches(out, `not erased: hold "audit" keeps expired entries of stream "orders"`)
	s.matches(errs, `held: deleted data may be left: hold "audit"`)
	s.matches(s.fails("", "audit", "gc", "--erase", "--json"), `"complete": false(?s:.*)"hold": "audit"`)
}
