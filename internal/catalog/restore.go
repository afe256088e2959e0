package catalog

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// restoringKey sorts first. Every release refuses metadata that has records but not the store's, and shows the first key.
const restoringKey = "!an unfinished restore: run it again"

// restoring is the first record that a restore writes. Its last transaction replaces it by the store's record.
type restoring struct {
	Stored
	// Store is the new store's ID, and Source identifies what is being restored.
	Store, Source uint64
}

func (*restoring) Kind() byte { return restoringKey[0] }

func (r *restoring) Fields(c *format.Codec) {
	format.Fixed(c, &r.Store)
	format.Fixed(c, &r.Source)
}

// Restoration fills empty providers with a new store, which does not open before Finish.
// Each step may be repeated, so another Restoration can go on from any point.
type Restoration struct {
	*Catalog
	record restoring
	// resumed is the source of the unfinished restore that was found, or 0.
	resumed uint64
	// fence is set by Clear. Each later write is conditional on it, and the next Clear replaces it.
	fence []provider.KV
}

// PrepareRestore checks, without writing, that providers are empty or hold an unfinished restore.
func PrepareRestore(ctx context.Context, set provider.Set) (*Restoration, error) {
	set, err := checkedProviders(set)
	if err != nil {
		return nil, err
	}
	r := &Restoration{Catalog: &Catalog{Set: set, Now: clockOf(ctx), witness: &witness{}}, record: restoring{Stored: at(restoringKey)}}
	if err := r.get(ctx, &r.record); err != nil {
		return nil, err
	}
	r.Store, r.resumed = r.record.Store, r.record.Source
	if !r.record.Exists() {
		other, err := r.Meta.Scan(ctx, "\x00", "\xff\xff", 1)
		if err != nil {
			return nil, notWritten(err)
		}
		if len(other) > 0 {
			return nil, outcome.New(outcome.Exists, "the metadata is not empty, and a restore replaces nothing")
		}
	}
	for _, kind := range r.RootKinds() {
		found, err := r.readStoreMarker(ctx, kind)
		switch {
		case outcome.ClassOf(err) == outcome.NotFound:
		case err != nil:
			return nil, err
		case !bytes.Equal(found, storeMarker(r.Store)):
			return nil, outcome.New(outcome.Exists, "the %s storage is in use by %q, and a restore replaces nothing", kind, bytes.TrimSpace(found))
		}
	}
	return r, nil
}

// checkedProviders guards a store's providers, and refuses a set that cannot work.
func checkedProviders(set provider.Set) (provider.Set, error) {
	if set.Meta == nil || set.Objects == nil {
		return set, outcome.New(outcome.Invalid, "a store needs a Meta and an Objects provider")
	}
	set, err := guard.Providers(set)
	if err != nil {
		return set, err
	}
	if set.Meta.Info().Shared && (!set.Objects.Info().Shared || (set.Ledgers != nil && !set.Ledgers.Info().Shared)) {
		return set, outcome.New(outcome.Invalid, "shared metadata must not point to data that only this machine can reach")
	}
	return set, nil
}

// Unfinished returns the source that an earlier Restoration began with, or 0.
func (r *Restoration) Unfinished() uint64 { return r.resumed }

// Begin takes the metadata and the objects. A restore that is unfinished keeps its store's ID and its source.
func (r *Restoration) Begin(ctx context.Context, source uint64) error {
	if !r.record.Exists() {
		if probe := r.Objects.Info().Probe; probe != nil {
			if err := probe(ctx); err != nil {
				return notWritten(err)
			}
		}
		absent := []provider.KV{r.record.KV, {Key: storeKey}}
		r.record.Store, r.record.Source = NewID(), source
		if err := r.Apply(ctx, provider.Txn{If: absent, Then: []provider.KV{put(&r.record)}}); err != nil {
			return err
		}
		r.Store = r.record.Store
	}
	return r.Objects.Put(ctx, storeMarkerKey, provider.Body(storeMarker(r.Store)))
}

// Convert returns a record of a backup as the new store must have it.
func (r *Restoration) Convert(kv provider.KV) (provider.KV, error) {
	switch kv.Key[0] {
	case kindHead:
		var h Head
		if err := decode(kv, &h); err != nil {
			return kv, err
		}
		// The original went on after the backup, and so may another restore of it. This store must never reach their
		// epochs, or it would take their attempts for its own. The skipped epochs have no records, so those are Expired.
		const stride = 1 << 24
		h.Epoch += stride * (1 + r.Store%stride)
		h.Token = 0
		if r.Ledgers == nil && h.Profile == stream.LedgerSyncObject {
			h.Profile = stream.ObjectSync
		}
		if r.Ledgers == nil && h.Profile.UsesLedgers() {
			h.Profile = stream.ObjectAsync
		}
		return put(&h), nil
	case kindTerm:
		// Nobody holds the lease. Its term stays, because heads and bookmarks refuse a lower one.
		var t Term
		if err := decode(kv, &t); err != nil {
			return kv, err
		}
		t.Holder, t.Value = 0, nil
		return put(&t), nil
	}
	return kv, nil
}

// held returns the conditions under which the providers are still this Restoration's to fill.
func (r *Restoration) held() []provider.KV { return append([]provider.KV{r.record.KV}, r.fence...) }

// explain says what a failed condition means.
func (r *Restoration) explain(err error) error {
	if r.fence != nil && outcome.ClassOf(err) == outcome.Conflict {
		return outcome.New(outcome.Conflict, "another salvage has taken over the destination")
	}
	return err
}

// Write stores records with different keys. No write of it can land after Finish.
func (r *Restoration) Write(ctx context.Context, records []provider.KV) error {
	const maxBytes = provider.MaxTxnBytes - 2*(provider.MaxKeyBytes+provider.MaxValueBytes)
	var txns []provider.Txn
	for len(records) > 0 {
		n := 0
		for size := 0; n < min(len(records), provider.MaxTxnOps-2) && size < maxBytes; n++ {
			size += len(records[n].Key) + len(records[n].Value)
		}
		txns = append(txns, provider.Txn{If: r.held(), Then: records[:n:n]})
		records = records[n:]
	}
	for some := range slices.Chunk(txns, 16) {
		// Not through Commit, whose witness would remember every head.
		if err := cmp.Or(Results(len(some), r.Meta.Commit(ctx, some), nil)...); err != nil {
			return r.explain(err)
		}
	}
	return nil
}

// Finish makes the providers a store.
func (r *Restoration) Finish(ctx context.Context) error {
	if r.Ledgers != nil {
		if err := r.Ledgers.SetMarker(ctx, storeMarker(r.Store)); err != nil {
			return err
		}
	}
	store := storeRecord{Stored: at(storeKey), ID: r.Store, HasObjects: true, HasLedgers: r.Ledgers != nil}
	txn := provider.Txn{If: append(r.held(), provider.KV{Key: storeKey}), Then: []provider.KV{put(&store), r.record.Delete()}}
	for _, fence := range r.fence {
		txn.Then = append(txn.Then, provider.KV{Key: fence.Key})
	}
	err := r.Apply(ctx, txn)
	// A store that a refused salvage finds there is another's work, which its report does not describe.
	refused := r.fence != nil && outcome.Of(err) == outcome.KnownNotCommitted
	if err != nil && !refused && r.getSure(ctx) == nil { // only the reply was lost
		return nil
	}
	return r.explain(err)
}
