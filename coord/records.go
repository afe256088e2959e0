package coord

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Record is a key as it was at one moment. Record{Key: k} stands for k's absence.
type Record struct {
	Key   string
	Value []byte

	stored catalog.HostRecord
}

// Exists reports whether the key was there.
func (r Record) Exists() bool { return r.stored.Exists() }

// BlobSize returns the size of the record's blob, or 0 if it has none.
func (r Record) BlobSize() int64 { return r.stored.Blob.Size }

func recordOf(stored catalog.HostRecord) Record {
	_, key := stored.Name()
	return Record{key, bytes.Clone(stored.Value), stored}
}

// Get returns a key's record, which need not exist. If it is damaged, the error is class Damaged, and comes with a record
// that exists and has no value. A [Change] can replace or delete that, but any blob that it had is then never collected.
func (n *Namespace) Get(ctx context.Context, key string) (Record, error) {
	stored := []catalog.HostRecord{catalog.NewHostRecord(n.name, key)}
	err := n.check(false, key)
	if err == nil {
		err = n.e.cat.ReadHostRecords(ctx, stored)
	}
	if outcome.ClassOf(err) == outcome.Damaged && outcome.ClassOf(stored[0].Err) == outcome.Damaged {
		// Its fields are left out, because a wrong root among them would drop another record's blob.
		return recordOf(catalog.HostRecord{Stored: catalog.Stored{KV: stored[0].KV}}), err
	}
	if err != nil {
		return Record{}, err
	}
	return recordOf(stored[0]), nil
}

// Scan yields in byte order the records whose keys have a prefix. They are not all of one moment.
// An error ends the sequence.
func (n *Namespace) Scan(ctx context.Context, prefix string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := n.check(false, cmp.Or(prefix, "any")); err != nil {
			yield(Record{}, err)
			return
		}
		for stored, err := range n.e.cat.HostRecords(ctx, n.name, prefix) {
			if err != nil {
				yield(Record{}, err)
				return
			}
			if !yield(recordOf(stored), nil) {
				return
			}
		}
	}
}

// Blob returns the verified bytes of a record's blob, or nil if it has none. If the record
// has since lost that blob, the error may be class Conflict: get the record again.
func (n *Namespace) Blob(ctx context.Context, r Record) ([]byte, error) {
	if err := n.check(false); err != nil || r.BlobSize() == 0 {
		return nil, err
	}
	return n.e.cat.ReadBlob(ctx, &r.stored)
}

// Change replaces or deletes a record.
type Change struct {
	// Old is the record as it must still be.
	Old   Record
	Value []byte
	// Blob, unless empty, is stored as an object and read back before the commit.
	// Without one, the old blob is dropped, unless KeepBlob is set.
	Blob     []byte
	KeepBlob bool
	Delete   bool
}

// Txn makes all of its changes or none. It takes at most 100 operations and 1 MiB of old and new
// values, where a change is 2 operations, or up to 5 with blobs, and each other condition 1.
type Txn struct {
	Changes []Change
	// Unchanged are more records that must still be as they were.
	Unchanged []Record
	// Lease, if set, must have had no later holder, and not have been released.
	Lease *Lease
}

// Commit applies a transaction, and returns the record that each change left. If a record is no
// longer as it was, the error is class Conflict; if the lease is lost, class Fenced.
//
// After MayHaveCommitted, the transaction can land until one of its records changes. If
// it only creates keys, it can also land whenever they are all absent again.
func (n *Namespace) Commit(ctx context.Context, txn Txn) (records []Record, err error) {
	e := n.e
	ctx, done := e.begin(ctx)
	defer done()
	ctx, span := e.opts.Recorder.Span(ctx, "headwater.coord.commit", "")
	defer func() {
		e.opts.Recorder.Add(metrics.RecordCommits, 1, metrics.Labels{Outcome: outcome.Of(err), Class: outcome.ClassOf(err)})
		span.End(err)
	}()
	if len(txn.Changes) == 0 {
		return nil, outcome.New(outcome.Invalid, "the transaction has no changes")
	}
	blobs := uploads{e: e}
	defer blobs.release()
	sent, next, err := n.prepare(ctx, &txn, &blobs)
	if err != nil {
		return nil, err
	}
	err = e.cat.Apply(ctx, sent)
	if outcome.Of(err) != outcome.KnownNotCommitted {
		e.wake(n.name)
	}
	if outcome.Of(err) == outcome.MayHaveCommitted && e.anyStored(ctx, next) {
		err = nil
	} else if outcome.ClassOf(err) == outcome.Conflict && txn.Lease != nil {
		err = cmp.Or(txn.Lease.superseded(ctx), err)
	}
	if err != nil {
		return nil, err
	}
	for i := range next {
		records = append(records, recordOf(next[i]))
	}
	return records, nil
}

// prepare stores a transaction's blobs, and returns what to send, and the record that each change leaves.
func (n *Namespace) prepare(ctx context.Context, txn *Txn, blobs *uploads) (sent provider.Txn, next []catalog.HostRecord, err error) {
	if err := n.checkTxn(txn); err != nil {
		return sent, nil, err
	}
	next = make([]catalog.HostRecord, len(txn.Changes))
	for i, c := range txn.Changes {
		old := n.stored(c.Old)
		next[i].KV.Key = old.KV.Key
		if c.Delete {
			old.Replace(&sent, nil, nil)
			continue
		}
		var root *catalog.Root
		next[i].Value = bytes.Clone(c.Value)
		if len(c.Blob) > 0 {
			root, err = blobs.add(ctx, c.Blob, &next[i].Blob)
			if err != nil {
				return sent, nil, err
			}
		} else if c.KeepBlob {
			next[i].Blob = old.Blob
		}
		old.Replace(&sent, &next[i], root)
	}
	for _, r := range txn.Unchanged {
		sent.If = append(sent.If, n.stored(r).KV)
	}
	if txn.Lease != nil {
		sent.If = append(sent.If, txn.Lease.term.KV)
	}
	return sent, next, sent.Check()
}

func (n *Namespace) stored(r Record) catalog.HostRecord {
	if r.Exists() {
		return r.stored
	}
	return catalog.NewHostRecord(n.name, r.Key)
}

func (n *Namespace) checkTxn(txn *Txn) error {
	records := slices.Clone(txn.Unchanged)
	for _, c := range txn.Changes {
		records = append(records, c.Old)
		switch {
		case len(c.Value) > MaxValueBytes:
			return outcome.Exceeds("a value's size", int64(len(c.Value)), MaxValueBytes)
		case len(c.Blob) > MaxBlobBytes:
			return outcome.Exceeds("a blob's size", int64(len(c.Blob)), MaxBlobBytes)
		case (c.Delete && (len(c.Value)+len(c.Blob) > 0 || c.KeepBlob)) || (c.KeepBlob && len(c.Blob) > 0):
			return outcome.New(outcome.Invalid, "the change of key %.60q asks for two things at once", c.Old.Key)
		}
	}
	seen := map[string]bool{}
	for _, r := range records {
		if err := n.check(true, r.Key); err != nil {
			return err
		}
		if seen[r.Key] || n.stored(r).KV.Key != catalog.NewHostRecord(n.name, r.Key).KV.Key {
			return outcome.New(outcome.Invalid, "the record of key %.60q is given twice, or was read under another key or namespace", r.Key)
		}
		seen[r.Key] = true
	}
	return nil
}

// anyStored reports whether one of some writes is seen to have landed, which its nonce proves. A deletion has none.
func (e *Engine) anyStored(ctx context.Context, written []catalog.HostRecord) bool {
	now := slices.Clone(written)
	if e.cat.ReadHostRecords(ctx, now) == nil {
		for i := range now {
			if written[i].Exists() && now[i].Nonce == written[i].Nonce {
				return true
			}
		}
	}
	return false
}
