package integration

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

// runbookReader follows docs/runbook.md in a directory.
type runbookReader struct {
	*testing.T
	dir, bucket string
	call        func(args ...string) *exec.Cmd
}

// enter runs a command line, and returns all that it printed.
func (o runbookReader) enter(line, input string) (printed string, err error) {
	args := strings.Fields(strings.ReplaceAll(line, "s3://events", o.bucket))
	check.Equal(o, args[0], "headwater")
	cmd := o.call(args[1:]...)
	cmd.Dir, cmd.Stdin = o.dir, strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// must runs a command line once for each input, or once with none.
func (o runbookReader) must(line string, inputs ...string) {
	if len(inputs) == 0 {
		inputs = []string{""}
	}
	for _, input := range inputs {
		printed, err := o.enter(line, input)
		check.OK(o, err, printed)
	}
}

// spoil changes a value wherever the store's files have it.
func (o runbookReader) spoil(value string) {
	check.OK(o, filepath.WalkDir(filepath.Join(o.dir, "data"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data := check.Must(os.ReadFile(path))(o)
		return os.WriteFile(path, bytes.ReplaceAll(data, []byte(value), bytes.ToUpper([]byte(value))), 0o600)
	}))
}

// cause brings about the symptom of each section.
func (o runbookReader) cause(section string) {
	switch section {
	case "Be ready":
		o.must("headwater append --store data orders", "placed", "paid", "shipped")
		o.must("headwater append --store data visits", "home")
	case "Entries are damaged":
		o.spoil("paid")
	case "No backup has them":
		o.must("headwater append --store data orders", "returned", "refunded")
		o.spoil("returned")
	case "The store does not open":
		check.OK(o, os.RemoveAll(filepath.Join(o.dir, "data", "meta")))
	case "Only the bucket is left":
		const store = " --store disk --objects s3://events"
		o.must("headwater append clicks"+store, "first", "second")
		o.must("headwater materialize" + store)
		o.must("headwater append clicks"+store, "third")
		check.OK(o, os.RemoveAll(filepath.Join(o.dir, "disk")))
	case "Go back to a backup":
		check.OK(o, os.RemoveAll(filepath.Join(o.dir, "data")))
	default:
		o.Fatalf("the test cannot cause %q", section)
	}
}

func TestTheRunbook(t *testing.T) {
	t.Parallel()
	o := runbookReader{t, t.TempDir(), newSite(t, "postgres").bucketURL(), command(t)}
	page := string(check.Must(os.ReadFile("../docs/runbook.md"))(t))
	var followed int
	for _, section := range strings.Split(page, "\n## ")[1:] {
		heading, _, _ := strings.Cut(section, "\n")
		o.cause(heading)
		for _, block := range regexp.MustCompile("(?s)```console\n(.*?)```").FindAllStringSubmatch(section, -1) {
			for _, exchange := range strings.Split("\n"+block[1], "\n$ ")[1:] {
				line, shown, _ := strings.Cut(strings.TrimSpace(exchange), "\n")
				printed, err := o.enter(line, "")
				pattern := strings.ReplaceAll(regexp.QuoteMeta(shown), "…", ".+")
				if !regexp.MustCompile("^" + pattern + "$").MatchString(printed) {
					t.Errorf("%s printed\n%s\nbut the page shows\n%s", line, printed, shown)
				}
				check.Equal(t, err != nil, strings.Contains("\n"+shown, "\nheadwater: "), "it exits with 1 exactly if it prints an error: "+line)
				followed++
			}
		}
	}
	check.Equal(t, followed, strings.Count(page, "\n$ "))
}
