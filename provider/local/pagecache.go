package local

import (
	"slices"
	"time"
)

// A bulk load would fill the machine's page cache with ledgers that nobody is reading, and push the host's own files out.
// It would also take a new page for each that it writes. On a virtual machine that gives its free memory back, a new
// page costs several times as much as writing it to the disk. So the pages of such ledgers are given back, and are used again at once.
//
// Whoever reads one of them later reads the disk, so that must be cheap, and unlikely to be soon. These are the conditions.
const (
	// The latest keepCachedBytes of ledgers always stay. So does a ledger, unless that much followed it within bulkLoadWithin.
	keepCachedBytes = 256 << 20
	bulkLoadWithin  = 4 * time.Second
	// A ledger stays if it has less than bulkCommit for each transaction, because each of its streams is then in small pieces.
	bulkCommit = 32 << 10
	// A ledger stays if it, or an earlier one, has been read within readerGoneAfter.
	readerGoneAfter = 10 * time.Second
)

// sealedLedger is one whose pages may yet be given back.
type sealedLedger struct {
	file *logFile
	size int64
	at   time.Time
}

// noteSealed takes a log that has just been sealed. The caller holds the flush lock.
func (l *logs) noteSealed(file *logFile) {
	if file.isJournal() || file.txns == 0 || file.end/file.txns < bulkCommit {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cached = append(l.cached, sealedLedger{file, file.end, time.Now()})
}

// uncacheBulk gives back the pages of the ledgers that meet the conditions. It comes before a new ledger takes pages.
func (l *logs) uncacheBulk() {
	for _, file := range l.takeUnwanted(time.Now()) {
		if l.dir.onDisk {
			dropPages(l.path(file.name))
		}
	}
}

// takeUnwanted judges the ledgers that are no longer among the latest, and returns those that meet the conditions.
func (l *logs) takeUnwanted(now time.Time) (unwanted []*logFile) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, file := range l.reading {
		if file.in.used {
			file.in.used, file.in.usedBy = false, now
		}
	}
	older := len(l.cached)
	for latest := int64(0); older > 0 && latest < keepCachedBytes; older-- {
		latest += l.cached[older-1].size
	}
	for _, sealed := range l.cached[:older] {
		awaited := slices.ContainsFunc(l.reading, func(file *logFile) bool {
			return file.number <= sealed.file.number && now.Sub(file.in.usedBy) < readerGoneAfter
		})
		if !awaited && now.Sub(sealed.at) < bulkLoadWithin {
			unwanted = append(unwanted, sealed.file)
		}
	}
	l.cached = slices.Delete(l.cached, 0, older)
	return unwanted
}
