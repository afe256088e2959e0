package local

import (
	"context"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

type meta struct{ *Provider }

func (m meta) Info() provider.Info { return m.info }

func (m meta) Get(ctx context.Context, keys ...string) ([][]byte, error) {
	if err := m.enter(ctx); err != nil {
		return nil, err
	}
	defer m.leave()
	return m.index.get(keys...)
}

func (m meta) Scan(ctx context.Context, start, end string, limit int) ([]provider.KV, error) {
	if err := m.enter(ctx); err != nil {
		return nil, err
	}
	defer m.leave()
	return m.index.scan(ctx, start, end, limit)
}

func (m meta) Commit(ctx context.Context, txns []provider.Txn) []error {
	if err := m.enter(ctx); err != nil {
		return provider.FailAll(len(txns), err)
	}
	defer m.leave()
	results, err := m.seq.submit(ctx, &request{txns: txns})
	if err != nil {
		return provider.FailAll(len(txns), err)
	}
	return results
}

// Sweep deletes key by key: range tombstones would slow every later read of Pebble.
func (m meta) Sweep(ctx context.Context, start, end string) error {
	const page = 4096
	for {
		dead, err := m.Scan(ctx, start, end, page)
		if err != nil {
			return outcome.Restate(err, outcome.MayHaveCommitted)
		}
		txns := make([]provider.Txn, len(dead))
		for i := range dead {
			dead[i].Value = nil
			txns[i].Then = dead[i : i+1]
		}
		if len(txns) > 0 {
			for _, err := range m.Commit(ctx, txns) {
				if err != nil {
					return outcome.Restate(err, outcome.MayHaveCommitted)
				}
			}
		}
		if len(dead) < page {
			return nil
		}
		start = dead[page-1].Key
	}
}
