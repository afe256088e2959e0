package local

import (
	"bytes"
	"context"

	"github.com/cockroachdb/pebble/v2"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// snapshot reads every record with one iterator. Pebble absorbs whole prefixes of the commits, so that shows one moment.
func (p *Provider) snapshot(ctx context.Context, visit func(provider.KV) error) error {
	if err := p.enter(ctx); err != nil {
		return err
	}
	defer p.leave()
	// The iterator keeps Pebble's old files, which an erasure must see gone.
	if err := p.upkeep.Acquire(ctx, 1); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer p.upkeep.Release(1)
	if err := p.index.awaitAbsorbed(ctx); err != nil {
		return err
	}
	iter, err := p.index.db.NewIter(&pebble.IterOptions{LowerBound: []byte{recordPrefix}, UpperBound: []byte{recordPrefix + 1}})
	if err != nil {
		return failure(err, "scanning metadata")
	}
	for more := iter.First(); more && err == nil; more = iter.Next() {
		if ctx.Err() != nil {
			err = outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
			break
		}
		err = visit(provider.KV{Key: string(iter.Key()[1:]), Value: bytes.Clone(iter.Value())})
	}
	if err := iter.Close(); err != nil {
		return failure(err, "scanning metadata")
	}
	return err
}

// sequence returns the number of the last record that has been published.
func (p *Provider) sequence() uint64 {
	seq, _ := p.index.progress()
	return seq
}
