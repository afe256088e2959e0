package coord

import (
	"bytes"
	"context"
	"iter"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

const (
	// maxInline is the most state that stays in a bookmark's own record.
	maxInline = 16 << 10
	// maxRaces bounds the tries of a bookmark's call that lose to other work.
	maxRaces = 10
)

// Place is what a bookmark holds. It is stored and loaded as a whole.
type Place struct {
	// Offset is where the bookmark holds back trim, unless it is Loose.
	Offset stream.Offset
	Loose  bool
	// State is the owner's own, up to MaxBlobBytes. Over 16 KiB it is kept as a blob.
	State []byte
}

// Bookmarks are one stream's named places, each with one owner at a time. They share
// their names with its holds, and go when it is deleted. Package consume builds cursors on them.
type Bookmarks struct {
	e  *Engine
	id stream.ID
}

// Bookmarks returns those of a stream.
func (e *Engine) Bookmarks(id stream.ID) Bookmarks { return Bookmarks{e, id} }

// TakeOptions says how to take a bookmark.
type TakeOptions struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Term, if it is below the highest that the bookmark has seen, is refused as class Fenced.
	// KeepTerm takes it in that highest term, as an operator would.
	Term     uint64
	KeepTerm bool
	// Create, if set, makes a bookmark that does not exist at that offset, with no state. Otherwise that is class NotFound.
	Create *stream.Offset
	// Loose is for a bookmark that is created.
	Loose bool
}

// Take makes the caller a bookmark's owner, and fences the one before, in whatever process.
func (bs Bookmarks) Take(ctx context.Context, name string, opts TakeOptions) (*Bookmark, error) {
	ctx, done := bs.e.begin(ctx)
	defer done()
	if err := bs.e.check(true); err != nil {
		return nil, err
	}
	if err := stream.CheckName(name); err != nil {
		return nil, err
	}
	var first *catalog.Hold
	if opts.Create != nil {
		first = &catalog.Hold{Offset: *opts.Create, Loose: opts.Loose}
	}
	term := &opts.Term
	if opts.KeepTerm {
		term = nil
	}
	found, err := bs.e.cat.TakeBookmark(ctx, bs.id, name, term, first)
	if err != nil {
		return nil, err
	}
	b := &Bookmark{
		of: bs, name: name, token: found.Owner.Token, term: found.Owner.Term, layout: found.Layout.Counter,
		loose: found.Hold.Err == nil && found.Hold.Loose, created: found.Created,
	}
	if b.created {
		b.saved = found
	}
	return b, nil
}

// Names yields the bookmarks' names in byte order. An error ends the sequence.
func (bs Bookmarks) Names(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if err := bs.e.check(false); err != nil {
			yield("", err)
			return
		}
		for hold, err := range bs.e.cat.Holds(ctx, bs.id) {
			if hold.Err == nil && err != nil {
				yield("", err)
				return
			}
			if (hold.Owned || hold.Err != nil) && !yield(hold.Name(), nil) {
				return
			}
		}
	}
}

// Load returns what a bookmark holds now, and fences nobody. Beside damage to the state alone it still gives the rest.
func (bs Bookmarks) Load(ctx context.Context, name string) (place Place, err error) {
	if err := stream.CheckName(name); err != nil {
		return Place{}, err
	}
	for range maxRaces {
		var b *catalog.Bookmark
		b, err = bs.read(ctx, name)
		if err != nil {
			return Place{}, err
		}
		if !b.Hold.Owned && b.Hold.Err == nil {
			return Place{}, b.Refuse(outcome.NotFound, "it has no cursor or bookmark %q", name)
		}
		place = Place{Offset: b.Hold.Offset, Loose: b.Hold.Loose}
		place.State, err = bs.e.cat.HoldState(ctx, &b.Hold)
		if outcome.ClassOf(err) != outcome.Conflict {
			break
		}
	}
	place.State = bytes.Clone(place.State)
	return place, err
}

func (bs Bookmarks) read(ctx context.Context, name string) (*catalog.Bookmark, error) {
	if err := bs.e.check(false); err != nil {
		return nil, err
	}
	return bs.e.cat.Bookmark(ctx, bs.id, name)
}

// Bookmark is one ownership of a bookmark. Once another has begun, or the bookmark
// is deleted, its calls are class Fenced. If its term has fallen, they are class RolledBack.
// Save and Delete take one caller at a time.
type Bookmark struct {
	of             Bookmarks
	name           string
	token          uint64
	loose, created bool
	// term is the bookmark's, and layout the counter of its stream's layout, when it was taken.
	term, layout uint64
	// saved is the records as the last Save left them, if that is known.
	saved *catalog.Bookmark
}

// Loose reports whether the bookmark was loose when it was taken. One whose record is damaged was not.
func (b *Bookmark) Loose() bool { return b.loose }

// Created reports whether Take is known to have made the bookmark, which then has no state to load.
func (b *Bookmark) Created() bool { return b.created }

// Check returns nil if the caller is still the owner.
func (b *Bookmark) Check(ctx context.Context) error {
	_, err := b.own(ctx)
	return err
}

func (b *Bookmark) own(ctx context.Context) (*catalog.Bookmark, error) {
	now, err := b.of.read(ctx, b.name)
	switch {
	case err != nil:
		return nil, err
	case now.Owner.Err != nil:
		return nil, now.Owner.Err
	case now.Owner.Term < b.term && now.Layout.Counter <= b.layout:
		// A term starts again only when the bookmark is deleted, which would have changed the layout.
		return nil, b.of.e.rolledBack(now.Layout.Name, "bookmark %q was taken in term %d, and is back in term %d", b.name, b.term, now.Owner.Term)
	case now.Owner.Token != b.token:
		return nil, now.Refuse(outcome.Fenced, "%q has a new owner, or has been deleted", b.name)
	}
	return now, nil
}

// Save replaces what the bookmark holds. Moving it back to what neither view has is class Trimmed, and cannot
// race a trim. Moving it forward takes one request, and the caller sees to it that the stream reaches that far.
//
// After MayHaveCommitted, the write can land until a later Save or Take succeeds.
func (b *Bookmark) Save(ctx context.Context, place Place) error {
	e := b.of.e
	ctx, done := e.begin(ctx)
	defer done()
	blobs := uploads{e: e}
	defer blobs.release()
	move, err := b.moveTo(ctx, place, &blobs)
	if err != nil {
		return err
	}
	return b.change(ctx, move)
}

// edit adds a change of a bookmark to a transaction, and makes it in the records that it is given.
type edit func(*catalog.Bookmark, *provider.Txn) error

// moveTo stores a place's state if that is a blob, and returns the edit that saves the place.
func (b *Bookmark) moveTo(ctx context.Context, place Place, blobs *uploads) (_ edit, err error) {
	if err := b.of.e.check(true); err != nil {
		return nil, err
	}
	if len(place.State) > MaxBlobBytes {
		return nil, outcome.Exceeds("the state's size", int64(len(place.State)), MaxBlobBytes)
	}
	next := catalog.Hold{Offset: place.Offset, Loose: place.Loose}
	var root *catalog.Root
	if len(place.State) <= maxInline {
		next.State = bytes.Clone(place.State)
	} else {
		root, err = blobs.add(ctx, place.State, &next.Blob)
	}
	if b.saved != nil && !b.saved.Advances(&next) {
		b.saved = nil
	}
	return func(now *catalog.Bookmark, txn *provider.Txn) error { return now.Move(txn, next, root) }, err
}

// Delete removes the bookmark.
func (b *Bookmark) Delete(ctx context.Context) error {
	ctx, done := b.of.e.begin(ctx)
	defer done()
	b.saved = nil
	defer func() { b.saved = nil }()
	return b.change(ctx, func(now *catalog.Bookmark, txn *provider.Txn) error {
		now.Remove(txn)
		return nil
	})
}

// build returns the transaction of an edit, and the records as that leaves them.
func (b *Bookmark) build(ctx context.Context, do edit) (txn provider.Txn, after *catalog.Bookmark, err error) {
	after = b.saved
	b.saved = nil
	if after == nil {
		after, err = b.own(ctx)
		if err != nil {
			return txn, nil, err
		}
	}
	txn.If = []provider.KV{after.Owner.KV}
	err = do(after, &txn)
	return txn, after, err
}

func (b *Bookmark) change(ctx context.Context, do edit) error {
	for races := 0; ; races++ {
		txn, after, err := b.build(ctx, do)
		if err == nil {
			err = b.of.e.cat.Apply(ctx, txn)
		}
		if err == nil {
			b.saved = after
		}
		if outcome.ClassOf(err) != outcome.Conflict || races == maxRaces || !wait.Sleep(ctx, wait.Backoff(races)) {
			return err
		}
	}
}
