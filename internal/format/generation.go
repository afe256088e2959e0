package format

import (
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// generationBlockBytes trades compression against the cost of a point read.
	generationBlockBytes = 64 << 10
	// A table up to maxInlineTable bytes goes in the catalog, and saves its reader a request.
	maxInlineTable = 384
	// maxPlainRun is the most that a fine writer stores before it tries to compress again.
	maxPlainRun = 2 << 20
	// A section whose table has reached maxFineTable gets no more small blocks, because readers must cache the table whole.
	maxFineTable = 1 << 20
	// keyedBlockBytes makes a point read about as cheap as the system call for it.
	keyedBlockBytes = 2 << 10
)

// Writer builds a generation object, a section at a time. A section that is begun
// and not ended leaves bytes that nothing refers to.
type Writer struct {
	// Fine is for an object from which a small read is cheap. Large blocks are only for compression. So after
	// one that does not compress, a fine writer stores a run of small blocks, and does not try to compress those.
	Fine bool
	// Keyed is for a section whose entries are read one by one, from such an object. All its blocks are very small, and plain.
	// It may be changed between sections.
	Keyed bool

	out  io.Writer
	pos  int64
	err  error
	zstd *zstd.Encoder
	dir  Directory

	section Section
	builder blockBuilder
	block   stream.Range // what the open block covers so far
	packed  []byte
	// plainRun is the length of the latest run, which doubles until a block compresses, and plainLeft is what remains of it.
	plainRun, plainLeft int
}

// NewWriter returns a writer of an object of the given store.
func NewWriter(out io.Writer, store uint64) *Writer {
	w := &Writer{out: out, dir: Directory{Store: store}}
	w.zstd, w.err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithEncoderCRC(false), zstd.WithWindowSize(2*generationBlockBytes), zstd.WithLowerEncoderMem(true))
	return w
}

// Begin starts a section at an offset.
func (w *Writer) Begin(id stream.ID, view stream.View, start stream.Offset) {
	w.section = Section{Stream: id, View: view, Extent: Extent{Range: stream.Range{Start: start}, Pos: w.pos}}
	w.builder, w.block = blockBuilder{data: w.builder.data[:0]}, stream.Range{Start: start, End: start}
	w.plainRun, w.plainLeft = 0, 0 // a section's blocks depend on its own entries alone
}

// Add appends the next entry. Only the compacted view may skip offsets.
func (w *Writer) Add(e *stream.Entry) error {
	gap := e.Offset - w.block.End
	if gap < 0 || (gap > 0 && w.section.View != stream.Compacted) {
		return outcome.New(outcome.Damaged, "an entry at %d follows one that ends at %d", e.Offset, w.block.End)
	}
	if w.builder.size() >= w.blockBytes() {
		w.flush()
	}
	w.builder.add(e, gap, e.Time.UnixNano())
	w.block.End = e.End()
	w.section.Payload += e.Size()
	return w.err
}

func (w *Writer) blockBytes() int {
	switch {
	case w.writesKeyedBlocks():
		return keyedBlockBytes
	case w.plainLeft > 0:
		return walBlockBytes
	}
	return generationBlockBytes
}

func (w *Writer) writesKeyedBlocks() bool { return w.Keyed && len(w.section.Table) < maxFineTable }

// EndBlock stores the open block, if it has any entries.
func (w *Writer) EndBlock() {
	if w.builder.size() > 0 {
		w.flush()
	}
}

// Carry appends an extent of the committed view as it is stored, after EndBlock. The caller has verified its blocks.
func (w *Writer) Carry(x *Extent, table, stored []byte) error {
	if x.Start != w.block.End || w.builder.size() > 0 {
		return outcome.New(outcome.Damaged, "entries from %d follow those that end at %d", x.Start, w.block.End)
	}
	for b, err := range x.Blocks(table) {
		if err != nil {
			return err
		}
		if b.Latest == 0 { // a commit's
			b.Latest = x.Latest
		}
		w.section.Table = appendBlock(w.section.Table, b)
	}
	w.write(stored)
	w.block = stream.Range{Start: x.End, End: x.End}
	w.section.Payload += x.Payload
	return w.err
}

// flush stores the open block, compressed unless that gains under a sixteenth.
func (w *Writer) flush() {
	stored := w.builder.data
	b := Block{Range: w.block, Latest: w.builder.latest}
	if w.plainLeft > 0 {
		w.plainLeft -= len(stored)
	} else if w.err == nil && len(stored) > 64 && !w.writesKeyedBlocks() {
		w.packed = w.zstd.EncodeAll(stored, w.packed[:0])
		if len(w.packed) < len(stored)-len(stored)/16 {
			stored, b.Plain = w.packed, int64(len(stored))
			w.plainRun = 0
		} else if w.Fine && len(w.section.Table) < maxFineTable {
			w.plainRun = min(max(2*w.plainRun, generationBlockBytes), maxPlainRun)
			w.plainLeft = w.plainRun
		}
	}
	b.Size, b.Sum = int64(len(stored)), Checksum(stored)
	w.write(stored)
	w.section.Table = appendBlock(w.section.Table, b)
	w.builder, w.block.Start = blockBuilder{data: w.builder.data[:0]}, w.block.End
}

func (w *Writer) write(p []byte) {
	if w.err == nil {
		_, w.err = w.out.Write(p)
		w.pos += int64(len(p))
	}
}

// End finishes the section at end. total and latest are the stream's up to there.
func (w *Writer) End(end stream.Offset, total, latest int64) (Section, error) {
	s := &w.section
	if end <= s.Start || end < w.block.End || (end > w.block.End && s.View != stream.Compacted) {
		return Section{}, outcome.New(outcome.Damaged, "entries end at %d, not at %d", w.block.End, end)
	}
	w.block.End = end
	if w.block.Start < end {
		w.flush()
	}
	s.End, s.Size, s.Total, s.Latest = end, w.pos-s.Pos, total, latest
	if len(s.Table) > maxInlineTable {
		w.write(s.Table)
		s.Table, s.TableSize, s.TableSum = nil, int64(len(s.Table)), Checksum(s.Table)
	}
	w.dir.Sections = append(w.dir.Sections, *s)
	return *s, w.err
}

// Close writes the directory.
func (w *Writer) Close() error {
	w.write(w.dir.AppendTo(nil))
	return w.err
}
