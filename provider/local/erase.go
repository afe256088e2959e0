package local

import (
	"context"
	"strings"

	"github.com/headwater-log/headwater/outcome"
)

// erase is Info.Erase. What has been deleted or replaced can still be in these places:
//
//	place                                       what happens to it
//	journals                                    they are sealed, flushed into Pebble, and removed
//	files kept for reuse, dead files in tmp/    they are removed
//	the changes in a ledger's records           they are overwritten with zeros, once Pebble has them durably
//	what a reused file holds past its records   it is overwritten with zeros
//	Pebble's tables and MANIFESTs               new ones take their place
//
// Each step leaves a directory that recovers, so after a crash or an error it is enough to call erase again.
func (p *Provider) erase(ctx context.Context) error {
	if err := p.enter(ctx); err != nil {
		return err
	}
	defer p.leave()
	if err := p.upkeep.Acquire(ctx, 1); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer p.upkeep.Release(1)

	p.seq.flush.Lock()
	p.seq.endJournal()
	seq, _ := p.index.progress()
	p.seq.flush.Unlock()
	if err := p.flushMetadata(ctx); err != nil {
		return err
	}
	if err := p.eraseLogs(ctx); err != nil {
		return err
	}
	if err := p.dir.removeWhere(tempDir, p.dir.isDeadTemp); err != nil {
		return err
	}
	return p.erasePebble(ctx, seq)
}

// eraseLogs follows a flush of Pebble.
func (p *Provider) eraseLogs(ctx context.Context) error {
	l := p.logs
	// Otherwise a ledger could be deleted before its turn, and its file come back as one that is not on the list.
	p.setErasing(true)
	defer p.setErasing(false)
	l.pool.keep(0)
	l.creating.Lock()
	files := l.all()
	l.creating.Unlock()

	// The listing finds the files that the pool or dropJournals has failed to remove, or has yet to.
	needless := map[string]bool{}
	for _, file := range files {
		needless[file.name] = file.isJournal() && !p.index.needs(file.number)
	}
	err := p.dir.removeWhere(logsDir, func(name string) bool {
		_, suffix, ours := parseLogName(name)
		return needless[name] || (ours && suffix == freeSuffix)
	})
	if err != nil {
		return err
	}
	for _, file := range files {
		if file.isJournal() || file.scrubbed {
			continue
		}
		if err := p.scrubLedger(ctx, file); err != nil {
			return err
		}
	}
	return nil
}

func (p *Provider) setErasing(erasing bool) {
	p.deleting.Lock()
	defer p.deleting.Unlock()
	p.logs.erasing = erasing
}

// erasePebble follows a flush of Pebble that has the records up to seq.
func (p *Provider) erasePebble(ctx context.Context, seq uint64) error {
	if seq == p.erasedSeq {
		return nil
	}
	// This keeps out a backup, whose snapshot would have Pebble keep old values.
	p.deleting.RLock()
	defer p.deleting.RUnlock()
	if err := p.eraseTables(ctx); err != nil {
		return err
	}
	if err := p.eraseManifests(ctx); err != nil {
		return err
	}
	p.erasedSeq = seq
	return nil
}

// isDeadTemp reports whether a name in tmp/ is the store's own, and no longer needed. A spill file is used only through its handle.
func (d *directory) isDeadTemp(name string) bool {
	_, inUse := d.writing.Load(name)
	return strings.HasPrefix(name, tempPrefix) && !inUse
}

// removeWhere removes some files of a subdirectory, and makes that and all earlier removals there durable.
func (d *directory) removeWhere(subdirectory string, dead func(name string) bool) error {
	names, err := d.list(subdirectory)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !dead(name) {
			continue
		}
		if err := d.fs.Remove(d.at(subdirectory, name)); err != nil && !isAbsent(err) {
			return failure(err, "erasing "+d.at(subdirectory, name))
		}
	}
	if err := d.sync(subdirectory); err != nil && !isAbsent(err) {
		return failure(err, "erasing in "+d.at(subdirectory))
	}
	return nil
}
