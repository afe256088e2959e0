package partition

import (
	"bytes"
	"context"
	"slices"
	"sort"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/internal/foreign"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const codecName = "kafka"

// RegisterCodec lets a store compact partitions. Call it in each process that materializes.
func RegisterCodec(store *headwater.Store) {
	store.RegisterCodec(codecName, func(ctx context.Context, s *headwater.Stream) (materialize.Codec, error) {
		return openCodec(ctx, s)
	})
}

// openCodec returns the codec for one compaction, from the stored producer snapshot.
func openCodec(ctx context.Context, s *headwater.Stream) (codec, error) {
	place, err := s.Bookmarks().Load(ctx, snapshotBookmark)
	if err != nil {
		return codec{}, err
	}
	state, err := decodeState(place)
	if err != nil {
		return codec{}, err
	}
	c := codec{stable: state.stable(), end: state.end, open: state.open, aborted: map[int64][]abort{}, foreign: foreignIn(s)}
	for _, a := range state.aborted {
		c.aborted[a.Producer] = append(c.aborted[a.Producer], a)
	}
	return c, c.foreign.Load(ctx)
}

// codec knows from a producer snapshot the outcome of every transaction below stable. It drops
// aborted batches, so that they replace nothing, and transaction markers, which then have nothing to say.
//
// A tombstone that is the partition's last record stays, as it does in Kafka. Otherwise a fetch would
// put a transaction marker in its place, and a topic without transactions may have clients that do not know those.
type codec struct {
	stable, end int64
	open        map[int64]int64   // as in state
	aborted     map[int64][]abort // by producer
	foreign     *foreign.Entries
}

func (c codec) Records(e stream.Entry) (records []materialize.Record, err error) {
	offset := int64(e.Offset)
	if !isBatch(&e) && c.foreign.Knows(&e) { // it is kept, as an entry with no key is
		return []materialize.Record{{Offset: e.Offset}}, nil
	}
	b, err := storedBatch(e.Value, offset)
	if err != nil {
		return nil, err
	}
	if offset >= c.stable {
		return nil, outcome.New(outcome.Invalid, "the producer snapshot is stable only below %d", c.stable)
	}
	if b.is(controlBit) || c.isAborted(b.int64(atProducer), offset) {
		return []materialize.Record{{Offset: e.Offset, Void: true}}, nil
	}
	for r, err := range b.records() {
		if err != nil {
			return nil, err
		}
		last := offset+r.delta == c.end-1
		records = append(records, materialize.Record{Offset: e.Offset + stream.Offset(r.delta), Key: bytes.Clone(r.key), Tombstone: r.value == nil && !last})
	}
	return records, nil
}

// isAborted reports whether a producer's batch at some offset is part of an aborted transaction.
func (c codec) isAborted(producer, offset int64) bool {
	aborts := c.aborted[producer]
	i := sort.Search(len(aborts), func(i int) bool { return aborts[i].marker > offset })
	return i < len(aborts) && aborts[i].First <= offset
}

// Keep leaves the header's offsets and sequence as they were, as Kafka does.
func (codec) Keep(e stream.Entry, indexes []int) (_ stream.Entry, err error) {
	b := batch(e.Value)
	var kept []byte
	maxTime := int64(-1)
	i := 0
	for r, err := range b.records() {
		if err != nil {
			return e, err
		}
		if _, found := slices.BinarySearch(indexes, i); found {
			kept = append(kept, r.raw...)
			maxTime = max(maxTime, r.time)
		}
		i++
	}
	rest := slices.Clone(b[:body])
	rest.set32(atCount, int32(len(indexes)))
	rest.set64(atMaxTime, maxTime)
	rest.set16(atAttributes, b.int16(atAttributes)&^codecBits)
	// The records that are kept are compressed again only if the batch would otherwise grow.
	if body+len(kept) <= len(b) {
		rest = append(rest, kept...)
	} else {
		rest.set16(atAttributes, rest.int16(atAttributes)|gzipCodec)
		rest, err = deflate(rest, kept)
	}
	e.Value = rest.seal()
	return e, err
}
