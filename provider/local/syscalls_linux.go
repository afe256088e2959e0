package local

import (
	"errors"
	"io"
	"io/fs"

	"golang.org/x/sys/unix"
)

// dropPages asks the kernel to take a file out of the page cache. It is only advice, and never loses a write.
func dropPages(path string) {
	f, err := openBare(path)
	if err != nil {
		return
	}
	_ = unix.Fadvise(f.fd, 0, 0, unix.FADV_DONTNEED)
	_ = f.Close()
}

// bareFile is a file that is open for reading. An os.File takes several more system calls to open, which cost more than a point read.
type bareFile struct {
	fd   int
	path string
}

func openBare(path string) (bareFile, error) {
	for {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			return bareFile{fd, path}, nil
		}
		if !errors.Is(err, unix.EINTR) {
			return bareFile{}, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

func (f bareFile) ReadAt(p []byte, off int64) (n int, err error) {
	for n < len(p) {
		more, err := unix.Pread(f.fd, p[n:], off+int64(n))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return n, &fs.PathError{Op: "read", Path: f.path, Err: err}
		case more == 0:
			return n, io.EOF
		default:
			n += more
		}
	}
	return n, nil
}

func (f bareFile) Close() error { return unix.Close(f.fd) }
