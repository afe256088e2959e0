package format

import (
	"bytes"
	"encoding/binary"
	"iter"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A ledger frame or an object is a container:
//
//	extents' bytes | directory record | directory's length, 4 bytes | "HWC1"
//
// Reads go straight from the catalog to a block. The directory lets a container be
// inspected without the catalog, and a finished output be published by another worker.
const (
	containerMagic = "HWC1"
	FooterSize     = 8
)

// Directory says what a container holds. Positions count from the container's start.
type Directory struct {
	Store    uint64
	Sections []Section

	codec Codec // or AppendTo would allocate one
}

// Section is one stream's part of a container.
type Section struct {
	Stream stream.ID
	// Epoch is that of the append, or 0 in a generation. View is that of a generation, or 0.
	Epoch uint64
	View  stream.View
	Extent
}

// Kind identifies the record.
func (*Directory) Kind() byte { return 'D' }

// Fields lists the stored fields.
func (d *Directory) Fields(c *Codec) {
	Fixed(c, &d.Store)
	List(c, &d.Sections, (*Section).row)
}

// row lists the fields of a section's row in the directory.
func (s *Section) row(c *Codec) {
	Fixed(c, &s.Stream)
	Uint(c, &s.Epoch)
	Uint(c, &s.View)
	s.Fields(c)
}

// Footprint returns the bytes that a section takes in its container: its blocks, its table and its row.
func (s *Section) Footprint() int64 {
	var c Codec
	s.row(&c)
	return s.Size + s.TableSize + int64(len(c.buf))
}

// ContainerOverhead returns the size of a container, less the footprints of its sections.
func ContainerOverhead(sections int) int64 {
	const kindVersionStoreAndChecksum = 1 + 1 + 8 + 4
	return kindVersionStoreAndChecksum + int64(len(binary.AppendUvarint(nil, uint64(sections)))) + FooterSize
}

// AppendTo ends a container.
func (d *Directory) AppendTo(container []byte) []byte {
	c := &d.codec
	c.buf = append(container, d.Kind(), Version)
	d.Fields(c)
	b := binary.LittleEndian.AppendUint32(c.buf, Checksum(c.buf[len(container):]))
	c.buf = nil
	return append(binary.LittleEndian.AppendUint32(b, uint32(len(b)-len(container))), containerMagic...)
}

// ReadDirectory reads the directory of a container of the given size.
func ReadDirectory(size int64, read func(pos int64, p []byte) error) (Directory, error) {
	var d Directory
	footer := make([]byte, FooterSize)
	if size >= FooterSize {
		if err := read(size-FooterSize, footer); err != nil {
			return d, err
		}
	}
	n := int64(binary.LittleEndian.Uint32(footer))
	if string(footer[4:]) != containerMagic || n == 0 || n > min(size-FooterSize, MaxBlockBytes) {
		return d, outcome.New(outcome.Damaged, "a container has no footer")
	}
	record := make([]byte, n)
	if err := read(size-FooterSize-n, record); err != nil {
		return d, err
	}
	err := Decode(record, &d)
	return d, err
}

// FindDirectory returns the first sound directory in bytes that hold a container somewhere.
func FindDirectory(data []byte) (Directory, bool) {
	for d := range directories(data) {
		return d, true
	}
	return Directory{}, false
}

// LeadingDirectory returns the directory of the container that some bytes begin with. An entry may
// hold a container too, so it takes only a directory that directly follows its own sections.
func LeadingDirectory(data []byte) (Directory, bool) {
	for d, start := range directories(data) {
		if n := len(d.Sections) - 1; n >= 0 && d.Sections[n].Pos+d.Sections[n].Size+d.Sections[n].TableSize == start {
			return d, true
		}
	}
	return Directory{}, false
}

// directories yields each sound directory in some bytes, and where it begins.
func directories(data []byte) iter.Seq2[Directory, int64] {
	return func(yield func(Directory, int64) bool) {
		for end := 0; ; {
			i := bytes.Index(data[end:], []byte(containerMagic))
			if i < 0 {
				return
			}
			end += i + len(containerMagic)
			var start int64 // of the last read, which is the record's
			d, err := ReadDirectory(int64(end), func(pos int64, p []byte) error {
				start = pos
				copy(p, data[pos:])
				return nil
			})
			if err == nil && !yield(d, start) {
				return
			}
		}
	}
}
