package local

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/headwater-log/headwater/outcome"
)

const (
	reserveName = "RESERVE"
	// reserveBytes is held in a file against others filling the disk; headroomBytes
	// is left free so that we do not fill it ourselves. Both are for metadata.
	reserveBytes  = 16 << 20
	headroomBytes = 16 << 20
	// floorBytes is what even a write that frees space must leave: room for a few journals, and for a flush of their changes.
	floorBytes = 4 << 20
)

// space keeps room for metadata on a filling disk, because giving space back
// takes metadata writes. Ledgers and objects are refused first.
type space struct {
	dir *directory
	// pool is given up before anything is refused. It is nil in a backup's copy.
	pool *pool
	// overwritesAllocate is set once a write to a prepared log has found the disk full, as it can on a
	// copy-on-write file system. Preparing a file then holds no room, so each frame must claim its own.
	overwritesAllocate atomic.Bool

	mu       sync.Mutex // guards all below
	reserved bool       // RESERVE is believed to hold its space
	claimed  int64      // promised to writes in progress
}

// free returns the bytes available, if the file system says.
func (s *space) free() (int64, bool) {
	usage, err := s.dir.fs.GetDiskUsage(s.dir.path)
	return int64(min(usage.AvailBytes, 1<<62)), err == nil
}

// claim admits n bytes of ledger or object. Call done once they are written, or not.
func (s *space) claim(n int64) (done func(), err error) {
	done, err = s.claimAboveHeadroom(n)
	if err != nil && s.emptyPool() {
		return s.claimAboveHeadroom(n)
	}
	return done, err
}

// emptyPool removes the files that are kept for reuse, and reports whether there were any.
func (s *space) emptyPool() bool {
	if s.pool == nil || s.pool.keep(0) == 0 {
		return false
	}
	_ = s.dir.sync(logsDir) // as in release
	return true
}

func (s *space) claimAboveHeadroom(n int64) (done func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if free, known := s.free(); known {
		need := s.claimed + n + headroomBytes
		if _, err := s.dir.fs.Stat(s.dir.at(reserveName)); err != nil {
			need += reserveBytes
			s.reserved = false
		}
		if free < need {
			return nil, noRoom(free, need)
		}
		if !s.reserved {
			s.reserved = s.reserve() == nil // without it we are only less safe from a full disk
		}
	}
	return s.promise(n), nil
}

// claimAboveFloor is claim for a write that lets more space be given back than it takes.
// It may spend the headroom, and the reserve too if that makes it fit.
func (s *space) claimAboveFloor(n int64) (done func(), err error) {
	s.makeRoom()
	s.mu.Lock()
	defer s.mu.Unlock()
	free, known := s.free()
	need := s.claimed + n + floorBytes
	if known && free < need {
		if free+reserveBytes < need || !s.removeReserve() {
			return nil, noRoom(free, need)
		}
	}
	return s.promise(n), nil
}

// promise counts n bytes as taken until done is called. The caller holds mu.
func (s *space) promise(n int64) (done func()) {
	s.claimed += n
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.claimed -= n
	}
}

func noRoom(free, need int64) error {
	full := outcome.New(outcome.NoSpace, "the disk has %d bytes free, and this write needs %d", free, need)
	full.Size, full.Limit = need, free
	return full
}

// fullness is Info.Check for the ledgers. It tells a process that has written nothing yet that the disk has no room for a small one.
func (p *Provider) fullness(ctx context.Context) []*outcome.Error {
	if p.enter(ctx) != nil {
		return nil // every other call reports that
	}
	defer p.leave()
	need := int64(headroomBytes + 1<<20)
	if _, err := p.dir.fs.Stat(p.dir.at(reserveName)); err != nil {
		need += reserveBytes
	}
	if free, known := p.space.free(); known && free < need {
		return []*outcome.Error{outcome.New(outcome.NoSpace, "the disk has %d bytes free, and appends need %d", free, need)}
	}
	return nil
}

// short reports whether the disk is so near to refusing writes that no file should be kept for reuse.
func (s *space) short() bool {
	free, known := s.free()
	return known && free < 2*(reserveBytes+headroomBytes)
}

// reserve makes RESERVE take its space. Preallocation may be missing, or as on ZFS succeed and hold nothing.
// The file is then filled with random bytes, because zeros would be compressed away.
func (s *space) reserve() error {
	path := s.dir.at(reserveName)
	f, err := s.dir.fs.OpenReadWrite(path, noCategory)
	if err != nil {
		return err
	}
	_ = f.Preallocate(0, reserveBytes) // what counts is its effect
	if err := f.Close(); err != nil {
		return err
	}
	info, err := s.dir.fs.Stat(path)
	if err != nil || max(allocated(info), info.Size()) >= reserveBytes {
		return err
	}
	if err := s.dir.writeFile(path, io.LimitReader(rand.Reader, reserveBytes)); err != nil {
		return errors.Join(err, s.dir.fs.Remove(path))
	}
	return nil
}

// makeRoom comes before a metadata write. It gives up the pool if the disk is short, and the reserve if it is still nearly full.
func (s *space) makeRoom() {
	if !s.short() {
		return
	}
	s.emptyPool()
	if free, known := s.free(); known && free < headroomBytes/2 {
		s.release()
	}
}

// release gives up the pool and the reserve. The next claim that finds room takes the reserve again.
func (s *space) release() {
	s.emptyPool()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeReserve()
}

// removeReserve reports whether there was a reserve to remove. The caller holds mu.
func (s *space) removeReserve() bool {
	s.reserved = false
	if err := s.dir.fs.Remove(s.dir.at(reserveName)); err != nil {
		return false
	}
	_ = s.dir.sync() // a copy-on-write file system reuses the blocks only once the removal is durable
	return true
}
