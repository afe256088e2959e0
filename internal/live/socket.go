package live

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	dirowner "github.com/headwater-log/headwater/internal/owner"
	"github.com/headwater-log/headwater/outcome"
)

const (
	socketName = "socket"
	// maxSocketPath fits the address of a Unix socket on every system.
	maxSocketPath = 103
	rootUser      = 0
)

// socketDir is the directory that has only the socket.
func socketDir(store string) string { return filepath.Join(store, "tmp", "control") }

// listen creates the socket of a store that this process has open.
func listen(store string) (_ net.Listener, err error) {
	dir := socketDir(store)
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return nil, err
	}
	err = os.Mkdir(dir, 0o700)
	if errors.Is(err, fs.ErrExist) { // Open has emptied tmp/, so this process has made it
		return nil, outcome.New(outcome.Exists, "the store is being served already")
	}
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = os.RemoveAll(dir) // the first error is the one to report
		}
	}()
	// A umask may have taken away some of the owner's own rights.
	if err := os.Chmod(dir, 0o700); err != nil {
		return nil, err
	}
	path, done, err := shortPath(dir)
	if err != nil {
		return nil, err
	}
	defer done()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // a short path will lead elsewhere by then
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	// If root is killed, the directory's owner must be able to remove the socket. That owner still cannot use it.
	dirowner.Inherit(store, dir)
	return ownerOnly{listener, os.Geteuid()}, nil
}

// ownerOnly turns away every user but this process's own, and root.
type ownerOnly struct {
	net.Listener
	owner int
}

func (l ownerOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		user, err := peerUser(conn)
		if err == nil && (user == l.owner || user == rootUser) {
			return conn, nil
		}
		_ = conn.Close() // nothing has been read or written
	}
}

// connect reaches a store's socket, and sends nothing. It is class Denied unless
// whoever listens is this process's user, the directory's owner or root.
func connect(ctx context.Context, store string, owner int) (net.Conn, error) {
	path, done, err := shortPath(socketDir(store))
	if err != nil {
		return nil, err
	}
	defer done()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	user, err := peerUser(conn)
	if err == nil && user != os.Geteuid() && user != owner && user != rootUser {
		err = outcome.New(outcome.Denied, "the socket in %s belongs to user %d, who does not own the directory: if you trust it, run the command as that user", store, user)
	}
	if err != nil {
		_ = conn.Close() // nothing has been read or written
		return nil, err
	}
	return conn, nil
}

// shortPath returns a path to the socket in dir that fits in an address, and is valid until done is called.
func shortPath(dir string) (path string, done func(), err error) {
	path = filepath.Join(dir, socketName)
	if len(path) <= maxSocketPath {
		return path, func() {}, nil
	}
	opened, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	done = func() { _ = opened.Close() } // it was only read
	alias := fmt.Sprintf("/proc/self/fd/%d", opened.Fd())
	if _, err := os.Stat(alias); err == nil {
		return filepath.Join(alias, socketName), done, nil
	}
	done()
	return linkedPath(dir)
}

// linkedPath is shortPath for a system without /proc. It makes a link in a private directory. $TMPDIR may itself be long.
func linkedPath(dir string) (path string, done func(), err error) {
	private, err := os.MkdirTemp("/tmp", "headwater-")
	if err != nil {
		return "", nil, err
	}
	done = func() { _ = os.RemoveAll(private) } // it has only the link
	link := filepath.Join(private, "control")
	if err := os.Symlink(dir, link); err != nil {
		done()
		return "", nil, err
	}
	return filepath.Join(link, socketName), done, nil
}
