package catalog

import (
	"bytes"
	"context"
	"fmt"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// storeMarkerKey names the object that says which store the objects belong to.
const storeMarkerKey = "headwater.store"

// IsStoreMarker reports whether an object's key is that of the store marker.
func IsStoreMarker(key string) bool { return key == storeMarkerKey }

// storeRecord identifies the store. The flags say which store markers are known to be
// written, so that a missing one is told from one that is still to come.
type storeRecord struct {
	Stored
	ID                     uint64
	HasObjects, HasLedgers bool
}

func (*storeRecord) Kind() byte { return kindStore }

func (s *storeRecord) Fields(c *format.Codec) {
	format.Fixed(c, &s.ID)
	format.Bool(c, &s.HasObjects)
	format.Bool(c, &s.HasLedgers)
}

const storeMarkerFormat = "headwater store %016x\n"

// storeMarker returns the text that says, in the bucket and among the ledgers, which store they belong to.
func storeMarker(store uint64) []byte { return fmt.Appendf(nil, storeMarkerFormat, store) }

// Open checks, before any write, that the providers belong together, and makes a
// new store of them if they are all empty.
func Open(ctx context.Context, set provider.Set) (*Catalog, error) {
	set, err := checkedProviders(set)
	if err != nil {
		return nil, err
	}
	c := &Catalog{Set: set, Now: clockOf(ctx), witness: witnessOf(ctx)}
	if set.Meta.Info().Billed {
		c.Meta = billedMeta{set.Meta, c}
	}
	c.Store = c.witness.store.Load()
	if c.Store != 0 {
		return c, nil
	}
	if err := retry(ctx, func(int) error { return c.identify(ctx) }); err != nil {
		return nil, err
	}
	c.witness.store.Store(c.Store)
	return c, nil
}

// identify sets c.Store, and creates the store or finishes creating it if need be. It writes the
// store's record first, then the store markers, and then the record's flags. So any process
// can go on after a crash between two of those.
func (c *Catalog) identify(ctx context.Context) error {
	store := storeRecord{Stored: at(storeKey)}
	if err := c.get(ctx, &store); err != nil {
		return err
	}
	if err := c.belongTogether(ctx, &store); err != nil {
		// Another process may be creating the store: the verdict stands only if the record has not moved.
		again := storeRecord{Stored: at(storeKey)}
		if c.get(ctx, &again) == nil && !bytes.Equal(again.KV.Value, store.KV.Value) {
			return outcome.New(outcome.Conflict, "the store is being created")
		}
		return err
	}
	if probe := c.Objects.Info().Probe; probe != nil && !store.HasObjects {
		if err := probe(ctx); err != nil {
			return outcome.Restate(err, outcome.KnownNotCommitted)
		}
	}
	update := func() error {
		before := store.KV
		return c.Apply(ctx, provider.Txn{If: []provider.KV{before}, Then: []provider.KV{put(&store)}})
	}
	if !store.Exists() {
		store.ID = NewID()
		if err := update(); err != nil {
			return err
		}
	}
	c.Store = store.ID
	if store.HasObjects && store.HasLedgers == (c.Ledgers != nil) {
		return nil
	}
	text := storeMarker(store.ID)
	err := c.Objects.Put(ctx, storeMarkerKey, provider.Body(text))
	if err == nil && c.Ledgers != nil {
		err = c.Ledgers.SetMarker(ctx, text)
	}
	if outcome.ClassOf(err) == outcome.Exists {
		return outcome.Wrap(outcome.WrongStore, err, "another store has just taken this storage")
	}
	if err != nil {
		return outcome.Restate(err, outcome.Of(err))
	}
	store.HasObjects, store.HasLedgers = true, c.Ledgers != nil
	return update()
}

// belongTogether checks, without writing, that no provider holds another store, and that none of this store's is missing.
func (c *Catalog) belongTogether(ctx context.Context, store *storeRecord) error {
	if !store.Exists() {
		other, err := c.Meta.Scan(ctx, "\x00", "\xff\xff", 1)
		if err != nil {
			return notWritten(err)
		}
		if len(other) > 0 {
			return outcome.New(outcome.WrongStore, "the metadata is not a store's, and holds key %.60q", other[0].Key)
		}
	}
	if store.HasLedgers && c.Ledgers == nil {
		return outcome.New(outcome.WrongStore, "the store has ledgers, and no provider was given for them")
	}
	for kind, written := range [...]bool{Object: store.HasObjects, Ledger: store.HasLedgers} {
		if RootKind(kind) == Ledger && c.Ledgers == nil {
			continue
		}
		found, err := c.readStoreMarker(ctx, RootKind(kind))
		switch what := RootKind(kind); {
		case outcome.ClassOf(err) == outcome.NotFound && written:
			return outcome.Wrap(outcome.WrongStore, err, "the %s storage is missing, or is not that of store %016x", what, store.ID)
		case outcome.ClassOf(err) == outcome.NotFound:
		case err != nil:
			return err
		case !store.Exists():
			return outcome.New(outcome.WrongStore, "the metadata is empty, but the %s storage is in use by %q", what, bytes.TrimSpace(found))
		case !bytes.Equal(found, storeMarker(store.ID)):
			return outcome.New(outcome.WrongStore, "the metadata is of store %016x, but the %s storage is in use by %q", store.ID, what, bytes.TrimSpace(found))
		}
	}
	return nil
}

func (c *Catalog) readStoreMarker(ctx context.Context, kind RootKind) (text []byte, err error) {
	if kind == Ledger {
		text, err = c.Ledgers.Marker(ctx)
		return text, notWritten(err)
	}
	text = storeMarker(0)
	err = c.Objects.Read(ctx, storeMarkerKey, 0, text)
	if outcome.ClassOf(err) == outcome.OutOfRange {
		return []byte("something else"), nil
	}
	return text, notWritten(err)
}

// Reachable returns nil if the store marker can be read where roots of this kind
// are kept. Only then does "not found" from there mean absence.
func (c *Catalog) Reachable(ctx context.Context, kind RootKind) error {
	found, err := c.readStoreMarker(ctx, kind)
	if outcome.ClassOf(err) == outcome.Denied {
		return err
	}
	if err != nil || !bytes.Equal(found, storeMarker(c.Store)) {
		return outcome.Wrap(outcome.Unavailable, err, "the %s storage does not show this store's marker", kind)
	}
	return nil
}

// Exists reports whether some metadata holds a store.
func Exists(ctx context.Context, meta provider.Meta) (bool, error) {
	set, err := guard.Providers(provider.Set{Meta: meta})
	if err != nil {
		return false, err
	}
	store := storeRecord{Stored: at(storeKey)}
	restore := restoring{Stored: at(restoringKey)}
	err = (&Catalog{Set: set, witness: &witness{}}).get(ctx, &store, &restore)
	if err == nil && restore.Exists() {
		err = outcome.New(outcome.WrongStore, "a restore or salvage to this place has not finished: run it again")
	}
	return store.Exists(), err
}
