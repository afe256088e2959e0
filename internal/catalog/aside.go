package catalog

import (
	"context"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// A damaged commit cannot be copied. It is set aside instead: its own bytes are published as a
// quarantined generation, with a generation's ref on the same root. The commit can then retire,
// because nothing is lost that it had.

// SetAside adds to txn a quarantined generation for each of some commits, which lie in one root.
// The caller adjusts the layout first.
func (l *Layout) SetAside(txn *provider.Txn, commits []Source, root *Root, now int64) {
	for _, c := range commits {
		l.list(txn, Generation{
			Source: Source{Extent: c.WithBlockTimes(), Root: c.Root, Written: now}, View: stream.Committed, Quarantined: true,
		})
		l.Tidy = min(l.Tidy, c.Start)
		// Its writer's own clock then shows the stream as due, which is how a sync append knows to look.
		l.DueBy(min(c.Written, now))
	}
	txn.If = append(txn.If, root.KV)
	l.Save(txn)
}

// SameBytes reports whether two sources are stored in the same place.
func (s *Source) SameBytes(other *Source) bool {
	return s.Root == other.Root && s.Pos == other.Pos && s.Size == other.Size && s.Range == other.Range
}

// StandIns returns the numbers of those quarantined generations, past the checkpoint, that have all
// that the catalog knows of the commits in their range.
func (c *Catalog) StandIns(ctx context.Context, l *Layout, gens []Generation) (map[uint64]bool, error) {
	const page = 256
	numbers := map[uint64]bool{}
	var candidates []*Generation
	for i := range gens {
		switch g := &gens[i]; {
		case !g.Quarantined || g.End <= l.Checkpoint:
		case g.IsUnknown():
			listed, err := c.listsCommitIn(ctx, l.ID(), stream.Range{Start: max(g.Start, l.Checkpoint), End: g.End})
			if err != nil {
				return nil, err
			}
			numbers[g.Number] = !listed // a record that only seemed damaged knows more than the generation
		default:
			candidates = append(candidates, g)
		}
	}
	for len(candidates) > 0 {
		some := candidates[:min(len(candidates), page)]
		candidates = candidates[len(some):]
		keys := make([]CommitKey, len(some))
		for i, g := range some {
			keys[i] = CommitKey{l.ID(), g.End}
		}
		commits, err := c.CommitsAt(ctx, keys)
		if err != nil {
			return nil, err
		}
		for i, g := range some {
			if commit := &commits[i]; commit.Exists() && commit.Err == nil && commit.SameBytes(&g.Source) {
				numbers[g.Number] = true
			}
		}
	}
	return numbers, nil
}

// listsCommitIn reports whether a commit with a sound record has some of a range's offsets.
func (c *Catalog) listsCommitIn(ctx context.Context, id stream.ID, r stream.Range) (bool, error) {
	for commit, err := range c.AllCommits(ctx, id, r.Start) {
		if outcome.ClassOf(commit.Err) != outcome.Damaged {
			return err == nil && commit.Start < r.End, err
		}
	}
	return false, nil
}

// CommitAt returns the commit that holds an offset at or past a snapshot's checkpoint. If its record is
// damaged or missing, that is an index page's copy, or else an unknown extent with no root, which
// reaches to the next sound record. That proves nothing until the layout is seen unchanged.
func (c *Catalog) CommitAt(ctx context.Context, s *Snapshot, at stream.Offset) (Source, error) {
	// A scan can come back short, so only a record that it shows can end the unknown range.
	var end stream.Offset
	total, latest := s.Head.Total, s.Head.Latest
	for commit, err := range c.AllCommits(ctx, s.ID, at) {
		if outcome.ClassOf(commit.Err) == outcome.Damaged {
			if stream.Offset(number(commit.KV.Key, 1)) == s.Head.End {
				end = s.Head.End
				break
			}
			continue
		}
		if err != nil {
			return Source{}, err
		}
		if commit.Contains(at) {
			return commit.Source, nil
		}
		end, total, latest = commit.Start, commit.Total-commit.Payload, commit.Latest
		break
	}
	pages, err := c.Pages(ctx, s.ID, at, 1)
	if err != nil {
		return Source{}, err
	}
	for _, page := range pages {
		for _, copied := range page.Sources {
			if copied.Contains(at) {
				return copied, nil
			}
			if at < copied.Start && copied.Start < end {
				end, total, latest = copied.Start, copied.Total-copied.Payload, copied.Latest
			}
		}
	}
	if end <= at {
		return Source{}, s.Refuse(outcome.Damaged, "the catalog lists no commit that holds offset %d", at)
	}
	unknown := format.UnknownExtent(stream.Range{Start: at, End: end})
	unknown.Payload, unknown.Total, unknown.Latest = max(total-s.Layout.MaterializedTotal, 0), total, latest
	return Source{Extent: unknown, Written: c.Now()}, nil
}

// LikelyRoot returns the root in which a stream's commits end soonest from an offset on. As a rule that is
// the root of the commit which ends there. It scans every ref, and returns 0 if none is the stream's.
func (c *Catalog) LikelyRoot(ctx context.Context, id stream.ID, end stream.Offset) (RootID, error) {
	var best Ref
	for ref, err := range allFrom[Ref](ctx, c, under(kindRef), fullPage) {
		if err != nil && outcome.ClassOf(ref.Err) != outcome.Damaged {
			return 0, err
		}
		ofCommits := err == nil && ref.Stream() == id && ref.Generation() == 0 && !ref.IsBlob()
		if ofCommits && ref.End >= end && (!best.Exists() || ref.End < best.End) {
			best = ref
		}
	}
	return RootID(number(best.KV.Key, 0)), nil
}
