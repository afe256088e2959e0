package keyindex

import (
	"context"
	"slices"
	"sort"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/stream"
)

// maxWholeSegment is the largest that is read whole from a far provider, which saves the second request.
const maxWholeSegment = 1 << 20

// probe asks one part of the index for the offsets of a hash.
type probe struct {
	hash uint64
	stream.Range
	reverse bool
	// limit is the most offsets that the list may have in the end.
	limit int
}

// take appends some offsets, which are in rising order, as far as the probe wants them.
func (p *probe) take(list, offsets []stream.Offset) []stream.Offset {
	if p.reverse {
		slices.Reverse(offsets)
	}
	for _, o := range offsets {
		if p.Contains(o) && len(list) < p.limit {
			list = append(list, o)
		}
	}
	return list
}

// step returns the way in which the probe goes through things that are in order.
func (p *probe) step() int {
	if p.reverse {
		return -1
	}
	return 1
}

// span returns the first and last of n things that may hold the probe's postings, in the probe's order.
// Each begins with a posting, and ends where the next begins. If there is none, ok is false.
func (p *probe) span(n int, begins func(int) posting) (first, last int, ok bool) {
	low, high := posting{Hash: p.hash, Last: p.Start}, posting{Hash: p.hash, Last: p.End}
	first = max(sort.Search(n, func(i int) bool { return low.Before(begins(i)) })-1, 0)
	last = sort.Search(n, func(i int) bool { return !begins(i).Before(high) }) - 1
	if p.reverse {
		return last, first, last >= first
	}
	return first, last, last >= first
}

// probeRun appends the offsets that a run has for a probe.
func (e *Engine) probeRun(ctx context.Context, run *catalog.KeyRun, p *probe, list []stream.Offset) (_ []stream.Offset, err error) {
	i, last, ok := p.span(len(run.Segments), func(i int) posting { return run.Segments[i].First })
	for ; ok && err == nil && len(list) < p.limit; i += p.step() {
		list, err = e.probeSegment(ctx, run.Root(), &run.Segments[i], p, list)
		ok = i != last
	}
	return list, err
}

func (e *Engine) probeSegment(ctx context.Context, root catalog.RootID, s *catalog.KeySegment, p *probe, list []stream.Offset) ([]stream.Offset, error) {
	size, sum := s.DirectorySize, s.DirectorySum
	if !e.cat.Cached(root) && s.Size <= maxWholeSegment {
		size, sum = s.Size, s.Sum
	}
	front, err := e.load(ctx, root, s.Pos, size, sum, true)
	if err != nil {
		return list, err
	}
	rows := directory(front[:s.DirectorySize])
	var postings [pagePostings]posting
	var offsets [pagePostings]stream.Offset
	page, last, ok := p.span(rows.pages(), rows.first)
	for ; ok && len(list) < p.limit; page += p.step() {
		data, err := e.loadPage(ctx, root, s, front, page)
		if err != nil {
			return list, err
		}
		matches, err := appendPage(postings[:0], data, p.hash, p.hash)
		if err != nil {
			return list, err
		}
		found := offsets[:0]
		for _, match := range matches {
			found = append(found, match.Last)
		}
		list = p.take(list, found)
		ok = page != last
	}
	return list, nil
}

// loadPage returns a page of a segment, of which front is the rows or the whole.
func (e *Engine) loadPage(ctx context.Context, root catalog.RootID, s *catalog.KeySegment, front []byte, page int) ([]byte, error) {
	start, end, sum, err := directory(front[:s.DirectorySize]).locate(page, s.Size)
	switch {
	case err != nil:
		return nil, err
	case end <= int64(len(front)):
		return front[start:end], nil
	}
	return e.load(ctx, root, s.Pos+start, end-start, sum, !e.cat.Cached(root))
}

// load returns verified bytes of a run.
func (e *Engine) load(ctx context.Context, root catalog.RootID, pos, size int64, sum uint32, keep bool) ([]byte, error) {
	if keep {
		if data := e.cache.get(place{root, pos}); int64(len(data)) == size {
			return data, nil
		}
	}
	data := make([]byte, size)
	if err := e.cat.FetchChecked(ctx, root, pos, data, sum); err != nil {
		return nil, err
	}
	if keep {
		e.cache.put(place{root, pos}, data)
	}
	return data, nil
}
