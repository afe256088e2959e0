package partition

import (
	"bytes"
	"context"
	"encoding/binary"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/internal/foreign"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// decodedAtOnce bounds the records of one call of Decode. An empty record takes far more memory than bytes.
const decodedAtOnce = 1 << 14

// RecordsOptions says how to read a partition's records. The zero value reads as a read_committed consumer does.
type RecordsOptions struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Uncommitted gives the records of open and aborted transactions too.
	Uncommitted bool
}

// Records returns a handle on a partition's stream that reads its records as entries. See [headwater.Stream.Decoded].
// It needs no leader, disturbs none, and writes nothing. Reads stop at the first batch of a transaction that is still open.
func Records(s *headwater.Stream, opts RecordsOptions) *headwater.Stream {
	if s.IsDecoded() {
		return s
	}
	d := &decoder{s: s, foreign: foreignIn(s)}
	if !opts.Uncommitted {
		d.verdicts = newVerdicts(s, d.foreign)
	}
	return s.Decoded(d)
}

type decoder struct {
	s       *headwater.Stream
	foreign *foreign.Entries
	// verdicts is nil if transactions do not matter.
	verdicts *verdicts
}

func (d *decoder) Decode(ctx context.Context, e headwater.Encoded, records []stream.Entry) ([]stream.Entry, stream.Offset, error) {
	if !isBatch(&e.Entry) {
		return records, e.End(), d.stepOver(ctx, e.Entry)
	}
	b := batch(e.Value)
	if b.is(controlBit) {
		return records, e.End(), nil
	}
	// Compaction keeps only batches that have committed.
	if b.is(transactionalBit) && !e.Compacted && d.verdicts != nil {
		if committed, err := d.verdicts.of(ctx, b); !committed {
			return records, e.End(), err
		}
	}
	plain, err := b.plain()
	if err == nil {
		records, e.From, err = appendRecords(records, &e, plain)
	}
	if err != nil && outcome.ClassOf(err) != outcome.TooLarge {
		err = outcome.New(outcome.Damaged, "the batch at offset %d cannot be read: %v", e.Offset, err)
	}
	return records, e.From, err
}

func (d *decoder) stepOver(ctx context.Context, e stream.Entry) error {
	err := d.foreign.Confirm(ctx, &e)
	if err == nil {
		d.s.Store().Recorder().Note(diagnosis.Finding{Bottleneck: diagnosis.ForeignEntry, Stream: d.s.Name(), Operation: "read"},
			outcome.New(outcome.Invalid, "the entry at offset %d is not a record batch, and was stepped over", e.Offset))
	}
	return err
}

// plain returns a batch's records, decompressed, in memory that the caller may keep.
func (b batch) plain() ([]byte, error) {
	if !b.is(codecBits) {
		return b[body:], nil
	}
	inflating <- struct{}{}
	defer func() { <-inflating }()
	plain, release, err := decompress(b.int16(atAttributes)&codecBits, b[body:])
	defer release()
	return bytes.Clone(plain), err
}

// appendRecords appends those of a batch that are wanted, which point into plain. It returns where to go on.
func appendRecords(records []stream.Entry, e *headwater.Encoded, plain []byte) (_ []stream.Entry, next stream.Offset, _ error) {
	b, all := batch(e.Value), fields{rest: plain}
	firstTime, appendTime := b.int64(atFirstTime), b.is(appendTimeBit)
	var r record
	var headers int64
	// Most records have the time of the one before.
	millis, at := int64(-1), e.Time
	for limit, lastDelta := len(records)+decodedAtOnce, int64(-1); len(all.rest) > 0; lastDelta = r.delta {
		if !all.record(&r, firstTime) || r.delta <= lastDelta || e.Offset+stream.Offset(r.delta) >= e.End() {
			return records, 0, errMalformed
		}
		offset := e.Offset + stream.Offset(r.delta)
		if offset < e.From {
			continue
		}
		if len(records) == limit || headers > MaxUnpackedHeaders {
			return records, offset, nil
		}
		if appendTime {
			r.time = b.int64(atMaxTime)
		}
		if r.time != millis {
			millis, at = r.time, timeOr(r.time, e.Time)
		}
		records = append(records, stream.Entry{Offset: offset, Span: 1, Time: at, Key: r.key, Value: r.value})
		if len(r.headers) > 1 {
			list, err := decodeHeaders(r.headers)
			if err != nil {
				return records, 0, err
			}
			records[len(records)-1].Headers = list
			headers += int64(len(list))
		}
	}
	return records, e.End(), nil
}

// decodeHeaders decodes those of a record that has been found well formed.
func decodeHeaders(encoded []byte) ([]stream.Header, error) {
	f := fields{rest: encoded}
	count := f.varint(binary.MaxVarintLen32)
	if count > MaxUnpackedHeaders {
		return nil, outcome.Exceeds("a record's number of headers", count, MaxUnpackedHeaders)
	}
	headers := make([]stream.Header, count)
	for i := range headers {
		headers[i].Name = string(f.bytes())
		headers[i].Value = f.bytes()
	}
	return headers, nil
}
