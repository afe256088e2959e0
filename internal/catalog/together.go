package catalog

import (
	"cmp"
	"context"

	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

const (
	// UpdatePage is how many streams should share a commit, if each writes a few keys.
	// PostgreSQL locks the whole store for a batch of over 512.
	UpdatePage = 64
	// streamsAtOnce bounds the calls in flight for the steps that streams cannot share.
	streamsAtOnce = 16
)

// Change is one stream's part in [Catalog.UpdateEach].
type Change struct {
	Stream stream.ID
	// Build is the change that [Catalog.Update] takes. It must write only keys of its own stream.
	Build func(*Snapshot, *provider.Txn) error
	// Snapshot and Err are what Update would have returned.
	Snapshot *Snapshot
	Err      error

	txn provider.Txn
}

// UpdateEach is Update for some different streams. Their first tries share one read and one commit,
// in which each has its own transaction. Any later try is made alone.
func (c *Catalog) UpdateEach(ctx context.Context, changes []*Change) {
	if len(changes) == 0 {
		return
	}
	c.tryTogether(ctx, changes)
	parallel.Each(streamsAtOnce, changes, func(change *Change) {
		tried := false
		change.Err = retry(ctx, func(int) error {
			if tried {
				c.tryTogether(ctx, []*Change{change})
			}
			tried = true
			return change.Err
		})
	})
}

// tryTogether gives each change one try.
func (c *Catalog) tryTogether(ctx context.Context, changes []*Change) {
	ids := make([]stream.ID, len(changes))
	for i, change := range changes {
		ids[i] = change.Stream
	}
	snapshots, err := c.Snapshots(ctx, ids)
	for i, change := range changes {
		change.Snapshot, change.txn = snapshots[i], provider.Txn{}
	}
	parallel.Each(streamsAtOnce, changes, func(change *Change) {
		change.Snapshot, change.Err = c.checked(ctx, change.Snapshot, cmp.Or(err, change.Snapshot.Damage()))
		if change.Err == nil {
			change.Err = change.Build(change.Snapshot, &change.txn)
		}
	})
	var sent []*Change
	var txns []provider.Txn
	for _, change := range changes {
		if change.Err == nil && len(change.txn.Then) > 0 {
			sent, txns = append(sent, change), append(txns, change.txn)
		}
	}
	for i, err := range c.Commit(ctx, txns) {
		sent[i].Err = err
	}
}
