//go:build linux || darwin || freebsd

package live

import (
	"cmp"
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// supported says that the system tells who is at the other end of a socket.
const supported = true

// peerUser returns the user of the process at the other end of a Unix socket.
func peerUser(conn net.Conn) (user int, err error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) { user, err = peerUserOf(int(fd)) })
	return user, cmp.Or(controlErr, err)
}

// identify returns a directory's owner, and a number that is the same through every path and mount that leads to it.
func identify(dir string) (owner int, inode uint64, err error) {
	var info unix.Stat_t
	err = unix.Stat(dir, &info)
	return int(info.Uid), info.Ino, err
}
