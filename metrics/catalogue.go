// Package metrics is the catalogue of Headwater's OpenTelemetry instruments, and the
// recorder that engines use. Hosts only supply a MeterProvider.
//
// Every label takes its values from an enum. None ever holds a key, a payload or an error's text.
package metrics

// Instrument identifies an entry of the catalogue.
type Instrument uint8

// The instruments. [Catalogue] describes them.
const (
	Appends Instrument = iota
	AppendBytes
	Groups
	WALDuration
	CommitDuration
	CompletionDuration
	CommitConflicts
	Suspensions
	SuspendedLanes
	FencedWriters
	BufferedBytes
	BufferLimit
	Hedges
	Settlements

	Reads
	ReadDuration
	ReadBytes
	CacheLookups
	Fallbacks
	Quarantines
	IndexPages

	Tasks
	MaterializedBytes
	SpilledBytes
	Blockers

	RootTransitions
	Vetoes
	DeletedBytes

	instruments
)

// Kind is the type of an instrument.
type Kind uint8

// The kinds.
const (
	Counter Kind = iota + 1
	Histogram
	Gauge
)

// Definition describes an instrument.
type Definition struct {
	Name string
	Kind Kind
	Unit string
	Help string
}

// Catalogue returns the definition of every instrument, indexed by [Instrument].
func Catalogue() []Definition {
	return []Definition{
		Appends:            {"headwater.append.requests", Counter, "{append}", "Appends, by the outcome and class that their caller was first told."},
		AppendBytes:        {"headwater.append.bytes", Counter, "By", "Payload committed."},
		Groups:             {"headwater.append.groups", Counter, "{group}", "Writes to the primary WAL."},
		WALDuration:        {"headwater.append.wal.duration", Histogram, "s", "Time to make a group durable. On the one-flush path this includes its commit."},
		CommitDuration:     {"headwater.append.commit.duration", Histogram, "s", "Time to commit a group's heads, where that is a step of its own."},
		CompletionDuration: {"headwater.append.completion.duration", Histogram, "s", "Time that a sync profile waits after the commit."},
		CommitConflicts:    {"headwater.append.commit.conflicts", Counter, "{transaction}", "Head transactions whose condition failed."},
		Suspensions:        {"headwater.append.suspensions", Counter, "{suspension}", "Times that a lane stopped to find out where it stands."},
		SuspendedLanes:     {"headwater.append.suspended", Gauge, "{lane}", "Lanes that are suspended now."},
		FencedWriters:      {"headwater.append.fenced", Counter, "{writer}", "Writers that lost their stream to another."},
		BufferedBytes:      {"headwater.append.buffer.usage", Gauge, "By", "Bytes admitted and not yet decided."},
		BufferLimit:        {"headwater.append.buffer.limit", Gauge, "By", "The budget for those bytes."},
		Hedges:             {"headwater.append.hedges", Counter, "{request}", "Second PUTs begun for a slow or failed WAL object."},
		Settlements:        {"headwater.append.settlements", Counter, "{attempt}", "Calls of Settle, by their answer."},

		Reads:        {"headwater.read.requests", Counter, "{read}", "Reads, by view and class."},
		ReadDuration: {"headwater.read.duration", Histogram, "s", "Time to resolve, fetch and verify a read."},
		ReadBytes:    {"headwater.read.bytes", Counter, "By", "Payload returned."},
		CacheLookups: {"headwater.read.cache.lookups", Counter, "{lookup}", "Blocks found in the cache (hit) or not (miss), and reads served from the tail in memory (tail)."},
		Fallbacks:    {"headwater.read.fallbacks", Counter, "{fallback}", "Times that a read gave up on one source and looked for another."},
		Quarantines:  {"headwater.read.quarantines", Counter, "{generation}", "Generations quarantined (set) or found sound again (lifted)."},
		IndexPages:   {"headwater.read.index.pages", Counter, "{page}", "Index pages written."},

		Tasks:             {"headwater.materialize.tasks", Counter, "{task}", "Tasks that entered each state."},
		MaterializedBytes: {"headwater.materialize.bytes", Counter, "By", "Payload published in generations."},
		SpilledBytes:      {"headwater.materialize.spill", Counter, "By", "Staged bytes that went to disk."},
		Blockers:          {"headwater.materialize.blockers", Counter, "{blocker}", "Times that each blocker was met."},

		RootTransitions: {"headwater.gc.transitions", Counter, "{root}", "Roots that entered each state."},
		Vetoes:          {"headwater.gc.vetoes", Counter, "{root}", "Times that a root was kept, by the first reason found."},
		DeletedBytes:    {"headwater.gc.deleted", Counter, "By", "Space given back."},
	}
}
