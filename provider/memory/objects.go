package memory

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/btree"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

type objects struct {
	mu    sync.Mutex
	blobs btree.Map[string, blob]
}

type blob struct {
	provider.Object
	data []byte
}

func (*objects) Info() provider.Info { return info }

func (o *objects) Put(ctx context.Context, key string, body *io.SectionReader) error {
	if err := live(ctx); err != nil {
		return err
	}
	data := make([]byte, body.Size())
	if n, err := body.ReadAt(data, 0); n < len(data) {
		return outcome.Wrap(outcome.Unavailable, err, "reading the body")
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	old, exists := o.blobs.Get(key)
	if !exists {
		o.blobs.Set(key, blob{provider.Object{Key: key, Size: body.Size(), Modified: time.Now()}, data})
	} else if !bytes.Equal(old.data, data) {
		return outcome.New(outcome.Exists, "object %s", key)
	}
	return nil
}

func (o *objects) get(ctx context.Context, key string) (blob, error) {
	if err := live(ctx); err != nil {
		return blob{}, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	b, ok := o.blobs.Get(key)
	if !ok {
		return b, outcome.New(outcome.NotFound, "object %s", key)
	}
	return b, nil
}

func (o *objects) Read(ctx context.Context, key string, off int64, p []byte) error {
	b, err := o.get(ctx, key)
	if err != nil {
		return err
	}
	return readAt(b.data, off, p)
}

func (o *objects) Stat(ctx context.Context, key string) (provider.Object, error) {
	b, err := o.get(ctx, key)
	return b.Object, err
}

func (o *objects) Delete(ctx context.Context, key string) error {
	if err := live(ctx); err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.blobs.Delete(key)
	return nil
}

func (o *objects) List(ctx context.Context, prefix, token string, limit int) (page []provider.Object, next string, err error) {
	if err := live(ctx); err != nil {
		return nil, "", err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.blobs.Ascend(max(prefix, token), func(key string, b blob) bool {
		if !strings.HasPrefix(key, prefix) {
			return false
		}
		if len(page) >= limit {
			next = key
			return false
		}
		page = append(page, b.Object)
		return true
	})
	return page, next, nil
}
