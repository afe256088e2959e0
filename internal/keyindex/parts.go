package keyindex

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// A tail that is more than maxCatchUp offsets behind skips to the last shortCatchUp. An index that is
	// being built may be far behind, and a search from the end most likely need not read all that.
	maxCatchUp, shortCatchUp = 1 << 20, 1 << 18
	// maxTries bounds the snapshots that one search takes.
	maxTries = 32
)

// errStale says that the stream or its index has changed under a search, which must begin again.
var errStale = errors.New("stale")

// retry runs a search until it is not stale.
func retry(search func() error) error {
	for range maxTries {
		if err := search(); !errors.Is(err, errStale) {
			return err
		}
	}
	return outcome.New(outcome.OverBudget, "the stream's layout or its key index kept changing")
}

// part is a run or a chunk. If it is neither, it is a gap.
type part struct {
	stream.Range
	run   *catalog.KeyRun
	chunk *chunk
}

// basis is what one search works from.
type basis struct {
	*catalog.Indexed
	tail *tail
	// end is the tail's at one moment, and is at least the snapshot's. era is the tail's then.
	end stream.Offset
	era uint64
	// parts are in order, and do not overlap. They are nil if all the keys' versions are known.
	parts []part
	// versions has one for each of the keys that were asked for. known says which of them the tail remembered.
	versions []wiring.KeyVersion
	known    []bool
}

// basis returns a basis that has every acknowledged append.
func (e *Engine) basis(ctx context.Context, id stream.ID, keys ...[]byte) (*basis, error) {
	if err := e.checkOpen(); err != nil {
		return nil, err
	}
	s, err := e.cat.Indexed(ctx, id)
	if err == nil && !s.Index.On() {
		err = s.Refuse(outcome.Unsupported, "it has no key index: turn on IndexKeys in its configuration")
	}
	if err != nil {
		if !outcome.ClassOf(err).Transient() {
			e.Forget(id)
		}
		return nil, err
	}
	b := &basis{Indexed: s, tail: e.tailOf(id), versions: make([]wiring.KeyVersion, len(keys)), known: make([]bool, len(keys))}
	if b.take(keys) {
		return b, nil
	}
	if err := b.tail.reading.Acquire(ctx, 1); err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer b.tail.reading.Release(1)
	defer e.keepBudget()
	if err := e.listRuns(ctx, b); err != nil {
		return nil, err
	}
	if err := e.catchUp(ctx, b); err != nil {
		return nil, err
	}
	if !b.take(keys) {
		return nil, errStale
	}
	return b, nil
}

// take fills in the basis from its tail, if that is up to date with the snapshot.
func (b *basis) take(keys [][]byte) bool {
	t := b.tail
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.end < b.Head.End || !bytes.Equal(t.listedAt, b.Index.KV.Value) {
		return false
	}
	b.end, b.era = t.end, t.era
	for i, key := range keys {
		b.versions[i], b.known[i] = t.version(key)
	}
	if len(keys) > 0 && !slices.Contains(b.known, false) {
		return true
	}
	b.parts = make([]part, 0, len(t.runs)+len(t.chunks))
	var reached stream.Offset
	for _, run := range t.runs {
		b.parts, reached = append(b.parts, part{Range: run.Range, run: run}), run.End
	}
	for _, c := range t.chunks {
		if c.End > reached {
			b.parts = append(b.parts, part{Range: stream.Range{Start: max(c.Start, reached), End: c.End}, chunk: c})
		}
	}
	return true
}

// listRuns gives the tail the runs of the basis's snapshot. A run from a later one could lack entries that
// have been trimmed since, and the search would not know. So the snapshot is taken again after the listing.
func (e *Engine) listRuns(ctx context.Context, b *basis) error {
	b.tail.mu.RLock()
	listed := bytes.Equal(b.tail.listedAt, b.Index.KV.Value)
	b.tail.mu.RUnlock()
	if listed {
		return nil
	}
	runs, _, err := readRuns(ctx, e.cat, b.ID)
	if err != nil {
		return err
	}
	now, err := e.cat.KeyIndexes(ctx, []stream.ID{b.ID})
	if err != nil {
		return err
	}
	if !bytes.Equal(now[0].KV.Value, b.Index.KV.Value) {
		return errStale
	}
	b.tail.setRuns(runs, &b.Index)
	return nil
}

// readRuns returns a stream's runs, in order, and apart from them those that are damaged or overlap one before.
func readRuns(ctx context.Context, cat *catalog.Catalog, id stream.ID) (runs, useless []*catalog.KeyRun, _ error) {
	var sound []*catalog.KeyRun
	for run, err := range cat.KeyRunsOf(ctx, id, id) {
		switch {
		case err != nil && outcome.ClassOf(run.Err) != outcome.Damaged:
			return nil, nil, err
		case isSound(&run):
			sound = append(sound, &run)
		default:
			useless = append(useless, &run)
		}
	}
	slices.SortFunc(sound, func(a, b *catalog.KeyRun) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.End, a.End))
	})
	for _, run := range sound {
		if run.Start < endOf(runs) {
			useless = append(useless, run)
		} else {
			runs = append(runs, run)
		}
	}
	return runs, useless, nil
}

func endOf(runs []*catalog.KeyRun) stream.Offset {
	if len(runs) == 0 {
		return 0
	}
	return runs[len(runs)-1].End
}

// catchUp reads into the tail what it lacks of the snapshot. It reads only the committed view: a
// compacted one may have dropped a tombstone, and the tail would go on remembering the entry before that.
func (e *Engine) catchUp(ctx context.Context, b *basis) error {
	t, end := b.tail, b.Head.End
	t.mu.RLock()
	floor := max(b.Layout.Trim, min(endOf(t.runs), end))
	t.mu.RUnlock()
	restart := floor
	if end-floor > maxCatchUp {
		floor, restart = end-maxCatchUp, end-shortCatchUp
	}
	var buffer stream.Buffer
	for from := t.resume(floor, restart); from < end; from = t.resume(0, 0) {
		res, err := e.reader.Read(ctx, b.ID, stream.ReadRequest{From: from, Until: end, Buffer: &buffer, MaxBytes: 4 << 20})
		if outcome.ClassOf(err) == outcome.Trimmed {
			return errStale
		}
		if err != nil {
			return err
		}
		t.addRead(&res)
	}
	return nil
}

// edge returns the part or the gap at the start of a range, or at its end, cut down to that range.
func (b *basis) edge(r stream.Range, atEnd bool) part {
	at := r.Start
	if atEnd {
		at = r.End - 1
	}
	gap := part{Range: r}
	for _, p := range b.parts {
		switch {
		case p.Contains(at):
			p.Range = stream.Range{Start: max(p.Start, r.Start), End: min(p.End, r.End)}
			return p
		case p.End <= at:
			gap.Start = max(gap.Start, p.End)
		default:
			gap.End = min(gap.End, p.Start)
		}
	}
	return gap
}
