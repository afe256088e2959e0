package catalog

import (
	"context"

	"github.com/headwater-log/headwater/provider"
)

// On billed metadata each read that must be current costs a request, and a survey makes thousands, one after another.
// Background work does not need each to be current. It is just as if its process had been paused after the first,
// so long as no read shows less than an earlier read or commit has. Whatever it then writes is conditional on what it read.
//
// GC's proof that a root is dead, appends, reads of entries and a host's records all use reads that are current.

// fromNowKey marks a context for one catalog, so that a host's code which is given that context reads as ever.
type fromNowKey struct{ c *Catalog }

// FromNow returns a context whose reads show all that was committed before the call, and may lack what other processes commit later.
func (c *Catalog) FromNow(ctx context.Context) context.Context {
	if !c.Meta.Info().Billed || ctx.Value(fromNowKey{c}) != nil || c.catchUp(ctx) != nil { // the caller's own read reports a failure
		return ctx
	}
	return context.WithValue(ctx, fromNowKey{c}, true)
}

// catchUp makes one current read, after which no read shows less.
func (c *Catalog) catchUp(ctx context.Context) error {
	_, err := c.Meta.Get(context.WithValue(ctx, fromNowKey{c}, nil), storeKey)
	return notWritten(err)
}

// Width returns how many streams to work on at once, in a step that writes for each. On billed metadata they all share one request.
func (c *Catalog) Width(usual int) int {
	if c.Meta.Info().Billed {
		return max(usual, UpdatePage)
	}
	return usual
}

// billedMeta lets the reads of a context from FromNow lag.
type billedMeta struct {
	provider.Meta
	c *Catalog
}

func (m billedMeta) mark(ctx context.Context) context.Context {
	if ctx.Value(fromNowKey{m.c}) != nil {
		return provider.WithLag(ctx)
	}
	return ctx
}

func (m billedMeta) Get(ctx context.Context, keys ...string) ([][]byte, error) {
	return m.Meta.Get(m.mark(ctx), keys...)
}

func (m billedMeta) Scan(ctx context.Context, start, end string, limit int) ([]provider.KV, error) {
	return m.Meta.Scan(m.mark(ctx), start, end, limit)
}

func (m billedMeta) Sweep(ctx context.Context, start, end string) error {
	return m.Meta.Sweep(m.mark(ctx), start, end)
}
