package consume

import (
	"context"
	"time"

	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/stream"
)

// sideBySide is how many of a consumer's cursors are opened or committed at once. Those share the metadata's flushes.
const sideBySide = 256

// commits is the state of an assignment's commits. They come at each interval for as long as there is work, and rest between.
type commits struct {
	// finished and noted are what the cursor has yet to be told, and tally what the metrics have.
	finished []stream.Range
	noted    []storedNote
	tally    [endings]int64
	// results are the finished entries whose outputs have yet to commit, and all that finished after them. resultBytes is their memory.
	results     []result
	resultBytes int64

	// While it has work, moved is when that began or it last made progress. Otherwise it is zero, and no commit is coming.
	moved time.Time
	// watermark, and the offset of the first item or -1, are as the last commit found them.
	watermark, front stream.Offset
	// commitTrouble is the failure of the last commit.
	commitTrouble error
	// commitAlarm starts the next commit, if commitSet.
	commitAlarm *alarm
	commitSet   bool
}

// finish notes offsets that need no more handling.
func (a *assignment) finish(r stream.Range) {
	if n := len(a.finished) - 1; n >= 0 && a.finished[n].End == r.Start {
		a.finished[n].End = r.End
	} else {
		a.finished = append(a.finished, r)
	}
}

// skip finishes offsets that have no entries any more.
func (a *assignment) skip(r stream.Range) {
	a.finish(r)
	a.begin()
}

// begin starts the commits, unless they are running.
func (a *assignment) begin() {
	if a.moved.IsZero() {
		a.moved = time.Now()
		a.setCommitAlarm()
	}
}

func (a *assignment) setCommitAlarm() {
	wait := a.c.opts.CommitInterval
	if a.hasFullCommit() && a.commitTrouble == nil {
		wait = 0
	}
	a.commitSet = true
	a.after(&a.commitAlarm, wait, func(a *assignment) {
		if a.commitSet { // a timer that is set again as it fires rings twice
			a.commitSet = false
			a.c.committers.add(a)
		}
	})
}

// commitInBackground is one turn of an assignment's commits.
func (a *assignment) commitInBackground() {
	ctx, cancel := context.WithTimeout(a.c.reads, callTimeout)
	defer cancel()
	err := a.commit(ctx)
	if err == nil { // an owner with nothing to store learns no other way that it is fenced
		err = a.cursor.confirm(ctx, trustFor)
	}
	if dropped := a.committed(err); dropped {
		a.cursor.Close()
		a.c.mu.Lock()
		defer a.c.mu.Unlock()
		delete(a.c.byStream, a.cursor.s.ID()) // only now may the stream be taken again
	}
}

// commit makes durable what has finished so far.
func (a *assignment) commit(ctx context.Context) (err error) {
	c, cursor := a.c, a.cursor
	// The cursor's lock goes first, so that a concurrent commit cannot return before it has these ranges.
	cursor.mu.Lock()
	c.mu.Lock()
	finished, noted, tally, results := a.finished, a.noted, a.tally, len(a.results)
	a.finished, a.noted, a.tally = make([]stream.Range, 0, len(finished)), nil, [endings]int64{}
	c.mu.Unlock()
	cursor.add(finished)
	for _, n := range noted {
		cursor.acks.note(n.Offset, n.note)
		cursor.version++
	}
	cursor.consumed = true
	version, saved := cursor.version, cursor.saved
	cursor.mu.Unlock()
	for e, n := range tally {
		c.rec.Add(metrics.Deliveries, n, metrics.Labels{Kind: endingNames[e]})
	}
	if version == saved && results == 0 {
		return nil
	}
	defer cursor.timeAck(c.rec.Start(), &err)
	if results > 0 {
		if err := a.commitResults(ctx, results); err != nil {
			return err
		}
		cursor.mu.Lock()
		version = cursor.version // settling a doubt may have added to it
		cursor.mu.Unlock()
	}
	return cursor.flush(ctx, saved, version)
}

// committed takes in the result of a commit, and sets the next if there is more to do. It reports whether the assignment has been dropped.
func (a *assignment) committed(err error) (dropped bool) {
	c, cursor := a.c, a.cursor
	cursor.mu.Lock()
	defer cursor.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	// A call of Commit may have taken ranges meanwhile, and given up.
	watermark, unsaved := cursor.durable.watermark, cursor.saved < cursor.version
	a.commitTrouble = err
	if err != nil && !mayPass(err) {
		a.fail(err)
	}
	working := err != nil || unsaved || a.tracked > 0 || len(a.finished)+len(a.noted)+len(a.results) > 0
	if a.leaving && (!working || (a.tracked == 0 && a.isTaken(err))) {
		a.drop()
		return true
	}
	front := stream.Offset(-1)
	if a.first != nil {
		front = a.first.entry.Offset
	}
	// Entries that wait for their time hold the watermark. Progress is then that the oldest of the others finishes.
	passesDelays := a.waiting() > 0 && err == nil && (front != a.front || front < 0)
	if !working {
		a.moved = time.Time{}
	} else if watermark != a.watermark || passesDelays || c.paused || a.moved.IsZero() {
		a.moved = time.Now()
	}
	a.watermark, a.front = watermark, front
	if working {
		a.setCommitAlarm()
	}
	return false
}
