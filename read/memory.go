package read

import (
	"sync"

	"github.com/headwater-log/headwater/stream"
)

// Filling new memory, and collecting it, costs more than reading from the page cache.
// This file has the ways in which a read avoids it.

// arena hands out the memory of a buffer. A nil one hands out new memory.
type arena []byte

// take returns n bytes, which hold anything. What was taken before stays where it is.
func (a *arena) take(n int64) []byte {
	if a == nil {
		return make([]byte, n)
	}
	if int64(cap(*a)-len(*a)) < n {
		*a = make(arena, 0, max(n+n/8, 2*int64(cap(*a))))
	}
	start := len(*a)
	*a = (*a)[:start+int(n)]
	return (*a)[start:len(*a):len(*a)]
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

// smallBlock is the size up to which a lone block is fetched into a workspace, and only the entries wanted are kept.
const smallBlock = 32 << 10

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
		if start := len(own); *b != nil {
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
