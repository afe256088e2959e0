package partition

import (
	"context"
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
		if slices.ContainsFunc(v.lost, searched.Covers) { // the marker may have been lost, and the leader's snapshot may know it
			if known, err := openCodec(ctx, v.s); err == nil && offset < known.stable {
				return !known.isAborted(producer, offset), nil
			} else if outcome.ClassOf(err).Transient() {
				return false, err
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
