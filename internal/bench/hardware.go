package bench

import (
	"fmt"
	"os"
	"runtime"
	"strings"
)

// Hardware is the machine, as far as it can be told. Only Linux gives its CPU, memory and kernel.
type Hardware struct {
	CPU        string `json:"cpu,omitempty"`
	Cores      int    `json:"cores"`
	GOMAXPROCS int    `json:"gomaxprocs"`
	Memory     int64  `json:"memory_bytes,omitempty"`
	Kernel     string `json:"kernel,omitempty"`
}

func hardware() Hardware {
	field := func(file, name string) string {
		data, _ := os.ReadFile(file) // elsewhere there is none
		_, rest, _ := strings.Cut(string(data), name)
		line, _, _ := strings.Cut(rest, "\n")
		return strings.Trim(line, " \t:")
	}
	h := Hardware{CPU: field("/proc/cpuinfo", "model name"), Cores: runtime.NumCPU(), GOMAXPROCS: runtime.GOMAXPROCS(0), Kernel: field("/proc/sys/kernel/osrelease", "")}
	if _, err := fmt.Sscan(field("/proc/meminfo", "MemTotal"), &h.Memory); err == nil {
		h.Memory <<= 10
	}
	return h
}
