package sim

import (
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// state is a stream as one sequential object. Retention trims when it likes, and a
// trim that is tried again takes effect in steps. So trim is the last start that was
// seen, and the next may be anywhere from there up to allowed.
type state struct {
	end, trim, allowed    stream.Offset
	sealed, deleted, over bool
}

// step changes a state, and reports whether it could happen in it.
type step func(*state) bool

func (s *state) sees(trim stream.Offset) bool {
	was := s.trim
	s.trim = trim
	return !s.deleted && was <= trim && trim <= min(s.allowed, s.end)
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
			effect(l.fates[o.call].outcome, l.fates[o.call].by, func(s *state) bool {
				legal := s.end == at.Start && !s.sealed && !s.deleted
				s.end, s.allowed = at.End, max(s.allowed, allowed)
				return legal
			})
		case reading:
			if class == 0 || slices.Contains(answers[reading], class) {
				add(func(s *state) bool {
					if o.request.View == stream.Compacted { // its start may lag the committed view's
						return !s.deleted && s.end == o.read.End && o.read.Trim <= s.allowed
					}
					return s.end == o.read.End && s.sealed == o.read.Sealed && s.sees(o.read.Trim)
				})
			}
		case following:
			add(func(s *state) bool {
				return (len(o.read.Entries) == 0 || s.end >= o.read.Next) && (o.err != nil || s.sealed)
			})
		case trimming:
			if class == outcome.Held || outcome.Of(o.err) != outcome.KnownNotCommitted {
				add(func(s *state) bool { s.allowed = max(s.allowed, o.offset); return true })
			}
			if class == outcome.Held || class == 0 {
				add(func(s *state) bool { return s.sees(o.start) })
			}
		case sealing:
			effect(outcome.Of(o.err), o, func(s *state) bool { s.sealed = true; return !s.deleted })
		case deleting:
			effect(outcome.Of(o.err), o, func(s *state) bool { s.deleted = true; return true })
		default:
		}
	}
	if verdict := porcupine.CheckOperationsTimeout(model, ops, time.Minute); verdict != porcupine.Ok {
		l.fail("the history of stream %s/%.4s is not linearizable (%s)", l.ops[0].name, l.ops[0].stream, verdict)
	}
}

// retained returns how far retention may trim a stream that ends at end.
func (l *log) retained(end stream.Offset) stream.Offset {
	left, at := l.config.Retention.Bytes, end
	for _, e := range slices.Backward(l.entries) {
		if left > 0 && e.Offset < end {
			if e.End() != at { // an append of unknown fate lies between, and may be enough
				return at
			}
			if left, at = left-e.Size(), e.Offset; left <= 0 {
				return at
			}
		}
	}
	if left > 0 {
		return at // 0, unless such an append came first
	}
	return 0
}
