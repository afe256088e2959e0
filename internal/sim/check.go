package sim

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// log is one stream as its ops tell it.
type log struct {
	*run
	config stream.Config
	ops    []*op
	fates  map[int64]*fate // of the appends, by call
	// entries are those known to be committed, in order.
	entries []stream.Entry
	// impliedTrims has how far the view of each scan must have been trimmed, for what that left out.
	impliedTrims map[*op]stream.Offset
}

// fate is what an append's caller, or a later Settle, was told.
type fate struct {
	*op
	outcome outcome.Outcome
	// by is the op that first knew.
	by *op
}

func (r *run) check() {
	logs := map[stream.ID]*log{}
	for _, o := range r.ops {
		if o.stream == 0 {
			continue
		}
		if logs[o.stream] == nil {
			logs[o.stream] = &log{run: r, config: r.planOf(o).config, fates: map[int64]*fate{}, impliedTrims: map[*op]stream.Offset{}}
		}
		logs[o.stream].ops = append(logs[o.stream].ops, o)
	}
	for _, id := range slices.Sorted(maps.Keys(logs)) {
		l := logs[id]
		l.decide()
		for _, o := range l.ops {
			l.checkError(o)
			switch o.kind {
			case appending:
				l.checkOrder(o)
			case takingOver:
				l.checkTerm(o)
			case reading, following:
				l.checkEntries(o)
				l.checkCoverage(o)
			case getting:
				l.checkFound(o)
			case scanning:
				l.checkFound(o)
				l.checkScan(o)
			case holding:
				l.checkHold(o)
			default:
			}
		}
		if !r.failed() {
			l.checkLinearizable()
		}
	}
}

// decide gives each append its fate, and checks that every answer about it agrees.
func (l *log) decide() {
	for _, o := range l.ops {
		told, asked := outcome.Of(o.err), o
		switch o.kind {
		case appending:
			l.fates[o.call] = &fate{o, told, o}
		case settling:
			asked = o.of
			if f := l.fates[asked.call]; f.outcome == outcome.MayHaveCommitted {
				f.outcome, f.by = told, o
			} else if told != f.outcome && told != outcome.MayHaveCommitted {
				l.fail("two answers disagree:\n%v\n%v", f.by, o)
			}
		default:
			continue
		}
		var offsets int64
		for _, e := range asked.batch.Entries {
			offsets += e.Span
		}
		at := o.result.Attempt
		if (told == outcome.KnownCommitted) != (o.result.Range == at.Range && at.Valid()) || (told == outcome.MayHaveCommitted && !at.Valid()) ||
			(at.Valid() && int64(at.Range.End-at.Range.Start) != offsets) {
			l.fail("a result does not fit its outcome: %v: %+v", o, o.result)
		}
	}
	for _, f := range l.fates {
		if f.outcome == outcome.KnownCommitted {
			l.entries = append(l.entries, f.placed()...)
			if want := f.batch.ExpectedEnd; want != nil && *want != f.result.Attempt.Range.Start {
				l.fail("an append committed where it was not expected: %v", f.op)
			}
		}
	}
	slices.SortFunc(l.entries, func(a, b stream.Entry) int { return cmp.Compare(a.Offset, b.Offset) })
	for i := 1; i < len(l.entries); i++ {
		if a, b := &l.entries[i-1], &l.entries[i]; a.End() > b.Offset {
			l.fail("offset %d was given to two appends:\n%v\n%v", b.Offset, l.fateOf(a).by, l.fateOf(b).by)
		}
	}
}

// placed returns an append's entries as they would read back.
func (f *fate) placed() []stream.Entry {
	entries, at := slices.Clone(f.batch.Entries), f.result.Attempt.Range.Start
	for i := range entries {
		entries[i].Offset = at
		at = entries[i].End()
	}
	return entries
}

// fateOf returns that of the append which an entry names, or nil.
func (l *log) fateOf(e *stream.Entry) *fate {
	var call int64
	if len(e.Headers) == 1 {
		_, _ = fmt.Sscan(string(e.Headers[0].Value), &call) // no op has call 0
	}
	return l.fates[call]
}

// answers are the lasting classes that each kind of op can rightly meet here.
var answers = map[kind][]outcome.Class{
	appending:  {outcome.Fenced, outcome.Sealed, outcome.OffsetConflict, outcome.KeyConflict, outcome.PipelineBroken},
	settling:   {outcome.Expired},
	takingOver: {outcome.Fenced, outcome.Sealed},
	reading:    {outcome.Trimmed, outcome.EndOfStream, outcome.OutOfRange},
	following:  {outcome.Trimmed, outcome.OutOfRange},
	scanning:   {outcome.Trimmed, outcome.OutOfRange},
	trimming:   {outcome.Held, outcome.OutOfRange},
	holding:    {outcome.Trimmed, outcome.OutOfRange},
}

func (l *log) checkError(o *op) {
	_, typed := errors.AsType[*outcome.Error](o.err)
	switch class := outcome.ClassOf(o.err); {
	case o.err == nil:
		if o.kind == trimming && o.start < o.offset {
			l.fail("a trim fell short and did not say so: %v", o)
		}
	case !typed:
		l.fail("an error is not typed: %v", o)
	case class == outcome.Damaged:
		// A lie that is told twice passes for damage, and can have a sound generation quarantined for a while.
		if !l.rot && (!l.lies || o.node.role != worker) {
			l.fail("live data is gone: %v", o)
		}
	case class == outcome.Closed, class == outcome.Stopped:
		if !isClosed(o.node.down) {
			l.fail("a store that has not crashed has stopped: %v", o)
		}
	case class == outcome.Expired:
		if !slices.ContainsFunc(l.ops, func(d *op) bool { return d.kind == deleting && l.mayBePurged(d, o) }) {
			l.fail("an attempt expired too soon: %v", o)
		}
	case class == outcome.Unsupported && (o.key != nil || len(o.batch.ExpectedKeys) > 0):
		if !l.mayLackIndex(o) {
			l.fail("a stream was said to lack the key index that it has: %v", o)
		}
	case class == outcome.Held:
		if !slices.ContainsFunc(l.ops, func(h *op) bool {
			return h.kind == holding && h.call < o.back && h.offset < o.offset && outcome.Of(h.err) != outcome.KnownNotCommitted
		}) {
			l.fail("a trim was stopped by no hold: %v", o)
		}
	case !class.Transient() && class != outcome.NotFound && !slices.Contains(answers[o.kind], class):
		l.fail("an error makes no sense: %v", o)
	}
}

// timeless reports whether the clocks have been changed, so that no wait can be checked.
func (r *run) timeless() bool { return r.skews || r.RealTime }

// mayBePurged reports whether GC may have forgotten a deleted stream before an op came back.
func (l *log) mayBePurged(deletion, by *op) bool {
	return deletion.call < by.back && outcome.Of(deletion.err) != outcome.KnownNotCommitted &&
		(l.timeless() || by.to-deletion.from >= time.Second ||
			slices.ContainsFunc(l.run.ops, func(o *op) bool {
				return (o.kind == rushing || o.kind == erasing) && o.back > deletion.call && o.call < by.back
			}))
}

// checkOrder checks that a pipeline commits a prefix, and that a fenced writer commits nothing new.
func (l *log) checkOrder(o *op) {
	if l.fates[o.call].outcome != outcome.KnownCommitted {
		return
	}
	if b := o.behind; b != nil && (l.fates[b.call].outcome == outcome.KnownNotCommitted || b.result.Attempt.Range.End > o.result.Attempt.Range.Start) {
		l.fail("an append passed the one before it in its pipeline:\n%v\n%v", b, o)
	}
	for _, t := range l.ops {
		if o.of != nil && t.kind == takingOver && t.err == nil && o.of.back < t.call && t.back < o.call {
			l.fail("a fenced writer committed:\n%v\n%v", t, o)
		}
	}
}

func (l *log) checkTerm(o *op) {
	for _, t := range l.ops {
		if o.err == nil && t.kind == takingOver && t.err == nil && t.back < o.call && t.term > o.term {
			l.fail("a lower term took the stream:\n%v\n%v", t, o)
		}
	}
}

// checkHold checks that nothing saw a trim past a hold before its owner next touched it.
func (l *log) checkHold(o *op) {
	until := l.clock + 1
	for _, next := range l.ops {
		if (next.kind == holding || next.kind == releasing) && next.call > o.call {
			until = min(until, next.call)
		}
	}
	for _, seen := range l.ops {
		if o.err == nil && seen.back < until && max(seen.read.Trim, seen.start) > o.offset {
			l.fail("a trim passed a hold:\n%v\n%v", o, seen)
		}
	}
}

// checkCoverage checks that no read finds the stream compacted less far than an earlier one did.
// The committed entries up to there may have been trimmed since.
func (l *log) checkCoverage(o *op) {
	if o.err != nil || o.request.View != stream.Compacted {
		return
	}
	i := slices.IndexFunc(l.ops, func(seen *op) bool { return seen.back < o.call && seen.read.Coverage > o.read.Coverage })
	if i >= 0 {
		l.fail("the compacted view's coverage went back:\n%v\n%v", l.ops[i], o)
	}
}

// checkEntries checks that a read returned what was appended there, and left out only what compaction may.
func (l *log) checkEntries(o *op) {
	at := o.request.From
	if at == stream.Oldest {
		at = o.read.Trim
	}
	if class := outcome.ClassOf(o.err); o.kind == reading && o.err != nil {
		if rightly, bounded := map[outcome.Class]bool{
			outcome.Trimmed: at < o.read.Trim, outcome.EndOfStream: at == o.read.End, outcome.OutOfRange: at > o.read.End,
		}[class]; bounded && !rightly {
			l.fail("a read was refused what its own bounds hold: %v", o)
		}
		return
	} else if o.kind == reading && (at < o.read.Trim || o.read.Next > o.read.End) {
		l.fail("a read went outside its own bounds: %v", o)
	}
	present := map[string]bool{}
	for i := range o.read.Entries {
		e := &o.read.Entries[i]
		switch f := l.fateOf(e); {
		case f == nil || !slices.ContainsFunc(f.placed(), func(want stream.Entry) bool { return reflect.DeepEqual(&want, e) }):
			l.fail("a read returned what was not appended there: %+v\n%v", *e, o)
		case f.outcome == outcome.KnownNotCommitted:
			l.fail("a read returned an append that was said not to have committed:\n%v\n%v", f.by, o)
		case e.End() <= at || (i > 0 && e.Offset < at):
			l.fail("a read went backwards at offset %d: %v", e.Offset, o)
		}
		l.checkGap(o, stream.Range{Start: at, End: e.Offset}, present)
		at = e.End()
		if e.Key != nil {
			if present[string(e.Key)] && o.text == final && e.End() <= o.read.Coverage {
				l.fail("compaction kept key %q twice: %v", e.Key, o)
			}
			present[string(e.Key)] = true
		}
	}
	l.checkGap(o, stream.Range{Start: at, End: o.read.Next}, present)
	if o.kind == reading && len(o.read.Entries) == 0 && o.read.Next <= at {
		l.fail("a read neither moved nor failed: %v", o)
	}
}

// checkGap checks offsets that a read skipped. present has the keys that it returned before them.
func (l *log) checkGap(o *op, gap stream.Range, present map[string]bool) {
	if gap.Start >= gap.End {
		return
	} else if gap.End > o.read.Coverage {
		l.fail("a read skipped %v: %v", gap, o)
		return
	}
	for _, f := range l.fates {
		if r := f.result.Attempt.Range; f.outcome == outcome.MayHaveCommitted && r.End > gap.Start && r.Start < o.read.Coverage { // its stream is deleted, and it may have been what replaced them
			return
		}
	}
	for i, e := range l.entries {
		if e.End() <= gap.Start || e.Offset >= gap.End {
			continue
		}
		replaced := e.Key != nil && slices.ContainsFunc(l.entries[i+1:], func(later stream.Entry) bool {
			return later.Offset < o.read.Coverage && later.Key != nil && bytes.Equal(later.Key, e.Key)
		})
		if !replaced && (e.Key == nil || e.Value != nil) {
			l.fail("compaction lost the entry at %d: %v", e.Offset, o)
		} else if !replaced && present[string(e.Key)] {
			l.fail("the tombstone at %d is gone, and what it deleted is not: %v", e.Offset, o)
		} else if !replaced && !l.timeless() && o.to-l.fateOf(&e).from < l.config.Compaction.TombstoneAge {
			l.fail("the tombstone at %d is gone before its time: %v", e.Offset, o)
		}
	}
}
