package live

import (
	"encoding/binary"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Entries are sent one after another, in varints and bytes:
//
//	entry:  offset │ span │ seconds │ nanoseconds │ key │ value │ number of headers │ name │ value │ …
//	bytes:  length, or -1 for nil │ that many bytes
//
// This is not the stored form, which has no room for an entry that has no time yet, or one that the store will refuse.

func appendEntry(to []byte, e *stream.Entry) []byte {
	for _, n := range []int64{int64(e.Offset), e.Span, e.Time.Unix(), int64(e.Time.Nanosecond())} {
		to = binary.AppendVarint(to, n)
	}
	to = appendBytes(appendBytes(to, e.Key), e.Value)
	to = binary.AppendVarint(to, int64(len(e.Headers)))
	for _, h := range e.Headers {
		to = appendBytes(appendBytes(to, []byte(h.Name)), h.Value)
	}
	return to
}

func appendBytes(to, b []byte) []byte {
	if b == nil {
		return binary.AppendVarint(to, -1)
	}
	return append(binary.AppendVarint(to, int64(len(b))), b...)
}

// decodeEntries returns entries that point into data. It reuses the memory of room, which may be nil.
func decodeEntries(room []stream.Entry, data []byte) ([]stream.Entry, error) {
	d, entries := decoder{rest: data}, room[:0]
	for len(d.rest) > 0 && len(entries) <= stream.MaxBatchEntries {
		e := stream.Entry{Offset: stream.Offset(d.number()), Span: d.number(), Time: time.Unix(d.number(), d.number()).UTC(), Key: d.bytes(), Value: d.bytes()}
		for n := d.number(); n > 0 && !d.failed; n-- {
			e.Headers = append(e.Headers, stream.Header{Name: string(d.bytes()), Value: d.bytes()})
		}
		entries = append(entries, e)
	}
	if d.failed || len(d.rest) > 0 {
		return nil, outcome.New(outcome.Invalid, "the entries that were sent are malformed, or too many")
	}
	return entries, nil
}

// decoder gives zeros once it has failed.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) number() int64 {
	n, size := binary.Varint(d.rest)
	if size <= 0 {
		*d = decoder{failed: true}
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) bytes() []byte {
	n := d.number()
	if n == -1 {
		return nil
	}
	if n < 0 || n > int64(len(d.rest)) {
		*d = decoder{failed: true}
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}
