package local

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// Pebble is compacted when dead records may take over keptWaste, and over one part in wasteShare of its tables.
	// The share bounds how much is rewritten for each byte that is gained.
	keptWaste  = 4 << 20
	wasteShare = 5

	// Pebble does not say when it has measured or removed a table, so that is polled for.
	pollEvery = 5 * time.Millisecond
	maxPolls  = 2000
)

// tableUsage is the size of Pebble's tables, and estimates of the parts that a compaction could free.
type tableUsage struct {
	total int64
	// upper is above the lowest level, where several versions of a key can be. deleted is what tombstones hide.
	upper, deleted int64
	// measured is false while deleted leaves out a table that Pebble has yet to look at.
	measured bool
}

func (db *database) usage() (tableUsage, error) {
	levels, err := db.SSTables()
	if err != nil {
		return tableUsage{}, failure(err, "listing the metadata's tables")
	}
	u := tableUsage{measured: true}
	for level, tables := range levels {
		for _, table := range tables {
			stats := table.TableStats
			u.total += int64(table.Size)
			u.deleted += int64(stats.PointDeletionsBytesEstimate + stats.RangeDeletionsBytesEstimate)
			u.measured = u.measured && stats.NumEntries > 0
			if level < len(levels)-1 {
				u.upper += int64(table.Size)
			}
		}
	}
	return u, nil
}

// measuredUsage is usage, after a short wait for Pebble's estimates if the tables are large enough for them to matter.
func (db *database) measuredUsage(ctx context.Context) (tableUsage, error) {
	for polls := 0; ; polls++ {
		u, err := db.usage()
		if err != nil || u.measured || u.total <= keptWaste || polls == maxPolls/10 {
			return u, err
		}
		if !wait.Sleep(ctx, pollEvery) {
			return u, outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
		}
	}
}

// compactIfWasteful compacts Pebble if that may free much, and the disk has room for the new tables.
func (p *Provider) compactIfWasteful(ctx context.Context) error {
	db := p.index.db
	u, err := db.measuredUsage(ctx)
	if err != nil || u.total <= keptWaste || u.upper+u.deleted <= max(keptWaste, u.total/wasteShare) {
		return err
	}
	old, err := db.tableFiles()
	if err != nil {
		return err
	}
	err = p.compact(ctx)
	if outcome.ClassOf(err) == outcome.NoSpace {
		return nil // the space is left for a later call
	}
	if err != nil {
		return err
	}
	_, err = db.awaitRemoval(ctx, old)
	return err
}

// compact moves every record that Pebble has flushed to the lowest level.
func (p *Provider) compact(ctx context.Context) error {
	db := p.index.db
	u, err := db.measuredUsage(ctx)
	if err != nil {
		return err
	}
	done, err := p.space.claimAboveFloor(max(u.total-u.deleted, 0))
	if err != nil {
		return err
	}
	defer done()
	err = db.guard(func() error { return db.Compact(ctx, []byte(lowestKey), []byte(appliedKey), false) })
	if err != nil {
		return failure(err, "compacting the metadata")
	}
	return nil
}

// eraseTables leaves no table with a key or value that was dead at the last flush. No snapshot may be open.
//
// One compaction is not enough. It may only move a table to the lowest level, with the keys of its tombstones,
// and it passes over tables there that nothing overlaps. But a table that is rewritten in that level has only live records.
func (p *Provider) eraseTables(ctx context.Context) error {
	if err := p.compact(ctx); err != nil {
		return err
	}
	old, err := p.index.db.tableFiles()
	if err != nil {
		return err
	}
	// A round can miss tables if one of Pebble's own compactions takes a part of the spanning flush first.
	const rounds = 10
	for range rounds {
		if err := p.index.flushSpanning(ctx); err != nil {
			return err
		}
		if err := p.compact(ctx); err != nil {
			return err
		}
		inUse, err := p.index.db.awaitRemoval(ctx, old)
		if err != nil || inUse == 0 {
			return err
		}
	}
	return outcome.New(outcome.Unavailable, "%d compactions have not rewritten all of the metadata", rounds)
}

// eraseManifests follows eraseTables, and removes the MANIFESTs that have the first and last keys of the old tables.
func (p *Provider) eraseManifests(ctx context.Context) error {
	db := p.index.db
	// Each flush is an edit, and Pebble begins a new MANIFEST once the edits outnumber the tables that it began with.
	for old := db.manifest.Load(); db.manifest.Load() == old; {
		if err := p.index.flushSpanning(ctx); err != nil {
			return err
		}
	}
	// Pebble would keep the last of them, which nothing reads.
	current := db.manifest.Load()
	return p.dir.removeWhere(metaDir, func(name string) bool {
		digits, isManifest := strings.CutPrefix(name, manifestPrefix)
		number, err := strconv.ParseUint(digits, 10, 64)
		return isManifest && err == nil && number < current
	})
}

// tableFiles returns the names of the tables in meta/, whether or not they are in use.
func (db *database) tableFiles() ([]string, error) {
	names, err := db.dir.list(metaDir)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, tableSuffix) }), err
}

// awaitRemoval waits until each of the named tables is either gone or in use, and returns how many are in use.
// Pebble removes a table in the background, once no read has it open.
func (db *database) awaitRemoval(ctx context.Context, names []string) (inUse int, err error) {
	for polls := 0; ; polls++ {
		levels, err := db.SSTables()
		if err != nil {
			return 0, failure(err, "listing the metadata's tables")
		}
		obsolete, inUse := db.sortOut(names, slices.Concat(levels...))
		if len(obsolete) == 0 {
			return inUse, nil
		}
		if polls == maxPolls {
			return 0, outcome.New(outcome.Unavailable, "%s is no longer needed, and has not been removed", db.dir.at(metaDir, obsolete[0]))
		}
		if !wait.Sleep(ctx, pollEvery) {
			return 0, outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
		}
	}
}

// sortOut counts the names that are those of live tables, and returns the others whose files may still be there.
func (db *database) sortOut(names []string, tables []pebble.SSTableInfo) (obsolete []string, inUse int) {
	live := map[string]bool{}
	for _, table := range tables {
		live[tableName(table)] = true
	}
	for _, name := range names {
		if live[name] {
			inUse++
		} else if !db.dir.lacks(metaDir, name) {
			obsolete = append(obsolete, name)
		}
	}
	return obsolete, inUse
}
