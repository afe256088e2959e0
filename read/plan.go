package read

import (
	"context"

	"github.com/headwater-log/headwater/stream"
)

// quota bounds a plan. It ends with the block that reaches any one of the bounds.
type quota struct {
	from, until stream.Offset
	bytes       int64
	entries     int
	// last says that no plan will follow, so a large block that passes bytes is better left out.
	last bool
}

// largeBlock is more than a block is filled to, so most of one that is larger is its last entry.
const largeBlock = 128 << 10

// plan appends the blocks to load to pieces. It adds at least one, unless there is an error or a loss.
// It ends before a range that has been declared lost, and sets lostEnd.
// With an error it returns the blocks that lie before it, and the source that is at fault, if one is.
func (w *walker) plan(ctx context.Context, want quota, pieces []piece) (_ []piece, culprit *source, err error) {
	const maxPieces = 4096
	w.lostEnd = 0
	for at := want.from; ; {
		src, err := w.next(ctx, at)
		if err != nil {
			return pieces, nil, err
		}
		if src.Lost {
			w.lostEnd = src.End
			return pieces, nil, nil
		}
		table, marks, err := w.e.table(ctx, src)
		if err != nil {
			return pieces, src, err
		}
		for b, err := range src.BlocksAfter(table, marks.Before(&src.Extent, at)) {
			if err != nil {
				return pieces, src, src.Damage(b.Range, err)
			}
			if b.End <= at {
				continue
			}
			size := max(b.Size, b.Plain)
			payload := size - size/64 // a block's size includes its framing
			w.cut = want.last && len(pieces) > 0 && size > largeBlock && payload > want.bytes
			if w.cut {
				return pieces, nil, nil
			}
			pieces = append(pieces, piece{Block: b, src: src})
			want.bytes -= payload
			if b.Start < at {
				// The part of the block that lies before the offset does not count.
				want.bytes += int64(float64(size) * float64(at-b.Start) / float64(b.End-b.Start))
			}
			want.entries -= int(min(int64(b.End-at), size))
			at = b.End
			if at >= want.until || want.bytes <= 0 || want.entries <= 0 || len(pieces) == maxPieces {
				return pieces, nil, nil
			}
		}
	}
}
