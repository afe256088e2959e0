package headwater_test

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheTestsThatDocsNameExist(t *testing.T) {
	var docs, tests string
	ok(t, fs.WalkDir(os.DirFS("."), ".", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") || strings.HasSuffix(path, "_test.go") {
			text, err := os.ReadFile(path)
			if ok(t, err); strings.HasSuffix(path, ".md") {
				docs += string(text)
			} else {
				tests += string(text)
			}
		}
		return err
	}))
	for _, name := range regexp.MustCompile("`((?:Test|Benchmark)\\w+)`").FindAllStringSubmatch(docs, -1) {
		if !strings.Contains(tests, "func "+name[1]+"(") {
			t.Errorf("there is no %s", name[1])
		}
	}
}
