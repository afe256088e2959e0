// Package inside tells whether a path lies in a directory, whatever links and spellings lead to the two.
package inside

import (
	"os"
	"path/filepath"
)

// Dir reports whether a path, which need not exist, is dir or lies in it.
func Dir(dir, path string) bool {
	own, err := os.Stat(dir)
	if err != nil {
		return false
	}
	path, _ = filepath.Abs(path) // if that fails, so does any use of the path
	for {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		if info, err := os.Stat(path); err == nil && os.SameFile(info, own) {
			return true
		}
		if filepath.Dir(path) == path {
			return false
		}
		path = filepath.Dir(path)
	}
}
