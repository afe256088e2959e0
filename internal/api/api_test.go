package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"go/importer"
	"go/token"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/metrics"
)

const module = "github.com/headwater-log/headwater"

func relative(path string) string {
	if path == module {
		return "headwater"
	}
	return strings.TrimPrefix(path, module+"/")
}

type listed struct {
	ImportPath, Name, Dir, Doc, Export string
	Imports, Deps                      []string
}

func (p listed) public() bool {
	return p.Name != "main" && !slices.Contains(strings.Split(p.ImportPath, "/"), "internal")
}

// packages lists those of the module.
func packages(t *testing.T, flags ...string) (all []listed) {
	cmd := exec.CommandContext(t.Context(), "go", slices.Concat([]string{"list", "-json"}, flags, []string{module + "/..."})...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	check.OK(t, err)
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listed
		check.OK(t, decoder.Decode(&p))
		all = append(all, p)
	}
	return all
}

func TestThePackagesAreAsRecorded(t *testing.T) {
	var lines []string
	for _, p := range packages(t, "-export") {
		if p.public() {
			pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) { return os.Open(p.Export) }).Import(p.ImportPath)
			check.OK(t, err)
			lines = append(lines, describe(pkg)...)
		}
	}
	// A host cannot name a type of package wiring, and so cannot use what needs one.
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, "internal/wiring.") })
	for _, line := range lines {
		if strings.Contains(line, "internal/") {
			t.Errorf("an internal type is in the API: %s", line)
		}
	}
	Check(t, "../../docs/api/packages.txt", lines)
}

func TestTheInstrumentsAreAsRecorded(t *testing.T) {
	var lines []string
	for _, d := range metrics.Catalogue() {
		lines = append(lines, fmt.Sprintf("%s: %s in %s", d.Name, d.Type, cmp.Or(d.Unit, "no unit")))
		for _, dimension := range d.Dimensions {
			lines = append(lines, fmt.Sprintf("%s: label %s", d.Name, dimension.Key))
		}
	}
	Check(t, "../../docs/api/instruments.txt", lines)
}

func TestEveryPublicPackageIsExplainedAndHasAnExample(t *testing.T) {
	for _, p := range packages(t) {
		tests, err := filepath.Glob(filepath.Join(p.Dir, "*_test.go"))
		check.OK(t, err)
		example := slices.ContainsFunc(tests, func(path string) bool {
			text, err := os.ReadFile(path)
			check.OK(t, err)
			return regexp.MustCompile(`(?m)^func Example\w*\(\)`).Match(text)
		})
		if p.public() && (p.Doc == "" || !example) {
			t.Errorf("%s lacks a package comment or an example", p.ImportPath)
		}
	}
}
