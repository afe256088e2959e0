package sim

import (
	"bytes"
	"context"
	"strconv"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
)

// The host's one record is a counter, whose blob is its value many times over.
const namespace, counterKey = "sim", "counter"

func blobOf(value []byte) []byte { return bytes.Repeat(value, 100) }

// counter reads the record and its blob, and checks them against what has been acknowledged.
func (n *node) counter(ctx context.Context) (record coord.Record, value int64, err error) {
	least, ns := n.r.counted.Load(), n.Namespace(namespace)
	if record, err = ns.Get(ctx, counterKey); err != nil {
		return record, 0, err
	}
	value, _ = strconv.ParseInt(string(record.Value), 10, 64) // 0 if it is absent
	blob, err := ns.Blob(ctx, record)
	if value < least || (err == nil && !bytes.Equal(blob, blobOf(record.Value))) {
		n.r.fail("%s found the counter at %d, with blob %.20q, after %d was acknowledged", n.name, value, blob, least)
	} else if outcome.ClassOf(err) == outcome.Damaged && (!n.r.lies || n.role != worker) {
		n.r.fail("live data is gone: the blob of counter %d: %w", value, err)
	}
	return record, value, err
}

// count raises the counter by compare-and-swap.
func (r *run) count(d dice) {
	n := r.nodes[d.IntN(len(r.nodes))].Load()
	ctx, cancel := r.deadline(d)
	defer cancel()
	old, value, err := n.counter(ctx)
	if err != nil {
		return
	}
	next := strconv.AppendInt(nil, value+1, 10)
	if _, err := n.Namespace(namespace).Commit(ctx, coord.Txn{Changes: []coord.Change{{Old: old, Value: next, Blob: blobOf(next)}}}); err == nil {
		if _, twice := r.counts.LoadOrStore(value, nil); twice {
			r.fail("two swaps of the counter from %d were acknowledged", value)
		}
		r.counted.Store(value + 1) // a late store only lowers the bound
	}
}

func (n *node) deleteCounter() {
	ns := n.Namespace(namespace)
	if old, err := ns.Get(n.r.ctx, counterKey); err == nil && old.Exists() {
		_, _ = ns.Commit(n.r.ctx, coord.Txn{Changes: []coord.Change{{Old: old, Delete: true}}}) // what stays is found
	}
}
