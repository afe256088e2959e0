package read

import (
	"cmp"
	"context"
	"slices"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Blocks and their tables can only be decoded forwards. So a reverse scan reads windows of offsets forwards, each
// just below the one before, and yields them backwards. A window doubles while it fits in one read. A read
// that stops short of its window's end is of no use, because the rest must come first. The window then shrinks.

// maxWindow bounds a window that keeps finding nothing, as in a compacted view.
const maxWindow = 1 << 40

// reversal is the state of a reverse scan. What is left to read ends at the scanner's req.Until.
type reversal struct {
	// floor is the lowest offset that is wanted and was not trimmed at the last look. window is 0 before the first.
	floor, window stream.Offset
	// steady counts the reads for which the window does not grow, because one has just stopped short.
	steady int
}

// previous returns the entries before those that it returned last, which may be none, in descending order.
func (s *scanner) previous(ctx context.Context) ([]stream.Entry, error) {
	back := &s.reversal
	if back.window == 0 {
		if err := s.startAtEnd(ctx); err != nil {
			return nil, err
		}
	}
	top := s.req.Until
	if top <= back.floor {
		s.done = true
		if s.req.From != stream.Oldest && s.req.From < top {
			return nil, outcome.About(outcome.New(outcome.Trimmed, "offset %d is before its start at %d", s.req.From, back.floor), s.name)
		}
		return nil, nil
	}
	req := s.request()
	req.From = max(top-back.window, back.floor)
	res, err := s.resolver.Read(ctx, s.id, req)
	switch class := outcome.ClassOf(err); {
	case class == outcome.Trimmed && res.Trim > back.floor:
		back.floor = res.Trim
		return nil, nil
	case class == outcome.Damaged && top-req.From > 1: // sound entries may lie above the damage
		back.window, back.steady = (top-req.From)/2, 1
		return nil, nil
	case err != nil:
		return nil, err
	case res.Next < top:
		back.window, back.steady = min(res.Next-req.From, top-res.Next), 8
		return nil, nil
	}
	if back.steady > 0 {
		back.steady--
	} else {
		back.window = min(2*back.window, maxWindow)
	}
	s.req.Until = req.From
	if len(res.Entries) > 0 { // the first may begin below the window
		s.req.Until = min(req.From, res.Entries[0].Offset)
	}
	slices.Reverse(res.Entries)
	return res.Entries, nil
}

// startAtEnd checks the request, and finds where the scan begins.
func (s *scanner) startAtEnd(ctx context.Context) error {
	if s.follow {
		return outcome.New(outcome.Invalid, "a reverse scan cannot follow")
	}
	r := s.reading(s.req)
	if err := r.check(); err != nil {
		return err
	}
	snap, err := r.snapshot(ctx)
	if err != nil {
		return err
	}
	s.name = snap.Layout.Name
	if err := r.setBounds(snap); outcome.ClassOf(err) == outcome.OutOfRange {
		return outcome.About(err, s.name)
	}
	s.req.Until = min(cmp.Or(s.req.Until, snap.Head.End), snap.Head.End)
	s.reversal = reversal{floor: max(s.req.From, r.result.Trim), window: 1}
	s.batchEntries = defaultEntries // the window bounds the first reads
	return nil
}
