package catalog

import (
	"bytes"
	"cmp"
	"context"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Layout says what of a stream is readable, and from where. It is kept off the head
// so that background work never conflicts with appends. Every background write for
// the stream is conditional on it, and every change to a generation changes it.
type Layout struct {
	Stored
	Counter    uint64
	Name       string
	Deleted    bool
	Retention  stream.Retention
	Compaction stream.Compaction

	// Trim and CompactedTrim are the first offsets of the two views. CompactedTrim <= Trim,
	// and is lower only where a compacted generation holds the difference.
	Trim, CompactedTrim stream.Offset
	// TrimPending says that GC has yet to retire what the last trim freed.
	TrimPending bool
	// Holds counts the holds, so that a scan which misses one is found out.
	Holds uint64
	// Swept <= Checkpoint <= Materialized <= the head's end, all at commit boundaries,
	// except that a repair can leave the first two inside a commit.
	// Below Materialized everything is in a generation or trimmed, below Checkpoint
	// commits are dead, and below Swept their records are gone.
	Swept, Checkpoint, Materialized stream.Offset
	// MaterializedTotal is the stream's payload up to Materialized.
	MaterializedTotal int64
	// Generations counts the generation numbers given out.
	Generations uint64
	// Tidy is the offset below which committed generations are healthy and final.
	Tidy stream.Offset
	// Due is when the generations next need attention, or 0. In a deleted stream it is the time of deletion.
	Due int64

	// Coverage is the end of the newest compacted generation, CoveredTotal about the
	// stream's payload up to there, and Kept the payload that compaction left.
	Coverage           stream.Offset
	CoveredTotal, Kept int64
	CompactedAt        int64
	Ceiling            stream.Offset
	// Tombstones below Horizon have been in the compacted view since HorizonSince.
	// HorizonSince is 0 if the view holds none.
	Horizon      stream.Offset
	HorizonSince int64
}

func (*Layout) Kind() byte { return kindLayout }

func (l *Layout) Fields(c *format.Codec) {
	format.Uint(c, &l.Counter)
	format.Bytes(c, &l.Name)
	format.Bool(c, &l.Deleted)
	format.Bool(c, &l.TrimPending)
	format.Uint(c, &l.Retention.Age)
	format.Uint(c, &l.Retention.Bytes)
	format.Bool(c, &l.Compaction.Enabled)
	format.Uint(c, &l.Compaction.TombstoneAge)
	format.Bool(c, &l.Compaction.UseCeiling)
	format.Bytes(c, &l.Compaction.Codec)
	for _, o := range [...]*stream.Offset{
		&l.Trim, &l.CompactedTrim, &l.Swept, &l.Checkpoint, &l.Materialized, &l.Tidy, &l.Coverage, &l.Ceiling, &l.Horizon,
	} {
		format.Uint(c, o)
	}
	for _, n := range [...]*int64{&l.MaterializedTotal, &l.CoveredTotal, &l.Kept, &l.Due, &l.CompactedAt, &l.HorizonSince} {
		format.Uint(c, n)
	}
	format.Uint(c, &l.Generations)
	format.Uint(c, &l.Holds)
}

// ID returns the stream that l belongs to.
func (l *Layout) ID() stream.ID { return stream.ID(number(l.KV.Key, 0)) }

// Gone reports whether the stream is deleted.
func (l *Layout) Gone() bool { return l.Err == nil && (!l.Exists() || l.Deleted) }

// Save adds to txn that the stored layout is as it was read, and replaces it by l.
func (l *Layout) Save(txn *provider.Txn) {
	l.Counter++
	txn.If = append(txn.If, l.KV)
	txn.Then = append(txn.Then, put(l))
}

// TrimOf returns the first offset of a view.
func (l *Layout) TrimOf(view stream.View) stream.Offset {
	if view == stream.Compacted {
		return l.CompactedTrim
	}
	return l.Trim
}

// DueBy brings Due forward to t.
func (l *Layout) DueBy(t int64) {
	if l.Due == 0 || t < l.Due {
		l.Due = t
	}
}

// Snapshot is a stream's head and layout at one moment.
type Snapshot struct {
	ID     stream.ID
	Head   Head
	Layout Layout
}

// Refuse returns an error that names the stream.
func (s *Snapshot) Refuse(class outcome.Class, format string, args ...any) *outcome.Error {
	err := outcome.New(class, format, args...)
	err.Stream = s.Layout.Name
	return err
}

// Snapshot reads a stream. A deleted one is class NotFound.
func (c *Catalog) Snapshot(ctx context.Context, id stream.ID) (*Snapshot, error) {
	s := &Snapshot{id, Head{Stored: at(headKey(id))}, Layout{Stored: at(layoutKey(id))}}
	return c.checked(ctx, s, c.get(ctx, &s.Head, &s.Layout))
}

// Resnapshot is Snapshot that returns old itself if the stream has not changed.
func (c *Catalog) Resnapshot(ctx context.Context, old *Snapshot) (*Snapshot, error) {
	head, layout := old.Head.KV, old.Layout.KV
	began := c.witness.clock.Load()
	values, err := c.values(ctx, []string{head.Key, layout.Key})
	if err != nil {
		return nil, err
	}
	s := old
	if !bytes.Equal(values[0], head.Value) || !bytes.Equal(values[1], layout.Value) {
		s = &Snapshot{ID: old.ID}
		head.Value, layout.Value = values[0], values[1]
		err = cmp.Or(decode(head, &s.Head), decode(layout, &s.Layout))
	}
	if err == nil {
		err = cmp.Or(c.notice(ctx, began, []record{&s.Head, &s.Layout}), c.lost(ctx, head.Key))
	}
	return c.checked(ctx, s, err)
}

// Status reads a stream's state. Unlike Snapshot, it also shows where a rollback has left one.
func (c *Catalog) Status(ctx context.Context, id stream.ID) (stream.Status, error) {
	s, err := c.fetchIndexed(ctx, id)
	s.IgnoreRollback()
	if _, err := c.checked(ctx, &s.Snapshot, cmp.Or(err, s.Damage())); err != nil {
		return stream.Status{}, err
	}
	status := s.Status()
	s.Index.Show(&status)
	return status, nil
}

// IgnoreRollback is for a caller that only shows a snapshot, and acts on nothing in it.
func (s *Snapshot) IgnoreRollback() {
	for _, stored := range []*Stored{&s.Head.Stored, &s.Layout.Stored} {
		if outcome.ClassOf(stored.Err) == outcome.RolledBack {
			stored.Err = nil
		}
	}
}

// checked returns a snapshot that has just been read, if it is of a stream that is there.
func (c *Catalog) checked(ctx context.Context, s *Snapshot, err error) (*Snapshot, error) {
	if err == nil && !s.Layout.Exists() {
		err = c.getSure(ctx, &s.Head, &s.Layout)
	}
	switch {
	case err != nil:
		return nil, err
	case s.Layout.Gone():
		return nil, s.Refuse(outcome.NotFound, "the stream with ID %s has been deleted", s.ID)
	case !s.Head.Exists():
		return nil, s.Refuse(outcome.Damaged, "its head record is missing")
	}
	return s, nil
}

// Snapshots reads a few hundred streams at most, deleted and damaged ones too.
func (c *Catalog) Snapshots(ctx context.Context, ids []stream.ID) ([]*Snapshot, error) {
	snapshots := make([]*Snapshot, len(ids))
	var records []record
	for i, id := range ids {
		s := &Snapshot{id, Head{Stored: at(headKey(id))}, Layout{Stored: at(layoutKey(id))}}
		snapshots[i] = s
		records = append(records, &s.Head, &s.Layout)
	}
	return snapshots, c.fetchSure(ctx, records)
}

// Damage returns why the snapshot's head or layout could not be decoded, or nil.
func (s *Snapshot) Damage() error { return cmp.Or(s.Head.Err, s.Layout.Err) }

// StreamIDs returns up to limit IDs above after, deleted streams' too.
func (c *Catalog) StreamIDs(ctx context.Context, after stream.ID, limit int) ([]stream.ID, error) {
	s := under(kindLayout).from(uint64(after) + 1)
	kvs, err := c.Meta.Scan(ctx, s.start, s.end, limit)
	ids := make([]stream.ID, len(kvs))
	for i, kv := range kvs {
		ids[i] = stream.ID(number(kv.Key, 0))
	}
	return ids, notWritten(err)
}

// Layouts returns up to limit layouts above after, deleted streams' too. A damaged one has its Err set.
func (c *Catalog) Layouts(ctx context.Context, after stream.ID, limit int) ([]Layout, error) {
	s := under(kindLayout).from(uint64(after) + 1)
	kvs, err := c.Meta.Scan(ctx, s.start, s.end, limit)
	layouts := make([]Layout, len(kvs))
	for i, kv := range kvs {
		_ = decode(kv, &layouts[i])
	}
	return layouts, notWritten(err)
}

// Visit calls visit with a snapshot of each stream that has records. A stream whose
// head or layout is damaged goes to damaged instead, and does not hold up the others.
func (c *Catalog) Visit(ctx context.Context, ids []stream.ID, visit func(*Snapshot), damaged func(stream.ID, error)) error {
	if len(ids) == 0 {
		return nil
	}
	snapshots, err := c.Snapshots(ctx, ids)
	if err != nil {
		return err
	}
	for _, s := range snapshots {
		if err := s.Damage(); err != nil {
			damaged(s.ID, err)
		} else if s.Layout.Exists() {
			visit(s)
		}
	}
	return notWritten(ctx.Err())
}

// StreamPage is how many streams a survey reads at a time.
const StreamPage = 500

// VisitAll is Visit for every stream.
func (c *Catalog) VisitAll(ctx context.Context, visit func(*Snapshot), damaged func(stream.ID, error)) error {
	ctx = c.FromNow(ctx)
	for after := stream.ID(0); ; {
		ids, err := c.StreamIDs(ctx, after, StreamPage)
		if err == nil {
			err = c.Visit(ctx, ids, visit, damaged)
		}
		if err != nil || len(ids) < StreamPage {
			return err
		}
		after = ids[len(ids)-1]
	}
}

// Update runs change on fresh snapshots until the transaction that it builds
// applies, or it builds none. It returns the snapshot as change left it.
func (c *Catalog) Update(ctx context.Context, id stream.ID, change func(*Snapshot, *provider.Txn) error) (s *Snapshot, err error) {
	err = retry(ctx, func(int) error {
		s, err = c.Snapshot(ctx, id)
		if err != nil {
			return err
		}
		var txn provider.Txn
		if err := change(s, &txn); err != nil || len(txn.Then) == 0 {
			return err
		}
		return c.Apply(ctx, txn)
	})
	return s, err
}

// Status is the snapshot as hosts see it, without what [KeyIndex.Show] adds.
func (s *Snapshot) Status() stream.Status {
	h, l := &s.Head, &s.Layout
	return stream.Status{
		ID: s.ID, Name: l.Name, Sealed: h.Sealed,
		Config: stream.Config{Profile: h.Profile, Retention: l.Retention, Compaction: l.Compaction},
		Trim:   l.Trim, End: h.End, Bytes: h.Total, Epoch: h.Epoch, Term: h.Term, State: append([]byte(nil), h.State...),
		Materialized: l.Materialized, Checkpoint: l.Checkpoint, Ceiling: l.Ceiling,
		Compacted: stream.Range{Start: l.CompactedTrim, End: max(l.Coverage, l.CompactedTrim)},
	}
}
