package read

import (
	"bytes"
	"context"
	"sync"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// One request covers blocks of a root that lie within maxRun bytes, if the gaps
	// between them cost less to read than another request would.
	maxRun           = 12 << 20
	nearGap, farGap  = 4 << 10, 256 << 10
	requestsInFlight = 16
)

// piece is a block that is wanted, and then its plain bytes or its error.
type piece struct {
	format.Block
	src   *source
	table bool // it is the source's block table
	data  []byte
	err   error
	slot  *slot // its place in the cache, if it goes there
}

// table returns a source's block table.
func (e *Engine) table(ctx context.Context, src *source) ([]byte, error) {
	b, apart := src.TableBlock()
	if !apart {
		return src.Table, nil
	}
	pieces := []piece{{Block: b, src: src, table: true}}
	e.load(ctx, pieces)
	return pieces[0].data, pieces[0].err
}

// load fills in pieces from the cache, from fetches that others have begun, and
// from merged fetches of its own.
func (e *Engine) load(ctx context.Context, pieces []piece) {
	var mine, shared []*piece
	for i := range pieces {
		// From the page cache, a run of blocks or a plain one is cheaper to read again than to keep.
		if p := &pieces[i]; (len(pieces) > 1 || (p.Plain == 0 && !p.table)) && e.cat.Cached(p.src.Root) {
			mine = append(mine, p)
		} else {
			shared = append(shared, p)
		}
	}
	// Another's fetch may fail for its own reasons, such as its deadline. Then the
	// waiters share one more, and after that each fetches for itself.
	for range 2 {
		var others []*piece
		for _, p := range shared {
			var claimed bool
			if p.slot, claimed = e.cache.claim(blockKey{p.src.Root, p.Pos, p.Size}); claimed {
				mine = append(mine, p)
			} else {
				others = append(others, p)
			}
		}
		e.rec.Add(metrics.CacheLookups, int64(len(shared)-len(others)), metrics.Labels{Kind: metrics.Word("miss")})
		e.rec.Add(metrics.CacheLookups, int64(len(others)), metrics.Labels{Kind: metrics.Word("hit")})
		e.fetchAll(ctx, mine)
		mine, shared = nil, nil
		for _, p := range others {
			select {
			case <-p.slot.done:
				if p.data = p.slot.data; !p.slot.ok {
					p.slot, shared = nil, append(shared, p)
				}
			case <-ctx.Done():
				p.err = ctx.Err()
			}
		}
	}
	e.fetchAll(ctx, shared)
}

func (e *Engine) fetchAll(ctx context.Context, pieces []*piece) {
	var wg sync.WaitGroup
	var slots chan struct{}
	for len(pieces) > 0 {
		first, n := pieces[0], 1
		near, gap := e.cat.Cached(first.src.Root), int64(farGap)
		if near {
			gap = nearGap
		}
		for ; n < len(pieces); n++ {
			p, end := pieces[n], pieces[n-1].Pos+pieces[n-1].Size
			if p.src.Root != first.src.Root || p.Pos < end || p.Pos-end > gap || p.Pos+p.Size-first.Pos > maxRun {
				break
			}
		}
		run := pieces[:n]
		if pieces = pieces[n:]; near || len(pieces) == 0 {
			e.fetchRun(ctx, run)
			continue
		}
		if slots == nil {
			slots = make(chan struct{}, requestsInFlight-1)
		}
		slots <- struct{}{}
		wg.Go(func() {
			e.fetchRun(ctx, run)
			<-slots
		})
	}
	wg.Wait()
}

// fetchRun reads pieces of one root in one request, and verifies each.
func (e *Engine) fetchRun(ctx context.Context, run []*piece) {
	root, start, last := run[0].src.Root, run[0].Pos, run[len(run)-1]
	e.pin(root)
	defer e.unpin(root)
	stored := make([]byte, last.Pos+last.Size-start)
	err := e.cat.Fetch(ctx, root, start, stored)
	if labels := (metrics.Labels{Kind: metrics.Word("payload"), Level: last.src.level()}); err == nil {
		if last.table { // a table is always fetched alone
			labels.Kind = metrics.Word("index")
		}
		e.rec.Add(metrics.Fetched, int64(len(stored)), labels)
	}
	var damage error
	for _, p := range run {
		if p.err = err; err == nil {
			p.data, p.err = e.cat.Opener.Open(p.Block, stored[p.Pos-start:][:p.Size:p.Size])
		}
		// Only a second reading, of the block alone, proves it bad. The read ends at the
		// first such block, so those after it need no proof.
		if outcome.ClassOf(p.err) == outcome.Damaged {
			if damage == nil {
				p.data, p.err = e.cat.FetchBlock(ctx, p.src.Source, p.Block)
				damage = p.err
			} else {
				p.err = outcome.Wrap(outcome.Unavailable, damage, "an earlier block failed")
			}
		}
		if p.slot != nil {
			if len(run) > 1 && p.Plain == 0 {
				p.data = bytes.Clone(p.data) // or one cached block would keep the whole run in memory
			}
			e.cache.fill(p.slot, p.data, p.err == nil)
		}
	}
}
