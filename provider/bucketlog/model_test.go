package bucketlog

import (
	"flag"
	"slices"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

// This is a model of the log, whose every reachable state is visited. It shares no code with the provider.
//
// One process is modelled request by request, so it can be paused between any two. Its PUT may lose its reply, be sent
// again, be given up, or leave a copy that lands at any later time. The others, any number of them, do whatever the model
// proves that such a process may: extend the log, raise the floor, delete beneath it, and create a deleted object again.

var modelLength = flag.Int("model-length", 3, "how long the model's log may grow, up to 7")

type flaw int

const (
	sound flaw = iota
	noFloorAfterClaim
	noFloorAfterCatchingUp
	deleteFences
	noNonce
	existsMeansLost
	holdWhileUnsure
	writeWithoutClaim
	anyErrorIsTheEnd
)

// chain stands for an object and its hash. It has one digit, in base 4, for each object up to it.
type chain uint16

const (
	theirs chain = iota + 1
	ourClaim
	ourData
)

func (c chain) length() (n int) {
	for ; c != 0; c >>= 2 {
		n++
	}
	return n
}

func (c chain) upTo(n int) chain             { return c >> (2 * max(c.length()-n, 0)) }
func (c chain) extend(digit chain) chain     { return c<<2 | digit }
func (c chain) last() chain                  { return c & 3 }
func (c chain) startsWith(prefix chain) bool { return c.upTo(prefix.length()) == prefix }

// lastOfOurs returns the number of the process's last object, or 0.
func (c chain) lastOfOurs() int {
	for c.last() == theirs {
		c >>= 2
	}
	return c.length()
}

type phase uint8

const (
	resting phase = iota
	putting
	fetching
	checkingFloor
	closed
)

type violation uint8

const (
	offTheLog violation = iota + 1
	staleRead
	falselyCommitted
	falselyRefused
)

type world struct {
	objects [9]chain
	// truth is the first object that was ever stored under each number. late is a copy of a PUT that is on its way.
	truth, floor, late chain
	violation          violation

	phase phase
	// replica has passed a check of the floor, and fetched has not. sent is the object that is being put or decided.
	replica, fetched, sent chain
	// unsure is the highest number at which an object may exist that the replica lacks.
	unsure uint8
	// atEnd says that fetched was followed by no object.
	atEnd bool
	// A read must show mustShow objects. A look, which goes on beside the rest, asks for object lookAt, and must show lookShow.
	mustShow, lookAt, lookShow uint8
}

func (w *world) put(object chain) (stored bool) {
	n := object.length()
	if w.objects[n] == 0 {
		w.objects[n] = object
		if n > w.truth.length() {
			w.truth = object
		}
	}
	return w.objects[n] == object
}

func (w *world) install(replica chain) {
	w.replica = replica
	for _, number := range []*uint8{&w.unsure, &w.mustShow, &w.lookShow} {
		if int(*number) <= replica.length() {
			*number = 0
		}
	}
	if !w.truth.startsWith(replica) {
		w.violation = offTheLog
	}
}

// due returns how many objects a read that begins now must show, or 0 if the replica has them.
func (w *world) due() uint8 {
	if w.replica == w.truth {
		return 0
	}
	return uint8(w.truth.length())
}

// rest ends a round, and answers its read if it has proved the replica current.
func (w *world) rest(proved bool) {
	if proved && w.mustShow != 0 {
		w.violation = staleRead
	}
	w.phase, w.fetched, w.sent, w.atEnd, w.mustShow = resting, 0, 0, false, 0
}

func (w *world) tell(committed bool) {
	switch landed := w.truth.startsWith(w.sent); {
	case committed && !landed:
		w.violation = falselyCommitted
	case !committed && landed:
		w.violation = falselyRefused
	}
}

func (w *world) catchUp() { w.phase, w.fetched, w.atEnd = fetching, w.replica, false }

func (w *world) doubt() {
	w.unsure = uint8(w.sent.length())
	w.catchUp()
}

// movesOfTheProcess returns every step that it can take. One that returns false was not possible.
func movesOfTheProcess(f flaw) []func(*world) bool {
	holds := func(w *world) bool { return w.replica.last() >= ourClaim && (w.unsure == 0 || f == holdWhileUnsure) }
	return []func(*world) bool{
		func(w *world) bool { // it begins to write transactions, or else a claim
			ready := w.phase == resting && w.replica.length() < *modelLength
			w.phase, w.sent, w.mustShow = putting, w.replica.extend(ourClaim), w.due()
			if holds(w) || f == writeWithoutClaim {
				w.sent = w.replica.extend(ourData)
			}
			return ready
		},
		func(w *world) bool { // its PUT is answered
			if w.phase != putting {
				return false
			}
			switch stored, data := w.put(w.sent), w.sent.last() == ourData; {
			case stored && (data || f == noFloorAfterClaim):
				w.install(w.sent)
				if data {
					w.tell(true)
				}
				w.rest(data)
			case stored:
				w.phase, w.fetched = checkingFloor, w.sent
			case data && f == existsMeansLost:
				w.tell(false)
			default:
				w.doubt()
			}
			return true
		},
		func(w *world) bool { // its PUT loses its reply, and will be sent again
			if w.phase == putting {
				w.put(w.sent)
			}
			return w.phase == putting
		},
		func(w *world) bool { // its PUT is held up, and will be sent again
			ready := w.phase == putting && w.late == 0
			w.late = w.sent
			return ready
		},
		func(w *world) bool { // that PUT lands
			if w.late == 0 {
				return false
			}
			w.put(w.late)
			w.late = 0
			return true
		},
		func(w *world) bool { // its PUT is given up
			ready := w.phase == putting
			w.doubt()
			return ready
		},
		func(w *world) bool { // it begins to catch up for a read
			ready := w.phase == resting
			w.mustShow = w.due()
			w.catchUp()
			return ready
		},
		func(w *world) bool { // it fetches an object
			if w.phase != fetching {
				return false
			}
			if next := w.objects[w.fetched.length()+1]; next != 0 && next>>2 == w.fetched {
				w.fetched = next
			} else {
				w.phase, w.atEnd = checkingFloor, next == 0
			}
			return true
		},
		func(w *world) bool { // a fetch fails
			ready := w.phase == fetching
			w.phase, w.atEnd = checkingFloor, f == anyErrorIsTheEnd
			return ready
		},
		func(w *world) bool { // it checks the floor
			if w.phase != checkingFloor {
				return false
			}
			if !w.fetched.startsWith(w.floor) && (f != noFloorAfterCatchingUp || !w.atEnd) {
				w.install(w.floor)
				w.catchUp()
				return true
			}
			w.install(w.fetched)
			if n := w.sent.length(); w.sent.last() == ourData && w.replica.length() >= n {
				w.tell(w.replica.lastOfOurs() == n)
			}
			w.rest(w.atEnd)
			return true
		},
		func(w *world) bool { // that check fails
			ready := w.phase == checkingFloor
			if w.sent != 0 {
				w.unsure = uint8(w.sent.length())
			}
			w.rest(false)
			return ready
		},
		func(w *world) bool { // it begins to look for the next object
			ready := w.phase == resting && holds(w) && w.lookAt == 0
			w.lookAt, w.lookShow = uint8(w.replica.length()+1), w.due()
			return ready
		},
		func(w *world) bool { // that look is answered
			ready := w.lookAt != 0
			if w.objects[w.lookAt] == 0 && w.lookShow != 0 {
				w.violation = staleRead
			} else if w.objects[w.lookAt] != 0 && int(w.lookAt) > w.replica.length() {
				w.unsure = max(w.unsure, w.lookAt)
			}
			w.lookAt, w.lookShow = 0, 0
			return ready
		},
		func(w *world) bool { // it is closed
			ready := w.phase == resting && w.lookAt == 0
			w.phase, w.replica, w.unsure = closed, 0, 0
			return ready
		},
	}
}

func movesOfTheOthers(f flaw) (all []func(*world) bool) {
	digits := []chain{theirs}
	if f == noNonce {
		digits = append(digits, ourClaim)
	}
	for n := 1; n <= *modelLength; n++ {
		for _, digit := range digits {
			all = append(all, func(w *world) bool { // one stores object n, which may have been stored and deleted before
				return n <= w.truth.length()+1 && w.put(w.truth.upTo(n-1).extend(digit))
			})
		}
		all = append(all,
			func(w *world) bool { // one raises the floor to n
				ready := n > w.floor.length() && n <= w.truth.length()
				w.floor = w.truth.upTo(n)
				return ready
			},
			func(w *world) bool { // one deletes object n. What may be deleted stays so, which covers a DELETE that lands late
				isFence := n > 1 && w.truth.lastOfOurs() == n-1 && w.phase != closed
				w.objects[n] = 0
				return n <= w.floor.length() && (!isFence || f == deleteFences)
			})
	}
	return all
}

// explore returns the violations that can be reached, and the states that have none. It stops once it has found the one that is sought.
func explore(f flaw, sought violation) (violations []violation, states []world) {
	seen, moves := map[world]struct{}{{}: {}}, slices.Concat(movesOfTheProcess(f), movesOfTheOthers(f))
	states = []world{{}}
	next := new(world)
	for i := 0; i < len(states) && !slices.Contains(violations, sought); i++ {
		for _, move := range moves {
			*next = states[i]
			if !move(next) {
				continue
			}
			if _, known := seen[*next]; known {
				continue
			}
			seen[*next] = struct{}{}
			if next.violation == 0 {
				states = append(states, *next)
			} else if !slices.Contains(violations, next.violation) {
				violations = append(violations, next.violation)
			}
		}
	}
	return violations, states
}

func TestEveryStateOfTheLogIsSound(t *testing.T) {
	violations, states := explore(sound, 0)
	check.Equal(t, violations, nil)
	createdAgain := func(w world) bool {
		return slices.ContainsFunc(w.objects[:], func(object chain) bool { return object.last() == ourData && !w.truth.startsWith(object) })
	}
	check.True(t, slices.ContainsFunc(states, createdAgain), "no late PUT ever takes the place of a deleted object")
	t.Log(len(states), "states")
}

func TestTheModelFindsEachFlaw(t *testing.T) {
	for f, want := range map[flaw]violation{
		noFloorAfterClaim:      offTheLog,
		noFloorAfterCatchingUp: staleRead,
		deleteFences:           falselyCommitted,
		noNonce:                falselyCommitted,
		existsMeansLost:        falselyRefused,
		holdWhileUnsure:        staleRead,
		writeWithoutClaim:      falselyCommitted,
		anyErrorIsTheEnd:       staleRead,
	} {
		violations, _ := explore(f, want)
		if !slices.Contains(violations, want) {
			t.Errorf("flaw %d gives the violations %v, and not %d", f, violations, want)
		}
	}
}
