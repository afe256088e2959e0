package catalog

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Place returns where an operator would look for a root: the path of its file, or else its key or name.
func (c *Catalog) Place(root RootID) string {
	if root.Kind() == Object {
		if file := c.Objects.Info().ObjectFile; file != nil {
			return cmp.Or(file(c.ObjectKey(root)), c.ObjectKey(root))
		}
		return c.ObjectKey(root)
	}
	if c.Ledgers != nil && c.Ledgers.Info().LedgerFile != nil {
		return cmp.Or(c.Ledgers.Info().LedgerFile(provider.LedgerID(root)), root.String())
	}
	return root.String()
}

// Content is a source, and the view that its entries belong to.
type Content struct {
	Source
	View stream.View
}

// Contents yields, in order, a stream's live sources that lie in a root and have untrimmed offsets in a range.
func (c *Catalog) Contents(ctx context.Context, root RootID, l *Layout, r stream.Range) iter.Seq2[Content, error] {
	wanted := func(s *Source, view stream.View) bool {
		return s.Root == root && max(s.Start, r.Start, l.TrimOf(view)) < min(s.End, r.End)
	}
	return func(yield func(Content, error) bool) {
		generations, commitsEnd, err := c.referrers(ctx, root, l.ID())
		if err != nil {
			yield(Content{}, err)
			return
		}
		for _, g := range generations {
			if wanted(&g.Source, g.View) && !yield(Content{g.Source, g.View}, nil) {
				return
			}
		}
		from, until := max(r.Start, l.Checkpoint, l.Trim), min(r.End, commitsEnd)
		if from >= until {
			return
		}
		for commit, err := range c.AllCommits(ctx, l.ID(), from) {
			if err != nil {
				yield(Content{}, err)
				return
			}
			if commit.Start >= until {
				return
			}
			if wanted(&commit.Source, stream.Committed) && !yield(Content{commit.Source, stream.Committed}, nil) {
				return
			}
		}
	}
}

// referrers returns a stream's listed generations in a root, by their starts, and the end of its last commit there.
func (c *Catalog) referrers(ctx context.Context, root RootID, id stream.ID) (generations []Generation, commitsEnd stream.Offset, err error) {
	for ref, err := range all[Ref](ctx, c, under(kindRef, uint64(root), uint64(id))) {
		if err != nil {
			return nil, 0, err
		}
		if ref.Generation() == 0 {
			commitsEnd = ref.End
			continue
		}
		g, err := c.generationOf(ctx, &ref)
		if err != nil {
			return nil, 0, err
		}
		if g.Exists() {
			generations = append(generations, g)
		}
	}
	slices.SortFunc(generations, func(a, b Generation) int { return cmp.Compare(a.Start, b.Start) })
	return generations, commitsEnd, nil
}

func (c *Catalog) generationOf(ctx context.Context, ref *Ref) (Generation, error) {
	g := Generation{Stored: at(generationKey(ref.Stream(), ref.View, ref.End, ref.Generation()))}
	err := c.getSure(ctx, &g)
	return g, err
}

// RangeOf returns the offsets for which a live ref needs its root. A blob has none.
func (c *Catalog) RangeOf(ctx context.Context, root RootID, n *Need) (stream.Range, error) {
	if n.IsBlob() {
		return stream.Range{}, nil
	}
	if n.Generation() != 0 {
		g, err := c.generationOf(ctx, &n.Ref)
		return stream.Range{Start: g.Start, End: n.End}, err
	}
	// A stream's commits in one root follow each other, so a search finds the first.
	low, high := n.Layout.Checkpoint, n.End
	for low < high {
		middle := low + (high-low)/2
		commits, err := c.Commits(ctx, n.Stream(), middle, 1)
		switch {
		case err != nil:
			return stream.Range{}, err
		case len(commits) == 1 && commits[0].Root == root:
			high = min(commits[0].Start, middle)
		default:
			low = middle + 1
		}
	}
	return stream.Range{Start: min(high, n.End-1), End: n.End}, nil
}
