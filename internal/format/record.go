// Package format defines the bytes that engines store: records, entries, blocks,
// and the container that ledger frames and objects share. It does no I/O.
// docs/formats.md draws the layouts.
package format

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/headwater-log/headwater/outcome"
)

// Version is the format that this code writes, and the highest that it reads, except for a [Revised] record.
const Version = 1

// Revised is a record that also has version 2. It tells the two apart with [Version2].
type Revised interface {
	Record
	HasVersion2()
}

// Version2 is a flag that is stored as the record's version: 2 if it is set, and otherwise 1.
func Version2(c *Codec, v *bool) {
	if c.decoding {
		*v = c.version == 2
	} else if *v {
		c.buf[1] = 2
	}
}

// newestVersion returns the highest version of a record that this code reads.
func newestVersion(r Record) byte {
	if _, revised := r.(Revised); revised {
		return 2
	}
	return Version
}

// Checksum is CRC-32C.
func Checksum(p []byte) uint32 { return crc32.Checksum(p, crc32.MakeTable(crc32.Castagnoli)) }

// Record is stored as: kind, version, fields, CRC-32C of all those.
type Record interface {
	Kind() byte
	// Fields passes each field to c in order. It serves both to encode and to decode.
	Fields(c *Codec)
}

// Encode returns the stored form of r.
func Encode(r Record) []byte {
	c := Codec{buf: make([]byte, 0, 64)}
	return c.Encode(r)
}

// Reserve has the next records that c encodes share one allocation of the given size.
func (c *Codec) Reserve(size int) { c.buf = make([]byte, 0, size) }

// Room returns how much of that is left.
func (c *Codec) Room() int { return cap(c.buf) - len(c.buf) }

// Encode returns the stored form of r, and never touches those bytes again.
func (c *Codec) Encode(r Record) []byte {
	c.buf = append(c.buf[len(c.buf):], r.Kind(), Version)
	r.Fields(c)
	c.buf = binary.LittleEndian.AppendUint32(c.buf, Checksum(c.buf))
	return c.buf[:len(c.buf):len(c.buf)]
}

// Decode fills r, whose byte fields will point into data.
func Decode(data []byte, r Record) error {
	body := len(data) - 4
	switch {
	case body < 2 || Checksum(data[:body]) != binary.LittleEndian.Uint32(data[body:]):
		return outcome.New(outcome.Damaged, "a record of kind %q fails its checksum", r.Kind())
	case data[1] > Version && data[1] > newestVersion(r):
		return outcome.New(outcome.NewerFormat, "a record has format %d; this version reads up to %d", data[1], newestVersion(r))
	}
	c := Codec{buf: data[2:body], decoding: true, version: data[1]}
	r.Fields(&c)
	if data[0] != r.Kind() || data[1] == 0 || c.bad || len(c.buf) > 0 {
		return outcome.New(outcome.Damaged, "a record of kind %q is malformed", r.Kind())
	}
	return nil
}

// Codec moves fields to or from bytes. Encoding only reads the fields.
type Codec struct {
	buf      []byte
	decoding bool
	bad      bool
	version  byte // of the record that is being decoded
}

func (c *Codec) uvarint() uint64 {
	if b := c.buf; len(b) > 0 && b[0] < 0x80 {
		c.buf = b[1:]
		return uint64(b[0])
	} else if len(b) > 1 && b[1] < 0x80 {
		c.buf = b[2:]
		return uint64(b[0]&0x7f) | uint64(b[1])<<7
	}
	v, n := binary.Uvarint(c.buf)
	if n <= 0 {
		c.bad = true
		return 0
	}
	c.buf = c.buf[n:]
	return v
}

func (c *Codec) take(n uint64) []byte {
	if n > uint64(len(c.buf)) {
		c.bad = true
		return nil
	}
	b := c.buf[:n:n]
	c.buf = c.buf[n:]
	return b
}

// Uint is a number that is never negative, as a uvarint.
func Uint[T ~uint8 | ~uint32 | ~uint64 | ~int64](c *Codec, v *T) {
	if !c.decoding {
		c.buf = binary.AppendUvarint(c.buf, uint64(*v))
		return
	}
	u := c.uvarint()
	*v = T(u)
	if uint64(*v) != u || *v < 0 {
		c.bad = true
	}
}

// Fixed is an ID or a time, as eight little-endian bytes.
func Fixed[T ~uint64 | ~int64](c *Codec, v *T) {
	if !c.decoding {
		c.buf = binary.LittleEndian.AppendUint64(c.buf, uint64(*v))
	} else if b := c.take(8); !c.bad {
		*v = T(binary.LittleEndian.Uint64(b))
	}
}

// Bool is one byte, 0 or 1.
func Bool(c *Codec, v *bool) {
	var b uint8
	if *v {
		b = 1
	}
	Uint(c, &b)
	if c.decoding {
		*v, c.bad = b == 1, c.bad || b > 1
	}
}

// Bytes is a uvarint length and that many bytes. Empty decodes as the zero value.
func Bytes[T ~[]byte | ~string](c *Codec, v *T) {
	if !c.decoding {
		c.buf = append(binary.AppendUvarint(c.buf, uint64(len(*v))), *v...)
	} else if b := c.take(c.uvarint()); len(b) > 0 {
		*v = T(b)
	}
}

// List is a uvarint count and that many items.
func List[T any](c *Codec, list *[]T, item func(*T, *Codec)) {
	n := uint64(len(*list))
	Uint(c, &n)
	for i := uint64(0); i < n && !c.bad; i++ {
		if c.decoding { // grown as items are found, so that a false count allocates nothing
			*list = append(*list, *new(T))
		}
		item(&(*list)[i], c)
	}
}
