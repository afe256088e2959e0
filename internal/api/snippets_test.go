package api

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

// aroundASnippet has what the manual's snippets take as given.
const aroundASnippet = `package manual
import (
	"context"; "errors"; "fmt"; "log/slog"; "net"; "net/http"; "testing"; "time"
	"go.opentelemetry.io/otel/metric"; "go.opentelemetry.io/otel/trace"; "gocloud.dev/blob"; clientv3 "go.etcd.io/etcd/client/v3"
	"github.com/jackc/pgx/v5/pgxpool"
	%s
)
func _(ctx context.Context, store *headwater.Store, s, orders, rejected, invoices *headwater.Stream, k, v, address, offset, snapshot []byte,
	dir string, yesterday time.Time, listener net.Listener, bill func(context.Context, []byte, []byte) error,
	meta provider.Meta, objects provider.Objects, client *clientv3.Client, bucket *blob.Bucket,
	meters metric.MeterProvider, traces trace.TracerProvider, logger *slog.Logger, mux *http.ServeMux,
	t *testing.T, open func(*testing.T) provider.Meta, openSet func(*testing.T) provider.Set) {{
%s
}}
%s`

var (
	// A snippet that declares a function stands beside the one above. Any other is statements inside it.
	declaresAFunction = regexp.MustCompile(`(?m)^func \w`)
	// The tutorial's snippets are whole files, which TestTheTutorial builds and runs.
	isAFile = regexp.MustCompile(`(?m)^package main$`)
)

func TestTheManualsGoCompiles(t *testing.T) {
	var imports strings.Builder
	exports := map[string]string{}
	for _, p := range packages(t, "-export", "-deps") {
		exports[p.ImportPath] = p.Export
		if strings.HasPrefix(p.ImportPath, module) && p.public() {
			fmt.Fprintf(&imports, "%q;", p.ImportPath)
		}
	}
	files := token.NewFileSet()
	config := types.Config{Importer: importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })}
	pages, err := filepath.Glob("../../docs/*.md")
	check.OK(t, err)
	checked := 0
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		check.OK(t, err)
		for _, snippet := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(text, -1) {
			var statements, declarations []byte
			switch {
			case filepath.Base(page) == "tutorial.md" && isAFile.Match(snippet[1]):
				continue
			case declaresAFunction.Match(snippet[1]):
				declarations = snippet[1]
			default:
				statements = snippet[1]
			}
			file, err := parser.ParseFile(files, page, fmt.Sprintf(aroundASnippet, &imports, statements, declarations), 0)
			check.OK(t, err)
			config.Error = func(err error) {
				if !strings.Contains(err.Error(), "and not used") {
					t.Errorf("%v, in\n%s", err, snippet[1])
				}
			}
			_, _ = config.Check("manual", files, []*ast.File{file}, nil) // Error has had each one
			checked++
		}
	}
	if checked == 0 {
		t.Error("no snippet was found")
	}
}
