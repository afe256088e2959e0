package salvage

import (
	"slices"
	"time"

	"github.com/headwater-log/headwater/stream"
)

// Report says what a salvage has brought back, and what it has not.
type Report struct {
	// Current says that the catalog was read as it last stood. Nothing that was deleted or trimmed has then come back,
	// and every acknowledged entry is accounted for.
	Current bool
	// Otherwise the catalog is known in full only up to AsOf, which is zero if there was no snapshot of it.
	// Streams and entries that were deleted or trimmed after that may have come back, and later appends may have left no trace.
	AsOf time.Time
	// Closed says that the store was being closed at AsOf, and that there is no sign of a later change.
	Closed bool

	// Streams is every stream of the new store, in the order of their names.
	Streams []Stream
	// Deleted counts the streams that have left bytes or records behind, and were left out because they had been deleted.
	Deleted int64
	// LostRecords names the host's records, the holds and bookmarks, and the streams' last states and settings, that are damaged, missing, or had a blob which is gone.
	LostRecords []string
	// Notes is for people. It says what was found missing or damaged in the source.
	Notes []string
}

// Whole reports whether the catalog is Current or Closed, and nothing is lost, unproved or without its name.
func (r *Report) Whole() bool {
	return (r.Current || r.Closed) && len(r.LostRecords) == 0 && !slices.ContainsFunc(r.Streams, func(s Stream) bool { return !s.Whole() })
}

// Stream says what became of one stream. Entries keep their offsets.
type Stream struct {
	Name string
	ID   stream.ID
	// Unnamed says that its name is lost, so that Name is "salvaged/" and its ID. It may have been deleted.
	Unnamed bool
	// Unconfigured says that its settings and its trim are lost. It has the default ones, and may have entries that were trimmed.
	Unconfigured bool
	// Range is its offsets in the new store.
	Range stream.Range

	// Certain is the entries that are back, and that did commit.
	Certain []stream.Range
	// Lost is the entries that could not be had. The new store has them on record as losses, and readers step over them.
	Lost []Gap
	// Unproved is the entries that are there, but that may have been refused. Without [Options.IncludeUnproved],
	// those within Range are on record as losses too, and the offsets of the others will be given out again.
	Unproved []Gap
	// LostCompacted is where the compacted view may lack a key's last entry, although Lost does not show that.
	LostCompacted []Gap
}

// Whole reports whether nothing of the stream is known to be lost or unproved.
func (s *Stream) Whole() bool {
	return !s.Unnamed && !s.Unconfigured && len(s.Lost)+len(s.Unproved)+len(s.LostCompacted) == 0
}

// Gap is some offsets that are not certain.
type Gap struct {
	Range stream.Range
	// Why is for people, and names the object or ledger if there is one.
	Why string
}

// addGap appends a gap, or extends the last if it has the same cause.
func addGap(gaps []Gap, r stream.Range, why string) []Gap {
	if n := len(gaps) - 1; n >= 0 && gaps[n].Range.End == r.Start && gaps[n].Why == why {
		gaps[n].Range.End = r.End
		return gaps
	}
	return append(gaps, Gap{r, why})
}

// Progress says how far a salvage has come.
type Progress struct {
	// Examined counts the records and containers that have been read.
	Examined int64
	// Streams is 0 until those have all been. Done then rises to it, and Copied counts the bytes of the new store's objects.
	Streams, Done, Copied int64
}
