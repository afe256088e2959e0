package backup

import (
	"cmp"
	"io"
	"slices"
	"sync"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
)

// windowBytes is about how much is read at a time.
const windowBytes = 4 << 20

// reader fills data from a position in a root or a copy. Missing bytes are class Damaged.
type reader func(pos int64, data []byte) error

// namer returns the name of a use's stream.
type namer func(*catalog.Use) string

// damage says where an error of class Damaged is. Other errors pass unchanged.
func (name namer) damage(u *catalog.Use, b format.Block, err error) error {
	if outcome.ClassOf(err) != outcome.Damaged {
		return err
	}
	return outcome.About(u.Damage(b.Range, err), name(u))
}

func failsChecksum() error { return outcome.New(outcome.Damaged, "a block fails its checksum") }

// checkedBlock is a block, and the use that needs it.
type checkedBlock struct {
	format.Block
	use *catalog.Use
}

// checkedObject is an object as the body of a Put. It reads a window at a time, and gives out no byte of
// a window before all its blocks have passed. So the Put fails, and stores nothing, if the object is damaged.
type checkedObject struct {
	read reader
	name namer
	// blocks is in the order of their positions. Window i is the bytes from cuts[i] up to cuts[i+1], and splits no block.
	blocks []checkedBlock
	cuts   []int64

	mu sync.Mutex
	// buffer holds window number loaded, unless that is -1.
	buffer *[]byte
	loaded int
	// err is the first failure, which a provider may have passed on in its own words.
	err error
}

func checkObject(read reader, size int64, uses []catalog.Use, name namer, buffer *[]byte) (*checkedObject, error) {
	o := &checkedObject{read: read, name: name, cuts: []int64{0}, buffer: buffer, loaded: -1}
	for i := range uses {
		if err := o.addBlocks(&uses[i], size); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(o.blocks, func(a, b checkedBlock) int { return cmp.Compare(a.Pos, b.Pos) })
	// Two records may need the same bytes.
	o.blocks = slices.CompactFunc(o.blocks, func(a, b checkedBlock) bool { return a.Pos == b.Pos && a.Size == b.Size && a.Sum == b.Sum })
	var start int64
	cutBefore := func(pos, end int64) {
		for end-start > windowBytes && start < pos {
			start = min(pos, start+windowBytes)
			o.cuts = append(o.cuts, start)
		}
	}
	// reached is the end of the blocks so far. A block that is larger than a window ends its own.
	var reached int64
	cutAfterLargeBlock := func() {
		if reached-start > windowBytes {
			start = reached
			o.cuts = append(o.cuts, start)
		}
	}
	for _, b := range o.blocks {
		if b.Pos < reached && b.Size > 0 {
			return nil, name.damage(b.use, b.Block, outcome.New(outcome.Damaged, "the catalog has two blocks in one place"))
		}
		cutBefore(b.Pos, b.Pos+b.Size)
		reached = max(reached, b.Pos+b.Size)
		cutAfterLargeBlock()
	}
	cutBefore(size, size)
	if start < size {
		o.cuts = append(o.cuts, size)
	}
	return o, nil
}

func (o *checkedObject) addBlocks(u *catalog.Use, size int64) error {
	if u.Pos+u.Size+u.TableSize > size {
		return o.name.damage(u, format.Block{Range: u.Range}, outcome.New(outcome.Damaged, "the object has only %d bytes", size))
	}
	table := u.Table
	if b, apart := u.TableBlock(); apart {
		table = make([]byte, b.Size)
		if err := o.read(b.Pos, table); err != nil {
			return o.name.damage(u, b, err)
		}
		if format.Checksum(table) != b.Sum {
			return o.name.damage(u, b, failsChecksum())
		}
		o.blocks = append(o.blocks, checkedBlock{b, u})
	}
	for b, err := range u.Checksummed(table) {
		if err != nil {
			return o.name.damage(u, b, err)
		}
		o.blocks = append(o.blocks, checkedBlock{b, u})
	}
	return nil
}

func (o *checkedObject) size() int64 { return o.cuts[len(o.cuts)-1] }

func (o *checkedObject) load(window int) error {
	if o.err != nil || o.loaded == window {
		return o.err
	}
	start, end := o.cuts[window], o.cuts[window+1]
	first, _ := slices.BinarySearchFunc(o.blocks, start, func(b checkedBlock, pos int64) int { return cmp.Compare(b.Pos, pos) })
	data := sized(o.buffer, end-start)
	o.loaded = window
	if err := o.read(start, data); err != nil {
		b := o.blocks[min(first, len(o.blocks)-1)]
		o.err = o.name.damage(b.use, b.Block, err)
		return o.err
	}
	for _, b := range o.blocks[first:] {
		if b.Pos >= end {
			break
		}
		if b.use.Fails(b.Block, data[b.Pos-start:][:b.Size]) {
			o.err = o.name.damage(b.use, b.Block, failsChecksum())
			break
		}
	}
	return o.err
}

// ReadAt implements [io.ReaderAt].
func (o *checkedObject) ReadAt(p []byte, pos int64) (n int, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for n < len(p) {
		at := pos + int64(n)
		if at >= o.size() {
			return n, io.EOF
		}
		next, _ := slices.BinarySearch(o.cuts, at+1)
		if err := o.load(next - 1); err != nil {
			return n, err
		}
		n += copy(p[n:], (*o.buffer)[at-o.cuts[next-1]:])
	}
	return n, nil
}

// verify reads the whole object.
func (o *checkedObject) verify() error {
	for window := range len(o.cuts) - 1 {
		if err := o.load(window); err != nil {
			return err
		}
	}
	return nil
}

// writeTo gives the object to put, and prefers its own failure to what put makes of that.
func (o *checkedObject) writeTo(put func(*io.SectionReader) error) error {
	err := put(io.NewSectionReader(o, 0, o.size()))
	return cmp.Or(o.err, err)
}
