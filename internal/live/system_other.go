//go:build !(linux || darwin || freebsd)

package live

import (
	"errors"
	"net"
)

// supported is false, because nothing here could keep a socket to its owner.
const supported = false

func peerUser(net.Conn) (int, error) { return 0, errors.ErrUnsupported }

func identify(string) (owner int, inode uint64, err error) { return 0, 0, errors.ErrUnsupported }
