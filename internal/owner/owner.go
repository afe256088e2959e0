// Package owner keeps root from locking a user out of that user's own directory.
package owner

import (
	"io/fs"
	"os"
	"path/filepath"
)

// Inherit gives a file that root has made in dir to the owner and group of dir. For any other user it does nothing.
//
// It leaves alone a path that leads out of dir, because the owner could have put a link there. It reports no
// failure, because some file systems have no owners to change, and the file serves this process all the same.
func Inherit(dir, path string) {
	if os.Geteuid() != 0 {
		return
	}
	user, group := of(os.Stat(dir))
	name, err := filepath.Rel(dir, path)
	if user <= 0 || err != nil {
		return
	}
	within, err := os.OpenRoot(dir)
	if err != nil {
		return
	}
	defer func() { _ = within.Close() }() // it was only read
	if maker, _ := of(within.Lstat(name)); maker == 0 {
		_ = within.Lchown(name, user, group)
	}
}

// of returns a file's user and group, or -1 for each if they are not known.
func of(info fs.FileInfo, err error) (user, group int) {
	if err != nil {
		return -1, -1
	}
	return ids(info)
}
