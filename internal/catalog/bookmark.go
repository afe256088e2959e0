package catalog

import (
	"cmp"
	"context"
	"math"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Owner says who may write a bookmark, which is a hold that carries state. It is a
// record of its own, so that an owner who writes without rest cannot starve a takeover.
// A bookmark's two records are created and deleted together.
type Owner struct {
	Stored
	Token, Term uint64
}

func (*Owner) Kind() byte { return kindOwner }

func (o *Owner) Fields(c *format.Codec) {
	format.Fixed(c, &o.Token)
	format.Uint(c, &o.Term)
}

// Bookmark is a bookmark's records and its stream, at one moment.
type Bookmark struct {
	Snapshot
	Hold  Hold
	Owner Owner
	// Created says that TakeBookmark has just made it, so that no former owner can have written it since it was read.
	Created bool
}

// Bookmark reads one, which need not exist. If its own records are damaged they have their Err set, and can be replaced.
func (c *Catalog) Bookmark(ctx context.Context, id stream.ID, name string) (*Bookmark, error) {
	b := &Bookmark{
		Snapshot: Snapshot{id, Head{Stored: at(headKey(id))}, Layout{Stored: at(layoutKey(id))}},
		Hold:     Hold{Stored: at(holdKey(id, name))}, Owner: Owner{Stored: at(ownerKey(id, name))},
	}
	if err := c.fetchSure(ctx, []record{&b.Head, &b.Layout, &b.Hold, &b.Owner}); err != nil {
		return nil, err
	}
	if b.Layout.Gone() {
		return nil, b.Refuse(outcome.NotFound, "the stream with ID %s has been deleted", id)
	}
	return b, cmp.Or(b.Damage(), b.Hold.newer(), b.Owner.newer())
}

// TakeBookmark makes a new owner, and with first creates the bookmark if there is none. A nil term keeps the present one.
func (c *Catalog) TakeBookmark(ctx context.Context, id stream.ID, name string, term *uint64, first *Hold) (b *Bookmark, err error) {
	var token uint64
	err = retry(ctx, func(int) error {
		b, err = c.Bookmark(ctx, id, name)
		if err != nil {
			return err
		}
		if token != 0 && b.Owner.Token == token { // the last try did apply, and its reply was lost
			return nil
		}
		txn := provider.Txn{If: []provider.KV{b.Owner.KV}}
		switch {
		case b.Hold.Exists() && b.Hold.Err == nil && !b.Hold.Owned:
			return b.Refuse(outcome.Exists, "%q is a plain hold", name)
		case term != nil && *term < b.Owner.Term:
			return b.Refuse(outcome.Fenced, "%q has seen term %d, above %d", name, b.Owner.Term, *term)
		case b.Hold.Exists():
			if !b.Owner.Exists() { // absence could repeat once the stream is purged
				txn.If = append(txn.If, b.Layout.KV)
			}
		case first == nil:
			return b.Refuse(outcome.NotFound, "it has no cursor or bookmark %q", name)
		default:
			if err := b.Move(&txn, *first, nil); err != nil {
				return err
			}
			b.Created = true
		}
		token = NewID() // new at each try, so that the record's bytes never repeat
		b.Owner.Token = token
		if term != nil {
			b.Owner.Term = *term
		}
		txn.Then = append(txn.Then, put(&b.Owner))
		return c.Apply(ctx, txn)
	})
	return b, err
}

// Advances reports whether a move keeps no more from trim than is kept now. Such a move
// cannot race a trim, and so needs neither the layout nor a fresh read.
func (b *Bookmark) Advances(next *Hold) bool {
	h := &b.Hold
	return h.Exists() && h.Err == nil && next.Offset >= h.Offset && (next.Loose || !h.Loose)
}

// Move adds to txn that the hold is as it was read, and replaces it by next. root is that of next's blob, if it has one.
func (b *Bookmark) Move(txn *provider.Txn, next Hold, root *Root) error {
	if !b.Advances(&next) {
		if err := b.keeps(stream.Compacted, next.Offset); err != nil {
			return err
		}
		if !b.Hold.Exists() {
			b.Layout.Holds++
		}
		b.Layout.Save(txn)
	}
	b.drop(txn)
	if root != nil {
		txn.If = append(txn.If, root.KV)
		txn.Then = append(txn.Then, put(b.blobRef(root.ID())))
	}
	next.Stored = at(b.Hold.KV.Key)
	next.Nonce = NewID()
	next.Owned = true
	b.Hold = next
	txn.Then = append(txn.Then, put(&b.Hold))
	return nil
}

// Remove adds to txn the deletion of the bookmark.
func (b *Bookmark) Remove(txn *provider.Txn) {
	b.drop(txn)
	if b.Hold.Exists() {
		b.Layout.Holds--
	}
	b.Layout.Save(txn)
	txn.Then = append(txn.Then, b.Hold.Delete(), b.Owner.Delete())
}

// drop adds to txn that the hold is as it was read, and lets go of its blob.
func (b *Bookmark) drop(txn *provider.Txn) {
	txn.If = append(txn.If, b.Hold.KV)
	if b.Hold.Err == nil && b.Hold.Blob.Root != 0 {
		txn.Then = append(txn.Then, b.blobRef(b.Hold.Blob.Root).Delete())
	}
}

// blobRef has an end that no checkpoint reaches, so it lives until it is dropped or its stream is deleted.
func (b *Bookmark) blobRef(root RootID) *Ref {
	return &Ref{Stored: at(key(kindRef, uint64(root), uint64(b.ID))), End: math.MaxInt64}
}

// IsBlob reports whether the referrer is a host's record, a bookmark or a run of a key index.
func (r *Ref) IsBlob() bool { return r.Stream() == 0 || r.End == math.MaxInt64 }

// HoldState returns a bookmark's state. If its blob has been dropped since the hold was read, that is class Conflict.
func (c *Catalog) HoldState(ctx context.Context, h *Hold) ([]byte, error) {
	if h.Err != nil || h.Blob.Root == 0 {
		return h.State, h.Err
	}
	data, err := c.FetchBlob(ctx, h.Blob)
	if outcome.ClassOf(err) == outcome.Damaged {
		now, readErr := c.Bookmark(ctx, stream.ID(number(h.KV.Key, 0)), h.Name())
		if readErr != nil {
			return nil, readErr
		}
		if now.Hold.Blob != h.Blob {
			return nil, outcome.New(outcome.Conflict, "bookmark %q has moved, and its old state is gone", h.Name())
		}
		return nil, outcome.Wrap(outcome.Damaged, err, "the state of bookmark %q", h.Name())
	}
	return data, err
}
