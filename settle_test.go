package headwater_test

import (
	"encoding/binary"
	"encoding/json"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// cutOff gives the next append's commit a fault, and then lets the store reach no metadata.
func cutOff(n *node, kind faults.Kind) {
	var sent atomic.Bool
	n.Inject(func(c faults.Call) faults.Fault {
		if sent.Load() {
			return faults.Fault{Kind: faults.LoseRequest}
		} else if writing(commitKeys)(c) {
			sent.Store(true)
			return faults.Fault{Kind: kind}
		}
		return faults.Fault{}
	})
}

// inDoubt returns the attempt of an append whose store was cut off.
func inDoubt(n *node, s *handle, kind faults.Kind, value string) stream.Attempt {
	n.w.Helper()
	cutOff(n, kind)
	res, err := s.Append(n.w.within(time.Second), texts(value)...)
	is(n.w, err, outcome.Timeout, outcome.MayHaveCommitted)
	// It crosses to other processes as text.
	text, err := json.Marshal(res.Attempt)
	ok(n.w, err)
	var attempt stream.Attempt
	ok(n.w, json.Unmarshal(text, &attempt))
	return attempt
}

func TestALaneSettlesAFaultByItself(t *testing.T) {
	steps := map[string]func(faults.Call) bool{"write": walWrite, "commit": writing(commitKeys), "reserve": writing(rootKeys), "acquire": writing(headKeys)}
	for name, step := range steps {
		t.Run(name, func(t *testing.T) {
			for _, kind := range []faults.Kind{faults.Fail, faults.LoseRequest, faults.LoseReply, faults.LandLate} {
				eachWAL(t, func(w *world, config stream.Config) {
					n := w.open()
					s := n.stream("s", config)
					n.once(step, faults.Fault{Kind: kind})
					equal(w, s.add("a"), span(0, 1))
					n.Land(w.Context())
					equal(w, s.add("b"), span(1, 2))
					s.holds("a", "b")
					equal(w, s.status().Epoch, 1)
				})
			}
		})
	}
}

// A read that shows no change proves nothing: here the first transaction lands just
// before the second, which carries more, and so commits only a prefix of it.
func TestALateCommitOvertakesItsRetry(t *testing.T) {
	eachWAL(t, func(w *world, config stream.Config) {
		n := w.open()
		s := n.stream("s", config)
		writer := s.writer(0)
		var commits atomic.Int64
		n.Inject(func(c faults.Call) faults.Fault {
			if writing(commitKeys)(c) {
				if commits.Add(1) == 1 {
					return faults.Fault{Kind: faults.LandLate, Delay: time.Millisecond}
				}
				n.Land(w.Context())
			}
			return faults.Fault{}
		})
		a := submit(w, writer, batchOf("a"))
		synctest.Wait()
		b := submit(w, writer, batchOf("b"))
		ok(w, second(a.Wait(w.Context())))
		ok(w, second(b.Wait(w.Context())))
		s.holds("a", "b")
		equal(w, commits.Load(), 3)
	})
}

func TestAnUnknownResultSuspendsOnlyItsLane(t *testing.T) {
	eachWAL(t, func(w *world, config stream.Config) {
		n := w.open()
		stuck, fine := n.stream("stuck", config), n.stream("fine", config)
		stuck.add("a")
		head := string(binary.BigEndian.AppendUint64([]byte(headKeys), uint64(stuck.ID())))
		n.Inject(func(c faults.Call) faults.Fault {
			if c.Op == provider.MetaGet && c.Key == head {
				return faults.Fault{Kind: faults.LoseRequest}
			} else if c.Op != provider.MetaCommit {
				return faults.Fault{}
			}
			return faults.Fault{Kind: faults.LoseRequest, Only: func(txn provider.Txn) bool { return puts(txn, head) }}
		})
		is(w, second(stuck.Append(w.within(time.Second), texts("b")...)), outcome.Timeout, outcome.MayHaveCommitted)
		equal(w, retryable(refused(w, second(stuck.Append(w.within(time.Second), texts("c")...)), outcome.Suspended)), true)
		fine.add("goes on")
		n.Inject(nil)
		stuck.add("d")
		stuck.holds("a", "b", "d")
	})
}

func TestSettleFromAnotherProcess(t *testing.T) {
	t.Run("committed", func(t *testing.T) {
		eachWAL(t, func(w *world, config stream.Config) {
			n, other := w.open(), w.open()
			attempt := inDoubt(n, n.stream("s", config), faults.LoseReply, "a")
			n.crash()
			s := other.stream("s", config)
			// The answer stays the same through all that can happen to the entry.
			for _, next := range []func(){func() {}, func() { s.add("b") }, func() { other.retire() }, func() {
				ok(w, second(s.Trim(w.Context(), 2)))
				other.collect()
			}, func() { ok(w, s.Delete(w.Context())) }} {
				next()
				res, err := other.Settle(w.Context(), attempt)
				ok(w, err)
				equal(w, res.Range, span(0, 1))
			}
			other.collect()
			is(w, second(other.Settle(w.Context(), attempt)), outcome.Expired, outcome.MayHaveCommitted)
		})
	})
	t.Run("not committed", func(t *testing.T) {
		eachWAL(t, func(w *world, config stream.Config) {
			n, other := w.open(), w.open()
			s := n.stream("s", config)
			attempt := inDoubt(n, s, faults.LandLate, "never")
			equal(w, retryable(refused(w, second(other.Settle(w.Context(), attempt)), outcome.Aborted)), true)
			equal(w, n.Land(w.Context()), 0)
			// The writer carries on, and does not offer that append again in its new epoch.
			n.Inject(nil)
			equal(w, s.add("instead"), attempt.Range)
			refused(w, second(other.Settle(w.Context(), attempt)), outcome.Aborted)
			s.holds("instead")
		})
	})
	t.Run("it lands while Settle is ending the epoch", func(t *testing.T) {
		eachWAL(t, func(w *world, config stream.Config) {
			n, other := w.open(), w.open()
			attempt := inDoubt(n, n.stream("s", config), faults.LandLate, "a")
			other.before(writing(headKeys), func() { n.Land(w.Context()) })
			ok(w, second(other.Settle(w.Context(), attempt)))
		})
	})
}

func TestSettleNeverGuesses(t *testing.T) {
	bubble(t, func(w *world) {
		n, other := w.open(), w.open()
		attempt := inDoubt(n, n.stream("s", ledgerOnly), faults.LandLate, "a")
		n.crash()
		for _, kind := range []faults.Kind{faults.Fail, faults.Vanish, faults.Corrupt} {
			other.always(op(provider.MetaGet), faults.Fault{Kind: kind})
			equal(w, outcome.Of(second(other.Settle(w.Context(), attempt))), outcome.MayHaveCommitted)
		}
		other.always(op(provider.MetaCommit), faults.Fault{Kind: faults.Fail})
		is(w, second(other.Settle(w.Context(), attempt)), outcome.Unavailable, outcome.MayHaveCommitted)
		other.Inject(nil)
		is(w, second(other.Settle(w.Context(), stream.Attempt{})), outcome.Invalid, outcome.MayHaveCommitted)
		future := attempt
		future.Epoch++
		is(w, second(other.Settle(w.Context(), future)), outcome.Invalid, outcome.MayHaveCommitted)

		other.stream("s", ledgerOnly).add("b")
		time.Sleep(6 * 24 * time.Hour)
		other.collect()
		refused(w, second(other.Settle(w.Context(), attempt)), outcome.Aborted)
		time.Sleep(2 * 24 * time.Hour)
		other.collect()
		is(w, second(other.Settle(w.Context(), attempt)), outcome.Expired, outcome.MayHaveCommitted)
	})
}

// The head's end is past the attempt either way, so only the epoch's record can tell.
func TestAFencedLaneLearnsWhatCommittedFromTheEpochRecord(t *testing.T) {
	for kind, want := range map[faults.Kind]outcome.Outcome{faults.LoseReply: outcome.KnownCommitted, faults.LoseRequest: outcome.KnownNotCommitted} {
		eachWAL(t, func(w *world, config stream.Config) {
			n := w.open()
			writer := n.stream("s", config).writer(0)
			cutOff(n, kind)
			future := submit(w, writer, batchOf("a"))
			time.Sleep(time.Second)
			w.open().stream("s", config).add("b", "c")
			n.Inject(nil)
			equal(w, outcome.Of(second(future.Wait(w.Context()))), want)
			refused(w, writer.Err(), outcome.Fenced)
		})
	}
}

func TestOffsetsAreTakenBackOnlyWithANewEpoch(t *testing.T) {
	eachWAL(t, func(w *world, config stream.Config) {
		n := w.open()
		s := n.stream("s", config)
		s.add("a")
		n.always(walWrite, faults.Fault{Kind: faults.LoseReply})
		failed, err := s.Append(w.Context(), texts("durable, but not committed")...)
		equal(w, retryable(refused(w, err, outcome.Unavailable)), true)
		n.Inject(nil)
		next, err := s.Append(w.Context(), texts("b")...)
		ok(w, err)
		equal(w, []any{next.Range, next.Attempt.Epoch}, []any{failed.Attempt.Range, failed.Attempt.Epoch + 1})
		refused(w, second(n.Settle(w.Context(), failed.Attempt)), outcome.Aborted)
		s.holds("a", "b")
	})
}

func TestARewindingLaneDoesNotStealTheStreamBack(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s, other := n.stream("s", ledgerOnly), w.open().stream("s", ledgerOnly)
		s.add("a")
		var took atomic.Bool
		n.Inject(func(c faults.Call) faults.Fault {
			if walWrite(c) {
				return faults.Fault{Kind: faults.Fail}
			} else if writing("e")(c) && !took.Swap(true) {
				other.add("b")
			}
			return faults.Fault{}
		})
		refused(w, second(s.Append(w.Context(), texts("x")...)), outcome.Unavailable)
		refused(w, second(s.Append(w.Context(), texts("x")...)), outcome.Fenced)
		other.add("c")
		other.holds("a", "b", "c")
	})
}

func TestAnErrorsTextDecidesNothing(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s := n.stream("conflict: not found, timeout", ledgerOnly)
		attempt := inDoubt(n, s, faults.LoseReply, "a")
		_, err := n.Settle(w.Context(), attempt)
		equal(w, strings.Contains(err.Error(), "may have committed"), true)
		is(w, err, outcome.Unavailable, outcome.MayHaveCommitted)
	})
}

func TestASyncStepThatTimesOutIsFinishedBySettle(t *testing.T) {
	for profile, step := range map[stream.Profile]string{stream.LedgerSyncObject: generationKeys, stream.ObjectSync: pageKeys} {
		bubble(t, func(w *world) {
			n, other := w.open(), w.open()
			s := n.stream("s", stream.Config{Profile: profile})
			s.add("a")
			equal(w, len(w.records(step)), 1)
			before := w.records(step)

			n.always(writing(step), faults.Fault{Delay: time.Hour})
			res, err := s.Append(w.within(time.Second), texts("b")...)
			equal(w, []any{outcome.Of(err), err != nil, outcome.Retryable(err), res.Range}, []any{outcome.KnownCommitted, true, false, span(1, 2)})
			equal(w, w.records(step), before)
			n.crash()

			settled, err := other.Settle(w.Context(), res.Attempt)
			ok(w, err)
			equal(w, settled, res)
			if profile == stream.LedgerSyncObject {
				equal(w, other.stream("s", stream.Config{}).status().Materialized, 2)
			} else {
				w.wipe(commitKeys) // so only the page can serve the read
				equal(w, other.calls(provider.ObjectPut), 0)
			}
			equal(w, other.calls(provider.LedgerAppend), 0)
			other.stream("s", stream.Config{}).holds("a", "b")
		})
	}
}

func TestSyncAppendsShareAnObject(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open(func(o *headwater.Options) { o.Append.Linger = time.Millisecond })
		n.always(op(provider.ObjectPut), faults.Fault{Delay: 50 * time.Millisecond})
		done := make(chan error)
		for _, name := range strings.Split("abcdefghijklmnopqrst", "") {
			s := n.stream(name, stream.Config{Profile: stream.LedgerSyncObject})
			go func() { done <- second(s.Append(w.Context(), texts("x")...)) }()
		}
		for range 20 {
			ok(w, <-done)
		}
		if objects := len(w.objects()); objects > 2 {
			w.Fatalf("20 appends took %d objects", objects)
		}
	})
}
