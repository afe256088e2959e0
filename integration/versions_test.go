package integration

import (
	"os"
	"testing"

	"golang.org/x/mod/modfile"

	"github.com/headwater-log/headwater/internal/check"
)

// versionsIn returns the version that a go.mod file selects for each module.
func versionsIn(t *testing.T, path string) map[string]string {
	file := check.Must(modfile.Parse(path, check.Must(os.ReadFile(path))(t), nil))(t)
	versions := map[string]string{}
	for _, required := range file.Require {
		versions[required.Mod.Path] = required.Mod.Version
	}
	for _, replaced := range file.Replace {
		versions[replaced.Old.Path] = replaced.New.Version
	}
	return versions
}

// With another version of a dependency, this module would test a build that users do not get.
// It would also compile everything that imports that dependency a second time, which for Snappy is all of Pebble.
func TestTheLibraryIsBuiltWithItsOwnVersions(t *testing.T) {
	here := versionsIn(t, "go.mod")
	for path, want := range versionsIn(t, "../go.mod") {
		if got, shared := here[path]; shared && got != want {
			t.Errorf("%s is at %s here and at %s in the library: raise it there, or replace it here", path, got, want)
		}
	}
}
