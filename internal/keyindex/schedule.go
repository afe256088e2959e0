package keyindex

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// In the background, a stream is visited when this process's commits make a run due, and when a survey finds that it has changed.
// Each visit makes one change and goes to the back of the queue, so a long build holds up no other stream.

const (
	// runOffsets is how many offsets may wait for a run, as Options.RunBytes of payload may.
	runOffsets = 32 << 10
	// A stream that has had no append for a survey's interval is at rest, and its index is settled. It
	// waits a second for each restPostings that this rewrites, which bounds the cost for a stream that trickles.
	restPostings = 8 << 10
	// minRestBytes is the least that is worth a first run.
	minRestBytes = 256 << 10
	// idleSurveys is how many times less often a store is surveyed while it has no index.
	idleSurveys = 10
	// closeTimeout bounds the settling that Close does.
	closeTimeout = 3 * time.Second
)

// schedule is the streams with an index that background work knows of.
type schedule struct {
	wake chan struct{}
	// count is the length of streams, so that the commits of a store with no index take no lock.
	count atomic.Int64

	mu      sync.Mutex
	streams idmap.Map[*scheduled]
	queue   []stream.ID
}

type scheduled struct {
	queued bool
	// A commit that reaches dueEnd and minTotal, or else dueTotal, makes a run due.
	dueEnd             stream.Offset
	minTotal, dueTotal int64
	// failed keeps commits from asking again before the next survey.
	failed bool
	// head, layout and index are the stream's records at the last look. The head has been so since headSince.
	head, layout uint64
	index        string
	headSince    time.Time
	// unsettled says that there is something to do once the stream is at rest.
	unsettled bool
	// appended is the offsets that this process has committed.
	appended int64
}

func (s *scheduled) isDue(end stream.Offset, total int64) bool {
	return (end >= s.dueEnd && total >= s.minTotal) || total >= s.dueTotal
}

// Wake has a stream visited soon.
func (e *Engine) Wake(id stream.ID) {
	if !e.opts.Manual {
		e.schedule.mu.Lock()
		defer e.schedule.mu.Unlock()
		e.schedule.enqueue(id)
	}
}

// get returns a stream's place, which it adds if need be. The caller holds the lock, as for enqueue.
func (s *schedule) get(id stream.ID) *scheduled {
	found := s.streams.Get(id)
	if found == nil {
		found = &scheduled{}
		s.streams.Set(id, found)
		s.count.Add(1)
	}
	return found
}

func (s *schedule) remove(id stream.ID) {
	if found := s.streams.Get(id); found != nil && !found.queued {
		s.streams.Delete(id)
		s.count.Add(-1)
	}
}

func (s *schedule) enqueue(id stream.ID) {
	if found := s.get(id); !found.queued {
		found.queued = true
		s.queue = append(s.queue, id)
		s.signal()
	}
}

func (s *schedule) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *schedule) dequeue() (id stream.ID, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 {
		return 0, false
	}
	id, s.queue = s.queue[0], s.queue[1:]
	s.get(id).queued = false
	return id, true
}

// discover is Wake for a stream that a search has found to have an index, unless that is known.
func (e *Engine) discover(id stream.ID) {
	e.schedule.mu.Lock()
	known := e.schedule.streams.Get(id) != nil
	e.schedule.mu.Unlock()
	if !known {
		e.Wake(id)
	}
}

func (s *schedule) committed(c *stream.Commit) {
	if s.count.Load() == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.streams.Get(c.Stream)
	if found == nil {
		return
	}
	found.appended += int64(c.Range.End - c.Range.Start)
	if !found.failed && found.isDue(c.Range.End, c.Total) {
		s.enqueue(c.Stream)
	}
}

// keepUp does the background work until Close.
func (e *Engine) keepUp() {
	const firstSurvey = time.Second // so that a short program has ended by then
	timer := time.NewTimer(firstSurvey)
	defer timer.Stop()
	for skipped := idleSurveys; ; {
		if id, queued := e.schedule.dequeue(); queued {
			e.visitScheduled(id)
			e.schedule.signal() // for the next in the queue
		}
		select {
		case <-e.ctx.Done():
			return
		case <-e.schedule.wake:
		case <-timer.C:
			skipped++
			if (e.schedule.count.Load() > 0 || skipped >= idleSurveys) && e.survey() == nil {
				skipped = 0
			}
			e.dropIdleTails()
			timer.Reset(e.opts.SurveyInterval)
		}
	}
}

// visitScheduled makes one change, if one is due, and notes when the next will be.
func (e *Engine) visitScheduled(id stream.ID) {
	var next scheduled
	v, err := e.visit(e.ctx, id, func(s *catalog.Indexed, runs []*catalog.KeyRun) (g goal) {
		g, next = e.backgroundGoal(s, runs)
		return g
	})
	e.schedule.mu.Lock()
	defer e.schedule.mu.Unlock()
	found := e.schedule.get(id)
	switch {
	case e.ctx.Err() != nil: // Close goes on from what is stored
	case err != nil:
		// After a race that another process has won, that one goes on. A trim is no reason to wait.
		found.failed = outcome.ClassOf(err) != outcome.Trimmed
		if !found.failed {
			e.schedule.enqueue(id)
		}
	case v.s == nil:
		e.schedule.remove(id)
	default:
		next.queued, next.appended, next.index = found.queued, found.appended, string(v.s.Index.KV.Value)
		*found = next
		if v.changed {
			e.schedule.enqueue(id)
		}
	}
}

// backgroundGoal returns what is due for a stream now, and its place in the schedule if that is nothing.
func (e *Engine) backgroundGoal(s *catalog.Indexed, runs []*catalog.KeyRun) (g goal, next scheduled) {
	e.schedule.mu.Lock()
	last := *e.schedule.get(s.ID)
	e.schedule.mu.Unlock()
	next = scheduled{head: s.Head.Counter, layout: s.Layout.Counter, headSince: last.headSince}
	if next.head != last.head || last.headSince.IsZero() {
		next.headSince = time.Now()
	}
	end, total := max(endOf(runs), s.Layout.CompactedTrim), int64(0)
	if len(runs) > 0 {
		total = runs[len(runs)-1].Total
	}
	// Large spans can make many offsets of few entries.
	next.dueEnd, next.minTotal, next.dueTotal = end+runOffsets, total+runOffsets, total+e.opts.RunBytes
	if next.isDue(s.Head.End, s.Head.Total) && end < s.Head.End {
		g.until = s.Head.End
		return g, next
	}
	if end >= s.Head.End { // the total is out of date if everything has been trimmed
		next.minTotal, next.dueTotal = s.Head.Total+runOffsets, s.Head.Total+e.opts.RunBytes
	}
	var postings int64
	postings, next.unsettled = toSettle(s, runs)
	if next.unsettled && time.Since(next.headSince) >= max(e.opts.SurveyInterval, time.Duration(postings/restPostings)*time.Second) {
		g = goal{until: s.Head.End, settle: true}
	}
	return g, next
}

// toSettle reports whether an index is worth settling, and about how many postings that would write.
func toSettle(s *catalog.Indexed, runs []*catalog.KeyRun) (postings int64, worth bool) {
	tail := int64(s.Head.End - max(endOf(runs), s.Layout.CompactedTrim))
	for _, run := range runs[min(1, len(runs)):] {
		postings += run.Postings
	}
	return postings + tail, unsettled(runs) != nil || (tail > 0 && (len(runs) > 0 || s.Head.Total >= minRestBytes))
}

// settleWritten spares later processes the tails that this one has made, since none of them may stay long enough to see the streams
// at rest. It leaves an index that would cost over ratio postings for each offset appended, so that a short program ends quickly.
func (e *Engine) settleWritten(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(closeTimeout, cancel).Stop()
	e.schedule.mu.Lock()
	ids := e.schedule.streams.IDs()
	e.schedule.mu.Unlock()
	for _, id := range ids {
		e.schedule.mu.Lock()
		last := *e.schedule.get(id)
		e.schedule.mu.Unlock()
		if last.appended == 0 || last.failed {
			continue
		}
		_ = e.reachGoal(ctx, id, func(s *catalog.Indexed, runs []*catalog.KeyRun) (g goal) { // a failure has been logged, and loses nothing
			if postings, worth := toSettle(s, runs); worth && postings <= ratio*last.appended {
				return goal{until: s.Head.End, settle: true}
			}
			return goal{idle: true}
		})
	}
}

// survey queues the streams with an index that may need a change.
func (e *Engine) survey() error {
	ctx, cancel := context.WithTimeout(e.ctx, changeTimeout)
	defer cancel()
	ctx = e.cat.FromNow(ctx)
	var indexes []catalog.KeyIndex
	listed := map[stream.ID]bool{}
	for index, err := range e.cat.AllKeyIndexes(ctx) {
		if !index.Exists() {
			return err
		}
		indexes, listed[index.Stream()] = append(indexes, index), true
	}
	for page := range slices.Chunk(indexes, catalog.StreamPage) {
		ids := make([]stream.ID, len(page))
		for i := range page {
			ids[i] = page[i].Stream()
		}
		snapshots, err := e.cat.Snapshots(ctx, ids)
		if err != nil {
			return err
		}
		for i, s := range snapshots {
			e.schedule.consider(s, &page[i], !e.cat.IsAlone())
		}
	}
	e.schedule.mu.Lock()
	defer e.schedule.mu.Unlock()
	for _, id := range e.schedule.streams.IDs() {
		if !listed[id] {
			e.schedule.remove(id)
		}
	}
	return nil
}

// consider queues a stream that a survey has found, unless nothing has changed, or another process is at work on its index.
func (s *schedule) consider(snap *catalog.Snapshot, index *catalog.KeyIndex, shared bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.get(snap.ID)
	indexChanged := found.index != string(index.KV.Value)
	switch {
	case shared && indexChanged && found.index != "":
		// If that process stops, the next survey finds the index as it is now.
		found.index, found.unsettled, found.failed = string(index.KV.Value), true, false
	case indexChanged || found.failed || found.unsettled || found.head != snap.Head.Counter || found.layout != snap.Layout.Counter:
		s.enqueue(snap.ID)
	}
}
