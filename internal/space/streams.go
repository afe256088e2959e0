package space

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/stream"
)

// concurrency is how many streams are counted at once.
const concurrency = 16

// Generation is what a census keeps of a generation's record.
type Generation struct {
	stream.Range
	View   stream.View
	Number uint64
	// Size, Payload and Latest are those of its extent.
	Size, Payload, Latest int64

	root        catalog.RootID
	footprint   int64
	quarantined bool
	merged      bool
	lost        bool
	// cut is its source if the trim lies inside it, and otherwise nil.
	cut *catalog.Source
}

// tally is one stream, with those of its generations that nothing has replaced.
type tally struct {
	*catalog.Snapshot
	gens []Generation
	err  error
}

func (n *count) streams(ctx context.Context) error {
	for after := stream.ID(0); ; {
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		ids, err := n.cat.StreamIDs(step, after, catalog.StreamPage)
		if err == nil && len(ids) > 0 {
			err = n.streamPage(step, ids)
		}
		cancel()
		if err != nil || len(ids) < catalog.StreamPage {
			return err
		}
		after = ids[len(ids)-1]
	}
}

// streamPage counts some streams, whose IDs are in order. What a damaged record may need is
// counted as dead. Nothing comes of that, because vacating and GC both stop at the same record.
func (n *count) streamPage(ctx context.Context, ids []stream.ID) error {
	first, last := ids[0], ids[len(ids)-1]
	tallies := map[stream.ID]*tally{}
	if err := n.cat.Visit(ctx, ids, func(s *catalog.Snapshot) {
		n.census.Fingerprint.Add(s)
		if !s.Layout.Deleted {
			tallies[s.ID] = &tally{Snapshot: s}
		}
	}, func(stream.ID, error) {}); err != nil {
		return err
	}
	for g, err := range n.cat.GenerationsOf(ctx, first, last) {
		if g.Err == nil && err != nil {
			return err
		}
		if t := tallies[g.Stream()]; t != nil && g.Err == nil {
			t.add(&g)
		}
	}
	for hold, err := range n.cat.HoldsOf(ctx, first, last) {
		if hold.Err == nil && err != nil {
			return err
		}
		if hold.Err == nil && hold.Blob.Root != 0 && tallies[hold.Stream()] != nil {
			n.addLive(hold.Blob.Root, hold.Stream(), hold.Blob.Size)
		}
	}
	if err := n.countKeyRuns(ctx, first, last, tallies); err != nil {
		return err
	}

	all := slices.Collect(maps.Values(tallies))
	parallel.Each(concurrency, all, func(t *tally) {
		n.countGenerations(ctx, t)
		t.err = n.countCommits(ctx, t.Snapshot)
	})
	err := ctx.Err()
	for _, t := range all {
		err = cmp.Or(err, t.err)
	}
	return err
}

// countKeyRuns counts the runs of some streams' key indexes. A run is dead if the record of its index has been lost.
func (n *count) countKeyRuns(ctx context.Context, first, last stream.ID, tallies map[stream.ID]*tally) error {
	sizes := map[stream.ID]map[catalog.RootID]int64{}
	for run, err := range n.cat.KeyRunsOf(ctx, first, last) {
		if run.Err == nil && err != nil {
			return err
		}
		if id := run.Stream(); run.Err == nil && tallies[id] != nil {
			if sizes[id] == nil {
				sizes[id] = map[catalog.RootID]int64{}
			}
			sizes[id][run.Root()] = run.Size
		}
	}
	indexes, err := n.cat.KeyIndexes(ctx, slices.Collect(maps.Keys(sizes)))
	if err != nil {
		return err
	}
	for i := range indexes {
		if x := &indexes[i]; x.Exists() {
			for root, size := range sizes[x.Stream()] {
				n.addLive(root, x.Stream(), size)
			}
		}
	}
	return nil
}

// add takes in the stream's next generation in key order, and drops those that it replaces.
// A replaced generation is dead, although it stays for the fallback window.
func (t *tally) add(record *catalog.Generation) {
	trim := t.Layout.TrimOf(record.View)
	if record.End <= trim {
		return
	}
	section := format.Section{View: record.View, Extent: record.Extent}
	g := Generation{
		Range: stream.Range{Start: max(record.Start, trim), End: record.End}, View: record.View, Number: record.Number,
		Size: record.Size, Payload: record.Payload, Latest: record.Latest,
		root: record.Root, footprint: section.Footprint(), quarantined: record.Quarantined, merged: record.Merged, lost: record.Lost,
	}
	if record.Start < trim && !record.Lost {
		g.cut = &record.Source
	}
	for len(t.gens) > 0 && g.replaces(&t.gens[len(t.gens)-1]) {
		t.gens = t.gens[:len(t.gens)-1]
	}
	if len(t.gens) == 0 || !t.gens[len(t.gens)-1].replaces(&g) {
		t.gens = append(t.gens, g)
	}
}

func (g *Generation) replaces(other *Generation) bool {
	return !g.quarantined && g.View == other.View && g.Covers(other.Range)
}

func (n *count) countGenerations(ctx context.Context, t *tally) {
	for i := range t.gens {
		if g := &t.gens[i]; g.cut != nil {
			g.footprint -= n.trimmedBytes(ctx, g.cut, g.View, g.Start)
		}
	}
	tiers := findTiers(t.gens, &t.Layout, n.opts.GenerationBytes)

	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range t.gens {
		g := &t.gens[i]
		if g.lost { // it has no root
			continue
		}
		root := n.addLive(g.root, t.ID, g.footprint)
		root.Cost += g.footprint
		root.sections++
		// An older compacted generation is still needed only if the newest is quarantined.
		fallback := g.View == stream.Compacted && i < len(t.gens)-1
		root.Stuck = root.Stuck || g.quarantined || fallback
		root.inexact = root.inexact || fallback
	}
	if tiers != nil {
		n.census.Tiers[t.ID] = tiers
	}
}
