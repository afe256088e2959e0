package main

import (
	"fmt"
	"strings"

	"github.com/headwater-log/headwater/diagnosis"
	m "github.com/headwater-log/headwater/metrics"
	o "github.com/headwater-log/headwater/outcome"
)

type alert struct {
	name     string
	severity diagnosis.Severity
	condition
	// minutes is how long the condition must hold.
	minutes int
	runbook string
}

func alerts() []alert {
	const critical, warning, notice = diagnosis.Critical, diagnosis.Warning, diagnosis.Notice
	return []alert{
		{"OpenFailed", critical, of(m.Operations, o.Locked, o.WrongStore, o.NewerFormat).rises(), 0,
			"The store did not open, and nothing was written. If it is locked, another process has the directory. If it is the wrong store, check the bucket, prefix and metadata that were given. If the format is newer, run the later version."},
		{"ProviderStopped", critical, of(m.ProviderRequests, o.Stopped).rises(), 0,
			"A flush failed, so the provider writes nothing more. Check the disk, reopen the store, and settle the appends that may have committed."},
		{"RolledBack", critical, of(m.Appends, o.RolledBack).rises(), 0,
			"The metadata has gone back in time, and lost what was acknowledged. Doctor names the ranges. Stop every process, and put the newer metadata back, or accept the loss with adopt."},
		{"NotOwner", critical, of(m.KeptRoots, o.VetoNotOwner).above(0), 0,
			"This metadata is a copy, or has gone back in time, so GC gives no space back. Doctor says which. Run adopt only if no other store still needs this storage."},
		{"ProviderPanics", warning, of(m.ProviderRequests, o.Panicked).rises(), 0,
			"A provider's code panicked. The call counts as failed, or as unknown if it was a write. Doctor quotes the place."},
		{"ProviderDenied", critical, of(m.ProviderRequests, o.Denied).rises(), 0,
			"The provider's server refuses its credentials, or they lack a permission. Doctor quotes the refusal. Work resumes by itself once that is mended."},
		{"StorageFull", critical, of(m.ProviderRequests, o.NoSpace).rises(), 0,
			"Writes are refused and nothing is lost. Add space, or trim or delete streams and let GC run."},
		{"ProviderFailing", critical, of(m.ProviderRequests, o.Unavailable, o.Timeout).exceeds(0.1), 5,
			"Over a tenth of these calls fail. Doctor quotes the latest error. Check that provider's health, credentials and network; work resumes by itself."},
		{"ProviderStalled", critical, of(m.ProviderStall).above(20), 2,
			"Calls are under way and none returns, so no latency is being recorded either. Check that provider's disk or network."},
		{"SlowLedgerWAL", warning, of(m.WALDuration, m.Word("ledger")).slow(0.5), 10,
			"Every append to a ledger profile waits for this flush. Look for another load on the disk or the ledger service."},
		{"SlowObjectWAL", warning, of(m.WALDuration, m.Word("object")).slow(5), 10,
			"Every append to an object profile waits for this PUT, hedging included. Look for throttling by the object store."},
		{"SlowCommit", warning, of(m.CommitDuration).slow(0.5), 10,
			"Every append waits for the head CAS. Check the metadata service's disk, load and network."},
		{"SlowCompletion", warning, of(m.CompletionDuration).slow(10), 10,
			"Appends to a sync profile have committed, and wait for their index or generation. Look at the materializer's PUT and verification times."},
		{"AppendsInDoubt", warning, of(m.Appends, o.MayHaveCommitted).rises(), 0,
			"Callers were not told whether their appends committed. They must settle those attempts, and not send them again. The class says why."},
		{"SettlementExpired", warning, of(m.Settlements, o.Expired).rises(), 0,
			"An attempt can no longer be settled, because its stream or its epoch's record is gone. Settle sooner, or raise GC.SettleWindow."},
		{"LaneSuspended", critical, of(m.SuspendedLanes).above(0), 2,
			"This stream takes no appends until its writer can read its head and commit. Doctor quotes the failure. It resumes by itself once that is mended."},
		{"AppendsRefused", critical, of(m.Refusals, o.Lagging, o.Suspended, o.BufferFull).rises(), 0,
			"Appends are turned away, and can be sent again. Run doctor, which puts the cause before this symptom."},
		{"AppendsWaiting", warning, of(m.AdmissionWaiting).above(0), 10,
			"Appends arrive faster than they commit. If the WAL and the commit are fast, slow the producers or spread them over more stores."},
		{"StaleWriter", warning, of(m.Refusals, o.Fenced).rises(), 15,
			"A host goes on appending through a writer that has lost its stream. Send those appends to the new writer, or reclaim the stream."},
		{"LeaseLost", warning, of(m.LeaseEvents, m.Word("lost")).rises(), 0,
			"This process could not renew a lease in time, so its work has moved to another. Look for a pause of the process, or slow metadata."},
		{"Damage", critical, of(m.Reads, o.Damaged).rises(), 0,
			"Committed entries cannot be read from any source. Run verify for the ranges, then put the files back or run repair."},
		{"DamageFound", critical, of(m.DamagedPlaces).above(0), 0,
			"Scrubbing, verify or the inventory has found stored bytes wrong or missing. Doctor names the stream, the range and the file. Keep your older backups until it is mended."},
		{"ScrubBehind", notice, of(m.UnverifiedAge).above(30 * 24 * 3600), 5,
			"Some stored bytes have not been verified for 30 days. Look in the log for a failure to scrub, and raise Scrub.Rate if the store is large."},
		{"ReadsOverBudget", warning, of(m.Reads, o.OverBudget).rises(), 15,
			"Reads use up their metadata scans. Materialize the stream, so that it has fewer commits, or raise Read.MaxScans."},
		{"ReadsFailingOver", warning, of(m.ReadEvents, o.ReadProviderFailure).rises(), 15,
			"Reads keep meeting provider failures, and succeed only while another source is left. The provider's requests show which call fails."},
		{"BadSource", warning, of(m.ReadEvents, o.ReadRejected, o.ReadQuarantine).rises(), 0,
			"A read found stored bytes wrong or missing. Run verify, and look for whatever else writes to or expires objects in that storage."},
		{"Quarantined", warning, of(m.Quarantines, m.Word("set")).rises(), 0,
			"A generation is bad. The materializer rebuilds it while its sources last. If doctor still lists it, put the file back and run verify, or run repair."},
		{"MaterializeLagging", warning, of(m.LagAge).above(600), 5,
			"The primary WAL grows, and appends will be refused at Append.MaxLagBytes. See that a materializer runs, and look at its tasks and events."},
		{"TaskFailed", warning, of(m.Tasks, o.TaskFailed).above(0), 1,
			"A task failed in a way that waiting does not mend. Doctor names the stream and the class. It is tried again every ten minutes."},
		{"BadMaterialization", warning, of(m.MaterializeEvents, o.MaterializeMismatch, o.MaterializeSourceDamaged).rises(), 0,
			"Nothing wrong was published. After a mismatch, suspect the object store or this machine's memory. After a damaged source, run repair."},
		{"RetirementBlocked", warning, of(m.Blockers, o.BlockedByQuarantine, o.BlockedByNoFallback, o.BlockedByCodec).rises(), 15,
			"A stream keeps its sources, or is not compacted. Restore or trim the quarantined generation, or give a materializer the codec."},
		{"DeadSpace", warning, of(m.UnreclaimedSize).above(0), 30,
			"A few live bytes keep many dead ones, and are not being moved. Doctor quotes the failure. See that a materializer runs, or run gc --no-grace."},
		{"EraseOverdue", warning, of(m.EraseOverdue).above(0), 1,
			"Deleted data may have outlasted EraseWithin. Doctor names the hold, lease or failure that stopped the last erasure, and gc --erase lists them all."},
		{"WatermarkStuck", warning, of(m.WatermarkStall).above(300), 1,
			"A consumer cannot finish an entry, or cannot commit. Doctor gives the offset and the last failure. The cursor holds back trim meanwhile."},
		{"DeadLetters", notice, of(m.Deliveries, m.Word("dead_letter")).rises(), 0,
			"A consumer gave up on entries, and put them in its dead-letter stream. Their headers say where they came from, and why."},
		{"HandlerPanics", warning, of(m.Deliveries, m.Word("panicked")).rises(), 0,
			"A handler panicked, which failed that entry alone. The log has the stack."},
		{"Unopened", critical, of(m.Unopened).above(0), 2,
			"This partition, coordinator or topic serves nobody. Doctor says why it does not open. If it is damaged, restore the object and run verify: it never starts from less."},
		{"NotActivated", critical, of(m.Activations, o.NewerFormat).rises(), 0,
			"The cluster uses a format that this server does not know, so it stays out. Run the later version."},
		{"LoginsRefused", notice, of(m.Disconnects, m.Word("unauthenticated")).rises(), 15,
			"Clients keep failing to authenticate. The log has their addresses at debug level."},
		{"ConnectionsRefused", warning, of(m.Disconnects, m.Word("too_many")).rises(), 0,
			"The server has MaxConnections, and turns more away. Look for a client that leaks them, or raise the limit."},
		{"TrimHeld", notice, of(m.TrimHeld).above(0), 360,
			"A hold keeps this stream beyond its retention. Doctor names it. Move it on, or release it if its owner is gone."},
		{"GCInDoubt", warning, of(m.KeptRoots, o.VetoDoubt).above(0), 30,
			"GC keeps roots because it cannot read what would prove them dead. Doctor quotes the failure, and gc explain shows one root's."},
		{"LedgerHazard", notice, of(m.Hazards).above(0), 60,
			"A ledger's creation had an unknown result, and GC watches for it for GC.HazardGrace. A crash can leave one. Act only if the number keeps rising: check the ledger provider."},
		{"Orphans", notice, of(m.Orphans, m.Word("past_grace")).above(0), 60,
			"Storage holds the store's objects that the catalog does not know. After a restore of the metadata they may be the only copy of newer entries. Otherwise delete them with GC.DeleteOrphans."},
		{"InventoryIncomplete", notice, of(m.GCEvents, o.GCInventoryIncomplete).rises(), 0,
			"A listing of the storage failed, so orphans go unseen until the next. Check the permission to list."},
		{"InventoryStale", notice, of(m.InventoryAge).above(24 * 3600), 5,
			"No listing of the storage has completed for a day. See that GC runs, and raise GC.InventoryRate if the store is large."},
	}
}

// quiet is the decision not to alert on some instruments, enum values, or whole dimensions.
type quiet struct {
	reason      string
	instruments []m.Instrument
	signals     []signal
	dimensions  []string
}

func quiets() []quiet {
	return []quiet{
		{reason: "Volume and capacity, for dashboards and planning.", instruments: []m.Instrument{
			m.AppendPayload, m.BufferUsage, m.BufferLimit, m.InflightUsage, m.InflightLimit, m.ReadPayload, m.Candidates, m.Fetched, m.CacheLookups,
			m.ReadMemoryUsage, m.ReadMemoryLimit,
			m.CacheUsage, m.CacheLimit, m.IndexPages, m.CheckpointAdvance, m.TaskTransitions, m.TaskSources, m.StagingUsage, m.StagingLimit, m.Spill,
			m.MaterializedPayload, m.LiveSize, m.DeadSize, m.Roots, m.RootTransitions, m.DryRunCandidates, m.Deletes, m.Freed, m.InventoryPages, m.InventoryCoverage, m.Scrubbed, m.ProviderIO, m.BucketRequests, m.RecordCommits,
			m.Workers, m.Running, m.Queued, m.Shards, m.LargestShard, m.Watermark, m.CursorLag, m.CursorSize,
			m.Connections, m.Members, m.Replayed, m.Published, m.Unstable, m.GroupLag, m.TopicEvents,
		}},
		{reason: "Latency whose objective is the host's to set.", instruments: []m.Instrument{
			m.AppendDuration, m.AdmissionDuration, m.ReadDuration, m.ResolveDuration, m.PutDuration, m.VerifyDuration, m.ProviderDuration,
			m.HydrationDuration, m.AckDuration, m.SnapshotDuration, m.RequestDuration, m.OpenDuration,
		}},
		{
			reason:      "Another view of something that has an alert.",
			instruments: []m.Instrument{m.RetainedAttempts, m.Fallbacks, m.LagRecords, m.LagSize, m.CheckpointLag, m.PinFailures, m.Retrying, m.Holes},
			signals: []signal{
				of(m.Appends, o.KnownNotCommitted), of(m.Appends, o.PipelineBroken), of(m.Operations, o.NotOwner), of(m.MaterializeEvents, o.MaterializeProviderFailure),
				of(m.Tasks, o.TaskRetryWait), of(m.KeptRoots, o.VetoHold, o.VetoHazard), of(m.Orphans, m.Word("in_grace")),
				of(m.Deliveries, m.Word("failed")),
			},
		},
		{
			reason:      "A race or a lost reply that the engines settle by themselves.",
			instruments: []m.Instrument{m.Hedges, m.CommitConflicts, m.Suspensions, m.FencedWriters, m.Revalidations},
			signals: []signal{
				of(m.Appends, o.Aborted, o.Conflict), of(m.ReadEvents, o.ReadRepair, o.ReadStaleCache),
				of(m.MaterializeEvents, o.MaterializeSourceRetired, o.MaterializeConflict, o.MaterializeReplyLost),
				of(m.GCEvents, o.GCReferenceVeto, o.GCRootDrift, o.GCReplyLost),
			},
		},
		{reason: "An answer to a caller, who knows whether it matters.", instruments: []m.Instrument{m.Requests, m.CapabilityRefusals, m.Denials}, signals: []signal{
			of(m.Denials, m.Word("login"), m.Word("permission")),
			of(m.Disconnects, m.Word("malformed"), m.Word("too_large"), m.Word("unsupported")),
			of(m.Appends, o.Invalid, o.TooLarge, o.NotFound, o.Exists, o.OutOfRange, o.Trimmed, o.EndOfStream, o.Sealed, o.OffsetConflict, o.KeyConflict, o.Held, o.Unsupported, o.Closed, o.Canceled, o.Refused),
			of(m.ReadEvents, o.ReadTrimmed, o.ReadEndOfStream),
		}},
		{reason: "The normal course.", instruments: []m.Instrument{m.Duplicates}, signals: []signal{
			of(m.Duplicates, m.Word("message"), m.Word("chunk")),
			of(m.Appends, o.KnownCommitted), of(m.Quarantines, m.Word("lifted")), of(m.Blockers, o.BlockedByWindow, o.BlockedByTask),
			of(m.Tasks, o.TaskPlanned, o.TaskClaimed, o.TaskOutputReady, o.TaskPublishing, o.TaskPublished, o.TaskCancelled),
			of(m.Roots, o.RootActive, o.RootMarked, o.RootDeleting, o.RootDeleted),
			of(m.KeptRoots, o.VetoCommit, o.VetoGeneration, o.VetoBlob, o.VetoLease, o.VetoPin, o.VetoGrace), of(m.LeaseEvents, m.Word("acquired"), m.Word("released")),
			of(m.Deliveries, m.Word("done"), m.Word("abandoned")),
		}},
		{reason: "It only says where a signal comes from.", dimensions: []string{
			"headwater.profile", "headwater.view", "headwater.generation", "headwater.provider_operation", "headwater.operation",
			"headwater.content", "headwater.lookup", "headwater.cause", "headwater.revalidation", "headwater.transfer", "headwater.role", "headwater.bound",
			"headwater.read_memory", "headwater.topic_event", "headwater.capability", "headwater.request",
		}},
	}
}

func rules() string {
	var text strings.Builder
	text.WriteString("# Generated by `go generate ./metrics`. Do not edit.\ngroups:\n  - name: headwater\n    rules:\n")
	for _, a := range alerts() {
		fmt.Fprintf(&text, "      - alert: Headwater%s\n        expr: '%s'\n        for: %dm\n        labels:\n          severity: %s\n        annotations:\n          runbook: %q\n",
			a.name, a.expr, a.minutes, a.severity, a.runbook)
	}
	return text.String()
}
