package catalog

import (
	"cmp"
	"context"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Head says what is committed and who may write. Changing it is the only commit point.
type Head struct {
	Stored
	// Counter rises at each write, so that the record's bytes never repeat.
	Counter         uint64
	Sealed, Deleted bool
	Profile         stream.Profile
	// Epoch rises whenever attempts in flight must no longer commit. Term is the highest
	// that a host has given a writer, and fences those with a lower one.
	Epoch, Term uint64
	// Token is the random number of the writer that has the stream.
	Token uint64
	// End is the offset after the last committed entry.
	End stream.Offset
	// Total and Latest are the payload and the highest time of all entries.
	Total, Latest int64
	// State is the host's value that commits with an append.
	State []byte
}

func (*Head) Kind() byte { return kindHead }

func (h *Head) Fields(c *format.Codec) {
	format.Uint(c, &h.Counter)
	format.Bool(c, &h.Sealed)
	format.Bool(c, &h.Deleted)
	format.Uint(c, &h.Profile)
	format.Uint(c, &h.Epoch)
	format.Uint(c, &h.Term)
	format.Fixed(c, &h.Token)
	format.Uint(c, &h.End)
	format.Uint(c, &h.Total)
	format.Fixed(c, &h.Latest)
	format.Bytes(c, &h.State)
}

// ID returns the stream that h belongs to.
func (h *Head) ID() stream.ID { return stream.ID(number(h.KV.Key, 0)) }

// Gone reports whether the stream is deleted.
func (h *Head) Gone() bool { return h.Err == nil && (!h.Exists() || h.Deleted) }

// Save adds to txn that the stored head is as it was read, and replaces it by h.
func (h *Head) Save(txn *provider.Txn) {
	h.Counter++
	txn.If = append(txn.If, h.KV)
	txn.Then = append(txn.Then, put(h))
}

// Raise is Save that also ends the epoch, and records where the next begins.
func (h *Head) Raise(txn *provider.Txn, now int64) {
	h.Epoch++
	h.Save(txn)
	txn.Then = append(txn.Then, put(&Epoch{Stored: at(epochKey(h.ID(), h.Epoch)), Start: h.End, Began: now}))
}

// Epoch is the offset at which an epoch began, and so at which the one before ended.
type Epoch struct {
	Stored
	Start stream.Offset
	Began int64
}

func (*Epoch) Kind() byte { return kindEpoch }

func (e *Epoch) Fields(c *format.Codec) {
	format.Uint(c, &e.Start)
	format.Fixed(c, &e.Began)
}

// Yield asks a stream's writer to stand still. A busy writer always has a commit in
// flight, so without this nobody else could ever win a race for the head. Appends
// are conditional on its absence; it serves progress, and anyone may delete it.
type Yield struct {
	Stored
	Nonce uint64
}

func (*Yield) Kind() byte { return kindYield }

func (y *Yield) Fields(c *format.Codec) { format.Fixed(c, &y.Nonce) }

// Standing is all that it takes to settle the attempts of one epoch.
type Standing struct {
	Head     Head
	Next     Epoch // the epoch after
	Yield    Yield
	Rollback Rollback
}

// Standing reads a stream's head and the end of one of its epochs.
func (c *Catalog) Standing(ctx context.Context, id stream.ID, epoch uint64) (*Standing, error) {
	s := &Standing{
		Head{Stored: at(headKey(id))}, Epoch{Stored: at(epochKey(id, epoch+1))},
		Yield{Stored: at(yieldKey(id))}, Rollback{Stored: at(rollbackKey)},
	}
	needed := []record{&s.Head, &s.Next, &s.Yield}
	return s, orDamage(c.fetchSure(ctx, append(needed, &s.Rollback)), needed)
}

// Boundary returns the offset up to which the epoch's attempts have committed. It is
// final if the head's epoch is a later one, and unknown if the records are gone.
func (s *Standing) Boundary(epoch uint64) (end stream.Offset, known bool) {
	if s.Head.Exists() && s.Head.Epoch == epoch {
		return s.Head.End, true
	}
	return s.Next.Start, s.Next.Exists()
}

// Heads reads the heads of many streams. That of a deleted stream may not exist,
// and a damaged one has its Err set.
func (c *Catalog) Heads(ctx context.Context, ids []stream.ID) ([]Head, error) {
	const batch = 2000
	heads := make([]Head, len(ids))
	records := make([]record, 0, min(len(ids), batch)+1)
	for i, id := range ids {
		heads[i].Stored = at(headKey(id))
		records = append(records, &heads[i])
		if len(records) == batch || i == len(ids)-1 {
			if err := c.fetchSure(ctx, records); err != nil {
				return nil, err
			}
			records = records[:0]
		}
	}
	return heads, nil
}

// UpdateHead runs change on fresh snapshots until the transaction that it builds
// applies, or it builds none. After losing a race it asks the writer to yield.
func (c *Catalog) UpdateHead(ctx context.Context, id stream.ID, change func(*Snapshot, *provider.Txn) error) (s *Snapshot, err error) {
	yield := Yield{Stored: at(yieldKey(id)), Nonce: NewID()}
	var layout provider.KV // as last read; the yield is conditional on it, so that it cannot outlive the stream
	var asked bool         // the yield record may be stored
	err = retry(ctx, func(conflicts int) error {
		if conflicts > 0 {
			asked = true
			// If this fails, so does the race below, and it is tried again.
			_ = c.Apply(ctx, provider.Txn{If: []provider.KV{layout}, Then: []provider.KV{put(&yield)}})
		}
		s, err = c.Snapshot(ctx, id)
		if err != nil {
			return err
		}
		layout = s.Layout.KV
		var txn provider.Txn
		if err := change(s, &txn); err != nil || len(txn.Then) == 0 {
			return err
		}
		txn.Then = append(txn.Then, yield.Delete())
		err := c.Apply(ctx, txn)
		if err == nil {
			asked = false
		}
		return err
	})
	if asked {
		_ = c.Apply(ctx, provider.Txn{Then: []provider.KV{yield.Delete()}}) // or else the writer will, after a wait
	}
	return s, err
}

// Acquire makes the holder of token the stream's writer, in a new epoch.
func (c *Catalog) Acquire(ctx context.Context, id stream.ID, term, token uint64) (*Snapshot, error) {
	// There is hardly ever a rollback, so the first try only makes its absence a condition.
	rollback := Rollback{Stored: at(rollbackKey)}
	first := true
	return c.UpdateHead(ctx, id, func(s *Snapshot, txn *provider.Txn) error {
		if !first {
			rollback = Rollback{Stored: at(rollbackKey)}
			if err := cmp.Or(c.fetch(ctx, []record{&rollback}), rollback.Refuses(id)); err != nil {
				return err
			}
		}
		first = false
		txn.If = append(txn.If, rollback.KV)
		switch h := &s.Head; {
		case h.Sealed:
			return s.Refuse(outcome.Sealed, "it takes no more appends")
		case term < h.Term:
			return s.Refuse(outcome.Fenced, "term %d is below the stream's term %d", term, h.Term)
		case h.Token != token:
			h.Term, h.Token = term, token
			h.Raise(txn, c.Now())
		}
		return nil
	})
}

// EndEpoch makes the outcome of an attempt final. It leaves the token, so that a healthy writer carries on.
func (c *Catalog) EndEpoch(ctx context.Context, a stream.Attempt) error {
	_, err := c.UpdateHead(ctx, a.Stream, func(s *Snapshot, txn *provider.Txn) error {
		if s.Head.Epoch == a.Epoch && s.Head.End < a.Range.End {
			s.Head.Raise(txn, c.Now())
		}
		return nil
	})
	return err
}

// OffsetConflict returns the error of a batch that expected another end than the stream has.
func OffsetConflict(end, expected stream.Offset) error {
	err := outcome.New(outcome.OffsetConflict, "it ends at %d, not at %d", end, expected)
	err.End = int64(end)
	return err
}
