// Package inspect answers the questions that a tool asks of a whole store: which streams have
// some text in their names, who holds places in them, where the space is, and what work is under way.
//
// It only reads, and what it returns is not one snapshot. Package console is built on it.
package inspect

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Inspector looks into one store. It is safe for concurrent use, and needs no closing.
type Inspector struct {
	set    provider.Set
	opened atomic.Pointer[catalog.Catalog]
}

// New returns an inspector of the store on some providers. It does no I/O.
// If they hold no store, the inspector's calls are class NotFound.
func New(set provider.Set) *Inspector { return &Inspector{set: set} }

// Shared reports whether other processes may have the store open too.
func (i *Inspector) Shared() bool { return i.set.Meta != nil && i.set.Meta.Info().Shared }

func (i *Inspector) catalog(ctx context.Context) (*catalog.Catalog, error) {
	if cat := i.opened.Load(); cat != nil {
		return cat, nil
	}
	if i.set.Meta != nil { // to open empty providers would create a store there
		found, err := catalog.Exists(ctx, i.set.Meta)
		if err != nil || !found {
			return nil, cmp.Or[error](err, outcome.New(outcome.NotFound, "the metadata holds no store"))
		}
	}
	cat, err := catalog.Open(ctx, i.set)
	if err != nil {
		return nil, err
	}
	i.opened.Store(cat)
	return cat, nil
}
