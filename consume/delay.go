package consume

import (
	"context"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// An entry that waits for its time stays where it is in its stream, unacknowledged. The consumer keeps only its
// offset and its time, and reads it again when that comes. After a restart it finds the entry as it finds any other that is not
// acknowledged. The time is then in the entry's header, or in a note of the cursor if a handler asked for the delay.

// DueHeader has the time, in RFC 3339, before which an entry is not delivered. One that cannot be parsed is ignored.
const DueHeader = "headwater-due"

// DueAt returns the entry with a [DueHeader]. Later entries do not wait for it, even those of its key.
func DueAt(t time.Time, e stream.Entry) stream.Entry {
	e.Headers = append(withoutHeaders(e.Headers, DueHeader), stream.Header{Name: DueHeader, Value: t.UTC().AppendFormat(nil, time.RFC3339Nano)})
	return e
}

func withoutHeaders(headers []stream.Header, names ...string) []stream.Header {
	return slices.DeleteFunc(slices.Clone(headers), func(h stream.Header) bool { return slices.Contains(names, h.Name) })
}

// header returns the value of an entry's last header of some name.
func header(e *stream.Entry, name string) (value []byte, found bool) {
	for _, h := range slices.Backward(e.Headers) {
		if h.Name == name {
			return h.Value, true
		}
	}
	return nil, false
}

// withDueHeaders returns notes that also have the times in the entries' headers. notes is nil, or has one for each entry.
func withDueHeaders(entries []stream.Entry, notes []note) []note {
	for i := range entries {
		text, found := header(&entries[i], DueHeader)
		var due time.Time
		if !found || due.UnmarshalText(text) != nil {
			continue
		}
		if notes == nil {
			notes = make([]note, len(entries))
		}
		notes[i].due = max(notes[i].due, dueOf(due))
	}
	return notes
}

// dueOf returns a time as a note has it. It is rounded up, so that no entry is early.
func dueOf(t time.Time) int64 {
	return min(max(t.Add(time.Millisecond-1).UnixMilli(), 0), 1<<(63-attemptBits)-1)
}

const (
	attemptBits = 16
	// dueWindow is the most offsets that one read of entries which are due covers.
	dueWindow = 1024
	// clockRecheck is the longest that an alarm is set for, because the wall clock may be put forward.
	clockRecheck = time.Minute
)

// waiter is an entry that waits for its time. There can be millions, so that and its attempts share a word.
type waiter struct {
	dueAndAttempts int64
	offset         stream.Offset
}

func (w waiter) note() note {
	return note{due: w.dueAndAttempts >> attemptBits, attempts: uint32(w.dueAndAttempts & (1<<attemptBits - 1))}
}

func (w waiter) before(other waiter) bool {
	if due, otherDue := w.note().due, other.note().due; due != otherDue {
		return due < otherDue
	}
	return w.offset < other.offset
}

// delays is an assignment's entries that wait for their time.
type delays struct {
	waiters *btree.BTreeG[waiter] // nil until there is one
	// recalled counts those that are out of waiters while they are read.
	recalled int
	dueAlarm *alarm
}

func (d *delays) waiting() int {
	if d.waiters == nil {
		return 0
	}
	return d.waiters.Len() + d.recalled
}

// delay has an entry wait. The caller holds mu, and sets the alarm.
func (a *assignment) delay(offset stream.Offset, n note) {
	if a.leaving {
		return
	}
	if a.waiters == nil {
		a.waiters = btree.NewBTreeGOptions(waiter.before, btree.Options{NoLocks: true, Degree: 64})
	}
	a.waiters.Load(waiter{n.due<<attemptBits | int64(min(n.attempts, 1<<attemptBits-1)), offset})
	a.c.waiting++
}

func (a *assignment) forgetDelays() {
	if a.waiters != nil {
		a.c.waiting -= a.waiters.Len()
		a.waiters.Clear()
	}
}

// forgetDelaysBelow drops the waiters that a skip to some offset passes, or each would cause a skip of its own.
// It returns the lowest of their offsets, or end.
func (a *assignment) forgetDelaysBelow(end stream.Offset) (lowest stream.Offset) {
	lowest = end
	if a.waiters == nil {
		return lowest
	}
	for _, w := range a.waiters.Items() {
		if w.offset < end {
			lowest = min(lowest, w.offset)
			a.waiters.Delete(w)
			a.c.waiting--
		}
	}
	return lowest
}

func (a *assignment) setDueAlarm() {
	if a.waiters == nil {
		return
	}
	if first, found := a.waiters.Min(); found {
		a.after(&a.dueAlarm, min(time.Until(time.UnixMilli(first.note().due)), clockRecheck), (*assignment).wake)
	}
}

// takeDue takes the first waiters that are due, as many as one read can cover. The caller must give them to endDue.
func (a *assignment) takeDue() (due []waiter) {
	a.c.mu.Lock()
	defer a.c.mu.Unlock()
	for now := time.Now().UnixMilli(); a.waiters != nil; {
		w, found := a.waiters.Min()
		follows := len(due) == 0 || (w.offset > due[len(due)-1].offset && w.offset < due[0].offset+dueWindow)
		if !found || w.note().due > now || !follows {
			break
		}
		a.waiters.PopMin()
		due = append(due, w)
	}
	a.recalled = len(due)
	return due
}

// endDue has those of takeDue's waiters that are left go on waiting.
func (a *assignment) endDue(left []waiter) {
	a.c.mu.Lock()
	defer a.c.mu.Unlock()
	a.c.waiting -= a.recalled
	a.recalled = 0
	for _, w := range left {
		a.delay(w.offset, w.note())
	}
	a.c.checkDrained(a)
}

// readDue queues some entries whose time has come.
func (r *reader) readDue(ctx context.Context) error {
	due := r.takeDue()
	if len(due) == 0 {
		return nil
	}
	next, err := r.recall(ctx, due)
	r.endDue(slices.DeleteFunc(due, func(w waiter) bool { return w.offset < next }))
	return err
}

// recall reads waiters' entries, which are in order, and queues them. It returns the offset below which it has dealt with them.
func (r *reader) recall(ctx context.Context, due []waiter) (next stream.Offset, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	from := due[0].offset
	res, err := r.cursor.s.Read(ctx, stream.ReadRequest{From: from, Until: due[len(due)-1].offset + 1, MaxBytes: min(r.c.opts.MaxBytes, 1<<20)})
	switch outcome.ClassOf(err) {
	case 0:
		err = r.cursor.confirm(ctx, trustFor)
	case outcome.Trimmed:
		return r.skipTrimmed(ctx, from)
	}
	if err == nil {
		err = r.finishLosses(ctx, from, &res)
	}
	if err != nil {
		return from, err
	}
	var entries []stream.Entry
	var notes []note
	for _, e := range res.Entries {
		i, wanted := slices.BinarySearchFunc(due, e.Offset, func(w waiter, at stream.Offset) int { return int(w.offset - at) })
		if wanted {
			entries, notes = append(entries, e), append(notes, due[i].note())
		} else {
			r.passed += e.Size() + entryCost
		}
	}
	if left := r.track(entries, notes); len(left) > 0 {
		return left[0].Offset, nil
	}
	return res.Next, nil
}
