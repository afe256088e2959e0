package bucketlog

import (
	"context"
	"io"
	"sync/atomic"

	"github.com/headwater-log/headwater/provider"
)

// counted counts the requests to a bucket, because each is billed.
type counted struct {
	provider.Objects
	requests [provider.ObjectList + 1]atomic.Int64
}

func (c *counted) totals() map[provider.Op]int64 {
	totals := map[provider.Op]int64{}
	for op := provider.ObjectPut; op <= provider.ObjectList; op++ {
		totals[op] = c.requests[op].Load()
	}
	return totals
}

func (c *counted) Put(ctx context.Context, key string, body *io.SectionReader) error {
	c.requests[provider.ObjectPut].Add(1)
	return c.Objects.Put(ctx, key, body)
}

func (c *counted) Read(ctx context.Context, key string, off int64, p []byte) error {
	c.requests[provider.ObjectRead].Add(1)
	return c.Objects.Read(ctx, key, off, p)
}

func (c *counted) Stat(ctx context.Context, key string) (provider.Object, error) {
	c.requests[provider.ObjectStat].Add(1)
	return c.Objects.Stat(ctx, key)
}

func (c *counted) Delete(ctx context.Context, key string) error {
	c.requests[provider.ObjectDelete].Add(1)
	return c.Objects.Delete(ctx, key)
}

func (c *counted) List(ctx context.Context, prefix, token string, limit int) ([]provider.Object, string, error) {
	c.requests[provider.ObjectList].Add(1)
	return c.Objects.List(ctx, prefix, token, limit)
}
