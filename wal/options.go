package wal

import (
	"cmp"
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// DefaultMaxLagBytes is the default of [Options.MaxLagBytes].
const DefaultMaxLagBytes = 4 << 30

// Options configures the engine. Zero takes each default.
type Options struct {
	// MaxEntryBytes limits an entry's [stream.Entry.Size]. The default is 16 MiB.
	MaxEntryBytes int64
	// MaxBatchBytes limits the sum of those in a batch. The default is 64 MiB, or
	// MaxEntryBytes if that is more. Neither may pass 256 MiB.
	MaxBatchBytes int64
	// BufferBytes is the budget for appends that are admitted and not yet decided.
	// Any append is admitted while the buffer is under it, and its own stream is
	// under half of it. The default is 128 MiB.
	BufferBytes int64
	// FailFast refuses an append that would otherwise wait for admission until its deadline.
	FailFast bool
	// MaxLagBytes bounds what a stream of an async profile has waiting to be materialized. At the
	// bound its appends wait while materialization moves on, and are refused if it does not.
	MaxLagBytes int64

	// LedgerBytes is the size that ledgers grow to under load. The default is 64 MiB.
	LedgerBytes int64
	// Linger is the least time between WAL objects that are not full. The frames of ledgers in a bucket count as such. The default is 50 ms.
	Linger time.Duration
	// ObjectBytes is the size at which a WAL object is full. The default is 8 MiB.
	ObjectBytes int64
	// HedgeAfter is when a slow PUT gets a second beside it. The default is three
	// times the recent average, and at least 200 ms.
	HedgeAfter time.Duration
	// RequestTimeout bounds each provider call, and the drain in Close. The default is 30 s.
	RequestTimeout time.Duration

	// OnCommit is told of the commits that this engine makes, once for each stream in a group. It may come
	// after the appends have returned, and misses a commit whose result the engine never learns. It must not block.
	OnCommit func(stream.Commit)
	// OnDelete is told when a writer finds that its stream has been deleted. It must not block.
	OnDelete func(stream.ID)
	// Complete performs the step that a sync profile waits for. Without it those profiles are refused.
	Complete func(ctx context.Context, id stream.ID, profile stream.Profile, r stream.Range) error
	// LookUp finds the latest entries of some keys, for a batch's ExpectedKeys. Only a store can set it, and without it such batches are refused.
	LookUp func(ctx context.Context, id stream.ID, keys [][]byte) (wiring.KeyLookup, error)

	// Recorder measures, traces and logs. It may be nil.
	Recorder *metrics.Recorder
}

// fill checks the options, and gives those that are zero their defaults.
func (o *Options) fill() error {
	const most = 256 << 20
	if min(o.MaxEntryBytes, o.MaxBatchBytes, o.BufferBytes, o.MaxLagBytes, o.LedgerBytes, o.ObjectBytes) < 0 ||
		min(o.Linger, o.HedgeAfter, o.RequestTimeout) < 0 {
		return outcome.New(outcome.Invalid, "an append option is negative")
	}
	if size := max(o.MaxEntryBytes, o.MaxBatchBytes, o.ObjectBytes); size > most {
		return outcome.Exceeds("an entry, batch or object size in the options", size, most)
	}
	o.MaxEntryBytes = cmp.Or(o.MaxEntryBytes, 16<<20)
	o.MaxBatchBytes = cmp.Or(o.MaxBatchBytes, max(64<<20, o.MaxEntryBytes))
	o.BufferBytes = cmp.Or(o.BufferBytes, 128<<20)
	o.MaxLagBytes = cmp.Or(o.MaxLagBytes, DefaultMaxLagBytes)
	o.LedgerBytes = cmp.Or(o.LedgerBytes, 64<<20)
	o.Linger = cmp.Or(o.Linger, 50*time.Millisecond)
	o.ObjectBytes = cmp.Or(o.ObjectBytes, 8<<20)
	o.RequestTimeout = cmp.Or(o.RequestTimeout, 30*time.Second)
	return nil
}
