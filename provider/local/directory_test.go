package local_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/local"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

func TestASecondOpenIsRefused(t *testing.T) {
	parent := t.TempDir()
	dir, link, moved := filepath.Join(parent, "a", "store"), filepath.Join(parent, "link"), filepath.Join(parent, "moved")
	store := openDir(t, dir)
	refused := func(path string) {
		t.Helper()
		check.Refused(t, check.ErrOf(headwater.Open(t.Context(), path, manual())), outcome.Locked)
	}
	check.OK(t, os.Symlink(dir, link))
	refused(dir)
	refused(link)
	check.OK(t, os.Rename(dir, moved))
	refused(moved)
	check.OK(t, os.Rename(moved, dir))
	add(t, store, "s", "a")
	check.OK(t, store.Close(t.Context()))
	holds(t, openDir(t, link), "s", "a")
}

func TestADirectoryThatIsNotOursIsLeftUntouched(t *testing.T) {
	for _, c := range []struct {
		name, text string
		class      outcome.Class
	}{
		{"thesis.tex", "mine", outcome.WrongStore},
		{"HEADWATER", "a poem about rivers", outcome.WrongStore},
		{"HEADWATER", "headwater format 2\nwhatever comes later", outcome.NewerFormat},
		{"HEADWATER", "headwater format 1\nsalt 0000000000000001\ncrc32c 00000000\n", outcome.Damaged},
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, c.name)
		check.OK(t, os.WriteFile(path, []byte(c.text), 0o600))
		check.Fails(t, check.ErrOf(headwater.Open(t.Context(), dir, manual())), c.class, outcome.KnownNotCommitted)
		check.Refused(t, check.ErrOf(headwater.Open(t.Context(), path, manual())), outcome.WrongStore)
		if entries, _ := os.ReadDir(dir); len(entries) != 1 || !maps.Equal(files(t, dir), map[string]string{path: c.text}) {
			t.Fatalf("%s was changed", dir)
		}
	}
	parent := t.TempDir()
	for _, dir := range []string{parent, filepath.Join(parent, "missing")} {
		check.Refused(t, check.ErrOf(headwater.Open(t.Context(), dir, headwater.Options{MustExist: true})), outcome.NotFound)
	}
	if entries, _ := os.ReadDir(parent); len(entries) != 0 {
		t.Fatalf("MustExist created %v", entries)
	}
	check.Refused(t, check.ErrOf(headwater.Open(t.Context(), "", manual())), outcome.Invalid)
}

func TestFilesThatAreNotOursSurviveGC(t *testing.T) {
	dir := t.TempDir()
	check.OK(t, openDir(t, dir).Close(t.Context()))
	guests := []string{"notes.txt", "logs/notes.txt", "logs/2026-plans", "logs/2026-12", "objects/notes.txt", "objects/ab", "objects/0c/notes.txt"}
	for _, guest := range guests {
		check.OK(t, os.WriteFile(filepath.Join(dir, guest), []byte("mine"), 0o600))
	}
	opts := manual()
	opts.GC.DeleteOrphans = true
	store, err := headwater.Open(t.Context(), dir, opts)
	check.OK(t, err)
	add(t, store, "s", "a")
	check.OK(t, check.ErrOf(store.Collect(t.Context(), gc.PassOptions{NoGrace: true})))
	check.OK(t, store.Backup(t.Context(), t.TempDir()))
	check.OK(t, store.Close(t.Context()))
	for _, guest := range guests {
		if files(t, dir)[filepath.Join(dir, guest)] != "mine" {
			t.Errorf("%s is gone or changed", guest)
		}
	}
}

func TestObjectsElsewhereAreNeededAtEveryOpen(t *testing.T) {
	dir, opts := t.TempDir(), headwater.Options{Objects: memory.New().Objects}
	store, err := headwater.Open(t.Context(), dir, opts)
	check.OK(t, err)
	check.Refused(t, store.Backup(t.Context(), t.TempDir()), outcome.Unsupported)
	check.OK(t, store.Close(t.Context()))
	check.Refused(t, check.ErrOf(headwater.Open(t.Context(), dir, headwater.Options{})), outcome.WrongStore)
	check.Refused(t, check.ErrOf(headwater.Open(t.Context(), t.TempDir(), opts)), outcome.WrongStore)
}

func TestBackupsUnderLoadOpenAsStores(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	dir := t.TempDir()
	var opts headwater.Options
	opts.Append.LedgerBytes, opts.Append.Linger = 1<<20, time.Millisecond
	opts.Materialize.Interval, opts.Materialize.FallbackWindow, opts.GC.Interval = 10*time.Millisecond, time.Millisecond, 5*time.Millisecond
	store, err := headwater.Open(t.Context(), dir, opts)
	check.OK(t, err)
	defer func() { check.OK(t, store.Close(t.Context())) }()
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	acked, progress := make([]atomic.Int64, len(profiles)), make(chan struct{})
	for i, profile := range profiles {
		s, err := store.Create(ctx, profile.String(), stream.Config{Profile: profile})
		check.OK(t, err)
		wg.Go(func() {
			for n := 0; n < 2000 && check.ErrOf(s.Append(ctx, stream.Entry{Value: []byte(padded(fmt.Sprint(n)))})) == nil; n++ {
				acked[i].Add(1)
				if n%50 == 0 {
					select {
					case progress <- struct{}{}:
					default:
					}
				}
			}
		})
	}
	for range 3 {
		select {
		case <-progress:
		case <-time.After(time.Second): // the writers have finished
		}
		to, least := filepath.Join(t.TempDir(), "new", "backup"), []int64{acked[0].Load(), acked[1].Load(), acked[2].Load()}
		check.OK(t, store.Backup(ctx, to))
		check.Refused(t, store.Backup(ctx, to), outcome.Exists)
		backup := openDir(t, to)
		for i, profile := range profiles {
			got, err := values(ctx, backup, profile.String())
			check.OK(t, err)
			if int64(len(got)) < least[i] {
				t.Fatalf("%d entries were acknowledged, and the backup has %d", least[i], len(got))
			}
			for n, value := range got {
				if !strings.HasPrefix(value, padded(fmt.Sprint(n))) {
					t.Fatalf("entry %d is wrong", n)
				}
			}
			add(t, backup, profile.String(), "it takes appends")
		}
		check.OK(t, check.ErrOf(backup.Verify(ctx, read.VerifyOptions{})))
		check.OK(t, backup.Close(ctx))
	}
	check.Refused(t, store.Backup(ctx, filepath.Join(dir, "inside")), outcome.Invalid)
}

// A copy of the directory that is begun just after Open must not find files vanishing.
func TestOpenHasRemovedTheLastOpeningsFiles(t *testing.T) {
	dir := t.TempDir()
	for range 10 {
		p := check.Must(local.Open(t.Context(), dir, local.Options{}))(t)
		options := check.Must(filepath.Glob(filepath.Join(dir, "meta", "OPTIONS-*")))(t)
		check.OK(t, p.Close())
		check.Equal(t, len(options), 1)
	}
}
