package stream

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/headwater-log/headwater/outcome"
)

// Batch is one append. It commits whole or not at all.
type Batch struct {
	Entries []Entry
	// ExpectedEnd, if set, refuses the batch unless it would start at this offset.
	ExpectedEnd *Offset
	// ExpectedKeys refuses the batch, as class KeyConflict, unless each of them holds where the batch would start.
	// The stream needs [Config.IndexKeys].
	ExpectedKeys []KeyOffset
	// State, if not nil, replaces the stream's caller state in the same commit. A batch that has it needs no entries.
	State []byte
}

// KeyOffset is the condition that a key's latest entry is at an offset.
//
// [NoEntry] holds if the key has no entry, if all its entries are trimmed from both views, or if the latest is a tombstone.
// The offset of that tombstone holds too, until compaction drops it.
type KeyOffset struct {
	Key    []byte
	Offset Offset
}

// NoEntry is the offset of a key that is absent.
const NoEntry Offset = -1

// MaxExpectedKeys is the most conditions on keys that one batch can have.
const MaxExpectedKeys = 1 << 12

// Clone returns a copy of the batch that shares no memory with it.
func (b *Batch) Clone() Batch {
	clone := Batch{Entries: make([]Entry, len(b.Entries)), State: bytes.Clone(b.State)}
	if b.ExpectedEnd != nil {
		clone.ExpectedEnd = new(*b.ExpectedEnd)
	}
	for _, expected := range b.ExpectedKeys {
		clone.ExpectedKeys = append(clone.ExpectedKeys, KeyOffset{bytes.Clone(expected.Key), expected.Offset})
	}
	for i, e := range b.Entries {
		e.Key, e.Value, e.Headers = bytes.Clone(e.Key), bytes.Clone(e.Value), slices.Clone(e.Headers)
		for j := range e.Headers {
			e.Headers[j].Value = bytes.Clone(e.Headers[j].Value)
		}
		clone.Entries[i] = e
	}
	return clone
}

// Result is what an append returns, also beside an error.
type Result struct {
	// Range is set only if the append is known to have committed.
	Range Range
	// Attempt is set whenever the append may have committed.
	Attempt Attempt
}

// MaxJointStreams is the most streams that one joint commit can append to.
const MaxJointStreams = 16

// JointResult is what a joint commit returns, also beside an error.
type JointResult struct {
	// Ranges has one for each batch, in order. It is set only if they are known to have committed.
	Ranges []Range
	// Attempt is set whenever they may have committed.
	Attempt Attempt
}

// Attempt is the offer of a range to one append in one epoch. An epoch never
// offers an offset twice, so any process can settle an attempt from these alone.
//
// That of a joint commit, or of a batch with no entries, is settled in the same way. Its fields name no stream and no offsets.
type Attempt struct {
	Stream ID
	Epoch  uint64
	Range  Range
}

const attemptLayout = "%016x.%d.%d-%d"

// Valid reports whether a could have come from an append.
func (a Attempt) Valid() bool {
	return a.Stream != 0 && a.Epoch != 0 && a.Range.Start >= 0 && a.Range.End > a.Range.Start
}

func (a Attempt) String() string {
	return fmt.Sprintf(attemptLayout, uint64(a.Stream), a.Epoch, a.Range.Start, a.Range.End)
}

// MarshalText returns a form that can be stored, or sent to another process.
func (a Attempt) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText parses what MarshalText returned.
func (a *Attempt) UnmarshalText(text []byte) error {
	var got Attempt
	_, err := fmt.Sscanf(string(text), attemptLayout, &got.Stream, &got.Epoch, &got.Range.Start, &got.Range.End)
	if err != nil || got.String() != string(text) || (!got.Valid() && got != Attempt{}) {
		return outcome.New(outcome.Invalid, "%.80q is not an attempt", text)
	}
	*a = got
	return nil
}

// Commit is the hint that the append engine gives other engines after a commit.
// Hints may be missed: they speed work up, and nothing depends on them.
type Commit struct {
	Stream  ID
	Name    string
	Profile Profile
	Range   Range
	// Bytes is the size of the entries, and Total that of all the stream's up to their end.
	Bytes, Total int64
	// Data is the entries in their stored form, or nil. It is valid during the call only.
	Data []byte
}
