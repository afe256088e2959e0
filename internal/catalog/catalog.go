package catalog

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"iter"
	"sync"
	"time"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Catalog is one store, seen through its providers. It is safe for concurrent use.
type Catalog struct {
	provider.Set
	// Store is the store's ID.
	Store  uint64
	Opener format.Opener
	// Now is the wall clock as records hold it: Unix nanoseconds. It may jump, and differ between processes.
	Now func() int64
	// MakesRoom says that the catalog's user gives space back, so that its commits may spend a full provider's reserve.
	MakesRoom bool

	witness        *witness
	futureRenewals futureRenewals
	renewals       [Ledger + 1]renewal
	windows        sync.Pool // for Walk
}

// IsAlone reports whether the metadata is one process's, and counts its writes.
func (c *Catalog) IsAlone() bool {
	info := c.Meta.Info()
	return info.Sequence != nil && !info.Shared
}

// Stored is embedded in each record that is read from the catalog.
type Stored struct {
	// KV is the record as it was read or last encoded: the condition that it is
	// unchanged. The value is nil if the record is absent.
	KV provider.KV
	// Err says why the record could not be decoded, and its fields then mean nothing.
	// Or it is class RolledBack: the record is sound, but has been seen to go back.
	Err error
}

// Exists reports whether the record was found.
func (s *Stored) Exists() bool { return s.KV.Value != nil }

// Delete returns the write that removes the record.
func (s *Stored) Delete() provider.KV { return provider.KV{Key: s.KV.Key} }

// newer returns Err if a later version wrote the record. Unlike a damaged one, it must be neither replaced nor passed over.
func (s *Stored) newer() error {
	if outcome.ClassOf(s.Err) == outcome.NewerFormat {
		return s.Err
	}
	return nil
}

func (s *Stored) stored() *Stored { return s }

type record interface {
	format.Record
	stored() *Stored
}

// recordOf is a pointer to the record type T.
type recordOf[T any] interface {
	*T
	record
}

// decode fills r from kv, leaving it empty if the record is absent, and returns its Err.
func decode(kv provider.KV, r record) error {
	s := r.stored()
	*s = Stored{KV: kv}
	if kv.Value != nil {
		if err := format.Decode(kv.Value, r); err != nil {
			s.Err = outcome.Wrap(outcome.ClassOf(err), err, "catalog key %q", kv.Key)
		}
	}
	return s.Err
}

// put encodes r under its key, and returns the write.
func put(r record) provider.KV {
	s := r.stored()
	s.KV.Value = format.Encode(r)
	return s.KV
}

// at returns the Stored of a record that has not been read, and so counts as absent.
func at(key string) Stored { return Stored{KV: provider.KV{Key: key}} }

// NewID returns a random number from 1 to 1<<62 - 1.
func NewID() uint64 {
	for {
		var b [8]byte
		_, _ = rand.Read(b[:]) // never fails
		if id := binary.LittleEndian.Uint64(b[:]) >> 2; id != 0 {
			return id
		}
	}
}

// notWritten states the outcome of a read's error.
func notWritten(err error) error {
	if err == nil {
		return nil
	}
	return outcome.Restate(err, outcome.KnownNotCommitted)
}

// fetch reads records, whose keys are set, as they were at one moment. One that
// cannot be decoded, or has gone back in time, only has its Err set.
func (c *Catalog) fetch(ctx context.Context, records []record) error {
	began := c.witness.clock.Load()
	if err := c.load(ctx, records); err != nil {
		return err
	}
	if err := c.notice(ctx, began, records); err != nil {
		return err
	}
	for _, r := range records {
		if s := r.stored(); s.Err == nil {
			s.Err = c.lost(ctx, s.KV.Key)
		}
	}
	return nil
}

// load is fetch without the witness.
func (c *Catalog) load(ctx context.Context, records []record) error {
	keys := make([]string, len(records))
	for i, r := range records {
		keys[i] = r.stored().KV.Key
	}
	values, err := c.values(ctx, keys)
	if err != nil {
		return err
	}
	for i, r := range records {
		_ = decode(provider.KV{Key: keys[i], Value: values[i]}, r)
	}
	return nil
}

func (c *Catalog) values(ctx context.Context, keys []string) ([][]byte, error) {
	values, err := c.Meta.Get(ctx, keys...)
	if err == nil && len(values) != len(keys) {
		return nil, outcome.New(outcome.Unavailable, "the metadata gave %d values for %d keys", len(values), len(keys))
	}
	return values, notWritten(err)
}

// Changed returns the first of some conditions that does not hold now, or -1.
func (c *Catalog) Changed(ctx context.Context, conditions []provider.KV) (int, error) {
	keys := make([]string, len(conditions))
	for i := range conditions {
		keys[i] = conditions[i].Key
	}
	values, err := c.values(ctx, keys)
	for i := 0; err == nil && i < len(values); i++ {
		if !bytes.Equal(values[i], conditions[i].Value) {
			return i, nil
		}
	}
	return -1, err
}

// fetchSure is fetch for a caller that acts on absence, which counts only if the
// store's own record is seen in the same read.
func (c *Catalog) fetchSure(ctx context.Context, records []record) error {
	store := storeRecord{Stored: at(storeKey)}
	if err := c.fetch(ctx, append(records, &store)); err != nil {
		return err
	}
	return c.shows(&store)
}

// shows returns nil if a record that was just read is this store's.
func (c *Catalog) shows(store *storeRecord) error {
	if err := store.newer(); err != nil {
		return err
	}
	if store.ID != c.Store {
		return outcome.Wrap(outcome.Unavailable, store.Err, "the metadata does not show this store's record")
	}
	return nil
}

// get and getSure are for a caller that needs every record.
func (c *Catalog) get(ctx context.Context, records ...record) error {
	return orDamage(c.fetch(ctx, records), records)
}

func (c *Catalog) getSure(ctx context.Context, records ...record) error {
	return orDamage(c.fetchSure(ctx, records), records)
}

// orDamage returns err, or else the first Err among some records.
func orDamage(err error, records []record) error {
	for i := 0; i < len(records) && err == nil; i++ {
		err = records[i].stored().Err
	}
	return err
}

// page returns up to limit records of s.
func page[T any, P recordOf[T]](ctx context.Context, c *Catalog, s span, limit int) ([]T, error) {
	kvs, err := c.Meta.Scan(ctx, s.start, s.end, limit)
	if err != nil {
		return nil, notWritten(err)
	}
	records := make([]T, len(kvs))
	for i, kv := range kvs {
		if err := decode(kv, P(&records[i])); err != nil {
			return records[:i], err
		}
	}
	return records, nil
}

// all yields the records of s, in pages that grow, for callers that often stop early.
// A record that cannot be decoded comes with its key and an error, and the caller may
// go on past it. Any other error comes with no key, and ends the sequence.
func all[T any, P recordOf[T]](ctx context.Context, c *Catalog, s span) iter.Seq2[T, error] {
	return allFrom[T, P](ctx, c, s, firstPage)
}

// The pages of a scan grow from firstPage records to fullPage.
const firstPage, fullPage = 16, 1024

// allFrom is all with a first page of some size.
func allFrom[T any, P recordOf[T]](ctx context.Context, c *Catalog, s span, first int) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for start, limit := s.start, first; ; limit = min(limit*4, fullPage) {
			kvs, err := c.Meta.Scan(ctx, start, s.end, limit)
			if err != nil {
				yield(*new(T), notWritten(err))
				return
			}
			for _, kv := range kvs {
				var r T
				err := decode(kv, P(&r))
				if !yield(r, err) {
					return
				}
			}
			if len(kvs) < limit {
				return
			}
			start = kvs[limit-1].Key + "\x00"
		}
	}
}

// Collect gathers a sequence up to its first error.
func Collect[T any](seq iter.Seq2[T, error]) (list []T, err error) {
	for item, err := range seq {
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	return list, nil
}

// Commit sends a batch and returns one result for each transaction.
func (c *Catalog) Commit(ctx context.Context, txns []provider.Txn) []error {
	if len(txns) == 0 {
		return nil
	}
	if c.MakesRoom {
		ctx = provider.WithReserve(ctx)
	}
	results := Results(len(txns), c.Meta.Commit(ctx, txns), nil)
	for i, err := range results {
		if err == nil {
			c.sawCommit(&txns[i])
		}
	}
	return results
}

// Results turns a provider's answer to n transactions into exactly n typed results.
func Results(n int, results []error, err error) []error {
	if err == nil && len(results) != n {
		err = outcome.Restate(outcome.New(outcome.Unavailable, "%d results for %d transactions", len(results), n), outcome.MayHaveCommitted)
	}
	if err != nil {
		results = provider.FailAll(n, err)
	}
	for i, err := range results {
		if err != nil {
			results[i] = outcome.Restate(err, outcome.Of(err))
		}
	}
	return results
}

// Apply sends one transaction.
func (c *Catalog) Apply(ctx context.Context, txn provider.Txn) error {
	return c.Commit(ctx, []provider.Txn{txn})[0]
}

func (c *Catalog) sweep(ctx context.Context, s span) error {
	if err := c.Meta.Sweep(ctx, s.start, s.end); err != nil {
		return outcome.Restate(err, outcome.Of(err))
	}
	return nil
}

// retry runs a read-then-write step until it succeeds, through lost races and a few
// provider failures. The step must notice when its work is already done.
func retry(ctx context.Context, step func(conflicts int) error) error {
	const maxConflicts, maxFailures = 100, 3
	var conflicts, failures int
	var unsure bool // some try may have committed, whatever the last one says
	for {
		err := step(conflicts)
		if err == nil {
			return nil
		}
		unsure = unsure || outcome.Of(err) == outcome.MayHaveCommitted
		class := outcome.ClassOf(err)
		if class == outcome.Conflict {
			conflicts++
		} else {
			failures++
		}
		again := class.Transient() && conflicts < maxConflicts && failures < maxFailures
		if again && wait.Sleep(ctx, min(wait.Backoff(conflicts+3*failures), 50*time.Millisecond)) {
			continue
		}
		if unsure {
			return outcome.Restate(err, outcome.MayHaveCommitted)
		}
		return err
	}
}
