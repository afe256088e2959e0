package bucketlog

import (
	"bytes"
	"cmp"
	"context"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// A ledger is records in the replica. Each of its frames lies in the log object that
// carried it, which is kept for as long as the ledger is. Positions have no gaps.
type ledgers struct{ p *Provider }

func (l ledgers) Info() provider.Info { return l.p.info() }

func ledgerKey(id provider.LedgerID) string { return keyOf(ledgerKind, uint64(id)) }

// framesOf returns what the keys of a ledger's frames begin with.
func framesOf(id provider.LedgerID) string { return keyOf(frameKind, uint64(id)) }

func errNoLedger(id provider.LedgerID) error {
	return outcome.New(outcome.NotFound, "ledger %x", uint64(id))
}

func (l ledgers) Marker(ctx context.Context) ([]byte, error) {
	r, err := l.p.current(ctx)
	if err != nil {
		return nil, err
	}
	if marker := r.get(markerKind); marker != nil {
		return marker, nil
	}
	return nil, outcome.New(outcome.NotFound, "the ledgers have no marker")
}

func (l ledgers) SetMarker(ctx context.Context, marker []byte) error {
	if len(marker) == 0 || len(marker) > provider.MaxValueBytes {
		return outcome.New(outcome.Invalid, "a marker cannot have %d bytes", len(marker))
	}
	return l.p.submit(ctx, &commit{draft: func(d *draft) error {
		if old := d.get(markerKind); old != nil && !bytes.Equal(old, marker) {
			return outcome.New(outcome.Exists, "the ledgers have another marker")
		}
		d.add(change{key: markerKind, value: bytes.Clone(marker)})
		return nil
	}})
}

func (l ledgers) Create(ctx context.Context, id provider.LedgerID, size int64) (provider.LedgerWriter, error) {
	err := l.p.submit(ctx, &commit{draft: func(d *draft) error {
		if d.get(ledgerKey(id)) != nil {
			return outcome.New(outcome.Exists, "ledger %x", uint64(id))
		}
		d.add(change{key: ledgerKey(id), value: numbers(uint64(time.Now().UnixNano()))})
		return nil
	}})
	if err != nil {
		return nil, err
	}
	return &ledgerWriter{p: l.p, id: id, size: size}, nil
}

// Read first tries the replica as it is, because a frame never moves.
func (l ledgers) Read(ctx context.Context, id provider.LedgerID, pos int64, p []byte) error {
	r := l.p.replica.Load()
	frames, whole := r.framesFor(id, pos, len(p))
	if !whole {
		var err error
		r, err = l.p.current(ctx)
		if err != nil {
			return err
		}
		frames, whole = r.framesFor(id, pos, len(p))
	}
	switch {
	case !whole && r.get(ledgerKey(id)) == nil:
		return errNoLedger(id)
	case !whole:
		return outcome.New(outcome.OutOfRange, "%d bytes at %d of ledger %x", len(p), pos, uint64(id))
	}
	err := l.p.bucket.readFrames(ctx, r.log, frames, pos, p)
	if isAbsent(err) { // that is taken for lost data
		return cmp.Or(l.p.bucket.vouch(ctx, r.log), err)
	}
	return err
}

// framesFor returns the frames that hold some bytes of a ledger, and whether they hold them all.
func (r *replica) framesFor(id provider.LedgerID, pos int64, size int) (frames []frame, whole bool) {
	next, end := pos, pos+int64(size)
	for key, value := range r.between(keyOf(frameKind, uint64(id), uint64(pos)+1), framesOf(id)+afterNumbers) {
		f := frameAt(key, value)
		if f.pos > next || next >= end {
			break
		}
		frames, next = append(frames, f), f.pos+f.size
	}
	return frames, pos >= 0 && next >= end
}

// readFrames fills p with the bytes of a ledger from pos on.
func (b *bucket) readFrames(ctx context.Context, log logID, frames []frame, pos int64, p []byte) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fanOut / 2)
	for _, f := range frames {
		start, end := max(f.pos, pos), min(f.pos+f.size, pos+int64(len(p)))
		group.Go(func() error {
			key := log.key(objectsFolder, f.seq)
			return b.confirmed(ctx, key, b.Read(ctx, key, f.offset+start-f.pos, p[start-pos:end-pos]))
		})
	}
	return group.Wait()
}

// describe takes a ledger's record. Its time is that of its creation.
func (r *replica) describe(id provider.LedgerID, record []byte) provider.Ledger {
	ledger := provider.Ledger{ID: id, Modified: time.Unix(0, int64(nth(record, 0)))}
	r.tree.Descend(framesOf(id)+afterNumbers, func(key string, value []byte) bool {
		if strings.HasPrefix(key, framesOf(id)) {
			last := frameAt(key, value)
			ledger.Size = last.pos + last.size
		}
		return false
	})
	return ledger
}

func (l ledgers) Stat(ctx context.Context, id provider.LedgerID) (provider.Ledger, error) {
	r, err := l.p.current(ctx)
	if err != nil {
		return provider.Ledger{}, err
	}
	record := r.get(ledgerKey(id))
	if record == nil {
		return provider.Ledger{}, errNoLedger(id)
	}
	return r.describe(id, record), nil
}

// Delete leaves the frames' objects to the next trim.
func (l ledgers) Delete(ctx context.Context, id provider.LedgerID) error {
	return l.p.submit(ctx, &commit{deletes: &id, draft: func(d *draft) error {
		d.add(change{key: ledgerKey(id)})
		d.add(change{key: framesOf(id), end: framesOf(id) + afterNumbers})
		return nil
	}})
}

func (l ledgers) List(ctx context.Context, after provider.LedgerID, limit int) (page []provider.Ledger, err error) {
	r, err := l.p.current(ctx)
	if err != nil {
		return nil, err
	}
	for key, record := range r.between(ledgerKey(after)+"\x00", ledgerKind+afterNumbers) {
		if len(page) >= limit {
			break
		}
		page = append(page, r.describe(provider.LedgerID(nth(key[1:], 0)), record))
	}
	return page, nil
}

type ledgerWriter struct {
	p          *Provider
	id         provider.LedgerID
	next, size int64
	// sealed is not stored, because a ledger has no other writer.
	sealed bool
}

func (w *ledgerWriter) Next() int64 { return w.next }
func (w *ledgerWriter) Room() int64 { return w.size - w.next }

func (w *ledgerWriter) Append(ctx context.Context, frame []byte) error {
	_, err := w.AppendCommit(ctx, frame, nil)
	return err
}

func (w *ledgerWriter) AppendCommit(ctx context.Context, frame []byte, txns []provider.Txn) ([]error, error) {
	if w.sealed {
		return nil, outcome.New(outcome.Unavailable, "ledger %x is sealed", uint64(w.id))
	}
	if err := checkBatch(txns); err != nil {
		return nil, err
	}
	var results []error
	err := w.p.submit(ctx, &commit{hasFrame: true, draft: func(d *draft) error {
		switch {
		case d.get(ledgerKey(w.id)) == nil:
			return outcome.New(outcome.Unavailable, "ledger %x has been deleted", uint64(w.id))
		case d.bytes >= d.limit:
			return errFull(d.bytes, d.limit)
		}
		d.frame, d.Ledger, d.FramePos = frame, uint64(w.id), uint64(w.next)
		results = d.transact(txns, true) // the frame has been let in, and would be wasted
		return nil
	}})
	if err != nil {
		w.sealed = true
		return nil, err
	}
	w.next += int64(len(frame))
	return results, nil
}

func (w *ledgerWriter) Seal(context.Context) error {
	w.sealed = true
	return nil
}
