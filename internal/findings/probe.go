package findings

import (
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// state is what the storage says of some bytes.
type state uint8

const (
	unread state = iota // the effort is spent, or the storage did not answer
	sound
	wrong
	missing
)

// rootCost is what asking about one more root takes from the budget, so that the budget bounds requests too.
const rootCost = 2 << 20

// prober reads damaged places again, until its budget of bytes or its time is spent.
type prober struct {
	cat      *catalog.Catalog
	budget   int64
	deadline time.Time
	// present is the last root that was found to be there.
	present catalog.RootID
}

// judge turns a read's error into a state. Any failure but damage ends the probing, and proves nothing.
func (p *prober) judge(err error) state {
	switch {
	case err == nil:
		return sound
	case outcome.ClassOf(err) == outcome.Damaged:
		return wrong
	}
	p.budget = 0
	return unread
}

// presence returns sound if a root is there. A read would not do, because an open file can be read after it has been removed.
func (p *prober) presence(ctx context.Context, root catalog.RootID) state {
	if p.budget <= 0 {
		return unread
	}
	if root == p.present {
		return sound
	}
	p.budget -= rootCost
	absent, err := Absent(ctx, p.cat, root)
	if absent {
		return missing
	}
	if err == nil {
		p.present = root
	}
	return p.judge(err)
}

// Absent reports whether the storage lacks a root. "Not found" counts only if the store marker can then be read.
func Absent(ctx context.Context, cat *catalog.Catalog, root catalog.RootID) (bool, error) {
	_, err := cat.Size(ctx, root)
	if outcome.ClassOf(err) != outcome.NotFound {
		return false, err
	}
	err = cat.Reachable(ctx, root.Kind())
	return err == nil, err
}

func (p *prober) blob(ctx context.Context, b catalog.Blob) state {
	ctx, cancel := context.WithDeadline(ctx, p.deadline)
	defer cancel()
	if state := p.presence(ctx, b.Root); state != sound {
		return state
	}
	p.budget -= b.Size
	_, err := p.cat.FetchBlob(ctx, b)
	return p.judge(err)
}

// entries reads a source's part of a range. Unless that is all sound, it also returns the offset up to which it is.
func (p *prober) entries(ctx context.Context, c *catalog.Content, r stream.Range) (state, stream.Offset) {
	ctx, cancel := context.WithDeadline(ctx, p.deadline)
	defer cancel()
	if state := p.presence(ctx, c.Root); state != sound {
		return state, r.Start
	}
	// Damage that stands is nearly always in the first block, and a walk would fetch megabytes to see that.
	if state := p.judge(p.fetchBlockAt(ctx, &c.Source, r.Start)); state != sound {
		return state, r.Start
	}
	var entry stream.Entry
	at := r.Start
	for block, err := range p.cat.Walk(ctx, &c.Source, r.Start, p.cat.Fetch) {
		if err == nil {
			decoder := format.NewDecoder(block.Data, block.Range, c.View)
			for decoder.Next(&entry) {
				continue
			}
			err = decoder.Err()
		}
		if state := p.judge(err); state != sound {
			return state, at
		}
		at = block.End
		p.budget -= block.Size
		if at >= min(r.End, c.End) {
			break
		}
		if p.budget <= 0 {
			return unread, at
		}
	}
	return sound, at
}

// fetchBlockAt fetches and checks the one block of a source that holds an offset.
func (p *prober) fetchBlockAt(ctx context.Context, s *catalog.Source, at stream.Offset) (err error) {
	table := s.Table
	if b, apart := s.TableBlock(); apart {
		table, err = p.cat.FetchBlock(ctx, s, b)
		if err != nil {
			return err
		}
	}
	for b, err := range s.Blocks(table) {
		if err != nil {
			return err
		}
		if b.End > at {
			_, err = p.cat.FetchBlock(ctx, s, b)
			return err
		}
	}
	return nil
}
