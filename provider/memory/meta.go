package memory

import (
	"bytes"
	"context"
	"sync"

	"github.com/tidwall/btree"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

type meta struct {
	identity string

	mu      sync.Mutex
	records btree.Map[string, []byte]
}

func (m *meta) Info() provider.Info {
	return provider.Info{Name: info.Name, Identity: m.identity, Snapshot: m.snapshot}
}

func (m *meta) snapshot(ctx context.Context, visit func(provider.KV) error) error {
	m.mu.Lock()
	records := m.records.Copy()
	m.mu.Unlock()
	err := live(ctx)
	records.Scan(func(key string, value []byte) bool {
		if err == nil {
			err = visit(provider.KV{Key: key, Value: value})
		}
		return err == nil
	})
	return err
}

func (m *meta) Get(ctx context.Context, keys ...string) ([][]byte, error) {
	if err := live(ctx); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	values := make([][]byte, len(keys))
	for i, key := range keys {
		values[i], _ = m.records.Get(key)
	}
	return values, nil
}

func (m *meta) Scan(ctx context.Context, start, end string, limit int) ([]provider.KV, error) {
	if err := live(ctx); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var page []provider.KV
	m.records.Ascend(start, func(key string, value []byte) bool {
		if key >= end || len(page) >= limit {
			return false
		}
		page = append(page, provider.KV{Key: key, Value: value})
		return true
	})
	return page, nil
}

func (m *meta) Commit(ctx context.Context, txns []provider.Txn) []error {
	if err := live(ctx); err != nil {
		return provider.FailAll(len(txns), err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	results := make([]error, len(txns))
	for i, txn := range txns {
		results[i] = m.apply(txn)
	}
	return results
}

func (m *meta) apply(txn provider.Txn) error {
	if err := txn.Check(); err != nil {
		return err
	}
	for _, want := range txn.If {
		if got, _ := m.records.Get(want.Key); !bytes.Equal(got, want.Value) {
			return outcome.New(outcome.Conflict, "a condition failed")
		}
	}
	for _, write := range txn.Then {
		if write.Value == nil {
			m.records.Delete(write.Key)
		} else {
			m.records.Set(write.Key, write.Value)
		}
	}
	return nil
}

func (m *meta) Sweep(ctx context.Context, start, end string) error {
	const page = 1024
	for {
		dead, err := m.Scan(ctx, start, end, page)
		if len(dead) == 0 {
			return err
		}
		m.mu.Lock()
		for _, kv := range dead {
			m.records.Delete(kv.Key)
		}
		m.mu.Unlock()
	}
}
