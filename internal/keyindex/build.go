package keyindex

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"iter"
	"os"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/spool"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

const (
	// One change reads up to fillPostings keys from the stream, or fillBytes of payload.
	fillPostings, fillBytes = 1 << 20, 1 << 30
	// A run of over memoryPostings is put together in a file.
	memoryPostings = 1 << 20
)

// build makes the new run of one change.
type build struct {
	e *Engine
	s *catalog.Indexed
	// inputs are the runs that it replaces.
	inputs []*catalog.KeyRun
	run    catalog.KeyRun
	// sources are merged. They have at most so many postings.
	sources  []*source
	postings int64
}

// source gives postings in order, some at a time.
type source struct {
	ready []posting
	// more returns the next, or none at the end. It may reuse the memory that it is given.
	more func(room []posting) ([]posting, error)
	room []posting
}

// apply makes a change to a stream's runs, and leaves the stored record in s.Index.
func (e *Engine) apply(ctx context.Context, s *catalog.Indexed, runs []*catalog.KeyRun, c change) error {
	var txn provider.Txn
	if len(c.drop) == 0 {
		b := &build{e: e, s: s, inputs: c.inputs}
		root, err := b.store(ctx, c)
		if root != nil {
			defer e.lease.Release(root.ID())
		}
		if err != nil {
			return err
		}
		b.run.Add(&txn, s.ID, root)
		c.drop, runs = b.inputs, append(slices.Clone(runs), &b.run)
	}
	for _, run := range c.drop {
		run.Drop(&txn)
	}
	runs = slices.DeleteFunc(slices.Clone(runs), func(run *catalog.KeyRun) bool { return slices.Contains(c.drop, run) })
	slices.SortFunc(runs, func(a, b *catalog.KeyRun) int { return cmp.Compare(a.Start, b.Start) })
	s.Index.Indexed = reach(runs, s.Layout.CompactedTrim)
	return e.save(ctx, s, txn)
}

// save commits a transaction with a new record of the index, on condition that it has not changed.
func (e *Engine) save(ctx context.Context, s *catalog.Indexed, txn provider.Txn) error {
	s.Index.Off, s.Index.Err = !s.Index.On(), nil
	s.Index.Save(&txn)
	return e.cat.Apply(ctx, txn)
}

// store writes the new run's object. The root, if there is one, is held by the lease.
func (b *build) store(ctx context.Context, c change) (*catalog.Root, error) {
	l := &b.s.Layout
	b.run = catalog.KeyRun{Layout: l.Counter}
	if c.fill.Start < c.fill.End {
		if err := b.fill(ctx, c.fill); err != nil {
			return nil, err
		}
	} else {
		last := b.inputs[len(b.inputs)-1]
		b.run.End, b.run.Total = last.End, last.Total
	}
	if len(b.inputs) > 0 {
		b.run.Start = max(b.inputs[0].Start, l.CompactedTrim)
	}
	from := b.run.Start
	if c.refresh {
		from = min(max(from, l.Trim), b.run.End)
		survivors := spool.New(b.e.opts.SpillDir)
		defer survivors.Close()
		stop, err := b.addSurvivors(ctx, stream.Range{Start: b.run.Start, End: from}, survivors)
		if err != nil {
			return nil, err
		}
		defer stop()
		b.run.Sparse = from
	}
	for _, in := range b.inputs {
		b.addRun(ctx, in, from)
		if !c.refresh {
			b.run.Layout, b.run.Sparse = min(b.run.Layout, in.Layout), max(b.run.Sparse, in.Sparse)
		}
	}
	return b.write(ctx)
}

// fill reads the start of a gap, and keeps only the inputs that are to be merged with that.
func (b *build) fill(ctx context.Context, gap stream.Range) error {
	var postings []posting
	var payload int64
	b.run.Range = gap
	for entry, err := range b.entries(ctx, gap) {
		if err != nil {
			return err
		}
		if entry.Key != nil {
			postings = append(postings, posting{Hash: hashOf(entry.Key), Last: entry.End() - 1})
		}
		payload += entry.Size()
		if len(postings) == fillPostings || payload >= fillBytes {
			b.run.End = entry.End()
			break
		}
	}
	if b.run.End == b.s.Head.End {
		b.run.Total = b.s.Head.Total
	}
	if gap.Start < b.s.Layout.Trim {
		b.run.Sparse = min(b.s.Layout.Trim, b.run.End)
	}
	slices.SortFunc(postings, func(a, b posting) int {
		if a.Hash != b.Hash {
			return cmp.Compare(a.Hash, b.Hash)
		}
		return cmp.Compare(a.Last, b.Last)
	})
	b.postings = int64(len(postings))
	b.inputs = b.inputs[absorbers(b.inputs, b.postings):]
	b.sources = append(b.sources, &source{ready: postings, more: func([]posting) ([]posting, error) { return nil, nil }})
	return nil
}

// entries yields those whose last offsets are in a range, from whichever view has the most of them.
func (b *build) entries(ctx context.Context, r stream.Range) iter.Seq2[stream.Entry, error] {
	return func(yield func(stream.Entry, error) bool) {
		scan := func(view stream.View, from, until stream.Offset, each func(stream.Entry, error) bool) bool {
			if from >= until {
				return true
			}
			for entry, err := range b.e.reader.Scan(ctx, b.s.ID, stream.ScanRequest{From: from, Until: until, View: view, Borrow: true}) {
				if !each(entry, err) || err != nil {
					return false
				}
			}
			return true
		}
		inRange := func(entry stream.Entry, err error) bool {
			return (err == nil && entry.End() > r.End) || yield(entry, err)
		}
		// compacted yields what the committed view lacks before an offset, because that is trimmed or has been declared lost.
		at := r.Start
		compacted := func(until stream.Offset) bool {
			return scan(stream.Compacted, at, min(until, b.s.Layout.Coverage), func(entry stream.Entry, err error) bool {
				return (err == nil && entry.End() > until) || inRange(entry, err)
			})
		}
		more := scan(stream.Committed, max(b.s.Layout.Trim, r.Start), r.End, func(entry stream.Entry, err error) bool {
			if err == nil && at < entry.Offset && !compacted(entry.Offset) {
				return false
			}
			at = entry.End()
			return inRange(entry, err)
		})
		if more {
			compacted(r.End)
		}
	}
}

// addSurvivors adds the postings of a range that only the compacted view has. They may be more than fit in memory.
func (b *build) addSurvivors(ctx context.Context, r stream.Range, sorted *spool.Spool) (stop func(), _ error) {
	for entry, err := range b.entries(ctx, r) {
		if err == nil && entry.Key != nil {
			key := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, hashOf(entry.Key)), uint64(entry.End()-1))
			err = sorted.Add(provider.KV{Key: string(key)})
		}
		if err != nil {
			return nil, err
		}
	}
	next, stop := iter.Pull2(sorted.All())
	b.sources = append(b.sources, &source{more: func(room []posting) ([]posting, error) {
		kv, err, ok := next()
		if !ok || err != nil {
			return nil, err
		}
		key := []byte(kv.Key)
		return append(room, posting{Hash: binary.BigEndian.Uint64(key), Last: stream.Offset(binary.BigEndian.Uint64(key[8:]))}), nil
	}})
	return stop, nil
}

// addRun adds a run's postings from an offset on. If the run proves bad it is dropped, and the build fails as class Conflict.
func (b *build) addRun(ctx context.Context, run *catalog.KeyRun, from stream.Offset) {
	b.postings += run.Postings
	segments := run.Segments
	var data []byte
	b.sources = append(b.sources, &source{more: func(postings []posting) (_ []posting, err error) {
		for ; len(postings) == 0 && len(segments) > 0 && from < run.End && err == nil; segments = segments[1:] {
			s := &segments[0]
			data = slices.Grow(data[:0], int(s.Size))[:s.Size]
			err = b.e.cat.FetchChecked(ctx, run.Root(), s.Pos, data, s.Sum)
			if err == nil {
				postings, err = appendSegment(postings, s, data)
			}
			if from > run.Start {
				postings = slices.DeleteFunc(postings, func(p posting) bool { return p.Last < from })
			}
		}
		if outcome.ClassOf(err) == outcome.Damaged {
			err = cmp.Or[error](b.e.cat.DropKeyRun(ctx, run), outcome.Wrap(outcome.Conflict, err, "a run has been dropped"))
		}
		return postings, err
	}})
}

// merge gives all the sources' postings to a writer, in order.
func (b *build) merge(w *runWriter) error {
	for sources := b.sources; ; {
		var least *source
		for i := len(sources) - 1; i >= 0; i-- {
			s := sources[i]
			if len(s.ready) == 0 {
				var err error
				s.room, err = s.more(s.room[:0])
				if err != nil {
					return err
				}
				s.ready = s.room
			}
			switch {
			case len(s.ready) == 0:
				sources = slices.Delete(sources, i, i+1)
			case least == nil || s.ready[0].Before(least.ready[0]):
				least = s
			}
		}
		if least == nil {
			return w.close(b.e.cat.Store)
		}
		if err := w.add(least.ready[0]); err != nil {
			return err
		}
		least.ready = least.ready[1:]
	}
}

// write merges the sources, and stores the result under a new root.
func (b *build) write(ctx context.Context) (*catalog.Root, error) {
	var memory bytes.Buffer
	var out io.Writer = &memory
	var file *os.File
	if b.postings > memoryPostings {
		var err error
		file, err = os.CreateTemp(b.e.opts.SpillDir, "headwater-index-")
		if err != nil {
			return nil, outcome.Wrap(outcome.Unavailable, err, "spilling to disk")
		}
		if os.Remove(file.Name()) != nil { // unlinked, it cannot outlive a crash
			defer func() { _ = os.Remove(file.Name()) }()
		}
		defer func() { _ = file.Close() }() // nothing in it is needed any more
		out = file
	}
	if err := b.merge(newRunWriter(out, &b.run, b.postings)); err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	body := provider.Body(memory.Bytes())
	if file != nil {
		body = io.NewSectionReader(file, 0, b.run.Size)
	}
	// The root's record is stored before its bytes, so that GC finds them after any failure.
	roots, err := b.e.lease.Reserve(ctx, catalog.Object, 1)
	if err != nil {
		return nil, err
	}
	return &roots[0], b.e.cat.Objects.Put(ctx, b.e.cat.ObjectKey(roots[0].ID()), body)
}
