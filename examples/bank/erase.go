package main

import (
	"context"
	"errors"

	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/stream"
)

// erase closes an account, and removes its owner's name from every file. It may be repeated after a kill.
//
// A stream loses only a prefix, so all accounts lose their old events:
//
//	... old events, the tombstone │ a snapshot of each other account, newer events ...
//	                             cut
func (b bank) erase(ctx context.Context, number int) error {
	if err := b.closeAccount(ctx, number); err != nil {
		return err
	}
	status, err := b.ledger.Status(ctx)
	if err != nil {
		return err
	}
	cut := status.End
	if err := b.snapshotAll(ctx); err != nil {
		return err
	}
	// The projection's cursor holds the trim back until it has passed the cut.
	ended, end := context.WithCancel(ctx)
	end()
	if err := b.project(ctx, ended); err != nil {
		return err
	}
	// Compaction drops the account's events from the compacted view, and the trim drops them from the committed one.
	// The trim must stop at the cut, although compaction has gone further, because load needs the snapshots.
	if _, err := b.store.Materialize(ctx, materialize.PassOptions{}); err != nil {
		return err
	}
	if _, err := b.ledger.TrimCommitted(ctx, cut); err != nil {
		return err
	}
	_, err = b.store.Erase(ctx, erase.PassOptions{})
	return err
}

// closeAccount pays out the balance and appends a tombstone, unless the account is closed already.
func (b bank) closeAccount(ctx context.Context, number int) error {
	err := b.update(ctx, func() (stream.Batch, error) {
		a, err := b.load(ctx, number)
		return stream.Batch{
			Entries:      []stream.Entry{event{Kind: payout, Amount: a.balance}.entry(a.Key), {Key: a.Key}},
			ExpectedKeys: []stream.KeyOffset{a.KeyOffset},
		}, err
	})
	if errors.Is(err, errNoAccount) {
		return nil
	}
	return err
}

// snapshotAll appends a snapshot of each open account. Its conditions keep a snapshot from undoing a transfer.
func (b bank) snapshotAll(ctx context.Context) error {
	const perBatch = 250
	for first := 0; first < accounts; first += perBatch {
		err := b.update(ctx, func() (batch stream.Batch, _ error) {
			for number := first; number < min(first+perBatch, accounts); number++ {
				a, err := b.load(ctx, number)
				if errors.Is(err, errNoAccount) {
					continue
				}
				if err != nil {
					return batch, err
				}
				batch.Entries = append(batch.Entries, a.snapshot())
				batch.ExpectedKeys = append(batch.ExpectedKeys, a.KeyOffset)
			}
			return batch, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
