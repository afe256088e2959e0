package catalog

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Metadata goes back in time when it is restored under a running process, or fails over to a
// standby that was behind. A process that sees it does two things:
//
//   - It stops using that stream or lease. Every later read of the record has class RolledBack.
//   - It stores a Rollback record. While that exists no collector in any process deletes
//     anything, because a root that now looks dead may hold the only copy of what was lost.
//     Nor does the stream get a new writer, or an attempt on it settle: its offsets and
//     epochs would be given out again.

// Loss is what a rollback took from one stream, or one of a host's leases.
type Loss struct {
	// ID and Stream are the stream's ID and name, or zero for a lease.
	ID     stream.ID
	Stream string
	// Epoch is the highest that the stream is known to have had.
	Epoch uint64
	// Range is the offsets that were committed and no longer are. It may be empty.
	stream.Range
	// Detail is for people, and Noticed is when it was seen.
	Detail  string
	Noticed int64
}

func (l *Loss) err() error {
	err := outcome.New(outcome.RolledBack, "%s", l.Detail)
	err.Stream = l.Stream
	return err
}

func (l *Loss) finding() diagnosis.Finding {
	return diagnosis.Finding{
		Bottleneck: diagnosis.RolledBack, Stream: l.Stream, Class: outcome.RolledBack, Weight: int64(l.End - l.Start),
		Evidence: fmt.Sprintf("%s (seen at %s); GC deletes nothing", l.Detail, time.Unix(0, l.Noticed).UTC().Format(time.RFC3339)),
	}
}

// loss is a Loss that this process saw. stored is guarded by the witness's lock.
type loss struct {
	Loss
	stored bool
}

// maxLosses keeps the Rollback record within a metadata value.
const maxLosses = 32

// Rollback is the first losses that any process saw. Adopt removes it.
type Rollback struct {
	Stored
	Nonce  uint64
	Losses []Loss
}

func (*Rollback) Kind() byte { return kindRollback }

func (r *Rollback) Fields(c *format.Codec) {
	format.Fixed(c, &r.Nonce)
	format.List(c, &r.Losses, func(l *Loss, c *format.Codec) {
		format.Fixed(c, &l.ID)
		format.Bytes(c, &l.Stream)
		format.Uint(c, &l.Epoch)
		format.Uint(c, &l.Start)
		format.Uint(c, &l.End)
		format.Bytes(c, &l.Detail)
		format.Fixed(c, &l.Noticed)
	})
}

// Refuses returns class RolledBack if the record names a stream, or may have had no room to.
func (r *Rollback) Refuses(id stream.ID) error {
	if r.Err != nil {
		return r.Err
	}
	for i := range r.Losses {
		if r.Losses[i].ID == id {
			return r.Losses[i].err()
		}
	}
	if len(r.Losses) == maxLosses {
		return outcome.New(outcome.RolledBack, "the metadata has gone back, for %d streams or more", maxLosses)
	}
	return nil
}

// skipLostEpochs moves a stream past every epoch that it had before a rollback, and removes their
// records. An attempt from one of them could be taken for a later append's, and is now class Expired.
func (c *Catalog) skipLostEpochs(ctx context.Context, l *Loss) error {
	if l.ID == 0 || l.Epoch == 0 {
		return nil
	}
	_, err := c.UpdateHead(ctx, l.ID, func(s *Snapshot, txn *provider.Txn) error {
		if s.Head.Epoch <= l.Epoch {
			s.Head.Epoch = l.Epoch
			s.Head.Raise(txn, c.Now())
		}
		return nil
	})
	if outcome.ClassOf(err) == outcome.NotFound {
		return nil
	}
	if err != nil {
		return err
	}
	return c.sweep(ctx, span{epochKey(l.ID, 0), epochKey(l.ID, l.Epoch+2)})
}

// CheckVanished is for a writer that finds no head at all, and last committed to a root. The stream may
// have been deleted and purged. But a ref is removed only once its root is past Marked, so if the root is
// not, and the ref is gone too, the metadata has gone back to before the stream was created.
func (c *Catalog) CheckVanished(ctx context.Context, was *Head, name string, last RootID) error {
	id := was.ID()
	root := Root{Stored: at(rootKey(last))}
	ref := Ref{Stored: at(key(kindRef, uint64(last), uint64(id)))}
	if err := c.getSure(ctx, &root, &ref); err != nil {
		return err
	}
	if !root.Exists() || root.State > outcome.RootMarked || ref.Exists() {
		return nil
	}
	known, _ := progressOf(was)
	c.witness.lose(was.KV.Key, describe(was, name, known, progress{}, 0, c.Now()))
	return c.lost(ctx, was.KV.Key)
}

// Remember tells the witness of a head that its writer knows to have been stored.
func (c *Catalog) Remember(h *Head) { c.witness.see(h) }

// sawCommit tells the witness of what a transaction has written.
func (c *Catalog) sawCommit(txn *provider.Txn) {
	for _, kv := range txn.Then {
		if r := blank(kv.Key); r != nil && decode(kv, r) == nil {
			c.witness.see(r)
		}
	}
}

// blank returns an empty record for a key, or nil if its kind is not witnessed.
func blank(key string) record {
	switch key[0] {
	case kindHead:
		return &Head{Stored: at(key)}
	case kindLayout:
		return &Layout{Stored: at(key)}
	case kindTerm:
		return &Term{Stored: at(key)}
	default:
		return nil
	}
}

// notice compares the records of a read that began at a time on the witness's clock with
// what this process saw before. It changes none of them: lost gives the verdict on each.
func (c *Catalog) notice(ctx context.Context, began uint64, records []record) error {
	if suspects := c.witness.compare(began, records); len(suspects) > 0 {
		return c.investigate(ctx, suspects)
	}
	return nil
}

// lost returns the error for a record that has been seen to go back, and nil for any other.
func (c *Catalog) lost(ctx context.Context, key string) error {
	if !c.witness.anyLost.Load() {
		return nil
	}
	c.witness.mu.Lock()
	l := c.witness.lossOf(key)
	unstored := l != nil && !l.stored
	c.witness.mu.Unlock()
	if l == nil {
		return nil
	}
	if unstored {
		_ = c.storeLosses(ctx) // the next read tries again
	}
	return l.err()
}

// investigate reads suspects a second time, so that one stale answer does not stop a stream for good.
//
// A head that has gone back may already have moved on again under another writer, and then
// looks like progress. The epoch records give that away. If a later epoch, or the same epoch
// under another token, began below the end that this process saw, the offsets between are lost.
func (c *Catalog) investigate(ctx context.Context, suspects []suspect) error {
	type evidence struct {
		again  record
		layout Layout
		// The epoch in which the head was last seen, and the one after it.
		same, next Epoch
	}
	found := make([]evidence, len(suspects))
	floor := newTermFloor()
	records := floor.records()
	for i, s := range suspects {
		key := s.record.stored().KV.Key
		e := &found[i]
		e.again = blank(key)
		records = append(records, e.again)
		if term, isTerm := e.again.(*Term); isTerm {
			term.floor = floor
		}
		if key[0] == kindHead {
			id := stream.ID(number(key, 0))
			e.layout.Stored = at(layoutKey(id))
			e.same.Stored = at(epochKey(id, s.was.epoch))
			e.next.Stored = at(epochKey(id, s.was.epoch+1))
			records = append(records, &e.layout, &e.same, &e.next)
		}
	}
	store := storeRecord{Stored: at(storeKey)}
	if err := c.load(ctx, append(records, &store)); err != nil {
		return err
	}
	if err := c.shows(&store); err != nil {
		return err
	}
	var stale error
	for i, s := range suspects {
		e := &found[i]
		now, decoded := progressOf(e.again)
		kept := min(now.end, s.was.end) // the offsets below it have survived
		if e.next.Exists() && e.next.Err == nil {
			kept = min(kept, e.next.Start)
		}
		if retaken := now.epoch == s.was.epoch && now.token != s.was.token; retaken && e.same.Exists() && e.same.Err == nil {
			kept = min(kept, e.same.Start)
		}
		_, isTerm := e.again.(*Term)
		switch {
		case !decoded:
			stale = e.again.stored().Err
		case now.counter == 0 && !isTerm: // deleted meanwhile
		case (now.behind(s.was) && !removedSince(e.again, s.was)) || kept < s.was.end:
			c.witness.lose(e.again.stored().KV.Key, describe(e.again, e.layout.Name, s.was, now, kept, c.Now()))
		case s.now.behind(s.was): // only the first read was behind
			stale = outcome.New(outcome.Unavailable, "the metadata gave a record that was out of date")
		default:
			c.witness.see(e.again)
		}
	}
	return stale
}

// describe says what a record lost in going back from was to now. A head has kept the offsets below kept.
func describe(r record, name string, was, now progress, kept stream.Offset, noticed int64) Loss {
	l := Loss{ID: stream.ID(number(r.stored().KV.Key, 0)), Stream: name, Epoch: was.epoch, Range: stream.Range{Start: kept, End: was.end}, Noticed: noticed}
	switch r := r.(type) {
	case *Term:
		l.ID = 0
		namespace, lease := (&HostRecord{Stored: r.Stored}).Name()
		l.Detail = fmt.Sprintf("the metadata has gone back, and lease %.100q in %.100q has term %d after %d", lease, namespace, now.counter, was.counter)
	case *Layout:
		l.Stream = r.Name
		l.Detail = fmt.Sprintf("the metadata has gone back, and lost the last %d changes to the stream's trim, settings or generations", was.counter-now.counter)
	default:
		l.Detail = "the metadata has gone back, and lost a change of the stream's writer or state"
		if kept < was.end {
			l.Detail = fmt.Sprintf("the metadata has gone back, and lost the committed offsets %v", l.Range)
		}
	}
	return l
}

// storeLosses adds to the Rollback record what this process has seen, as far as there is room.
// Each loss is stored once, so that it does not undo an Adopt.
func (c *Catalog) storeLosses(ctx context.Context) error {
	losses := c.witness.pick(func(l *loss) bool { return !l.stored })
	if len(losses) == 0 {
		return nil
	}
	err := retry(ctx, func(int) error {
		r := Rollback{Stored: at(rollbackKey)}
		if err := c.fetchSure(ctx, []record{&r}); err != nil || r.Err != nil { // one that cannot be read stops GC as it is
			return err
		}
		had := len(r.Losses)
		for _, l := range losses {
			if len(r.Losses) < maxLosses && !slices.Contains(r.Losses, l.Loss) {
				r.Losses = append(r.Losses, l.Loss)
			}
		}
		if len(r.Losses) == had {
			return nil
		}
		before := r.KV
		r.Nonce = NewID()
		return c.Apply(ctx, provider.Txn{If: []provider.KV{before}, Then: []provider.KV{put(&r)}})
	})
	c.witness.mu.Lock()
	defer c.witness.mu.Unlock()
	for _, l := range losses {
		l.stored = l.stored || err == nil
	}
	return err
}

// SawRollback reports whether this process has seen a record go back.
func (c *Catalog) SawRollback() bool { return c.witness.anyLost.Load() }

// Losses returns, without I/O, a finding for each loss that this process has seen.
func (c *Catalog) Losses() (findings []diagnosis.Finding) {
	for _, l := range c.witness.allLosses() {
		findings = append(findings, l.finding())
	}
	return findings
}

// Findings returns one for each loss in the record.
func (r *Rollback) Findings() (findings []diagnosis.Finding) {
	losses := r.Losses
	if r.Err != nil {
		losses = []Loss{{Detail: "the metadata has gone back, and the record of that cannot be read: " + r.Err.Error()}}
	}
	for i := range losses {
		findings = append(findings, losses[i].finding())
	}
	return findings
}
