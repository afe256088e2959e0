//go:build !(linux || darwin || freebsd || netbsd || openbsd)

package local

import "github.com/cockroachdb/pebble/v2/vfs"

// osFS uses Pebble's lock.
type osFS struct{ vfs.FS }
