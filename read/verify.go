package read

import (
	"context"
	"errors"
	"reflect"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// VerifyOptions configures a verification. If a callback panics, the verification
// stops with an error of class Panicked.
type VerifyOptions struct {
	// OnDamage is given each piece of damage as it is found.
	OnDamage func(*outcome.Error)
	// OnProgress is given the totals so far, now and then.
	OnProgress func(VerifyReport)
}

// VerifyReport counts what was checked.
type VerifyReport struct {
	Streams     int64 `json:"streams"`
	Commits     int64 `json:"commits"`
	Generations int64 `json:"generations"`
	Bytes       int64 `json:"bytes"`
	Damaged     int64 `json:"damaged"`
}

// Verify reads every live commit, generation and blob past the caches, and checks that the
// catalog covers each stream with no gap and protects every root that it uses. It
// quarantines the generations that are bad, and lifts that from those that are sound.
// It goes on past damage, and at the end returns class Damaged if there was any.
// What it finds is stored, and a diagnosis shows it for as long as it lasts.
func (e *Engine) Verify(ctx context.Context, opts VerifyOptions) (VerifyReport, error) {
	if err := e.checkOpen(); err != nil {
		return VerifyReport{}, err
	}
	v, began := verifier{e: e, opts: opts}, e.cat.Now()
	err := v.all(ctx)
	v.settleFound(ctx, began, err == nil)
	if err == nil && v.report.Damaged > 0 {
		err = outcome.New(outcome.Damaged, "found in %d places", v.report.Damaged)
	}
	return v.report, err
}

// verifier is one call of Verify, Sweep or VerifyCopy.
//
// The store goes on working meanwhile, so whatever looks wrong may only have been trimmed, merged or
// collected since the snapshot. The verifier therefore reads the layout again before it
// reports anything, and reports only what the stream still needs.
type verifier struct {
	e      *Engine
	opts   VerifyOptions
	report VerifyReport
	err    error // what stopped the verification

	found found
	sweep sweeping
	// ofCopy says that only the presence and the checksums of untrimmed bytes are checked, and that nothing is written.
	ofCopy bool
	// from is the offset from which the source in hand is read.
	from stream.Offset
}

// all checks every stream and blob, and returns what stopped it.
func (v *verifier) all(ctx context.Context) error {
	err := v.e.cat.VisitAll(ctx, func(s *catalog.Snapshot) {
		if v.err == nil && !s.Layout.Deleted {
			v.stream(ctx, s)
		}
	}, v.unreadable)
	if err != nil {
		return err
	}
	v.blobs(ctx)
	return v.err
}

// note records an error, and reports whether to go on.
func (v *verifier) note(name string, err error) bool {
	if outcome.ClassOf(err) == outcome.Damaged {
		v.report.Damaged++
		v.e.rec.Note(diagnosis.Finding{Bottleneck: diagnosis.Damage, Stream: name, Root: v.keep(err)}, err)
		if damage, ok := errors.AsType[*outcome.Error](outcome.About(err, name)); ok && v.opts.OnDamage != nil {
			v.tell("OnDamage", func() { v.opts.OnDamage(damage) })
		}
	} else if err != nil && v.err == nil {
		v.err = outcome.About(err, name)
	}
	return v.err == nil
}

// tell runs one of the host's callbacks, unless the verification has stopped.
func (v *verifier) tell(name string, callback func()) {
	if v.err == nil {
		v.err = guard.Do(name, callback)
	}
}

// blobs checks that the blob of each of the host's records can be read.
func (v *verifier) blobs(ctx context.Context) {
	if v.err != nil {
		return
	}
	for r, err := range v.e.cat.AllHostRecords(ctx) {
		v.found.stream, v.found.blob = 0, 0
		if err == nil && r.Blob.Root != 0 {
			v.found.blob = r.Blob.Root
			_, err = v.e.cat.ReadBlob(ctx, &r)
			v.report.Bytes += r.Blob.Size
		}
		if err != nil && outcome.ClassOf(err) != outcome.Conflict {
			namespace, key := r.Name()
			if !v.note("", outcome.Wrap(outcome.ClassOf(err), err, "record %q of namespace %q", key, namespace)) {
				return
			}
		}
		if !v.pacedBlob(ctx, r.Blob) {
			return
		}
	}
}

func (v *verifier) stream(ctx context.Context, s *catalog.Snapshot) {
	v.report.Streams++
	v.found.stream, v.found.blob = s.ID, 0
	l := &s.Layout
	if !s.Head.Exists() {
		v.note(l.Name, outcome.New(outcome.Damaged, "its head record is missing"))
		return
	}
	v.name(ctx, s)
	v.generations(ctx, s, stream.Committed, stream.Range{Start: l.Trim, End: l.Materialized})
	v.generations(ctx, s, stream.Compacted, stream.Range{Start: l.CompactedTrim, End: l.Coverage})
	v.commits(ctx, s)
	v.holds(ctx, s)
	v.keyRuns(ctx, s)
}

// keyRuns checks the runs of a stream's key index. They are derived, so a bad one is no damage: it is dropped, and built again.
func (v *verifier) keyRuns(ctx context.Context, s *catalog.Snapshot) {
	if v.ofCopy || v.err != nil {
		return
	}
	cat := v.e.cat
	for run, err := range cat.KeyRunsOf(ctx, s.ID, s.ID) {
		for i := 0; err == nil && i < len(run.Segments); i++ {
			segment := &run.Segments[i]
			err = cat.FetchChecked(ctx, run.Root(), segment.Pos, make([]byte, segment.Size), segment.Sum)
			v.report.Bytes += segment.Size
			if !v.pace(ctx, v.allowance(run.Root())) {
				return
			}
		}
		if outcome.ClassOf(err) == outcome.Damaged && run.Exists() { // otherwise it is the listing that has failed
			_ = cat.DropKeyRun(ctx, &run) // a process that may not write leaves that to the next
			continue
		}
		if !v.note(s.Layout.Name, err) {
			return
		}
	}
}

// name checks that a stream's name leads to it.
func (v *verifier) name(ctx context.Context, s *catalog.Snapshot) {
	id, err := v.e.cat.Lookup(ctx, s.Layout.Name)
	if outcome.ClassOf(err) == outcome.Damaged {
		v.note(s.Layout.Name, err)
		return
	}
	answered := err == nil || outcome.ClassOf(err) == outcome.NotFound
	if answered && id != s.ID && v.currentLayout(ctx, s) != nil {
		v.note(s.Layout.Name, outcome.New(outcome.Damaged, "its name does not lead to it"))
	}
}

// holds checks that the state of each of a stream's holds can be read.
func (v *verifier) holds(ctx context.Context, s *catalog.Snapshot) {
	if s.Layout.Holds == 0 {
		return
	}
	for hold, err := range v.e.cat.Holds(ctx, s.ID) {
		v.found.blob = 0
		if err == nil {
			v.found.blob = hold.Blob.Root
			_, err = v.e.cat.HoldState(ctx, &hold)
			v.report.Bytes += hold.Blob.Size
		}
		if class := outcome.ClassOf(err); class == outcome.Conflict || class == outcome.NotFound {
			continue // the hold has changed or gone since it was listed
		}
		if !v.note(s.Layout.Name, err) || !v.pacedBlob(ctx, hold.Blob) {
			return
		}
	}
}

// currentLayout returns a stream's layout after something was found amiss, or nil if the stream
// is gone. Whatever that layout still needs, GC cannot have taken before.
func (v *verifier) currentLayout(ctx context.Context, s *catalog.Snapshot) *catalog.Layout {
	now, err := v.e.cat.Snapshot(ctx, s.ID)
	if err != nil {
		if outcome.ClassOf(err) != outcome.NotFound {
			v.note(s.Layout.Name, err)
		}
		return nil
	}
	return &now.Layout
}

// gap reports a range that a scan of generations, or with view 0 of commits, found nothing for.
func (v *verifier) gap(ctx context.Context, s *catalog.Snapshot, view stream.View, r stream.Range) {
	if r.Start >= r.End || v.err != nil {
		return
	}
	if view != 0 { // the scan may have passed a place just before a merge filled it
		gens, err := v.e.cat.Generations(ctx, s.ID, view, r.Start, 2*catalog.MaxMerge)
		if outcome.ClassOf(err) != outcome.Damaged && !v.note(s.Layout.Name, err) {
			return
		}
		for i := range gens {
			if gens[i].Contains(r.Start) {
				r.Start = gens[i].End
			}
		}
	}
	l := v.currentLayout(ctx, s)
	if l == nil {
		return
	}
	r.Start = max(r.Start, l.TrimOf(view))
	if view == 0 {
		r.Start = max(r.Start, l.Checkpoint)
	}
	if r.Start < r.End {
		gap := outcome.New(outcome.Damaged, "the catalog lists nothing that holds them")
		gap.Damage = &outcome.Damage{Start: int64(r.Start), End: int64(r.End), Root: "the catalog"}
		v.note(s.Layout.Name, gap)
	}
}

// generations checks each generation of a view, and that together they cover need.
func (v *verifier) generations(ctx context.Context, s *catalog.Snapshot, view stream.View, need stream.Range) {
	// They come in the order of their ends, so a later one may fill an earlier gap.
	var gaps []stream.Range
	covered := need.Start
	for g, err := range v.e.cat.AllGenerations(ctx, s.ID, view, need.Start) {
		if !v.note(s.Layout.Name, err) {
			return
		}
		if err != nil {
			continue
		}
		v.report.Generations++
		gaps = gapsBefore(gaps, g.Start)
		if g.Start > covered {
			gaps = append(gaps, stream.Range{Start: covered, End: g.Start})
		}
		covered = max(covered, g.End)
		if v.takes(ctx, s, &g.Source, &g) {
			v.generation(ctx, s, view, &g)
		}
	}
	for _, gap := range append(gaps, stream.Range{Start: covered, End: need.End}) {
		v.gap(ctx, s, view, gap)
	}
}

// gapsBefore cuts gaps, which are in order, down to what lies before an offset.
func gapsBefore(gaps []stream.Range, at stream.Offset) []stream.Range {
	for len(gaps) > 0 && at < gaps[len(gaps)-1].End {
		last := &gaps[len(gaps)-1]
		last.End = at
		if at <= last.Start {
			gaps = gaps[:len(gaps)-1]
		}
	}
	return gaps
}

// generation checks one generation, and sets or lifts its quarantine.
func (v *verifier) generation(ctx context.Context, s *catalog.Snapshot, view stream.View, g *catalog.Generation) {
	bad, unprotected := v.source(ctx, s, &g.Source, view, g.Number)
	if len(bad) > 0 || unprotected != nil {
		listed, err := v.e.cat.Listed(ctx, g)
		if !v.note(s.Layout.Name, err) || !listed {
			return
		}
		if l := v.currentLayout(ctx, s); l == nil || g.End <= l.TrimOf(view) {
			return
		}
	}
	for _, err := range append(bad, unprotected) {
		v.note(s.Layout.Name, err)
	}
	if v.err == nil && !v.ofCopy && g.Quarantined != (len(bad) > 0) {
		v.e.setQuarantine(ctx, s, g, errors.Join(bad...))
	}
}

// commits checks each commit, and that together they cover the stream from its checkpoint to its end.
func (v *verifier) commits(ctx context.Context, s *catalog.Snapshot) {
	covered := v.firstCommit(s)
	var page catalog.Page
	for c, err := range v.e.cat.AllCommits(ctx, s.ID, covered) {
		if !v.note(s.Layout.Name, err) {
			return
		}
		if err != nil {
			continue
		}
		if c.Start >= s.Head.End {
			break
		}
		v.report.Commits++
		v.gap(ctx, s, 0, stream.Range{Start: covered, End: c.Start})
		covered = c.End
		if !v.takes(ctx, s, &c.Source, nil) {
			continue
		}
		bad, unprotected := v.source(ctx, s, &c.Source, stream.Committed, 0)
		if !s.Head.Profile.UsesLedgers() && !v.ofCopy {
			bad = append(bad, v.indexed(ctx, s, &c.Source, &page)...)
		}
		if len(bad) > 0 || unprotected != nil {
			if l := v.currentLayout(ctx, s); l == nil || c.End <= l.Checkpoint {
				continue
			}
		}
		for _, err := range append(bad, unprotected) {
			v.note(s.Layout.Name, err)
		}
	}
	v.gap(ctx, s, 0, stream.Range{Start: covered, End: s.Head.End})
}

// indexed checks that an index page, if one holds a commit, agrees with it. page is the last one read.
func (v *verifier) indexed(ctx context.Context, s *catalog.Snapshot, c *catalog.Source, page *catalog.Page) []error {
	if page.Range().End <= c.Start {
		pages, err := v.e.cat.Pages(ctx, s.ID, c.Start, 1)
		if !v.note(s.Layout.Name, err) || len(pages) == 0 {
			return nil
		}
		*page = pages[0]
	}
	for i := range page.Sources {
		if listed := &page.Sources[i]; listed.Contains(c.Start) && !reflect.DeepEqual(listed, c) {
			return []error{c.Damage(c.Range, outcome.New(outcome.Damaged, "an index page disagrees with the commit"))}
		}
	}
	return nil
}

// source returns the damage in a source's bytes, with adjacent blocks joined, and
// whether the catalog fails to protect it. GC may be the cause of either.
func (v *verifier) source(ctx context.Context, s *catalog.Snapshot, src *catalog.Source, view stream.View, generation uint64) (bad []error, unprotected error) {
	cat := v.e.cat
	var entry stream.Entry
	var last *outcome.Damage
	for block, err := range cat.Walk(ctx, src, v.from, cat.Fetch) {
		if err == nil && !v.ofCopy {
			decoder := format.NewDecoder(block.Data, block.Range, view)
			for decoder.Next(&entry) {
				continue
			}
			err = src.Damage(block.Range, decoder.Err())
		}
		v.report.Bytes += block.Size
		found, _ := errors.AsType[*outcome.Error](err)
		switch {
		case err == nil:
		case found == nil || found.Damage == nil:
			v.note(s.Layout.Name, err)
			return nil, nil
		case last != nil && last.End == found.Damage.Start:
			last.End = found.Damage.End
		default:
			bad, last = append(bad, err), found.Damage
		}
		if !v.pacedBlock(ctx, block.End, len(bad) > 0) {
			return nil, nil
		}
	}
	v.found.badBytes = bad
	if v.ofCopy {
		return bad, nil
	}
	if v.opts.OnProgress != nil {
		v.tell("OnProgress", func() { v.opts.OnProgress(v.report) })
	}
	return bad, cat.Protects(ctx, s.ID, src, generation)
}
