package partition

import (
	"encoding/binary"
	"hash/crc32"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/headwater-log/headwater/outcome"
)

// batch is a record batch of Kafka's format 2. These are the positions in its header, which is
// big-endian. The CRC covers all after it, so the broker can set the offset and the epoch freely.
type batch []byte

const (
	atOffset, atLength, atLeaderEpoch, atMagic, atCRC      = 0, 8, 12, 16, 17
	atAttributes, atLastDelta, atFirstTime, atMaxTime      = 21, 23, 27, 35
	atProducer, atProducerEpoch, atSequence, atCount, body = 43, 51, 53, 57, 61

	codecBits, appendTimeBit, transactionalBit, controlBit, horizonBit = 0x07, 0x08, 0x10, 0x20, 0x40
)

func (b batch) int16(at int) int16 { return int16(binary.BigEndian.Uint16(b[at:])) }
func (b batch) int32(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b batch) int64(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

func (b batch) set16(at int, v int16) { binary.BigEndian.PutUint16(b[at:], uint16(v)) }
func (b batch) set32(at int, v int32) { binary.BigEndian.PutUint32(b[at:], uint32(v)) }
func (b batch) set64(at int, v int64) { binary.BigEndian.PutUint64(b[at:], uint64(v)) }

func (b batch) is(bit int16) bool { return b.int16(atAttributes)&bit != 0 }
func (b batch) span() int64       { return int64(b.int32(atLastDelta)) + 1 }

func (b batch) checksum() int32 {
	return int32(crc32.Checksum(b[atAttributes:], crc32.MakeTable(crc32.Castagnoli)))
}

// seal sets the length and the CRC.
func (b batch) seal() batch {
	b.set32(atLength, int32(len(b)-atLeaderEpoch))
	b.set32(atCRC, b.checksum())
	return b
}

// newBatch returns a header with no producer, time or records.
func newBatch(offset, span int64) batch {
	b := make(batch, body, body+32)
	for i := atFirstTime; i < atCount; i++ {
		b[i] = 0xff
	}
	b[atMagic] = 2
	b.set64(atOffset, offset)
	b.set32(atLeaderEpoch, -1)
	b.set32(atLastDelta, int32(span-1))
	return b
}

// newMarker returns the control batch that ends a transaction.
func newMarker(m Marker, now time.Time) batch {
	b := newBatch(0, 1)
	b.set16(atAttributes, transactionalBit|controlBit)
	b.set64(atFirstTime, now.UnixMilli())
	b.set64(atMaxTime, now.UnixMilli())
	b.set64(atProducer, m.Producer)
	b.set16(atProducerEpoch, m.Epoch)
	b.set32(atCount, 1)
	// One record of 16 bytes. Its key is a version and the verdict, its value a version and a coordinator's epoch.
	b = append(b, 32, 0, 0, 0, 8, 0, 0, 0, 0, 12, 0, 0, 0, 0, 0, 0, 0)
	if m.Commit {
		b[atVerdict] = 1
	}
	return b.seal()
}

// atVerdict is the byte of a transaction marker that is 1 for a commit and 0 for an abort.
const atVerdict = body + 8

// storedBatch returns an entry's value as a batch. The store has verified its bytes, but a stream can be appended to by anyone.
func storedBatch(value []byte, offset int64) (batch, error) {
	b := batch(value)
	if len(b) < body || b[atMagic] != 2 || b.int64(atOffset) != offset || (b.is(controlBit) && len(b) <= atVerdict) {
		return nil, outcome.New(outcome.Damaged, "the entry at offset %d is not a record batch of that offset", offset)
	}
	return b, nil
}

// record is one of a batch's. Its bytes last until the next is yielded.
type record struct {
	// delta is its offset less the batch's, and time is in Unix milliseconds.
	delta, time int64
	// key and value are nil if they are null. A record with a null value is a tombstone.
	key, value []byte
	// headers is their number and then each name and value, still encoded.
	headers []byte
	// raw is all of it, with its length.
	raw []byte
}

// fields reads a record's varints and byte strings. After one that is malformed, bad is set.
type fields struct {
	rest []byte
	bad  bool
}

func (f *fields) varint(maxBytes int) int64 {
	v, n := binary.Varint(f.rest)
	if n <= 0 || n > maxBytes {
		f.bad = true
		return 0
	}
	f.rest = f.rest[n:]
	return v
}

// bytes reads a byte string that follows its length. A length of -1 is null.
func (f *fields) bytes() []byte {
	n := f.varint(binary.MaxVarintLen32)
	f.bad = f.bad || n < -1 || n > int64(len(f.rest))
	if f.bad || n == -1 {
		return nil
	}
	b := f.rest[:n:n]
	f.rest = f.rest[n:]
	return b
}

var errMalformed = refuse(kerr.InvalidRecord, "a record is malformed")

// records yields the records, having checked that each is well formed. An error ends the sequence.
func (b batch) records() iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		if b.is(codecBits) {
			inflating <- struct{}{}
			defer func() { <-inflating }()
		}
		plain, release, err := decompress(b.int16(atAttributes)&codecBits, b[body:])
		defer release()
		if err != nil {
			yield(record{}, err)
			return
		}
		all := fields{rest: plain}
		firstTime := b.int64(atFirstTime)
		left := b.int32(atCount)
		for ; len(all.rest) > 0; left-- {
			var r record
			if !all.record(&r, firstTime) {
				yield(record{}, errMalformed)
				return
			}
			if b.is(appendTimeBit) {
				r.time = b.int64(atMaxTime)
			}
			if !yield(r, nil) {
				return
			}
		}
		if left != 0 {
			yield(record{}, refuse(kerr.InvalidRecord, "the batch does not have the %d records that it counts", b.int32(atCount)))
		}
	}
}

// record reads the next record into r, and reports whether it is well formed. A record is its length and then:
//
//	attributes (one byte), time delta, offset delta, key, value, number of headers, headers (name, value)
func (f *fields) record(r *record, firstTime int64) bool {
	start := f.rest
	own := fields{rest: f.bytes()}
	if len(own.rest) == 0 {
		return false
	}
	r.raw = start[:len(start)-len(f.rest)]
	own.rest = own.rest[1:] // the attributes are unused
	r.time = firstTime + own.varint(binary.MaxVarintLen64)
	r.delta = own.varint(binary.MaxVarintLen32)
	r.key = own.bytes()
	r.value = own.bytes()
	r.headers = own.rest
	headers := own.varint(binary.MaxVarintLen32)
	for ; headers > 0 && !own.bad; headers-- {
		name := own.bytes()
		own.bytes() // the value, which may be null
		if name == nil {
			own.bad = true
		}
	}
	return !own.bad && headers == 0 && len(own.rest) == 0
}

// endAtLastRecord shortens the span of a batch whose last records compaction has removed, and returns the offset after it.
func (b batch) endAtLastRecord() (end int64, err error) {
	if int64(b.int32(atCount)) < b.span() {
		var last int64
		for r, err := range b.records() {
			if err != nil {
				return 0, outcome.New(outcome.Damaged, "the batch at offset %d cannot be read: %v", b.int64(atOffset), err)
			}
			last = r.delta
		}
		b.set32(atLastDelta, int32(last))
		b.seal()
	}
	return b.int64(atOffset) + b.span(), nil
}
