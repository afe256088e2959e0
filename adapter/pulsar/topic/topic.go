// Package topic keeps a Pulsar topic in a stream, for any broker to serve.
//
// An entry, batched or not, takes one offset, and is stored as its producer sent it. A message's
// ID is the topic's ledger and that offset, so it is the same on any owner and wherever the bytes
// have moved, and means nothing to a topic that is created again. Durable subscriptions are cursors.
//
// A [Topic] is one term of ownership. Any append that fails ends it, with its producers and
// consumers. The next one replays the log, so it knows whether that append committed before it answers any retry.
package topic

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/internal/wrongtime"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

const (
	// StreamPrefix begins the name of every topic's stream, in the place of "persistent://".
	StreamPrefix = "pulsar/topics/"
	// MaxNameBytes limits a topic's name without its scheme, and a producer's or a subscription's.
	MaxNameBytes = 480
	// callTimeout bounds a call that a topic makes for itself.
	callTimeout = 30 * time.Second
)

// Code returns Pulsar's error code for an error of this package. A refusal by one of the store's wrappers is NotAllowedError.
func Code(err error) int32 {
	if code, ok := errors.AsType[wire.Code](err); ok {
		return int32(code)
	}
	switch outcome.ClassOf(err) {
	case outcome.NotFound:
		return int32(wire.TopicNotFound)
	case outcome.Invalid, outcome.TooLarge, outcome.Exists, outcome.OutOfRange, outcome.Unsupported, outcome.Refused:
		return int32(wire.NotAllowedError)
	case outcome.Damaged, outcome.NoSpace, outcome.RolledBack, outcome.NotOwner:
		return int32(wire.PersistenceError)
	default: // clients look the topic up again, and retry
		return int32(wire.ServiceNotReady)
	}
}

func refuse(code wire.Code, format string, args ...any) error {
	return outcome.Wrap(outcome.Invalid, code, format, args...)
}

// Options says how to open a topic.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Term, if it is below one that the topic has been opened in, is refused as class Fenced.
	Term uint64
	// Budget is shared with the other topics that are given it. The default is one of the topic's own.
	Budget *Budget
	// Partition is the topic's index in a partitioned one, which spreads Failover's active consumers.
	Partition int
	// Retention is how long a topic that is compacted keeps what compaction has replaced. Zero is for ever.
	Retention time.Duration
	// Deduplicate says whether duplicates are dropped. It is asked at each send, and must not block. Nil is always.
	// A chunk that a client sends again is dropped in any case.
	Deduplicate func() bool
	// Ledgers gives a topic that has never been opened a small ledger, above those before it. Without it, that topic's ledger is its stream's ID.
	Ledgers *Ledgers
}

// Topic is one owner's hold on a topic. It is safe for concurrent use.
type Topic struct {
	opts   Options
	name   Name
	ledger int64
	s      *headwater.Stream
	w      *wal.Writer
	rec    *metrics.Recorder
	// writerEpoch is the stream's epoch when this owner took it. Any other epoch proves a takeover.
	writerEpoch uint64
	// loaded is the offset of the producer snapshot that the topic was opened from.
	loaded stream.Offset
	// foreign knows the entries that no owner wrote. foreignTail is those with which the stream ended when the topic was opened.
	foreign     foreignEntries
	foreignTail stream.Range
	// start is the stream's first offset, as last seen while it had foreign entries.
	start atomic.Int64

	// ctx ends with the topic, and has the cause. The contexts of its producers and consumers are derived from it.
	ctx  context.Context
	stop context.CancelCauseFunc
	// wg counts upkeep, and saveNow wakes that to save a producer snapshot.
	wg      sync.WaitGroup
	saveNow chan struct{}

	// These three locks are held across I/O. Locks are taken in this order:
	//
	//	Producer.sending → submitting → mu
	//	saving → mu
	//	subscribing → subscription.mu → mu
	//
	// submitting is held from the choice of an entry's offset until the state has taken the entry in.
	submitting *semaphore.Weighted
	// subscribing is held to create, seek or delete a subscription, and to attach a consumer.
	subscribing *semaphore.Weighted
	// saving guards bookmark, which holds the producer snapshot.
	saving   *semaphore.Weighted
	bookmark *coord.Bookmark

	// finished says that the topic is terminated, and that its last entry has committed.
	finished atomic.Bool
	// obstacle reports an entry whose time, far in the future, holds back the retention of a compacted topic.
	obstacle wrongtime.Obstacle
	// digests counts the digests that the producers keep to find duplicates by.
	digests atomic.Int64

	// mu guards the rest, and is never held across I/O.
	mu sync.Mutex
	// state includes the pending appends. end is the end of what has committed, so end <= state.end.
	state state
	end   stream.Offset
	// grown is closed, and replaced, each time that end moves.
	grown chan struct{}
	// pending has the appends that are submitted and not yet decided, oldest first. drain runs while there are any.
	pending []*Append
	// last is the latest append, whether or not it is pending. Once it has committed, all that state holds is true.
	last *Append
	// unsavedBytes is about how much has been appended since the producer snapshot. It is above 0 whenever that is out of date.
	unsavedBytes int

	// producers has the attached producers by name. waiting has those that wait for exclusive access, in order.
	producers map[string]*Producer
	waiting   []*Producer
	// terminated says that new producers are refused. It is set before finished.
	terminated bool
	// ages measures for how long producers have been idle.
	ages wrongtime.Ages
	in   traffic
	// duplicates counts the messages that were dropped.
	duplicates int64

	subs map[string]*subscription
	// damaged has the cursors that cannot be opened.
	damaged map[string]damage
	// doubted is when the creation of a cursor last failed in a way that may yet commit, or zero.
	doubted time.Time
	// interrupted is the latest time that a client may have been left with part of a chunked message.
	interrupted interruption
}

// traffic counts messages and their bytes, for the stats.
type traffic struct{ messages, bytes int64 }

// acquire takes a lock. If ctx ends first, the caller has done nothing, and the error says so.
func acquire(ctx context.Context, lock *semaphore.Weighted) error {
	if err := lock.Acquire(ctx, 1); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	return nil
}

// Open makes the caller a topic's owner. It fences the last owner's appends and acks, replays the
// producers' sequences and loads the cursors, and only then returns. The stream must exist. Close it when done.
func Open(ctx context.Context, store *headwater.Store, name Name, opts Options) (*Topic, error) {
	s, err := store.Open(ctx, name.Stream())
	if err != nil {
		return nil, err
	}
	opts.Budget = cmp.Or(opts.Budget, new(Budget))
	t := &Topic{
		opts:        opts,
		name:        name,
		s:           s,
		foreign:     foreignIn(s),
		rec:         store.Recorder(),
		saveNow:     make(chan struct{}, 1),
		submitting:  semaphore.NewWeighted(1),
		subscribing: semaphore.NewWeighted(1),
		saving:      semaphore.NewWeighted(1),
		grown:       make(chan struct{}),
		producers:   map[string]*Producer{},
		subs:        map[string]*subscription{},
		damaged:     map[string]damage{},
	}
	t.w, err = s.NewWriter(ctx, wal.WriterOptions{Term: opts.Term, Adapter: true})
	if err != nil {
		return nil, err
	}
	t.ledger, err = t.findLedger(ctx)
	if err != nil {
		_ = t.w.Close(ctx) // the first error is the one to report
		return nil, outcome.About(err, s.Name())
	}
	t.ctx, t.stop = context.WithCancelCause(context.Background())
	if err := t.load(ctx); err != nil {
		t.fail(err)
		_ = t.Close(ctx) // the first error is the one to report
		return nil, outcome.About(err, s.Name())
	}
	t.interrupt() // the last owner's consumers were cut off
	t.wg.Go(t.upkeep)
	return t, nil
}

// load reads all that the last owner has left: the producers' state, the cursors, and whether the topic is terminated.
func (t *Topic) load(ctx context.Context) error {
	passed, err := t.recover(ctx)
	if err != nil {
		return err
	}
	if err := t.findForeignTail(ctx); err != nil {
		return err
	}
	if err := t.openCursors(ctx); err != nil {
		return err
	}
	if err := t.passForeign(ctx, append(passed, t.foreignTail)); err != nil {
		return err
	}
	return t.loadTermination(ctx)
}

func (t *Topic) deduplicates() bool { return t.opts.Deduplicate == nil || t.opts.Deduplicate() }

// Ledger returns what the IDs of the topic's messages begin with.
func (t *Topic) Ledger() int64 { return t.ledger }

// confirmOwnership reads the stream's status, and ends the topic if another owner has the stream.
func (t *Topic) confirmOwnership(ctx context.Context) (stream.Status, error) {
	status, err := t.s.Status(ctx)
	if err == nil && status.Epoch != t.writerEpoch {
		err = outcome.About(outcome.New(outcome.Fenced, "it has been taken over, in term %d", status.Term), t.s.Name())
	}
	return status, t.endIfFatal(err)
}

// endIfFatal ends the topic if an error shows that it cannot go on, and returns the error.
func (t *Topic) endIfFatal(err error) error {
	if class := outcome.ClassOf(err); class == outcome.Fenced || class == outcome.NotFound || class == outcome.RolledBack {
		t.fail(err)
	}
	return err
}

// fail ends the topic, and with it every producer and consumer. Only the first cause is kept.
func (t *Topic) fail(cause error) {
	class := outcome.Closed
	if outcome.ClassOf(cause) == outcome.RolledBack {
		class = outcome.RolledBack
	}
	t.stop(outcome.About(outcome.New(class, "this owner has ended: %v", cause), t.s.Name()))
}

// Err returns why the topic has ended, or nil. Close one that has, and open it again.
func (t *Topic) Err() error { return context.Cause(t.ctx) }

// Delete deletes the topic and its subscriptions. Without force it refuses one that has producers or consumers.
func (t *Topic) Delete(ctx context.Context, force bool) error {
	if !force { // if there is a later owner, the clients are attached to that one
		if _, err := t.confirmOwnership(ctx); err != nil {
			return err
		}
	}
	stats := t.Stats()
	busy := len(stats.Producers) > 0
	for _, s := range stats.Subscriptions {
		busy = busy || len(s.Consumers) > 0
	}
	if busy && !force {
		return refuse(wire.ConsumerBusy, "the topic has producers or consumers")
	}
	if err := t.keepFloor(ctx); err != nil {
		return err
	}
	defer t.fail(errors.New("it was deleted"))
	if err := t.s.Delete(ctx); err != nil {
		return err
	}
	t.dropLedger(ctx)
	return ForgetTermination(ctx, t.s.Store(), t.name)
}

// Close ends the producers and consumers, waits for the pending appends, and stores the acks and a producer snapshot. It may be repeated.
func (t *Topic) Close(ctx context.Context) error {
	healthy := t.Err() == nil
	t.fail(errors.New("it was closed"))
	t.wg.Wait()
	err := t.w.Close(ctx)
	if healthy && err == nil {
		err = t.saveSnapshot(ctx)
	}
	// If ctx has ended, the cursors are closed all the same.
	if lockErr := acquire(ctx, t.subscribing); lockErr == nil {
		defer t.subscribing.Release(1)
	}
	for _, s := range t.subscriptions() {
		if cursor := s.endConsumers(); cursor != nil {
			err = cmp.Or(err, cursor.Ack(ctx))
			cursor.Close()
		}
	}
	return err
}

// signal wakes whoever waits on a channel of capacity 1, or will next. It never blocks.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Unload is [Topic.Close] for a topic that may be opened again at once: it stores the acks before any client is told to attach again.
func (t *Topic) Unload(ctx context.Context) error {
	var err error
	for _, s := range t.subscriptions() {
		err = cmp.Or(err, s.flush(ctx))
	}
	closeErr := t.Close(ctx)
	if class := outcome.ClassOf(closeErr); class == outcome.Fenced || class == outcome.Closed { // the next owner has overtaken it
		return err
	}
	return cmp.Or(err, closeErr)
}
