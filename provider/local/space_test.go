package local_test

import (
	"bytes"
	"compress/flate"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/local"
)

// cowDisk is a provider with an open ledger, on a disk where preallocation holds nothing and overwriting can find no room.
type cowDisk struct {
	*testing.T
	*local.Provider
	disk   *memDisk
	ledger provider.LedgerWriter
	// full says which operations on logs find no room.
	full atomic.Pointer[func(errorfs.Op) bool]
}

func newCowDisk(t *testing.T) *cowDisk {
	c := &cowDisk{T: t, disk: newDisk(t)}
	c.setFree(1 << 30)
	var err error
	c.Provider, err = local.OpenFS(t.Context(), errorfs.Wrap(c.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if full := c.full.Load(); full != nil && strings.Contains(op.Path, "logs/") && (*full)(op) {
			return syscall.ENOSPC
		}
		return nil
	})), "store", local.Options{})
	check.OK(t, err)
	t.Cleanup(func() { _ = c.Close() })
	check.OK(t, c.commit("journal")) // so that the ledger is the newer file, which a replay prefers
	c.ledger, err = c.Set().Ledgers.Create(t.Context(), 1, 1<<20)
	check.OK(t, err)
	return c
}

func (c *cowDisk) setFree(n uint64) {
	c.disk.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1 << 30, AvailBytes: n})
}

func (c *cowDisk) hasReserve() bool { return check.ErrOf(c.disk.Stat("store/RESERVE")) == nil }

func putting(key string) []provider.Txn {
	return []provider.Txn{{If: []provider.KV{{Key: key}}, Then: []provider.KV{{Key: key, Value: []byte("v")}}}}
}

func (c *cowDisk) commit(key string) error { return c.Set().Meta.Commit(c.Context(), putting(key))[0] }

func (c *cowDisk) append(w provider.LedgerWriter, key string) error {
	return check.ErrOf(w.AppendCommit(c.Context(), make([]byte, 100<<10), putting(key)))
}

// wantAfterCrash checks which keys are there after a power loss, a torn one, and a kill.
func (c *cowDisk) wantAfterCrash(want map[string]bool) {
	c.Helper()
	for _, percent := range []int{0, 50, 100} {
		p, err := local.OpenFS(c.Context(), c.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rand.New(rand.NewPCG(1, 2))}), "store", local.Options{})
		check.OK(c, err)
		for key, present := range want {
			values, err := p.Set().Meta.Get(c.Context(), key)
			if err != nil || (values[0] != nil) != present {
				c.Errorf("with %d%% of unflushed data, %q is %q, %v", percent, key, values, err)
			}
		}
		check.OK(c, p.Close())
	}
}

func TestTheReserveCannotBeCompressedAway(t *testing.T) {
	f, err := newCowDisk(t).disk.Open("store/RESERVE")
	check.OK(t, err)
	var packed bytes.Buffer
	w, err := flate.NewWriter(&packed, flate.BestSpeed)
	check.OK(t, err)
	check.OK(t, errors.Join(check.ErrOf(io.Copy(w, f)), w.Close(), f.Close()))
	if packed.Len() < 16<<20 {
		t.Fatalf("it holds %d bytes", packed.Len())
	}
}

func TestAFrameThatFindsNoRoomIsRefusedAndLeavesTheReserveToMetadata(t *testing.T) {
	// A large frame's record takes three writes: the header, the frame and the changes.
	for failing, name := range []string{"the header", "the frame", "the changes"} {
		t.Run(name, func(t *testing.T) {
			c := newCowDisk(t)
			spare, err := c.Set().Ledgers.Create(t.Context(), 2, 1<<20)
			check.OK(t, err)
			check.OK(t, c.append(c.ledger, "before"))
			var writes atomic.Int64
			c.full.Store(new(func(op errorfs.Op) bool {
				return op.Kind == errorfs.OpFileWriteAt && writes.Add(1) > int64(failing) && c.hasReserve()
			}))
			check.Refused(t, c.append(c.ledger, "refused"), outcome.NoSpace)
			c.setFree(16 << 20)
			check.Refused(t, c.append(spare, "refused"), outcome.NoSpace)
			check.OK(t, c.commit("trim"))
			c.wantAfterCrash(map[string]bool{"before": true, "refused": false, "trim": true})

			c.full.Store(nil)
			c.setFree(1 << 30)
			check.OK(t, c.commit("refused"))
			third, err := c.Set().Ledgers.Create(t.Context(), 3, 1<<20)
			check.OK(t, err)
			check.OK(t, c.append(third, "after"))
			if !c.hasReserve() {
				t.Error("the reserve was not made again")
			}
			c.wantAfterCrash(map[string]bool{"refused": true, "after": true})
		})
	}
}

func TestMetadataThatFindsNoRoomTakesTheReserve(t *testing.T) {
	c := newCowDisk(t)
	c.full.Store(new(func(op errorfs.Op) bool { return op.Kind == errorfs.OpFileWriteAt && c.hasReserve() }))
	check.OK(t, c.commit("trim"))
	c.full.Store(new(func(op errorfs.Op) bool { return op.Kind == errorfs.OpFileWriteAt }))
	check.Refused(t, c.commit("refused"), outcome.NoSpace)
	c.full.Store(nil)
	check.OK(t, c.commit("after"))
	c.wantAfterCrash(map[string]bool{"trim": true, "refused": false, "after": true})
}

func TestARecordThatCannotBeFlushedOrWithdrawnIsInDoubt(t *testing.T) {
	var writes atomic.Int64
	for name, full := range map[string]func(errorfs.Op) bool{
		"flushed":   func(op errorfs.Op) bool { return op.Kind == errorfs.OpFileSyncData },
		"withdrawn": func(op errorfs.Op) bool { return op.Kind == errorfs.OpFileWriteAt && writes.Add(1) > 1 },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCowDisk(t)
			check.OK(t, c.append(c.ledger, "before"))
			c.full.Store(&full)
			check.Fails(t, c.append(c.ledger, "in doubt"), outcome.Stopped, outcome.MayHaveCommitted)
			if c.hasReserve() {
				t.Error("the next Open has no room")
			}
			c.wantAfterCrash(map[string]bool{"before": true})
		})
	}
}

// fillingDisk has writes to logs find no room at random, after any number of their bytes.
type fillingDisk struct {
	vfs.FS
	rng     *rand.Rand // used only under the flush lock
	filling atomic.Bool
}

func (d *fillingDisk) OpenReadWrite(name string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	f, err := d.FS.OpenReadWrite(name, category, opts...)
	if err != nil || !strings.Contains(name, "logs/") {
		return f, err
	}
	return fillingFile{f, d}, nil
}

type fillingFile struct {
	vfs.File
	disk *fillingDisk
}

func (f fillingFile) WriteAt(p []byte, off int64) (int, error) {
	if !f.disk.filling.Load() || f.disk.rng.IntN(5) > 0 {
		return f.File.WriteAt(p, off)
	}
	// With all its bytes, the record is whole although its write has failed.
	n := []int{0, f.disk.rng.IntN(len(p)), len(p)}[f.disk.rng.IntN(3)]
	n, err := f.File.WriteAt(p[:n], off)
	return n, errors.Join(err, syscall.ENOSPC)
}

func TestEveryAnswerOnAFillingDiskOutlastsACrash(t *testing.T) {
	answers := map[outcome.Outcome]int{}
	for seed := uint64(0); seed < 20; seed += check.Stride {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := &cowDisk{T: t, disk: newDisk(t)}
			disk := &fillingDisk{FS: c.disk, rng: rand.New(rand.NewPCG(seed, 0))}
			var err error
			c.Provider, err = local.OpenFS(t.Context(), disk, "store", local.Options{})
			check.OK(t, err)
			defer func() { _ = c.Close() }()
			want := map[string]bool{}
			for step := range provider.LedgerID(20) {
				if c.ledger == nil {
					c.ledger, err = c.Set().Ledgers.Create(t.Context(), step+1, 1<<20)
					check.OK(t, err)
				}
				key, frame := fmt.Sprint(step), make([]byte, []int{0, 100, 30 << 10}[disk.rng.IntN(3)])
				disk.filling.Store(true)
				if len(frame) == 0 {
					err = c.commit(key)
				} else if _, err = c.ledger.AppendCommit(t.Context(), frame, putting(key)); err != nil {
					c.ledger = nil
				}
				disk.filling.Store(false)
				answer := outcome.Of(err)
				answers[answer]++
				if answer == outcome.MayHaveCommitted {
					break
				}
				want[key] = answer == outcome.KnownCommitted
				if err != nil {
					c.wantAfterCrash(want)
				}
			}
			c.wantAfterCrash(want)
		})
	}
	if len(answers) != 3 {
		t.Errorf("not every outcome was met: %v", answers)
	}
}
