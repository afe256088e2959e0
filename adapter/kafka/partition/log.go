package partition

import (
	"cmp"
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/internal/foreign"
	"github.com/headwater-log/headwater/adapter/internal/wrongtime"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// Log is one leader's hold on a partition. It is safe for concurrent use.
//
// A log leads from [Open] until it ends, and never leads again. It ends when it is closed, when a pending append
// fails, or when the store shows that the partition has another leader, has been deleted or has been rolled back.
type Log struct {
	s   *headwater.Stream
	w   *wal.Writer
	rec *metrics.Recorder
	// foreign knows the entries that are not batches.
	foreign *foreign.Entries
	// writerEpoch is the stream's epoch when this log took it. Any other epoch proves a takeover.
	writerEpoch uint64
	// config is replaced only under saving.
	config atomic.Pointer[Config]
	// tail keeps recent entries in memory. tailing is set once the stream is in it, which is from the first fetch on.
	tail    *read.Watch
	tailing atomic.Bool

	// timer runs upkeep. ctx is the context of upkeep, and Close cancels it.
	timer  *time.Timer
	ctx    context.Context
	cancel context.CancelFunc

	// submitting and saving are locks that are held across I/O. Each is taken before mu, and nothing holds both.
	//
	// submitting is held from the check of a batch until the state has taken it in.
	// So the state sees batches in the order of the stream.
	submitting *semaphore.Weighted
	// saving puts producer snapshots and changes of settings in order. It guards the four fields below.
	saving *semaphore.Weighted
	// bookmark holds the producer snapshot.
	bookmark *coord.Bookmark
	// saved is the offset of the stored snapshot, or -1 if there is no usable one. savedStable is its last stable offset.
	saved, savedStable stream.Offset
	// obstacle reports an entry whose time, far in the future, holds back compaction.
	obstacle wrongtime.Obstacle

	// mu guards the rest, and is never held across I/O.
	mu sync.Mutex
	// state includes the pending appends, and offsets does not: offsets.HighWatermark <= state.end.
	state   *state
	offsets Offsets
	// pending has the appends that are submitted and not yet decided, oldest first. drain runs while there are any.
	pending []*Append
	// last is the latest append, whether or not it is pending. Once it has committed, all that state holds is true.
	last   *Append
	firsts firstBatches
	// epoch is the leader epoch, which each new batch is given.
	epoch int32
	// stableSince is when the last stable offset last moved, or equalled the high watermark.
	stableSince time.Time
	watchers    map[chan<- struct{}]struct{}
	backlog     backlog
	// due is when the timer will run upkeep, or zero if it is not set.
	due time.Time
	// ages measures for how long producers have been idle.
	ages wrongtime.Ages
	// err is why the log has ended. It is nil while the log leads.
	err error
}

// Open makes the caller a partition's leader, and fences the one before. A leader epoch below one
// that it has been opened in is class Fenced. The partition must have been created. Close it when done.
func Open(ctx context.Context, store *headwater.Store, id ID, epoch int32, config Config) (*Log, error) {
	if epoch < 0 {
		return nil, outcome.New(outcome.Invalid, "leader epoch %d is negative", epoch)
	}
	s, err := store.Open(ctx, id.Stream())
	if err != nil {
		return nil, err
	}
	l := &Log{
		s:           s,
		rec:         store.Recorder(),
		foreign:     foreignIn(s),
		submitting:  semaphore.NewWeighted(1),
		saving:      semaphore.NewWeighted(1),
		firsts:      firstBatches{},
		epoch:       epoch,
		stableSince: time.Now(),
		watchers:    map[chan<- struct{}]struct{}{},
	}
	l.w, err = s.NewWriter(ctx, wal.WriterOptions{Term: uint64(epoch), Adapter: true})
	if err != nil {
		return nil, err
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.timer = time.AfterFunc(math.MaxInt64, l.upkeep) // schedule sets it
	l.tail = store.Watch()

	if err := l.start(ctx, config); err != nil {
		l.end(err)
		_ = l.Close(ctx) // the first error is the one to report
		return nil, outcome.About(err, s.Name())
	}
	return l, nil
}

// start rebuilds the state and puts the settings in force.
func (l *Log) start(ctx context.Context, config Config) error {
	if err := l.recover(ctx); err != nil {
		return err
	}
	unsaved := l.state.end > max(int64(l.saved), 0)
	if err := l.Configure(ctx, config); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if unsaved { // this comes last, because upkeep needs the settings
		l.schedule(snapshotAfter)
	}
	return nil
}

// confirmLeadership reads the stream's status, and ends the log if another leader has the stream.
// It also publishes the log start, which retention moves without telling the log.
func (l *Log) confirmLeadership(ctx context.Context) (stream.Status, error) {
	status, err := l.s.Status(ctx)
	if err == nil && status.Epoch != l.writerEpoch {
		err = outcome.About(outcome.New(outcome.Fenced, "it has been taken over, in leader epoch %d", status.Term), l.s.Name())
	}
	if err != nil {
		return status, l.endIfFatal(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.publish(Offsets{LogStart: int64(status.Compacted.Start)})
	return status, nil
}

// endIfFatal ends the log if an error shows that it cannot go on, and returns the error.
func (l *Log) endIfFatal(err error) error {
	switch outcome.ClassOf(err) {
	case outcome.Fenced, outcome.NotFound, outcome.Closed, outcome.RolledBack:
		l.end(err)
	}
	return err
}

// end ends the log and wakes its watchers. Only the first cause is kept.
func (l *Log) end(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return
	}
	class := outcome.Closed
	if c := outcome.ClassOf(cause); c == outcome.Fenced || c == outcome.NotFound || c == outcome.RolledBack {
		class = c
	}
	l.err = outcome.About(outcome.New(class, "this leader has ended: %v", cause), l.s.Name())
	l.timer.Stop()
	l.publish(Offsets{})
}

// Findings returns what a diagnosis should say of the entries that the log steps over. It does no I/O.
func (l *Log) Findings() []diagnosis.Finding {
	return l.foreign.Findings(stream.Offset(l.Offsets().LogStart))
}

// Err returns why the log has ended, or nil. Close one that has, and open the partition again.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Close waits for the pending appends, and saves a producer snapshot unless the log had ended. It may be repeated.
func (l *Log) Close(ctx context.Context) error {
	healthy := l.Err() == nil
	l.end(outcome.New(outcome.Closed, "it was closed"))
	l.cancel()
	l.tail.Close()
	l.obstacle.Close()
	err := l.w.Close(ctx)
	if healthy && err == nil {
		err = l.Checkpoint(ctx)
	}
	return cmp.Or(err, l.awaitGoroutines(ctx))
}

// awaitGoroutines waits for drain, which ends with the last append, and for upkeep, which works under saving.
func (l *Log) awaitGoroutines(ctx context.Context) error {
	l.mu.Lock()
	last := l.last
	l.mu.Unlock()
	if last != nil {
		_, _ = last.Wait(ctx) // whoever submitted it is told of its error
	}
	if err := acquire(ctx, l.saving); err != nil {
		return err
	}
	l.saving.Release(1)
	return nil
}

// acquire takes a lock. If ctx ends first, the caller has done nothing, and the error says so.
func acquire(ctx context.Context, lock *semaphore.Weighted) error {
	if err := lock.Acquire(ctx, 1); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	return nil
}
