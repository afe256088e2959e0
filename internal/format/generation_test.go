package format

import (
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

// noiseThenZeros returns entries of 1 KiB from offset 7, of which only the second half compress.
func noiseThenZeros(n int) (entries []stream.Entry) {
	noise := rand.NewChaCha8([32]byte{})
	for i := range n {
		value := make([]byte, 1<<10)
		if i < n/2 {
			_, _ = noise.Read(value)
		}
		entries = append(entries, stream.Entry{Offset: stream.Offset(7 + i), Span: 1, Time: time.Unix(0, 1), Value: value})
	}
	return entries
}

// generationOf returns the last of two equal sections, and its table.
func generationOf(t *testing.T, entries []stream.Entry, fine bool) (x Extent, table []byte) {
	w := NewWriter(io.Discard, 0)
	w.Fine = fine
	for range 2 {
		w.Begin(1, stream.Committed, entries[0].Offset)
		for i := range entries {
			check.OK(t, w.Add(&entries[i]))
		}
		w.EndBlock()
		table = slices.Clone(w.section.Table)
		s, err := w.End(entries[len(entries)-1].End(), 0, 0)
		check.OK(t, err)
		x = s.Extent
	}
	return x, table
}

func TestAFineWriterStoresWhatDoesNotCompressInSmallBlocks(t *testing.T) {
	const half = 8 << 20
	x, table := generationOf(t, noiseThenZeros(2*half>>10), true)
	var small, compressed int64
	for b, err := range x.Blocks(table) {
		check.OK(t, err)
		compressed += b.Plain
		if b.Plain == 0 && b.Size < 2*walBlockBytes {
			small += b.Size
		}
	}
	check.True(t, small > half*9/10)
	check.True(t, compressed > half-maxPlainRun)
}

func TestEntriesMatchTheTableOfEitherKindOfWriter(t *testing.T) {
	for _, fine := range []bool{false, true} {
		entries := noiseThenZeros(4000)
		x, _ := generationOf(t, entries, fine)
		check.True(t, x.MatchesTable(entries))
		entries[100].Value[0]++
		check.True(t, !x.MatchesTable(entries))
	}
}

func TestATableReadsTheSameFromEachMark(t *testing.T) {
	x, table := generationOf(t, noiseThenZeros(2000), true)
	collect := func(m Mark) (blocks []Block) {
		for b, err := range x.BlocksAfter(table, m) {
			check.OK(t, err)
			blocks = append(blocks, b)
		}
		return blocks
	}
	all, marks := collect(Mark{}), x.MarkTable(table)
	for at := x.Start; at < x.End; at++ {
		rest := collect(marks.Before(&x, at))
		holder := slices.IndexFunc(rest, func(b Block) bool { return b.Contains(at) })
		check.True(t, holder >= 0 && holder < rowsPerMark)
		check.True(t, slices.Equal(rest, all[len(all)-len(rest):]))
	}
	check.Equal(t, len(x.MarkTable(table[:len(table)-1])), 0)
}

// A compacted view is one section however large it is, and a reader fetches again each time a table that its cache cannot hold.
func TestAFineWriterGoesBackToLargeBlocksInAHugeSection(t *testing.T) {
	value := make([]byte, walBlockBytes)
	noise := rand.NewChaCha8([32]byte{})
	w := NewWriter(io.Discard, 0)
	w.Fine = true
	w.Begin(1, stream.Compacted, 0)
	rowsFor := func(entries int) int {
		before := len(w.section.Table)
		for range entries {
			_, _ = noise.Read(value)
			check.OK(t, w.Add(&stream.Entry{Offset: w.block.End, Span: 1, Time: time.Unix(0, 1), Value: value}))
		}
		return len(w.section.Table) - before
	}
	early := rowsFor(1000)
	w.section.Table = append(w.section.Table, make([]byte, 1<<20)...) // as after half a gibibyte
	rowsFor(maxPlainRun / walBlockBytes)
	check.True(t, rowsFor(1000) < early/4)
}
