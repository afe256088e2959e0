package partition

import (
	"context"
	"errors"
	"slices"
	"sort"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/internal/foreign"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// maxMarkers is how many a look ahead keeps before it forgets those that the reader has passed.
const maxMarkers = 1 << 16

// verdicts finds out, with no leader, whether transactions have committed. A batch's transaction is
// ended by its producer's next transaction marker, so it reads ahead for that.
//
// It reads the committed view. Compaction drops markers, and in the compacted view a later
// transaction's could pass for the one that is wanted.
type verdicts struct {
	s       *headwater.Stream
	foreign *foreign.Entries

	// looking guards the rest, and is held across reads.
	looking *semaphore.Weighted
	// markers has, by producer, all count markers in scanned. lost is the ranges there that have been declared lost.
	scanned stream.Range
	markers map[int64][]verdict
	count   int
	lost    []stream.Range
}

type verdict struct {
	offset stream.Offset
	commit bool
}

func newVerdicts(s *headwater.Stream, known *foreign.Entries) *verdicts {
	return &verdicts{s: s, foreign: known, looking: semaphore.NewWeighted(1), markers: map[int64][]verdict{}}
}

// of reports whether a batch's transaction has committed. It is class EndOfStream while that is
// open, and class Conflict if compaction or retention has passed the batch.
func (v *verdicts) of(ctx context.Context, b batch) (committed bool, _ error) {
	if err := acquire(ctx, v.looking); err != nil {
		return false, err
	}
	defer v.looking.Release(1)
	producer, offset := b.int64(atProducer), b.int64(atOffset)
	after := stream.Offset(offset + b.span())
	v.moveTo(after)
	for {
		markers := v.markers[producer]
		i := sort.Search(len(markers), func(i int) bool { return markers[i].offset >= after })
		searched := stream.Range{Start: after, End: v.scanned.End}
		if i < len(markers) {
			searched.End = markers[i].offset
		}
		if lostUntil := v.lostUntil(searched); lostUntil > 0 {
			// Without a later marker there is none to be misled by, and the transaction counts as open.
			committed, ended, err := v.recorded(ctx, b, lostUntil)
			if ended || (err != nil && (i < len(markers) || !errors.Is(err, errUnrecorded))) {
				return committed, err
			}
		}
		if i < len(markers) {
			return markers[i].commit, nil
		}
		if err := v.readOn(ctx); err != nil {
			return false, err
		}
	}
}

// lostUntil returns the end of the last lost range within some offsets, or 0.
func (v *verdicts) lostUntil(searched stream.Range) stream.Offset {
	for _, lost := range slices.Backward(v.lost) {
		if searched.Covers(lost) {
			return lost.End
		}
	}
	return 0
}

var errUnrecorded = outcome.New(outcome.Unavailable, "a transaction's marker may have been lost, and no server has stored a producer snapshot since")

// recorded asks the leader's snapshot about a batch whose marker may have been lost, below an offset.
// If it has not ended and there is no error, the leader knows of no marker there.
func (v *verdicts) recorded(ctx context.Context, b batch, lostUntil stream.Offset) (committed, ended bool, _ error) {
	known, err := openCodec(ctx, v.s)
	if class := outcome.ClassOf(err); class == outcome.NotFound || class == outcome.Damaged {
		return false, false, errUnrecorded
	}
	if err != nil {
		return false, false, err
	}
	// A snapshot forgets the aborts below the trim, so that is read after it.
	status, err := v.s.Status(ctx)
	if err != nil {
		return false, false, err
	}
	producer, offset := b.int64(atProducer), b.int64(atOffset)
	switch first, open := known.open[producer]; {
	case int64(status.Trim) > offset+b.span():
		return false, false, outcome.New(outcome.Conflict, "compaction or retention overtook the read")
	case offset < known.end && (!open || first > offset):
		return !known.isAborted(producer, offset), true, nil
	case known.end < int64(lostUntil):
		return false, false, errUnrecorded
	}
	return false, false, nil
}

// moveTo has scanned reach an offset, from at or before it.
func (v *verdicts) moveTo(at stream.Offset) {
	switch {
	case at < v.scanned.Start || at > v.scanned.End:
		clear(v.markers)
		v.scanned, v.count, v.lost = stream.Range{Start: at, End: at}, 0, nil
	case v.count > maxMarkers:
		for producer, markers := range v.markers {
			v.markers[producer] = slices.DeleteFunc(markers, func(m verdict) bool { return m.offset < at })
			if len(v.markers[producer]) == 0 {
				delete(v.markers, producer)
			}
		}
		v.scanned.Start, v.count = at, 0
	}
}

// readOn extends scanned by one read.
func (v *verdicts) readOn(ctx context.Context) error {
	buffer, _ := readBuffers.Get().(*stream.Buffer)
	defer func() {
		if cap(buffer.Bytes) <= maxPooledBytes {
			readBuffers.Put(buffer)
		}
	}()
	res, err := v.s.Read(ctx, stream.ReadRequest{From: v.scanned.End, Buffer: buffer})
	if outcome.ClassOf(err) == outcome.Trimmed {
		return outcome.Wrap(outcome.Conflict, err, "compaction or retention overtook the read")
	}
	if err != nil {
		return err
	}
	first := res.Next
	if len(res.Entries) > 0 {
		first = res.Entries[0].Offset
	}
	if first > v.scanned.End {
		v.lost = append(v.lost, stream.Range{Start: v.scanned.End, End: first})
	}
	for i := range res.Entries {
		e := &res.Entries[i]
		b, err := ownBatch(ctx, e, v.foreign)
		if err != nil {
			return err
		}
		if b != nil && b.is(controlBit) {
			v.markers[b.int64(atProducer)] = append(v.markers[b.int64(atProducer)], verdict{e.Offset, b[atVerdict] != 0})
			v.count++
		}
		v.scanned.End = e.End()
	}
	v.scanned.End = res.Next
	return nil
}
