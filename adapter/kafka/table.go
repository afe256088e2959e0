package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/internal/wrongtime"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

const (
	// Groups, and transactional IDs, are spread over this many streams, each with one coordinator. It is part of the format.
	shards                           = 8
	groupsPrefix, transactionsPrefix = "kafka/groups/", "kafka/transactions/"
	// maxIDBytes limits a group's, an instance's or a transactional ID.
	maxIDBytes = 1024
	// stateLife is how long an unused group or transactional ID is kept.
	stateLife = 7 * 24 * time.Hour
	// upkeepEvery is how often a coordinator drops what is no longer needed.
	upkeepEvery = 5 * time.Minute
)

func shardOf(id string) int                 { return int(xxhash.Sum64String(id) % shards) }
func shardName(prefix string, i int) string { return fmt.Sprint(prefix, i) }

// table is a coordinator's state in a compacted stream.
//
// The coordinator changes its memory and submits the same change under one lock, so the stream has them
// in order. No answer leaves before all that it could have seen is durable. If a write fails, memory
// may be ahead for good, so the table ends, and the next coordinator starts from the stream.
type table struct {
	*Server
	s     *headwater.Stream
	w     *wal.Writer
	epoch uint64 // the stream's, while nobody else has taken it

	// ctx ends with the table, and has the cause.
	ctx context.Context
	end context.CancelCauseFunc
	wg  sync.WaitGroup

	// mu is held while a write waits for admission. It is a channel, so that fake time passes meanwhile.
	mu   chan struct{}
	last *wal.Future
	// ages is for expiry.
	ages wrongtime.Ages
}

// open takes a stream over, and gives every entry of its compacted view to apply. That view
// is the only copy of the older state, so if any of it cannot be read, the table does not open.
func (t *table) open(ctx context.Context, s *Server, name string, epoch int32, role metrics.Word, apply func(key, value []byte) bool) (err error) {
	t.Server = s
	t.mu = make(chan struct{}, 1)
	t.s, err = s.store.OpenOrCreate(ctx, name, stream.Config{Profile: s.opts.Profile, Compaction: stream.Compaction{Enabled: true}})
	if err != nil {
		return err
	}
	t.w, err = t.s.NewWriter(ctx, wal.WriterOptions{Term: uint64(epoch), Adapter: true})
	if err != nil {
		return err
	}
	status, err := t.s.Status(ctx)
	t.epoch = status.Epoch
	if err == nil && status.Term != uint64(epoch) { // then that epoch is not this writer's
		err = outcome.New(outcome.Fenced, "another server has it")
	} else if err == nil && status.Compacted.Start > 0 {
		err = outcome.New(outcome.Damaged, "it has been trimmed to offset %d", status.Compacted.Start)
	}
	var entries int64
	if err == nil {
		for e, readErr := range t.s.Scan(ctx, stream.ScanRequest{View: stream.Compacted}) {
			err = readErr
			entries++
			if err == nil && !apply(e.Key, e.Value) {
				err = outcome.New(outcome.Damaged, "the entry at offset %d is not a coordinator's", e.Offset)
				break
			}
		}
	}
	if err == nil && entries > 0 {
		err = t.checkCoverage(ctx, status.Compacted.End)
	}
	s.rec.Add(metrics.Replayed, entries, metrics.Labels{Kind: role, Protocol: protocol})
	if err != nil {
		_ = t.w.Close(ctx) // it has nothing to wait for
		return outcome.Wrap(outcome.ClassOf(err), err, "the coordinator of %s will not start from part of its state", role)
	}
	t.ctx, t.end = context.WithCancelCause(context.Background())
	return nil
}

// checkCoverage fails if compaction has moved on during a scan. The scan may then have met a value, and missed
// its tombstone, which [PrepareErase] has dropped at once. Nothing is appended meanwhile, so a later try succeeds.
func (t *table) checkCoverage(ctx context.Context, before stream.Offset) error {
	status, err := t.s.Status(ctx)
	if err == nil && status.Compacted.End != before {
		return outcome.New(outcome.Unavailable, "it was compacted while it was read")
	}
	return err
}

// keep calls expire now and then, under the lock, and drops the entries that compaction has replaced.
func (t *table) keep(expire func(now time.Time)) {
	t.wg.Go(func() {
		for wait.Sleep(t.ctx, upkeepEvery) {
			ctx, cancel := context.WithTimeout(t.ctx, requestTimeout)
			_ = t.do(ctx, func() { // a failure ends the table, or passes
				expire(time.Now())
				t.ages.EndPass(t.rec, t.s.Name(), "of a Kafka coordinator's records")
			})
			// After a failure, the next round tries again.
			_ = releaseReplaced(ctx, t.s)
			_ = restoreTombstoneAge(ctx, t.s)
			cancel()
		}
	})
}

// write submits entries. The caller holds mu. Up to 4,096 commit together.
func (t *table) write(entries ...stream.Entry) {
	ctx, cancel := context.WithTimeout(t.ctx, requestTimeout)
	defer cancel()
	for some := range slices.Chunk(entries, 4096) {
		future, err := t.w.Submit(ctx, stream.Batch{Entries: some})
		if err != nil {
			t.fail(err)
			return
		}
		t.last = future
	}
}

func (t *table) fail(cause error) {
	t.end(outcome.Wrap(outcome.Closed, cause, "this coordinator has ended"))
}

// Err returns why the table has ended, or nil.
func (t *table) Err() error { return context.Cause(t.ctx) }

// lock runs step under the lock, unless the table has ended.
func (t *table) lock(step func()) (wrote bool, last *wal.Future) {
	t.mu <- struct{}{}
	defer func() { <-t.mu }()
	before := t.last
	if t.Err() == nil {
		step()
	}
	return t.last != before, t.last
}

// do is lock, and then waits until all that step saw or wrote is durable, and known to be current.
func (t *table) do(ctx context.Context, step func()) error {
	wrote, last := t.lock(step)
	if last != nil {
		select {
		case <-last.Done():
		case <-ctx.Done():
			return outcome.Restate(ctx.Err(), outcome.MayHaveCommitted)
		}
		if _, err := last.Wait(ctx); outcome.Of(err) != outcome.KnownCommitted {
			t.fail(err)
		}
	}
	if !wrote && t.Err() == nil { // a write would have found out about another coordinator
		status, err := t.s.Status(ctx)
		if err != nil {
			return err
		}
		if status.Epoch != t.epoch {
			t.fail(outcome.New(outcome.Fenced, "another server has it"))
		}
	}
	return t.Err()
}

// after runs step under the lock after some time, unless the table has ended.
func (t *table) after(d time.Duration, step func()) *time.Timer {
	return time.AfterFunc(d, func() { t.lock(step) })
}

// close ends the table, and waits for its writes. It calls stopTimers under the
// lock, because a timer would keep all of the coordinator's state in memory until it was due.
func (t *table) close(ctx context.Context, stopTimers func()) error {
	t.mu <- struct{}{}
	t.fail(nil)
	stopTimers()
	<-t.mu
	t.wg.Wait()
	return t.w.Close(ctx)
}
