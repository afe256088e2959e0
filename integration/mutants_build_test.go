package integration

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

// mutant replaces old, which its file must have exactly once and inside a function's body, with new.
// The simulator has caught it when it prints a line that matches complaint.
type mutant struct{ name, file, old, new, complaint string }

// mutantVariable is the environment variable that names the one mutant to switch on.
const mutantVariable = "HEADWATER_TEST_MUTANT"

// buildWithMutants builds a package's tests with all the mutants in them, and returns the binary.
// One build serves them all, because compiling and linking cost far more than catching a mutant does.
//
// A mutated function gains a first statement, which calls a broken copy of the function in its place:
//
//	func f(a int) error {
//		if activeMutant == "its name" {
//			return func(a int) error { the body, with new for old }(a)
//		}
//		the body
//	}
func buildWithMutants(t *testing.T, pkg string, all []mutant) (binary string) {
	root, dir := check.Must(filepath.Abs(".."))(t), t.TempDir()
	byFile := map[string][]mutant{}
	for _, m := range all {
		byFile[m.file] = append(byFile[m.file], m)
	}
	replace := map[string]string{}
	overlay := func(path, source string) {
		replace[path] = filepath.Join(dir, fmt.Sprint(len(replace), ".go"))
		check.OK(t, os.WriteFile(replace[path], []byte(source), 0o644))
	}
	for file, its := range byFile {
		path := filepath.Join(root, file)
		source := parseSource(t, path)
		overlay(path, source.with(t, its))
		if declaration := filepath.Join(filepath.Dir(path), "active_mutant.go"); replace[declaration] == "" {
			overlay(declaration, fmt.Sprintf("package %s\nimport \"os\"\nvar activeMutant = os.Getenv(%q)\n", source.syntax.Name, mutantVariable))
		}
	}
	index, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "mutants")
	check.OK(t, os.WriteFile(index, check.Must(json.Marshal(map[string]map[string]string{"Replace": replace}))(t), 0o644))
	build := exec.CommandContext(t.Context(), "go", "-C", root, "test", "-c", "-vet=off", "-ldflags=-s", "-overlay", index, "-o", binary, pkg)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}

// sourceFile is a Go file's text and its syntax.
type sourceFile struct {
	text   string
	syntax *ast.File
}

func parseSource(t *testing.T, path string) sourceFile {
	text := check.Must(os.ReadFile(path))(t)
	return sourceFile{string(text), check.Must(parser.ParseFile(token.NewFileSet(), path, text, parser.SkipObjectResolution))(t)}
}

func (s sourceFile) offset(pos token.Pos) int { return int(pos - s.syntax.FileStart) }

func (s sourceFile) textOf(node ast.Node) string {
	return s.text[s.offset(node.Pos()):s.offset(node.End())]
}

// with returns the file's text with some mutants in it.
func (s sourceFile) with(t *testing.T, all []mutant) string {
	insertions := map[int]string{}
	for _, m := range all {
		f := s.functionOf(t, m)
		insertions[s.offset(f.Body.Lbrace)+1] += s.detour(f, m)
	}
	text := s.text
	for _, at := range slices.Backward(slices.Sorted(maps.Keys(insertions))) {
		text = text[:at] + insertions[at] + text[at:]
	}
	return text
}

// functionOf returns the function that a mutant changes.
func (s sourceFile) functionOf(t *testing.T, m mutant) *ast.FuncDecl {
	if strings.Count(s.text, m.old) != 1 {
		t.Fatalf("%s: %s does not have %q exactly once", m.name, m.file, m.old)
	}
	for _, declaration := range s.syntax.Decls {
		if f, isFunction := declaration.(*ast.FuncDecl); isFunction && strings.Contains(s.textOf(f.Body), m.old) {
			return f
		}
	}
	t.Fatalf("%s: in %s, %q is not inside a function's body", m.name, m.file, m.old)
	return nil
}

// detour returns the statement that runs a mutant's copy of a function.
// The copy declares the same parameters and results, so every name in its body keeps its scope.
func (s sourceFile) detour(f *ast.FuncDecl, m mutant) string {
	var parameters, arguments []string
	for _, field := range f.Type.Params.List {
		for _, name := range field.Names {
			if name.Name == "_" {
				continue
			}
			argument := name.Name
			if _, variadic := field.Type.(*ast.Ellipsis); variadic {
				argument += "..."
			}
			parameters, arguments = append(parameters, name.Name+" "+s.textOf(field.Type)), append(arguments, argument)
		}
	}
	results, statement := "", "%s; return"
	if f.Type.Results != nil {
		results, statement = s.textOf(f.Type.Results), "return %s"
	}
	body := strings.Replace(s.textOf(f.Body), m.old, m.new, 1)
	call := fmt.Sprintf("func(%s) %s %s(%s)", strings.Join(parameters, ", "), results, body, strings.Join(arguments, ", "))
	return fmt.Sprintf("\nif activeMutant == %q { %s }\n", m.name, fmt.Sprintf(statement, call))
}
