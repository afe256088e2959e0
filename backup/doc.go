// Package backup copies a running store of any kind to a directory or a bucket, and restores it to any providers.
//
// A place is the [provider.Objects] that holds one store's backups: a bucket, or a [Directory]. [Take] adds a backup
// to it, [List] shows them, [Prune] removes old ones, [Restore] makes a new store of one, and a [Reader] gives a repair its entries.
// A program that has a store open calls Store.BackupTo, which is Take on that store's providers.
//
// # Taking a backup
//
//  1. It reads every record of the catalog at one moment, and picks those that are live.
//  2. It leases the objects and ledgers that those records need, and lets go of each once it is copied.
//  3. It copies what the place lacks. An object is copied whole. A ledger's commits are packed into containers of about 8 MiB.
//  4. It stores the records, the list of the copies that they need, and last a manifest.
//
// # Invariants
//
// A backup exists once its manifest does, and all that the manifest leads to was stored before it.
//
// A copy is stored only if every block in it that the catalog needs has passed its checksum. Its name has a digest of those
// records. A later backup trusts the copy unread only if it needs the very same records, and otherwise checks it against them.
//
// No safety rests on the leases. Bytes that GC has taken cannot pass their checksums. The backup then starts
// from a new moment, and keeps its copies. A root that fails at two moments is damaged.
//
// Pruning never breaks a backup that it keeps. The comment in prune.go says why.
//
// # Files
//
//	take.go       the steps of a backup
//	restore.go    the steps of a restore
//	reader.go     reading entries from a backup, for a repair
//	prune.go      removing old backups, and how that is kept apart from taking one
//	place.go      the keys of a place, and its manifests
//	plan.go       sorting records by where their bytes are, and dividing them into copies
//	object.go     reading an object through its checksums
//	ledger.go     packing a ledger's commits
//	holds.go      the leases
//	progress.go   reports
//	directory.go  a place on a file system
package backup
