package format

import (
	"io"

	"github.com/headwater-log/headwater/stream"
)

// Encoding is a function of the entries alone. So entries from anywhere can be checked against
// the checksums that the catalog has of stored bytes, even when those bytes are gone.

// Matches reports whether some entries are exactly those that a block of the committed view was made of.
func (b Block) Matches(entries []stream.Entry) bool {
	if !tile(entries, b.Range) {
		return false
	}
	var builder blockBuilder
	for i := range entries {
		builder.add(&entries[i], 0, entries[i].Time.UnixNano())
	}
	stored := builder.data
	if b.Plain != 0 {
		w := NewWriter(io.Discard, 0)
		if w.err != nil || int64(len(stored)) != b.Plain {
			return false
		}
		stored = w.zstd.EncodeAll(stored, nil)
	}
	return int64(len(stored)) == b.Size && Checksum(stored) == b.Sum
}

// MatchesTable reports whether some entries are exactly those of a generation of the committed
// view whose table is stored apart. The table's checksum covers those of all the blocks.
func (x *Extent) MatchesTable(entries []stream.Entry) bool {
	// Nothing records which kind of writer made a generation.
	return tile(entries, x.Range) && (x.rebuilds(entries, false, false) || x.rebuilds(entries, true, false) || x.rebuilds(entries, true, true))
}

func (x *Extent) rebuilds(entries []stream.Entry, fine, keyed bool) bool {
	w := NewWriter(io.Discard, 0)
	w.Fine, w.Keyed = fine, keyed
	w.Begin(0, stream.Committed, x.Start)
	for i := range entries {
		if err := w.Add(&entries[i]); err != nil {
			return false
		}
	}
	s, err := w.End(x.End, 0, 0)
	return err == nil && s.Payload == x.Payload && s.Size == x.Size && s.TableSize == x.TableSize && s.TableSum == x.TableSum
}

// tile reports whether entries take up a range, in order and with no gap.
func tile(entries []stream.Entry, r stream.Range) bool {
	at := r.Start
	for i := range entries {
		if entries[i].Offset != at {
			return false
		}
		at = entries[i].End()
	}
	return at == r.End
}
