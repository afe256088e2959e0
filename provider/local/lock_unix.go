//go:build linux || darwin || freebsd || netbsd || openbsd

package local

import (
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// osFS locks with flock, which goes by the file. Pebble's own lock goes, within one
// process, by the spelling of its path.
type osFS struct{ vfs.FS }

func (osFS) Lock(name string) (io.Closer, error) {
	f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = f.Close()
		return nil, err
	}
	return flock{f}, nil
}

type flock struct{ file *os.File }

// Close unlocks first, because a child that the host is just starting shares the descriptor.
func (l flock) Close() error {
	return errors.Join(syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN), l.file.Close())
}
