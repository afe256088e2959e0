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
	// But joint commits can put some in objects between those of a ledger, and the search looks past those.
	first, low, high := n.End-1, n.Layout.Checkpoint, n.End
	for low < high {
		middle := low + (high-low)/2
		commit, found, err := c.firstCommit(ctx, n.Stream(), stream.Range{Start: middle, End: high}, root.Kind() == Ledger)
		switch {
		case err != nil:
			return stream.Range{}, err
		case !found:
			high = middle
		case commit.Root == root:
			first, high = commit.Start, min(commit.Start, middle)
		default:
			low = commit.End
		}
	}
	return stream.Range{Start: first, End: n.End}, nil
}

// firstCommit returns a stream's first commit that has offsets in a range, or with inLedger the first of those that is in a ledger.
func (c *Catalog) firstCommit(ctx context.Context, id stream.ID, r stream.Range, inLedger bool) (_ Commit, found bool, _ error) {
	for commit, err := range allFrom[Commit](ctx, c, under(kindCommit, uint64(id)).endingAfter(r.Start), 1) {
		if err != nil || commit.Start >= r.End {
			return Commit{}, false, err
		}
		if !inLedger || commit.Root.Kind() == Ledger {
			return commit, true, nil
		}
	}
	return Commit{}, false, nil
}
