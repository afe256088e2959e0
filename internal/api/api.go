// Package api holds what the project offers to a record, one promise a line, so that a test fails when one is broken.
package api

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

var record = flag.Bool("record", false, "add what is new to the records in docs/api; nothing is ever taken out")

// Check fails unless the file at path has exactly the lines of now.
func Check(t *testing.T, path string, now []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range missing(recorded, now) {
		t.Errorf("incompatible change: %s promises\n\t%s", path, line)
	}
	added := missing(now, recorded)
	if *record && !t.Failed() {
		all := slices.Sorted(slices.Values(append(recorded, added...)))
		if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if len(added) > 0 {
		t.Errorf("%s lacks what follows. To promise it for good, run this test with -record.\n\t%s", path, strings.Join(added, "\n\t"))
	}
}

// missing returns the lines that from lacks.
func missing(lines, from []string) []string {
	from = slices.Sorted(slices.Values(from))
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		_, found := slices.BinarySearch(from, line)
		return found
	})
}
