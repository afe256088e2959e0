package read

import (
	"strings"
	"sync"
	"unsafe"

	"github.com/headwater-log/headwater/stream"
)

// Filling new memory, and collecting it, costs more than reading from the page cache.
// This file has the ways in which a read avoids it.

const (
	entrySize  = int64(unsafe.Sizeof(stream.Entry{}))
	headerSize = int64(unsafe.Sizeof(stream.Header{}))
)

// headerBytes is the memory of an entry's decoded headers, whose values stay in its block.
func headerBytes(e *stream.Entry) int64 {
	size := int64(len(e.Headers)) * headerSize
	for i := range e.Headers {
		size += int64(len(e.Headers[i].Name))
	}
	return size
}

// fitting returns how many of the first entries fit in limit once detached, and their
// memory. The first always counts, so that a reader moves on.
func fitting(entries []stream.Entry, limit int64) (n int, size int64) {
	for ; n < len(entries); n++ {
		e := &entries[n]
		more := entrySize + e.Size() + headerBytes(e)
		if n > 0 && size+more > limit {
			break
		}
		size += more
	}
	return n, size
}

// arena hands out the memory of a buffer. A nil one hands out new memory.
type arena []byte

// take returns n bytes, which are not cleared. What was taken before stays where it is.
func (a *arena) take(n int64) []byte {
	if a == nil {
		return uncleared(n)
	}
	if int64(cap(*a)-len(*a)) < n {
		size := int64(len(*a)) + n // so that the same read fits next time
		*a = make(arena, 0, size+size/8)
	}
	start := len(*a)
	*a = (*a)[:start+int(n)]
	return (*a)[start:len(*a):len(*a)]
}

// uncleared returns new memory. Clearing it would take three quarters as long as filling and verifying it, and
// a strings.Builder is the one way that Go offers to do without. Nothing uses the builder's string afterwards.
func uncleared(n int64) []byte {
	const large = 32 << 10 // a smaller one is cleared in the CPU's cache, and could be rounded up
	if n <= large {
		return make([]byte, n)
	}
	var b strings.Builder
	b.Grow(int(n))
	_ = b.WriteByte(0) // an empty string need not point to the memory
	return unsafe.Slice(unsafe.StringData(b.String()), b.Cap())[:n:n]
}

// refilled returns the room for entries after a read has filled or outgrown it. It clears
// what is left of the read before, or each such entry would keep its whole fetch in memory.
func refilled(room, entries []stream.Entry) []stream.Entry {
	if cap(entries) > cap(room) {
		return entries
	}
	clear(room[min(len(entries), len(room)):])
	return room[:len(entries)]
}

// trimBuffer lets go of what an earlier, larger read has left in a buffer that a read has just filled.
func trimBuffer(b *stream.Buffer, req *stream.ReadRequest, entries []stream.Entry) {
	size, used := int64(cap(b.Bytes)), int64(len(b.Bytes))
	limit := max(req.MaxBytes, defaultBytes)
	// A reader of very large entries would only have to allocate it again.
	needed := (used-heldSlack)/2 > limit && used >= size/2
	if size/3 > limit && !needed {
		detach(entries)
		b.Bytes = nil
	}
	if cap(b.Entries)/2 > max(req.MaxEntries, defaultEntries) {
		b.Entries = nil
	}
}

// smallBlock is the size up to which a lone block is fetched into a workspace, and only the entries wanted are kept.
const smallBlock = largeBlock

// workspace is memory that no result points into.
type workspace struct {
	pieces []piece
	block  arena
}

type workspaces struct{ pool sync.Pool }

func (ws *workspaces) get() *workspace {
	if w, ok := ws.pool.Get().(*workspace); ok {
		return w
	}
	return new(workspace)
}

func (ws *workspaces) put(w *workspace) {
	clear(w.pieces)
	ws.pool.Put(w)
}

// detach gives entries bytes of their own.
func detach(entries []stream.Entry) {
	var size int64
	for i := range entries {
		size += entries[i].Size()
	}
	own := make([]byte, 0, size)
	move := func(b *[]byte) {
		if *b != nil { // nil and empty stay distinct
			start := len(own)
			own = append(own, *b...)
			*b = own[start:len(own):len(own)]
		}
	}
	for i := range entries {
		e := &entries[i]
		move(&e.Key)
		move(&e.Value)
		for j := range e.Headers {
			move(&e.Headers[j].Value)
		}
	}
}
