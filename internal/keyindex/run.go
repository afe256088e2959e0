package keyindex

import (
	"crypto/sha256"
	"encoding/binary"
	"io"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A run is a container with no sections, so that whoever reads objects without the catalog can tell whose it is:
//
//	run        segment … | the container's directory
//	segment    row … | page …
//	row        a page's first hash (8) | first offset (8) | where it ends in the segment (4) | its checksum (4)
//	page       for each posting: its hash less the one before | its offset, less the one before if the hashes are equal
//
// The run's record has the first posting of each segment. So one request finds any posting, if it reads the
// whole segment. Where requests are cheap, a search keeps the rows in memory and reads one page.
const (
	rowBytes     = 24
	pagePostings = 128
	// A run has up to maxSegments, which keeps its record small. Each but the last has at least minSegmentPages.
	maxSegments, minSegmentPages = 256, 32
	// maxRunPostings bounds merges. A run of that size is about a gigabyte.
	maxRunPostings = 1 << 27
)

type posting = catalog.Posting

// hashOf returns 48 bits. The hash is a cryptographic one, or users could choose keys that slow down the search for another's.
func hashOf(key []byte) uint64 {
	sum := sha256.Sum256(key)
	return binary.BigEndian.Uint64(sum[:]) >> 16
}

// runWriter encodes postings, which it is given in order.
type runWriter struct {
	out io.Writer
	run *catalog.KeyRun
	// segmentPages is the size of a segment.
	segmentPages int

	// rows and pages are the open segment so far. A row's end counts from the first page until the segment is closed.
	rows, pages []byte
	// The open page begins at pageStart, with first, and has count postings.
	pageStart, count int
	first, last      posting
}

// newRunWriter returns a writer that fills in a run's record. There are at most so many postings.
func newRunWriter(out io.Writer, run *catalog.KeyRun, postings int64) *runWriter {
	return &runWriter{out: out, run: run, segmentPages: max(minSegmentPages, int(postings/pagePostings/maxSegments)+1)}
}

func (w *runWriter) add(p posting) error {
	if w.count == 0 {
		w.first, w.last = p, posting{}
	}
	offset := p.Last
	if p.Hash == w.last.Hash {
		offset -= w.last.Last
	}
	w.pages = binary.AppendUvarint(binary.AppendUvarint(w.pages, p.Hash-w.last.Hash), uint64(offset))
	w.last = p
	w.run.Postings++
	w.count++
	if w.count < pagePostings {
		return nil
	}
	w.endPage()
	if len(w.rows)/rowBytes < w.segmentPages {
		return nil
	}
	return w.endSegment()
}

func (w *runWriter) endPage() {
	le := binary.LittleEndian
	w.rows = le.AppendUint64(le.AppendUint64(w.rows, w.first.Hash), uint64(w.first.Last))
	w.rows = le.AppendUint32(le.AppendUint32(w.rows, uint32(len(w.pages))), format.Checksum(w.pages[w.pageStart:]))
	w.pageStart, w.count = len(w.pages), 0
}

func (w *runWriter) endSegment() error {
	for at := 16; at < len(w.rows); at += rowBytes {
		binary.LittleEndian.PutUint32(w.rows[at:], binary.LittleEndian.Uint32(w.rows[at:])+uint32(len(w.rows)))
	}
	segment := catalog.KeySegment{First: directory(w.rows).first(0), Pos: w.run.Size, DirectorySize: int64(len(w.rows)), DirectorySum: format.Checksum(w.rows)}
	data := append(w.rows, w.pages...)
	segment.Size, segment.Sum = int64(len(data)), format.Checksum(data)
	w.run.Segments = append(w.run.Segments, segment)
	w.rows, w.pages, w.pageStart = data[:0], w.pages[:0], 0
	return w.write(data)
}

func (w *runWriter) write(data []byte) error {
	w.run.Size += int64(len(data))
	_, err := w.out.Write(data)
	return err
}

// close ends the run, as an object of a store.
func (w *runWriter) close(store uint64) error {
	if w.count > 0 {
		w.endPage()
	}
	if len(w.rows) > 0 {
		if err := w.endSegment(); err != nil {
			return err
		}
	}
	return w.write((&format.Directory{Store: store}).AppendTo(nil))
}

// directory is the rows of a segment.
type directory []byte

func (d directory) pages() int { return len(d) / rowBytes }

func (d directory) first(page int) posting {
	row := d[page*rowBytes:]
	return posting{Hash: binary.LittleEndian.Uint64(row), Last: stream.Offset(binary.LittleEndian.Uint64(row[8:]))}
}

// locate returns where a page lies in its segment, which has a size, and the page's checksum.
func (d directory) locate(page int, size int64) (start, end int64, sum uint32, err error) {
	row := d[page*rowBytes:]
	start, end = int64(len(d)), int64(binary.LittleEndian.Uint32(row[16:]))
	if page > 0 {
		start = int64(binary.LittleEndian.Uint32(d[(page-1)*rowBytes+16:]))
	}
	if start >= end || end > size {
		return 0, 0, 0, errMalformed()
	}
	return start, end, binary.LittleEndian.Uint32(row[20:]), nil
}

// appendPage appends the postings of a page whose hashes lie between two, inclusive.
func appendPage(postings []posting, page []byte, low, high uint64) ([]posting, error) {
	var p posting
	for len(page) > 0 {
		step, n := binary.Uvarint(page)
		offset, m := binary.Uvarint(page[max(n, 0):])
		if n <= 0 || m <= 0 {
			return postings, errMalformed()
		}
		page = page[n+m:]
		if step != 0 {
			p = posting{Hash: p.Hash + step}
		}
		p.Last += stream.Offset(offset)
		if p.Hash > high {
			break
		}
		if p.Hash >= low {
			postings = append(postings, p)
		}
	}
	return postings, nil
}

// appendSegment appends all the postings of a segment's bytes.
func appendSegment(postings []posting, s *catalog.KeySegment, data []byte) ([]posting, error) {
	rows := directory(data[:s.DirectorySize])
	for page := range rows.pages() {
		start, end, _, err := rows.locate(page, s.Size)
		if err == nil {
			postings, err = appendPage(postings, data[start:end], 0, 1<<64-1)
		}
		if err != nil {
			return postings, err
		}
	}
	return postings, nil
}

// isSound reports whether a run's record describes bytes that can be read within bounds.
func isSound(run *catalog.KeyRun) bool {
	for i := range run.Segments {
		s := &run.Segments[i]
		if s.DirectorySize < rowBytes || s.DirectorySize%rowBytes != 0 || s.DirectorySize > s.Size || s.Size > format.MaxBlockBytes {
			return false
		}
	}
	return run.Err == nil && run.Start < run.End
}

func errMalformed() error { return outcome.New(outcome.Damaged, "a run of the key index is malformed") }
