package format

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// An entry is a byte of these flags, then the parts that they announce, in this
// order. It does not hold its offset, so it can be encoded before it has one.
const (
	hasGap       = 1 << iota // uvarint: offsets skipped before it, in a compacted block
	hasSpan                  // uvarint, where the span is not 1
	hasTime                  // 8 bytes of Unix nanoseconds; the first entry of a block has it
	hasTimeDelta             // varint from the entry before; with neither, the same time
	hasKey                   // uvarint length, bytes
	hasValue                 // uvarint length, bytes
	hasHeaders               // uvarint count; each a name, then uvarint length+1 (0 is nil) and a value
)

// TimeFits reports whether t can be stored.
func TimeFits(t time.Time) bool {
	return !t.Before(time.Unix(0, math.MinInt64)) && !t.After(time.Unix(0, math.MaxInt64))
}

// blockBuilder encodes entries, one block after another.
type blockBuilder struct {
	data  []byte
	start int // where the open block begins in data
	time  int64
	// latest is the highest time in the open block.
	latest int64
}

func (b *blockBuilder) size() int { return len(b.data) - b.start }

func (b *blockBuilder) add(e *stream.Entry, gap stream.Offset, nanos int64) {
	first, at := b.size() == 0, len(b.data)
	dst, flags := append(b.data, 0), byte(0)
	if gap > 0 {
		dst, flags = binary.AppendUvarint(dst, uint64(gap)), flags|hasGap
	}
	if e.Span > 1 {
		dst, flags = binary.AppendUvarint(dst, uint64(e.Span)), flags|hasSpan
	}
	if first {
		dst, flags, b.latest = binary.LittleEndian.AppendUint64(dst, uint64(nanos)), flags|hasTime, nanos
	} else if nanos != b.time {
		dst, flags = binary.AppendVarint(dst, nanos-b.time), flags|hasTimeDelta // may wrap, and wraps back
	}
	if e.Key != nil {
		dst, flags = append(binary.AppendUvarint(dst, uint64(len(e.Key))), e.Key...), flags|hasKey
	}
	if e.Value != nil {
		dst, flags = append(binary.AppendUvarint(dst, uint64(len(e.Value))), e.Value...), flags|hasValue
	}
	if len(e.Headers) > 0 {
		dst, flags = binary.AppendUvarint(dst, uint64(len(e.Headers))), flags|hasHeaders
		for _, h := range e.Headers {
			dst = append(binary.AppendUvarint(dst, uint64(len(h.Name))), h.Name...)
			if h.Value == nil {
				dst = append(dst, 0)
			} else {
				dst = append(binary.AppendUvarint(dst, uint64(len(h.Value))+1), h.Value...)
			}
		}
	}
	dst[at] = flags
	b.data, b.time, b.latest = dst, nanos, max(b.latest, nanos)
}

// Decoder reads the entries of verified, uncompressed bytes. They point into those bytes.
type Decoder struct {
	c    Codec
	next stream.Offset
	end  stream.Offset
	time int64
	at   time.Time // the same, as entries have it
	// dense demands an entry at every offset of the range.
	dense bool
}

// NewDecoder returns a decoder of the entries that take up r.
func NewDecoder(data []byte, r stream.Range, view stream.View) Decoder {
	return Decoder{c: Codec{buf: data, decoding: true}, next: r.Start, end: r.End, dense: view != stream.Compacted}
}

// Next sets e to the next entry. After it has returned false, call Err.
func (d *Decoder) Next(e *stream.Entry) bool {
	c := &d.c
	if len(c.buf) == 0 || c.bad {
		c.bad = c.bad || (d.dense && d.next != d.end)
		return false
	}
	flags := c.buf[0]
	c.buf = c.buf[1:]
	gap, span := uint64(0), uint64(1)
	if flags&hasGap != 0 {
		gap = c.uvarint()
	}
	if flags&hasSpan != 0 {
		span = c.uvarint()
	}
	if flags&hasTime != 0 {
		Fixed(c, &d.time)
	} else if flags&hasTimeDelta != 0 {
		u := c.uvarint()
		d.time += int64(u>>1) ^ -int64(u&1)
	}
	if flags&(hasTime|hasTimeDelta) != 0 || d.at.IsZero() {
		d.at = time.Unix(0, d.time).UTC()
	}
	e.Offset, e.Span, e.Time, e.Key, e.Value, e.Headers = d.next+stream.Offset(gap), int64(span), d.at, nil, nil, nil
	if flags&hasKey != 0 {
		e.Key = c.take(c.uvarint())
	}
	if flags&hasValue != 0 {
		e.Value = c.take(c.uvarint())
	}
	if flags&hasHeaders != 0 {
		e.Headers = d.headers()
	}
	left := uint64(d.end - d.next)
	if flags >= hasHeaders<<1 || span == 0 || gap > left || span > left-gap || (d.dense && gap > 0) {
		c.bad = true
	}
	d.next = e.End()
	return !c.bad
}

// Position is a place between two entries of a decoder's bytes. It does not keep them in memory.
type Position struct {
	left int // bytes after it
	next stream.Offset
	time int64
}

// Offset returns the end of the entries before the position.
func (p Position) Offset() stream.Offset { return p.next }

// SkipTo passes over the entries that end at or before an offset, and returns where that leaves the decoder.
func (d *Decoder) SkipTo(at stream.Offset) Position {
	var e stream.Entry
	for {
		p := Position{len(d.c.buf), d.next, d.time}
		before := *d
		if d.next >= at || !d.Next(&e) || e.End() > at {
			*d = before
			return p
		}
	}
}

// Resume moves a new decoder to a position that another had in the same bytes.
func (d *Decoder) Resume(p Position) {
	if p.left > len(d.c.buf) {
		d.c.bad = true
		return
	}
	d.c.buf, d.next, d.time = d.c.buf[len(d.c.buf)-p.left:], p.next, p.time
}

func (d *Decoder) headers() []stream.Header {
	c := &d.c
	n := c.uvarint()
	if n > stream.MaxHeaders || n > uint64(len(c.buf))/2 {
		c.bad = true
		return nil
	}
	headers := make([]stream.Header, n)
	for i := range headers {
		Bytes(c, &headers[i].Name)
		if size := c.uvarint(); size > 0 {
			headers[i].Value = c.take(size - 1)
		}
	}
	return headers
}

// Err reports whether the bytes were malformed, or did not fill the range.
func (d *Decoder) Err() error {
	if d.c.bad {
		return outcome.New(outcome.Damaged, "a block's entries are malformed")
	}
	return nil
}

// Batch is the entries of one append, encoded and checksummed.
type Batch struct {
	Data []byte
	// Table describes the blocks of Data, and Blocks counts them. The tables of
	// consecutive batches can be joined.
	Table  []byte
	Blocks int
	// Offsets, Payload and Latest are the entries' spans, sizes and highest time.
	Offsets stream.Offset
	Payload int64
	Latest  int64
}

const (
	// walBlockBytes keeps a point read small. A large batch gets larger blocks,
	// so that its table fits in a commit record.
	walBlockBytes  = 8 << 10
	maxBatchBlocks = 1000
)

// Encode replaces b, reusing its memory. size is at least the encoded size, and
// now is the time of entries that have none.
func (b *Batch) Encode(entries []stream.Entry, size, now int64) {
	if int64(cap(b.Data)) < size {
		b.Data = make([]byte, 0, size)
	}
	builder := blockBuilder{data: b.Data[:0]}
	*b = Batch{Table: b.Table[:0], Latest: math.MinInt64}
	target := max(walBlockBytes, int(size/maxBatchBlocks))
	var block Block
	for i := range entries {
		e, nanos := &entries[i], now
		if !e.Time.IsZero() {
			nanos = e.Time.UnixNano()
		}
		builder.add(e, 0, nanos)
		block.End += stream.Offset(max(e.Span, 1))
		b.Payload += e.Size()
		if builder.size() >= target || i == len(entries)-1 {
			block.Size, block.Sum = int64(builder.size()), Checksum(builder.data[builder.start:])
			b.Table, b.Blocks, b.Latest = appendBlock(b.Table, block), b.Blocks+1, max(b.Latest, builder.latest)
			block.Start, builder.start = block.End, len(builder.data)
		}
	}
	b.Data, b.Offsets = builder.data, block.End
}

// MaxOverhead bounds what encoding adds to an entry's size.
func MaxOverhead(e *stream.Entry) int64 { return 26 + 13*int64(len(e.Headers)) }
