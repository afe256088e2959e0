package guard

import (
	"context"
	"io"
	"math"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// A read that panics has written nothing. A write may have got anywhere first.
const (
	inRead  = outcome.KnownNotCommitted
	inWrite = outcome.MayHaveCommitted
)

// Providers returns a set whose calls fail where those of set panic, or where its Objects stays silent.
func Providers(set provider.Set) (_ provider.Set, err error) {
	defer catch(&err, "a provider's Info", inRead)
	if _, done := set.Meta.(*meta); !done && set.Meta != nil {
		set.Meta = &meta{set.Meta, guarded(set.Meta.Info())}
	}
	if _, done := set.Objects.(*objects); !done && set.Objects != nil {
		set.Objects = &objects{set.Objects, guarded(set.Objects.Info())}
	}
	if _, done := set.Ledgers.(*ledgers); !done && set.Ledgers != nil {
		set.Ledgers = &ledgers{set.Ledgers, guarded(set.Ledgers.Info())}
	}
	return set, nil
}

func guarded(info provider.Info) provider.Info {
	if hints := info.Hints; hints != nil {
		info.Hints = func(ctx context.Context, prefix string, hint func(string)) error {
			return Call("a provider's Hints", func() error { return hints(ctx, prefix, hint) })
		}
	}
	if check := info.Check; check != nil {
		info.Check = func(ctx context.Context) (troubles []*outcome.Error) {
			if err := Do("a provider's Check", func() { troubles = check(ctx) }); err != nil {
				return []*outcome.Error{outcome.Restate(err, inRead)}
			}
			return troubles
		}
	}
	if snapshot := info.Snapshot; snapshot != nil {
		info.Snapshot = func(ctx context.Context, visit func(provider.KV) error) error {
			return Call("a provider's Snapshot", func() error { return snapshot(ctx, visit) })
		}
	}
	if sequence := info.Sequence; sequence != nil {
		info.Sequence = func() (n uint64) {
			_ = Do("a provider's Sequence", func() { n = sequence() }) // 0 is before every write
			return n
		}
	}
	if requests := info.Requests; requests != nil {
		info.Requests = func() (totals map[provider.Op]int64) {
			_ = Do("a provider's Requests", func() { totals = requests() }) // they are counted when it next answers
			return totals
		}
	}
	info.Probe = optional("a provider's Probe", info.Probe)
	info.Shrink = optional("a provider's Shrink", info.Shrink)
	info.Erase = optional("a provider's Erase", info.Erase)
	info.ObjectFile = naming("a provider's ObjectFile", info.ObjectFile)
	info.LedgerFile = naming("a provider's LedgerFile", info.LedgerFile)
	return info
}

// naming guards a function that a provider may have to name a file. After a panic the name is empty.
func naming[T any](what string, name func(T) string) func(T) string {
	if name == nil {
		return nil
	}
	return func(of T) (path string) {
		_ = Do(what, func() { path = name(of) }) // the report does without the path
		return path
	}
}

// optional guards an ability that a provider may lack. One that it lacks stays nil.
func optional(what string, call func(context.Context) error) func(context.Context) error {
	if call == nil {
		return nil
	}
	return func(ctx context.Context) error {
		return Call(what, func() error { return call(ctx) })
	}
}

type meta struct {
	inner provider.Meta
	info  provider.Info
}

func (m *meta) Info() provider.Info { return m.info }

func (m *meta) Get(ctx context.Context, keys ...string) (_ [][]byte, err error) {
	defer catch(&err, "Meta.Get", inRead)
	values, err := m.inner.Get(ctx, keys...)
	if err == nil && len(values) != len(keys) {
		return nil, outcome.New(outcome.Unavailable, "Meta.Get returned %d values for %d keys", len(values), len(keys))
	}
	return values, err
}

func (m *meta) Scan(ctx context.Context, start, end string, limit int) (_ []provider.KV, err error) {
	defer catch(&err, "Meta.Scan", inRead)
	return m.inner.Scan(ctx, start, end, limit)
}

func (m *meta) Commit(ctx context.Context, txns []provider.Txn) []error {
	results, err := m.commit(ctx, txns)
	if err != nil {
		return provider.FailAll(len(txns), err)
	}
	return results
}

func (m *meta) commit(ctx context.Context, txns []provider.Txn) (_ []error, err error) {
	defer catch(&err, "Meta.Commit", inWrite)
	return oneEach("Meta.Commit", m.inner.Commit(ctx, txns), txns)
}

// oneEach returns a batch's results if there is one for each transaction. Otherwise
// nothing is known of any, and an engine that indexed them would panic.
func oneEach(what string, results []error, txns []provider.Txn) ([]error, error) {
	if len(results) != len(txns) {
		err := outcome.New(outcome.Unavailable, "%s returned %d results for %d transactions", what, len(results), len(txns))
		return nil, outcome.Restate(err, inWrite)
	}
	for i, err := range results {
		if err != nil {
			results[i] = usable(err, what, inWrite)
		}
	}
	return results, nil
}

func (m *meta) Sweep(ctx context.Context, start, end string) (err error) {
	defer catch(&err, "Meta.Sweep", inWrite)
	return m.inner.Sweep(ctx, start, end)
}

type objects struct {
	inner provider.Objects
	info  provider.Info
}

func (o *objects) Info() provider.Info { return o.info }

// bound gives a deadline to a call that has none, so that a provider which has gone silent cannot hold a
// follower or a verification for good. It is a last resort, far longer than a provider's own timeouts should be.
// Reads from the page cache are spared the cost of a timer.
func (o *objects) bound(ctx context.Context, bytes int64) (context.Context, context.CancelFunc) {
	const patience, bytesPerSecond = 2 * time.Minute, 64 << 10
	if _, bounded := ctx.Deadline(); bounded || o.info.Cached {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, patience+time.Duration(bytes/bytesPerSecond)*time.Second)
}

func (o *objects) Put(ctx context.Context, key string, body *io.SectionReader) (err error) {
	defer catch(&err, "Objects.Put", inWrite)
	ctx, cancel := o.bound(ctx, body.Size())
	defer cancel()
	return o.inner.Put(ctx, key, body)
}

func (o *objects) Read(ctx context.Context, key string, off int64, p []byte) (err error) {
	defer catch(&err, "Objects.Read", inRead)
	ctx, cancel := o.bound(ctx, int64(len(p)))
	defer cancel()
	return o.inner.Read(ctx, key, off, p)
}

func (o *objects) Stat(ctx context.Context, key string) (_ provider.Object, err error) {
	defer catch(&err, "Objects.Stat", inRead)
	ctx, cancel := o.bound(ctx, 0)
	defer cancel()
	return o.inner.Stat(ctx, key)
}

func (o *objects) Delete(ctx context.Context, key string) (err error) {
	defer catch(&err, "Objects.Delete", inWrite)
	ctx, cancel := o.bound(ctx, 0)
	defer cancel()
	return o.inner.Delete(ctx, key)
}

func (o *objects) List(ctx context.Context, prefix, token string, limit int) (_ []provider.Object, _ string, err error) {
	defer catch(&err, "Objects.List", inRead)
	ctx, cancel := o.bound(ctx, 0)
	defer cancel()
	return o.inner.List(ctx, prefix, token, limit)
}

type ledgers struct {
	inner provider.Ledgers
	info  provider.Info
}

func (l *ledgers) Info() provider.Info { return l.info }

func (l *ledgers) Marker(ctx context.Context) (_ []byte, err error) {
	defer catch(&err, "Ledgers.Marker", inRead)
	return l.inner.Marker(ctx)
}

func (l *ledgers) SetMarker(ctx context.Context, marker []byte) (err error) {
	defer catch(&err, "Ledgers.SetMarker", inWrite)
	return l.inner.SetMarker(ctx, marker)
}

func (l *ledgers) Create(ctx context.Context, id provider.LedgerID, size int64) (_ provider.LedgerWriter, err error) {
	defer catch(&err, "Ledgers.Create", inWrite)
	w, err := l.inner.Create(ctx, id, size)
	if err != nil {
		return nil, err
	}
	return &ledgerWriter{inner: w}, nil
}

func (l *ledgers) Read(ctx context.Context, id provider.LedgerID, pos int64, p []byte) (err error) {
	defer catch(&err, "Ledgers.Read", inRead)
	return l.inner.Read(ctx, id, pos, p)
}

func (l *ledgers) Stat(ctx context.Context, id provider.LedgerID) (_ provider.Ledger, err error) {
	defer catch(&err, "Ledgers.Stat", inRead)
	return l.inner.Stat(ctx, id)
}

func (l *ledgers) Delete(ctx context.Context, id provider.LedgerID) (err error) {
	defer catch(&err, "Ledgers.Delete", inWrite)
	return l.inner.Delete(ctx, id)
}

func (l *ledgers) List(ctx context.Context, after provider.LedgerID, limit int) (_ []provider.Ledger, err error) {
	defer catch(&err, "Ledgers.List", inRead)
	return l.inner.List(ctx, after, limit)
}

type ledgerWriter struct {
	inner provider.LedgerWriter
	// broken is a panic of Next or Room, which have no error to return. Appends then fail
	// with it: a frame whose position is not known could never be read.
	broken error
}

func (w *ledgerWriter) Next() int64 {
	defer catch(&w.broken, "LedgerWriter.Next", inRead)
	return w.inner.Next()
}

// Room claims to have some after a panic, so that an append follows, and reports it.
// With none, the engine would go from ledger to ledger and never learn why.
func (w *ledgerWriter) Room() (room int64) {
	defer catch(&w.broken, "LedgerWriter.Room", inRead)
	room = math.MaxInt32 //nolint:wastedassign // it is the result after a panic
	return w.inner.Room()
}

func (w *ledgerWriter) Append(ctx context.Context, frame []byte) (err error) {
	if w.broken != nil {
		return w.broken
	}
	defer catch(&err, "LedgerWriter.Append", inWrite)
	return w.inner.Append(ctx, frame)
}

func (w *ledgerWriter) AppendCommit(ctx context.Context, frame []byte, txns []provider.Txn) (_ []error, err error) {
	if w.broken != nil {
		return nil, w.broken
	}
	defer catch(&err, "LedgerWriter.AppendCommit", inWrite)
	results, err := w.inner.AppendCommit(ctx, frame, txns)
	if err != nil {
		return results, err
	}
	return oneEach("LedgerWriter.AppendCommit", results, txns)
}

func (w *ledgerWriter) Seal(ctx context.Context) (err error) {
	defer catch(&err, "LedgerWriter.Seal", inWrite)
	return w.inner.Seal(ctx)
}
