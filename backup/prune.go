package backup

import (
	"cmp"
	"context"
	"encoding/binary"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/dump"
	"github.com/headwater-log/headwater/internal/spool"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// A pruning deletes whatever no manifest leads to, and a backup in progress has no manifest yet. So each of the
// two first stores a notice in the place, and then looks for the other's:
//
//   - A backup that finds a pruning's notice does not start. Nor does a second pruning, which could keep only a
//     backup that the first has not seen.
//   - A pruning removes the notices of all backups, and only then reads the manifests.
//   - A backup whose notice is gone stores no manifest. If it goes while the manifest is being stored, the backup
//     waits for the pruning to end, and takes the manifest back unless all that it leads to is still there.
//
// So a backup that succeeds was seen by a pruning, began after it, or has been found whole after it. And a pruning
// deletes nothing unless each backup that it keeps is whole, so a broken one never pushes a good one out.
//
// A killed backup's notice holds nothing up. A killed pruning's is ignored after pruningExpires, by the place's own clock.
const (
	pruningLimit   = 5 * time.Minute
	pruningExpires = 2 * pruningLimit
)

// Pruned counts what a pruning removed.
type Pruned struct {
	Backups int   `json:"backups"`
	Bytes   int64 `json:"bytes"`
}

// Prune removes all but the newest keep backups from a place, and whatever those do not need. That includes what an interrupted
// backup has copied, and a backup that is in progress fails. If a kept one lacks anything, Prune removes nothing, as class Damaged.
// It works for at most five minutes, and the next call removes what is left. It is class Locked during another pruning.
func Prune(ctx context.Context, in provider.Objects, keep int) (Pruned, error) {
	if keep < 1 {
		return Pruned{}, outcome.New(outcome.Invalid, "at least one backup must be kept")
	}
	p, err := openPlace(ctx, in)
	if err != nil {
		return Pruned{}, err
	}
	pruned, err := p.prune(ctx, keep, "")
	return pruned, typed(err)
}

func (p place) prune(ctx context.Context, keep int, tempDir string) (pruned Pruned, err error) {
	ctx, cancel := context.WithTimeout(ctx, pruningLimit)
	defer cancel()
	notice, err := p.announce(ctx, underPruning)
	defer p.withdraw(ctx, notice)
	if err != nil {
		return pruned, err
	}
	takings, err := catalog.Collect(p.own(ctx, underTaking))
	for _, taking := range takings {
		err = cmp.Or(err, p.Delete(ctx, taking.Key))
	}
	if err != nil {
		return pruned, err
	}
	numbers, err := p.numbers(ctx)
	if err != nil || len(numbers) == 0 {
		return pruned, err
	}
	old := max(len(numbers)-keep, 0)
	keys := spool.New(tempDir)
	defer keys.Close()
	if err := p.inventory(ctx, numbers[old:], keys); err != nil {
		return pruned, err
	}
	// The manifests go first, so that a backup which has lost a copy is never listed.
	for _, number := range numbers[:old] {
		if err := p.Delete(ctx, manifestKey(number)); err != nil {
			return pruned, err
		}
		pruned.Backups++
	}
	pruned.Bytes, err = p.deleteUnneeded(ctx, keys)
	return pruned, err
}

// These follow a key that inventory has added. The first sorts first.
const neededMark, presentMark = "\x00", "\x01"

// inventory adds the keys that some backups need, and those that are present, with their sizes.
// It is class Damaged if one that is needed is not present.
func (p place) inventory(ctx context.Context, backups []uint64, keys *spool.Spool) error {
	for _, number := range backups {
		if err := p.addNeeded(ctx, number, keys); err != nil {
			return err
		}
	}
	for _, prefix := range []string{underCopies, underDumps} {
		for object, err := range p.own(ctx, prefix) {
			if err != nil {
				return err
			}
			if err := keys.Add(provider.KV{Key: object.Key + presentMark, Value: binary.AppendVarint(nil, object.Size)}); err != nil {
				return err
			}
		}
	}
	var awaited string // a key that is needed, and whose presence must come next
	for kv, err := range keys.All() {
		if err != nil {
			return err
		}
		key, needed := strings.CutSuffix(kv.Key, neededMark)
		if awaited != "" && awaited != strings.TrimSuffix(key, presentMark) {
			break
		}
		awaited = ""
		if needed {
			awaited = key
		}
	}
	if awaited != "" {
		return outcome.New(outcome.Damaged, "a backup needs %s, which is missing", awaited)
	}
	return nil
}

func (p place) addNeeded(ctx context.Context, number uint64, keys *spool.Spool) error {
	m, err := p.manifest(ctx, number)
	if err != nil {
		return err
	}
	for _, series := range []dump.Series{m.records, m.copies} {
		for piece := range series.Pieces {
			if err := keys.Add(provider.KV{Key: series.Key(underDumps, piece) + neededMark}); err != nil {
				return err
			}
		}
	}
	for kv, err := range dump.Read(ctx, p, underDumps, m.copies) {
		if err != nil {
			return err
		}
		if err := keys.Add(provider.KV{Key: kv.Key + neededMark}); err != nil {
			return err
		}
	}
	return nil
}

func (p place) deleteUnneeded(ctx context.Context, keys *spool.Spool) (bytes int64, err error) {
	var freed atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4 * workers)
	var needed string
	for kv, readErr := range keys.All() {
		err = cmp.Or(readErr, ctx.Err())
		if err != nil {
			break
		}
		key, present := strings.CutSuffix(kv.Key, presentMark)
		if !present {
			needed = strings.TrimSuffix(kv.Key, neededMark)
			continue
		}
		if key == needed {
			continue
		}
		group.Go(func() error {
			if err := p.Delete(ctx, key); err != nil {
				return err
			}
			size, _ := binary.Varint(kv.Value)
			freed.Add(size)
			return nil
		})
	}
	err = cmp.Or(group.Wait(), err)
	return freed.Load(), err
}

func (p place) withdraw(ctx context.Context, notice string) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	_ = p.Delete(ctx, notice) // one that stays is treated like that of a killed process
}

// announce stores a notice, and is class Locked if another's pruning is in progress.
// It returns the key beside an error too, because the notice may be there.
func (p place) announce(ctx context.Context, under string) (notice string, err error) {
	notice = noticeKey(under, catalog.NewID())
	if err := p.Put(ctx, notice, provider.Body([]byte("in progress\n"))); err != nil {
		return notice, err
	}
	ours, err := p.Stat(ctx, notice)
	if err != nil {
		return notice, overtaken(err)
	}
	prunings, err := catalog.Collect(p.own(ctx, underPruning))
	for _, pruning := range prunings {
		if pruning.Key == notice {
			continue
		}
		if left := pruningExpires - ours.Modified.Sub(pruning.Modified); left > 0 {
			return notice, outcome.New(outcome.Locked, "the place is being pruned; if that process was killed, try again in %v", left.Round(time.Second))
		}
		p.withdraw(ctx, pruning.Key)
	}
	return notice, err
}

// outlastPruning is for a backup whose manifest a pruning may have missed. It returns nil if the backup is whole once that has ended.
func (p place) outlastPruning(ctx context.Context, number uint64, tempDir string) error {
	for {
		notice, err := p.announce(ctx, underTaking)
		p.withdraw(ctx, notice)
		if err == nil {
			break
		}
		if outcome.ClassOf(err) != outcome.Locked || !wait.Sleep(ctx, time.Second) {
			return outcome.Restate(err, outcome.MayHaveCommitted)
		}
	}
	keys := spool.New(tempDir)
	defer keys.Close()
	err := p.inventory(ctx, []uint64{number}, keys)
	if outcome.ClassOf(err) == outcome.Damaged {
		err = p.Delete(ctx, manifestKey(number))
		if err == nil {
			return errOvertaken()
		}
	}
	if err != nil {
		return outcome.Restate(err, outcome.MayHaveCommitted)
	}
	return nil
}

func (p place) stillAnnounced(ctx context.Context, notice string) error {
	_, err := p.Stat(ctx, notice)
	return overtaken(err)
}

// overtaken explains why a backup's own notice is not found. Other errors pass unchanged.
func overtaken(err error) error {
	if outcome.ClassOf(err) == outcome.NotFound {
		return errOvertaken()
	}
	return err
}

func errOvertaken() error {
	return outcome.New(outcome.Conflict, "the place was pruned during this backup")
}
