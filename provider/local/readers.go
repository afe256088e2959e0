package local

import (
	"slices"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// maxReaders bounds the ledger files that stay open for reading. Opening one costs half as much as a point read.
const maxReaders = 256

// reader is a shared read handle. The file that keeps it counts as one user.
type reader struct {
	readerAtCloser
	// The rest is guarded by logs.mu.
	users int
	// used says that there has been a read since takeUnwanted last looked. usedBy is when that last found one.
	used   bool
	usedBy time.Time
}

func (r *reader) release() {
	r.users--
	if r.users == 0 {
		_ = r.Close() // it was only read
	}
}

func (l *logs) read(id provider.LedgerID, pos int64, p []byte) error {
	r, err := l.reader(id)
	if err != nil {
		return err
	}
	err = readFull(r, p, pos)
	l.mu.Lock()
	r.release()
	l.mu.Unlock()
	return err
}

// reader returns a ledger's read handle, which the caller must release under l.mu.
func (l *logs) reader(id provider.LedgerID) (*reader, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	file, ok := l.ledgers.Get(id)
	if !ok {
		return nil, outcome.New(outcome.NotFound, "ledger %x", id)
	}
	if file.in == nil {
		f, err := l.dir.openToRead(l.path(file.name))
		if err != nil {
			return nil, failure(err, "opening a ledger")
		}
		if len(l.reading) == maxReaders {
			l.dropReader(l.reading[0])
		}
		file.in = &reader{readerAtCloser: f, users: 1}
		l.reading = append(l.reading, file)
	}
	file.in.users++
	file.in.used = true
	return file.in, nil
}

// dropReader stops keeping a file's handle. The caller holds l.mu.
func (l *logs) dropReader(file *logFile) {
	if file.in != nil {
		file.in.release()
		file.in = nil
		l.reading = slices.DeleteFunc(l.reading, func(f *logFile) bool { return f == file })
	}
}
