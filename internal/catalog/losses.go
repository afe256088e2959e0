package catalog

import (
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// A range that an operator has declared lost is a generation of the committed view with no entries and no root.
// It is never merged, moved or replaced, so it is also the record of the loss, until a trim passes it.

// DeclareLost adds to txn the generation that stands for a lost range, and the layout.
// total and latest are the stream's up to the range's end.
func (l *Layout) DeclareLost(txn *provider.Txn, r stream.Range, total, latest, now int64) {
	extent := format.Extent{Range: r, Total: total, Latest: latest, Lost: true}
	l.list(txn, Generation{Source: Source{Extent: extent, Written: now}, View: stream.Committed})
	l.Save(txn)
}

// DeclaredLosses returns in order the lost ranges that have some of a range's untrimmed offsets.
// Neighbours that were declared at one time are joined.
func (c *Catalog) DeclaredLosses(ctx context.Context, s *Snapshot, within stream.Range) (losses []stream.Loss, err error) {
	within = stream.Range{Start: max(within.Start, s.Layout.Trim), End: min(within.End, s.Layout.Materialized)}
	if within.Start >= within.End {
		return nil, nil
	}
	beyond := 0
	for g, err := range c.AllGenerations(ctx, s.ID, stream.Committed, within.Start) {
		if err != nil {
			return losses, err
		}
		if g.Start >= within.End {
			beyond++
			// A loss reaches back across no healthy generation, and no more than a merge's worth of others.
			if !g.Quarantined || beyond > 2*MaxMerge {
				break
			}
		}
		if g.Lost {
			losses = appendLoss(losses, &g, s.Layout.Trim)
		}
	}
	return losses, nil
}

func appendLoss(losses []stream.Loss, g *Generation, trim stream.Offset) []stream.Loss {
	declared := time.Unix(0, g.Written).UTC()
	if n := len(losses) - 1; n >= 0 && losses[n].Range.End == g.Start && losses[n].Declared.Equal(declared) {
		losses[n].Range.End = g.End
		return losses
	}
	return append(losses, stream.Loss{Range: stream.Range{Start: max(g.Start, trim), End: g.End}, Declared: declared})
}
