//go:build !linux

package local

// lockHolder returns 0, because these systems do not tell who has such a lock.
func lockHolder(string) (pid int, program string) { return 0, "" }
