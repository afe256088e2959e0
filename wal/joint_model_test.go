package wal

import (
	"slices"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

// This is a model of the joint commit, whose every reachable state is visited. It shares no code with the engine.
//
// One writer has two streams. It makes one joint commit, which also changes a record and acknowledges an offset, in up to
// two tries. It makes one plain append to the first stream, and one plain write of the cursor. Meanwhile somebody may
// take over or delete either stream, change the record, or settle an attempt. A transaction that is sent either gets
// its reply, or stays on its way and lands at any later time, or never.

// flaw is a way to get the protocol wrong.
type flaw int

const (
	sound flaw = iota
	noRaise
	rewriteWhenStale
	settleWithoutClosing
	reuseReceipt
	ackEarly
	saveInDoubt
)

type (
	modelHead struct {
		epoch, end uint8
		taken      bool
	}
	modelReceipt struct {
		count  uint8
		closed bool
	}
	// modelTxn is on the heads of its first streams. The plain append has one, and no receipt.
	modelTxn struct {
		streams                 int
		heads                   [2]modelHead
		receipt                 int
		record, cursor, counted uint8
	}
)

type step uint8

const (
	toSend step = iota
	toSettle
	// toResend is a plain append that has been sent before. It stays ahead of any barrier in its lane.
	toResend
	finished
)

// The answers that a caller has had are a set of these.
const toldYes, toldNo = 1, 2

type world struct {
	// The store. record and cursor are versions. applied counts the joint commit's landings, and appended the plain append's.
	heads             [2]modelHead
	receipts          [2]modelReceipt
	record, cursor    uint8
	acked, overwrote  bool
	applied, appended uint8
	network           [3]modelTxn

	// The writer. A lane that is suspended must read its head, and one that is raising must then raise its epoch.
	known              [2]modelHead
	suspended, raising [2]bool
	joint, plain       step
	tries              int
	receipt            int
	readRecord         uint8
	// exposed is one more than the receipt of an attempt that the caller has been given. inSet says that the cursor's memory has the offset.
	exposed              int
	inSet, saved         bool
	jointTold, plainTold uint8
}

// land applies a transaction if its conditions hold.
func (w *world) land(t modelTxn) bool {
	for i := range t.streams {
		if w.heads[i] != t.heads[i] {
			return false
		}
	}
	if t.streams == 1 {
		w.heads[0].end++
		w.appended++
		return true
	}
	if w.record != t.record || w.cursor != t.cursor || w.receipts[t.receipt] != (modelReceipt{count: t.counted}) {
		return false
	}
	w.heads[0].end++
	w.heads[1].end++
	w.overwrote = w.record != 0
	w.record, w.cursor, w.acked = w.record+2, w.cursor+1, true
	w.receipts[t.receipt].count++
	w.applied++
	return true
}

func (w *world) delay(t modelTxn) bool {
	for i := range w.network {
		if w.network[i].streams == 0 {
			w.network[i] = t
			return true
		}
	}
	return false
}

func (w *world) settle(receipt int, f flaw) (committed bool) {
	r := &w.receipts[receipt]
	r.closed = r.closed || (r.count == 0 && f != settleWithoutClosing)
	return r.count > 0
}

func (w *world) failTry(f flaw) {
	w.suspended, w.raising = [2]bool{true, true}, [2]bool{f != noRaise, f != noRaise}
}

func (w *world) tell(committed bool) {
	w.joint, w.inSet = finished, w.inSet || committed
	if committed {
		w.jointTold |= toldYes
	} else {
		w.jointTold |= toldNo
	}
}

// moves returns every step that anybody can take. One that returns false was not possible.
func moves(f flaw) (all []func(*world) bool) {
	jointTxn := func(w *world) (modelTxn, bool) {
		ready := w.joint == toSend && w.tries < 2 && (w.plain == toSend || w.plain == finished) && w.suspended == [2]bool{} && !w.known[0].taken && !w.known[1].taken
		w.tries++
		w.inSet = w.inSet || f == ackEarly
		return modelTxn{streams: 2, heads: w.known, receipt: w.receipt, record: w.readRecord, cursor: w.cursor}, ready
	}
	plainTxn := func(w *world) (modelTxn, bool) {
		return modelTxn{streams: 1, heads: [2]modelHead{w.known[0]}}, (w.plain == toSend || w.plain == toResend) && !w.suspended[0] && !w.known[0].taken
	}
	all = []func(*world) bool{
		func(w *world) bool { // a try gets its reply
			t, ready := jointTxn(w)
			if w.land(t) {
				w.known = w.heads
				w.tell(true)
				return ready
			}
			w.failTry(f)
			if w.record != w.readRecord && f == rewriteWhenStale {
				w.readRecord = w.record
			} else if w.record != w.readRecord || w.tries == 2 {
				w.tell(false)
			}
			return ready
		},
		func(w *world) bool { // a try gets none
			t, ready := jointTxn(w)
			w.joint = toSettle
			w.failTry(f)
			return ready && w.delay(t)
		},
		func(w *world) bool { // its caller settles it, and may try again
			if w.joint != toSettle {
				return false
			}
			if committed := w.settle(w.receipt, f); committed || w.tries == 2 || w.exposed != 0 {
				w.tell(committed)
			} else {
				w.joint, w.receipt = toSend, 1
			}
			return true
		},
		func(w *world) bool { // its caller is given the attempt instead
			ready := w.joint == toSettle && w.exposed == 0
			w.exposed = w.receipt + 1
			return ready
		},
		func(w *world) bool { // anybody settles that attempt
			if w.exposed == 0 {
				return false
			}
			was, inSet := w.joint, w.inSet
			w.tell(w.settle(w.exposed-1, f))
			w.joint, w.inSet = was, inSet // the writer knows nothing of it
			return true
		},
		func(w *world) bool { // another commit uses the same receipt
			if f != reuseReceipt || w.exposed == 0 || w.receipts[w.exposed-1] != (modelReceipt{}) {
				return false
			}
			w.receipts[w.exposed-1].count++
			return true
		},
		func(w *world) bool { // the plain append gets its reply
			t, ready := plainTxn(w)
			if w.land(t) {
				w.known[0], w.plain, w.plainTold = w.heads[0], finished, toldYes
			} else {
				w.plain, w.suspended[0] = toSettle, true
			}
			return ready
		},
		func(w *world) bool { // it gets none
			t, ready := plainTxn(w)
			w.plain, w.suspended[0] = toSettle, true
			return ready && w.delay(t)
		},
		func(w *world) bool { // the cursor is written for another offset's sake
			ready := !w.saved && (w.joint != toSettle || f == saveInDoubt)
			w.saved, w.cursor, w.acked = true, w.cursor+1, w.inSet
			return ready
		},
		func(w *world) bool { // somebody changes the record
			w.record++
			return w.record%2 == 1
		},
	}
	for i := range 2 {
		all = append(all,
			func(w *world) bool { // the stream is taken over or deleted
				ready := !w.heads[i].taken
				w.heads[i].taken = true
				w.heads[i].epoch++
				return ready
			},
			func(w *world) bool { // its lane reads the head
				ready, head := w.suspended[i], w.heads[i]
				if i == 0 && w.plain == toSettle {
					w.plain = toResend
					if head.end > w.known[0].end {
						w.plain, w.plainTold = finished, toldYes
					}
				}
				w.known[i], w.suspended[i] = head, w.raising[i] && !head.taken
				return ready
			},
			func(w *world) bool { // its lane raises the epoch of the head that it knows
				ready := w.raising[i] && w.heads[i] == w.known[i] && !w.heads[i].taken
				w.heads[i].epoch++
				w.raising[i] = false
				return ready
			})
	}
	for i := range len(world{}.network) {
		all = append(all, func(w *world) bool { // a transaction that was on its way arrives
			t := w.network[i]
			w.network[i] = modelTxn{}
			if t.streams > 0 {
				w.land(t)
			}
			return t.streams > 0
		})
	}
	return all
}

func (w *world) violation() string {
	switch {
	case w.applied > 1 || w.appended > 1:
		return "committed twice"
	case w.jointTold&toldYes != 0 && w.applied == 0, w.plainTold == toldYes && w.appended == 0:
		return "told committed, and is not"
	case w.jointTold&toldNo != 0 && w.applied > 0:
		return "told not committed, and is"
	case w.overwrote:
		return "changed a stale record"
	case w.acked != (w.applied > 0):
		return "the acknowledgement is apart from its commit"
	}
	return ""
}

// explore returns the violations that can be reached, and the states that have none. It stops once it has found the one that is sought.
func explore(f flaw, sought string) (violations []string, states []world) {
	seen, all := map[world]bool{{}: true}, moves(f)
	states = []world{{}}
	for i := 0; i < len(states) && !slices.Contains(violations, sought); i++ {
		for _, move := range all {
			next := states[i]
			if !move(&next) || seen[next] {
				continue
			}
			seen[next] = true
			if violation := next.violation(); violation == "" {
				states = append(states, next)
			} else if !slices.Contains(violations, violation) {
				violations = append(violations, violation)
			}
		}
	}
	return violations, states
}

func TestEveryStateOfTheJointCommitIsSound(t *testing.T) {
	violations, states := explore(sound, "")
	check.Equal(t, violations, nil)
	var secondTryCommits, refused bool
	for _, w := range states {
		secondTryCommits = secondTryCommits || (w.receipt == 1 && w.jointTold == toldYes && w.plainTold == toldYes)
		refused = refused || (w.jointTold == toldNo && w.exposed != 0)
	}
	check.True(t, secondTryCommits && refused)
	t.Log(len(states), "states")
}

func TestTheModelFindsEachFlaw(t *testing.T) {
	for f, want := range map[flaw]string{
		noRaise:              "told committed, and is not",
		rewriteWhenStale:     "changed a stale record",
		settleWithoutClosing: "told not committed, and is",
		reuseReceipt:         "told committed, and is not",
		ackEarly:             "the acknowledgement is apart from its commit",
		saveInDoubt:          "the acknowledgement is apart from its commit",
	} {
		violations, _ := explore(f, want)
		check.True(t, slices.Contains(violations, want), want)
	}
}
