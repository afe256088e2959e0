package gc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Retention by age goes by each source's Latest, which is the highest time of all the stream's
// entries up to there, trimmed ones too. So after one entry that is dated decades ahead, no
// source ever looks old again. Such a stream is called misdated.
//
// In a misdated stream GC reads the entries' own times instead. The rule stays the same: a prefix
// goes once every entry in it is too old. So the entry from the future still holds back all that
// follows it, until someone trims past it. Diagnose reports that.

// maxExpirySources bounds the sources that are read for one stream in one pass, unless that may leave no retention to the next.
const maxExpirySources = 4096

// frontier is how far a stream's entries are known to have expired.
type frontier struct {
	// Every entry from start up to offset has a time before cutoff.
	start, offset stream.Offset
	cutoff        int64
	// found says that the entry at offset has not expired. time is its time, and view the view that it was read from.
	found bool
	time  int64
	view  stream.View
}

// misdated reports whether a stream with retention by age has ever had an entry from the future.
func misdated(s *catalog.Snapshot, now int64) bool {
	return s.Layout.Retention.Age > 0 && catalog.Ahead(s.Head.Latest, now)
}

// expired returns the offset below which a misdated stream can be trimmed, going by its entries'
// own times, and the frontier that decides it. Retention is known to give up all below from.
func (p *pass) expired(ctx context.Context, s *catalog.Snapshot, from stream.Offset) (before stream.Offset, f frontier, err error) {
	l := &s.Layout
	cutoff := p.e.cat.Now() - int64(l.Retention.Age)
	from = max(from, l.CompactedTrim)
	f = p.e.frontiers.get(s.ID)
	if from < f.start || from > f.offset || cutoff < f.cutoff { // it was trimmed since, or retention keeps more now
		f = frontier{start: from, offset: from}
	}
	f.cutoff = cutoff
	// The entry that stopped the last pass may have expired since. If only the compacted view has it, compaction may have removed it.
	if f.time < cutoff || f.offset < l.Trim || f.view == stream.Compacted {
		f.found = false
	}
	for read := 0; !f.found && f.offset < s.Head.End && (read < maxExpirySources || p.PurgeNow) && err == nil; read++ {
		err = p.advance(ctx, s, &f)
	}
	p.e.frontiers.set(s.ID, f)

	switch {
	case err != nil || f.offset < l.Trim: // the prefix that only the compacted view holds goes as a whole
		return 0, f, err
	case f.offset == s.Head.End:
		return f.offset, f, nil
	}
	source, err := p.e.cat.SourceAt(ctx, s, f.offset)
	return max(source.Start, l.Trim), f, err
}

// advance moves a frontier through one source, to its end or its first entry that has not expired.
func (p *pass) advance(ctx context.Context, s *catalog.Snapshot, f *frontier) error {
	cat := p.e.cat
	source, view, end, err := p.sourceAt(ctx, s, f.offset)
	if err != nil {
		return err
	}
	from, err := p.skipExpiredBlocks(ctx, &source, f.offset, f.cutoff)
	if err == nil && from < end {
		errFound := errors.New("found") // only stops the visit
		err = cat.Each(ctx, &source, view, from, cat.Fetch, func(e *stream.Entry) error {
			if e.Offset >= end || e.Time.UnixNano() < f.cutoff {
				return nil
			}
			f.offset = max(e.Offset, f.offset)
			f.found = true
			f.time = e.Time.UnixNano()
			f.view = view
			return errFound
		})
	}
	switch {
	case f.found:
		return nil
	case outcome.ClassOf(err) == outcome.Damaged:
		// The source may just have been retired and deleted.
		if now, readErr := cat.Snapshot(ctx, s.ID); readErr == nil && now.Layout.Counter != s.Layout.Counter {
			return s.Refuse(outcome.Conflict, "its layout has changed")
		}
	case err == nil:
		f.offset = end
	}
	return err
}

// sourceAt returns the source that keeps an offset, its view, and the end of what it keeps.
func (p *pass) sourceAt(ctx context.Context, s *catalog.Snapshot, offset stream.Offset) (catalog.Source, stream.View, stream.Offset, error) {
	// The committed view lacks the entries up to end. The generation to read must hold last.
	end, last := s.Layout.Trim, s.Layout.Trim-1
	if offset >= s.Layout.Trim {
		source, err := p.e.cat.SourceAt(ctx, s, offset)
		if err != nil || !source.Lost || offset >= s.Layout.Coverage {
			return source, stream.Committed, source.End, err
		}
		// The compacted view still has what it took from a range before that was lost.
		end, last = source.End, offset
	}
	gens, err := p.e.cat.Generations(ctx, s.ID, stream.Compacted, last, 1)
	if err == nil && len(gens) == 0 {
		err = s.Refuse(outcome.Conflict, "no compacted generation holds offset %d", offset)
	}
	if err != nil {
		return catalog.Source{}, 0, 0, err
	}
	return gens[0].Source, stream.Compacted, min(end, gens[0].End), nil
}

// skipExpiredBlocks returns the offset from which a source's entries must be read. A generation's
// table has each block's own highest time, and a commit's has 0 in its place.
func (p *pass) skipExpiredBlocks(ctx context.Context, source *catalog.Source, from stream.Offset, cutoff int64) (stream.Offset, error) {
	table, err := p.blockTable(ctx, source)
	if err != nil {
		return 0, err
	}
	for b, err := range source.Blocks(table) {
		if err != nil {
			return 0, source.Damage(b.Range, err)
		}
		if b.End > from && (b.Latest == 0 || b.Latest >= cutoff) {
			return max(from, b.Start), nil
		}
	}
	return source.End, nil
}

// blockTable returns a source's table of blocks, which it fetches if the catalog does not hold it.
func (p *pass) blockTable(ctx context.Context, source *catalog.Source) ([]byte, error) {
	if b, apart := source.TableBlock(); apart {
		return p.e.cat.FetchBlock(ctx, source, b)
	}
	return source.Table, nil
}

// futureEntry finds the entry from the future that retention by age has stopped at.
func (p *pass) futureEntry(ctx context.Context, s *catalog.Snapshot) (finding diagnosis.Finding, err error) {
	from, _, err := p.retainedByLatest(ctx, s)
	if err != nil {
		return finding, err
	}
	_, f, err := p.expired(ctx, s, from)
	if err != nil || !f.found || !catalog.Ahead(f.time, p.e.cat.Now()) {
		return finding, err
	}
	return diagnosis.Finding{
		Bottleneck: diagnosis.WrongTime, Stream: s.Layout.Name, Operation: "retention", Weight: int64(s.Head.End - f.offset),
		Evidence: fmt.Sprintf("retention by age has stopped at the entry at offset %d, which is dated %s; it keeps the %d offsets from there on",
			f.offset, time.Unix(0, f.time).UTC().Format(time.RFC3339), s.Head.End-f.offset),
	}, nil
}
