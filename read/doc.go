// Package read is the resolve engine. It finds a stream's entries wherever they now are,
// in ledgers or in objects, and tells watches of new ones.
//
// # The path of a read
//
//	snapshot (head, layout) → candidates in one view → pin → fetch → verify → entries
//
// A read begins with a snapshot: the stream's head, which says where it ends, and its layout, which says what
// has been trimmed and rewritten. If the stream is watched, its latest commits may be in memory, in its tail,
// and a read that begins there needs nothing else.
//
// Otherwise the read chooses a source for each offset. A source is a commit, which is what one write to the
// primary WAL added to the stream, or a generation, which is a later rewrite of a range. Either lies in a
// root, that is a ledger or an object, and consists of blocks that each have a checksum.
//
// The read plans which blocks it needs, and admits as many as it has memory for. It pins their roots, fetches
// the blocks with as few requests as it can, verifies them, and decodes them until the result is full.
//
// A root is called near if its provider declares Info.Cached, as a local directory does, and far if not. Near blocks
// are cheap to read again, so most of them bypass the block cache. Far blocks are cached, and are read ahead.
//
// # What happens when a source fails
//
// Say that a read has chosen a generation, and one of its blocks is missing or fails its checksum.
//
//  1. A block that fails its checksum is fetched once more, alone. It is damaged only if that fails too.
//  2. If the read has entries already, it returns them. The next read meets the failure.
//  3. Otherwise it remembers the source as failed, and takes a new snapshot. If the catalog no longer lists
//     the source, the read has only lost a race with GC, and goes on with whatever replaced it.
//  4. If the source is still listed, GC was not the cause. A damaged generation is then quarantined. The read falls
//     back to the next candidate: a lower generation, then the commit, then a quarantined generation.
//  5. When no candidate is left, the read fails. It reports a transient error in preference to damage,
//     because that source may yet recover.
//
// # What must stay true
//
//   - Bytes are verified before they are returned or enter the block cache.
//   - The committed view is dense: damage is an error, never a gap or an early end. A gap in the
//     catalog counts as damage only if a second snapshot has the same layout. Only a range that has been
//     declared lost is stepped over, and only before a read's first entry.
//   - Fallback stays in one view. Inside the compacted view's coverage, a committed entry may have been deleted since.
//   - Index pages and caches are derived. A read returns the same entries without them, and a healthy read writes nothing.
//   - No safety rests on a pin. Roots are immutable and checksummed, so a read that loses its root can only fail.
//   - A scan or a watch never sees the end of a stream go back. If the metadata does go back, it ends as class RolledBack.
//   - Nobody waits for memory. A reader that finds a budget spent goes on in smaller steps.
//
// # Where things are
//
//   - read.go has the engine and Read. scan.go, reverse.go, pick.go, watch.go, search.go and verify.go have the rest of the API.
//   - sweep.go verifies a piece at a time, copy.go verifies a backup, and found.go stores the damage that they find.
//   - reading.go takes snapshots and retries, and gather.go fills the result from one snapshot.
//   - source.go and walker.go choose the sources, and plan.go lists their blocks.
//   - load.go gets blocks through cache.go, fetch.go reads them from the providers, and pins.go pins their roots.
//   - ahead.go reads ahead, and commits.go caches where commits and generations lie.
//   - index.go builds the index pages of one stream, and paging.go those of many streams at once.
//   - feed.go has what is known of watched streams, tail.go their latest commits, and poll.go finds other
//     processes' commits. rollback.go notices metadata that has gone back.
//   - budget.go shares memory out, memory.go reuses it, and observe.go has the gauges and findings.
package read
