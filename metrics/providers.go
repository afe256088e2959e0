package metrics

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Wrap returns providers whose calls are measured, traced, and remembered for Diagnose.
// A call that panics fails as class Panicked, and if it is a write it may have committed.
func (r *Recorder) Wrap(set provider.Set) provider.Set {
	if r == nil {
		return set
	}
	guarded, err := guard.Providers(set)
	if err != nil { // a provider cannot even say what it is, and every engine will refuse it for that
		r.Note(diagnosis.Finding{Bottleneck: diagnosis.HostPanic}, err)
		return set
	}
	set = guarded
	if set.Meta != nil {
		set.Meta = meta{set.Meta, meter{r, set.Meta.Info().Name}}
		r.countBucketRequests(set.Meta.Info().Requests)
	}
	if set.Objects != nil {
		set.Objects = objects{set.Objects, meter{r, set.Objects.Info().Name}}
	}
	if set.Ledgers != nil {
		set.Ledgers = ledgers{set.Ledgers, meter{r, set.Ledgers.Info().Name}}
	}
	return set
}

// countBucketRequests brings a counter up to a provider's own totals, at each collection.
func (r *Recorder) countBucketRequests(totals func() map[provider.Op]int64) {
	if totals == nil {
		return
	}
	var mu sync.Mutex
	counted := map[provider.Op]int64{}
	r.Observe(func(*Gauges) {
		mu.Lock()
		defer mu.Unlock()
		for op, total := range totals() {
			r.Add(BucketRequests, total-counted[op], Labels{Kind: op})
			counted[op] = total
		}
	})
}

type meter struct {
	r        *Recorder
	provider string
}

// request is a call that is under way.
type request struct {
	meter
	ctx   context.Context
	op    provider.Op
	bytes int64
	start time.Time
	span  Span
}

// begin starts a call that is known to move some bytes.
func (m meter) begin(ctx context.Context, op provider.Op, bytes int64) request {
	q := request{meter: m, ctx: ctx, op: op, bytes: bytes, start: time.Now()}
	if m.r.traced(ctx) { // polls and renewals start no traces
		q.ctx, q.span = m.r.Span(ctx, "headwater."+op.String(), "")
	}
	m.r.recent.methods[op].begin(m.provider, bytes, q.start)
	return q
}

// end finishes a call that moved some bytes, and returns err.
func (q *request) end(moved int64, err error) error {
	took, class := time.Since(q.start), outcome.ClassOf(err)
	if class == outcome.Unavailable && q.ctx.Err() != nil { // however the provider put it
		class = outcome.ClassOf(q.ctx.Err())
	}
	c, gaveUp := call{q.start.Add(took), took, q.bytes, failure(class)}, q.ctx.Err() != nil && (class == outcome.Canceled || class == outcome.Timeout)
	if _, limit := q.r.slow(q.op); gaveUp && took < limit { // the caller gave it no fair chance
		c.failure = 0
	}
	q.r.recent.methods[q.op].end(c, err, !gaveUp)
	if class == outcome.Panicked {
		q.r.Note(diagnosis.Finding{Bottleneck: diagnosis.HostPanic, Provider: q.provider, Operation: q.op.String()}, err)
	}
	labels := Labels{Kind: q.op, Provider: q.provider}
	q.r.Record(ProviderDuration, took.Seconds(), labels)
	q.r.Add(ProviderIO, moved, labels)
	labels.Class = class
	q.r.Add(ProviderRequests, 1, labels)
	q.span.End(err)
	return err
}

// endRead is end for a read, which moves its bytes only if it succeeds.
func (q *request) endRead(err error) error {
	if err != nil {
		return q.end(0, err)
	}
	return q.end(q.bytes, nil)
}

// gravest returns the first result that is a failure, or else the first that is a refusal.
func gravest(results []error) (worst error) {
	for _, err := range results {
		if err != nil && failure(outcome.ClassOf(err)) != 0 {
			return err
		} else if worst == nil {
			worst = err
		}
	}
	return worst
}

func size(kvs []provider.KV) (n int64) {
	for i := range kvs {
		n += int64(len(kvs[i].Key) + len(kvs[i].Value))
	}
	return n
}

func sizeOfTxns(txns []provider.Txn) (n int64) {
	for i := range txns {
		n += size(txns[i].If) + size(txns[i].Then)
	}
	return n
}

type meta struct {
	provider.Meta
	meter
}

func (m meta) Get(ctx context.Context, keys ...string) ([][]byte, error) {
	q := m.begin(ctx, provider.MetaGet, 0)
	values, err := m.Meta.Get(q.ctx, keys...)
	var n int
	for _, value := range values {
		n += len(value)
	}
	return values, q.end(int64(n), err)
}

func (m meta) Scan(ctx context.Context, start, end string, limit int) ([]provider.KV, error) {
	q := m.begin(ctx, provider.MetaScan, 0)
	page, err := m.Meta.Scan(q.ctx, start, end, limit)
	return page, q.end(size(page), err)
}

func (m meta) Commit(ctx context.Context, txns []provider.Txn) []error {
	q := m.begin(ctx, provider.MetaCommit, sizeOfTxns(txns))
	results := m.Meta.Commit(q.ctx, txns)
	_ = q.end(q.bytes, gravest(results))
	return results
}

func (m meta) Sweep(ctx context.Context, start, end string) error {
	q := m.begin(ctx, provider.MetaSweep, 0)
	return q.end(0, m.Meta.Sweep(q.ctx, start, end))
}

type objects struct {
	provider.Objects
	meter
}

func (o objects) Put(ctx context.Context, key string, body *io.SectionReader) error {
	q := o.begin(ctx, provider.ObjectPut, body.Size())
	return q.end(q.bytes, o.Objects.Put(q.ctx, key, body))
}

func (o objects) Read(ctx context.Context, key string, off int64, p []byte) error {
	q := o.begin(ctx, provider.ObjectRead, int64(len(p)))
	return q.endRead(o.Objects.Read(q.ctx, key, off, p))
}

func (o objects) Stat(ctx context.Context, key string) (provider.Object, error) {
	q := o.begin(ctx, provider.ObjectStat, 0)
	object, err := o.Objects.Stat(q.ctx, key)
	return object, q.end(0, err)
}

func (o objects) Delete(ctx context.Context, key string) error {
	q := o.begin(ctx, provider.ObjectDelete, 0)
	return q.end(0, o.Objects.Delete(q.ctx, key))
}

func (o objects) List(ctx context.Context, prefix, token string, limit int) ([]provider.Object, string, error) {
	q := o.begin(ctx, provider.ObjectList, 0)
	page, next, err := o.Objects.List(q.ctx, prefix, token, limit)
	return page, next, q.end(0, err)
}

type ledgers struct {
	provider.Ledgers
	meter
}

func (l ledgers) Marker(ctx context.Context) ([]byte, error) {
	q := l.begin(ctx, provider.LedgerMarker, 0)
	marker, err := l.Ledgers.Marker(q.ctx)
	return marker, q.end(int64(len(marker)), err)
}

func (l ledgers) SetMarker(ctx context.Context, marker []byte) error {
	q := l.begin(ctx, provider.LedgerSetMarker, int64(len(marker)))
	return q.end(q.bytes, l.Ledgers.SetMarker(q.ctx, marker))
}

func (l ledgers) Create(ctx context.Context, id provider.LedgerID, size int64) (provider.LedgerWriter, error) {
	q := l.begin(ctx, provider.LedgerCreate, size)
	w, err := l.Ledgers.Create(q.ctx, id, size)
	if q.end(0, err) != nil {
		return nil, err
	}
	return ledgerWriter{w, l.meter}, nil
}

func (l ledgers) Read(ctx context.Context, id provider.LedgerID, pos int64, p []byte) error {
	q := l.begin(ctx, provider.LedgerRead, int64(len(p)))
	return q.endRead(l.Ledgers.Read(q.ctx, id, pos, p))
}

func (l ledgers) Stat(ctx context.Context, id provider.LedgerID) (provider.Ledger, error) {
	q := l.begin(ctx, provider.LedgerStat, 0)
	ledger, err := l.Ledgers.Stat(q.ctx, id)
	return ledger, q.end(0, err)
}

func (l ledgers) Delete(ctx context.Context, id provider.LedgerID) error {
	q := l.begin(ctx, provider.LedgerDelete, 0)
	return q.end(0, l.Ledgers.Delete(q.ctx, id))
}

func (l ledgers) List(ctx context.Context, after provider.LedgerID, limit int) ([]provider.Ledger, error) {
	q := l.begin(ctx, provider.LedgerList, 0)
	page, err := l.Ledgers.List(q.ctx, after, limit)
	return page, q.end(0, err)
}

type ledgerWriter struct {
	provider.LedgerWriter
	meter
}

func (w ledgerWriter) Append(ctx context.Context, frame []byte) error {
	q := w.begin(ctx, provider.LedgerAppend, int64(len(frame)))
	return q.end(q.bytes, w.LedgerWriter.Append(q.ctx, frame))
}

func (w ledgerWriter) AppendCommit(ctx context.Context, frame []byte, txns []provider.Txn) ([]error, error) {
	q := w.begin(ctx, provider.LedgerAppend, int64(len(frame))+sizeOfTxns(txns))
	results, err := w.LedgerWriter.AppendCommit(q.ctx, frame, txns)
	if err != nil {
		return results, q.end(q.bytes, err)
	}
	_ = q.end(q.bytes, gravest(results))
	return results, nil
}

func (w ledgerWriter) Seal(ctx context.Context) error {
	q := w.begin(ctx, provider.LedgerSeal, 0)
	return q.end(0, w.LedgerWriter.Seal(q.ctx))
}
