package format

import (
	"sort"

	"github.com/headwater-log/headwater/stream"
)

// A table's rows have no fixed size, and each counts from the one before, so it can only be read forwards.
// Marks are places at which a reader can begin instead. They are never stored.

const (
	rowsPerMark = 8
	// MarkBytes is the memory of a mark.
	MarkBytes = 24
)

// Mark is the place between two rows of a block table. Its zero value is the table's start.
type Mark struct {
	// row is where the next row begins. The blocks before it take up so many offsets and bytes.
	row     int
	offsets stream.Offset
	bytes   int64
}

// Marks are some of a table's, in order.
type Marks []Mark

// MarkTable returns marks for the extent's table. One that is malformed has none, so that whoever reads it meets the error.
func (x *Extent) MarkTable(table []byte) (marks Marks) {
	c, rows := Codec{buf: table, decoding: true}, 0
	for b, err := range x.Blocks(table) {
		if err != nil {
			return nil
		}
		if rows > 0 && rows%rowsPerMark == 0 {
			marks = append(marks, Mark{len(table) - len(c.buf), b.Start - x.Start, b.Pos - x.Pos})
		}
		_, _, _, _, _ = c.uvarint(), c.uvarint(), c.uvarint(), c.uvarint(), c.take(4)
		rows++
	}
	return marks
}

// Before returns the last mark before the block that holds an offset of the extent.
func (marks Marks) Before(x *Extent, at stream.Offset) Mark {
	after := sort.Search(len(marks), func(i int) bool { return x.Start+marks[i].offsets > at })
	if after == 0 {
		return Mark{}
	}
	return marks[after-1]
}
