package materialize

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"github.com/cespare/xxhash/v2"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// readBackBytes is how much of an output is read back at a time.
const readBackBytes = 8 << 20

var errMismatch = errors.New("it did not read back as it was written")

// build writes the task's object, stores it and verifies it. A job that fails keeps
// its own error and is left out. The root, if there is one, is held by the lease.
func (t *task) build(ctx context.Context, staged *spool) (root *catalog.Root, sections []format.Section, err error) {
	e := t.p.e
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout(4*t.bytes))
	defer cancel()
	deadline, _ := ctx.Deadline()
	e.running.Store(t.KV.Key, runningTask{deadline})
	defer e.running.Store(t.KV.Key, runningTask{})
	out := e.stage.spool()
	defer out.close()
	w := e.newWriter(out)
	var digests []uint64
	keyed := t.readByKey(ctx)
	for _, j := range t.jobs {
		if j.err != nil {
			continue
		}
		w.Keyed = keyed[j.Stream]
		var section format.Section
		var sum digest
		if j.Work == catalog.Compact && !j.asIs {
			section, j.err = t.p.compact(ctx, j, staged, w, &sum)
		} else {
			section, j.err = t.p.copyAround(ctx, j, staged, w, &sum)
		}
		j.inputs = nil // they are the bulk of a pass's memory
		if j.err == nil {
			sections = append(sections, section)
			digests = append(digests, sum.value())
		}
	}
	if err := w.Close(); err != nil || len(sections) == 0 {
		return nil, nil, err
	}
	root, err = t.store(ctx, out, sections, digests)
	return root, sections, err
}

// readByKey returns the task's streams that get small blocks: those with a key index, if a small read of the output is cheap.
func (t *task) readByKey(ctx context.Context) map[stream.ID]bool {
	cat := t.p.e.cat
	if !cat.Objects.Info().Cached {
		return nil
	}
	ids := make([]stream.ID, len(t.jobs))
	for i, j := range t.jobs {
		ids[i] = j.Stream
	}
	indexes, _ := cat.KeyIndexes(ctx, ids) // blocks of any size are right
	keyed := map[stream.ID]bool{}
	for i := range indexes {
		keyed[ids[i]] = indexes[i].On()
	}
	return keyed
}

func (e *Engine) newWriter(out *spool) *format.Writer {
	w := format.NewWriter(out, e.cat.Store)
	w.Fine = e.cat.Objects.Info().Cached
	return w
}

// store stores an output under a new root, and verifies it. The root, if there is one, is held by the lease.
func (t *task) store(ctx context.Context, out *spool, sections []format.Section, digests []uint64) (*catalog.Root, error) {
	e := t.p.e
	// The root's record is stored before its bytes, so that GC finds them after any failure.
	roots, err := e.lease.Reserve(ctx, catalog.Object, 1)
	if err != nil {
		return nil, err
	}
	root := &roots[0]
	if t.p.useReserve {
		ctx = provider.WithReserve(ctx)
	}
	start := e.rec.Start()
	err = e.cat.Objects.Put(ctx, e.cat.ObjectKey(root.ID()), io.NewSectionReader(out, 0, out.size))
	e.rec.Since(metrics.PutDuration, start, metrics.Labels{Class: outcome.ClassOf(err)})
	if err != nil {
		return root, err
	}
	start = e.rec.Start()
	err = e.verify(ctx, root.ID(), out, sections, digests)
	e.rec.Since(metrics.VerifyDuration, start, metrics.Labels{Class: outcome.ClassOf(err)})
	return root, err
}

// copy writes a job's inputs as one section, without the entries that are trimmed.
func (p *pass) copy(ctx context.Context, j *job, staged *spool, w *format.Writer, sum *digest) (format.Section, error) {
	start := max(j.Start, j.trim)
	w.Begin(j.Stream, j.view(), start)
	at := start
	for i := range j.inputs {
		in := &j.inputs[i]
		j.copied = i
		if in.End <= at {
			continue
		}
		if err := p.each(ctx, j, in, at, staged, func(entry *stream.Entry) error {
			if entry.Offset < start { // the trim lies inside the first entry
				w.Begin(j.Stream, j.view(), entry.Offset)
			}
			sum.add(entry)
			return w.Add(entry)
		}); err != nil {
			return format.Section{}, err
		}
		at = in.End
	}
	last := &j.inputs[len(j.inputs)-1]
	return w.End(j.End, last.Total, last.Latest)
}

// each visits an input's entries from an offset, and quarantines a generation that proves bad.
func (p *pass) each(ctx context.Context, j *job, in *input, from stream.Offset, staged *spool, visit func(*stream.Entry) error) error {
	cat, view := p.e.cat, stream.Committed
	if in.gen != nil {
		view = in.gen.View
	}
	var visitErr error
	err := cat.Each(ctx, &in.Source, view, from, in.fetch(cat, staged), func(entry *stream.Entry) error {
		visitErr = visit(entry)
		return visitErr
	})
	if visitErr == nil && in.gen != nil && outcome.ClassOf(err) == outcome.Damaged {
		if set, _ := cat.SetQuarantine(ctx, j.Stream, in.gen, true); set { // if not, the next try meets it again
			p.e.rec.Add(metrics.Quarantines, 1, metrics.Labels{View: view, Kind: metrics.Word("set")})
			p.e.rec.Log().Error("a generation is quarantined", "stream", j.snap.Layout.Name, "error", err)
		}
	}
	return err
}

// verify shows that the stored object equals its sources: its bytes are those that were
// built, and those decode, as a read would decode them, to the entries that went in.
func (e *Engine) verify(ctx context.Context, root catalog.RootID, out *spool, sections []format.Section, digests []uint64) error {
	mismatch := func(cause error) error {
		if cause != nil {
			return outcome.Wrap(outcome.Unavailable, errMismatch, "%s (%v)", root, cause)
		}
		return outcome.Wrap(outcome.Unavailable, errMismatch, "%s", root)
	}
	step := int64(readBackBytes)
	if e.cat.Cached(root) { // requests cost nothing
		step = 4 * chunkBytes
	}
	stored, built := make([]byte, min(out.size, step)), make([]byte, min(out.size, chunkBytes))
	for pos := int64(0); pos < out.size; {
		stored = stored[:min(int64(len(stored)), out.size-pos)]
		err := e.cat.Fetch(ctx, root, pos, stored)
		if outcome.ClassOf(err) == outcome.Damaged {
			return mismatch(err)
		}
		if err != nil {
			return err
		}
		for rest := stored; len(rest) > 0; {
			n := min(len(rest), len(built))
			if _, err := out.ReadAt(built[:n], pos); err != nil || !bytes.Equal(built[:n], rest[:n]) {
				return mismatch(err)
			}
			rest = rest[n:]
			pos += int64(n)
		}
	}
	// The stored bytes equal the spool's, so decoding the spool decodes them.
	for i := range sections {
		var sum digest
		source := catalog.Source{Extent: sections[i].Extent, Root: root}
		err := e.cat.Each(ctx, &source, sections[i].View, source.Start, out.fetch(0), func(entry *stream.Entry) error {
			sum.add(entry)
			return nil
		})
		if err != nil || sum.value() != digests[i] {
			return mismatch(err)
		}
	}
	return nil
}

// digest hashes every field of a run of entries, by other means than the stored encoding.
type digest struct {
	hash    *xxhash.Digest
	scratch []byte
}

func (d *digest) add(e *stream.Entry) {
	if d.hash == nil {
		d.hash = xxhash.New()
	}
	b := d.scratch[:0]
	for _, n := range [...]int64{int64(e.Offset), int64(e.End()), e.Time.UnixNano(), length(e.Key), length(e.Value), int64(len(e.Headers))} {
		b = binary.LittleEndian.AppendUint64(b, uint64(n))
	}
	for _, h := range e.Headers {
		b = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, uint64(len(h.Name))), uint64(length(h.Value)))
		b = append(append(b, h.Name...), h.Value...)
	}
	d.scratch = append(b, e.Key...)
	_, _ = d.hash.Write(d.scratch) // a hash never fails
	_, _ = d.hash.Write(e.Value)
}

// length tells nil from empty.
func length(b []byte) int64 {
	if b == nil {
		return -1
	}
	return int64(len(b))
}

func (d *digest) value() uint64 {
	if d.hash == nil {
		return 0
	}
	return d.hash.Sum64()
}
