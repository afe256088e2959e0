package salvage

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"os"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// An object is ended once it has objectBytes, or objectSections.
	objectBytes, objectSections = 8 << 20, 512
	// An object that outgrows memoryBytes goes to a temporary file. Only a compacted view or a huge entry makes one.
	memoryBytes = 80 << 20
)

// output is one worker's objects. It fills one while it stores the one before.
type output struct {
	s       *salvaging
	records batch

	// writer is nil between objects. sections are those of the open object, and numbers are their generations'.
	writer        *format.Writer
	sections      []format.Section
	numbers       []uint64
	filling, full *staging
	// storing gives the result of the object that is being stored. It is nil if there is none.
	storing chan error
}

func newOutput(s *salvaging) *output {
	return &output{s: s, records: batch{to: s.to}, filling: &staging{dir: s.opts.TempDir}, full: &staging{dir: s.opts.TempDir}}
}

func (o *output) isFull() bool {
	return o.filling.size() >= objectBytes || len(o.sections) >= objectSections
}

// open returns the writer, and begins an object if need be.
func (o *output) open() *format.Writer {
	if o.writer == nil {
		o.writer = format.NewWriter(o.filling, o.s.to.Store)
	}
	return o.writer
}

// wait returns once no object is being stored.
func (o *output) wait() error {
	if o.storing == nil {
		return nil
	}
	err := <-o.storing
	o.storing = nil
	o.full.reset()
	return err
}

// store ends the open object, which has no open section, and begins to store it.
func (o *output) store(ctx context.Context) error {
	if len(o.sections) == 0 {
		return nil
	}
	if err := cmp.Or(o.writer.Close(), o.wait()); err != nil {
		return err
	}
	// The directory has every block's checksum. So the ID is as good as random, and the same only for the same bytes.
	hash := sha256.Sum256(format.Encode(&format.Directory{Store: o.s.to.Store, Sections: o.sections}))
	root, now := catalog.RootID(binary.BigEndian.Uint64(hash[:])>>2|1), o.s.to.Now()
	var records []provider.KV
	var uses []catalog.Use
	for i, section := range o.sections {
		g := catalog.Generation{Source: catalog.Source{Extent: section.Extent, Root: root, Written: now}, View: section.View, Number: o.numbers[i]}
		use, err := catalog.UseOf(g.Record(section.Stream))
		if err != nil {
			return err
		}
		records, uses = append(records, use.KV), append(uses, use)
	}
	o.filling, o.full = o.full, o.filling
	o.writer, o.sections, o.numbers = nil, nil, nil
	body, result := o.full.body(), make(chan error, 1)
	o.storing = result
	go func() { result <- o.s.put(ctx, root, body) }()
	return o.records.add(ctx, append(records, catalog.RootRecords(root, uses, now)...)...)
}

// finish stores all that is left.
func (o *output) finish(ctx context.Context) error {
	return cmp.Or(o.store(ctx), o.wait(), o.records.flush(ctx))
}

func (o *output) close() {
	_ = o.wait() // finish has returned its error, or there is an earlier one
	o.filling.reset()
}

// put stores an object of the new store, unless an earlier try has.
func (s *salvaging) put(ctx context.Context, root catalog.RootID, body *io.SectionReader) error {
	var size int64
	var err error
	if s.to.Unfinished() != 0 {
		size, err = s.to.Size(ctx, root)
	}
	if err != nil || size != body.Size() || size == 0 {
		err = s.to.Objects.Put(ctx, s.to.ObjectKey(root), body)
	}
	if err != nil {
		return err
	}
	return s.advance(func() {
		s.made[root] = true
		s.progress.Copied += body.Size()
	})
}

// staging holds an object while it is written.
type staging struct {
	dir    string
	memory []byte
	// file has the first inFile bytes, if there are any, and memory has the rest.
	file   *os.File
	inFile int64
	// named says that the file still has a name, because the system cannot remove one that is open.
	named bool
}

func (b *staging) size() int64 { return b.inFile + int64(len(b.memory)) }

// room returns n bytes to fill. If they are then written next, they need no copying.
func (b *staging) room(n int64) []byte {
	b.memory = slices.Grow(b.memory, int(n))
	return b.memory[len(b.memory):][:n]
}

// Write implements [io.Writer].
func (b *staging) Write(p []byte) (n int, err error) {
	b.memory = append(b.memory, p...)
	if len(b.memory) < memoryBytes {
		return len(p), nil
	}
	if b.file == nil {
		b.file, err = os.CreateTemp(b.dir, "headwater-salvage-")
		b.named = err == nil && os.Remove(b.file.Name()) != nil // so that a killed process leaves nothing
	}
	if err == nil {
		_, err = b.file.Write(b.memory)
	}
	if err != nil {
		return 0, outcome.Wrap(outcome.Unavailable, err, "using a temporary file")
	}
	b.inFile, b.memory = b.size(), b.memory[:0]
	return len(p), nil
}

func (b *staging) body() *io.SectionReader { return io.NewSectionReader(b, 0, b.size()) }

// ReadAt implements [io.ReaderAt], for reads within the size.
func (b *staging) ReadAt(p []byte, pos int64) (n int, err error) {
	if pos < b.inFile {
		n, err = b.file.ReadAt(p[:min(int64(len(p)), b.inFile-pos)], pos)
	}
	if err == nil && n < len(p) {
		n += copy(p[n:], b.memory[pos+int64(n)-b.inFile:])
	}
	return n, err
}

func (b *staging) reset() {
	if b.file != nil {
		_ = b.file.Close() // nothing in it is wanted
		if b.named {
			_ = os.Remove(b.file.Name())
		}
	}
	b.file, b.inFile, b.memory = nil, 0, b.memory[:0]
}
