package local

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/tidwall/btree"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// journalBytes is the size that a journal is prepared with. A full one is sealed, and another begun.
	journalBytes = 512 << 10
	// While frames are about bulkFrame or larger, a new ledger's file is allocated and not filled. For
	// frames of 64 KiB filling was a quarter to two thirds faster, and for those of 1 MiB it was a quarter slower.
	bulkFrame = 128 << 10

	journalSuffix = "journal"
	freeSuffix    = "free"
	// An empty file "<number>-latest" names the newest log, so that its loss is noticed.
	latestSuffix = "latest"
)

// logFile is a ledger or a journal, named "<number>-<ledger ID>" or "<number>-journal".
type logFile struct {
	number uint64
	name   string
	// Guarded by the sequencer's flush lock.
	out      vfs.File    // nil once sealed
	end      int64       // where the next record goes
	prepared int64       // how much can be overwritten without allocating
	txns     int64       // how many came with its frames
	info     fs.FileInfo // of out, on a disk
	checked  time.Time   // when its name was last seen to lead to out
	// Guarded by logs.mu.
	in *reader
	// scrubbed says that it is sealed, and holds nothing but frames and headers. Provider.upkeep guards it.
	scrubbed bool
}

func (f *logFile) isJournal() bool { return strings.HasSuffix(f.name, journalSuffix) }

// logs owns the files in logs/. They are filled before use, so that a flush has
// data to write but no allocation to record, and cannot run out of space. A copy-on-write
// file system allocates all the same: see [sequencer.store]. Large frames get [logFile.allocate] instead.
type logs struct {
	dir   *directory
	index *index
	space *space
	pool  pool
	// usualFrame is about the size of the latest frames.
	usualFrame atomic.Int64

	// creating is held for reading while a ledger is made, so that Erase can wait for the files that have left the pool.
	creating sync.RWMutex
	// erasing keeps deleted ledgers out of the pool. Provider.deleting guards it.
	erasing bool

	// naming guards the next three, and is held from choosing a number until the index knows it. It is taken before mu.
	naming sync.Mutex
	last   uint64   // the newest log's number; numbers leave no gaps, so that replay notices a missing log
	latest string   // the name of the latest file, which may lag behind last
	stale  []string // older latest files, which a crash kept

	mu       sync.Mutex // guards all below
	ledgers  btree.Map[provider.LedgerID, *logFile]
	journals []*logFile
	reading  []*logFile     // those with a reader, oldest first
	cached   []sealedLedger // see pagecache.go; oldest first
}

// listLogs finds the logs, and changes nothing.
func listLogs(d *directory, from appliedPosition, s *space) (*logs, error) {
	l := &logs{dir: d, space: s, pool: pool{fs: d.fs}, last: from.lastFile}
	names, err := d.list(logsDir)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		number, suffix, ours := parseLogName(name)
		if ours && l.addListed(name, number, suffix) {
			l.last = max(l.last, number)
		}
	}
	return l, nil
}

// addListed notes a file that listLogs has found, and reports whether it is of a known kind.
func (l *logs) addListed(name string, number uint64, suffix string) bool {
	file := &logFile{number: number, name: name}
	if id, err := strconv.ParseUint(suffix, 16, 64); err == nil && len(suffix) == 16 {
		l.ledgers.Set(provider.LedgerID(id), file)
		return true
	}
	switch suffix {
	case journalSuffix:
		l.journals = append(l.journals, file)
		return true
	case latestSuffix:
		if l.latest != "" {
			l.stale = append(l.stale, min(name, l.latest))
		}
		l.latest = max(name, l.latest)
		return true
	}
	info, err := l.dir.fs.Stat(l.path(name))
	if suffix != freeSuffix || err != nil {
		return false
	}
	l.pool.add(freeFile{l.path(name), info.Size()})
	return true
}

// tidy removes what a recovered store does not need.
func (l *logs) tidy() {
	for _, name := range l.stale {
		_ = l.dir.fs.Remove(l.path(name)) // the next Open tries again
	}
	l.dropJournals()
	l.pool.shrink()
}

func parseLogName(name string) (number uint64, suffix string, ours bool) {
	prefix, suffix, _ := strings.Cut(name, "-")
	number, err := strconv.ParseUint(prefix, 10, 64)
	return number, suffix, err == nil && name == logName(number, suffix)
}

func (l *logs) path(name string) string { return l.dir.at(logsDir, name) }

func logName(number uint64, suffix string) string { return fmt.Sprintf("%012d-%s", number, suffix) }

// all returns the ledgers and journals in the order of their creation.
func (l *logs) all() []*logFile {
	l.mu.Lock()
	defer l.mu.Unlock()
	files := append(l.ledgers.Values(), l.journals...)
	slices.SortFunc(files, func(a, b *logFile) int { return cmp.Compare(a.number, b.number) })
	return files
}

func (l *logs) find(id provider.LedgerID) (*logFile, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	file, ok := l.ledgers.Get(id)
	if !ok {
		return nil, outcome.New(outcome.NotFound, "ledger %x", id)
	}
	return file, nil
}

// ledgerAfter returns the ID of the first ledger after the given one. If there is none, it returns the one given.
func (l *logs) ledgerAfter(after provider.LedgerID) provider.LedgerID {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := after
	l.ledgers.Ascend(after+1, func(id provider.LedgerID, _ *logFile) bool {
		next = id
		return false
	})
	return next
}

// createLedger makes a ledger of the given size, from a file in the pool if one fits.
func (l *logs) createLedger(id provider.LedgerID, size int64) (*logFile, error) {
	l.creating.RLock()
	defer l.creating.RUnlock()
	l.uncacheBulk()
	fresh, finished := l.dir.temp()
	defer finished()
	path, have := fresh, int64(0)
	if free, found := l.pool.take(size); found {
		// It may have been cut or removed since. If it is hard-linked, it is still a ledger in a copy of the store.
		info, err := l.dir.fs.Stat(free.path)
		if err == nil && !hasOtherNames(info) {
			path, have = free.path, info.Size()
		} else {
			_ = l.dir.fs.Remove(free.path)
		}
	}
	done, err := l.space.claim(max(size-have, 0))
	if err != nil && path != fresh {
		// The recycled file is of more use as free space.
		_ = l.dir.fs.Remove(path)
		path, have = fresh, 0
		done, err = l.space.claim(size)
	}
	if err != nil {
		return nil, err
	}
	defer done()
	suffix, register := fmt.Sprintf("%016x", uint64(id)), func(file *logFile) { l.ledgers.Set(id, file) }
	file, err := l.create(path, have, size, suffix, register)
	if isFull(err) && outcome.Of(err) == outcome.KnownNotCommitted && l.space.emptyPool() {
		return l.create(fresh, 0, size, suffix, register) // the file system has claimed room that it lacks
	}
	return file, err
}

// createJournal makes a journal. It claims no space, because metadata may use the room that ledgers must leave.
func (l *logs) createJournal() (*logFile, error) {
	l.dropJournals()
	l.space.makeRoom()
	register := func(file *logFile) { l.journals = append(l.journals, file) }
	path, finished := l.dir.temp()
	defer finished()
	file, err := l.create(path, 0, journalBytes, journalSuffix, register)
	if isFull(err) && outcome.Of(err) == outcome.KnownNotCommitted {
		l.space.release() // the file system has claimed room that it lacks
		return l.create(path, 0, journalBytes, journalSuffix, register)
	}
	return file, err
}

// create turns the file at path, which has have bytes, into a log of the given size. It calls register under l.mu.
//
// The file is filled and flushed before it gets a log's name, and the name is durable before the index hears of it.
// So a crash cannot leave an applied position that lists as open a log which is missing or short.
func (l *logs) create(path string, have, size int64, suffix string, register func(*logFile)) (*logFile, error) {
	out, err := l.dir.fs.OpenReadWrite(path, noCategory)
	if err != nil {
		return nil, failure(err, "creating a log file")
	}
	file := &logFile{out: out, prepared: have}
	if suffix != journalSuffix && l.usualFrame.Load() >= bulkFrame {
		file.allocate(size)
	}
	err = errors.Join(file.prepare(size), out.Close())
	if err != nil {
		_ = l.dir.fs.Remove(path)
		return nil, failure(err, "preparing a log file")
	}

	// Opened first, so that a want of descriptors is a refusal, and not a failed flush.
	parent, err := l.dir.fs.OpenDir(l.dir.at(logsDir))
	if err != nil {
		_ = l.dir.fs.Remove(path)
		return nil, failure(err, "naming a log file")
	}
	defer func() { _ = parent.Close() }() // it has been flushed
	l.naming.Lock()
	defer l.naming.Unlock()
	file.number = l.last + 1
	file.name = logName(file.number, suffix)
	if err := l.dir.fs.Rename(path, l.path(file.name)); err != nil {
		_ = l.dir.fs.Remove(path)
		return nil, failure(err, "naming a log file")
	}
	if err := parent.Sync(); err != nil {
		l.index.halt.stop(err)
		return nil, unsure(l.index.halt.err(), "naming a log file")
	}
	l.last++
	l.index.opened(file.number)
	l.nameLatest()
	err = l.openOut(file)
	if err != nil {
		file.out = nil
		l.index.sealed(file.number)
		err = unsure(err, "opening a log file")
	}
	l.mu.Lock()
	register(file) // also after an error, so that it can be deleted
	l.mu.Unlock()
	return file, err
}

// openOut opens a log for writing, by its name.
func (l *logs) openOut(file *logFile) error {
	out, err := l.dir.fs.OpenReadWrite(l.path(file.name), noCategory)
	if err != nil {
		return err
	}
	if l.dir.onDisk {
		info, err := statNow(l.path(file.name))
		if err != nil {
			return errors.Join(err, out.Close())
		}
		file.info = info
	}
	file.out = out
	return nil
}

// nameLatest records l.last, whose file is durable. If the record lags, it only proves less.
func (l *logs) nameLatest() {
	name := logName(l.last, latestSuffix)
	if l.latest != "" {
		if err := l.dir.fs.Rename(l.path(l.latest), l.path(name)); err == nil {
			l.latest = name
			return
		}
	}
	f, err := l.dir.fs.Create(l.path(name), noCategory)
	if err != nil {
		return
	}
	if err := f.Close(); err == nil {
		l.latest = name
	}
}

// prepare fills the file with zeros up to size. It sends them to the disk as it goes, so that
// an append's flush never queues behind much of this.
func (f *logFile) prepare(size int64) error {
	if f.prepared >= size {
		return nil
	}
	// Small writes keep the page cache in small pieces, and a flush writes whole pieces.
	const step, sendEvery = 32 << 10, 512 << 10
	zeros := make([]byte, step)
	for pos, sent := f.prepared, f.prepared; pos < size; {
		n, err := f.out.WriteAt(zeros[:min(step, size-pos)], pos)
		pos += int64(n)
		if err == nil && pos-sent >= sendEvery {
			sent = pos
			_, err = f.out.SyncTo(pos)
		}
		if err != nil {
			return err
		}
	}
	if err := f.out.SyncData(); err != nil {
		return err
	}
	f.prepared = size
	return nil
}

// allocate prepares the file up to size without writing it, if the file system holds room for that. The flush of each record
// must then record that its blocks are written, which for large frames costs less than writing every byte twice.
func (f *logFile) allocate(size int64) {
	out, canGrow := f.out.(interface{ Truncate(int64) error })
	if !canGrow || f.prepared >= size || f.out.Preallocate(f.prepared, size-f.prepared) != nil {
		return
	}
	info, err := f.out.Stat()
	if err == nil && allocated(info) >= size && out.Truncate(size) == nil && f.out.Sync() == nil {
		f.prepared = size
	}
}

// tail returns how much is prepared and not used.
func (f *logFile) tail() int64 { return f.prepared - f.end }

// cutTail gives back the space after an open file's trailer, and reports whether it could. The caller holds the flush lock.
func (f *logFile) cutTail() bool {
	out, ok := f.out.(interface{ Truncate(int64) error })
	if !ok {
		return false
	}
	if info, err := f.out.Stat(); err != nil || hasOtherNames(info) {
		return false
	}
	// Even after an error the file may be shorter, and preparing a part of it twice does no harm.
	f.prepared = f.end + headerSize
	return out.Truncate(f.prepared) == nil
}

// seal ends writing to a file. The caller holds the flush lock.
func (l *logs) seal(file *logFile) {
	if file.out == nil {
		return
	}
	// The short tail of a ledger that has filled is worth keeping for reuse.
	if file.tail() > min(file.prepared/2, max(file.prepared/8, 4<<20)) {
		file.cutTail()
	}
	_ = file.out.Close() // all that matters in it has been flushed
	file.out = nil
	l.index.sealed(file.number)
	l.noteSealed(file)
}

func (l *logs) sealAll() {
	for _, file := range l.all() {
		l.seal(file)
	}
}

// deleteLedger removes a sealed ledger that no replay needs.
func (l *logs) deleteLedger(id provider.LedgerID, file *logFile) error {
	l.naming.Lock()
	defer l.naming.Unlock()
	path := l.path(file.name)
	l.mu.Lock()
	l.dropReader(file)
	l.mu.Unlock()
	info, err := l.dir.fs.Stat(path)
	recycle := err == nil && info.Size() >= recycleFrom && !l.erasing
	freePath := l.path(logName(file.number, freeSuffix))
	if recycle {
		err = l.dir.fs.Rename(path, freePath)
	} else if err == nil {
		err = l.dir.fs.Remove(path)
	}
	if err != nil && failure(err, "").Class != outcome.NotFound {
		return failure(err, "deleting a ledger")
	}
	// The old name must be durably gone before the file is filled again.
	if err := l.dir.sync(logsDir); err != nil {
		return unsure(err, "deleting a ledger")
	}
	l.mu.Lock()
	l.ledgers.Delete(id)
	l.dropReader(file) // a read may have opened it again
	l.mu.Unlock()
	if recycle {
		l.pool.add(freeFile{freePath, info.Size()})
	}
	l.pool.shrink()
	if l.space.short() {
		l.space.emptyPool()
	}
	return nil
}

// dropJournals removes the journals that Pebble holds durably.
func (l *logs) dropJournals() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.journals = slices.DeleteFunc(l.journals, func(file *logFile) bool {
		if l.index.needs(file.number) {
			return false
		}
		err := l.dir.fs.Remove(l.path(file.name))
		return err == nil || isAbsent(err)
	})
}

func (l *logs) journalCount() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.journals)
}

// close lets go of every handle, and changes no file.
func (l *logs) close() {
	l.pool.close()
	for _, file := range l.all() {
		if file.out != nil {
			_ = file.out.Close()
			file.out = nil
		}
		l.mu.Lock()
		l.dropReader(file)
		l.mu.Unlock()
	}
}
