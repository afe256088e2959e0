package backup

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Directory is the path of a place on a file system. Each object is the file that its key names, so ordinary tools can
// copy the place. The first write creates the directory. It is safe for concurrent use, by several processes too.
type Directory string

var _ provider.Objects = Directory("")

// Info implements [provider.Objects].
func (Directory) Info() provider.Info { return provider.Info{Name: "directory", Cached: true} }

// path returns the file of a key.
func (d Directory) path(ctx context.Context, key string) (string, error) {
	switch {
	case ctx.Err() != nil:
		return "", typed(ctx.Err())
	case d == "":
		return "", outcome.New(outcome.Invalid, "the directory's path is empty")
	case !fs.ValidPath(key) || !filepath.IsLocal(key):
		return "", outcome.New(outcome.Invalid, "%.100q is not an object key", key)
	}
	return filepath.Join(string(d), filepath.FromSlash(key)), nil
}

// partialMark follows the key in the name of a file that is being written.
const partialMark = ".partial-"

// Put implements [provider.Objects]. A killed process can leave a file whose name has ".partial-" in it, which pruning removes.
func (d Directory) Put(ctx context.Context, key string, body *io.SectionReader) error {
	path, err := d.path(ctx, key)
	if err != nil {
		return err
	}
	if err := makeDir(filepath.Dir(path)); err != nil {
		return fileFailure(err)
	}
	temp := path + partialMark + strings.ToLower(rand.Text())
	defer func() { _ = os.Remove(temp) }()
	if err := writeFile(ctx, temp, body); err != nil {
		return fileFailure(err)
	}
	err = nameOnce(temp, path)
	if errors.Is(err, fs.ErrExist) {
		err = compareFile(path, body)
	}
	if err != nil {
		return fileFailure(err)
	}
	if err := syncDir(filepath.Dir(path)); err != nil {
		return outcome.Restate(fileFailure(err), outcome.MayHaveCommitted)
	}
	return nil
}

// chunkBytes is how much of a body is written or compared at a time.
const chunkBytes = 256 << 10

func writeFile(ctx context.Context, path string, body *io.SectionReader) (err error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	buffer := make([]byte, min(body.Size(), chunkBytes))
	for pos := int64(0); pos < body.Size(); pos += chunkBytes {
		chunk := buffer[:min(body.Size()-pos, chunkBytes)]
		if n, err := body.ReadAt(chunk, pos); n < len(chunk) {
			return outcome.Wrap(outcome.Unavailable, err, "reading an object's body")
		}
		if _, err := f.Write(chunk); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return f.Sync()
}

// nameOnce gives a file its name, or fails with fs.ErrExist. Where there are no links, it can miss a rival at the same instant.
func nameOnce(temp, path string) error {
	err := os.Link(temp, path)
	if err == nil || errors.Is(err, fs.ErrExist) {
		return err
	}
	if _, err := os.Lstat(path); err == nil {
		return fs.ErrExist
	}
	return os.Rename(temp, path)
}

// compareFile is class Exists unless a file has exactly the bytes of body.
func compareFile(path string, body *io.SectionReader) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // it was only read
	stored, ours := make([]byte, chunkBytes), make([]byte, chunkBytes)
	for pos := int64(0); ; pos += chunkBytes {
		n, storedErr := f.ReadAt(stored, pos)
		m, ourErr := body.ReadAt(ours, pos)
		for _, err := range []error{storedErr, ourErr} {
			if err != nil && !errors.Is(err, io.EOF) {
				return err
			}
		}
		if !bytes.Equal(stored[:n], ours[:m]) {
			return outcome.New(outcome.Exists, "%s holds other bytes", path)
		}
		if n < chunkBytes {
			return nil
		}
	}
}

// makeDir creates a directory and any missing parents, durably.
func makeDir(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(path)
	if parent != path {
		if err := makeDir(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(path, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

func syncDir(path string) error {
	if runtime.GOOS == "windows" { // it cannot flush a directory
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Read implements [provider.Objects].
func (d Directory) Read(ctx context.Context, key string, off int64, p []byte) error {
	path, err := d.path(ctx, key)
	if err != nil {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return fileFailure(err)
	}
	defer func() { _ = f.Close() }() // it was only read
	_, err = f.ReadAt(p, off)
	if off < 0 || errors.Is(err, io.EOF) {
		return outcome.New(outcome.OutOfRange, "%s does not have %d bytes at position %d", path, len(p), off)
	}
	return fileFailure(err)
}

// Stat implements [provider.Objects].
func (d Directory) Stat(ctx context.Context, key string) (provider.Object, error) {
	path, err := d.path(ctx, key)
	if err != nil {
		return provider.Object{}, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return provider.Object{}, fileFailure(err)
	}
	return provider.Object{Key: key, Size: info.Size(), Modified: info.ModTime()}, nil
}

// Delete implements [provider.Objects].
func (d Directory) Delete(ctx context.Context, key string) error {
	path, err := d.path(ctx, key)
	if err != nil {
		return err
	}
	err = os.Remove(path)
	if err == nil {
		err = syncDir(filepath.Dir(path))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return fileFailure(err)
}

// List implements [provider.Objects]. It walks the tree in order, and a token is the last key that it returned.
func (d Directory) List(ctx context.Context, prefix, token string, limit int) (page []provider.Object, next string, err error) {
	root, err := d.path(ctx, ".")
	if err != nil {
		return nil, "", err
	}
	last := strings.Split(token, "/")
	err = fs.WalkDir(os.DirFS(root), ".", func(key string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil || key == "." {
			return err
		}
		passed := slices.Compare(strings.Split(key, "/"), last) <= 0
		if entry.IsDir() {
			inside := key + "/"
			matches := strings.HasPrefix(inside, prefix) || strings.HasPrefix(prefix, inside)
			// lost+found is on every empty disk, and only root may read it.
			if !matches || key == "lost+found" || (passed && !strings.HasPrefix(token, inside)) {
				return fs.SkipDir
			}
			return nil
		}
		if passed || !strings.HasPrefix(key, prefix) {
			return nil
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		page = append(page, provider.Object{Key: key, Size: info.Size(), Modified: info.ModTime()})
		if len(page) < limit {
			return nil
		}
		next = key
		return fs.SkipAll
	})
	if err != nil {
		return nil, "", fileFailure(err)
	}
	return page, next, nil
}

// fileFailure gives the file system's error a class.
func fileFailure(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return outcome.Wrap(outcome.NotFound, err, "")
	case errors.Is(err, fs.ErrPermission):
		return outcome.Wrap(outcome.Denied, err, "")
	case errors.Is(err, syscall.ENOSPC):
		return outcome.Wrap(outcome.NoSpace, err, "")
	case errors.Is(err, syscall.ENOTDIR):
		return outcome.Wrap(outcome.Invalid, err, "")
	}
	return typed(err)
}
