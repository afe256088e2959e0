package integration

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

type importerFunc func(path string) (*types.Package, error)

func (f importerFunc) Import(path string) (*types.Package, error) { return f(path) }

// A build would compile every dependency again for each platform. This reads only their declarations.
func TestTheModuleTypeChecksOnOtherPlatforms(t *testing.T) {
	for _, platform := range [][2]string{{"darwin", "arm64"}, {"windows", "amd64"}} {
		t.Run(platform[0], func(t *testing.T) {
			t.Parallel()
			list := exec.CommandContext(t.Context(), "go", "-C", "..", "list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap", "./...")
			list.Env, list.Stderr = append(os.Environ(), "GOOS="+platform[0], "GOARCH="+platform[1], "CGO_ENABLED=0"), os.Stderr
			listed := json.NewDecoder(bytes.NewReader(check.Must(list.Output())(t)))
			files, checked := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}
			for listed.More() { // each comes after those that it imports
				var p struct {
					ImportPath, Dir string
					GoFiles         []string
					ImportMap       map[string]string
				}
				check.OK(t, listed.Decode(&p))
				if checked[p.ImportPath] != nil {
					continue
				}
				var syntax []*ast.File
				for _, name := range p.GoFiles {
					syntax = append(syntax, check.Must(parser.ParseFile(files, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution))(t))
				}
				config := types.Config{
					Sizes: types.SizesFor("gc", platform[1]), IgnoreFuncBodies: !strings.HasPrefix(p.ImportPath, modulePath),
					Error: func(err error) { t.Error(err) },
					Importer: importerFunc(func(path string) (*types.Package, error) {
						if found := checked[cmp.Or(p.ImportMap[path], path)]; found != nil {
							return found, nil
						}
						return nil, fmt.Errorf("%s is not listed", path)
					}),
				}
				checked[p.ImportPath], _ = config.Check(p.ImportPath, files, syntax, nil) // Error has been told
			}
			check.True(t, checked[modulePath+"/cmd/headwater"] != nil)
		})
	}
}
