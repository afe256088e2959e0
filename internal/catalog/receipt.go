package catalog

import (
	"context"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// receiptBit is set in a receipt's ID, and in no stream's.
const receiptBit = 1 << 62

// Receipt counts the joint commits of one sender, which sends one at a time. Each is conditional on the
// receipt, and raises its count. So the receipt alone settles them, whatever has become of their streams.
//
// A sender that has given out the attempt of a commit which may not have applied never uses that receipt again.
type Receipt struct {
	Stored
	Count stream.Offset
	// Closed says that no more can apply.
	Closed bool
	// Used is when it was last written.
	Used int64
}

func (*Receipt) Kind() byte { return kindReceipt }

func (r *Receipt) Fields(c *format.Codec) {
	format.Uint(c, &r.Count)
	format.Bool(c, &r.Closed)
	format.Fixed(c, &r.Used)
}

// NewReceipt stores one. It is not made by its first commit, because absence repeats once GC has removed it.
func (c *Catalog) NewReceipt(ctx context.Context) (r Receipt, err error) {
	err = retry(ctx, func(int) error {
		r = Receipt{Stored: at(key(kindReceipt, NewID()|receiptBit)), Used: c.Now()}
		absent := r.KV
		return c.Apply(ctx, provider.Txn{If: []provider.KV{absent}, Then: []provider.KV{put(&r)}})
	})
	return r, notWritten(err)
}

// Next adds to txn that the stored receipt is r, and counts one more commit. It returns the receipt as txn leaves it.
func (r Receipt) Next(txn *provider.Txn, now int64) Receipt {
	txn.If = append(txn.If, r.KV)
	r.Count++
	r.Used = now
	txn.Then = append(txn.Then, put(&r))
	return r
}

// Attempt returns that of the last commit which r counts.
func (r *Receipt) Attempt() stream.Attempt {
	return stream.Attempt{Stream: stream.ID(number(r.KV.Key, 0)), Epoch: 1, Range: stream.Range{Start: r.Count - 1, End: r.Count}}
}

// IsJoint reports whether an attempt is a joint commit's.
func IsJoint(a stream.Attempt) bool { return a.Stream&receiptBit != 0 }

// SettleJoint reports whether a joint commit has applied. If it has not, it closes the receipt first, so that it never will.
func (c *Catalog) SettleJoint(ctx context.Context, a stream.Attempt) (committed bool, err error) {
	err = retry(ctx, func(int) error {
		r, rollback := Receipt{Stored: at(key(kindReceipt, uint64(a.Stream)))}, Rollback{Stored: at(rollbackKey)}
		if err := c.getSure(ctx, &r, &rollback); err != nil {
			return err
		}
		committed = a.Range.End <= r.Count
		switch {
		case !r.Exists():
			return outcome.New(outcome.Expired, "the record that would settle attempt %s is gone", a)
		case committed:
			return nil
		case rollback.Exists():
			return outcome.New(outcome.RolledBack, "the metadata has gone back, and may have lost attempt %s", a)
		case a.Range.End > r.Count+1:
			return outcome.New(outcome.Invalid, "attempt %s follows one that has not committed", a)
		case r.Closed:
			return nil
		}
		before := r.KV
		r.Closed, r.Used = true, c.Now()
		return c.Apply(ctx, provider.Txn{If: []provider.KV{before}, Then: []provider.KV{put(&r)}})
	})
	return committed, err
}

// PruneReceipts removes those that were last used before a time. Their attempts are then class Expired.
func (c *Catalog) PruneReceipts(ctx context.Context, before int64) error {
	const together = 500
	var txns []provider.Txn
	remove := func() {
		c.Commit(ctx, txns) // one that fails is in use again, or is found by the next pass
		txns = nil
	}
	defer remove()
	for r, err := range all[Receipt](ctx, c, under(kindReceipt)) {
		if r.Err == nil && err != nil {
			return err
		}
		if r.Used < before && r.newer() == nil { // one that is damaged settles nothing
			txns = append(txns, provider.Txn{If: []provider.KV{r.KV}, Then: []provider.KV{r.Delete()}})
		}
		if len(txns) == together {
			remove()
		}
	}
	return nil
}
