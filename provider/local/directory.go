package local

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/headwater-log/headwater/outcome"
)

const (
	formatVersion = 1

	labelName  = "HEADWATER"
	labelTemp  = "HEADWATER.tmp"
	lockName   = "LOCK"
	logsDir    = "logs"
	metaDir    = "meta"
	objectsDir = "objects"
	tempDir    = "tmp"
	// tempPrefix begins the names of the store's own files in tmp/, the materializer's spill files among them.
	tempPrefix = "headwater-"

	noCategory = vfs.WriteCategoryUnspecified
)

// directory is the store's directory. files.go has its file operations that must be durable.
type directory struct {
	fs   vfs.FS
	path string
	// onDisk is false on a test's file system, where files have no identity and nobody else touches them.
	onDisk bool
	// salt seeds record checksums, so that no stored value can pass for a record.
	salt uint64
	// naming is held by nameOnce.
	naming sync.Mutex
	// writing has the names in tmp/ that are in use.
	writing sync.Map
}

// resolve returns a directory's absolute path, without symbolic links.
func resolve(path string, create bool) (string, error) {
	if path == "" {
		return "", outcome.New(outcome.Invalid, "the directory's path is empty")
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return "", failure(err, "resolving "+path)
	}
	if info, err := os.Stat(abs); err == nil && !info.IsDir() {
		return "", outcome.New(outcome.WrongStore, "%s is not a directory", path)
	}
	if create {
		if err := makeDir(vfs.Default, abs); err != nil {
			return "", failure(err, "creating "+path)
		}
	}
	abs, err = filepath.EvalSymlinks(abs)
	if err != nil {
		return "", failure(err, "there is no store at "+path)
	}
	return abs, nil
}

func (d *directory) at(names ...string) string {
	return d.fs.PathJoin(append([]string{d.path}, names...)...)
}

// lacks reports whether a name is known to be missing.
func (d *directory) lacks(names ...string) bool {
	_, err := d.fs.Stat(d.at(names...))
	return isAbsent(err)
}

// list returns the names in a subdirectory, and none if it is missing.
func (d *directory) list(name string) ([]string, error) {
	names, err := d.fs.List(d.at(name))
	if err != nil && !isAbsent(err) {
		return nil, failure(err, "listing "+d.at(name))
	}
	return names, nil
}

// used reports whether there is any sign, outside meta/, that something was stored here.
func (d *directory) used() (bool, error) {
	logs, err := d.list(logsDir)
	if err != nil {
		return false, err
	}
	shards, err := d.list(objectsDir)
	isLog := func(name string) bool {
		_, _, ours := parseLogName(name)
		return ours || name == storeMarkerName
	}
	isShard := func(name string) bool { return len(name) == 2 }
	return slices.ContainsFunc(logs, isLog) || slices.ContainsFunc(shards, isShard) || !d.lacks(reserveName), err
}

// resemblesStore reports whether the directory is a store's, going by other files than the label.
// An unrelated directory may well have a logs/ or a meta/, so it takes a file that only we write.
func (d *directory) resemblesStore() bool {
	marker, _ := d.readFile(d.at(logsDir, storeMarkerName))
	logs, _ := d.list(logsDir)
	return strings.HasPrefix(string(marker), "headwater store ") || slices.ContainsFunc(logs, func(name string) bool {
		_, suffix, ours := parseLogName(name)
		return ours && (suffix == latestSuffix || suffix == journalSuffix)
	})
}

// identify reads the label, or checks that the directory is free to take one.
func (d *directory) identify(create bool) (labelled bool, err error) {
	names, err := d.fs.List(d.path)
	if err != nil {
		return false, failure(err, "listing "+d.path)
	}
	if slices.Contains(names, labelName) {
		text, err := d.readFile(d.at(labelName))
		if err != nil {
			return false, failure(err, "reading "+d.at(labelName))
		}
		d.salt, err = parseLabel(string(text))
		if class := outcome.ClassOf(err); class == outcome.Damaged || (class == outcome.WrongStore && d.resemblesStore()) {
			err = damaged(nil, "%s is cut short or damaged", d.at(labelName))
		}
		return true, err
	}
	if d.resemblesStore() {
		return true, damaged(nil, "%s is missing, as it also is in a backup that was not finished", d.at(labelName))
	}
	for _, name := range names {
		if name != lockName && name != labelTemp && name != "lost+found" && name != ".DS_Store" {
			return false, outcome.New(outcome.WrongStore, "%s is not a Headwater store, and holds %q; give the path of a store, or of an empty directory", d.path, name)
		}
	}
	if !create {
		return false, outcome.New(outcome.NotFound, "there is no store at %s", d.path)
	}
	return false, nil
}

// createLayout writes the label if there is none, creates the subdirectories that are missing, and empties tmp/.
func (d *directory) createLayout(labelled bool) error {
	var err error
	if !labelled {
		var salt [8]byte
		_, _ = rand.Read(salt[:]) // never fails
		d.salt = binary.LittleEndian.Uint64(salt[:])
		err = d.writeLabel()
	}
	if err == nil {
		err = d.fs.RemoveAll(d.at(tempDir))
	}
	for _, name := range []string{logsDir, metaDir, objectsDir, tempDir} {
		if err == nil {
			err = d.fs.MkdirAll(d.at(name), 0o750)
		}
	}
	// A killed process may have left names that are visible but not yet durable.
	if err == nil {
		err = errors.Join(d.sync(), d.sync(logsDir), d.sync(objectsDir))
	}
	if err != nil {
		return failure(err, "preparing "+d.path)
	}
	return nil
}

func (d *directory) writeLabel() error {
	if err := d.writeFile(d.at(labelTemp), strings.NewReader(label(d.salt))); err != nil {
		return err
	}
	if err := d.fs.Rename(d.at(labelTemp), d.at(labelName)); err != nil {
		return err
	}
	return d.sync()
}

// label is the text of the HEADWATER file. Its first line keeps its form in every version.
func label(salt uint64) string {
	text := fmt.Sprintf("headwater format %d\nsalt %016x\n", formatVersion, salt)
	return text + fmt.Sprintf("crc32c %08x\n", crc32.Checksum([]byte(text), castagnoli()))
}

func parseLabel(text string) (salt uint64, err error) {
	var version int
	n, _ := fmt.Sscanf(text, "headwater format %d\nsalt %x", &version, &salt)
	switch {
	case n == 0:
		return 0, outcome.New(outcome.WrongStore, "the %s file is not a store's label", labelName)
	case version > formatVersion && !strings.HasSuffix(text, strings.SplitN(label(salt), "\n", 2)[1]):
		// With this version's checksum after it, the number would be damage.
		return 0, outcome.New(outcome.NewerFormat, "the directory has format %d; this version reads up to %d; open it with a later version", version, formatVersion)
	case text != label(salt):
		return 0, outcome.New(outcome.Damaged, "the %s file fails its checksum", labelName)
	}
	return salt, nil
}

// Stamp returns a text that changes whenever a process opens the store at path and
// writes to it. It takes no lock, so a reader can wait on it while others have their turn.
func Stamp(path string) string {
	entries, _ := os.ReadDir(filepath.Join(path, logsDir)) // an unreadable directory has the empty stamp
	// Each writer begins a new log file, and the names sort by number.
	var newest string
	for _, entry := range entries {
		if number, _, ok := strings.Cut(entry.Name(), "-"); ok && len(number) == 12 {
			newest = max(newest, number)
		}
	}
	return newest
}
