package faults

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/headwater-log/headwater/provider"
)

type faultyMeta struct {
	provider.Meta
	f *Faulty
}

func (m faultyMeta) Get(ctx context.Context, keys ...string) ([][]byte, error) {
	call := Call{Op: provider.MetaGet}
	if len(keys) > 0 {
		call.Key = keys[0]
	}
	fault := m.f.begin(ctx, call)
	if err := fault.unanswered(); err != nil {
		return nil, err
	}
	values, err := m.Meta.Get(ctx, keys...)
	for i := range values {
		values[i] = fault.spoil(bytes.Clone(values[i]), readBit)
		if fault.Kind == Vanish {
			values[i] = nil
		}
	}
	return values, err
}

func (m faultyMeta) Scan(ctx context.Context, start, end string, limit int) ([]provider.KV, error) {
	fault := m.f.begin(ctx, Call{Op: provider.MetaScan, Key: start})
	if err := fault.unanswered(); err != nil || fault.Kind == Vanish {
		return nil, err
	}
	page, err := m.Meta.Scan(ctx, start, end, limit)
	for i := range page {
		page[i].Value = fault.spoil(bytes.Clone(page[i].Value), readBit)
	}
	return page, err
}

func (m faultyMeta) Commit(ctx context.Context, txns []provider.Txn) []error {
	call := Call{Op: provider.MetaCommit, Txns: txns}
	for _, txn := range txns {
		for _, write := range txn.Then {
			call.Bytes += int64(len(write.Key) + len(write.Value))
		}
	}
	fault := m.f.begin(ctx, call)
	if fault.Kind == 0 {
		return m.Meta.Commit(ctx, txns)
	}
	// A panic waits for the end of the batch, so that every transaction meets its own fate.
	panics := fault.Kind == Panic || fault.Kind == PanicAfter
	switch fault.Kind {
	case Panic:
		fault.Kind = LoseRequest
	case PanicAfter:
		fault.Kind = LoseReply
	}
	results := make([]error, len(txns))
	for i, txn := range cloneTxns(txns) {
		own := fault
		if fault.Only != nil && !fault.Only(txn) {
			own = Fault{}
		}
		results[i] = m.f.write(ctx, own, func(ctx context.Context) error {
			return m.Meta.Commit(ctx, []provider.Txn{txn})[0]
		})
	}
	if panics {
		panic(panicValue)
	}
	return results
}

func cloneTxns(txns []provider.Txn) []provider.Txn {
	clones := make([]provider.Txn, len(txns))
	for i, txn := range txns {
		clones[i] = provider.Txn{If: slices.Clone(txn.If), Then: slices.Clone(txn.Then)}
	}
	return clones
}

func (m faultyMeta) Sweep(ctx context.Context, start, end string) error {
	return m.f.write(ctx, m.f.begin(ctx, Call{Op: provider.MetaSweep, Key: start}), func(ctx context.Context) error {
		return m.Meta.Sweep(ctx, start, end)
	})
}

type faultyObjects struct {
	provider.Objects
	f *Faulty
}

func (o faultyObjects) Put(ctx context.Context, key string, body *io.SectionReader) error {
	fault := o.f.begin(ctx, Call{Op: provider.ObjectPut, Key: key, Bytes: body.Size()})
	if fault.Kind != 0 {
		data, err := io.ReadAll(io.NewSectionReader(body, 0, body.Size()))
		if err != nil {
			return err
		}
		body = provider.Body(fault.spoil(data, writeBit))
	}
	mayUseReserve := provider.MayUseReserve(ctx)
	return o.f.write(ctx, fault, func(ctx context.Context) error {
		if mayUseReserve { // a write that lands late has another context
			ctx = provider.WithReserve(ctx)
		}
		return o.Objects.Put(ctx, key, body)
	})
}

func (o faultyObjects) Read(ctx context.Context, key string, off int64, p []byte) error {
	fault := o.f.begin(ctx, Call{Op: provider.ObjectRead, Key: key, Bytes: int64(len(p))})
	if err := fault.unfound(); err != nil {
		return err
	}
	defer fault.spoil(p, readBit)
	return o.Objects.Read(ctx, key, off, p)
}

func (o faultyObjects) Stat(ctx context.Context, key string) (provider.Object, error) {
	if err := o.f.begin(ctx, Call{Op: provider.ObjectStat, Key: key}).unfound(); err != nil {
		return provider.Object{}, err
	}
	return o.Objects.Stat(ctx, key)
}

func (o faultyObjects) Delete(ctx context.Context, key string) error {
	fault := o.f.begin(ctx, Call{Op: provider.ObjectDelete, Key: key})
	if fault.Kind == Vanish {
		return nil
	}
	return o.f.write(ctx, fault, func(ctx context.Context) error { return o.Objects.Delete(ctx, key) })
}

func (o faultyObjects) List(ctx context.Context, prefix, token string, limit int) ([]provider.Object, string, error) {
	fault := o.f.begin(ctx, Call{Op: provider.ObjectList, Key: prefix})
	if err := fault.unanswered(); err != nil {
		return nil, "", err
	}
	page, next, err := o.Objects.List(ctx, prefix, token, limit)
	if fault.Kind == Vanish {
		page = nil
	}
	return page, next, err
}

type faultyLedgers struct {
	provider.Ledgers
	f *Faulty
}

func (l faultyLedgers) Marker(ctx context.Context) ([]byte, error) {
	if err := l.f.begin(ctx, Call{Op: provider.LedgerMarker}).unfound(); err != nil {
		return nil, err
	}
	return l.Ledgers.Marker(ctx)
}

func (l faultyLedgers) SetMarker(ctx context.Context, marker []byte) error {
	return l.f.write(ctx, l.f.begin(ctx, Call{Op: provider.LedgerSetMarker}), func(ctx context.Context) error {
		return l.Ledgers.SetMarker(ctx, marker)
	})
}

func (l faultyLedgers) Create(ctx context.Context, id provider.LedgerID, size int64) (provider.LedgerWriter, error) {
	w := &faultyWriter{id: id, f: l.f}
	if err := l.f.write(ctx, l.f.begin(ctx, Call{Op: provider.LedgerCreate, Ledger: id}), func(ctx context.Context) (err error) {
		w.LedgerWriter, err = l.Ledgers.Create(ctx, id, size)
		return err
	}); err != nil {
		return nil, err
	}
	return w, nil
}

func (l faultyLedgers) Read(ctx context.Context, id provider.LedgerID, pos int64, p []byte) error {
	fault := l.f.begin(ctx, Call{Op: provider.LedgerRead, Ledger: id, Bytes: int64(len(p))})
	if err := fault.unfound(); err != nil {
		return err
	}
	defer fault.spoil(p, readBit)
	return l.Ledgers.Read(ctx, id, pos, p)
}

func (l faultyLedgers) Stat(ctx context.Context, id provider.LedgerID) (provider.Ledger, error) {
	if err := l.f.begin(ctx, Call{Op: provider.LedgerStat, Ledger: id}).unfound(); err != nil {
		return provider.Ledger{}, err
	}
	return l.Ledgers.Stat(ctx, id)
}

func (l faultyLedgers) Delete(ctx context.Context, id provider.LedgerID) error {
	fault := l.f.begin(ctx, Call{Op: provider.LedgerDelete, Ledger: id})
	if fault.Kind == Vanish {
		return nil
	}
	return l.f.write(ctx, fault, func(ctx context.Context) error { return l.Ledgers.Delete(ctx, id) })
}

func (l faultyLedgers) List(ctx context.Context, after provider.LedgerID, limit int) ([]provider.Ledger, error) {
	fault := l.f.begin(ctx, Call{Op: provider.LedgerList})
	if err := fault.unanswered(); err != nil || fault.Kind == Vanish {
		return nil, err
	}
	return l.Ledgers.List(ctx, after, limit)
}

type faultyWriter struct {
	provider.LedgerWriter
	id provider.LedgerID
	f  *Faulty
	mu sync.Mutex // a late append must not overlap the owner's Seal
}

func (w *faultyWriter) send(ctx context.Context, fault Fault, do func(context.Context) error) error {
	return w.f.write(ctx, fault, func(ctx context.Context) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		return do(ctx)
	})
}

func (w *faultyWriter) Append(ctx context.Context, frame []byte) error {
	fault := w.f.begin(ctx, Call{Op: provider.LedgerAppend, Ledger: w.id, Bytes: int64(len(frame))})
	if fault.Kind != 0 {
		frame = fault.spoil(bytes.Clone(frame), writeBit)
	}
	return w.send(ctx, fault, func(ctx context.Context) error { return w.LedgerWriter.Append(ctx, frame) })
}

func (w *faultyWriter) AppendCommit(ctx context.Context, frame []byte, txns []provider.Txn) ([]error, error) {
	fault := w.f.begin(ctx, Call{Op: provider.LedgerAppend, Ledger: w.id, Txns: txns, Bytes: int64(len(frame))})
	if fault.Kind == 0 || fault.Kind == Vanish || fault.Kind == Corrupt {
		if fault.Kind == Corrupt {
			frame = fault.spoil(bytes.Clone(frame), writeBit)
		}
		return w.LedgerWriter.AppendCommit(ctx, frame, txns)
	}
	frame, txns = bytes.Clone(frame), cloneTxns(txns)
	return nil, w.send(ctx, fault, func(ctx context.Context) error {
		results, err := w.LedgerWriter.AppendCommit(ctx, frame, txns)
		return errors.Join(append(results, err)...)
	})
}

func (w *faultyWriter) Seal(ctx context.Context) error {
	return w.send(ctx, w.f.begin(ctx, Call{Op: provider.LedgerSeal, Ledger: w.id}), w.LedgerWriter.Seal)
}
