// Package stream holds the value types that hosts and Headwater's engines exchange.
//
// A stream is a named, append-only sequence of entries. Each entry takes one or
// more offsets, offsets start at 0 and never change, and every range is half-open.
package stream

import (
	"fmt"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/headwater-log/headwater/outcome"
)

// Limits that are part of the stored format. Those that a host can choose are options.
const (
	MaxNameBytes    = 512           // a stream, hold or codec name
	MaxStateBytes   = 4 << 10       // the caller state of a batch
	MaxBatchEntries = 1 << 20       // entries in one batch
	MaxHeaders      = 1 << 16       // headers on one entry
	MaxSpan         = math.MaxInt32 // offsets taken by one entry
)

// ID identifies a stream for good: a name that is deleted and created again gets a new one.
type ID uint64

func (id ID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// MarshalText returns what String does. As a JSON number an ID would lose digits in most readers.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText parses what MarshalText returned.
func (id *ID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	if err != nil || len(text) != 16 {
		return outcome.New(outcome.Invalid, "%.40q is not a stream's ID", text)
	}
	*id = ID(n)
	return nil
}

// Offset is a position in a stream.
type Offset int64

// Oldest, as the start of a read, stands for the first offset that is not trimmed.
const Oldest Offset = math.MinInt64

// Range is the offsets from Start up to, and not including, End.
type Range struct {
	Start, End Offset
}

// Contains reports whether o is in r.
func (r Range) Contains(o Offset) bool { return r.Start <= o && o < r.End }

// Covers reports whether all of other is in r.
func (r Range) Covers(other Range) bool { return r.Start <= other.Start && other.End <= r.End }

func (r Range) String() string { return fmt.Sprintf("[%d, %d)", r.Start, r.End) }

// Entry is one item of a stream. Nil and empty stay distinct in keys and values.
// An entry that was read stays valid, unless the read asked to reuse memory. It must not
// be modified: readers share its bytes.
type Entry struct {
	// Offset is set by reads and ignored by appends.
	Offset Offset
	// Span is the number of offsets that the entry takes. Zero means 1.
	Span int64
	// Time is kept to the nanosecond and read back in UTC. Zero means the time of the append.
	Time    time.Time
	Key     []byte
	Value   []byte
	Headers []Header
}

// Header is a named value on an entry. Names may repeat, and order is kept.
type Header struct {
	Name  string
	Value []byte
}

// End returns the offset after the entry.
func (e *Entry) End() Offset { return e.Offset + Offset(max(e.Span, 1)) }

// Size is what the entry counts towards byte limits and retention: the bytes of
// its key, value and headers.
func (e *Entry) Size() int64 {
	n := len(e.Key) + len(e.Value)
	for _, h := range e.Headers {
		n += len(h.Name) + len(h.Value)
	}
	return int64(n)
}

// CheckName refuses a name that is empty, over [MaxNameBytes], or not UTF-8.
// Anything else is fine, because a name never becomes a path or an object key.
func CheckName(name string) error {
	switch {
	case name == "":
		return outcome.New(outcome.Invalid, "the name is empty")
	case len(name) > MaxNameBytes:
		return outcome.Exceeds("the name's length in bytes", int64(len(name)), MaxNameBytes)
	case !utf8.ValidString(name):
		return outcome.New(outcome.Invalid, "the name %q is not UTF-8", name)
	}
	return nil
}
