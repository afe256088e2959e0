package local

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/headwater-log/headwater/internal/owner"
	"github.com/headwater-log/headwater/outcome"
)

var (
	// errHeld says that someone else has a lock.
	errHeld = errors.New("the lock is held")
	// errNoLocks says that nobody can have one.
	errNoLocks = errors.New("locks are not supported")
)

// storeLock gives this process the sole use of a directory.
//
// It locks the directory itself, which nobody can remove as stale; meta/ and logs/, which a link or a mount can
// share with another directory; and the file LOCK, which is all that the first release locks. Files are reached
// by their paths, so the locks are worth something only while those paths lead to what was locked. check makes
// sure of that, and comes before every change to a name.
type storeLock struct {
	dir  directory // on the bare file system
	os   osFS      // the same, if it is on a disk
	halt *halt

	mu       sync.Mutex  // guards all below
	dirLocks []io.Closer // none where directories cannot be locked
	fileLock io.Closer   // nil until LOCK exists
	file     fs.FileInfo // what fileLock is on
	// dirs maps the path of each locked directory to what it led to then.
	dirs map[string]fs.FileInfo
	// lost says that check has found a path to lead elsewhere, and released that the store has been closed. Both are final.
	lost, released bool
}

// acquire takes the locks, but creates nothing: a missing LOCK is left to complete.
func (l *storeLock) acquire() (err error) {
	if !l.dir.onDisk {
		l.fileLock, err = l.dir.fs.Lock(l.dir.at(lockName))
		return l.refusal(err)
	}
	if err := l.lockDirs(); err != nil {
		return err
	}
	l.fileLock, l.file, err = l.os.lockFile(l.dir.at(lockName), os.O_RDWR)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return l.refusal(err)
}

// complete creates and locks LOCK, if it was missing. Whoever has created it since may have changed the store.
func (l *storeLock) complete() (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fileLock == nil {
		l.fileLock, l.file, err = l.os.lockFile(l.dir.at(lockName), os.O_RDWR|os.O_CREATE|os.O_EXCL)
		owner.Inherit(l.dir.path, l.dir.at(lockName))
	}
	return l.refusal(err)
}

// refusal classes the error of taking a lock, which may be nil.
func (l *storeLock) refusal(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errHeld) || errors.Is(err, fs.ErrExist) || (!l.dir.onDisk && errors.Is(err, syscall.EAGAIN)):
		return outcome.New(outcome.Locked, "%s is already open in %s (a lock ends with its process, so %s is never stale)", l.dir.path, l.holder(), lockName)
	case errors.Is(err, errNoLocks):
		return outcome.Wrap(outcome.Unsupported, err, "the file system of %s cannot lock files, so nothing would keep a second process out; mount it with locking, or use another", l.dir.path)
	case errors.Is(err, syscall.ENOLCK):
		return outcome.Wrap(outcome.Unavailable, err, "the system has no lock to give for %s, which does not mean that it is open; on NFS, see that the lock service runs", l.dir.path)
	}
	return failure(err, "locking "+l.dir.path)
}

// holder names the process that has the directory, as far as the system tells.
func (l *storeLock) holder() string {
	var pid int
	var program string
	if l.dir.onDisk {
		pid, program = lockHolder(l.dir.at(lockName))
	}
	switch {
	case pid == 0:
		return "this or another process"
	case pid == os.Getpid():
		return fmt.Sprintf("process %d (%q), which is this one", pid, program)
	case program == "":
		return fmt.Sprintf("process %d", pid)
	}
	return fmt.Sprintf("process %d (%q)", pid, program)
}

// lockDirs locks the directory, and those of meta/ and logs/ that exist by now.
func (l *storeLock) lockDirs() error {
	if !l.dir.onDisk {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.lockDir(l.dir.path); err != nil {
		return err
	}
	for _, name := range historyDirs {
		if l.dir.lacks(name) {
			continue
		}
		if err := l.lockDir(l.dir.at(name)); err != nil {
			return err
		}
	}
	return nil
}

// lockDir locks a directory, and has check make sure that its path goes on leading to it. The caller holds mu.
func (l *storeLock) lockDir(path string) error {
	if l.dirs[path] != nil {
		return nil
	}
	info, err := statNow(path)
	if err != nil {
		return failure(err, "looking at "+path)
	}
	// Two links may lead to one directory, and its second lock would be refused.
	locked := false
	for _, other := range l.dirs {
		locked = locked || os.SameFile(info, other)
	}
	l.dirs[path] = info
	if locked {
		return nil
	}
	lock, err := l.os.lockDirectory(path)
	if errors.Is(err, errHeld) && path != l.dir.path {
		return outcome.New(outcome.Locked, "%s is shared with another store, which is open", path)
	}
	if lock != nil {
		l.dirLocks = append(l.dirLocks, lock)
	}
	return l.refusal(err)
}

// check stops the provider if the directory is no longer ours alone. It puts back a LOCK that was removed.
func (l *storeLock) check() error {
	if !l.dir.onDisk {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lost {
		return l.halt.err()
	}
	if l.released {
		return fs.ErrClosed
	}
	if l.fileLock == nil {
		return nil // nothing is written before complete
	}
	for path, want := range l.dirs {
		info, err := os.Stat(path)
		if err != nil && !isAbsent(err) {
			return failure(err, "looking at "+path)
		}
		if err != nil || !os.SameFile(info, want) {
			return l.lose(outcome.New(outcome.Damaged, "%s was moved, removed or replaced while the store was open", path))
		}
	}
	return l.checkLockFile()
}

// checkLockFile makes sure that LOCK is still the file that was locked. The caller holds mu.
func (l *storeLock) checkLockFile() error {
	path := l.dir.at(lockName)
	info, err := os.Stat(path)
	if isAbsent(err) {
		err = l.relock()
		info = l.file
	}
	if errors.Is(err, errHeld) || errors.Is(err, fs.ErrExist) || (err == nil && !os.SameFile(info, l.file)) {
		// Even if nobody holds it now, a process of the first release may have come and gone.
		return l.lose(outcome.New(outcome.Locked, "%s was replaced while the store was open, so another process may have used the store", path))
	}
	if err != nil {
		return failure(err, "keeping "+path)
	}
	return nil
}

// relock creates and locks a new LOCK, in the place of one that was removed.
func (l *storeLock) relock() error {
	lock, info, err := l.os.lockFile(l.dir.at(lockName), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	_ = l.fileLock.Close() // its file has no name any more
	l.fileLock, l.file = lock, info
	return nil
}

func (l *storeLock) lose(cause error) error {
	l.lost = true
	l.halt.stop(cause)
	return l.halt.err()
}

// release gives up the locks. No name can be changed afterwards.
func (l *storeLock) release() (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The directory's own lock goes last, so that whoever gets it finds the others free.
	for _, lock := range slices.Backward(append(l.dirLocks, l.fileLock)) {
		if lock != nil {
			err = errors.Join(err, lock.Close())
		}
	}
	l.released = true
	return err
}

// statNow is os.Stat for a result that is kept. On Windows, a file's number is read only when it is first compared.
func statNow(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err == nil {
		os.SameFile(info, info)
	}
	return info, err
}

// lockedFS changes names only while the store is locked.
type lockedFS struct {
	vfs.FS
	storeLock *storeLock
}

// created keeps a new name usable by the directory's owner, if it is root that has the store open.
func (f lockedFS) created(name string) {
	if f.storeLock.dir.onDisk {
		owner.Inherit(f.storeLock.dir.path, name)
	}
}

func (f lockedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := f.storeLock.check(); err != nil {
		return nil, err
	}
	defer f.created(name)
	return f.FS.Create(name, category)
}

func (f lockedFS) OpenReadWrite(name string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	if err := f.storeLock.check(); err != nil {
		return nil, err
	}
	defer f.created(name)
	return f.FS.OpenReadWrite(name, category, opts...)
}

func (f lockedFS) Link(from, to string) error {
	if err := f.storeLock.check(); err != nil {
		return err
	}
	return f.FS.Link(from, to)
}

func (f lockedFS) Rename(from, to string) error {
	if err := f.storeLock.check(); err != nil {
		return err
	}
	return f.FS.Rename(from, to)
}

func (f lockedFS) Remove(name string) error {
	if err := f.storeLock.check(); err != nil {
		return err
	}
	return f.FS.Remove(name)
}

func (f lockedFS) MkdirAll(name string, perm os.FileMode) error {
	if err := f.storeLock.check(); err != nil {
		return err
	}
	defer f.created(name)
	return f.FS.MkdirAll(name, perm)
}
