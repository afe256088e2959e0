package postgres

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

func (m *Meta) query(ctx context.Context, where string, args ...any) ([]provider.KV, error) {
	var page []provider.KV
	var key, value []byte
	err := m.read(ctx, statement{
		sql: `SELECT key, value FROM ` + m.schema + `.records WHERE ` + where, args: args,
		into: []any{&key, &value}, eachRow: func() { page = append(page, provider.KV{Key: string(key), Value: value}) },
	}, func() { page = nil })
	if err != nil {
		return nil, err
	}
	return page, nil
}

// Get implements [provider.Meta].
func (m *Meta) Get(ctx context.Context, keys ...string) ([][]byte, error) {
	values, found := make([][]byte, len(keys)), make(map[string][]byte, len(keys))
	wanted := make([][]byte, len(keys))
	for i, key := range keys {
		wanted[i] = []byte(key)
	}
	page, err := m.query(ctx, `key = ANY ($1)`, wanted)
	for _, kv := range page {
		found[kv.Key] = kv.Value
	}
	for i, key := range keys {
		values[i] = found[key]
	}
	return values, err
}

// Scan implements [provider.Meta].
func (m *Meta) Scan(ctx context.Context, start, end string, limit int) ([]provider.KV, error) {
	return m.query(ctx, `key >= $1 AND key < $2 ORDER BY key LIMIT $3`, []byte(start), []byte(end), int64(max(limit, 0)))
}

// columns are conditions or writes, as the function takes them.
type columns struct {
	txns         []int32
	keys, values [][]byte
}

func (c *columns) add(txn int, kvs []provider.KV) {
	for _, kv := range kvs {
		c.txns, c.keys, c.values = append(c.txns, int32(txn)), append(c.keys, []byte(kv.Key)), append(c.values, kv.Value)
	}
}

const (
	// Every batch shares the lock wholeStore, which sorts first. One that would take more than
	// maxLocks takes it alone instead, because the server has room for only a few thousand.
	wholeStore = math.MinInt32
	maxLocks   = 512
)

// locks returns the locks of a batch, in the one order that rules out deadlock.
func locks(conditions, writes *columns) (ids []int32, exclusive []bool) {
	writing := map[int32]bool{wholeStore: false}
	for _, c := range []*columns{conditions, writes} {
		for _, key := range c.keys {
			writing[hash(string(key))] = c == writes
			if len(writing) > maxLocks {
				return []int32{wholeStore}, []bool{true}
			}
		}
	}
	ids = slices.Sorted(maps.Keys(writing))
	for _, id := range ids {
		exclusive = append(exclusive, writing[id])
	}
	return ids, exclusive
}

// Commit implements [provider.Meta].
func (m *Meta) Commit(ctx context.Context, txns []provider.Txn) []error {
	results := make([]error, len(txns))
	var conditions, writes columns
	for i, txn := range txns {
		results[i] = txn.Check()
		if results[i] == nil {
			conditions.add(i, txn.If)
			writes.add(i, txn.Then)
		}
	}
	ids, exclusive := locks(&conditions, &writes)
	var failed []int32
	err := m.write(ctx, statement{
		sql:  `SELECT ` + m.schema + `.commit_v1($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
		args: []any{m.space, ids, exclusive, conditions.txns, conditions.keys, conditions.values, writes.txns, writes.keys, writes.values},
		into: []any{&failed},
	})
	// A failed condition is a read. After an error, what it read may be something that a failover will take back.
	if err == nil {
		for _, i := range failed {
			results[i] = outcome.New(outcome.Conflict, "a condition failed")
		}
	}
	for i, txn := range txns {
		if results[i] == nil {
			results[i] = err
		}
		if m.notifier != nil && outcome.Of(results[i]) != outcome.KnownNotCommitted {
			m.notifier.announceTxn(txn)
		}
	}
	return results
}

// Sweep implements [provider.Meta]. It goes in steps, so that no transaction is long.
func (m *Meta) Sweep(ctx context.Context, start, end string) error {
	const step int64 = 2000
	for from := []byte(start); from != nil; {
		err := m.write(ctx, statement{
			sql: `WITH page AS (SELECT key FROM ` + m.schema + `.records WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3),
				gone AS (DELETE FROM ` + m.schema + `.records WHERE key = ANY (ARRAY(SELECT key FROM page)))
				SELECT (SELECT key FROM page ORDER BY key OFFSET $3 - 1)`,
			args: []any{from, []byte(end), step}, into: []any{&from},
		})
		if err != nil {
			return outcome.Restate(err, outcome.MayHaveCommitted) // an earlier step has
		}
	}
	return nil
}
