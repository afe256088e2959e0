package wiring

import (
	"context"
	"iter"

	"github.com/headwater-log/headwater/provider"
)

// DirWreck is a store's directory that is read as far as it can be, whatever is missing or damaged in it.
// It changes nothing there, and works on a read-only mount. Damage is not an error: a read
// fails only if visit does, if ctx ends, or if the system refuses it.
type DirWreck interface {
	// ReadTables calls visit with each record that can still be read from meta/, as they all were at one sequence.
	ReadTables(ctx context.Context, visit func(sequence uint64, record provider.KV) error) (*Tables, error)
	// ReadLogs calls visit with each record of each log, in no order. It follows ReadTables.
	ReadLogs(ctx context.Context, visit func(*LogRecord) error) (Logs, error)
	// Set returns the objects and the ledgers, which refuse every write. It has no Meta.
	Set() provider.Set
	// Close releases the directory. Call it once, after all reading.
	Close()
}

// Tables is a reading of the whole catalog at one sequence: a directory's tables, or the replica of a bucket's log.
type Tables struct {
	// Sequence is that of the last write which they hold, or 0 if that is not known.
	Sequence uint64
	// Err is why some or all of the records could not be read, or nil.
	Err error
	// Covers reports whether a key would have been read, if the metadata had it at Sequence.
	Covers func(key string) bool
	// InBadBlock reports whether a key lies in a part of the tables that was tried, and could not be read. It may be nil.
	InBadBlock func(key string) bool
}

// LogRecord is what [DirWreck.ReadLogs] has found at one place in a log.
type LogRecord struct {
	// Sequence is that of a write which has committed, and Changes are what it did. A nil value is a deletion.
	// Ranges that were swept are left out. The values last only for the call.
	Sequence uint64
	Changes  []provider.KV

	// If Sequence is 0, the record cannot be read, and may never have committed. Remains then begins
	// with its frame, which lies at Pos in Ledger. It may go on past the frame's end, and lasts only for the call.
	Ledger  provider.LedgerID
	Pos     int64
	Remains []byte
}

// Logs says what [DirWreck.ReadLogs] has read.
type Logs struct {
	// Sequence is that of the last write which was found, in the logs or the tables.
	Sequence uint64
	// Err is nil if the logs had every write after those in the tables. Otherwise it says what is missing.
	Err error
}

// LogWreck is a bucket's log that has been read as far as it can be, whatever is missing or damaged in it.
type LogWreck struct {
	// Sequence is the write as of which Records yields the catalog. It is 0 if the catalog cannot be read.
	// Last is the last write that was found.
	Sequence, Last uint64
	// Lacked is the last write that is known to have been made, and that neither Records nor Changes has. It is 0 if there is none.
	Lacked uint64
	// Err is nil if Records has every write. Otherwise it says what is wrong.
	Err error

	Records iter.Seq[provider.KV]
	// Changes yields those of the other writes that could be read, each with its number, in no order. A nil value is a deletion. Sweeps are left out.
	Changes iter.Seq2[uint64, provider.KV]
	// Frames are those of the other writes. Any may be one that never committed.
	Frames []Frame
	// ReadLedger is [provider.Ledgers.Read] for all the frames that were found.
	ReadLedger func(ctx context.Context, id provider.LedgerID, pos int64, p []byte) error
}

// Frame is a place in a ledger.
type Frame struct {
	Ledger    provider.LedgerID
	Pos, Size int64
}
