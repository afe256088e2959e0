// Package keyindex finds a stream's entries by their keys.
//
// # What is stored
//
// A posting is the hash of an entry's key, and the entry's last offset. A run is an object with the postings of a range of
// offsets, sorted by hash. Each run has one record in the catalog. New runs are merged into older ones, so that each is
// several times as large as the next, and a stream has only a few.
//
// # A search
//
//	trim                                                                        end
//	 ├────────── run ──────────┤ gap ├──── run ────┤── run ──┤─── the tail, in memory ───┤
//
// A search takes a snapshot, lists the runs if they have changed, and brings the tail up to the snapshot's end.
// The tail has the postings that no run has yet. It is fed by this process's commits, and otherwise by reading the stream.
// The search then goes through those parts in order. It reads the entry of each posting that has the key's hash, and
// compares the keys. Where no part covers some offsets, it reads all their entries.
//
// # What must stay true
//
//   - A run or a chunk of the tail has a posting for every keyed entry of its range that either view has. It may have more.
//     So it stays true through trims and compactions, and nothing but space depends on keeping it up to date.
//   - An entry is returned only after its key has been compared. Hashes only narrow the search.
//   - Any part may be missing. A run that proves bad is dropped, and its range is a gap until it is built again.
//   - A key's remembered version is exact as of the tail's end, because the tail sees every entry in order, or starts afresh.
//     A declared loss changes the era of the index's record, and the tail then forgets them all.
//   - Every change to a stream's runs is conditional on the record of its index, as that was before the work began.
//
// # Files
//
//	engine.go   options, the engine, and its memory
//	run.go      the bytes of a run
//	pages.go    finding postings in a run, through cache.go
//	tail.go     what is in memory for one stream
//	parts.go    the snapshot, runs and tail that one search uses
//	search.go   one bounded search
//	query.go    gets, scans and the lookups for conditions
//	plan.go     which change to make to the runs, without I/O
//	build.go    making it
//	upkeep.go   taking an index to a goal, on request and for an erasure
//	schedule.go the same, in the background
package keyindex
