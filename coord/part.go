package coord

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Part is a change of records, or of a bookmark or cursor, that a store's Commit makes together with its appends.
// Nothing happens until then. The zero value is not a part.
type Part struct {
	e *Engine
	// locks names what prepare takes and finish gives back, or is empty. Parts are prepared in that order, so no two commits wait for each other.
	locks string
	// prepare returns the part's conditions and writes. Unless it fails, finish is called once, with the outcome.
	prepare func(context.Context, *uploads) (provider.Txn, finish, error)
}

// finish returns the commit's error, or a more telling one.
type finish func(context.Context, stream.Attempt, error) error

// Part returns a transaction as a part of a larger commit. It may have conditions alone.
func (n *Namespace) Part(txn Txn) Part {
	return Part{e: n.e, prepare: func(ctx context.Context, blobs *uploads) (provider.Txn, finish, error) {
		sent, _, err := n.prepare(ctx, &txn, blobs)
		return sent, func(ctx context.Context, _ stream.Attempt, err error) error {
			if outcome.Of(err) != outcome.KnownNotCommitted {
				n.e.wake(n.name)
			} else if outcome.ClassOf(err) == outcome.Conflict && txn.Lease != nil {
				return cmp.Or(txn.Lease.superseded(ctx), err)
			}
			return err
		}, err
	}}
}

// Part returns a Save as a part of a larger commit. The commit calls place for what to save. If that succeeds, it later calls
// done once, with its outcome. No Save or Delete may run between the two calls.
func (b *Bookmark) Part(place func(context.Context) (Place, error), done func(stream.Attempt, error)) Part {
	prepare := func(ctx context.Context, blobs *uploads) (txn provider.Txn, _ finish, err error) {
		to, err := place(ctx)
		if err != nil {
			return txn, nil, err
		}
		move, err := b.moveTo(ctx, to, blobs)
		var after *catalog.Bookmark
		if err == nil {
			txn, after, err = b.build(ctx, move)
		}
		if err != nil {
			done(stream.Attempt{}, outcome.Restate(err, outcome.KnownNotCommitted))
			return txn, nil, err
		}
		return txn, func(ctx context.Context, attempt stream.Attempt, err error) error {
			if outcome.Of(err) == outcome.KnownCommitted {
				b.saved = after
			} else if outcome.ClassOf(err) == outcome.Conflict && outcome.Of(err) == outcome.KnownNotCommitted {
				err = cmp.Or(b.Check(ctx), err)
			}
			done(attempt, err)
			return err
		}, nil
	}
	return Part{e: b.of.e, locks: fmt.Sprint(b.of.id, "/", b.name), prepare: prepare}
}

// Join makes one transaction of some parts, has send commit it, and tells the parts the outcome. A store's Commit is built on it.
func (e wired) Join(ctx context.Context, parts []Part, send func(provider.Txn) (stream.Attempt, error)) (err error) {
	if len(parts) == 0 {
		_, err = send(provider.Txn{})
		return err
	}
	parts = slices.SortedStableFunc(slices.Values(parts), func(a, b Part) int { return cmp.Compare(a.locks, b.locks) })
	for i, part := range parts {
		if part.e != e.Engine {
			return outcome.New(outcome.Invalid, "a part is empty, or of another store")
		}
		if i > 0 && part.locks != "" && part.locks == parts[i-1].locks {
			return outcome.New(outcome.Invalid, "a cursor or bookmark is in the commit twice")
		}
	}
	ctx, done := e.begin(ctx)
	defer done()
	blobs := uploads{e: e.Engine}
	defer blobs.release()

	var joined provider.Txn
	var attempt stream.Attempt
	var prepared []finish
	// A wrapper of the host's may panic inside send, and the parts must still give back what they have taken.
	err = outcome.Restate(outcome.New(outcome.Panicked, "the commit did not return"), outcome.MayHaveCommitted)
	defer func() {
		for _, finish := range prepared {
			err = finish(ctx, attempt, err)
		}
	}()
	for _, part := range parts {
		txn, finish, err := part.prepare(ctx, &blobs)
		if err == nil {
			prepared = append(prepared, finish)
			err = merge(&joined, txn)
		}
		if err != nil {
			return outcome.Restate(err, outcome.KnownNotCommitted)
		}
	}
	attempt, err = send(joined)
	return err
}

// merge adds one transaction to another. They may share a condition, and no write.
func merge(into *provider.Txn, txn provider.Txn) error {
	for _, write := range txn.Then {
		if slices.ContainsFunc(into.Then, func(other provider.KV) bool { return other.Key == write.Key }) {
			return outcome.New(outcome.Invalid, "two parts of the commit change the same record")
		}
	}
	into.If, into.Then = append(into.If, txn.If...), append(into.Then, txn.Then...)
	return nil
}
