// Package metrics is how a store tells its host what it is doing: the catalogue of
// OpenTelemetry instruments, and the [Recorder] through which engines measure, trace and log.
//
// A label is an enum's value, or the name of a store, stream, cursor or provider. None
// ever holds a key, a payload, a URL or an error's text.
package metrics

//go:generate go run ./internal/generate ../docs

import (
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Instrument identifies an entry of the catalogue.
type Instrument uint16

// The instruments. [Catalogue] describes them.
const (
	Appends Instrument = iota
	AppendPayload
	AppendDuration
	Refusals
	AdmissionDuration
	AdmissionWaiting
	BufferUsage
	BufferLimit
	InflightUsage
	InflightLimit
	WALDuration
	Hedges
	CommitDuration
	CommitConflicts
	CompletionDuration
	Suspensions
	SuspendedLanes
	RetainedAttempts
	Settlements
	FencedWriters

	Reads
	ReadPayload
	ReadDuration
	ResolveDuration
	Candidates
	Revalidations
	Fallbacks
	ReadEvents
	Fetched
	CacheLookups
	CacheUsage
	CacheLimit
	IndexPages
	PinFailures
	Quarantines

	LagRecords
	LagSize
	LagAge
	CheckpointLag
	CheckpointAdvance
	Blockers
	Tasks
	TaskTransitions
	TaskSources
	StagingUsage
	StagingLimit
	Spill
	PutDuration
	VerifyDuration
	MaterializedPayload
	MaterializeEvents

	Roots
	RootTransitions
	KeptRoots
	TrimHeld
	Hazards
	DryRunCandidates
	Deletes
	Freed
	InventoryPages
	InventoryCoverage
	InventoryAge
	Orphans
	GCEvents

	ProviderRequests
	ProviderIO
	ProviderDuration
	ProviderStall

	RecordCommits
	LeaseEvents

	Deliveries
	Workers
	Running
	Queued
	Retrying
	Shards
	LargestShard
	WatermarkStall
	Watermark
	CursorLag
	Holes
	HydrationDuration
	AckDuration
	SnapshotDuration
	CursorSize

	Requests
	RequestDuration
	Connections
	Disconnects
	Activations
	Members
	OpenDuration
	Replayed
	Unopened

	Published
	Unstable
	GroupLag

	TopicEvents
	CapabilityRefusals

	Operations

	ReadMemoryUsage
	ReadMemoryLimit

	Duplicates

	LiveSize
	DeadSize
	UnreclaimedSize
	EraseOverdue

	Scrubbed
	UnverifiedAge
	DamagedPlaces

	Denials

	BucketRequests

	instruments
)

// Type is the type of an instrument.
type Type string

// The types. A gauge is observed at each collection, from memory.
const (
	Counter   Type = "counter"
	Histogram Type = "histogram"
	Gauge     Type = "gauge"
)

// Definition describes an instrument.
type Definition struct {
	Name string
	Type Type
	Unit string
	// Dimensions are its labels beside the store's. If it takes a [Labels.Kind], that is the first.
	Dimensions []Dimension
	Help       string
}

// Buckets returns the upper bounds of a histogram's buckets.
func (d Definition) Buckets() []float64 {
	if d.Unit == "s" { // from a read in memory, through a fast flush, to a request that times out
		return []float64{25e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 5e-3, 10e-3, 25e-3, 50e-3, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120}
	}
	if d.Unit == "By" {
		return []float64{0, 256, 4 << 10, 16 << 10, 256 << 10, 1 << 20, 16 << 20, 256 << 20}
	}
	return []float64{0, 1, 2, 4, 8, 16, 64, 256, 1024, 8192, 65536}
}

// Catalogue returns the definition of every instrument, indexed by [Instrument].
func Catalogue() []Definition {
	by := func(dimensions ...Dimension) []Dimension { return dimensions }
	words := func(key string, values ...string) Dimension { return Dimension{"headwater." + key, values} }
	var (
		perStream, perProvider = Dimension{Key: streamKey}, Dimension{Key: providerKey}

		perCursor, protocol = Dimension{Key: cursorKey}, Dimension{Key: protocolKey}
		api, code           = Dimension{Key: "headwater.api"}, Dimension{Key: codeKey}
		role                = words("role", "partition", "groups", "transactions", "topic")

		profile = Dimension{profileKey, names(stream.LedgerAsyncObject, stream.LedgerSyncObject, stream.LedgerOnly, stream.ObjectAsync, stream.ObjectSync)}
		view    = Dimension{viewKey, names(stream.Committed, stream.Compacted)}
		result  = enum[outcome.Outcome](outcomeKey)
		class   = enum[outcome.Class](classKey)
		level   = enum[Level](levelKey)
		op      = enum[provider.Op]("headwater.provider_operation")
		task    = enum[outcome.TaskState]("headwater.task_state")
		root    = enum[outcome.RootState]("headwater.root_state")
		storage = words("storage", "ledger", "object")

		readMemory = words("read_memory", "scan", "fetch")
	)
	return []Definition{
		Appends: {"headwater.append.requests", Counter, "{append}", by(profile, result, class),
			"Appends, each counted once, when it is decided or its caller stops waiting. Offset conflicts are class offset_conflict."},
		AppendPayload:  {"headwater.append.payload", Counter, "By", by(profile), "Payload committed."},
		AppendDuration: {"headwater.append.duration", Histogram, "s", by(storage), "Time from admission to commit, of the oldest append in each group."},
		Refusals:       {"headwater.append.refusals", Counter, "{append}", by(class), "Appends turned away before they were admitted."},
		AdmissionDuration: {"headwater.append.admission.duration", Histogram, "s", by(class),
			"Time that an append waited to be admitted, if it had to, by what it waited for."},
		AdmissionWaiting: {"headwater.append.admission.waiting", Gauge, "{append}", nil, "Appends that wait to be admitted."},
		BufferUsage:      {"headwater.append.buffer.usage", Gauge, "By", by(perStream), "Bytes admitted and not yet decided."},
		BufferLimit:      {"headwater.append.buffer.limit", Gauge, "By", nil, "The budget for those bytes. One stream may take half."},
		InflightUsage:    {"headwater.append.inflight.usage", Gauge, "{group}", by(storage), "Groups that are being written or committed."},
		InflightLimit:    {"headwater.append.inflight.limit", Gauge, "{group}", by(storage), "The most that can be."},
		WALDuration: {"headwater.append.wal.duration", Histogram, "s", by(storage, class),
			"Time to make a group durable in the primary WAL. In an embedded store one flush does that and commits it."},
		Hedges:          {"headwater.append.hedges", Counter, "{request}", nil, "Second PUTs begun for a slow or failed WAL object."},
		CommitDuration:  {"headwater.append.commit.duration", Histogram, "s", nil, "Time for a group's head CAS, where that is a step of its own."},
		CommitConflicts: {"headwater.append.commit.conflicts", Counter, "{transaction}", nil, "Head transactions whose condition failed."},
		CompletionDuration: {"headwater.append.completion.duration", Histogram, "s", by(profile, level, class),
			"Time that a sync profile waits after its commit, for the generation-0 index or for a built generation."},
		Suspensions: {"headwater.append.suspensions", Counter, "{suspension}", by(profile, class),
			"Times that a lane stopped to read its head, by the failure that caused it, if one did."},
		SuspendedLanes: {"headwater.append.suspended", Gauge, "{lane}", by(perStream), "Lanes that have had a failure, and are still finding out where they stand."},
		RetainedAttempts: {"headwater.append.retained", Gauge, "{attempt}", by(perStream),
			"Undecided appends that a transaction of unknown result could commit, or whose caller was told may_have_committed."},
		Settlements:   {"headwater.append.settlements", Counter, "{attempt}", by(result, class), "Calls of Settle, by their answer."},
		FencedWriters: {"headwater.append.fenced", Counter, "{writer}", nil, "Writers that lost their stream to another."},

		Reads:           {"headwater.read.requests", Counter, "{read}", by(view, class), "Reads, compaction's included. A follower that keeps up makes none."},
		ReadPayload:     {"headwater.read.payload", Counter, "By", by(view), "Payload returned."},
		ReadDuration:    {"headwater.read.duration", Histogram, "s", by(view), "Time to resolve, fetch and verify a read."},
		ResolveDuration: {"headwater.read.resolve.duration", Histogram, "s", by(view), "The part of that time spent on finding where the entries are."},
		Candidates:      {"headwater.read.resolve.candidates", Histogram, "{source}", by(view), "Commits and generations that one resolve considered."},
		Revalidations: {"headwater.read.revalidations", Counter, "{snapshot}", by(words("revalidation", "unchanged", "changed", "failed")),
			"Fresh snapshots taken after a failure or a gap, by what had become of the layout."},
		Fallbacks:  {"headwater.read.fallbacks", Counter, "{fallback}", by(view, level, class), "Times that a read gave up on a source, and looked for another in the same view."},
		ReadEvents: {"headwater.read.events", Counter, "{event}", by(enum[outcome.ReadEvent]("headwater.read_event")), "What reads met, other than a plain success."},
		Fetched:    {"headwater.read.fetched", Counter, "By", by(words("content", "payload", "index"), level), "Stored bytes fetched for reads: entries, or block tables."},
		CacheLookups: {"headwater.read.cache.lookups", Counter, "{lookup}", by(words("lookup", "hit", "miss", "tail")),
			"Blocks found in the cache or not, and reads served from the tail in memory."},
		CacheUsage: {"headwater.read.cache.usage", Gauge, "By", nil, "Memory that the caches of blocks and commits hold."},
		CacheLimit: {"headwater.read.cache.limit", Gauge, "By", nil, "Its budget."},
		ReadMemoryUsage: {"headwater.read.memory.usage", Gauge, "By", by(readMemory),
			"Memory that scans hold while their loops run, and that fetches hold. Near its limit, readers go on in small steps."},
		ReadMemoryLimit: {"headwater.read.memory.limit", Gauge, "By", by(readMemory), "Its budget."},
		IndexPages: {"headwater.read.index.pages", Counter, "{page}", by(words("cause", "commit", "repair")),
			"Index pages written, for new commits or because a read missed them."},
		PinFailures: {"headwater.read.pin.failures", Counter, "{failure}", by(class), "Failed writes of the lease that tells other processes of long reads."},
		Quarantines: {"headwater.read.quarantines", Counter, "{generation}", by(words("quarantine", "set", "lifted"), view),
			"Generations quarantined, or found sound again, by a read, a verification or the materializer."},

		LagRecords:          {"headwater.materialize.lag.records", Gauge, "{offset}", by(perStream), "Offsets committed and not yet in a generation."},
		LagSize:             {"headwater.materialize.lag.size", Gauge, "By", by(perStream), "Their payload, which Append.MaxLagBytes bounds."},
		LagAge:              {"headwater.materialize.lag.age", Gauge, "s", by(perStream), "The age of the oldest of them."},
		CheckpointLag:       {"headwater.materialize.checkpoint.lag", Gauge, "{offset}", by(perStream), "Offsets that are in a generation, and still keep their primary WAL."},
		CheckpointAdvance:   {"headwater.materialize.checkpoint.advance", Counter, "{offset}", nil, "Offsets whose commits were retired for a generation."},
		Blockers:            {"headwater.materialize.blockers", Counter, "{blocker}", by(enum[outcome.Blocker]("headwater.blocker")), "Times that a stream could not retire a source or move on."},
		Tasks:               {"headwater.materialize.task.count", Gauge, "{task}", by(task), "Tasks in the catalog."},
		TaskTransitions:     {"headwater.materialize.task.transitions", Counter, "{task}", by(task), "Tasks that this process moved into each state."},
		TaskSources:         {"headwater.materialize.task.sources", Histogram, "{source}", nil, "Commits and generations that a task was planned from."},
		StagingUsage:        {"headwater.materialize.staging.usage", Gauge, "By", nil, "Memory that sources, outputs and compaction's keys hold."},
		StagingLimit:        {"headwater.materialize.staging.limit", Gauge, "By", nil, "Its budget."},
		Spill:               {"headwater.materialize.staging.spill", Counter, "By", nil, "Staged bytes that went to disk."},
		PutDuration:         {"headwater.materialize.put.duration", Histogram, "s", by(class), "Time to store an output."},
		VerifyDuration:      {"headwater.materialize.verify.duration", Histogram, "s", by(class), "Time to read it back and compare it with its sources."},
		MaterializedPayload: {"headwater.materialize.payload", Counter, "By", by(profile, view, level), "Payload published in generations."},
		MaterializeEvents: {"headwater.materialize.events", Counter, "{event}", by(enum[outcome.MaterializeEvent]("headwater.materialize_event")),
			"Times that a stream's part of a task did not go straight through."},

		LiveSize: {"headwater.space.live", Gauge, "By", by(storage),
			"Stored bytes that streams and blobs need, as of the last census. Of several materializers, one reports them."},
		DeadSize: {"headwater.space.dead", Gauge, "By", by(storage), "The other bytes of the objects and ledgers."},
		UnreclaimedSize: {"headwater.space.unreclaimed", Gauge, "By", nil,
			"Dead bytes that share an object or ledger with live ones and that no pass is freeing, beyond half the live bytes and 64 MiB."},
		EraseOverdue: {"headwater.space.erase.overdue", Gauge, "s", nil, "Time by which deleted data may have outlasted EraseWithin. It is absent without that option."},

		Scrubbed: {"headwater.scrub.verified", Counter, "By", nil, "Stored bytes that this process has verified in the background."},
		UnverifiedAge: {"headwater.scrub.unverified.age", Gauge, "s", nil,
			"Age of the oldest unverified byte: every live byte was written or verified within this time. It is absent where scrubbing is off."},
		DamagedPlaces: {"headwater.scrub.damaged", Gauge, "{place}", nil, "Stored findings of damage that still stand, one for each stream and file, up to 200."},

		Roots:             {"headwater.gc.root.count", Gauge, "{root}", by(root), "Objects and ledgers in this collector's share of the catalog, as the last pass left them."},
		RootTransitions:   {"headwater.gc.root.transitions", Counter, "{root}", by(root), "Roots that this process moved into each state."},
		KeptRoots:         {"headwater.gc.root.kept", Gauge, "{root}", by(enum[outcome.Veto]("headwater.veto")), "Roots that the last pass kept, by the first veto found."},
		TrimHeld:          {"headwater.gc.trim.held", Gauge, "{offset}", by(perStream), "Offsets that retention would trim but for a hold."},
		Hazards:           {"headwater.gc.hazards", Gauge, "{ledger}", nil, "Ledgers whose creation had an unknown result, and may yet land."},
		DryRunCandidates:  {"headwater.gc.dry_run.candidates", Gauge, "{root}", nil, "Roots and orphans that the last dry run would have deleted."},
		Deletes:           {"headwater.gc.deletes", Counter, "{root}", by(storage), "Objects and ledgers deleted, orphans included."},
		Freed:             {"headwater.gc.freed", Counter, "By", by(storage), "Their size."},
		InventoryPages:    {"headwater.gc.inventory.pages", Counter, "{page}", by(storage), "Pages of storage listed and checked against the catalog."},
		InventoryCoverage: {"headwater.gc.inventory.coverage", Gauge, "{root}", by(storage), "Objects and ledgers that the last complete inventory saw."},
		InventoryAge:      {"headwater.gc.inventory.age", Gauge, "s", nil, "Time since it ended."},
		Orphans: {"headwater.gc.orphans", Gauge, "{root}", by(words("orphan", "in_grace", "past_grace")),
			"Objects and ledgers with no record that it left, by their age against GC.OrphanGrace."},
		GCEvents: {"headwater.gc.events", Counter, "{event}", by(enum[outcome.GCEvent]("headwater.gc_event")), "Times that a deletion or a listing did not go straight through."},

		ProviderRequests: {"headwater.provider.requests", Counter, "{request}", by(op, perProvider, class), "Calls of a provider. A batch of transactions is one, with the class of its gravest result."},
		ProviderIO:       {"headwater.provider.io", Counter, "By", by(op, perProvider), "Bytes sent in writes, or received from reads."},
		ProviderDuration: {"headwater.provider.duration", Histogram, "s", by(op, perProvider), "Time that a call took."},
		ProviderStall:    {"headwater.provider.stall", Gauge, "s", by(op, perProvider), "Time for which calls have waited with none answered."},
		BucketRequests: {"headwater.bucket.requests", Counter, "{request}", by(words("request", "object.put", "object.read", "object.stat", "object.delete", "object.list")),
			"Requests to the bucket of a store that is wholly in one, which are what it is billed for. Retries within the SDK are left out."},

		RecordCommits: {"headwater.coord.commits", Counter, "{transaction}", by(result, class), "Transactions on a host's records."},
		LeaseEvents:   {"headwater.coord.leases", Counter, "{event}", by(words("lease", "acquired", "released", "lost")), "A host's leases that this process took, gave up or lost."},

		Deliveries: {"headwater.consume.deliveries", Counter, "{delivery}", by(words("delivery", "done", "failed", "panicked", "abandoned", "dead_letter")),
			"Deliveries to a handler by how they ended, and entries put in a dead-letter stream. The failed, panicked and abandoned are the retries."},
		Workers:           {"headwater.consume.workers", Gauge, "{worker}", by(perCursor), "Workers that a consumer has."},
		Running:           {"headwater.consume.inflight", Gauge, "{entry}", by(perCursor), "Entries that are with a handler, or wait for their manual completion."},
		Queued:            {"headwater.consume.queued", Gauge, "{entry}", by(perCursor), "Entries that are read, and wait for their key, a worker or a retry."},
		Retrying:          {"headwater.consume.retrying", Gauge, "{entry}", by(perCursor), "Those of them that wait out a backoff."},
		Shards:            {"headwater.consume.shard.count", Gauge, "{shard}", by(perCursor), "Keys that have unfinished entries, or streams if ordering is by stream."},
		LargestShard:      {"headwater.consume.shard.largest", Gauge, "{entry}", by(perCursor), "Unfinished entries of the one that has most. Near the number queued, it shows a hot key."},
		WatermarkStall:    {"headwater.consume.stall", Gauge, "s", by(perStream, perCursor), "Time for which a consumer that is not paused has had work, and its durable watermark has not moved."},
		Watermark:         {"headwater.cursor.watermark", Gauge, "{offset}", by(perStream, perCursor), "An open cursor's first offset that is not durably acknowledged."},
		CursorLag:         {"headwater.cursor.lag", Gauge, "{offset}", by(perStream, perCursor), "Offsets of its stream that are not."},
		Holes:             {"headwater.cursor.holes", Gauge, "{offset}", by(perStream, perCursor), "Those of them below its highest acknowledgement."},
		HydrationDuration: {"headwater.cursor.hydration.duration", Histogram, "s", by(class), "Time to take a cursor and load its state."},
		AckDuration:       {"headwater.cursor.ack.duration", Histogram, "s", by(result, class), "Time for a call's acknowledgements to be durable. A consumer makes one call for each commit."},
		SnapshotDuration:  {"headwater.cursor.snapshot.duration", Histogram, "s", by(class), "Time to encode and store a cursor's state, which concurrent calls share."},
		CursorSize:        {"headwater.cursor.size", Histogram, "By", by(words("transfer", "hydration", "snapshot")), "The state that was loaded or stored. Over 16 KiB it is a blob."},

		Requests:        {"headwater.server.requests", Counter, "{request}", by(api, protocol, code), "Requests that an adapter answered, by the first error code in the answer."},
		RequestDuration: {"headwater.server.request.duration", Histogram, "s", by(api, protocol), "Time from a request's arrival to its answer, long polls included."},
		Connections:     {"headwater.server.connections", Gauge, "{connection}", by(protocol), "Connections that are open."},
		Disconnects: {"headwater.server.disconnects", Counter, "{connection}", by(words("reason", "malformed", "too_large", "unsupported", "unauthenticated", "too_many"), protocol),
			"Connections that a server ended for something that their client did."},
		Denials: {"headwater.server.denials", Counter, "{request}", by(words("denied", "login", "permission"), protocol),
			"Logins that were refused, and requests that their users may not make."},
		Activations: {"headwater.server.activations", Counter, "{activation}", by(protocol, class), "Tries to join the cluster, at the start or after losing the lease. Formats are checked then."},
		Members:     {"headwater.server.members", Gauge, "{server}", by(protocol), "Servers in the cluster, or 0 while this one is not among them."},
		OpenDuration: {"headwater.server.open.duration", Histogram, "s", by(role, protocol, class),
			"Time to take over a partition, a coordinator or a topic, and replay it. A coordinator that is damaged has a bad compacted generation."},
		Replayed: {"headwater.server.replayed", Counter, "{entry}", by(role, protocol), "Entries read for that."},
		Unopened: {"headwater.server.unopened", Gauge, "{stream}", by(perStream), "Partitions, coordinators and topics of this server whose last open failed."},

		Published: {"headwater.kafka.published", Counter, "{offset}", by(words("bound", "high_watermark", "last_stable", "log_start")), "Offsets by which leaders moved each bound."},
		Unstable:  {"headwater.kafka.unstable", Gauge, "{offset}", by(perStream), "Offsets between the last stable offset and the high watermark, which read_committed waits for."},
		GroupLag: {"headwater.kafka.group.lag", Gauge, "{offset}", by(perStream, perCursor),
			"Offsets past a group's commits, as of the last 15 s. The stream label is the topic, and the cursor label the group."},

		TopicEvents: {"headwater.pulsar.topics", Counter, "{topic}", by(words("topic_event", "bound", "unbound", "taken", "released")),
			"Topics that this server bound to a stream or deleted, and took or let go of as their owner. A subscription's backlog is its cursor's lag."},
		CapabilityRefusals: {"headwater.pulsar.refusals", Counter, "{request}", by(words("capability", "transactions", "non_persistent_topics", "replication", "topic_watchers")),
			"Requests for what is not supported."},
		Duplicates: {"headwater.pulsar.duplicates", Counter, "{message}", by(words("duplicate", "message", "chunk")),
			"Messages and chunks that got a receipt and were not stored, because the topic held them already. A topic's stats have its own count."},

		Operations: {"headwater.store.operations", Counter, "{operation}",
			by(words("operation", "open", "create", "take_over", "reconfigure", "seal", "trim", "hold", "release_hold", "set_ceiling", "delete", "backup", "adopt", "erase", "repair", "snapshot", "index"), class),
			"Calls that open the store, or change a stream other than by appending, snapshots of the catalog, and changes to key indexes."},
	}
}
