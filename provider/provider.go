// Package provider defines the three kinds of storage that Headwater runs on:
// [Meta] for small ordered records, [Objects] for immutable blobs, and [Ledgers]
// for low-latency appends. Package providertest certifies an implementation.
//
// All methods are safe for concurrent use, except those of a [LedgerWriter].
//
// These interfaces never gain a method. A later version's new abilities are optional fields of [Info].
//
// # Errors
//
// A provider turns its own errors into *outcome.Error. It may say
// KnownNotCommitted of a write only if the write did not take effect and never
// can. Any other error, a foreign one included, means that the write may take
// effect at any later time. A provider never sends a transaction twice.
package provider

import (
	"context"

	"github.com/headwater-log/headwater/outcome"
)

// Set is the storage of one store. Whoever opened the providers closes them.
type Set struct {
	Meta    Meta
	Objects Objects
	// Ledgers may be nil, which leaves the object profiles.
	Ledgers Ledgers
}

// Info declares what a provider is and can do. A wrapper passes it on.
type Info struct {
	// Name is a short fixed word, such as "local".
	Name string
	// Shared says that other machines can reach the data.
	Shared bool
	// Cached says that reads come through the machine's own page cache, so that
	// caching them again or reading ahead gains nothing.
	Cached bool
	// Billed, in a Meta or a Ledgers, says that its calls are requests to a bucket, which are slow and cost money,
	// and that it suits one writing process. A store then spaces its ledger groups by the Linger, and keeps no lease while it is idle.
	Billed bool
	// Requests, if a Meta has it, returns how many requests of each kind it and the providers that
	// go with it have made of a bucket. The counts only rise. It does no I/O.
	Requests func() map[Op]int64
	// Journal, when it is the same non-zero value in a Meta and a Ledgers, says
	// that [LedgerWriter.AppendCommit] commits to that Meta.
	Journal uint64
	// Identity says where a Meta keeps its records. It must outlast a restart and a failover, and
	// differ in a copy of those records: that is how a restored dump is kept from deleting the
	// original's data. It is at most 1 KiB, and holds no credentials, because reports show it.
	//
	// Objects and Ledgers leave it empty, unless they lie inside a Meta's place, so that a
	// copy of the one is a copy of the other. Then they give that Meta's.
	Identity string
	// Identify, if a Meta has it, takes the place of Identity. It is for one that must ask its server.
	Identify func(ctx context.Context) (string, error)

	// Hints, if a Meta has it, tells of changes by any process until ctx ends or it fails. It
	// calls hint with "" once it is listening, and then, one call at a time, with keys that begin
	// with prefix and may have changed: at least the first that each transaction writes. Give those that
	// it both compares and writes as well, or the followers of a joint commit's other streams hear of it late.
	// A hint can be lost, and engines poll behind them, but less often. So one that finds that it
	// would hear nothing returns class Unsupported, and does not say that it is listening.
	Hints func(ctx context.Context, prefix string, hint func(key string)) error
	// Check, if a provider has it, returns what its operator should see to, for a diagnosis.
	// Class NoSpace says that writes are refused already.
	Check func(ctx context.Context) []*outcome.Error
	// Probe, if an Objects has it, tests that its server keeps the contract. It is called only when a store
	// is about to be created there, and its error refuses that. It may write, and removes what it has written.
	Probe func(ctx context.Context) error

	// Shrink, if a provider has it, gives back now the space that it keeps for reuse, or has yet to compact.
	Shrink func(ctx context.Context) error
	// Erase, if a provider has it, returns nil once its files hold no byte of a record, object or ledger
	// that was deleted or replaced before the call. Other calls go on meanwhile.
	// A ledger that is still there may keep the changes that [LedgerWriter.AppendCommit] wrote into it,
	// and those of any other commit that shared a write with one of its frames.
	Erase func(ctx context.Context) error
	// Snapshot, if a Meta has it, calls visit with every record in order, as they all were at one moment during the
	// call. Commits go on meanwhile. It stops at visit's first error, and returns it. What visit was given counts
	// only if Snapshot returns nil. Class Conflict says that the moment has been lost, and that another try may work.
	Snapshot func(ctx context.Context, visit func(KV) error) error
	// Sequence, if a Meta has it, returns the number of the last write that reads show. It rises with each write, and does no I/O.
	Sequence func() uint64

	// ObjectFile, if an Objects has it, returns the path at which an object is or would be kept, for a
	// report of damage. LedgerFile is the same for a Ledgers. Neither does any I/O.
	ObjectFile func(key string) string
	LedgerFile func(id LedgerID) string
}

type reserveKey struct{}

// WithReserve marks a Put or a Commit that will let more space be given back than it takes.
// A provider that keeps a reserve against being full may spend that on it.
func WithReserve(ctx context.Context) context.Context {
	return context.WithValue(ctx, reserveKey{}, true)
}

// MayUseReserve reports whether ctx comes from [WithReserve].
func MayUseReserve(ctx context.Context) bool { return ctx.Value(reserveKey{}) != nil }

type lagKey struct{}

// WithLag marks reads that need show only what this process has already read or written. A Meta that
// keeps a replica may answer them from that. Engines mark the later reads of background work, whose first was not.
func WithLag(ctx context.Context) context.Context { return context.WithValue(ctx, lagKey{}, true) }

// MayLag reports whether ctx comes from [WithLag].
func MayLag(ctx context.Context) bool { return ctx.Value(lagKey{}) != nil }

// OneFlush reports whether a frame and its transactions can be written together.
func (s Set) OneFlush() bool {
	if s.Ledgers == nil {
		return false
	}
	journal := s.Meta.Info().Journal
	return journal != 0 && journal == s.Ledgers.Info().Journal
}
