package stream

import (
	"time"

	"github.com/headwater-log/headwater/outcome"
)

// Config is a stream's settings. The zero value takes the store's default
// profile and keeps everything for ever.
type Config struct {
	Profile    Profile
	Retention  Retention
	Compaction Compaction
	// IndexKeys lets the stream be read by key, and appended to on conditions about keys. It takes effect
	// at once, and the index of what the stream already has is built in the background.
	IndexKeys bool
}

// Retention says how much of a stream to keep. Whichever limit is met first trims
// it, a whole commit or generation at a time, so a little more is always kept. A merged
// generation is trimmed in part once a limit is exceeded by more than a quarter.
type Retention struct {
	// Age trims a prefix once every entry in it has a time older than this. Zero is no limit.
	Age time.Duration
	// Bytes trims a prefix if at least this much is left after it. Zero is no limit.
	Bytes int64
}

// Compaction configures the [Compacted] view.
type Compaction struct {
	Enabled bool
	// TombstoneAge is the least time that a tombstone (a key with a nil value)
	// stays in the view after it was first compacted. Zero means 24 hours.
	TombstoneAge time.Duration
	// UseCeiling keeps compaction below a ceiling that the host sets, at first 0.
	UseCeiling bool
	// Codec names the host's codec for entries that hold many records.
	Codec string
}

// Check refuses settings that make no sense.
func (c Config) Check() error {
	switch {
	case c.Profile > ObjectSync:
		return outcome.New(outcome.Invalid, "there is no profile %d", c.Profile)
	case c.Retention.Age < 0 || c.Retention.Bytes < 0 || c.Compaction.TombstoneAge < 0:
		return outcome.New(outcome.Invalid, "retention and tombstone age must not be negative")
	case c.IndexKeys && c.Compaction.Codec != "":
		return outcome.New(outcome.Invalid, "a stream with a codec cannot index its keys, because they are inside its entries")
	case c.Compaction.Codec != "":
		return CheckName(c.Compaction.Codec)
	}
	return nil
}

// Profile says where a stream's appends go first, and what an append waits for.
type Profile uint8

const (
	// LedgerAsyncObject commits to a ledger and is rewritten into objects later.
	// It is the default where there are ledgers.
	LedgerAsyncObject Profile = iota + 1
	// LedgerSyncObject commits to a ledger, and returns once it is in a verified object too.
	LedgerSyncObject
	// LedgerOnly commits to a ledger, and stays there unless moving to an object gives much space back.
	LedgerOnly
	// ObjectAsync commits to a shared object and is indexed and rewritten later.
	// It is the default where there are no ledgers.
	ObjectAsync
	// ObjectSync is ObjectAsync that returns once the commit is indexed.
	ObjectSync
)

var profileNames = []string{"default", "ledger-async-object", "ledger-sync-object", "ledger-only", "object-async", "object-sync"}

// UsesLedgers reports whether appends go to a ledger first.
func (p Profile) UsesLedgers() bool { return p >= LedgerAsyncObject && p <= LedgerOnly }

// Sync reports whether an append waits for a step after its commit.
func (p Profile) Sync() bool { return p == LedgerSyncObject || p == ObjectSync }

func (p Profile) String() string { return nameOf(profileNames, p) }

// MarshalText returns the profile's name.
func (p Profile) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText parses a profile's name, in any spelling that [outcome.Parse] takes.
func (p *Profile) UnmarshalText(text []byte) error { return parse(profileNames, "profile", text, p) }

// View is a way of reading a stream. Zero means Committed.
type View uint8

const (
	// Committed is every entry, with no gaps.
	Committed View = iota + 1
	// Compacted is the last entry for each key, at its original offset, as far as
	// compaction has come; from there on it is every entry.
	Compacted
)

var viewNames = []string{"default", "committed", "compacted"}

func (v View) String() string { return nameOf(viewNames, v) }

// MarshalText returns the view's name.
func (v View) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText parses a view's name, in any spelling that [outcome.Parse] takes.
func (v *View) UnmarshalText(text []byte) error { return parse(viewNames, "view", text, v) }

func nameOf[T ~uint8](names []string, v T) string {
	if int(v) >= len(names) {
		return "unset"
	}
	return names[v]
}

func parse[T outcome.Enum](names []string, what string, text []byte, v *T) error {
	if outcome.Parse(text, v) != nil {
		return outcome.New(outcome.Invalid, "there is no %s %q: choose one of %q", what, text, names[1:])
	}
	return nil
}

// Status is a stream's state at one moment.
type Status struct {
	ID     ID
	Name   string
	Config Config
	Sealed bool
	// Trim is the first offset that can be read, and End the next to be written.
	Trim, End Offset
	// Bytes is the size of all entries ever committed, trimmed ones included.
	Bytes int64
	// Epoch rises with each change of writer; Term is the highest that a writer has brought.
	Epoch, Term uint64
	// State is the caller state last committed.
	State []byte
	// Materialized is how far the stream has been rewritten into objects, or trimmed.
	// Below Checkpoint it no longer needs its primary WAL.
	Materialized, Checkpoint Offset
	// Compacted is the range that the compacted view has been compacted over.
	Compacted Range
	// Ceiling is the host's limit for compaction.
	Ceiling Offset
	// Indexed is how far the stored key index reaches without a gap. A read by key looks through the entries after that.
	Indexed Offset
}

// Loss is a range whose entries could not be read, and that an operator has declared lost. Reads step over it.
type Loss struct {
	Range    Range
	Declared time.Time
}
