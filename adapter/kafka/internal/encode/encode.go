// Package encode writes entries as Kafka's record batches, uncompressed and of no producer.
package encode

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"
	"time"

	"github.com/headwater-log/headwater/stream"
)

// HeaderBytes is the size of a batch with no records, and GapBytes that of [AppendGap]'s.
const HeaderBytes, GapBytes = 61, 78

// Batch is one that is being appended to some bytes. Its zero value is not usable.
type Batch struct {
	// Bytes ends with the batch, which begins at start.
	Bytes []byte
	start int
	// first and last are the offsets of its records, and firstTime and maxTime their times.
	first, last        stream.Offset
	firstTime, maxTime int64
	count              int32
}

// Begin starts a batch after some bytes.
func Begin(to []byte) Batch {
	return Batch{Bytes: append(to, make([]byte, HeaderBytes)...), start: len(to), maxTime: -1}
}

// Millis returns a time as Kafka has it. One before 1970 is -1, which is none.
func Millis(t time.Time) int64 { return max(t.UnixMilli(), -1) }

// Add appends an entry as one record at an offset, which must be above the last. It refuses a later record
// than the first that would take the batch past a size, or whose offset the batch cannot express.
func (b *Batch) Add(e *stream.Entry, offset stream.Offset, limit int) bool {
	millis := Millis(e.Time)
	if b.count == 0 {
		b.first, b.firstTime = offset, millis
	}
	timeDelta, delta := millis-b.firstTime, int64(offset-b.first)
	size := 1 + varintSize(timeDelta) + varintSize(delta) + bytesSize(len(e.Key)) + bytesSize(len(e.Value)) + varintSize(int64(len(e.Headers)))
	for i := range e.Headers {
		size += bytesSize(len(e.Headers[i].Name)) + bytesSize(len(e.Headers[i].Value))
	}
	if b.count > 0 && (delta > math.MaxInt32 || len(b.Bytes)-b.start+varintSize(int64(size))+size > limit) {
		return false
	}
	out := append(binary.AppendVarint(b.Bytes, int64(size)), 0) // the attributes are unused
	out = binary.AppendVarint(binary.AppendVarint(out, timeDelta), delta)
	out = binary.AppendVarint(appendBytes(appendBytes(out, e.Key), e.Value), int64(len(e.Headers)))
	for _, h := range e.Headers {
		out = appendBytes(append(binary.AppendVarint(out, int64(len(h.Name))), h.Name...), h.Value)
	}
	b.Bytes, b.last, b.maxTime = out, offset, max(b.maxTime, millis)
	b.count++
	return true
}

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

// bytesSize is right for null too, whose length takes one byte as that of an empty string does.
func bytesSize(n int) int { return varintSize(int64(n)) + n }

func appendBytes(to, b []byte) []byte {
	if b == nil {
		return binary.AppendVarint(to, -1)
	}
	return append(binary.AppendVarint(to, int64(len(b))), b...)
}

// End returns the bytes with the batch finished, or without it if it has no records.
func (b *Batch) End() []byte { return b.end(0) }

func (b *Batch) end(attributes uint16) []byte {
	if b.count == 0 {
		return b.Bytes[:b.start]
	}
	const atLeaderEpoch, atCRC, atAttributes, none = 12, 17, 21, math.MaxUint64
	be, batch := binary.BigEndian, b.Bytes[b.start:]
	h := be.AppendUint32(be.AppendUint64(batch[:0], uint64(b.first)), uint32(len(batch)-atLeaderEpoch))
	h = append(be.AppendUint32(h, none>>32), 2, 0, 0, 0, 0) // the leader epoch, the format and room for the CRC
	h = be.AppendUint32(be.AppendUint16(h, attributes), uint32(b.last-b.first))
	h = be.AppendUint64(be.AppendUint64(h, uint64(b.firstTime)), uint64(b.maxTime))
	h = be.AppendUint32(be.AppendUint16(be.AppendUint64(h, none), none>>48), none>>32) // the producer, its epoch and its sequence
	_ = be.AppendUint32(h, uint32(b.count))
	be.PutUint32(batch[atCRC:], crc32.Checksum(batch[atAttributes:], crc32.MakeTable(crc32.Castagnoli)))
	return b.Bytes
}

// AppendGap appends a batch that takes a consumer past an offset, and gives its application nothing. Some consumers
// move on only by records, and not by the offsets in a batch's header. So it is a transaction marker, of no producer.
func AppendGap(to []byte, offset stream.Offset) []byte {
	const transactionalControl = 0x30
	b := Begin(to)
	// The key is a version and the verdict, and the value a version and a coordinator's epoch.
	b.Add(&stream.Entry{Key: []byte{0, 0, 0, 1}, Value: make([]byte, 6)}, offset, 0)
	return b.end(transactionalControl)
}
