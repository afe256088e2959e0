//go:build !unix

package owner

import "io/fs"

func ids(fs.FileInfo) (user, group int) { return -1, -1 }
