package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// snapshotEvery is how many events an account has before a transfer adds a snapshot. It bounds what load reads.
const snapshotEvery = 8

var (
	errNoFunds   = errors.New("the balance is too low")
	errNoAccount = errors.New("there is no such account")
)

type kind string

const (
	// These two have the whole account: its owner, and its balance as the amount.
	opened   kind = "opened"
	snapshot kind = "snapshot"
	// These are the two halves of a transfer.
	debit  kind = "debit"
	credit kind = "credit"
	// payout empties an account that is being closed.
	payout kind = "payout"
)

// event is the value of an entry of the ledger.
type event struct {
	Kind     kind
	Amount   int
	Owner    string `json:",omitempty"`
	Transfer string `json:",omitempty"`
}

func (e event) entry(key []byte) stream.Entry {
	value, _ := json.Marshal(e) // strings and numbers cannot fail
	return stream.Entry{Key: key, Value: value}
}

// keyOf has no name in it, because a tombstone's key outlasts an erasure.
func keyOf(number int) []byte { return fmt.Appendf(nil, "account/%d", number) }

func ownerOf(number int) string { return fmt.Sprintf("Customer No. %05d", number) }

// account is what one key's events add up to.
type account struct {
	// KeyOffset is its key and latest entry. As a batch's condition, it says that the account has not changed since.
	stream.KeyOffset
	owner   string
	balance int
	// events counts those since its last snapshot.
	events int
}

func (a account) snapshot() stream.Entry {
	return event{Kind: snapshot, Owner: a.owner, Amount: a.balance}.entry(a.Key)
}

// openAccounts fills a new ledger. The expected end keeps a second run from filling it again.
func (b bank) openAccounts(ctx context.Context) error {
	batch := stream.Batch{ExpectedEnd: new(stream.Offset(0))}
	for number := range accounts {
		batch.Entries = append(batch.Entries, event{Kind: opened, Owner: ownerOf(number), Amount: deposit}.entry(keyOf(number)))
	}
	_, err := b.ledger.AppendBatch(ctx, batch)
	if errors.Is(err, outcome.OffsetConflict) {
		return nil
	}
	return err
}

// load reads an account's events backwards, as far as its last snapshot.
// It reads the committed view, because the compacted one keeps only the last event of each key.
func (b bank) load(ctx context.Context, number int) (account, error) {
	a := account{KeyOffset: stream.KeyOffset{Key: keyOf(number)}}
	for entry, err := range b.ledger.ScanKey(ctx, a.Key, stream.ScanRequest{From: stream.Oldest, Reverse: true}) {
		if err != nil {
			return a, err
		}
		if entry.Value == nil { // a tombstone
			break
		}
		var e event
		if err := json.Unmarshal(entry.Value, &e); err != nil {
			return a, err
		}
		a.Offset = max(a.Offset, entry.Offset)
		switch e.Kind {
		case opened, snapshot:
			a.owner, a.balance = e.Owner, a.balance+e.Amount
			return a, nil
		case credit:
			a.balance += e.Amount
		case debit, payout:
			a.balance -= e.Amount
		}
		a.events++
	}
	return a, errNoAccount
}

// update appends the batch that decide returns. If one of its accounts has changed meanwhile, it decides again.
func (b bank) update(ctx context.Context, decide func() (stream.Batch, error)) error {
	for {
		batch, err := decide()
		if err != nil || len(batch.Entries) == 0 {
			return err
		}
		_, err = b.ledger.AppendBatch(ctx, batch)
		if !errors.Is(err, outcome.KeyConflict) {
			return err
		}
	}
}

// transfer moves money between two different accounts. It is one batch, on the condition that neither has changed.
func (b bank) transfer(ctx context.Context, from, to, amount int) error {
	id := rand.Text()
	return b.update(ctx, func() (batch stream.Batch, _ error) {
		payer, err := b.load(ctx, from)
		if err != nil {
			return batch, err
		}
		if payer.balance < amount {
			return batch, errNoFunds
		}
		payee, err := b.load(ctx, to)
		if err != nil {
			return batch, err
		}
		batch.ExpectedKeys = []stream.KeyOffset{payer.KeyOffset, payee.KeyOffset}
		batch.Entries = []stream.Entry{
			event{Kind: debit, Amount: amount, Transfer: id}.entry(payer.Key),
			event{Kind: credit, Amount: amount, Transfer: id}.entry(payee.Key),
		}
		payer.balance -= amount
		payee.balance += amount
		for _, a := range []account{payer, payee} {
			if a.events+1 >= snapshotEvery {
				batch.Entries = append(batch.Entries, a.snapshot())
			}
		}
		return batch, nil
	})
}
