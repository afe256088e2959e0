package keyindex

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/stream"
)

// Twins are two keys with one hash.
var Twins = [2]string{"d4746d089208", "b810222c3c1d"}

func TestTheHashIsPartOfTheFormat(t *testing.T) {
	check.Equal(t, hashOf([]byte("abc")), 0xba7816bf8f01)
	check.Equal(t, hashOf([]byte(Twins[0])), hashOf([]byte(Twins[1])))
}

func encode(t testing.TB, postings []posting) (*catalog.KeyRun, []byte) {
	var out bytes.Buffer
	run := &catalog.KeyRun{Range: stream.Range{End: 1 << 62}}
	w := newRunWriter(&out, run, int64(len(postings)))
	for _, p := range postings {
		check.OK(t, w.add(p))
	}
	check.OK(t, w.close(7))
	return run, out.Bytes()
}

func TestARunReadsBackAsItWasWritten(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{0, 1, pagePostings, pagePostings + 1, pagePostings * minSegmentPages, 20_000} {
		var postings, got []posting
		for range n {
			postings = append(postings, posting{Hash: rng.Uint64N(50) * (1<<48/50 - 1), Last: stream.Offset(rng.Int64N(1 << 62))})
		}
		slices.SortFunc(postings, func(a, b posting) int { return cmp.Or(cmp.Compare(a.Hash, b.Hash), cmp.Compare(a.Last, b.Last)) })
		run, data := encode(t, postings)
		check.True(t, isSound(run))
		check.Equal(t, run.Size, int64(len(data)))
		for i, s := range run.Segments {
			check.Equal(t, format.Checksum(data[s.Pos:][:s.Size]), s.Sum)
			got = check.Must(appendSegment(got, &run.Segments[i], data[s.Pos:][:s.Size]))(t)
		}
		check.Equal(t, got, postings)
		container, found := format.FindDirectory(data)
		check.True(t, found && container.Store == 7)
	}
}

func TestTheLargestRunsRecordFitsInAValue(t *testing.T) {
	w := newRunWriter(nil, nil, maxRunPostings)
	check.True(t, w.segmentPages*pagePostings*maxSegments >= maxRunPostings)
	segment := catalog.KeySegment{First: posting{Hash: 1<<48 - 1, Last: 1 << 62}, Pos: 1 << 40, Size: 1 << 29, DirectorySize: 1 << 29, Sum: 1 << 31, DirectorySum: 1 << 31}
	check.True(t, len(format.Encode(&catalog.KeyRun{Segments: slices.Repeat([]catalog.KeySegment{segment}, maxSegments)})) < 16<<10)
}

func FuzzSegment(f *testing.F) {
	run, data := encode(f, []posting{{Hash: 1, Last: 2}, {Hash: 1, Last: 300}, {Hash: 9, Last: 0}})
	f.Add(data[:run.Segments[0].Size], run.Segments[0].DirectorySize)
	f.Fuzz(func(t *testing.T, data []byte, rows int64) {
		run := catalog.KeyRun{Range: stream.Range{End: 1}, Segments: []catalog.KeySegment{{Size: int64(len(data)), DirectorySize: rows}}}
		if isSound(&run) {
			postings, _ := appendSegment(nil, &run.Segments[0], data)
			check.True(t, len(postings) <= len(data)*int(rows/rowBytes))
		}
	})
}
