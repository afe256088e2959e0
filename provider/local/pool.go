package local

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// Deleted ledgers of at least recycleFrom bytes are kept for reuse: poolFiles of them, or as many
	// as were asked for in the last poolWindow. GC gives them back in bursts, and filling a new one
	// doubles what a busy writer writes.
	recycleFrom = 1 << 20
	poolFiles   = 4
	poolWindow  = 3 * time.Second
)

type freeFile struct {
	path string
	size int64
}

// pool keeps the files of deleted ledgers, while the store is busy and the disk has room. One that it fails to remove is found by the next Open.
type pool struct {
	fs vfs.FS

	mu    sync.Mutex  // guards all below
	files []freeFile  // the smallest first
	asked []time.Time // when files worth recycling were wanted
	// timer runs while there are more than poolFiles, and removing counts the calls that remove some.
	timer    *time.Timer
	removing sync.WaitGroup
	closed   bool
}

// take returns a file that is near the size wanted, if there is one.
func (p *pool) take(size int64) (freeFile, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if size >= recycleFrom {
		p.asked = append(p.recent(), time.Now())
	}
	for i, free := range p.files {
		if free.size >= size/2 && free.size <= size*2 {
			p.files = slices.Delete(p.files, i, i+1)
			return free, true
		}
	}
	return freeFile{}, false
}

// recent forgets the requests from before poolWindow, and returns the rest. The caller holds the lock.
func (p *pool) recent() []time.Time {
	p.asked = slices.DeleteFunc(p.asked, func(t time.Time) bool { return time.Since(t) >= poolWindow })
	return p.asked
}

func (p *pool) add(free freeFile) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.files = append(p.files, free)
	slices.SortFunc(p.files, func(a, b freeFile) int { return cmp.Compare(a.size, b.size) })
}

// shrink removes the files that are not in demand.
func (p *pool) shrink() {
	p.mu.Lock()
	keep := max(poolFiles, len(p.recent()))
	p.mu.Unlock()
	p.keep(keep)
}

// keep removes all but the n largest, which are the dearest to make. It returns how many it gave up.
func (p *pool) keep(n int) int {
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		return 0
	}
	surplus := slices.Clone(p.files[:max(len(p.files)-n, 0)])
	p.files = slices.Delete(p.files, 0, len(surplus))
	if len(p.files) > poolFiles {
		if p.timer == nil {
			p.timer = time.AfterFunc(poolWindow, p.shrink)
		} else {
			p.timer.Reset(poolWindow)
		}
	}
	p.removing.Add(1)
	defer p.removing.Done()
	p.mu.Unlock()
	for _, free := range surplus {
		_ = p.fs.Remove(free.path)
	}
	return len(surplus)
}

// close returns once the pool will change no more files.
func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	if p.timer != nil {
		p.timer.Stop()
	}
	p.mu.Unlock()
	p.removing.Wait()
}
