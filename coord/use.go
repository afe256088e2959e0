package coord

import (
	"context"
	"sync"

	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A bookmark's record has its latest owner, and cannot tell whether that owner is still at work.
// This file has what one process knows of that, in memory.

type bookmarkName struct {
	stream stream.ID
	name   string
}

// Use has [Bookmarks.InUse] report the bookmark, until release is called or it has another owner. release may be repeated.
// It is for this module's own packages. A host cannot call it.
func (b *Bookmark) Use(wiring.Key) (release func()) {
	e, key := b.of.e, bookmarkName{b.of.id, b.name}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.inUse[key] = b
	return sync.OnceFunc(func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.inUse[key] == b {
			delete(e.inUse, key)
		}
	})
}

// InUse reports whether a bookmark's owner is at work in this process, so that taking it would fence that owner.
// It is for this module's own packages. A host cannot call it.
func (bs Bookmarks) InUse(ctx context.Context, _ wiring.Key, name string) bool {
	bs.e.mu.Lock()
	owner := bs.e.inUse[bookmarkName{bs.id, name}]
	bs.e.mu.Unlock()
	return owner != nil && outcome.ClassOf(owner.Check(ctx)) != outcome.Fenced
}
