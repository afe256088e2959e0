// Package spool sorts more records than fit in memory.
package spool

import (
	"bufio"
	"container/heap"
	"encoding/binary"
	"io"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// runBytes is how much is sorted in memory, and overhead is what a record costs there beside its bytes.
	runBytes, overhead = 8 << 20, 64
	// A record in the file is its key's length, its value's length and the value's checksum, and then the two.
	headerBytes = 12
)

// Spool takes records in any order, and gives them back in the order of their keys. Sorted runs go to
// one temporary file, which a small spool never makes. It is not safe for concurrent use.
type Spool struct {
	dir   string
	limit int

	pending      []provider.KV
	pendingBytes int

	file *os.File
	// named says that the file still has a name, because the system cannot remove one that is open.
	named bool
	// ends has the position after each run.
	ends []int64
}

// New returns a spool whose file goes in a directory, or with "" in the system's for temporary files.
func New(dir string) *Spool { return &Spool{dir: dir, limit: runBytes} }

// Add takes a record, and may keep its value.
func (s *Spool) Add(kv provider.KV) error {
	s.pending = append(s.pending, kv)
	s.pendingBytes += len(kv.Key) + len(kv.Value) + overhead
	if s.pendingBytes < s.limit {
		return nil
	}
	return s.spill()
}

func (s *Spool) sort() {
	slices.SortFunc(s.pending, func(a, b provider.KV) int { return strings.Compare(a.Key, b.Key) })
}

func (s *Spool) spill() error {
	if s.file == nil {
		file, err := os.CreateTemp(s.dir, "headwater-spool-")
		if err != nil {
			return failure(err)
		}
		s.file = file
		s.named = os.Remove(file.Name()) != nil // so that a killed process leaves nothing
	}
	s.sort()
	out := bufio.NewWriterSize(s.file, 256<<10)
	var header [headerBytes]byte
	for _, kv := range s.pending {
		binary.LittleEndian.PutUint32(header[0:], uint32(len(kv.Key)))
		binary.LittleEndian.PutUint32(header[4:], uint32(len(kv.Value)))
		binary.LittleEndian.PutUint32(header[8:], format.Checksum(kv.Value))
		// Flush returns the first error of these.
		_, _ = out.Write(header[:])
		_, _ = out.WriteString(kv.Key)
		_, _ = out.Write(kv.Value)
	}
	if err := out.Flush(); err != nil {
		return failure(err)
	}
	end, err := s.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return failure(err)
	}
	s.ends = append(s.ends, end)
	clear(s.pending)
	s.pending, s.pendingBytes = s.pending[:0], 0
	return nil
}

// All yields the records in order. An error ends the sequence. The caller may keep them, and must not call Add meanwhile.
func (s *Spool) All() iter.Seq2[provider.KV, error] {
	return func(yield func(provider.KV, error) bool) {
		if s.file != nil {
			if err := s.merge(yield); err != nil {
				yield(provider.KV{}, err)
			}
			return
		}
		s.sort()
		for _, kv := range s.pending {
			if !yield(kv, nil) {
				return
			}
		}
	}
}

func (s *Spool) merge(yield func(provider.KV, error) bool) error {
	if len(s.pending) > 0 {
		if err := s.spill(); err != nil {
			return err
		}
	}
	s.pending = nil
	var open runs
	var start int64
	for _, end := range s.ends {
		r := &run{in: bufio.NewReaderSize(io.NewSectionReader(s.file, start, end-start), 16<<10), left: end - start}
		if err := r.advance(); err != nil {
			return err
		}
		open, start = append(open, r), end
	}
	heap.Init(&open)
	for len(open) > 0 && yield(open[0].head, nil) {
		if open[0].left == 0 {
			heap.Pop(&open)
			continue
		}
		if err := open[0].advance(); err != nil {
			return err
		}
		heap.Fix(&open, 0)
	}
	return nil
}

// Close removes the file. It may be repeated.
func (s *Spool) Close() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is wanted
		if s.named {
			_ = os.Remove(s.file.Name())
		}
	}
	*s = Spool{dir: s.dir, limit: s.limit}
}

// run is a sorted part of the file. head is its first record that has not been yielded, and left counts the bytes after that.
type run struct {
	in   *bufio.Reader
	head provider.KV
	left int64
}

func (r *run) advance() error {
	var header [headerBytes]byte
	if _, err := io.ReadFull(r.in, header[:]); err != nil {
		return failure(err)
	}
	key, value := int64(binary.LittleEndian.Uint32(header[0:])), int64(binary.LittleEndian.Uint32(header[4:]))
	r.left -= headerBytes + key + value
	if r.left < 0 {
		return failure(io.ErrUnexpectedEOF)
	}
	both := make([]byte, key+value)
	if _, err := io.ReadFull(r.in, both); err != nil {
		return failure(err)
	}
	if format.Checksum(both[key:]) != binary.LittleEndian.Uint32(header[8:]) {
		return outcome.New(outcome.Unavailable, "a temporary file has not kept what was written to it")
	}
	r.head = provider.KV{Key: string(both[:key]), Value: both[key:]}
	return nil
}

// runs is a heap, by their heads.
type runs []*run

func (h runs) Len() int           { return len(h) }
func (h runs) Less(i, j int) bool { return h[i].head.Key < h[j].head.Key }
func (h runs) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *runs) Push(r any)        { *h = append(*h, r.(*run)) }

func (h *runs) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func failure(err error) error {
	return outcome.Wrap(outcome.Unavailable, err, "using a temporary file")
}
