package bucketlog

import (
	"context"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

type meta struct{ p *Provider }

func (m meta) Info() provider.Info {
	info := m.p.info()
	info.Hints, info.Snapshot, info.Requests = m.p.hints, m.snapshot, m.p.bucket.totals
	info.Check, info.Shrink, info.Erase = m.p.check, m.p.compact, m.p.compact
	info.Sequence = func() uint64 { return m.p.replica.Load().at.Seq }
	return info
}

func (m meta) Get(ctx context.Context, keys ...string) ([][]byte, error) {
	r, err := m.p.current(ctx)
	if err != nil {
		return nil, err
	}
	values := make([][]byte, len(keys))
	for i, key := range keys {
		values[i] = r.get(recordKind + key)
	}
	return values, nil
}

func (m meta) Scan(ctx context.Context, start, end string, limit int) (page []provider.KV, err error) {
	r, err := m.p.current(ctx)
	if err != nil {
		return nil, err
	}
	for key, value := range r.between(recordKind+start, recordKind+end) {
		if len(page) >= limit {
			break
		}
		page = append(page, provider.KV{Key: key[len(recordKind):], Value: value})
	}
	return page, nil
}

func (m meta) snapshot(ctx context.Context, visit func(provider.KV) error) error {
	r, err := m.p.current(ctx)
	if err != nil {
		return err
	}
	for kv := range r.records {
		if err := visit(kv); err != nil {
			return err
		}
	}
	return nil
}

func (m meta) Commit(ctx context.Context, txns []provider.Txn) []error {
	var results []error
	err := checkBatch(txns)
	if err == nil {
		err = m.p.submit(ctx, &commit{draft: func(d *draft) error {
			results = d.transact(txns, provider.MayUseReserve(ctx))
			return nil
		}})
	}
	if err != nil {
		return provider.FailAll(len(txns), err)
	}
	return results
}

// checkBatch refuses one that might not fit into an object. No engine comes near that.
func checkBatch(txns []provider.Txn) error {
	const limit = maxHeaderBytes - objectChangeBytes
	var size int64
	for i := range txns {
		for _, write := range txns[i].Then {
			size += int64(len(write.Key) + len(write.Value) + recordOverhead)
		}
	}
	if size > limit {
		return outcome.Exceeds("a batch's size", size, limit)
	}
	return nil
}

func (m meta) Sweep(ctx context.Context, start, end string) error {
	sweep := change{key: recordKind + start, end: recordKind + end}
	if m.p.replica.Load().isEmpty(sweep.key, sweep.end) { // then it costs no PUT
		if r, err := m.p.current(ctx); err != nil || r.isEmpty(sweep.key, sweep.end) {
			return err
		}
	}
	return m.p.submit(ctx, &commit{draft: func(d *draft) error {
		d.add(sweep)
		return nil
	}})
}
