package diagnosis

import "github.com/headwater-log/headwater/outcome"

// Bottleneck is the boundary or resource that a finding is about.
type Bottleneck uint8

// The bottlenecks. Later versions add more, and only [Rank] says which comes first.
const (
	ProviderStopped Bottleneck = iota + 1
	StorageFull
	ProviderFailing
	SlowWAL
	SlowMetadata
	SlowStorage
	Damage
	Inactive
	Unopened
	Quarantine
	SuspendedLane
	FencedWriter
	FailedTask
	LagGate
	BufferFull
	BlockedRetirement
	MissingCodec
	MaterializeLag
	OpenTransaction
	StuckWatermark
	HotKey
	ProviderUpkeep
	Backlog
	Unsupported
	TrimHeld
	GCVeto
	Hazard
	Orphans
	RolledBack
	NotOwner
	HostPanic
	WrongTime
	DeadSpace
	EraseOverdue
	SlowFlush
	Unindexed
	ForeignEntry
	Unoffered
)

// rank orders bottlenecks of one severity, with causes before the symptoms that they can have.
// Most are numbered in that order. Those that were added later name their place.
func (b Bottleneck) rank() int {
	switch b {
	case RolledBack, NotOwner:
		return 2*int(StorageFull) - 1
	case HostPanic, WrongTime:
		return 2*int(FailedTask) - 1
	case DeadSpace, EraseOverdue, SlowFlush, Unindexed:
		return 2*int(ProviderUpkeep) + 1
	default:
		return 2 * int(b)
	}
}

type about struct {
	name     string
	severity Severity
	causes   []Bottleneck
	advice   string
}

var bottlenecks = [...]about{
	{name: "unset"},
	ProviderStopped: {"provider_stopped", Critical, nil,
		"A flush failed, so nothing more is written. Check the disk, reopen the store, and settle the appends that may have committed."},
	StorageFull: {"storage_full", Critical, nil,
		"Add space, or trim or delete streams and let GC run. Refused appends can be sent again."},
	ProviderFailing: {"provider_failing", Critical, nil,
		"Check that provider's health, credentials and network. Work resumes by itself once it answers."},
	SlowWAL: {"slow_wal", Warning, nil,
		"Every append waits for this write. Check the disk or service, batch more in each append, or use a ledger profile in place of an object one."},
	SlowMetadata: {"slow_metadata", Warning, nil,
		"Every append and read waits for the metadata. Check its disk, load and network."},
	SlowStorage: {"slow_storage", Warning, nil,
		"Cold reads and materialization wait for this call. Check that provider's load, throttling and network."},
	Damage: {"damage", Critical, nil,
		"Stored bytes are wrong or missing. Run verify for the ranges. Put the files back, or run repair on the stream, which takes the entries from a backup or declares them lost."},
	Inactive: {"inactive", Critical, []Bottleneck{SlowMetadata},
		"This server serves nothing until it has its lease and is in the cluster. Check the metadata service, and that no other server has its node ID."},
	Unopened: {"unopened", Critical, nil,
		"Its clients get errors that they retry. Mend the cause, and it opens by itself. It never starts from stale or empty state."},
	OpenTransaction: {"open_transaction", Warning, nil,
		"Consumers that read committed wait for this transaction, and compaction does. Its coordinator aborts it at its timeout: see that the coordinator is open."},
	Quarantine: {"quarantine", Warning, nil,
		"The materializer rebuilds a bad generation while its sources last. If this stays, put the file back and run verify, or run repair on the stream, which takes the entries from a backup or declares them lost."},
	SuspendedLane: {"suspended_lane", Critical, []Bottleneck{SlowWAL, SlowMetadata},
		"The writer resumes by itself once it can read its head and commit. Mend the cause; settle appends that timed out, and do not send them again."},
	FencedWriter: {"fenced_writer", Warning, nil,
		"Another writer has the stream. Send appends there, or take it back with Reclaim or NewWriter if that one is gone."},
	FailedTask: {"failed_task", Warning, nil,
		"Mend the cause that the class names. The task is tried again by itself, or at once by materialize."},
	LagGate: {"lag_gate", Critical, []Bottleneck{SlowMetadata, SlowStorage, FailedTask},
		"Appends are refused until materialization catches up. See that a materializer runs, give it more Workers, or raise Append.MaxLagBytes."},
	BufferFull: {"buffer_full", Warning, nil,
		"Appends arrive faster than they commit. Slow the producers, or raise Append.BufferBytes to ride out bursts."},
	BlockedRetirement: {"blocked_retirement", Warning, nil,
		"The primary WAL is kept until its replacement is healthy and a materializer retires it. Clear any quarantine, and see that one runs."},
	MissingCodec: {"missing_codec", Warning, nil,
		"This process cannot compact the stream. Add the codec with RegisterCodec, unless another process has it."},
	MaterializeLag: {"materialize_lag", Warning, nil,
		"The primary WAL grows until this is rewritten. See that a materializer runs, or give it more Workers."},
	StuckWatermark: {"stuck_watermark", Warning, nil,
		"The cursor cannot pass this entry, and holds back trim. Mend what its reads or its handler fail on or wait for, or give the consumer a DeadLetter stream."},
	HotKey: {"hot_key", Warning, nil,
		"One key's entries fill the consumer's buffer, so more workers will not help. Spread that key, make its handler faster, or raise MaxEntries and MaxBytes."},
	ProviderUpkeep: {"provider_upkeep", Warning, nil,
		"The provider needs its operator, though it may still work. Do what the evidence says."},
	Backlog: {"backlog", Notice, nil,
		"This subscription holds back trim. Start or mend its consumers, or delete it if they are gone."},
	Unsupported: {"unsupported", Notice, nil,
		"A client asked for something that the server lacks, and was refused. Turn that off in the client."},
	TrimHeld: {"trim_held", Notice, nil,
		"Space is kept for this hold. Move it on, or release it if its owner is gone."},
	GCVeto: {"gc_veto", Notice, nil,
		"Space is kept because GC has no proof that it is free. Run gc explain on the root, and end the read or mend the failure."},
	Hazard: {"hazard", Notice, nil,
		"A ledger's creation had an unknown result, and GC watches for it until GC.HazardGrace ends. A crash can leave one. If more keep coming, check the ledger provider."},
	Orphans: {"orphans", Notice, nil,
		"If the metadata was restored from a backup, these may be the only copy of newer entries. If not, delete them with GC.DeleteOrphans."},
	RolledBack: {"rolled_back", Critical, nil,
		"The metadata was restored, or failed over to a standby that was behind. Stop every process, and put the newer metadata back if it still exists. If it does not, run verify and then adopt, which accepts the loss, and start them again."},
	NotOwner: {"not_owner", Critical, nil,
		"If this is a copy, give it a copy of the storage too, or close it: the owner deletes without regard for it. Only if the store has moved here for good, or the storage is this copy's own, run adopt."},
	HostPanic: {"host_panic", Warning, nil,
		"The host's own code panicked, at the place that the evidence names. Mend it. The work that called it is tried again, or goes on without it."},
	WrongTime: {"wrong_time", Warning, nil,
		"Work waits for a time that lies far ahead. Check this machine's clock. If that is right and an entry has the time, trim past the entry, and mend the clock or the unit of its producer. A wait for a time of the store's own has begun again, and ends by itself."},
	DeadSpace: {"dead_space", Warning, nil,
		"Space comes back only once the live bytes beside the dead ones are moved. Mend any failure or quarantine, and see that a materializer runs, or run gc --no-grace."},
	EraseOverdue: {"erase_overdue", Warning, nil,
		"Deleted data has outlasted EraseWithin. Mend what the evidence names, and see that some process with that option is both materializer and collector, or run gc --erase."},
	SlowFlush: {"slow_flush", Notice, nil,
		"Every append waits for this write. If that is too long, use a faster or less busy disk. For a higher rate, append from more goroutines or in larger batches."},
	Unindexed: {"unindexed", Warning, nil,
		"Reads by key are right but slow, because they look through the entries that the key index lacks. That ends once it is built. Mend any failure, and see that a materializer runs, or run materialize."},
	ForeignEntry: {"foreign_entry", Notice, nil,
		"Something other than a client of the protocol appended these entries, so clients never see them. Read them from the stream, and produce them again if they are wanted. This ends once they are trimmed."},
	Unoffered: {"unoffered", Warning, nil,
		"Kafka clients cannot read this stream. Offer it under a name of its own with kafka.Options.Offers, narrow the prefix, or delete what has the same name."},
}

func (b Bottleneck) about() about {
	if int(b) >= len(bottlenecks) {
		b = 0
	}
	return bottlenecks[b]
}

func (b Bottleneck) String() string { return b.about().name }

// MarshalText returns the bottleneck's name.
func (b Bottleneck) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

// UnmarshalText parses a bottleneck's name.
func (b *Bottleneck) UnmarshalText(text []byte) error { return outcome.Parse(text, b) }

// Severity is how much a finding matters.
type Severity uint8

const (
	Notice   Severity = iota + 1 // space is kept, or something could be better
	Warning                      // work is slow, or will stop if this lasts
	Critical                     // appends or reads fail now
)

func (s Severity) String() string {
	if s > Critical {
		s = 0
	}
	return [...]string{"unset", "notice", "warning", "critical"}[s]
}

// MarshalText returns the severity's name.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText parses a severity's name.
func (s *Severity) UnmarshalText(text []byte) error { return outcome.Parse(text, s) }
