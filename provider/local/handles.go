package local

import (
	"io"
	"strings"
	"sync"
	"time"
)

// Opening an object costs half as much as a point read of it. But a handle that is kept hides the loss of its
// file, and keeps its space. So handles are kept only during a burst of reads, and only until a short period ends.
const (
	handlePeriod = 50 * time.Millisecond
	// burstReads in one period make a burst.
	burstReads = 64
	maxHandles = 128
)

type readerAtCloser interface {
	io.ReaderAt
	io.Closer
}

// handle is an open object. While it is kept, that counts as one user.
type handle struct {
	readerAtCloser
	users int // guarded by handles.mu
}

// handles has the objects that are open for reading.
type handles struct {
	mu    sync.Mutex // guards all below
	byKey map[string]*handle
	// reads counts those of this period, which timer ends. timer is nil between periods.
	reads int
	timer *time.Timer
	// forgotten counts the calls of forget, so that a file which was opened before its deletion is not kept after it.
	forgotten uint64
}

// keepable is false for the store's marker, whose key has no prefix. Reading that must prove that the objects are in their place now.
func keepable(key string) bool { return strings.Contains(key, "/") }

// get returns an object's handle, which the caller must release.
func (hs *handles) get(key string, open func() (readerAtCloser, error)) (*handle, error) {
	hs.mu.Lock()
	hs.reads++
	if hs.timer == nil {
		hs.timer = time.AfterFunc(handlePeriod, hs.endPeriod)
	}
	if h := hs.byKey[key]; h != nil {
		h.users++
		hs.mu.Unlock()
		return h, nil
	}
	forgotten := hs.forgotten
	hs.mu.Unlock()

	file, err := open()
	if err != nil {
		return nil, err
	}
	h := &handle{file, 1}
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.reads > burstReads && keepable(key) && hs.forgotten == forgotten && len(hs.byKey) < maxHandles && hs.byKey[key] == nil {
		if hs.byKey == nil {
			hs.byKey = map[string]*handle{}
		}
		hs.byKey[key] = h
		h.users++
	}
	return h, nil
}

// release ends one use of a handle. The last closes it, outside the lock: that is when a removed file's blocks are freed.
func (hs *handles) release(h *handle) {
	hs.mu.Lock()
	h.users--
	last := h.users == 0
	hs.mu.Unlock()
	if last {
		_ = h.Close() // it was only read
	}
}

// forget follows the removal of an object's file.
func (hs *handles) forget(key string) {
	hs.mu.Lock()
	hs.forgotten++
	h := hs.byKey[key]
	delete(hs.byKey, key)
	hs.mu.Unlock()
	if h != nil {
		hs.release(h)
	}
}

// endPeriod keeps no handle any longer.
func (hs *handles) endPeriod() {
	hs.mu.Lock()
	kept := hs.byKey
	if hs.timer != nil {
		hs.timer.Stop()
	}
	hs.byKey, hs.reads, hs.timer = nil, 0, nil
	hs.mu.Unlock()
	for _, h := range kept {
		hs.release(h)
	}
}
