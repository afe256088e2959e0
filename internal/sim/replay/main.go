// Command replay runs the simulator's tests on a Go runtime that makes the same choices each time, so that a seed which is run alone nearly always repeats:
//
//	go run ./internal/sim/replay -run TestSeeds -seed 17 -seeds 1
//
// Its arguments are those of go test. It gives the compiler changed copies of a few of the runtime's files, and
// changes nothing in the Go installation. The first run compiles everything again.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// patch replaces some text that a file of the runtime has exactly once.
type patch struct{ file, old, new string }

// Inside a synctest bubble, the order of a select's cases and of timers that are due together comes from one sequence, which
// starts again with each bubble. A map's order comes from its latest number, and takes none, or a map that is made only once
// in a process would change all that follows.
var patches = []patch{
	{"select.go", "cheaprandn(uint32(norder + 1))", "uint32(draw() % uint64(norder+1))"},
	{"time.go", "t.rand = cheaprand()", "t.rand = uint32(draw())"},
	{"rand.go", "func rand() uint64 {", `func rand() uint64 {
	if getg().bubble != nil {
		x := (bubbleDraws + 1) * 0x9e3779b97f4a7c15
		x = (x ^ x>>31) * 0xd6e8feb86659fd93
		return x ^ x>>32
	}`},
	{"rand.go", "// mrandinit initializes", `var bubbleDraws uint64

func draw() uint64 {
	if getg().bubble != nil {
		bubbleDraws++
	}
	return rand()
}

// mrandinit initializes`},
	{"synctest.go", "gp.bubble = bubble\n", "gp.bubble = bubble\nbubbleDraws, gp.m.p.ptr().schedtick = 0, 0\n"},
	// The process's own seed decides the keys of hashes, and where the heap lies.
	{"rand.go", "globalRand.state.Init(*seed)", "globalRand.state.Init([32]byte{1})"},
	// These go by real time: preempting a goroutine, handing a mutex to one that has waited long, and giving memory back.
	{"proc.go", "const forcePreemptNS = 10 * 1000 * 1000", "const forcePreemptNS = 1 << 60"},
	{"sema.go", "func internal_sync_nanotime() int64 {\n\treturn nanotime()", "func internal_sync_nanotime() int64 {\n\treturn 1"},
	{"mgc.go", "go bgscavenge(c)", "go func(c chan int) { c <- 1 }(c)"},
}

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	root, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "replay")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // it is only scratch
	overlay, err := writeOverlay(filepath.Join(strings.TrimSpace(string(root)), "src", "runtime"), dir)
	if err != nil {
		return err
	}
	const simulator = "github.com/headwater-log/headwater/internal/sim"
	test := exec.CommandContext(ctx, "go", slices.Concat([]string{"test", "-overlay", overlay, "-vet=off", "-count=1", simulator, "-exact"}, args)...)
	test.Stdout, test.Stderr = os.Stdout, os.Stderr
	return test.Run()
}

// writeOverlay puts the changed files in dir, and returns the path of their index.
func writeOverlay(runtime, dir string) (string, error) {
	replace := map[string]string{}
	for _, p := range patches {
		original, changed := filepath.Join(runtime, p.file), filepath.Join(dir, p.file)
		source, err := os.ReadFile(cmp.Or(replace[original], original))
		if err != nil {
			return "", err
		}
		if strings.Count(string(source), p.old) != 1 {
			return "", fmt.Errorf("this version of Go does not have %q exactly once in %s", p.old, original)
		}
		if err := os.WriteFile(changed, []byte(strings.Replace(string(source), p.old, p.new, 1)), 0o600); err != nil {
			return "", err
		}
		replace[original] = changed
	}
	index, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, index, 0o600)
}
