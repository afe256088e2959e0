package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// totals is the projection's state, which it keeps as the journal's caller state.
type totals struct {
	Accounts, Held, PaidOut int
	// Debited has the amount of each transfer whose credit is still to come. A page can end between the two.
	Debited map[string]int
}

func (b bank) totals(ctx context.Context) (totals, error) {
	t := totals{Debited: map[string]int{}}
	status, err := b.journal.Status(ctx)
	if err != nil || len(status.State) == 0 {
		return t, err
	}
	err = json.Unmarshal(status.State, &t)
	return t, err
}

func (t *totals) apply(e event) error {
	switch e.Kind {
	case opened:
		t.Accounts++
		t.Held += e.Amount
	case debit:
		t.Debited[e.Transfer] = e.Amount
		t.Held -= e.Amount
	case credit:
		if t.Debited[e.Transfer] != e.Amount {
			return fmt.Errorf("transfer %s has a credit before its debit", e.Transfer)
		}
		delete(t.Debited, e.Transfer)
		t.Held += e.Amount
	case payout:
		t.Accounts--
		t.Held -= e.Amount
		t.PaidOut += e.Amount
	}
	return nil
}

// project goes on from where the projection last stopped. It returns once trading has ended and it has caught up.
func (b bank) project(ctx, trading context.Context) error {
	cursor, err := consume.Open(ctx, b.ledger, "journal", consume.CursorOptions{})
	if err != nil {
		return err
	}
	defer cursor.Close()
	t, err := b.totals(ctx)
	for ended := false; err == nil; {
		next := cursor.Status().Watermark
		err = b.projectPage(ctx, cursor, next, &t)
		if !errors.Is(err, outcome.EndOfStream) {
			continue
		}
		if ended {
			return nil
		}
		err = b.await(trading, next)
		if errors.Is(err, context.Canceled) { // the last transfers may have come since that read
			ended, err = true, nil
		}
	}
	return err
}

// projectPage commits a page's journal entries, the new totals and the cursor together, so a kill cannot part them.
func (b bank) projectPage(ctx context.Context, cursor *consume.Cursor, from stream.Offset, t *totals) error {
	page, err := b.ledger.Read(ctx, stream.ReadRequest{From: from})
	if err != nil {
		return err
	}
	var batch stream.Batch
	for _, entry := range page.Entries {
		if entry.Value == nil {
			continue
		}
		var e event
		if err := json.Unmarshal(entry.Value, &e); err != nil {
			return err
		}
		if err := t.apply(e); err != nil {
			return err
		}
		if e.Transfer != "" { // these name no customer, so the journal needs no erasing
			batch.Entries = append(batch.Entries, stream.Entry{Key: entry.Key, Value: entry.Value})
		}
	}
	batch.State, err = json.Marshal(t)
	if err != nil {
		return err
	}
	_, err = b.store.Commit(ctx, headwater.Txn{
		Appends: []headwater.Append{{Stream: b.journal, Batch: batch}},
		With:    []coord.Part{cursor.Part(stream.Range{Start: from, End: page.Next})},
	})
	return err
}

// await returns once the ledger has an entry at an offset.
func (b bank) await(ctx context.Context, offset stream.Offset) error {
	for _, err := range b.ledger.Scan(ctx, stream.ScanRequest{From: offset, Until: offset + 1, Follow: true}) {
		if err != nil {
			return err
		}
	}
	return nil
}
