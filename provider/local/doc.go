// Package local implements all three providers, Meta, Objects and Ledgers, in one directory.
//
//	HEADWATER  says what the directory is, and its format version
//	LOCK       locked, like the directory itself, while the directory is open
//	RESERVE    space that is given back when the disk fills, so that deleting still works
//	logs/      ledgers, journals (commits that came without a frame) and files kept for reuse
//	meta/      a Pebble database without a WAL of its own: the logs are its WAL
//	objects/   one file an object
//	tmp/       files being written
//
// # The path of a commit
//
// An append is a frame for a ledger and some transactions for the metadata. Flushing each on its own would halve a
// lone writer's rate, so this package makes both durable with one flush.
//
//	check conditions → write one record → fdatasync → publish → absorb into Pebble → flush Pebble
//	└───────────── before the call returns ───────────────────┘ └─────── in the background ───────┘
//
// The steps are these:
//
//  1. Every commit passes through the sequencer, which checks its conditions against all earlier commits.
//  2. The sequencer writes the frame and the changes of the transactions that passed as one record, at the end of the
//     frame's ledger. Without a frame, the record goes into a journal. Ledgers and journals are both called logs.
//  3. It flushes that file. The commit is now durable.
//  4. It publishes the changes to the index, which shows them to readers from memory.
//  5. A goroutine absorbs the published changes into Pebble, in batches. Each batch also stores the applied
//     position, which says how much of the logs Pebble has. A crash can still lose the batch.
//  6. Now and then Pebble is flushed. Only then can the logs before its applied position be removed.
//
// # What happens after a crash
//
// Pebble comes back as it was at some flush, with the applied position of that moment. Open replays the records
// after that position, in the order of their sequence numbers. The last record may be torn. Nobody was told that
// it had committed, so it is dropped. A bad record that is known to have been flushed is damage, and is reported.
//
// Open has two halves. The first only reads: it inspects Pebble's files, replays the logs
// into memory, and asks [Options.Accept]. Whatever can refuse a directory belongs there.
// The second makes what was recovered durable, before anybody is shown it.
//
// # Giving space back
//
// A busy store keeps space for speed: deleted ledgers' files for reuse, the prepared tails of open ledgers, journals
// that Pebble has yet to flush, and tables that it has yet to compact. It gives all that back when it is quiet,
// at Close, and in Info.Shrink. The files kept for reuse also go when the disk is short, and before any write is refused.
//
// Ledgers and objects must leave headroom on the disk, as well as RESERVE. An object that is put with
// [provider.WithReserve] may spend both, down to a floor at which commits still work.
//
// Info.Erase removes every byte of what has been deleted or replaced. It is one function for
// all three providers, and erase.go lists the places where such bytes can be.
//
// # What must stay true
//
//   - No change is visible before its record has been flushed.
//   - A record is written only after the one before it has been flushed, in whichever file. So only the last can be torn.
//   - Pebble has a prefix of the records, and the applied position of exactly that prefix.
//   - No log is removed or reused while a replay could need it, and Erase overwrites no record that a replay could read.
//   - Erase and Shrink change no file that has another name, which may be a backup's.
//   - A failed write or flush stops the provider until it is reopened, because no later flush would prove anything.
//   - Running out of space is an ordinary refusal. It is found out when a file is prepared, or on a copy-on-write file
//     system when a record is written. It stops the provider only if the file system waits for
//     the flush to say so, or has no room to take back a record that was partly written.
//   - An Open that refuses the directory has changed nothing in it.
//
// # Where things are
//
//   - local.go has Open and Close. meta.go, ledgers.go and objects.go are the three providers, and backup.go has Backup.
//   - backup_check.go shows a backup to its check, and paths.go names the files of objects and ledgers.
//   - sequencer.go has steps 1 to 4, with write.go for the writing and hot.go for the values that conditions compare.
//   - index.go and readcache.go serve reads of the metadata. absorb.go has steps 5 and 6, and order.go sorts its batches.
//   - record.go and applied.go have the stored formats. pebble.go keeps Pebble from ending the host's process.
//   - inspect.go, replay.go and preview.go are the first half of Open.
//   - logs.go has the log files, readers.go their read handles, and pool.go those kept for reuse. space.go keeps room on a filling disk.
//   - handles.go keeps objects open during a burst of reads. pagecache.go keeps a bulk load from filling the page cache, with the calls of syscalls_*.go.
//   - shrink.go gives space back. erase.go has Erase, with scrub.go for the ledgers. compact.go has Pebble's part of both.
//   - directory.go and files.go have the layout and durable file operations. lock*.go keep other processes out,
//     filecheck.go notices files that are removed while in use, and identity*.go and linked.go tell a store from its copy.
//   - wreck.go opens a damaged directory for a salvage. wreck_tables.go and wreck_logs.go read what is left of it.
//   - errors.go classes errors, and stops the provider.
package local
