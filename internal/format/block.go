package format

import (
	"encoding/binary"
	"iter"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// MaxBlockBytes bounds a block, stored or plain, and so an entry.
const MaxBlockBytes = 1 << 29

// Block is a run of whole entries: the unit that is fetched and verified.
type Block struct {
	stream.Range
	// Pos and Size locate the stored bytes in their root, and Sum is their checksum.
	Pos, Size int64
	Sum       uint32
	// Plain is the size after decompression, or 0 if the block is stored plain.
	Plain int64
	// Latest is the highest time in a generation's block. A commit's blocks have 0.
	Latest int64
}

// appendBlock adds a row to a table: offsets, size, plain size, latest time, checksum.
func appendBlock(table []byte, b Block) []byte {
	for _, v := range [...]int64{int64(b.End - b.Start), b.Size, b.Plain, b.Latest} {
		table = binary.AppendUvarint(table, uint64(v))
	}
	return binary.LittleEndian.AppendUint32(table, b.Sum)
}

// Extent is a range of one stream, stored as adjacent blocks in one root.
type Extent struct {
	stream.Range
	Pos, Size int64
	// Payload is the size of its entries. Total and Latest are the stream's payload
	// and highest time up to End, so both can be searched.
	Payload, Total, Latest int64
	// Table lists the blocks. A long table is stored after them instead, and
	// TableSize and TableSum describe it.
	Table     []byte
	TableSize int64
	TableSum  uint32
	// Lost says that the range has been declared lost, and has no blocks. Only a generation's record stores it.
	Lost bool
}

// Fields lists the stored fields.
func (x *Extent) Fields(c *Codec) {
	Uint(c, &x.Start)
	Uint(c, &x.End)
	Uint(c, &x.Pos)
	Uint(c, &x.Size)
	Uint(c, &x.Payload)
	Uint(c, &x.Total)
	Fixed(c, &x.Latest)
	Bytes(c, &x.Table)
	if len(x.Table) == 0 {
		Uint(c, &x.TableSize)
		Uint(c, &x.TableSum)
	}
	if c.decoding && (x.End <= x.Start || x.TableSize > MaxBlockBytes) {
		c.bad = true
	}
}

// TableBlock returns the stored table as a block, if the extent does not hold it.
func (x *Extent) TableBlock() (Block, bool) {
	return Block{Range: x.Range, Pos: x.Pos + x.Size, Size: x.TableSize, Sum: x.TableSum}, x.TableSize > 0
}

// Blocks yields the blocks in the extent's table. They tile its range and its
// bytes, or the sequence ends with an error. A lost extent has none.
func (x *Extent) Blocks(table []byte) iter.Seq2[Block, error] { return x.BlocksAfter(table, Mark{}) }

// BlocksAfter is Blocks from a mark of the table.
func (x *Extent) BlocksAfter(table []byte, m Mark) iter.Seq2[Block, error] {
	return func(yield func(Block, error) bool) {
		if x.Lost {
			return
		}
		c := Codec{buf: table[m.row:], decoding: true}
		b := Block{Range: stream.Range{End: x.Start + m.offsets}, Pos: x.Pos + m.bytes}
		for len(c.buf) > 0 && !c.bad {
			offsets, size, plain, latest, sum := c.uvarint(), c.uvarint(), c.uvarint(), c.uvarint(), c.take(4)
			start, pos := b.End, b.Pos+b.Size
			c.bad = c.bad || offsets == 0 || offsets > uint64(x.End-start) ||
				size > uint64(x.Pos+x.Size-pos) || max(size, plain) > MaxBlockBytes
			if c.bad {
				break
			}
			b = Block{
				Range: stream.Range{Start: start, End: start + stream.Offset(offsets)},
				Pos:   pos, Size: int64(size), Sum: binary.LittleEndian.Uint32(sum), Plain: int64(plain), Latest: int64(latest),
			}
			if !yield(b, nil) {
				return
			}
		}
		if c.bad || b.End != x.End || b.Pos+b.Size != x.Pos+x.Size {
			yield(Block{Range: x.Range}, outcome.New(outcome.Damaged, "a block table is malformed"))
		}
	}
}

// WithBlockTimes returns a commit's extent as a generation must have it. Each block gets the
// extent's highest time, which none of its entries is after. A malformed table stays as it is.
func (x *Extent) WithBlockTimes() Extent {
	timed := *x
	timed.Table = nil
	for b, err := range x.Blocks(x.Table) {
		if err != nil {
			return *x
		}
		b.Latest = x.Latest
		timed.Table = appendBlock(timed.Table, b)
	}
	return timed
}

// UnknownExtent stands for entries whose record is gone. Its one block is empty, and fails its checksum.
func UnknownExtent(r stream.Range) Extent {
	return Extent{Range: r, Table: appendBlock(nil, Block{Range: r, Sum: ^Checksum(nil)})}
}

// IsUnknown reports whether x is an [UnknownExtent]. Only the compacted view has other extents of no bytes.
func (x *Extent) IsUnknown() bool { return x.Size == 0 && len(x.Table) > 0 }

// Opener verifies and decompresses blocks. Its zero value is ready, and safe for concurrent use.
type Opener struct {
	// SumsOnly has Open check a block and return its stored bytes, for a caller that reads no entries.
	SumsOnly bool

	once sync.Once
	zstd *zstd.Decoder
	err  error
}

// Open returns the plain bytes of a block, which may be the stored ones.
func (o *Opener) Open(b Block, stored []byte) ([]byte, error) {
	if o.SumsOnly {
		b.Plain = 0
	}
	return o.OpenInto(make([]byte, b.Plain), b, stored)
}

// OpenInto is Open that decompresses into room, which has the block's plain size.
func (o *Opener) OpenInto(room []byte, b Block, stored []byte) ([]byte, error) {
	if int64(len(stored)) != b.Size || Checksum(stored) != b.Sum {
		return nil, outcome.New(outcome.Damaged, "a block fails its checksum")
	}
	if b.Plain == 0 {
		return stored, nil
	}
	o.once.Do(func() {
		o.zstd, o.err = zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(MaxBlockBytes))
	})
	if o.err != nil {
		return nil, outcome.Wrap(outcome.Unavailable, o.err, "starting the decompressor")
	}
	plain, err := o.zstd.DecodeAll(stored, room[:0:b.Plain])
	if err != nil || int64(len(plain)) != b.Plain {
		return nil, outcome.Wrap(outcome.Damaged, err, "a block does not decompress")
	}
	return plain, nil
}
