package local

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// lockHolder returns the process that has locked a file, or 0, and its program's name if that can be read.
// It asks the kernel, so the answer is never stale, and it needs nothing of the holder.
func lockHolder(path string) (pid int, program string) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, ""
	}
	file, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return 0, ""
	}
	dev := uint64(file.Dev) //nolint:unconvert // it is narrower on some processors
	device := fmt.Sprintf("%02x:%02x:", unix.Major(dev), unix.Minor(dev))
	locks, _ := os.ReadFile("/proc/locks") // without it, no holder is found
	for line := range strings.Lines(string(locks)) {
		// 1: FLOCK  ADVISORY  WRITE 14616 fe:00:9977909 0 EOF
		fields := strings.Fields(line)
		if len(fields) < 6 || fields[1] != "FLOCK" || !strings.HasSuffix(fields[5], fmt.Sprintf(":%d", file.Ino)) {
			continue
		}
		pid, _ := strconv.Atoi(fields[4])
		// Btrfs and overlays give a file another device than its lock.
		if pid > 0 && (strings.HasPrefix(fields[5], device) || hasOpen(pid, info)) {
			return pid, programOf(pid)
		}
	}
	return 0, ""
}

func hasOpen(pid int, file os.FileInfo) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	return slices.ContainsFunc(descriptors, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && os.SameFile(info, file)
	})
}

// programOf leaves out the program's arguments, which may hold secrets.
func programOf(pid int) string {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // the name is optional
	program, _, _ := strings.Cut(string(line), "\x00")
	return program[strings.LastIndexByte(program, '/')+1:]
}
