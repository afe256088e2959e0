package coord

import (
	"context"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// uploads are the blobs of one commit. Their roots are held until release, which keeps GC away from them.
type uploads struct {
	e     *Engine
	roots []catalog.RootID
}

// add stores a blob and reads it back.
func (u *uploads) add(ctx context.Context, data []byte, blob *catalog.Blob) (*catalog.Root, error) {
	e := u.e
	roots, err := e.roots.Reserve(ctx, catalog.Object, 1)
	if err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	*blob = catalog.Blob{Root: roots[0].ID(), Size: int64(len(data)), Checksum: format.Checksum(data)}
	u.roots = append(u.roots, blob.Root)
	err = e.cat.Objects.Put(ctx, e.cat.ObjectKey(blob.Root), provider.Body(data))
	if err == nil {
		_, err = e.cat.FetchBlob(ctx, *blob)
		if outcome.ClassOf(err) == outcome.Damaged {
			err = outcome.Wrap(outcome.Unavailable, err, "the blob did not read back as it was written")
		}
	}
	if err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	return &roots[0], nil
}

func (u *uploads) release() {
	for _, root := range u.roots {
		u.e.roots.Release(root)
	}
}
