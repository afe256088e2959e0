package consume

import (
	"encoding/binary"
	"maps"
	"slices"
	"sort"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// acks is what has been acknowledged. It only grows.
type acks struct {
	// Every offset below floor is. raiseFloor makes it the first that is not.
	floor stream.Offset
	// above has whole offsets from floor on, and parts those that are partly acknowledged.
	above *roaring64.Bitmap
	parts map[stream.Offset]*partial
	// notes are a consumer's, on offsets that are not acknowledged. It is nil until there is one.
	notes map[stream.Offset]note
}

type partial struct {
	count uint32
	done  *roaring.Bitmap
}

func newAcks(floor stream.Offset) *acks {
	return &acks{floor: floor, above: roaring64.New(), parts: map[stream.Offset]*partial{}}
}

func (a *acks) clone() *acks {
	clone := &acks{a.floor, a.above.Clone(), map[stream.Offset]*partial{}, maps.Clone(a.notes)}
	for offset, p := range a.parts {
		clone.parts[offset] = &partial{p.count, p.done.Clone()}
	}
	return clone
}

func (a *acks) note(offset stream.Offset, n note) {
	if a.notes == nil {
		a.notes = map[stream.Offset]note{}
	}
	a.notes[offset] = n
}

func (a *acks) add(r stream.Range) {
	switch {
	case r.End <= a.floor:
	case r.Start <= a.floor:
		if !a.above.IsEmpty() {
			a.above.RemoveRange(uint64(a.floor), uint64(r.End))
		}
		a.floor = r.End
	case r.End == r.Start+1:
		a.above.Add(uint64(r.Start))
	default:
		a.above.AddRange(uint64(r.Start), uint64(r.End))
	}
}

// addParts reports false if the offset is known to have another number of parts.
func (a *acks) addParts(offset stream.Offset, count uint32, parts []uint32) bool {
	if a.has(offset) {
		return true
	}
	p := a.parts[offset]
	if p == nil {
		p = &partial{count, roaring.New()}
		a.parts[offset] = p
	} else if p.count != count {
		return false
	}
	p.done.AddMany(parts)
	if p.done.GetCardinality() == uint64(count) {
		a.add(stream.Range{Start: offset, End: offset + 1})
	}
	return true
}

func (a *acks) has(offset stream.Offset) bool {
	return offset < a.floor || a.above.Contains(uint64(offset))
}

// covers reports whether all of a range is acknowledged.
func (a *acks) covers(r stream.Range) bool {
	return a.has(r.Start) && (r.End == r.Start+1 || a.pending(r.Start) >= r.End)
}

// overlaps reports whether any of a range is acknowledged.
func (a *acks) overlaps(r stream.Range) bool {
	if r.End <= r.Start || a.has(r.Start) {
		return r.Start < r.End
	}
	return r.End > r.Start+1 && a.above.Rank(uint64(r.End-1)) > a.above.Rank(uint64(r.Start))
}

// appendPending adds the parts of a range that are not acknowledged to a list, and joins the first to the list's last if they meet.
func (a *acks) appendPending(list []stream.Range, r stream.Range) []stream.Range {
	for r.Start = a.pending(r.Start); r.Start < r.End; r.Start = a.pending(r.Start) {
		end := r.End
		if a.overlaps(r) {
			next, _ := a.above.Select(a.above.Rank(uint64(r.Start))) // there is one in the range
			end = stream.Offset(next)
		}
		if n := len(list) - 1; n >= 0 && list[n].End == r.Start {
			list[n].End = end
		} else {
			list = append(list, stream.Range{Start: r.Start, End: end})
		}
		r.Start = end
	}
	return list
}

// pending returns the first offset from one on that is not acknowledged.
func (a *acks) pending(from stream.Offset) stream.Offset {
	from = max(from, a.floor)
	if !a.has(from) {
		return from
	}
	if !a.has(from + 1) {
		return from + 1
	}
	// Within a run, members rise as their ranks do.
	rank := a.above.Rank(uint64(from)) - 1
	return from + stream.Offset(sort.Search(int(a.above.GetCardinality()-rank), func(i int) bool {
		member, _ := a.above.Select(rank + uint64(i)) // the rank is in range
		return member != uint64(from)+uint64(i)
	}))
}

func (a *acks) raiseFloor() {
	a.add(stream.Range{End: a.pending(a.floor)})
	maps.DeleteFunc(a.parts, func(offset stream.Offset, _ *partial) bool { return a.has(offset) })
	maps.DeleteFunc(a.notes, func(offset stream.Offset, _ note) bool { return a.has(offset) })
}

// summary is the figures of a state whose floor has been raised.
type summary struct {
	watermark stream.Offset
	// ahead counts the acknowledged offsets above it, and holes the others below the last of those.
	ahead, holes int64
}

func (a *acks) summary() summary {
	s := summary{watermark: a.floor, ahead: int64(a.above.GetCardinality())}
	if s.ahead > 0 {
		s.holes = int64(a.above.Maximum()) + 1 - int64(a.floor) - s.ahead
	}
	return s
}

// end returns the offset after the last that is acknowledged, in whole or in part.
func (a *acks) end() stream.Offset {
	end := a.floor
	if !a.above.IsEmpty() {
		end = stream.Offset(a.above.Maximum() + 1)
	}
	for offset := range a.parts {
		end = max(end, offset+1)
	}
	return end
}

// storedAcks is a bookmark's state. Its offsets are absolute, and it repeats the
// watermark that it was taken with. A cursor with nothing above its watermark has no state.
type storedAcks struct {
	Watermark stream.Offset
	Above     []byte
	Parts     []storedPartial
	// HasNotes makes it version 2, which ends with Notes.
	HasNotes bool
	Notes    []storedNote
}

type storedNote struct {
	Offset stream.Offset
	note
}

type storedPartial struct {
	Offset stream.Offset
	Count  uint32
	Done   []byte
}

const acksKind = 'A'

func (*storedAcks) Kind() byte { return acksKind }

// HasVersion2 implements [format.Revised].
func (*storedAcks) HasVersion2() {}

func (s *storedAcks) Fields(c *format.Codec) {
	format.Version2(c, &s.HasNotes)
	format.Uint(c, &s.Watermark)
	format.Bytes(c, &s.Above)
	format.List(c, &s.Parts, func(p *storedPartial, c *format.Codec) {
		format.Uint(c, &p.Offset)
		format.Uint(c, &p.Count)
		format.Bytes(c, &p.Done)
	})
	if s.HasNotes {
		format.List(c, &s.Notes, func(n *storedNote, c *format.Codec) {
			format.Uint(c, &n.Offset)
			format.Uint(c, &n.due)
			format.Uint(c, &n.attempts)
			format.Uint(c, &n.stage)
		})
	}
}

// place raises the floor, and returns the watermark and the ranges together, as they are stored.
func (a *acks) place() coord.Place {
	a.raiseFloor()
	if a.above.IsEmpty() && len(a.parts) == 0 && len(a.notes) == 0 {
		return coord.Place{Offset: a.floor}
	}
	s := storedAcks{Watermark: a.floor, HasNotes: len(a.notes) > 0}
	for _, offset := range slices.Sorted(maps.Keys(a.notes)) {
		s.Notes = append(s.Notes, storedNote{offset, a.notes[offset]})
	}
	a.above.RunOptimize()
	s.Above, _ = a.above.ToBytes() // writing to memory does not fail
	for _, offset := range slices.Sorted(maps.Keys(a.parts)) {
		p := a.parts[offset]
		p.done.RunOptimize()
		done, _ := p.done.ToBytes()
		s.Parts = append(s.Parts, storedPartial{offset, p.count, done})
	}
	return coord.Place{Offset: a.floor, State: format.Encode(&s)}
}

// maxValidated bounds the library's own check, which is quadratic in a container's runs. Larger bitmaps rest on their checksum.
const maxValidated = 64 << 10

func decodeAcks(place coord.Place) (*acks, error) {
	a, s := newAcks(place.Offset), storedAcks{}
	if len(place.State) == 0 {
		return a, nil
	}
	if err := format.Decode(place.State, &s); err != nil {
		return nil, err
	}
	// The library allocates for a bitmap's leading count before it reads what is counted.
	sound := s.Watermark == a.floor && len(s.Above) >= 8 && binary.LittleEndian.Uint64(s.Above) < uint64(len(s.Above)) &&
		a.above.UnmarshalBinary(s.Above) == nil && (len(s.Above) > maxValidated || a.above.Validate() == nil) &&
		(a.above.IsEmpty() || (a.above.Minimum() > uint64(a.floor) && stream.Offset(a.above.Maximum()+1) > 0))
	for _, p := range s.Parts {
		done := roaring.New()
		sound = sound && done.UnmarshalBinary(p.Done) == nil && done.Validate() == nil && (done.IsEmpty() || done.Maximum() < p.Count)
		a.parts[p.Offset] = &partial{p.Count, done}
	}
	for _, n := range s.Notes {
		sound = sound && n.stage <= runningAlone
		a.note(n.Offset, n.note)
	}
	if !sound {
		return nil, outcome.New(outcome.Damaged, "the acknowledged ranges are malformed, or not those of watermark %d", a.floor)
	}
	return a, nil
}
