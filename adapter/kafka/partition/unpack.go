package partition

import (
	"bytes"
	"encoding/binary"
	"strconv"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// These limit what [Unpack] returns for one batch. An empty record or header takes far more memory than bytes.
const (
	MaxUnpackedRecords = 1 << 18
	MaxUnpackedHeaders = 1 << 20
)

// Unpack returns the records in an entry that was read from a partition's stream, which is one whose name [ParseID] accepts.
// Each has its own offset, time, key, value and headers, and a span of 1. A record that has no time takes the entry's.
// The records of open and aborted transactions are returned like any others.
//
// A transaction marker is returned as one record with no key, and the value "commit" or "abort".
// Its header "headwater.marker" says the same, and "headwater.producer" has the ID of the producer whose transaction it ends.
//
// The error is class TooLarge for a batch over [MaxDecompressedBytes], [MaxUnpackedRecords] or [MaxUnpackedHeaders],
// and class Damaged for an entry that is not a well-formed batch.
func Unpack(entry stream.Entry) ([]stream.Entry, error) {
	b, err := storedBatch(entry.Value, int64(entry.Offset))
	if err != nil {
		return nil, err
	}
	if b.is(controlBit) {
		return []stream.Entry{unpackMarker(entry, b)}, nil
	}
	count := int64(b.int32(atCount))
	if count > MaxUnpackedRecords {
		return nil, outcome.Exceeds("the batch's number of records", count, MaxUnpackedRecords)
	}
	records, err := unpackRecords(entry, b)
	if err != nil && outcome.ClassOf(err) != outcome.TooLarge {
		return nil, outcome.New(outcome.Damaged, "the batch at offset %d cannot be read: %v", entry.Offset, err)
	}
	return records, err
}

func unpackMarker(entry stream.Entry, b batch) stream.Entry {
	verdict := "abort"
	if b[atVerdict] == 1 {
		verdict = "commit"
	}
	return stream.Entry{
		Offset: entry.Offset, Span: 1, Time: timeOr(b.int64(atMaxTime), entry.Time), Value: []byte(verdict),
		Headers: []stream.Header{
			{Name: "headwater.marker", Value: []byte(verdict)},
			{Name: "headwater.producer", Value: strconv.AppendInt(nil, b.int64(atProducer), 10)},
		},
	}
}

// unpackRecords copies what it returns, because a record's bytes last only until the next is yielded.
func unpackRecords(entry stream.Entry, b batch) (records []stream.Entry, err error) {
	var allHeaders int64
	lastDelta := int64(-1)
	for r, err := range b.records() {
		if err != nil {
			return nil, err
		}
		// The count is what was held to the limit, so the records must not run past it.
		if len(records) >= int(b.int32(atCount)) || r.delta <= lastDelta || r.delta >= b.span() {
			return nil, errMalformed
		}
		lastDelta = r.delta
		encoded := fields{rest: bytes.Clone(r.headers)}
		headers := encoded.varint(binary.MaxVarintLen32)
		allHeaders += headers
		if allHeaders > MaxUnpackedHeaders {
			return nil, outcome.New(outcome.TooLarge, "the batch's records have over %d headers", MaxUnpackedHeaders)
		}
		record := stream.Entry{
			Offset: entry.Offset + stream.Offset(r.delta), Span: 1, Time: timeOr(r.time, entry.Time),
			Key: bytes.Clone(r.key), Value: bytes.Clone(r.value),
		}
		for range headers {
			name := string(encoded.bytes())
			record.Headers = append(record.Headers, stream.Header{Name: name, Value: encoded.bytes()})
		}
		records = append(records, record)
	}
	return records, nil
}

// timeOr returns a time in Unix milliseconds as an entry has it, or the fallback if it is unset.
func timeOr(millis int64, fallback time.Time) time.Time {
	if millis < 0 {
		return fallback
	}
	return timeOf(millis).UTC()
}
