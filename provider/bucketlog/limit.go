package bucketlog

import (
	"context"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// At its limit the replica takes no more records, except from the work that makes room, which may go a quarter beyond.

const remedy = "delete or trim streams, raise MaxBytes (max_catalog_bytes in a URL), or restore a backup to etcd or PostgreSQL"

func errFull(bytes, limit int64) *outcome.Error {
	err := outcome.New(outcome.NoSpace, "the catalog takes %d bytes of memory, and its limit is %d, so it takes nothing new: %s", bytes, limit, remedy)
	err.Size, err.Limit = bytes, limit
	return err
}

// admit refuses a transaction that adds a record to a full replica, and removes none.
func (d *draft) admit(txn provider.Txn, mayUseReserve bool) error {
	if d.bytes < d.limit || (mayUseReserve && d.bytes-d.limit < d.limit/4) {
		return nil
	}
	var adds, removes bool
	for _, write := range txn.Then {
		exists := d.get(recordKind+write.Key) != nil
		adds, removes = adds || (!exists && write.Value != nil), removes || (exists && write.Value == nil)
	}
	if adds && !removes {
		return errFull(d.bytes, d.limit)
	}
	return nil
}

// check reports a replica that is within a fifth of its limit, and a log that cannot be trimmed.
func (p *Provider) check(context.Context) (troubles []*outcome.Error) {
	switch bytes, limit := p.replica.Load().bytes, p.opts.MaxBytes; {
	case bytes >= limit:
		troubles = append(troubles, errFull(bytes, limit))
	case bytes >= limit-limit/5:
		troubles = append(troubles, outcome.New(outcome.Unavailable, "the catalog takes %d bytes of memory, and at %d it will take nothing new: %s", bytes, limit, remedy))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trimErr != nil {
		troubles = append(troubles, outcome.New(outcome.Unavailable, "the bucket's log cannot be trimmed, so it grows, and takes ever longer to open: %v", p.trimErr))
	}
	return troubles
}
