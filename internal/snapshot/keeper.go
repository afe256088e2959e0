package snapshot

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// DefaultInterval is the time between two snapshots of a store that keeps changing.
	DefaultInterval = 5 * time.Minute
	// promptly is how soon one follows the start, or a call of Soon. A stream's name is then stored before its first generation.
	promptly = 15 * time.Second
	// restFactor keeps snapshots to a small share of the time: after each, the keeper rests for this many times as long as
	// it took to read the catalog. maxRest bounds that, because a reading may have waited for a server.
	restFactor, maxRest = 200, time.Hour
	// timeout bounds a snapshot in the background, and closeTimeout the one at Close.
	timeout, closeTimeout = 10 * time.Minute, 10 * time.Second
)

// Keeper keeps one store's snapshot up to date. Any number of them, in any processes, can do so at once.
type Keeper struct {
	cat *catalog.Catalog
	// interval is negative if no snapshots are wanted.
	interval time.Duration
	rec      *metrics.Recorder
	// opened is the metadata's sequence when the keeper was made.
	opened uint64
	// urgent says that Soon has been called since the last reading began, and wake tells the background of that.
	urgent atomic.Bool
	wake   chan struct{}
	// reading is how long the last reading of the catalog took, until the background has rested for it.
	reading atomic.Int64
	// copying counts the calls of Without.
	copying atomic.Int64

	// taking is held for a whole snapshot. It guards last, which is the sequence at which the latest one began,
	// and overtaken, which says that the latest gave way to another process's with other records.
	taking    *semaphore.Weighted
	last      uint64
	overtaken bool

	// stop is nil unless the keeper has been started.
	stop context.CancelFunc
	wg   sync.WaitGroup
}

// NewKeeper returns a keeper that does nothing in the background until Start. With a negative interval it stores no snapshots.
func NewKeeper(cat *catalog.Catalog, interval time.Duration, rec *metrics.Recorder) *Keeper {
	return &Keeper{cat: cat, interval: interval, rec: rec, opened: sequence(cat), wake: make(chan struct{}, 1), taking: semaphore.NewWeighted(1)}
}

// First stores the snapshot of a store that has just been filled, which may then only be read for a long time.
// The store is complete without it, so a failure is left for the store's own keeper to make good.
func First(ctx context.Context, cat *catalog.Catalog) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	k := NewKeeper(cat, DefaultInterval, nil)
	_ = k.take(ctx, nil, k.cat.IsAlone())
}

// Start takes snapshots in the background, until Close.
func (k *Keeper) Start() {
	if k.interval < 0 {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	k.stop = stop
	k.wg.Go(func() {
		for wait.Sleep(ctx, min(promptly, k.interval)) {
			_ = k.refresh(ctx) // it has reported its failure
			rest := min(restFactor*time.Duration(k.reading.Swap(0)), maxRest)
			due := time.After(k.interval - promptly)
			wait.Sleep(ctx, rest)
			select {
			case <-due:
			case <-k.wake:
			case <-ctx.Done():
			}
		}
	})
}

// Soon tells of a change that a salvage should not miss, such as a new name or a deletion.
func (k *Keeper) Soon() {
	k.urgent.Store(true)
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// Without runs do while no snapshot is begun in the background. It is for copying the objects, because
// a snapshot from after the copy's moment would tell a salvage of deletions that the copy never had.
func (k *Keeper) Without(ctx context.Context, do func() error) error {
	k.copying.Add(1)
	defer k.Soon()
	defer k.copying.Add(-1)
	if err := k.exclusively(ctx, func() error { return nil }); err != nil { // one may have just begun
		return err
	}
	return do()
}

// refresh takes a snapshot, unless nothing has changed, or another process has just taken one.
func (k *Keeper) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return k.exclusively(ctx, func() error {
		if k.cat.IsAlone() && sequence(k.cat) == k.last {
			return nil
		}
		names, err := List(ctx, k.cat.Objects)
		if err != nil {
			return err
		}
		if len(names) > 0 && !k.cat.IsAlone() && !k.urgent.Load() {
			age := time.Duration(k.cat.Now() - names[0].Number)
			if age >= 0 && age < k.interval*9/10 {
				return nil
			}
		}
		if k.copying.Load() > 0 {
			return nil
		}
		return k.take(ctx, names, false)
	})
}

// Replace returns nil once no snapshot is left that has what the catalog had dropped before the call.
func (k *Keeper) Replace(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return k.exclusively(ctx, func() error {
		names, err := listSure(ctx, k.cat.Objects)
		if err != nil || len(names) == 0 {
			return err
		}
		if k.interval >= 0 {
			return k.takeUntilNewest(ctx, names)
		}
		if _, err := k.cat.MayDelete(ctx, catalog.Object, catalog.Look); err != nil {
			return err
		}
		return k.remove(ctx, names)
	})
}

// takeUntilNewest is take for Replace. A snapshot with a higher number may still have begun earlier, because clocks differ.
func (k *Keeper) takeUntilNewest(ctx context.Context, listed []Name) (err error) {
	const tries = 4
	for range tries {
		if err := k.take(ctx, listed, false); err != nil || !k.overtaken {
			return err
		}
		if listed, err = listSure(ctx, k.cat.Objects); err != nil {
			return err
		}
	}
	return outcome.New(outcome.Unavailable, "other processes keep storing snapshots of the catalog")
}

// Close ends the background work, and takes a last snapshot if this process, or a killed one, may have changed the store. A failure is only logged.
func (k *Keeper) Close(ctx context.Context) {
	if k.stop != nil {
		k.stop()
		k.wg.Wait()
	}
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	_ = k.exclusively(ctx, func() error {
		wanted := k.stop != nil || k.urgent.Load()
		if k.cat.IsAlone() {
			wanted = sequence(k.cat) != k.opened || k.last != 0
		}
		if !k.cat.IsAlone() && (!wanted || k.interval < 0) {
			return nil
		}
		names, err := List(ctx, k.cat.Objects)
		if err != nil {
			return err
		}
		// One from an earlier close would pass for the store's last state for ever: with snapshots off, or
		// if a process has since changed the store and been killed, and all the later ones only read.
		if (!wanted || k.interval < 0) && (len(names) == 0 || !k.isOfEarlierClose(ctx, names[0])) {
			return nil
		}
		return k.take(ctx, names, k.cat.IsAlone() && k.interval >= 0)
	})
}

// isOfEarlierClose reports whether a snapshot can be read, and is from a close after which the metadata has changed.
func (k *Keeper) isOfEarlierClose(ctx context.Context, name Name) bool {
	s, err := Read(ctx, k.cat.Objects, name)
	return err == nil && s.Closed && s.To < sequence(k.cat)
}

// exclusively runs do while no other snapshot of this keeper's is being taken, and reports its failure.
func (k *Keeper) exclusively(ctx context.Context, do func() error) error {
	if err := k.taking.Acquire(ctx, 1); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer k.taking.Release(1)
	err := do()
	switch class := outcome.ClassOf(err); class {
	case 0, outcome.Canceled:
	case outcome.NotOwner, outcome.RolledBack: // GC reports these
	default:
		k.rec.Add(metrics.Operations, 1, metrics.Labels{Kind: metrics.Word("snapshot"), Class: class})
		k.rec.Log().Warn("storing a snapshot of the catalog failed", "error", err)
	}
	return err
}

// take stores a snapshot, unless the newest of those listed is the same, and removes the others.
func (k *Keeper) take(ctx context.Context, listed []Name, closed bool) (err error) {
	urgent := k.urgent.Swap(false)
	defer func() {
		if err != nil && urgent {
			k.urgent.Store(true)
		}
	}()
	start := time.Now()
	s, err := gather(ctx, k.cat, closed)
	if err != nil {
		return err
	}
	k.reading.Store(int64(time.Since(start)))
	stored := len(listed) > 0 && listed[0].Digest == s.digest && k.isSound(ctx, listed[0])
	if stored && len(listed) == 1 {
		k.last, k.overtaken = s.From, false
		return nil
	}
	// This comes after the reading. Metadata that has been wiped, has gone back or is a copy must not replace its owner's snapshot.
	if _, err := k.cat.MayDelete(ctx, catalog.Object, catalog.Look); err != nil {
		return err
	}
	if !stored {
		name := Name{Number: s.Time, Digest: s.digest}
		if len(listed) > 0 {
			name.Number = max(name.Number, listed[0].Number+1)
		}
		if err := s.store(ctx, k.cat.Objects, name); err != nil {
			return err
		}
		k.rec.Add(metrics.Operations, 1, metrics.Labels{Kind: metrics.Word("snapshot")})
		listed, err = k.after(ctx, name, listed)
		if err != nil {
			return err
		}
	}
	k.last, k.overtaken = s.From, listed[0].Digest != s.digest
	return k.remove(ctx, listed[1:])
}

// isSound reports whether a snapshot that would be kept can still be read.
func (k *Keeper) isSound(ctx context.Context, name Name) bool {
	_, err := Read(ctx, k.cat.Objects, name)
	return err == nil
}

// after returns the snapshots that there are once one has been stored, the newest first. Another process may have
// begun later and finished sooner, perhaps for an erasure. Then this one is not the newest, and must go.
func (k *Keeper) after(ctx context.Context, stored Name, before []Name) ([]Name, error) {
	all := slices.Insert(before, 0, stored)
	if k.cat.IsAlone() {
		return all, nil
	}
	now, err := List(ctx, k.cat.Objects)
	if len(now) > 0 && now[0].Key() >= stored.Key() {
		return now, nil
	}
	return all, err
}

func (k *Keeper) remove(ctx context.Context, names []Name) error {
	for _, name := range names {
		if err := k.cat.Objects.Delete(ctx, name.Key()); err != nil {
			return err
		}
	}
	return nil
}
