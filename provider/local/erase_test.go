package local

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/remains"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// secret is in all that these tests delete, and in nothing that they keep.
const secret = "SECRET"

func secrets(size int) []byte { return bytes.Repeat([]byte(secret), size/len(secret)) }

// diskRig is a rig on a real directory.
func diskRig(t *testing.T, dir string) rig {
	p := check.Must(Open(t.Context(), dir, Options{}))(t)
	t.Cleanup(func() { check.OK(t, p.Close()) })
	return rig{t, meta{p}}
}

// contents returns nil for a file that is gone, because Pebble removes files in the background.
func contents(t *testing.T, fsys vfs.FS, path string) []byte {
	f, err := fsys.Open(path)
	if isAbsent(err) {
		return nil
	}
	check.OK(t, err)
	data, err := io.ReadAll(f)
	check.OK(t, errors.Join(err, f.Close()))
	return data
}

func (r rig) leaks() []string { return remains.InFS(r.T, r.dir.fs, r.dir.path, secret) }

func (r rig) erases() {
	r.Helper()
	check.OK(r.T, r.Info().Erase(r.Context()))
	check.Equal(r.T, r.leaks(), nil)
}

func (r rig) flush() { check.OK(r.T, r.index.makeDurable(r.Context())) }

func (r rig) create(id provider.LedgerID, size int64) provider.LedgerWriter {
	return check.Must(r.Set().Ledgers.Create(r.Context(), id, size))(r.T)
}

// recycle leaves files full of the secret in the pool.
func (r rig) recycle(files int) {
	for id := range provider.LedgerID(files) {
		check.OK(r.T, r.create(100+id, recycleFrom).Append(r.Context(), secrets(recycleFrom-1024)))
	}
	for id := range provider.LedgerID(files) {
		check.OK(r.T, r.Set().Ledgers.Delete(r.Context(), 100+id))
	}
}

// frame is what a ledger must still hold.
type frame struct {
	ledger provider.LedgerID
	pos    int64
	data   []byte
}

func (r rig) appendLive(id provider.LedgerID, w provider.LedgerWriter, size int, changes ...provider.KV) frame {
	f := frame{id, w.Next(), bytes.Repeat([]byte{'a' + byte(id)}, size)}
	var txns []provider.Txn
	if len(changes) > 0 {
		txns = []provider.Txn{{Then: changes}}
	}
	check.OK(r.T, check.ErrOf(w.AppendCommit(r.Context(), f.data, txns)))
	return f
}

func (r rig) holds(frames ...frame) {
	r.Helper()
	for _, f := range frames {
		got := make([]byte, len(f.data))
		check.OK(r.T, r.Set().Ledgers.Read(r.Context(), f.ledger, f.pos, got))
		check.True(r.T, bytes.Equal(got, f.data))
	}
}

func (r rig) ledgerPath(id provider.LedgerID) string {
	return r.logs.path(check.Must(r.logs.find(id))(r.T).name)
}

// plant leaves the secret in every kind of place, and returns the live frames beside it and an open ledger, which has ID 2.
func (r rig) plant() (live []frame, open provider.LedgerWriter) {
	ctx := r.Context()
	// The first and last keys of a table go into the MANIFEST.
	r.put("0"+secret, []byte("v"))
	r.put("replaced", secrets(600))
	var swept []provider.KV
	for i := range 200 {
		swept = append(swept, provider.KV{Key: fmt.Sprint("swept", secret, i), Value: secrets(60)})
	}
	for part := range slices.Chunk(swept, 100) {
		check.OK(r.T, r.Commit(ctx, []provider.Txn{{Then: part}})[0])
	}
	r.flush()
	r.put("kept", []byte("v"))
	r.flush()
	check.OK(r.T, r.compact(ctx)) // into compressed tables

	r.recycle(4)
	sealed, open := r.create(1, recycleFrom), r.create(2, recycleFrom)
	r.create(3, recycleFrom) // a spare
	live = append(live,
		r.appendLive(1, sealed, recycleFrom*2/3, provider.KV{Key: "in a ledger", Value: secrets(60)}),
		r.appendLive(2, open, 100, provider.KV{Key: "in a ledger", Value: secrets(90)}))
	check.OK(r.T, sealed.Seal(ctx))
	check.OK(r.T, r.Set().Objects.Put(ctx, "o", provider.Body(secrets(60))))
	check.OK(r.T, r.Set().Objects.Delete(ctx, "o"))
	check.OK(r.T, r.dir.writeFile(r.dir.at(tempDir, "headwater-spill-1"), bytes.NewReader(secrets(60))))

	r.put("0"+secret, nil)
	r.put("in a ledger", nil)
	r.put("replaced", []byte("new"))
	check.OK(r.T, r.Sweep(ctx, "swept"+secret, "swept"+secret+"\xff"))
	return live, open
}

func (r rig) showsPlanted() {
	r.Helper()
	records := check.Must(r.Scan(r.Context(), "", "x", 10))(r.T)
	check.Equal(r.T, records, []provider.KV{{Key: "kept", Value: []byte("v")}, {Key: "replaced", Value: []byte("new")}})
}

func TestEraseLeavesNoDeletedByteBesideAppendsAndCommits(t *testing.T) {
	dir := t.TempDir()
	r := diskRig(t, dir)
	live, open := r.plant()
	before := strings.Join(r.leaks(), " ")
	for _, place := range []string{manifestPrefix, tableSuffix, freeSuffix, journalSuffix, "spill", r.ledgerPath(1), r.ledgerPath(2), r.ledgerPath(3)} {
		check.True(t, strings.Contains(before, place), place)
	}

	var wg sync.WaitGroup
	var erased atomic.Bool
	commits := 0
	wg.Go(func() {
		for i := 0; i == 0 || !erased.Load(); i++ {
			live = append(live, r.appendLive(2, open, 3000, provider.KV{Key: "y", Value: fmt.Append(nil, len(live))}))
			r.holds(live[len(live)-1])
		}
	})
	wg.Go(func() {
		for ; commits == 0 || !erased.Load(); commits++ {
			r.put(fmt.Sprint("z", commits), []byte("v"))
		}
	})
	err := r.Set().Ledgers.Info().Erase(t.Context())
	erased.Store(true)
	wg.Wait()
	check.OK(t, err)
	check.Equal(t, r.leaks(), nil)
	check.OK(t, r.Close())

	r = diskRig(t, dir)
	r.holds(live...)
	r.showsPlanted()
	r.shows("y", fmt.Append(nil, len(live)-1))
	check.Equal(t, len(check.Must(r.Scan(t.Context(), "z", "zz", commits+1))(t)), commits)
}

func TestEraseRemovesATombstoneThatACompactionOnlyMoves(t *testing.T) {
	r := newRig(t, vfs.NewMem())
	for i := range 40 { // so many that Pebble does not think the one tombstone worth a compaction
		r.put(fmt.Sprint("kept", i), []byte("v"))
	}
	r.put("0"+secret, []byte("v"))
	r.put("0"+secret, nil)
	r.erases()
}

func TestPowerLossDuringEraseLosesNothingAndTheNextEraseFinishes(t *testing.T) {
	disk, rng := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 2))
	check.OK(t, makeDir(disk, "store"))
	var mu sync.Mutex
	var erasing atomic.Bool
	var crashes []*vfs.MemFS
	r := newRig(t, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if erasing.Load() && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
			crashes = append(crashes, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: rng.IntN(100), RNG: rng}))
		}
		return nil
	})))
	live, _ := r.plant()
	r.space.mu.Lock()
	r.space.removeReserve() // so that the clones are small
	r.space.mu.Unlock()
	erasing.Store(true)
	r.erases()
	erasing.Store(false)
	check.Equal(t, remains.InFS(t, disk.CrashClone(vfs.CrashCloneCfg{}), "store", secret), nil)

	mu.Lock()
	defer mu.Unlock()
	check.True(t, len(crashes) > 20)
	for i, crashed := range crashes {
		after := newRig(t, crashed)
		after.holds(live...)
		after.showsPlanted()
		if i%4 == 0 {
			after.erases()
			after.holds(live...)
		}
		check.OK(t, after.Close())
	}
}

func TestEraseLeavesHardLinksAsTheyWere(t *testing.T) {
	dir, backup := t.TempDir(), t.TempDir()
	r := diskRig(t, dir)
	live, open := r.plant()
	linked := map[string][]byte{}
	for _, name := range check.Must(r.dir.list(logsDir))(t) {
		link := filepath.Join(backup, name)
		check.OK(t, os.Link(r.logs.path(name), link))
		linked[link] = contents(t, vfs.Default, link)
	}
	if !hasOtherNames(check.Must(os.Stat(r.ledgerPath(1)))(t)) {
		t.Skip("this system does not count links")
	}
	r.erases()
	live = append(live, r.appendLive(2, open, 100))
	check.OK(t, r.Close())
	for link, was := range linked {
		check.True(t, bytes.Equal(contents(t, vfs.Default, link), was), link)
	}
	diskRig(t, dir).holds(live...)
}

func TestEraseTellsATornRecordFromADamagedOne(t *testing.T) {
	const size = recycleFrom / 3
	// spoiled has a sealed ledger of two frames in a reused file, with some bytes written over it.
	spoiled := func(where func(first, last frame) int64, data []byte) (r rig, first, last frame) {
		r = newRig(t, vfs.NewMem())
		r.recycle(1)
		w := r.create(1, recycleFrom)
		first, last = r.appendLive(1, w, size), r.appendLive(1, w, size)
		check.OK(t, w.Seal(t.Context()))
		f := check.Must(r.dir.fs.OpenReadWrite(r.ledgerPath(1), noCategory))(t)
		check.OK(t, errors.Join(check.ErrOf(f.WriteAt(data, where(first, last))), f.Close()))
		return r, first, last
	}

	r, first, _ := spoiled(func(_, last frame) int64 { return last.pos + size/2 }, secrets(size)) // torn, with no trailer
	r.erases()
	r.holds(first)

	r, first, last := spoiled(func(_, last frame) int64 { return last.pos + size }, secrets(60)) // only the trailer is lost
	r.erases()
	r.holds(first, last)

	r, first, last = spoiled(func(_, last frame) int64 { return last.pos - headerSize }, []byte("x"))
	check.Class(t, r.Info().Erase(t.Context()), outcome.Damaged)
	r.holds(first, last)
}

func TestEraseFailsWhileAFileCannotBeRemoved(t *testing.T) {
	for _, stuck := range []string{freeSuffix, journalSuffix, "spill", manifestPrefix} {
		var failing atomic.Bool
		r := newRig(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
			if failing.Load() && op.Kind == errorfs.OpRemove && strings.Contains(op.Path, stuck) && !strings.Contains(op.Path, markerPrefix) {
				return syscall.EACCES
			}
			return nil
		})))
		r.plant()
		failing.Store(true)
		check.True(t, errors.Is(r.Info().Erase(t.Context()), syscall.EACCES), stuck)
		failing.Store(false)
		r.erases()
	}
}
