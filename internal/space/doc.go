// Package space finds out how much of each object and ledger is still needed, and chooses
// those that are worth vacating. It changes nothing.
//
// Streams share roots, and GC can delete a root only once no stream needs any of it. A few
// live bytes can so keep many dead ones, which are then called stranded. To vacate a root is
// to copy its live bytes elsewhere. The materializer does that, and GC then finds the root dead.
//
// A [Census] is not a snapshot, and its count of commits is an estimate. No safety rests on
// it: a wrong count only has something copied needlessly, or later. The one exception is
// [Root.Clean], on which erasing relies, and which errs only towards false.
//
// # Files
//
//	census.go   taking a census: sizes, leases and blobs
//	streams.go  the live bytes of each stream's generations
//	commits.go  the same for its commits
//	trimmed.go  the same for a source that a trim has cut into
//	choose.go   which roots to vacate, without I/O
//	tiers.go    which small generations to merge, without I/O
package space
