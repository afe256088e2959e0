// Package wrap puts a host's code around the work of a store's engines: to audit it, to refuse
// some of it, or to transform entries on their way to storage and back.
//
// A [Wrapper] has a function for each kind of work. The function gets the call, and the engine as
// next, much as HTTP middleware does. Give wrappers to a store in headwater.Options.Wrappers. They then
// see the host's own calls, and those of package consume and of the Kafka and Pulsar adapters.
//
// # What a wrapper must do
//
// A function either calls next once, or refuses the call by returning an error. It must be safe
// for concurrent use. It may replace an entry's key, value, headers and time. Their bytes are a
// copy, which the wrappers of one call share with each other, and not with the caller or a cache.
//
// A function may call the store, to append to an audit stream, say. That call goes through
// the wrappers too, so the function must pass its own stream by, or it calls itself without end.
//
// # What a wrapper cannot change
//
// The store's promises hold whatever its wrappers do, because each one's answer is checked:
//
//   - The outcome of an append is the engine's. A refusal is KnownNotCommitted. An error that
//     is returned after next has succeeded is KnownCommitted.
//   - If next fails, the caller gets that failure, whatever the wrapper returns.
//   - Entries keep their number, order, offsets and spans. A nil value, which is a
//     tombstone, stays nil, and no other value becomes nil. The same goes for a nil key.
//   - The records that compaction sees are those that the stream's own codec lists.
//   - A batch keeps the conditions and the state that its caller set. A read keeps its stream,
//     range and view. A pass keeps DryRun and NoGrace, and has its caller's DeleteOrphans.
//
// A wrapper that breaks a rule, or returns nil without calling next, fails the call as class Invalid.
// One that panics fails it as class Panicked. Any other error of a wrapper reaches the caller as class
// Refused, unless it has a transient class, such as outcome.Unavailable or a context's, which asks for another try.
//
// # What a wrapper does not see
//
// Materialization, compaction, Verify and Backup move or check entries as they are stored.
// So values that were encrypted stay encrypted. Calls that carry no entries are not wrapped:
// creating, trimming and deleting streams, Status, OffsetAt, watches, and the records of package coord.
// A wrapper belongs to one process, so give the same ones to every process of a shared store.
package wrap

import (
	"context"

	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// Stream says which stream a call is about.
type Stream struct {
	ID   stream.ID
	Name string
}

// Wrapper is one concern of a host, such as a quota. Work for which it has no function passes it by.
type Wrapper struct {
	// Append sees every Append, AppendBatch and Submit. next returns the outcome.
	//
	// For a Submit it runs on a goroutine of its own, with a copy of the batch. Submit returns as
	// soon as next has admitted the batch, so ctx may have ended by the time that next returns.
	Append func(ctx context.Context, s Stream, batch stream.Batch, next wal.BatchAppender) (stream.Result, error)
	// NewWriter sees each takeover of a stream, that of a Stream's first Append included.
	// What it appends with the new writer goes through the Append functions.
	NewWriter func(ctx context.Context, s Stream, opts wal.WriterOptions, next wal.Appender) (*wal.Writer, error)
	// Settle sees each Settle, which is how an append that may have committed gets its
	// final outcome. A refusal leaves the attempt as MayHaveCommitted.
	Settle func(ctx context.Context, attempt stream.Attempt, next wal.Appender) (stream.Result, error)

	// Key returns the key that Append stores in place of a caller's. A wrapper that changes keys must have
	// it, or reads by key would look for the wrong one. It is also applied to a batch's ExpectedKeys. It must not modify key.
	Key func(ctx context.Context, s Stream, key []byte) ([]byte, error)

	// Read sees every Read. A read by key is one whose result has only that key's entries, and a reverse scan may read some entries twice.
	// It sees Entries, Follow and Scan as a series of reads, those that a follower
	// takes from memory included. The result of such a tail read has no Trim, Coverage or Sealed.
	// The function may lower the request's MaxEntries and MaxBytes, which count entries as they are stored.
	Read func(ctx context.Context, s Stream, req stream.ReadRequest, next read.Resolver) (stream.ReadResult, error)

	// Materialize and Collect see every pass. Those that the engine starts by itself have opts.Background
	// set, and run on its goroutine. If one is refused, a diagnosis says so until the next is let through.
	// A function may set the callbacks in opts, and they are called as well as the caller's.
	Materialize func(ctx context.Context, opts materialize.PassOptions, next materialize.Materializer) (materialize.Report, error)
	Collect     func(ctx context.Context, opts gc.PassOptions, next gc.Collector) (gc.Report, error)

	// Codec wraps the codec of each compaction that has one, as those of Kafka and Pulsar topics do.
	// A codec is given entries as they are stored. So a wrapper that transforms values
	// must undo that before next sees an entry, and do it again to what Keep returns.
	// Each of its two methods calls the same method of next, once.
	// Without a codec, compaction compares the stored keys, so equal keys must be stored equal.
	Codec func(s Stream, next materialize.Codec) materialize.Codec
}

// Chain puts wrappers around engines. A store has its own, so a host needs one only for engines
// that it has built alone, or for fakes. Each method returns next as it is if no wrapper is concerned.
type Chain struct {
	// Wrappers are in order from the outside in: the first sees a call first, and its result last.
	Wrappers []Wrapper
	// Recorder is told of panics, and counts refused appends. It may be nil.
	Recorder *metrics.Recorder
}
