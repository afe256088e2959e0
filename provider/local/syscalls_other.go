//go:build !linux

package local

import "os"

// dropPages leaves the page cache to the system.
func dropPages(string) {}

func openBare(path string) (*os.File, error) { return os.Open(path) }
