// Package materialize rewrites committed entries into compressed, indexed objects,
// merges small ones, builds the compacted view, moves live entries out of objects and ledgers
// that are mostly dead, and retires what has been replaced. Offsets never change.
//
// An append leaves its entries in the primary WAL, mixed with those of other streams, and a
// commit record points to them. This package copies a range of one stream into an object,
// and publishes the copy as a generation. A source is a commit or a generation: anywhere that
// a range can be read from. Retiring a source removes it from the catalog. Nothing here
// deletes bytes. Package gc does that, once no source in them is left.
//
// # A pass
//
// All work is done in passes. The engine starts them in the background, and a host can
// start one with [Engine.Materialize]. A pass first takes over the tasks that nobody is
// working on. It then repeats these steps until its streams have nothing left to do:
//
//  1. Retire. It drops the sources that have a healthy replacement, and moves the checkpoint.
//  2. Plan. It chooses at most one job for each stream. A Build makes a generation of
//     commits. A Rewrite merges small generations, or repairs a quarantined one. A Compact
//     makes the next generation of the compacted view.
//  3. Group. It puts the jobs into tasks. A task has one output object, which small jobs share.
//  4. Gather. It reads each remote source object once, for all the jobs that need it.
//  5. Build. It writes a task's object, stores it and reads it back.
//  6. Publish. It makes a generation of each job's section of the object.
//
// Steps 3 to 6 are a round, and the size of a round is bounded.
//
// A reclaiming pass takes the same steps. Its jobs come from a census of the whole store's live
// bytes, and not from each stream's own state: see reclaim.go and vacate.go.
//
// # The states of a task
//
//	Planned ─▶ Claimed ─────▶ OutputReady ─▶ Publishing ─▶ Published (record removed)
//	              │ │                            │
//	              │ └─▶ RetryWait or Failed ◀────┘  some job has failed
//	              │              │ its wait is over
//	              ▼              ▼
//	          Cancelled (record removed; the work is planned afresh)
//
// A Claimed task is cancelled if the streams of all its jobs have moved on. RetryWait follows
// a failure that may pass, and its wait doubles at each try. Failed follows any other, and has
// the longest wait. If a task's owner dies, another engine takes the task over. It publishes
// the output if that was verified, and otherwise cancels the task.
//
// # Invariants
//
// One conditional transaction on the stream's layout publishes a generation, after its object
// was read back and found equal to its sources. The sources will be deleted on the strength
// of that copy, so a successful PUT is not enough. After a lost reply the engine reads the
// catalog to learn what happened. It never cleans up, because the transaction may have applied.
//
// A source retires only while its replacement is healthy, and after a window in which reads
// can fall back to it. Every quarantine changes the layout, and the retiring transaction is
// conditional on the layout, so the two cannot cross.
//
// The checkpoint moves only over a contiguous prefix that is replaced or trimmed. GC takes
// every commit below the checkpoint for dead, so a gap there would be lost data.
//
// A damaged commit is not copied. Its own bytes are published as a quarantined generation, which
// the checkpoint may pass, because retiring the commit then loses nothing.
//
// Tasks, leases and timers only save work. When two engines race, the layout decides which
// output counts, and GC collects the other.
//
// # Files
//
//	materialize.go      options and the engine
//	schedule.go         when background passes run
//	quiet.go            surveys that an idle store can do without
//	inbox.go            passes that are asked for: compactions and sync appends
//	wrap.go             how a pass goes through Options.Wrap
//	pass.go             the loop of a pass, and its report
//	takeover.go         tasks that nobody is working on
//	decide.go           what retires and what merges, without I/O; start reading here
//	retire.go           step 1
//	plan.go             step 2, for builds, repairs and merges
//	plan_compaction.go  step 2, for compaction
//	reclaim.go          when a census is taken, and what is done about it
//	vacate.go           step 2, for a reclaiming pass
//	round.go            steps 3 and 4
//	task.go             a task's way through its states
//	build.go            step 5
//	aside.go            step 5, for a commit that is damaged
//	compact.go          step 5, for compaction
//	publish.go          step 6
//	repair.go           Repair: examine.go finds what cannot be read, restore.go
//	                    takes it from a backup, and mend.go publishes the result
//	codec.go            calls of the host's codecs and Source
//	stage.go, sorter.go the memory budget, and spilling to disk
//	clock.go            stored times from a wrong clock
//	diagnose.go         Diagnose, with failures.go
//	progress.go         metrics
//	space.go            Space, and the metrics and the finding of dead bytes
package materialize
