package catalog

import (
	"cmp"
	"context"
	"iter"
	"math"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// KeyIndex says that a stream indexes its keys. Every change to the stream's runs rewrites it.
// It is kept off the layout, so that a release which knows of no index can still use the stream.
type KeyIndex struct {
	Stored
	Nonce uint64
	// Off says that the index has been turned off. The record goes after the last run.
	Off bool
	// Indexed is how far the runs reach without a gap. It is only shown.
	Indexed stream.Offset
	// Era changes whenever some key's latest entry may have become an earlier one, as when a range is declared lost.
	Era uint64
}

func (*KeyIndex) Kind() byte { return kindKeyIndex }

func (x *KeyIndex) Fields(c *format.Codec) {
	format.Fixed(c, &x.Nonce)
	format.Bool(c, &x.Off)
	format.Uint(c, &x.Indexed)
	format.Fixed(c, &x.Era)
}

// NewKeyIndex returns a stream's record as absent.
func NewKeyIndex(id stream.ID) KeyIndex { return KeyIndex{Stored: at(key(kindKeyIndex, uint64(id)))} }

// Stream returns the stream that x belongs to.
func (x *KeyIndex) Stream() stream.ID { return stream.ID(number(x.KV.Key, 0)) }

// On reports whether the stream indexes its keys. A record that cannot be decoded counts as saying so.
func (x *KeyIndex) On() bool { return x.Exists() && (x.Err != nil || !x.Off) }

// Save adds to txn that the stored record is as it was read, and replaces it by x.
func (x *KeyIndex) Save(txn *provider.Txn) {
	x.Nonce = NewID()
	txn.If = append(txn.If, x.KV)
	txn.Then = append(txn.Then, put(x))
}

// Show adds to a stream's status what x says.
func (x *KeyIndex) Show(status *stream.Status) {
	status.Config.IndexKeys = x.On()
	if x.On() && x.Err == nil {
		status.Indexed = x.Indexed
	}
}

// KeyIndexes reads the records of a few hundred streams at most. One may be absent, or have its Err set.
func (c *Catalog) KeyIndexes(ctx context.Context, ids []stream.ID) ([]KeyIndex, error) {
	indexes := make([]KeyIndex, len(ids))
	records := make([]record, len(ids))
	for i, id := range ids {
		indexes[i] = NewKeyIndex(id)
		records[i] = &indexes[i]
	}
	if len(ids) == 0 {
		return nil, nil
	}
	return indexes, c.fetchSure(ctx, records)
}

// AllKeyIndexes yields the records of all streams that have one.
func (c *Catalog) AllKeyIndexes(ctx context.Context) iter.Seq2[KeyIndex, error] {
	return all[KeyIndex](ctx, c, under(kindKeyIndex))
}

// Indexed is a stream and the record of its key index, at one moment.
type Indexed struct {
	Snapshot
	Index KeyIndex
}

// Indexed reads a stream. A deleted one is class NotFound.
func (c *Catalog) Indexed(ctx context.Context, id stream.ID) (*Indexed, error) {
	s, err := c.fetchIndexed(ctx, id)
	if _, err := c.checked(ctx, &s.Snapshot, cmp.Or(err, s.Damage())); err != nil {
		return nil, err
	}
	return s, s.Index.newer()
}

// fetchIndexed leaves it to the caller to check what it has read.
func (c *Catalog) fetchIndexed(ctx context.Context, id stream.ID) (*Indexed, error) {
	s := &Indexed{Snapshot{id, Head{Stored: at(headKey(id))}, Layout{Stored: at(layoutKey(id))}}, NewKeyIndex(id)}
	records := []record{&s.Head, &s.Layout, &s.Index}
	err := c.fetch(ctx, records)
	if err == nil && !s.Layout.Exists() { // then the index's absence proves nothing either
		err = c.fetchSure(ctx, records)
	}
	return s, err
}

// setKeyIndex adds to txn what turns a stream's index on or off, if anything must.
func (c *Catalog) setKeyIndex(ctx context.Context, id stream.ID, on bool, txn *provider.Txn) error {
	x := NewKeyIndex(id)
	if err := c.fetchSure(ctx, []record{&x}); err != nil {
		return err
	}
	if x.On() != on || x.Err != nil {
		x.Off, x.Era = !on, NewID() // nothing is told of a loss while the index is off
		x.Save(txn)
	}
	return x.newer()
}

// ForgetKeys adds to txn what makes every process forget where a stream's keys have their latest
// entries. txn must be conditional on the layout, which changes when the index is turned on.
func (c *Catalog) ForgetKeys(ctx context.Context, id stream.ID, txn *provider.Txn) error {
	x := NewKeyIndex(id)
	if err := c.fetchSure(ctx, []record{&x}); err != nil || !x.On() {
		return err
	}
	x.Off, x.Era = false, NewID()
	x.Save(txn)
	return x.newer()
}

// PurgeKeyIndex removes the index of a deleted stream, which an earlier release may have purged without it. Its refs died with the stream.
// The index's own record goes last, so that whoever finds it after a failure does the rest.
func (c *Catalog) PurgeKeyIndex(ctx context.Context, id stream.ID) error {
	for _, kind := range []byte{kindKeyRun, kindKeyIndex, kindKeyRun} { // a run may be published until its index has gone
		if err := c.sweep(ctx, under(kind, uint64(id))); err != nil {
			return err
		}
	}
	return nil
}

// Posting says that an entry's key has a hash. Last is the last offset that the entry takes, so
// the entry can be read exactly if that is not trimmed.
type Posting struct {
	Hash uint64
	Last stream.Offset
}

// Before orders postings by hash, and then by offset.
func (p Posting) Before(other Posting) bool {
	return p.Hash < other.Hash || (p.Hash == other.Hash && p.Last < other.Last)
}

// KeyRun is an object with a posting for each entry in a range that has a key, and that either view still has.
// It may have more, so it stays true whatever becomes of the stream. It is derived: any may be dropped.
type KeyRun struct {
	Stored
	stream.Range
	// Size is that of the object.
	Size, Postings int64
	// Total is the stream's payload up to about End, or 0 if that was not known.
	Total int64
	// Layout is the counter of the oldest layout under which some of its entries were read.
	// Below Sparse, they were read from the compacted view.
	Layout uint64
	Sparse stream.Offset
	// Segments lie one after another from the start of the object.
	Segments []KeySegment
}

// KeySegment is a directory of pages, and then those pages.
type KeySegment struct {
	First Posting
	// Sum is the checksum of all Size bytes, and DirectorySum that of the directory.
	Pos, Size, DirectorySize int64
	Sum, DirectorySum        uint32
}

func (*KeyRun) Kind() byte { return kindKeyRun }

func (r *KeyRun) Fields(c *format.Codec) {
	format.Uint(c, &r.Start)
	format.Uint(c, &r.End)
	format.Uint(c, &r.Size)
	format.Uint(c, &r.Postings)
	format.Uint(c, &r.Total)
	format.Uint(c, &r.Layout)
	format.Uint(c, &r.Sparse)
	format.List(c, &r.Segments, (*KeySegment).fields)
}

func (s *KeySegment) fields(c *format.Codec) {
	format.Uint(c, &s.First.Hash)
	format.Uint(c, &s.First.Last)
	format.Uint(c, &s.Pos)
	format.Uint(c, &s.Size)
	format.Uint(c, &s.DirectorySize)
	format.Uint(c, &s.Sum)
	format.Uint(c, &s.DirectorySum)
}

// Stream returns the stream that r belongs to.
func (r *KeyRun) Stream() stream.ID { return stream.ID(number(r.KV.Key, 0)) }

// Root returns the run's object. It is in the key, so that a damaged record can still let go of it.
func (r *KeyRun) Root() RootID { return RootID(number(r.KV.Key, 1)) }

// ref is like that of a bookmark's blob, so every release keeps the object until the run is dropped or its stream is deleted.
func (r *KeyRun) ref() *Ref {
	return &Ref{Stored: at(key(kindRef, uint64(r.Root()), uint64(r.Stream()))), End: math.MaxInt64}
}

// Add adds to txn the record of a new run, and its ref.
func (r *KeyRun) Add(txn *provider.Txn, id stream.ID, root *Root) {
	r.Stored = at(key(kindKeyRun, uint64(id), uint64(root.ID())))
	txn.If = append(txn.If, root.KV)
	txn.Then = append(txn.Then, put(r), put(r.ref()))
}

// Drop adds to txn the removal of a run. That is final, because no other is ever given the same root.
func (r *KeyRun) Drop(txn *provider.Txn) { txn.Then = append(txn.Then, r.Delete(), r.ref().Delete()) }

// KeyRunsOf yields the runs of the streams from first to last. Those of one stream are in no useful order.
func (c *Catalog) KeyRunsOf(ctx context.Context, first, last stream.ID) iter.Seq2[KeyRun, error] {
	return all[KeyRun](ctx, c, ofStreams(kindKeyRun, first, last))
}

// DropStrayKeyRun lets go of an object if it is a run that no index lists, because the run's record or the index's
// has been lost. It reports whether it did. No other work would find such a run, and its ref would keep it for ever.
func (c *Catalog) DropStrayKeyRun(ctx context.Context, root RootID) (dropped bool, err error) {
	refs, err := Collect(c.Refs(ctx, root, false))
	if err != nil || len(refs) != 1 || refs[0].Stream() == 0 || !refs[0].IsBlob() {
		return false, err
	}
	id := refs[0].Stream()
	err = retry(ctx, func(int) error {
		x, run := NewKeyIndex(id), KeyRun{Stored: at(key(kindKeyRun, uint64(id), uint64(root)))}
		if err := c.fetchSure(ctx, []record{&x, &run}); err != nil || (x.Exists() && run.Exists()) {
			return err
		}
		if err := cmp.Or(x.newer(), run.newer()); err != nil {
			return err
		}
		if !run.Exists() {
			if isRun, err := c.holdsKeyRun(ctx, id, root); err != nil || !isRun {
				return err
			}
		}
		txn := provider.Txn{If: []provider.KV{run.KV}}
		if x.Exists() { // a process may still remember the run
			x.Off = !x.On()
			x.Save(&txn)
		} else {
			txn.If = append(txn.If, x.KV)
		}
		run.Drop(&txn)
		err := c.Apply(ctx, txn)
		dropped = err == nil
		return err
	})
	return dropped, err
}

// holdsKeyRun tells a stream's run from the state of its bookmarks, whose refs look the same. A run is a container of
// this store with no sections. A state can be any bytes, so no bookmark may name the object, or be too damaged to tell.
func (c *Catalog) holdsKeyRun(ctx context.Context, id stream.ID, root RootID) (bool, error) {
	var damage error
	for hold, err := range c.Holds(ctx, id) {
		if hold.Err == nil && (err != nil || hold.Blob.Root == root) {
			return false, err
		}
		damage = cmp.Or(damage, hold.Err)
	}
	var dir format.Directory
	size, err := c.Size(ctx, root)
	if err == nil {
		dir, err = format.ReadDirectory(size, func(pos int64, p []byte) error { return c.Fetch(ctx, root, pos, p) })
	}
	if class := outcome.ClassOf(err); class == outcome.NotFound || class == outcome.Damaged {
		return false, nil
	}
	if err != nil || dir.Store != c.Store || len(dir.Sections) > 0 {
		return false, err
	}
	return damage == nil, damage
}

// DropKeyRun removes a run that has proved bad, so that it is built again. It does nothing if the run has gone already.
func (c *Catalog) DropKeyRun(ctx context.Context, run *KeyRun) error {
	return retry(ctx, func(int) error {
		x, listed := NewKeyIndex(run.Stream()), KeyRun{Stored: at(run.KV.Key)}
		if err := c.fetchSure(ctx, []record{&x, &listed}); err != nil || !x.Exists() || !listed.Exists() {
			return err
		}
		if err := x.newer(); err != nil {
			return err
		}
		var txn provider.Txn
		x.Off, x.Indexed = !x.On(), min(x.Indexed, run.Start)
		x.Save(&txn)
		run.Drop(&txn)
		return c.Apply(ctx, txn)
	})
}
