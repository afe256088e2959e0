package sim

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// state is a stream as one sequential object.
type state struct {
	end                   stream.Offset
	committed, compacted  start
	sealed, deleted, over bool
	// latest has the last entry that was appended with each of keys, or nil.
	latest [len(keys)]*stream.Entry
}

// start is where a view begins. Retention trims when it likes, and a trim that is tried
// again takes effect in steps. So the next start may be anywhere from seen up to allowed.
type start struct{ seen, allowed stream.Offset }

// step changes a state, and reports whether it could happen in it.
type step func(*state) bool

// allow lets both views be trimmed, or the committed one alone.
func (s *state) allow(before stream.Offset, only stream.View) {
	s.committed.allowed = max(s.committed.allowed, before)
	if only == 0 {
		s.compacted.allowed = max(s.compacted.allowed, before)
	}
}

func (s *state) startOf(view stream.View) *start {
	if view == stream.Compacted {
		return &s.compacted
	}
	return &s.committed
}

func (s *state) sees(view *start, trim stream.Offset) bool {
	was := view.seen
	view.seen = trim
	return !s.deleted && was <= trim && trim <= min(view.allowed, s.end)
}

var model = porcupine.Model{
	Init: func() any { return state{} },
	Step: func(before, input, _ any) (bool, any) {
		s, _ := before.(state)
		do, _ := input.(step)
		return do(&s), s
	},
}

// checkLinearizable checks that some one order of a stream's ops explains all their answers.
func (l *log) checkLinearizable() {
	verdict := l.linearize(l.clock)
	if verdict == porcupine.Ok {
		return
	}
	if verdict != porcupine.Illegal || l.linearize(0) != porcupine.Ok {
		l.fail("the history of stream %s/%.4s is not linearizable (%s)", l.ops[0].name, l.ops[0].stream, verdict)
		return
	}
	first := sort.Search(len(l.ops)-1, func(i int) bool { return l.linearize(l.ops[i].call) != porcupine.Ok })
	l.fail("a search or a condition on a key is not linearizable: %v", l.ops[first])
}

// linearize looks for such an order. It heeds the searches and the conditions on keys only of the ops up to some call.
func (l *log) linearize(keysUpTo int64) porcupine.CheckResult {
	// An op that may have taken effect can do so at any later time, or after all is over.
	ops := []porcupine.Operation{{Call: l.clock + 1, Return: l.clock + 2, Input: step(func(s *state) bool { s.over = true; return true })}}
	for _, o := range l.ops {
		add := func(do step) { ops = append(ops, porcupine.Operation{Call: o.call, Return: o.back, Input: do}) }
		effect := func(told outcome.Outcome, by *op, do step) {
			switch told {
			case outcome.KnownCommitted:
				ops = append(ops, porcupine.Operation{Call: o.call, Return: by.back, Input: do})
			case outcome.MayHaveCommitted:
				ops = append(ops, porcupine.Operation{Call: o.call, Return: l.clock + 3, Input: step(func(s *state) bool { return s.over || do(s) })})
			default:
			}
		}
		if do := l.keyStep(o); do != nil && o.call <= keysUpTo {
			add(do)
		}
		class := outcome.ClassOf(o.err)
		switch class {
		case outcome.NotFound:
			add(func(s *state) bool { return s.deleted })
		case outcome.Sealed:
			add(func(s *state) bool { return s.sealed })
		case outcome.OffsetConflict:
			add(func(s *state) bool { return s.end != *o.batch.ExpectedEnd })
		default:
		}
		switch o.kind {
		case appending:
			at := o.result.Attempt.Range
			allowed := l.retained(at.End)
			f := l.fates[o.call]
			placed := f.placed()
			effect(f.outcome, f.by, func(s *state) bool {
				legal := s.end == at.Start && !s.sealed && !s.deleted && (o.call > keysUpTo || l.conditionsHold(s, f))
				for i := range placed {
					if e := &placed[i]; e.Key != nil {
						s.latest[keyNumber(e.Key)] = e
					}
				}
				s.end = at.End
				s.allow(allowed, 0)
				return legal
			})
		case reading:
			if class == 0 || slices.Contains(answers[reading], class) {
				add(func(s *state) bool {
					l.age(s, o.to)
					return s.end == o.read.End && s.sealed == o.read.Sealed && s.sees(s.startOf(o.request.View), o.read.Trim)
				})
			}
		case following:
			add(func(s *state) bool {
				return (len(o.read.Entries) == 0 || s.end >= o.read.Next) && (o.err != nil || (s.sealed && s.end == o.read.Next))
			})
		case trimming:
			if class == outcome.Held || outcome.Of(o.err) != outcome.KnownNotCommitted {
				add(func(s *state) bool { s.allow(o.offset, o.view); return true })
			}
			if class == outcome.Held || class == 0 {
				add(func(s *state) bool { l.age(s, o.to); return s.sees(&s.committed, o.start) })
			}
		case sealing:
			effect(outcome.Of(o.err), o, func(s *state) bool { s.sealed = true; return !s.deleted })
		case deleting:
			effect(outcome.Of(o.err), o, func(s *state) bool { s.deleted = true; return true })
		default:
		}
	}
	return porcupine.CheckOperationsTimeout(model, ops, time.Minute)
}

// retained returns how far retention may trim a stream that ends at end.
func (l *log) retained(end stream.Offset) stream.Offset {
	left, at := l.config.Retention.Bytes, end
	for _, e := range slices.Backward(l.entries) {
		if left > 0 && e.Offset < end {
			if e.End() != at { // an append of unknown fate lies between, and may be enough
				return at
			}
			left, at = left-e.Size(), e.Offset
			if left <= 0 {
				return at
			}
		}
	}
	if left > 0 {
		return at // 0, unless such an append came first
	}
	return 0
}

// age allows what retention by age may have trimmed by some time. That stops at the first young entry
// that some view must still hold. One that may have been trimmed already keeps no older one behind it.
func (l *log) age(s *state, by time.Duration) {
	if l.config.Retention.Age == 0 {
		return
	}
	cutoff := l.began.Add(by - l.config.Retention.Age)
	for _, e := range l.entries {
		if !l.timeless() && e.End() > s.compacted.allowed && e.Time.After(cutoff) {
			s.allow(e.Offset, 0)
			return
		}
	}
	s.allow(math.MaxInt64, 0)
}
