// Package salvage builds a new store from whatever is left of one: a directory that will not open, a read-only
// mount, or a bucket alone. It never writes to the source. [IntoDir] makes a directory, and [Into] fills any providers.
//
// # Evidence
//
// It reads four things, each as far as it can:
//
//	the snapshot  names, settings, trims, ends, cursors and the host's records, as they were at one time
//	the tables    a directory's metadata, or that in a bucket's log, as it was at one sequence
//	the logs      the commit records of either, each with its sequence
//	containers    which stream, epoch and offsets each part of an object or a ledger holds
//
// Whatever the first three hold was once true. So for each record the latest statement counts, and
// absence is a statement too, where a snapshot or the tables would have had the record. Tables that have lost their sequence
// cannot be ordered among the rest. Where only they have some version of a hold or a host's record, the report says so.
//
// # Invariants
//
// An entry is certain only if its block passes its checksum, and one of these shows that it committed:
//
//   - A commit's or a generation's record leads to it.
//   - It is in a generation, since those are made only of committed entries.
//   - Its epoch is known to have reached its end. An epoch never offers one offset to two appends.
//
// An entry that lies past where its epoch is known to have ended was refused, and never comes back. Any other is unproved.
//
// A stream is left out if it was ever seen deleted, or if it existed before a reading that lacks it. IDs are never
// reused, so either is final. A trim never moves back. The report says up to when deletions and trims are known.
//
// # Files
//
//	salvage.go      the calls, and the steps of a salvage
//	report.go       what they return
//	source.go       reading the source, with bucketlog.go for the log in a bucket
//	evidence.go     what its records say
//	stream.go       what is known of one stream, and what that proves
//	pieces.go       the places that entries may be read from, sorted by stream and offset
//	records.go      carrying over cursors, holds and the host's records
//	entries.go      choosing a piece for each offset of a stream
//	compacted.go    the same for its compacted view
//	generations.go  making the stream's new generations and losses
//	output.go       storing the objects that hold those
package salvage
