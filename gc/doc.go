// Package gc applies retention, and gives back the space of the objects and ledgers that
// nothing needs any more.
//
// A root is one object or one ledger. A ref is a catalog record which says that a stream,
// or a host's blob, needs a root. Many streams can share a root, so the root can go only
// when every one of its refs is dead.
//
// # A pass
//
// All work is done in passes. The engine starts them in the background, and a host can
// start one with [Engine.Collect]. A pass takes these steps:
//
//  1. It checks that this metadata owns the storage, and so may delete from it.
//  2. It applies retention to each stream, and purges the records of deleted streams.
//     This step deletes no bytes, but it makes refs dead.
//  3. It takes each root as far through its life cycle as the root can go.
//  4. It removes expired leases, and the tasks of deleted streams.
//  5. It lists the storage for orphans, which are bytes that have no root record, and notices
//     the roots that are needed and missing.
//
// Only a thorough pass removes tasks and takes step 5. Collect is always thorough, and a
// background pass is thorough once in each [Options.InventoryInterval].
//
// # The life cycle of a root
//
//	         no veto           no veto            bytes absent         absent again
//	Active ──────────▶ Marked ─────────▶ Deleting ───────────▶ Deleted ───────────▶ record
//	   ▲                 │                   ▲                    │                 removed
//	   └─────────────────┘                   └────────────────────┘
//	   a live ref, a lease or a pin          the bytes are back: a write landed late
//
// A veto is a reason to keep a root. Each arrow is one conditional transaction on the
// root's record, so any process can go on from any state. The record of a Deleted root is
// removed after two separated checks have found no bytes. A hazard, which is a ledger whose
// creation may still be on its way, is checked for days.
//
// The roots of a page take each step together. They share the scans of refs, the batches of
// transactions and the reads of the store marker, but each has its own proof and its own result.
//
// # Invariants
//
// GC deletes only on positive proof that it gathered after the mark, which is the step from
// Active to Marked. Every transaction that adds a ref is conditional on the Active record,
// so a Marked root gains no refs. A dead ref never comes back to life. One complete scan
// that finds every ref dead is therefore true for good. Any error in the scan is a veto.
//
// The step to Deleting compares the very Marked record that was read before the scan.
// Otherwise another collector could have made the root Active, a writer could have added a
// ref, and the root could have been marked again, all unnoticed. Refs are removed only
// after that step, so a root that returns to Active still has all of them.
//
// Only the owner deletes. The proof shows that a root is dead to this metadata. A copy of
// the metadata would prove the same of roots that the original needs. So nothing is deleted
// unless this metadata owns the storage and has not gone back in time. See [Engine.Adopt].
//
// No clock, listing or error text is part of that argument. Time only delays a deletion,
// and a listing only discovers. "Not found" counts as absence only if the store marker can
// be read through the same provider, because an unmounted disk finds nothing either.
//
// # Files
//
//	gc.go         options and the engine
//	schedule.go   when background passes run
//	wrap.go       how a pass goes through Options.Wrap
//	pass.go       the steps of a pass
//	report.go     what a caller passes to a pass and gets back
//	cache.go      what one background pass lets the next one skip
//	owner.go      step 1, and Adopt
//	streams.go    step 2: trimming and purging
//	retention.go  how far retention trims a stream
//	expiry.go     the same, for a stream with an entry from the future
//	cut.go        the same, inside a merged generation
//	decide.go     step 3: the life cycle, without I/O; start reading here
//	roots.go      the loop that gathers facts, decides and stores
//	vetoes.go     the first reason to keep each of many roots
//	reasons.go    all the reasons to keep one root
//	delete.go     deleting the bytes of roots
//	presence.go   finding out whether those bytes are there
//	moves.go      storing the steps of many roots
//	records.go    step 4
//	terms.go      the same, for a host's leases
//	inventory.go  step 5
//	missing.go    the same, for missing roots
//	shrink.go     the end of a pass with NoGrace: providers give back the space that they keep
//	explain.go    Explain
//	diagnose.go   Diagnose
//	observe.go    metrics
package gc
