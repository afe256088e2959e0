package local

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// sizeOf returns the size of the files in a subdirectory of a store on disk.
func sizeOf(t *testing.T, dir, subdirectory string) (size int64) {
	check.OK(t, filepath.WalkDir(filepath.Join(dir, subdirectory), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size()
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // Pebble has just removed it
		}
		return err
	}))
	return size
}

func TestSpaceKeptForSpeedIsGivenBack(t *testing.T) {
	for name, giveBack := range map[string]func(rig){
		"Shrink": func(r rig) { check.OK(r.T, r.Info().Shrink(r.Context())) },
		"Close":  func(r rig) { check.OK(r.T, r.Close()) },
		"quiet":  func(rig) { time.Sleep(2*quietWindow + time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := t.TempDir()
				r, noise := diskRig(t, dir), rand.NewChaCha8([32]byte{})
				r.recycle(2)
				live := r.appendLive(1, r.create(1, 3<<20), 100)
				for i := range 15 {
					var txn provider.Txn
					for j := range 10 {
						value := make([]byte, 40<<10)
						_, _ = noise.Read(value) // never fails
						txn.Then = append(txn.Then, provider.KV{Key: fmt.Sprint("dead", i, j), Value: value})
					}
					check.OK(t, r.Commit(t.Context(), []provider.Txn{txn})[0])
				}
				r.put("kept", []byte("v"))
				r.flush()
				check.OK(t, r.Sweep(t.Context(), "dead", "deae"))
				check.True(t, sizeOf(t, dir, logsDir) > 10<<20 && sizeOf(t, dir, metaDir) > 5<<20)

				giveBack(r)
				if logs, tables := sizeOf(t, dir, logsDir), sizeOf(t, dir, metaDir); logs > 1<<20 || tables > 100<<10 {
					t.Errorf("the logs take %d bytes, and the metadata %d", logs, tables)
				}
				check.OK(t, r.Close())
				r = diskRig(t, dir)
				r.holds(live)
				r.shows("kept", []byte("v"))
			})
		})
	}
}

func TestALedgerWhoseTailWasCutTakesAppendsAndRecovers(t *testing.T) {
	dir := t.TempDir()
	r := diskRig(t, dir)
	w := r.create(1, 2<<20)
	first := r.appendLive(1, w, 100)
	idle := r.appendLive(2, r.create(2, 2<<20), 100)
	check.True(t, r.seq.cutTails())
	second := r.appendLive(1, w, 300<<10, provider.KV{Key: "k", Value: []byte("v")})
	r.closed = true
	check.OK(t, r.release()) // as after a kill
	r = diskRig(t, dir)
	r.holds(first, second, idle)
	r.shows("k", []byte("v"))
}

func TestABusyStoreKeepsItsPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, vfs.NewMem())
		r.recycle(2)
		w := r.create(1, 0)
		for range 2 {
			r.appendLive(1, w, recyclingBytes)
			time.Sleep(quietWindow)
			synctest.Wait()
			r.freeFiles(2)
		}
		r.appendLive(1, w, recyclingBytes/2)
		time.Sleep(quietWindow)
		synctest.Wait()
		r.freeFiles(0)
	})
}

// smallDisk has room for some bytes more than its logs, objects and reserve take.
type smallDisk struct {
	vfs.FS
	capacity int64
}

func (d *smallDisk) used(path string) (size int64) {
	info, err := d.Stat(path)
	if err != nil {
		return 0
	}
	if !info.IsDir() {
		return info.Size()
	}
	names, _ := d.List(path) // one that is gone takes nothing
	for _, name := range names {
		size += d.used(d.PathJoin(path, name))
	}
	return size
}

func (d *smallDisk) taken() int64 {
	return d.used("store/logs") + d.used("store/objects") + d.used("store/RESERVE")
}

func (d *smallDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: uint64(max(d.capacity-d.taken(), 0))}, nil
}

func TestAFullDiskGivesUpThePoolForAnyObjectAndTheReserveForOneThatFreesSpace(t *testing.T) {
	disk := &smallDisk{FS: vfs.NewMem(), capacity: 1 << 30}
	r := newRig(t, disk)
	objects, freeing := r.Set().Objects, provider.WithReserve(t.Context())
	mebibytes := make([]byte, 8<<20)
	r.recycle(2)

	disk.capacity = disk.taken() + headroomBytes
	check.OK(t, objects.Put(t.Context(), "a", provider.Body(mebibytes[:1<<20])))
	r.freeFiles(0)

	check.Equal(t, r.Set().Ledgers.Info().Check(t.Context()), nil)
	disk.capacity = disk.taken()
	check.Class(t, r.Set().Ledgers.Info().Check(t.Context())[0], outcome.NoSpace)
	check.Refused(t, objects.Put(t.Context(), "b", provider.Body(mebibytes[:1])), outcome.NoSpace)
	check.OK(t, objects.Put(freeing, "b", provider.Body(mebibytes)))
	check.Refused(t, objects.Put(freeing, "c", provider.Body(mebibytes[:5<<20])), outcome.NoSpace) // the floor
	r.put("k", []byte("v"))
}
