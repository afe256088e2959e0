package catalog

import (
	"context"
	"iter"
	"slices"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Source is somewhere that a range of a stream can be read from.
type Source struct {
	format.Extent
	Root RootID
	// Written is when it was committed or published.
	Written int64
}

func (s *Source) Fields(c *format.Codec) {
	s.Extent.Fields(c)
	format.Fixed(c, &s.Root)
	format.Fixed(c, &s.Written)
}

// Commit is generation 0: one stream's part of one group, in the primary WAL.
type Commit struct {
	Stored
	Source
}

func (*Commit) Kind() byte { return kindCommit }

// Commits returns up to limit commits, from the one that holds an offset.
func (c *Catalog) Commits(ctx context.Context, id stream.ID, from stream.Offset, limit int) ([]Commit, error) {
	return page[Commit](ctx, c, under(kindCommit, uint64(id)).endingAfter(from), limit)
}

// CommitKey names a commit by its stream and its end.
type CommitKey struct {
	Stream stream.ID
	End    stream.Offset
}

// CommitsAt reads commits of any streams in one call. One may be absent, or have its Err set.
func (c *Catalog) CommitsAt(ctx context.Context, keys []CommitKey) ([]Commit, error) {
	commits := make([]Commit, len(keys))
	records := make([]record, len(keys))
	for i, k := range keys {
		commits[i].Stored = at(key(kindCommit, uint64(k.Stream), uint64(k.End)))
		records[i] = &commits[i]
	}
	return commits, c.load(ctx, records)
}

// AllCommits yields the commits from the one that holds an offset.
func (c *Catalog) AllCommits(ctx context.Context, id stream.ID, from stream.Offset) iter.Seq2[Commit, error] {
	return all[Commit](ctx, c, under(kindCommit, uint64(id)).endingAfter(from))
}

// ManyCommits is AllCommits for a caller that expects to read all those of a range, so that the first scan is large enough.
func (c *Catalog) ManyCommits(ctx context.Context, id stream.ID, r stream.Range) iter.Seq2[Commit, error] {
	return allFrom[Commit](ctx, c, under(kindCommit, uint64(id)).endingAfter(r.Start), int(min(max(r.End-r.Start, firstPage), fullPage)))
}

// Page is consecutive commits folded into one record. It is derived: any may be deleted.
type Page struct {
	Stored
	Sources []Source
}

func (*Page) Kind() byte { return kindPage }

func (p *Page) Fields(c *format.Codec) { format.List(c, &p.Sources, (*Source).Fields) }

// Range returns the offsets that the page covers.
func (p *Page) Range() stream.Range {
	if len(p.Sources) == 0 {
		return stream.Range{}
	}
	return stream.Range{Start: p.Sources[0].Start, End: p.Sources[len(p.Sources)-1].End}
}

// Put returns the write that stores the page under its present end.
func (p *Page) Put(id stream.ID) provider.KV {
	p.Stored = at(key(kindPage, uint64(id), uint64(p.Range().End)))
	return put(p)
}

// Pages returns up to limit index pages that end after an offset. One that cannot
// be decoded comes back with no sources.
func (c *Catalog) Pages(ctx context.Context, id stream.ID, from stream.Offset, limit int) ([]Page, error) {
	s := under(kindPage, uint64(id)).endingAfter(from)
	kvs, err := c.Meta.Scan(ctx, s.start, s.end, limit)
	pages := make([]Page, len(kvs))
	for i, kv := range kvs {
		if decode(kv, &pages[i]) != nil {
			pages[i].Sources = nil
		}
	}
	return pages, notWritten(err)
}

// Generation is a published rewrite of a range. Retiring one deletes its record,
// which is final because its number is never given out again.
type Generation struct {
	Stored
	Source
	View   stream.View
	Number uint64
	// Merged says that it was made from other generations. Only a tier of such is merged again.
	Merged      bool
	Quarantined bool
}

func (*Generation) Kind() byte { return kindGeneration }

func (g *Generation) Fields(c *format.Codec) {
	format.Version2(c, &g.Lost)
	g.Source.Fields(c)
	format.Uint(c, &g.View)
	format.Uint(c, &g.Number)
	format.Bool(c, &g.Merged)
	format.Bool(c, &g.Quarantined)
}

// HasVersion2 implements [format.Revised]. Version 2 is a lost range, which an earlier release must not take for damage.
func (*Generation) HasVersion2() {}

func generationKey(id stream.ID, view stream.View, end stream.Offset, number uint64) string {
	return key(kindGeneration, uint64(id), uint64(view), uint64(end), number)
}

// MaxMerge is the most generations that are merged into one, and so bounds how far
// in key order a generation can lie from the first of those it covers.
const MaxMerge = 256

func generationsOf(id stream.ID, view stream.View, from stream.Offset) span {
	return under(kindGeneration, uint64(id), uint64(view)).endingAfter(from)
}

// Generations returns up to limit generations that end after an offset, in the order of their ends.
func (c *Catalog) Generations(ctx context.Context, id stream.ID, view stream.View, from stream.Offset, limit int) ([]Generation, error) {
	return page[Generation](ctx, c, generationsOf(id, view, from), limit)
}

// AllGenerations yields the generations that end after an offset.
func (c *Catalog) AllGenerations(ctx context.Context, id stream.ID, view stream.View, from stream.Offset) iter.Seq2[Generation, error] {
	return all[Generation](ctx, c, generationsOf(id, view, from))
}

// GenerationsOf yields the generations of the streams from first to last, by stream, view and end.
func (c *Catalog) GenerationsOf(ctx context.Context, first, last stream.ID) iter.Seq2[Generation, error] {
	return all[Generation](ctx, c, ofStreams(kindGeneration, first, last))
}

// Stream returns the stream that g belongs to.
func (g *Generation) Stream() stream.ID { return stream.ID(number(g.KV.Key, 0)) }

// CommitsEndIn returns the end of a stream's last commit in a root, or 0 if the root has no ref of its commits.
func (c *Catalog) CommitsEndIn(ctx context.Context, root RootID, id stream.ID) (stream.Offset, error) {
	ref := Ref{Stored: at(key(kindRef, uint64(root), uint64(id)))}
	err := c.get(ctx, &ref)
	return ref.End, err
}

// Publish adds to txn the next generation of a stream, its ref, and the layout that
// the caller has adjusted for it.
func (l *Layout) Publish(txn *provider.Txn, g Generation, root *Root) {
	g.Root = root.ID()
	l.list(txn, g)
	txn.If = append(txn.If, root.KV)
	l.Save(txn)
}

// list gives a generation the next number, and adds its record and its ref to txn.
func (l *Layout) list(txn *provider.Txn, g Generation) {
	l.Generations++
	g.Number = l.Generations
	g.Stored = at(generationKey(l.ID(), g.View, g.End, g.Number))
	ref := Ref{Stored: at(key(kindRef, uint64(g.Root), uint64(l.ID()), g.Number)), End: g.End, View: g.View}
	txn.Then = append(txn.Then, put(&g))
	if !g.Lost {
		txn.Then = append(txn.Then, put(&ref))
	}
}

// SetQuarantine quarantines a generation or lifts its quarantine, if the catalog still
// lists it, and reports whether that changed anything. A loss is final, so a generation
// stays quarantined once some of its offsets have been declared lost.
func (c *Catalog) SetQuarantine(ctx context.Context, id stream.ID, target *Generation, bad bool) (changed bool, err error) {
	_, err = c.Update(ctx, id, func(s *Snapshot, txn *provider.Txn) error {
		g := Generation{Stored: at(target.KV.Key)}
		err := c.get(ctx, &g)
		changed = err == nil && g.Exists() && g.Quarantined != bad
		if changed && !bad && g.View == stream.Committed {
			var losses []stream.Loss
			losses, err = c.DeclaredLosses(ctx, s, g.Range)
			changed = err == nil && len(losses) == 0
		}
		if !changed {
			return err
		}
		g.Quarantined = bad
		txn.Then = append(txn.Then, put(&g))
		if g.View == stream.Committed {
			s.Layout.Tidy = min(s.Layout.Tidy, g.Start)
		}
		s.Layout.DueBy(c.Now())
		s.Layout.Save(txn)
		return nil
	})
	return changed && err == nil, err
}

// Listed reports whether the catalog still has a generation.
func (c *Catalog) Listed(ctx context.Context, target *Generation) (bool, error) {
	g := Generation{Stored: at(target.KV.Key)}
	err := c.getSure(ctx, &g)
	return g.Exists(), err
}

// SourceAt returns some source of the committed view that holds an offset. If none
// is found the error is class Conflict: the snapshot may just be stale.
func (c *Catalog) SourceAt(ctx context.Context, s *Snapshot, o stream.Offset) (Source, error) {
	if o >= s.Layout.Checkpoint {
		commits, err := c.Commits(ctx, s.ID, o, 1)
		if err != nil {
			return Source{}, err
		}
		if len(commits) == 1 && commits[0].Contains(o) {
			return commits[0].Source, nil
		}
		return Source{}, s.Refuse(outcome.Conflict, "no source holds offset %d", o)
	}
	g, err := c.GenerationAt(ctx, s, o)
	return g.Source, err
}

// GenerationAt is SourceAt for an offset below the checkpoint.
func (c *Catalog) GenerationAt(ctx context.Context, s *Snapshot, o stream.Offset) (Generation, error) {
	seen := 0
	for g, err := range c.AllGenerations(ctx, s.ID, stream.Committed, o) {
		if err != nil || g.Contains(o) {
			return g, err
		}
		seen++
		if seen > 2*MaxMerge {
			break
		}
	}
	return Generation{}, s.Refuse(outcome.Conflict, "no source holds offset %d", o)
}

// Search returns the start of the first untrimmed source that is reached, or the
// stream's end. Once true, reached must stay true for later sources.
func (c *Catalog) Search(ctx context.Context, s *Snapshot, reached func(*Source) bool) (stream.Offset, error) {
	low, high := s.Layout.Trim, s.Head.End
	for low < high {
		source, err := c.SourceAt(ctx, s, low+(high-low)/2)
		if err != nil {
			return 0, err
		}
		if reached(&source) {
			high = max(source.Start, low)
		} else {
			low = min(source.End, high)
		}
	}
	return low, nil
}

// SweepCommits removes the records of the commits and pages beneath a stream's checkpoint.
// If there were any, it leaves a fresh snapshot in s.
func (c *Catalog) SweepCommits(ctx context.Context, s *Snapshot) error {
	return c.SweepCommitsOfEach(ctx, []*Snapshot{s})[0]
}

// SweepCommitsOfEach is SweepCommits for up to UpdatePage different streams. It returns an error for each.
func (c *Catalog) SweepCommitsOfEach(ctx context.Context, snapshots []*Snapshot) []error {
	errs := make([]error, len(snapshots))
	var unswept []int
	for i, s := range snapshots {
		if s.Layout.Swept < s.Layout.Checkpoint {
			unswept = append(unswept, i)
		}
	}
	parallel.Each(c.Width(streamsAtOnce), unswept, func(i int) { errs[i] = c.sweepToCheckpoint(ctx, &snapshots[i].Layout) })
	swept := slices.DeleteFunc(unswept, func(i int) bool { return errs[i] != nil })
	changes := make([]*Change, len(swept))
	for n, i := range swept {
		to := snapshots[i].Layout.Checkpoint
		changes[n] = &Change{Stream: snapshots[i].ID, Build: func(s *Snapshot, txn *provider.Txn) error {
			if s.Layout.Swept < to {
				s.Layout.Swept = to
				s.Layout.Save(txn)
			}
			return nil
		}}
	}
	c.UpdateEach(ctx, changes)
	for n, i := range swept {
		errs[i] = changes[n].Err
		if errs[i] == nil {
			*snapshots[i] = *changes[n].Snapshot
		}
	}
	return errs
}

func (c *Catalog) sweepToCheckpoint(ctx context.Context, l *Layout) error {
	for _, kind := range []byte{kindPage, kindCommit} {
		all := under(kind, uint64(l.ID()))
		if err := c.sweep(ctx, span{all.endingAfter(l.Swept).start, all.endingAfter(l.Checkpoint).start}); err != nil {
			return err
		}
	}
	return nil
}
