// Package erase removes from a store's files and objects every byte of what has been deleted,
// trimmed or compacted away, and says whether it has. Most hosts call Store.Erase, or set
// Options.EraseWithin, in package headwater.
//
// GC deletes an object or a ledger once nothing in it is needed, and reclaiming moves live
// entries only where that frees much space. So a few deleted bytes can stay beside live ones for ever.
// An erasure has the other engines move and delete whatever it takes. It writes no entry and
// deletes no byte itself, so their proofs are all that keeps live data safe. The only ref that it
// removes is that of a run which its key index has lost, and runs are derived.
//
// # An erasure
//
//  1. GC applies retention, and removes the records of deleted streams. A hold that stops retention
//     now is an obstacle, even if it moves on before the erasure ends. The key indexes
//     are then rewritten without the hashes of what is gone, so their old objects are dead.
//  2. It waits for the materializer's running tasks. A task reads its streams' layouts after its
//     record is stored, so a later one copies nothing that was gone before the erasure began.
//  3. It finds the suspects: every ledger and WAL object, and every other object that has even one dead byte.
//     Ledgers are always suspects, because a directory's also hold old versions of the metadata.
//  4. It has every writer let go of those ledgers.
//  5. It has the materializer vacate the suspects and GC delete them, until each is proved absent.
//  6. It waits again for running tasks, which may have spilled parts of the suspects to disk.
//  7. It replaces the snapshot of the catalog that the store keeps among its objects.
//  8. It has each provider erase what it keeps of deleted records and files.
//
// Appends and reads go on meanwhile. What stops one suspect does not stop the others, and is
// reported as an [Obstacle].
//
// # Files
//
//	erase.go     options, the engine and the report
//	run.go       the steps of an erasure
//	tasks.go     steps 2 and 6
//	suspects.go  steps 3 and 4, and the proof in step 5
//	schedule.go  erasures in the background, and the record of the last one
package erase
