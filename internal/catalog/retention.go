package catalog

import (
	"context"
	"iter"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Hold keeps a stream from being trimmed past an offset.
//
// Creating or lowering one changes the layout. A trim reads the layout, then scans
// the holds, then commits on that layout, so it cannot miss one.
type Hold struct {
	Stored
	Nonce  uint64 // so that the bytes never repeat, not even after a release
	Offset stream.Offset
	// Owned says that it is a bookmark, which has the fields below. A Loose one holds nothing back.
	Owned, Loose bool
	State        []byte
	Blob         Blob
}

func (*Hold) Kind() byte { return kindHold }

func (h *Hold) Fields(c *format.Codec) {
	format.Fixed(c, &h.Nonce)
	format.Uint(c, &h.Offset)
	format.Bool(c, &h.Owned)
	format.Bool(c, &h.Loose)
	format.Bytes(c, &h.State)
	h.Blob.fields(c)
}

func (h *Hold) Name() string { return h.KV.Key[len(holdKey(0, "")):] }

// Holds yields a stream's holds in the order of their names.
func (c *Catalog) Holds(ctx context.Context, id stream.ID) iter.Seq2[Hold, error] {
	return all[Hold](ctx, c, under(kindHold, uint64(id)))
}

// HoldsOf yields the holds and bookmarks of the streams from first to last.
func (c *Catalog) HoldsOf(ctx context.Context, first, last stream.ID) iter.Seq2[Hold, error] {
	return all[Hold](ctx, c, ofStreams(kindHold, first, last))
}

// Stream returns the stream that h belongs to.
func (h *Hold) Stream() stream.ID { return stream.ID(number(h.KV.Key, 0)) }

// LowestHold returns the hold with the lowest offset. It does not exist if there is none.
func (c *Catalog) LowestHold(ctx context.Context, l *Layout) (lowest Hold, err error) {
	if l.Holds == 0 {
		return lowest, nil
	}
	var found uint64
	for hold, err := range c.Holds(ctx, l.ID()) {
		if err != nil {
			return Hold{}, err
		}
		found++
		if !hold.Loose && (!lowest.Exists() || hold.Offset < lowest.Offset) {
			lowest = hold
		}
	}
	if found != l.Holds {
		return Hold{}, outcome.New(outcome.Conflict, "a scan found %d of %d holds; if that lasts, a record is lost, and only a salvage lets the stream be trimmed again", found, l.Holds)
	}
	return lowest, nil
}

// updateHold is Update for a change that needs a hold's present record.
//
// Setting and releasing write even when nothing changes, as SetCeiling and Reconfigure
// do. Otherwise an earlier call whose result was unknown could still land after them.
func (c *Catalog) updateHold(ctx context.Context, id stream.ID, name string, change func(*Snapshot, *Hold, *provider.Txn) error) error {
	if err := stream.CheckName(name); err != nil {
		return err
	}
	_, err := c.Update(ctx, id, func(s *Snapshot, txn *provider.Txn) error {
		hold := Hold{Stored: at(holdKey(id, name))}
		owner := Owner{Stored: at(ownerKey(id, name))}
		if err := c.fetchSure(ctx, []record{&hold, &owner}); err != nil { // a damaged one can be replaced
			return err
		}
		if err := hold.newer(); err != nil {
			return err
		}
		if owner.Exists() {
			return s.Refuse(outcome.Exists, "%q is a cursor or bookmark, which only its owner moves", name)
		}
		txn.If = append(txn.If, hold.KV)
		return change(s, &hold, txn)
	})
	return err
}

// SetHold creates or moves a hold.
func (c *Catalog) SetHold(ctx context.Context, id stream.ID, name string, offset stream.Offset) error {
	return c.updateHold(ctx, id, name, func(s *Snapshot, hold *Hold, txn *provider.Txn) error {
		if err := s.keeps(stream.Committed, offset); err != nil {
			return err
		}
		// A hold that keeps more than before must change the layout, so that a trim in flight fails.
		switch {
		case !hold.Exists():
			s.Layout.Holds++
			s.Layout.Save(txn)
		case offset < hold.Offset || hold.Err != nil:
			s.Layout.Save(txn)
		default:
			txn.If = append(txn.If, s.Layout.KV)
		}
		*hold = Hold{Stored: hold.Stored, Nonce: NewID(), Offset: offset}
		txn.Then = append(txn.Then, put(hold))
		return nil
	})
}

// ReleaseHold removes a hold, if it exists.
func (c *Catalog) ReleaseHold(ctx context.Context, id stream.ID, name string) error {
	return c.updateHold(ctx, id, name, func(s *Snapshot, hold *Hold, txn *provider.Txn) error {
		if hold.Exists() {
			s.Layout.Holds--
			txn.Then = append(txn.Then, hold.Delete())
		}
		s.Layout.Save(txn)
		return nil
	})
}

// keeps refuses an offset that a view does not have, unless it is its end.
func (s *Snapshot) keeps(view stream.View, offset stream.Offset) error {
	if offset < 0 || offset > s.Head.End {
		return s.outOfRange(offset)
	}
	if start := s.Layout.TrimOf(view); offset < start {
		return s.Refuse(outcome.Trimmed, "offset %d is before its start at %d", offset, start)
	}
	return nil
}

func (s *Snapshot) outOfRange(offset stream.Offset) error {
	return s.Refuse(outcome.OutOfRange, "offset %d is outside %v", offset, stream.Range{Start: s.Layout.Trim, End: s.Head.End})
}

// Trim moves a stream's start up to before, or as near as its holds allow, in which
// case it returns the hold's name and class Held.
// With keepCompacted it moves that of the committed view alone.
func (c *Catalog) Trim(ctx context.Context, id stream.ID, before stream.Offset, keepCompacted bool) (start stream.Offset, by string, err error) {
	var held error
	s, err := c.Update(ctx, id, func(s *Snapshot, txn *provider.Txn) error {
		if before < 0 || before > s.Head.End {
			return s.outOfRange(before)
		}
		if keepCompacted && before > s.Layout.Trim {
			if err := c.compactedUpTo(ctx, s, before); err != nil {
				return err
			}
		}
		hold, changed, err := c.ApplyTrim(ctx, s, before, keepCompacted)
		by, held = "", nil // an earlier try may have met a hold
		if hold.Exists() {
			by = hold.Name()
			held = s.Refuse(outcome.Held, "hold %q keeps it from offset %d on", by, hold.Offset)
		}
		if changed {
			s.Layout.Save(txn)
		}
		return err
	})
	if err != nil {
		return 0, "", err
	}
	return s.Layout.Trim, by, held
}

// ApplyTrim trims a snapshot's layout in memory, and returns the hold that stopped it short, if one did.
func (c *Catalog) ApplyTrim(ctx context.Context, s *Snapshot, before stream.Offset, keepCompacted bool) (hold Hold, changed bool, err error) {
	l := &s.Layout
	// A bookmark can lie below Trim, among the offsets that only the compacted view has.
	if before > l.Trim || (before > l.CompactedTrim && !keepCompacted) {
		lowest, err := c.LowestHold(ctx, l)
		if err != nil {
			return Hold{}, false, err
		}
		if lowest.Exists() && lowest.Offset < before {
			hold = lowest
			before = hold.Offset
		}
	}
	if before > l.Trim {
		l.Trim = before
		changed = true
	}
	if before > l.CompactedTrim && !keepCompacted {
		l.CompactedTrim = before
		changed = true
	}
	l.TrimPending = l.TrimPending || changed
	return hold, changed, nil
}

// compactedUpTo checks that the newest compacted generation is healthy and reaches an offset.
func (c *Catalog) compactedUpTo(ctx context.Context, s *Snapshot, end stream.Offset) error {
	if end > s.Layout.Coverage {
		return s.Refuse(outcome.OutOfRange, "it is compacted only up to %d, not to %d", s.Layout.Coverage, end)
	}
	refusal := s.Refuse(outcome.Conflict, "its compacted generation has just been trimmed")
	for g, err := range c.AllGenerations(ctx, s.ID, stream.Compacted, s.Layout.Coverage-1) {
		if err != nil || !g.Quarantined {
			return err
		}
		refusal = s.Refuse(outcome.Damaged, "its compacted generation is quarantined, so the committed entries must stay")
	}
	return refusal
}

// SetCeiling sets the offset below which a stream may be compacted.
func (c *Catalog) SetCeiling(ctx context.Context, id stream.ID, ceiling stream.Offset) error {
	_, err := c.Update(ctx, id, func(s *Snapshot, txn *provider.Txn) error {
		switch l := &s.Layout; {
		case !l.Compaction.UseCeiling:
			return s.Refuse(outcome.Invalid, "its configuration does not use a ceiling")
		case ceiling < 0 || ceiling > s.Head.End:
			return s.outOfRange(ceiling)
		case ceiling < l.Coverage:
			return s.Refuse(outcome.OutOfRange, "it is already compacted up to %d", l.Coverage)
		default:
			l.Ceiling = ceiling
			l.Save(txn)
		}
		return nil
	})
	return err
}

// Delete ends a stream and frees its name. The layout changes now and is removed
// last, so that nothing late can bring a record back. It may be repeated.
func (c *Catalog) Delete(ctx context.Context, id stream.ID) error {
	_, err := c.UpdateHead(ctx, id, func(s *Snapshot, txn *provider.Txn) error {
		s.Head.Deleted = true
		s.Layout.Deleted = true
		s.Layout.Due = c.Now() // GC counts its grace from here
		s.Head.Raise(txn, c.Now())
		s.Layout.Save(txn)
		// While the layout is unchanged, the name is this stream's.
		txn.Then = append(txn.Then, provider.KV{Key: nameKey(s.Layout.Name)})
		return nil
	})
	if outcome.ClassOf(err) == outcome.NotFound {
		return nil
	}
	return err
}

// Purge removes the records of a deleted stream.
func (c *Catalog) Purge(ctx context.Context, s *Snapshot) error {
	// The record of a key index goes before its runs, because every write of a run is conditional on it.
	for _, kind := range []byte{kindKeyIndex, kindKeyRun, kindCommit, kindPage, kindGeneration, kindOwner, kindHold, kindEpoch} {
		if err := c.sweep(ctx, under(kind, uint64(s.ID))); err != nil {
			return err
		}
	}
	err := c.Apply(ctx, provider.Txn{
		If:   []provider.KV{s.Layout.KV},
		Then: []provider.KV{{Key: yieldKey(s.ID)}, s.Head.Delete(), s.Layout.Delete()},
	})
	if outcome.ClassOf(err) == outcome.Conflict { // another collector has been first
		return nil
	}
	return err
}

// PruneEpochs removes the records of a stream's epochs that began before a time. One that
// a wrong clock dated ahead goes with the next that is old enough, since it began before that.
func (c *Catalog) PruneEpochs(ctx context.Context, id stream.ID, before int64) error {
	old := under(kindEpoch, uint64(id))
	old.end = old.start
	for epoch, err := range all[Epoch](ctx, c, under(kindEpoch, uint64(id))) {
		if err != nil {
			return err
		}
		if Ahead(epoch.Began, c.Now()) {
			continue
		}
		if epoch.Began >= before {
			break
		}
		old.end = epoch.KV.Key + "\x00"
	}
	if old.start == old.end {
		return nil
	}
	return c.sweep(ctx, old)
}

// TrimmedGenerations returns the writes that retire up to limit generations that end
// at or below a view's trim. It goes by keys, so a damaged record goes too.
func (c *Catalog) TrimmedGenerations(ctx context.Context, l *Layout, view stream.View, limit int) ([]provider.KV, error) {
	if l.Generations == 0 || limit == 0 {
		return nil, nil
	}
	kvs, err := c.Meta.Scan(ctx, generationsOf(l.ID(), view, 0).start, generationsOf(l.ID(), view, l.TrimOf(view)).start, limit)
	deletes := make([]provider.KV, len(kvs))
	for i := range kvs {
		deletes[i].Key = kvs[i].Key
	}
	return deletes, notWritten(err)
}
