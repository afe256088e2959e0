package local

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"runtime"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2"

	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
)

// failure classes an error from the file system or Pebble, as KnownNotCommitted.
func failure(err error, doing string) *outcome.Error {
	class := outcome.ClassOf(err)
	switch {
	case isFull(err):
		class = outcome.NoSpace
	case errors.Is(err, fs.ErrNotExist):
		class = outcome.NotFound
	case pebble.IsCorruptionError(err):
		class = outcome.Damaged
	}
	return outcome.Wrap(class, err, "%s", doing)
}

// nextStep ends each refusal of a damaged directory.
const nextStep = "nothing was changed: put back what is missing or damaged, or else restore a backup, or salvage it to a new directory"

// damaged is Open's refusal of a directory. The text names the file, and cause may be nil.
func damaged(cause error, format string, args ...any) *outcome.Error {
	return outcome.Wrap(outcome.Damaged, cause, "%s; %s", fmt.Sprintf(format, args...), nextStep)
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// lacksLinks reports whether a link was refused as such. Linux says EPERM of a file system that has none.
func lacksLinks(err error) bool {
	const windowsInvalidFunction = syscall.Errno(1)
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) ||
		errors.Is(err, syscall.EMLINK) || (runtime.GOOS == "windows" && errors.Is(err, windowsInvalidFunction))
}

// isScarce reports whether the host is short of descriptors or memory. That passes, and the call has had no effect.
func isScarce(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

// unsure is failure for a step whose effect may yet prove durable.
func unsure(err error, doing string) error {
	return outcome.Restate(failure(err, doing), outcome.MayHaveCommitted)
}

func isFull(err error) bool {
	const windowsDiskFull = syscall.Errno(112)
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) ||
		(runtime.GOOS == "windows" && errors.Is(err, windowsDiskFull))
}

// readFull fills p from offset off of a ledger or object.
func readFull(f io.ReaderAt, p []byte, off int64) error {
	if off < 0 {
		return outcome.New(outcome.OutOfRange, "position %d", off)
	}
	switch n, err := f.ReadAt(p, off); {
	case n == len(p):
		return nil
	case errors.Is(err, io.EOF):
		return outcome.New(outcome.OutOfRange, "%d bytes at %d run past the end", len(p), off)
	default:
		return failure(err, "reading")
	}
}

// halt records the failure that stopped the provider. After a failed flush the
// kernel may have dropped the pages and forgotten it, so no later flush proves anything.
type halt struct {
	log   *slog.Logger
	once  sync.Once
	done  chan struct{}
	cause error // set before done is closed
}

func newHalt(log *slog.Logger) *halt { return &halt{log: log, done: make(chan struct{})} }

// warn logs. The logger is the host's, and a panic in it has nowhere to be reported.
func (h *halt) warn(message string, args ...any) {
	_ = guard.Do("the logger", func() { h.log.Warn(message, args...) })
}

func (h *halt) stop(cause error) {
	h.once.Do(func() {
		h.cause = outcome.Wrap(outcome.Stopped, cause, "the directory must be reopened")
		close(h.done)
		_ = guard.Do("the logger", func() { h.log.Error("local storage has stopped", "error", cause) })
	})
}

func (h *halt) err() error {
	select {
	case <-h.done:
		return h.cause
	default:
		return nil
	}
}
