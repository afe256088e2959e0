// Package catalog is the metadata that the engines share: its keys, its records, and
// the conditional transitions between them.
//
// # Changing a record
//
// The catalog takes no locks. A caller reads records, changes them in memory, and commits a
// transaction whose conditions are the very bytes that it read. Each record embeds [Stored],
// which keeps those bytes, and a record's Save method adds both the condition and the write.
// If another process was first, the result is class Conflict, and the caller reads again.
// [Catalog.Update] is that loop for one stream.
//
// This is sound only if a record's bytes never repeat. Most records that are compared have a
// counter or a nonce for that, and the rest have a field that moves on, such as a lease's expiry.
// Absence can repeat, so a creation whose result is unknown is never sent again under the same ID.
//
// Reads return errors that are KnownNotCommitted. Writes return the provider's
// outcome, and after one unknown result never claim more than MayHaveCommitted.
//
// # Files
//
//	catalog.go    reading records and committing transactions
//	keys.go       every kind of key
//	store.go      opening a store, and the store markers
//	streams.go    names; creating, listing, reconfiguring and sealing streams
//	head.go       what is committed and who may write; epochs
//	append.go     the transaction of an append
//	layout.go     what is readable; snapshots
//	sources.go    commits, index pages and generations
//	aside.go      damaged commits, and the generations that stand in for them
//	losses.go     ranges that have been declared lost
//	bytes.go      reading and verifying the bytes of a source
//	retention.go  holds, trimming and deleting streams
//	contents.go   where a root is kept, and what a stream has in it
//	bookmark.go   holds that have an owner and state
//	keyindex.go   which streams index their keys, and the runs of those indexes
//	roots.go      the records of objects and ledgers, and their refs
//	listing.go    what the storage holds, whatever the records say
//	leases.go     which processes are alive
//	share.go      how they divide background work
//	tasks.go      the materializer's tasks
//	host.go       a host's own records and blobs
//	terms.go      a host's leases, with floor.go for the floor beneath their terms
//	binding.go    which metadata may delete, with claims.go and renewal.go
//	rollback.go   metadata that has gone back in time, with witness.go
//	survey.go     which records a backup keeps, with uses.go for the bytes that they need
//	restore.go    filling empty providers from a backup
//	clock.go      wall clocks that are wrong
//	billed.go     spending fewer requests on metadata in a bucket
//	hints.go      the provider's hints of changes
//	suspects.go   bounding the work of a diagnosis
package catalog
