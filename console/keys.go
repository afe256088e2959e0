package console

import (
	"context"
	"iter"
	"slices"

	"github.com/headwater-log/headwater/stream"
)

// recordsOfKey yields the entries of the pager's key from one position, and below another.
// The index knows only whole entries, so none is unpacked.
func (p *pager) recordsOfKey(ctx context.Context, from, before position, reverse bool) iter.Seq2[record, error] {
	req := stream.ScanRequest{From: from.ceiling(), Until: before.ceiling(), View: p.view, Reverse: reverse}
	return func(yield func(record, error) bool) {
		if req.From >= req.Until {
			return
		}
		if req.From <= p.bounds.Start { // retention may move on meanwhile
			req.From = stream.Oldest
		}
		for entry, err := range p.stream.ScanKey(ctx, p.key, req) {
			p.read += entry.Size()
			p.unpacked++
			if !yield(record{Entry: entry, at: position{offset: entry.Offset}}, err) {
				return
			}
		}
	}
}

// backwardByKey is backward for one key. It looks one entry ahead, so the key's oldest page begins at floor.
func (p *pager) backwardByKey(ctx context.Context, floor, before position) (rows []row, first position, err error) {
	defer func() { slices.Reverse(rows) }()
	first = before
	for r, err := range p.recordsOfKey(ctx, floor, before, true) {
		if err != nil || len(rows) == rowsPerPage || p.spent() {
			return rows, first, err
		}
		rows, first = append(rows, preview(&r)), r.at
	}
	return rows, floor, nil
}
