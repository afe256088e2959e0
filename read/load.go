package read

import (
	"context"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/metrics"
)

// piece is a block that a read wants. Loading it sets data, its plain bytes, or else err.
// The block's Size is what is stored, and its Plain is its size once decompressed, or 0 if it is not compressed.
type piece struct {
	format.Block
	src   *source
	table bool // it is the source's block table
	data  []byte
	err   error
	slot  *slot // its place in the cache, if it goes there
}

// loadCost is the memory that loading some pieces takes.
type loadCost struct {
	// peak is the most while they load, and held is what stays for as long as entries point into them.
	peak, held int64
}

// affordable returns how many of the first pieces can be loaded within a limit, and
// their cost. It returns at least least, whatever those cost.
func (e *Engine) affordable(pieces []piece, least int, limit loadCost) (n int, cost loadCost) {
	var near bool
	for ; n < len(pieces); n++ {
		p := &pieces[n]
		stored := p.Size
		if n == 0 || p.src.Root != pieces[n-1].src.Root {
			near = e.cat.Cached(p.src.Root)
		} else if gap := p.Pos - pieces[n-1].Pos - pieces[n-1].Size; gap > 0 && gap <= maxGap(near) {
			stored += gap
		}
		// Near blocks stay in the memory of their request. Far ones are copied out of it, for the cache.
		more := loadCost{peak: stored + p.Plain, held: stored + p.Plain}
		if !near {
			more.held = max(p.Size, p.Plain)
			more.peak = stored + more.held
		}
		if n >= least && (cost.peak+more.peak > limit.peak || cost.held+more.held > limit.held) {
			break
		}
		cost.peak += more.peak
		cost.held += more.held
	}
	return n, cost
}

// table returns a source's block table, and its marks if it has any in the cache.
func (e *Engine) table(ctx context.Context, src *source) ([]byte, format.Marks, error) {
	b, apart := src.TableBlock()
	if !apart {
		return src.Table, nil, nil
	}
	if s := e.cache.filled(blockKey{src.Root, b.Pos, b.Size}); s != nil {
		e.rec.Add(metrics.CacheLookups, 1, metrics.Labels{Kind: metrics.Word("hit")})
		return s.data, s.marks, nil
	}
	pieces := []piece{{Block: b, src: src, table: true}}
	e.load(ctx, pieces, nil, nil)
	return pieces[0].data, nil, pieces[0].err
}

// load fills in pieces: from the cache, from fetches that others have begun, and from fetches of its own.
//
// If no piece goes through the cache, their bytes go into memory, and load may tell ready that the first
// n are done while the rest are on their way. Either may be nil.
//
// A load fetches all the slots that it has claimed before it waits for anybody else's. So two
// loads never wait for each other.
func (e *Engine) load(ctx context.Context, pieces []piece, memory *arena, ready func(n int)) {
	var near bool
	// This load fetches the pieces in mine. Those in shared have yet to be looked up in the cache.
	var shared []*piece
	mine := make([]*piece, 0, len(pieces))
	for i := range pieces {
		p := &pieces[i]
		if i == 0 || p.src.Root != pieces[i-1].src.Root {
			near = e.cat.Cached(p.src.Root)
		}
		// From the page cache, a run of blocks or a plain one is cheaper to read again than to keep.
		if near && (len(pieces) > 1 || (p.Plain == 0 && !p.table)) {
			mine = append(mine, p)
		} else {
			shared = append(shared, p)
		}
	}
	if len(shared) == 0 {
		e.fetchAll(ctx, mine, memory, ready)
		return
	}
	// Another's fetch may fail for its own reasons, such as its deadline. Then the
	// waiters share one more, and after that each fetches for itself.
	for range 2 {
		var others []*piece
		for _, p := range shared {
			var claimed bool
			p.slot, claimed = e.cache.claim(blockKey{p.src.Root, p.Pos, p.Size})
			if claimed {
				mine = append(mine, p)
			} else {
				others = append(others, p)
			}
		}
		e.rec.Add(metrics.CacheLookups, int64(len(shared)-len(others)), metrics.Labels{Kind: metrics.Word("miss")})
		e.rec.Add(metrics.CacheLookups, int64(len(others)), metrics.Labels{Kind: metrics.Word("hit")})
		e.fetchAll(ctx, mine, nil, nil)
		mine = nil
		shared = awaitSlots(ctx, others)
	}
	e.fetchAll(ctx, shared, nil, nil)
}

// awaitSlots waits for pieces that are cached, or that others are fetching. It returns those whose fetch failed.
func awaitSlots(ctx context.Context, pieces []*piece) (failed []*piece) {
	for _, p := range pieces {
		select {
		case <-p.slot.done:
			p.data = p.slot.data
			if !p.slot.ok {
				p.slot = nil
				failed = append(failed, p)
			}
		case <-ctx.Done():
			p.err = ctx.Err()
		}
	}
	return failed
}
