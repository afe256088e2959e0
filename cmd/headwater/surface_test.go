package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/headwater-log/headwater/internal/api"
)

func TestTheCommandsAreAsRecorded(t *testing.T) {
	var lines []string
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		lines = append(lines, cmd.CommandPath())
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			lines = append(lines, fmt.Sprintf("%s --%s %s = %q", cmd.CommandPath(), f.Name, f.Value.Type(), f.DefValue))
		})
		for _, child := range cmd.Commands() {
			walk(child)
		}
	}
	walk(new(app).root())
	api.Check(t, "../../docs/api/commands.txt", lines)
}

// bare runs a command line as it is given.
func (s shell) bare(args ...string) string {
	s.Helper()
	var out, errs bytes.Buffer
	if code := run(s.Context(), args, nil, &out, &errs); code != 0 {
		s.Fatalf("%q: status %d, %s", args, code, &errs)
	}
	return out.String()
}

func TestVersion(t *testing.T) {
	s := newShell(t)
	s.matches(s.bare("version"), `^headwater \S+.*, format 1, go\S+ `+runtime.GOOS+"/"+runtime.GOARCH+"\n$")
	var v version
	if err := json.Unmarshal([]byte(s.bare("version", "--json")), &v); err != nil || v.Format != 1 || v.Go != runtime.Version() {
		t.Fatal(v, err)
	}
}

func TestCompletion(t *testing.T) {
	s := newShell(t)
	for _, name := range []string{"orders", "order lines", "other\tone", "payments"} {
		s.ok("x\n", "append", name)
	}
	missing := filepath.Join(t.TempDir(), "missing")
	const words, directories, files = ":4\n", ":16\n", ":0\n"
	for want, lines := range map[string][][]string{
		"order lines\norders\n" + words:  {{"read", "--store", s.dir, "o"}, {"cursors", "reset", "--store", s.dir, "ord"}},
		"committed\ncompacted\n" + words: {{"read", "--view", ""}},
		"lines\njsonl\nraw\n" + words:    {{"append", "--format", ""}},
		words:                            {{"read", "--store", missing, ""}, {"read", ""}, {"stat", "--store", s.dir, "orders", ""}, {"read", "--from", ""}},
		directories:                      {{"read", "--store", ""}, {"backup", ""}, {"doctor", ""}},
		files:                            {{"append", "orders", ""}, {"serve", "--users", ""}},
	} {
		for _, line := range lines {
			if got := s.bare(append([]string{cobra.ShellCompRequestCmd}, line...)...); got != want {
				t.Errorf("%q: got %q, want %q", line, got, want)
			}
		}
	}
	if _, err := os.Stat(missing); err == nil {
		t.Error("completing made a store")
	}
	for _, name := range []string{"zsh", "fish", "powershell"} {
		s.matches(s.bare("completion", name), cobra.ShellCompRequestCmd)
	}
	if bash, err := exec.LookPath("bash"); err == nil {
		cmd := exec.CommandContext(t.Context(), bash)
		cmd.Stdin = strings.NewReader(s.bare("completion", "bash") + "complete -p headwater\n")
		out, _ := cmd.CombinedOutput()
		s.matches(string(out), "^complete .*-F __start_headwater headwater\n$")
	}
}
