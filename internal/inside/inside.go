// Package inside tells whether a path lies in a directory, whatever links and spellings lead to the two.
package inside

import (
	"os"
	"path/filepath"
	"slices"
)

// Dir reports whether a path, which need not exist, is a store's directory or lies in it.
// The store's subdirectories count even if they are links that lead out of it.
func Dir(dir, path string) bool {
	if dir == "" { // the store has no directory
		return false
	}
	dir, _ = filepath.Abs(dir) // as the store takes it
	return slices.ContainsFunc([]string{".", "logs", "meta", "objects", "tmp"}, func(name string) bool {
		return holds(filepath.Join(dir, name), path)
	})
}

func holds(dir, path string) bool {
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
