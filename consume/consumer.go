package consume

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// Consumer hands the entries of some streams to a handler. It is safe for concurrent use.
//
// It rides out a provider's failures, and damage. It ends when it is closed, when all its streams are sealed
// and finished, or when one cannot go on: its cursor is fenced or overtaken, or it is deleted or rolled back.
type Consumer struct {
	name    string
	opts    Options
	handler Handler
	store   *headwater.Store
	rec     *metrics.Recorder
	// news wakes the readers, and ends tells the cursors.
	news *read.Watch
	ends *ends
	// roams says that its streams can change. leaveGroup is set if it shares them.
	roams      bool
	leaveGroup func(context.Context)
	// suspects is held by the worker that runs one.
	suspects *semaphore.Weighted
	// reclaimer takes output streams back from other writers.
	reclaimer *reclaimer

	// reads ends when the consumer begins to stop, and handling when it waits for handlers no longer.
	reads, handling       context.Context
	endReads, endHandling context.CancelFunc
	background            sync.WaitGroup
	ended                 chan struct{}
	// heldReads has an element for each reader that may wait for room with a read in memory. The others queue to send.
	heldReads chan struct{}

	// mu is taken after a cursor's, if both are.
	mu    sync.Mutex
	queue queue
	// Readers wait on room, and say so in cramped. The shutdown waits on changed.
	room, changed sync.Cond
	cramped       bool
	// assignments are in the order of their taking. dropped counts those among them that are gone, which byStream lacks.
	assignments         []*assignment
	dropped             int
	byStream            map[stream.ID]*assignment
	readers, committers pool
	// unended counts the assignments that have not ended. waiting and resultBytes are the sums of theirs.
	unended, waiting int
	resultBytes      int64
	// lookTrouble is the failure of the last look for streams. Each has failed since unlookedSince.
	lookTrouble   error
	unlookedSince time.Time

	// workers are those that count towards wanted. alive counts their goroutines, and the dismissed ones'.
	workers       map[*worker]struct{}
	wanted, alive int
	idle          []*worker
	rousing       *worker
	// patience calls abandon at abandonAt.
	patience  *alarm
	abandonAt time.Time

	turns   uint64
	running int
	// retries has the timer of each failed item that waits to be delivered again.
	retries map[*item]*alarm
	// Once deaf, no answer counts.
	paused, stopping, deaf bool
	err                    error
}

// Start opens the named cursor of each stream, fencing its last owner, and begins to deliver.
// The streams must be of one store. ctx covers only the start, but handlers see its values.
func Start(ctx context.Context, name string, streams []*headwater.Stream, handler Handler, opts Options) (*Consumer, error) {
	if err := checkStreams(streams, opts.DeadLetter); err != nil {
		return nil, err
	}
	c, err := newConsumer(ctx, name, streams[0].Store(), handler, opts)
	if err != nil {
		return nil, err
	}
	if opts.Share {
		streams = slices.Clone(streams)
		return c.startRoaming(ctx, scopeOf(streams), func(context.Context) ([]*headwater.Stream, error) { return streams, nil })
	}
	taken := make([]*assignment, len(streams))
	err = each(indexes(len(streams)), func(i int) error {
		cursor, err := open(ctx, streams[i], name, opts.Cursor, c.ends)
		if err == nil {
			taken[i] = c.adopt(cursor)
		}
		return err
	})
	if err != nil {
		c.abort(slices.DeleteFunc(taken, func(a *assignment) bool { return a == nil }))
		return nil, err
	}
	c.begin(taken)
	return c, nil
}

// newConsumer returns one that must be given to begin or abort.
func newConsumer(ctx context.Context, name string, store *headwater.Store, handler Handler, opts Options) (*Consumer, error) {
	switch err := cmp.Or(opts.complete(), stream.CheckName(name)); {
	case err != nil:
		return nil, err
	case handler == nil:
		return nil, outcome.New(outcome.Invalid, "a consumer needs a handler")
	case opts.ExactlyOnce && opts.DeadLetter != nil && opts.DeadLetter.Store() != store:
		return nil, outcome.New(outcome.Invalid, "an ExactlyOnce consumer needs its dead-letter stream in its own store")
	case opts.DeadLetter != nil && checkWritable(opts.DeadLetter) != nil:
		return nil, checkWritable(opts.DeadLetter)
	}
	c := &Consumer{
		name: name, opts: opts, handler: handler, store: store, rec: store.Recorder(), news: store.Watch(), ends: newEnds(store),
		suspects: semaphore.NewWeighted(1), reclaimer: newReclaimer(),
		ended: make(chan struct{}), heldReads: make(chan struct{}, maxHeldReads),
		byStream: map[stream.ID]*assignment{}, workers: map[*worker]struct{}{}, retries: map[*item]*alarm{},
	}
	c.readers = pool{c: c, limit: maxReaders, do: (*assignment).read}
	c.committers = pool{c: c, limit: sideBySide, do: (*assignment).commitInBackground}
	c.queue.init()
	c.room.L, c.changed.L = &c.mu, &c.mu
	c.reads, c.endReads = context.WithCancel(context.WithoutCancel(ctx))
	c.handling, c.endHandling = context.WithCancel(context.WithoutCancel(ctx))
	return c, nil
}

// begin starts to deliver, and runs some more loops that end with c.reads.
func (c *Consumer) begin(taken []*assignment, loops ...func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.patience = newAlarm(math.MaxInt64, c.abandon)
	c.resize(c.opts.Workers)
	for _, a := range taken {
		c.hold(a)
	}
	if c.opts.Scale != nil {
		loops = append(loops, c.scale)
	}
	for _, loop := range append(loops, c.listen) {
		c.background.Go(loop)
	}
	go c.run(c.rec.Observe(c.observe), c.rec.Examine(c.examine))
}

// abort undoes a start that has failed.
func (c *Consumer) abort(taken []*assignment) {
	c.endReads()
	c.endHandling()
	c.background.Wait()
	for _, a := range taken {
		a.cursor.Close()
	}
	c.letGo()
}

// letGo gives back what the consumer has beside its cursors.
func (c *Consumer) letGo() {
	c.news.Close()
	if c.leaveGroup != nil {
		ctx, cancel := context.WithTimeout(context.Background(), c.opts.ShareTTL)
		defer cancel()
		c.leaveGroup(ctx)
	}
}

func checkStreams(streams []*headwater.Stream, deadLetter *headwater.Stream) error {
	if len(streams) == 0 {
		return outcome.New(outcome.Invalid, "a consumer needs a stream")
	}
	seen := map[stream.ID]bool{}
	for _, s := range streams {
		switch {
		case s == nil || s.Store() != streams[0].Store():
			return outcome.New(outcome.Invalid, "a stream is nil, or of another store")
		case seen[s.ID()] || (deadLetter != nil && deadLetter.ID() == s.ID()):
			return refuse(s, outcome.Invalid, "it is given twice, or as the dead-letter stream too")
		}
		seen[s.ID()] = true
	}
	return nil
}

func indexes(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

// each does something for some items side by side, and returns one of the errors.
func each[T any](items []T, do func(T) error) (first error) {
	var once sync.Once
	parallel.Each(sideBySide, items, func(item T) {
		if err := do(item); err != nil {
			once.Do(func() { first = err })
		}
	})
	return first
}

// held returns the assignments that the consumer has now.
func (c *Consumer) held() []*assignment {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.heldLocked()
}

// heldLocked is held for a caller that holds mu. The slice that it returns is never changed.
func (c *Consumer) heldLocked() []*assignment {
	if c.dropped > 0 {
		c.assignments, c.dropped = slices.DeleteFunc(slices.Clone(c.assignments), func(a *assignment) bool { return a.gone }), 0
	}
	return slices.Clip(c.assignments)
}

func (c *Consumer) full() bool {
	return c.queue.entries >= c.opts.MaxEntries || c.queue.bytes+c.resultBytes >= c.opts.MaxBytes
}

// offerRoom wakes the readers once there is a good deal of room, or any while no entry is ready.
func (c *Consumer) offerRoom() {
	q, o := &c.queue, &c.opts
	if c.cramped && !c.full() && (!q.hasReady() || (q.entries <= o.MaxEntries/4*3 && q.bytes <= o.MaxBytes/4*3)) {
		c.cramped = false
		c.room.Broadcast()
	}
}

func (c *Consumer) checkDrained(a *assignment) {
	if a.ended && a.tracked == 0 && (a.cause != nil || (!c.roams && c.unended+c.queue.entries+c.waiting == 0)) {
		c.stop(a.cause)
	}
}

func (c *Consumer) scale() {
	for wait.Sleep(c.reads, time.Second) {
		stats := c.Stats()
		var workers int
		err := guard.Do("a consumer's Scale", func() { workers = c.opts.Scale(stats) })
		if err != nil {
			c.rec.Log().Error("a scaling policy panicked", "cursor", c.name, "panic", err)
			c.rec.Note(diagnosis.Finding{Bottleneck: diagnosis.HostPanic, Hold: c.name}, err)
			continue
		}
		_ = c.Resize(min(max(workers, 1), MaxWorkers)) // it fails only once the consumer stops
	}
}

// Pause stops deliveries until Resume. Handlers that are running go on, and commits do.
func (c *Consumer) Pause() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = true
}

// Resume undoes Pause.
func (c *Consumer) Resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = false
	c.rouse()
}

// Commit returns once every entry that has finished so far is durably acknowledged.
func (c *Consumer) Commit(ctx context.Context) error {
	return each(c.held(), func(a *assignment) error { return a.commitUnlessTaken(ctx) })
}

// commitUnlessTaken is commit that makes nothing of a stream which is no longer the consumer's.
func (a *assignment) commitUnlessTaken(ctx context.Context) error {
	err := a.commit(ctx)
	a.c.mu.Lock()
	defer a.c.mu.Unlock()
	if a.gone || a.isTaken(err) {
		return nil
	}
	return err
}

// stop begins the shutdown. The caller holds mu.
func (c *Consumer) stop(cause error) {
	if !c.stopping {
		c.stopping, c.err = true, cause
		c.patience.cancel()
		c.resize(0)
		c.room.Broadcast()
		c.endReads()
	}
}

// run waits for the consumer to stop, and winds it up.
func (c *Consumer) run(unobserve, unexamine func()) {
	<-c.reads.Done()
	c.mu.Lock()
	if outcome.ClassOf(c.err) != outcome.Fenced { // or the new owner is delivering the same entries already
		c.waitFor(c.handling, func() bool { return c.running == 0 })
	}
	c.deaf = true
	for _, timer := range c.retries { // or they would keep the whole queue in memory until they are due
		timer.cancel()
	}
	for _, a := range c.assignments {
		a.cancelAlarms()
	}
	c.mu.Unlock()
	c.endHandling()
	c.background.Wait()

	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	err := each(c.held(), func(a *assignment) (err error) {
		defer a.cursor.Close()
		for tries := 0; tries < 5 && wait.Sleep(ctx, wait.Backoff(2*tries)); tries++ {
			err = a.commitUnlessTaken(ctx)
			if !mayPass(err) {
				return err
			}
		}
		return cmp.Or[error](err, outcome.Restate(context.DeadlineExceeded, outcome.MayHaveCommitted))
	})
	c.letGo()
	unobserve()
	unexamine()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waitFor(context.Background(), func() bool { return c.alive == 0 })
	c.err = cmp.Or(c.err, err)
	close(c.ended)
}

// waitFor waits for a condition, until ctx or the stop timeout ends. It releases mu meanwhile.
func (c *Consumer) waitFor(ctx context.Context, met func() bool) {
	ctx, cancel := context.WithTimeout(ctx, c.opts.StopTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.changed.Broadcast()
	})()
	for !met() && ctx.Err() == nil {
		c.changed.Wait()
	}
}

// Close stops deliveries, gives those under way [Options.StopTimeout] to finish, and commits. Any
// that are left are abandoned, and get as long again to return. It returns what Wait does, and may be repeated.
// If ctx ends first, handlers are abandoned at once, and the last commit goes on by itself.
func (c *Consumer) Close(ctx context.Context) error {
	c.mu.Lock()
	c.stop(nil)
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.deaf = true
		c.endHandling()
	}()
	return c.Wait(ctx)
}

// Wait waits for the consumer to end, and returns why: nil if it was closed or finished
// its streams, and its last commit succeeded. If ctx ends first, the consumer goes on.
func (c *Consumer) Wait(ctx context.Context) error {
	select {
	case <-c.ended:
	case <-ctx.Done():
	}
	select {
	case <-c.ended:
		return c.err
	default:
		return outcome.Restate(ctx.Err(), outcome.MayHaveCommitted)
	}
}

func errClosed() error { return outcome.New(outcome.Closed, "the consumer has stopped") }
