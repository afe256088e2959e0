package sim

import (
	"bytes"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A get, a condition and a conflict each speak of one moment. So they are steps of the sequential model, whose state has
// each key's latest entry. A scan is many reads. It is compared with the log, and the model need only allow the trim that it implies.
//
// A lookup reads the trim before it reads the end. So a condition or a conflict may count
// on an entry that is trimmed during its call, but not on one that was trimmed before.

// keyStep returns what the model must allow at some moment of an op, for what that says of keys or of a scan's range. It may be nil.
func (l *log) keyStep(o *op) step {
	named, isConflict := conflictOf(o.err)
	switch {
	case isConflict:
		return l.conflictStep(o, named)
	case o.kind == scanning:
		return l.scanStep(o)
	case o.kind != getting || o.err != nil:
		return nil
	}
	return func(s *state) bool {
		latest := s.latest[keyNumber(o.key)]
		if len(o.read.Entries) == 0 {
			return !s.deleted && l.isAbsent(s, o.view, latest, o.to)
		}
		return !s.deleted && latest != nil && latest.Offset == o.offset && latest.Value != nil && s.startOf(o.view).seen < latest.End()
	}
}

// isAbsent reports whether a key with some latest entry, or none, can be absent from a view by some time.
func (l *log) isAbsent(s *state, view stream.View, latest *stream.Entry, by time.Duration) bool {
	return latest == nil || latest.Value == nil || l.reaches(s, view, latest.End(), by)
}

// reaches reports whether a view can have been trimmed up to an offset by some time. From then on it has been.
func (l *log) reaches(s *state, view stream.View, trim stream.Offset, by time.Duration) bool {
	l.age(s, by)
	start := s.startOf(view)
	start.seen = max(start.seen, trim)
	return trim <= min(start.allowed, s.end)
}

// conditionsHold reports whether an append's conditions on keys hold in the state that it commits in.
func (l *log) conditionsHold(s *state, f *fate) bool {
	by := f.by.to
	if f.outcome == outcome.MayHaveCommitted {
		by = time.Since(l.began)
	}
	for _, expected := range f.batch.ExpectedKeys {
		latest := s.latest[keyNumber(expected.Key)]
		if expected.Offset == stream.NoEntry && !l.isAbsent(s, stream.Compacted, latest, by) {
			return false
		}
		if expected.Offset != stream.NoEntry && (latest == nil || latest.Offset != expected.Offset || l.wasTrimmed(f.op, stream.Compacted, latest)) {
			return false
		}
	}
	return true
}

func (l *log) conflictStep(o *op, named stream.KeyOffset) step {
	i := slices.IndexFunc(o.batch.ExpectedKeys, func(c stream.KeyOffset) bool { return bytes.Equal(c.Key, named.Key) })
	return func(s *state) bool {
		if i < 0 || o.batch.ExpectedKeys[i].Offset == named.Offset {
			return false
		}
		switch latest := s.latest[keyNumber(named.Key)]; {
		case named.Offset != stream.NoEntry:
			return latest != nil && latest.Offset == named.Offset && latest.Value != nil && !l.wasTrimmed(o, stream.Compacted, latest)
		case latest != nil && latest.Offset == o.batch.ExpectedKeys[i].Offset: // even a tombstone holds, while it is there
			return l.mayHaveExpired(latest, o) || l.reaches(s, stream.Compacted, latest.End(), o.to)
		default:
			return l.isAbsent(s, stream.Compacted, latest, o.to)
		}
	}
}

// wasTrimmed reports whether anybody had been told, before an op began, that a view's trim had passed an entry.
func (l *log) wasTrimmed(o *op, view stream.View, e *stream.Entry) bool {
	return slices.ContainsFunc(l.ops, func(seen *op) bool {
		var trim stream.Offset
		switch {
		case seen.back > o.call:
		case seen.kind == trimming && view == stream.Committed:
			trim = seen.start
		case seen.kind == trimming && seen.view == 0 && seen.err == nil:
			trim = seen.offset
		case seen.request.View == view:
			trim = seen.read.Trim
		}
		return trim >= e.End()
	})
}

// mayHaveExpired reports whether an entry is a tombstone that compaction may have dropped before an op came back.
func (l *log) mayHaveExpired(e *stream.Entry, by *op) bool {
	return e.Value == nil && l.config.Compaction.Enabled && (l.timeless() || by.to-l.fateOf(e).from >= l.config.Compaction.TombstoneAge)
}

// mayLackIndex reports whether the stream can have been without a key index at some time in an op. Its reconfigurations do not overlap.
func (l *log) mayLackIndex(o *op) bool {
	lacks := !l.config.IndexKeys
	for _, c := range l.ops {
		switch {
		case c.kind != configuring || c.call > o.back:
		case !c.config.IndexKeys:
			lacks = true
		case c.err == nil && c.back < o.call:
			lacks = false
		}
	}
	return lacks
}

// wants reports whether an entry is one that a get or a scan asks for.
func (o *op) wants(e *stream.Entry) bool {
	return (o.key == nil || (e.Key != nil && bytes.Equal(e.Key, o.key))) && e.End() > o.scan.From && (o.scan.Until == 0 || e.Offset < o.scan.Until)
}

// checkFound checks each entry that a get or a scan has returned.
func (l *log) checkFound(o *op) {
	for i := range o.read.Entries {
		e := &o.read.Entries[i]
		switch f := l.fateOf(e); {
		case f == nil || f.outcome == outcome.KnownNotCommitted || !slices.ContainsFunc(f.placed(), func(want stream.Entry) bool { return reflect.DeepEqual(&want, e) }):
			l.fail("a search returned what was not committed there: %+v\n%v", *e, o)
		case !o.wants(e):
			l.fail("a search returned the entry at %d, of key %q, which it was not asked for: %v", e.Offset, e.Key, o)
		case i > 0 && (e.Offset == o.read.Entries[i-1].Offset || (e.Offset < o.read.Entries[i-1].Offset) != o.scan.Reverse):
			l.fail("a scan is out of order at offset %d: %v", e.Offset, o)
		case !o.scan.Follow && l.wasTrimmed(o, o.view, e):
			l.fail("a search returned the trimmed entry at %d: %v", e.Offset, o)
		}
	}
}

// returned is the range from the lowest of a scan's entries to the highest. It is empty at 0 if there are none.
func (o *op) returned() stream.Range {
	if len(o.read.Entries) == 0 {
		return stream.Range{}
	}
	first, last := &o.read.Entries[0], &o.read.Entries[len(o.read.Entries)-1]
	return stream.Range{Start: min(first.Offset, last.Offset), End: max(first.End(), last.End())}
}

// ranOut reports whether a scan went on to its end.
func (o *op) ranOut() bool { return o.err == nil && (o.limit == 0 || len(o.read.Entries) < o.limit) }

// passed returns the offsets that a scan has dealt with, of those that it must have seen.
func (l *log) passed(o *op) stream.Range {
	got := o.returned()
	end := got.End
	for _, seen := range l.ops {
		if seen.back < o.call {
			end = max(end, seen.result.Range.End, seen.read.End, seen.returned().End)
		}
	}
	switch {
	case o.ranOut():
		return stream.Range{End: end}
	case o.scan.Reverse && got.End > 0:
		return stream.Range{Start: got.Start, End: end}
	default:
		return stream.Range{End: got.End}
	}
}

// checkScan checks that a scan left out only what compaction or a trim may. It notes how far that trim must have come.
func (l *log) checkScan(o *op) {
	got, passed := o.returned(), l.passed(o)
	for i := range l.entries {
		e := &l.entries[i]
		switch {
		case !passed.Contains(e.Offset) || !o.wants(e):
		case slices.ContainsFunc(o.read.Entries, func(found stream.Entry) bool { return found.Offset == e.Offset }):
		case o.view == stream.Compacted && l.mayBeCompactedAway(o, e):
		case o.scan.From != stream.Oldest || (got.End > 0 && e.Offset > got.Start):
			l.fail("a scan left out the entry at %d: %v", e.Offset, o)
		case o.scan.Until != 0:
			l.impliedTrims[o] = min(e.End(), o.scan.Until)
		default:
			l.impliedTrims[o] = e.End()
		}
	}
	if outcome.ClassOf(o.err) == outcome.Trimmed {
		if o.scan.Reverse && o.scan.From == stream.Oldest {
			l.fail("a reverse scan did not stop at the start: %v", o)
		}
		l.impliedTrims[o] = max(l.impliedTrims[o], max(o.scan.From, 0)+1)
	}
}

// mayBeCompactedAway reports whether a scan of the compacted view may lack an entry.
func (l *log) mayBeCompactedAway(o *op, e *stream.Entry) bool {
	coverage := stream.Offset(math.MaxInt64)
	for _, later := range l.ops {
		if later.call > o.back && later.err == nil && later.request.View == stream.Compacted {
			coverage = min(coverage, later.read.Coverage)
		}
	}
	if !l.config.Compaction.Enabled || e.Key == nil || e.Offset >= coverage {
		return false
	}
	// A scan of one key that has no Until must find whatever has replaced the entry, unless that has gone too.
	mustFindNewer := o.key != nil && o.scan.Until == 0 && e.Offset >= o.returned().End
	for _, f := range l.fates {
		if f.outcome == outcome.KnownNotCommitted || f.call > o.back || f.result.Attempt.Range.End <= e.Offset {
			continue
		}
		for _, other := range f.placed() {
			if other.Key == nil || !bytes.Equal(other.Key, e.Key) || other.Offset < e.Offset || other.Offset >= coverage {
				continue
			}
			if l.mayHaveExpired(&other, o) || (other.Offset > e.Offset && !mustFindNewer) {
				return true
			}
		}
	}
	return false
}

func (l *log) scanStep(o *op) step {
	end, trim := o.returned().End, l.impliedTrims[o]
	switch {
	case outcome.ClassOf(o.err) == outcome.OutOfRange:
		return func(s *state) bool { return o.scan.From > s.end }
	case end == 0 && trim == 0:
		return nil
	}
	return func(s *state) bool { return s.end >= end && l.reaches(s, o.view, trim, o.to) }
}
