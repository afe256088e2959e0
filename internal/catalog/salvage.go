package catalog

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Essentials yields the records that a salvage cannot work out from containers. They are not of one moment, so their order matters:
//
//   - A root that no later lease lists as its own has been written. So each stream in it that then has no layout is deleted.
//   - Heads come last, so that none is behind a cursor, a trim or a host's record.
func (c *Catalog) Essentials(ctx context.Context) iter.Seq2[provider.KV, error] {
	return func(yield func(provider.KV, error) bool) {
		ctx := c.FromNow(ctx)
		for _, kind := range []byte{kindRoot, kindLease, kindHost, kindTerm, kindHold, kindKeyIndex, kindLayout, kindEpoch, kindHead} {
			for kv, err := range c.scan(ctx, under(kind)) {
				if err != nil {
					yield(kv, err)
					return
				}
				kv = essence(kv)
				if kv.Value != nil && !yield(kv, nil) {
					return
				}
			}
		}
	}
}

// essence strips a record of what changes in an idle store. If that is all of it, the value is nil.
func essence(kv provider.KV) provider.KV {
	switch kv.Key[0] {
	case kindLease:
		var l Lease
		_ = decode(kv, &l) // a damaged one counts as expired
		roots := slices.DeleteFunc(l.Roots, func(id RootID) bool { return id == 0 })
		if l.Err != nil || len(roots) == 0 {
			return l.Delete()
		}
		return put(&Lease{Stored: at(kv.Key), Roots: roots})
	case kindKeyIndex:
		var x KeyIndex
		_ = decode(kv, &x) // a damaged one counts as on
		return put(&KeyIndex{Stored: at(kv.Key), Nonce: 1, Off: !x.On()})
	case kindHost:
		r := HostRecord{Stored: at(kv.Key)}
		if r.DescribesStorage() {
			return r.Delete()
		}
	}
	return kv
}

// scan yields the records of s as they are stored. An error ends the sequence.
func (c *Catalog) scan(ctx context.Context, s span) iter.Seq2[provider.KV, error] {
	return func(yield func(provider.KV, error) bool) {
		for start := s.start; ; {
			kvs, err := c.Meta.Scan(ctx, start, s.end, fullPage)
			if err != nil {
				yield(provider.KV{}, notWritten(err))
				return
			}
			for _, kv := range kvs {
				if !yield(kv, nil) {
					return
				}
			}
			if len(kvs) < fullPage {
				return
			}
			start = kvs[fullPage-1].Key + "\x00"
		}
	}
}

// Record is a record of any kind.
type Record = record

// Identity is the store's own record.
type Identity = storeRecord

// Parse decodes a record of a kind that a salvage uses, and returns nil for any other. One with no value does not exist.
func Parse(kv provider.KV) (Record, error) {
	var r record
	switch kv.Key[0] {
	case kindStore:
		r = &Identity{}
	case kindName:
		r = &Name{}
	case kindHead:
		r = &Head{}
	case kindLayout:
		r = &Layout{}
	case kindEpoch:
		r = &Epoch{}
	case kindCommit:
		r = &Commit{}
	case kindGeneration:
		r = &Generation{}
	case kindHold:
		r = &Hold{}
	case kindKeyIndex:
		r = &KeyIndex{}
	case kindRoot:
		r = &Root{}
	case kindLease:
		r = &Lease{}
	case kindHost:
		r = &HostRecord{}
	case kindTerm:
		r = &Term{}
	default:
		return nil, nil
	}
	return r, decode(kv, r)
}

// Stream returns the stream that c belongs to.
func (c *Commit) Stream() stream.ID { return stream.ID(number(c.KV.Key, 0)) }

// Stream returns the stream that e belongs to.
func (e *Epoch) Stream() stream.ID { return stream.ID(number(e.KV.Key, 0)) }

// Number returns the epoch that began.
func (e *Epoch) Number() uint64 { return number(e.KV.Key, 1) }

// LayoutKey returns the key of a stream's layout.
func LayoutKey(id stream.ID) string { return layoutKey(id) }

// StreamRecords returns those that make a stream of a new store.
func StreamRecords(id stream.ID, h Head, l Layout) (name, head, layout provider.KV) {
	h.Stored, l.Stored = at(headKey(id)), at(layoutKey(id))
	return put(&Name{Stored: at(nameKey(l.Name)), ID: id}), put(&h), put(&l)
}

// Record returns a generation of a new store, as it is stored.
func (g *Generation) Record(id stream.ID) provider.KV {
	g.Stored = at(generationKey(id, g.View, g.End, g.Number))
	return put(g)
}

// Records returns a hold of a new store, and a bookmark's owner, who has no term yet.
func (h *Hold) Records() []provider.KV {
	if !h.Owned {
		return []provider.KV{put(h)}
	}
	return []provider.KV{put(h), put(&Owner{Stored: at(ownerKey(h.Stream(), h.Name())), Token: NewID()})}
}

// BookmarkRecords returns those of a new store's bookmark that has no state.
func BookmarkRecords(id stream.ID, name string, offset stream.Offset) []provider.KV {
	h := Hold{Stored: at(holdKey(id, name)), Nonce: NewID(), Offset: offset, Owned: true}
	return h.Records()
}

// Clear removes all that an earlier Restoration has written to the metadata. That one may still be running, and would finish
// a store without those records. So it is fenced first, by the yield record of stream 0, which no stream has as its ID.
func (r *Restoration) Clear(ctx context.Context) error {
	fence := []provider.KV{put(&Yield{Stored: at(yieldKey(0)), Nonce: NewID()})}
	if err := r.Write(ctx, fence); err != nil {
		return err
	}
	r.fence = fence
	var deletes []provider.KV
	for kv, err := range r.scan(ctx, span{restoringKey + "\x00", "\xff"}) {
		if err == nil && len(deletes) == fullPage {
			err, deletes = r.Write(ctx, deletes), nil
		}
		if err != nil {
			return err
		}
		if kv.Key != fence[0].Key {
			deletes = append(deletes, provider.KV{Key: kv.Key})
		}
	}
	return r.Write(ctx, deletes)
}

// Confirm returns nil if no other Restoration has called Clear since this one did.
func (r *Restoration) Confirm(ctx context.Context) error { return r.Write(ctx, r.fence) }

// parseStoreMarker returns the ID that a store marker names, or 0.
func parseStoreMarker(text []byte) (store uint64) {
	_, _ = fmt.Sscanf(string(text), storeMarkerFormat, &store) // checked below
	if !bytes.Equal(text, storeMarker(store)) {
		return 0
	}
	return store
}

// MarkedStore returns the ID in the store marker of a kind of storage, or 0 if that is missing or damaged.
func (c *Catalog) MarkedStore(ctx context.Context, kind RootKind) (uint64, error) {
	text, err := c.readStoreMarker(ctx, kind)
	if class := outcome.ClassOf(err); class == outcome.NotFound || class == outcome.Damaged {
		return 0, nil
	}
	return parseStoreMarker(text), err
}
