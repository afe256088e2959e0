// Package bucketlog keeps a store's metadata and its ledgers in a bucket, so that the store needs nothing else.
// Package bucketstore opens such a store from a URL.
//
// It is for one writing process, with standbys and any number of readers. More writers are safe, and slow.
//
// # The log
//
// The bucket's only conditional write is create-if-absent. So the metadata is a log of numbered objects, and whoever
// creates object n decides the n-th write. Each object has the hash of the one before, its writer's random ID, the
// changes of every transaction that was waiting, and at most one frame of a ledger. An append is thus one PUT.
//
// Each process replays the log into a replica in memory. Now and then a writer stores its replica as a snapshot, and
// publishes a floor, which says that the objects up to some number may be deleted. Floors are numbered too, and never deleted.
//
// # What must stay true
//
// A deleted object can be created again, by a process that was paused or by a PUT that lands late. And its absence
// looks like the end of the log. These rules keep either from being believed, and none of them uses a clock or a listing.
//
//   - The replica takes in an object only after a check of the floor that follows the object's GET or PUT. If the floor
//     has passed the replica, and its hash is not among those fetched, the replica is loaded from the snapshot instead.
//   - Only the holder writes changes. That is the process which wrote the last object that it knows of, and has
//     no PUT in doubt. To become the holder, a process writes a claim, which is an object with nothing in it.
//   - The object after a process's last one is its fence. A fence is never deleted before that process has
//     written again, or has said that it has closed. So the holder's next number cannot have been used and
//     freed, and the holder alone needs no check of the floor: a write costs it one request in a row, and so does a read.
//   - A PUT that fails proves nothing, even if the object exists. The replica catches up, and the writer's ID then tells whose it was.
//   - A read is answered once a request that began after it has found the end of the log. That is the holder's own PUT, or a GET that
//     finds no next object while the log's ID can be read. All the reads that are waiting share that request.
//
// TestEveryStateOfTheLogIsSound checks a model of these exhaustively.
//
// The rules believe a GET that finds nothing, and on GCS that may be a proxy's answer. So a listing can veto the absence
// of the next floor before a claim, after it, and after a PUT that failed. It can also veto a report of damage or of a rollback.
//
// The rules also assume that only a trim deletes. An object or a floor that somebody else has removed looks like the end
// of the log too, so Open and a process that is about to claim list what lies beyond the replica, and refuse a hole.
// So does a process other than the holder before each trim. A snapshot that has no floor counts too: the log must reach its last object.
// The holder does not look, and may publish a removed floor's number again. So no trim deletes while a later floor covers less than its own.
// A bucket that has been put back can leave a replica of another history. So a trim whose replica is not at
// the floor loads the floor's snapshot, and keeps what that needs. A trim that publishes no floor deletes only if it can read the floor and its snapshot.
//
// # Files
//
//	bucketlog.go  opening and closing
//	meta.go       the Meta provider, with hints.go
//	ledgers.go    the Ledgers provider
//	rounds.go     the one goroutine that advances the replica, and how callers wait for it
//	write.go      writing objects and claims, with limit.go
//	knock.go      making a busy holder give way
//	follow.go     catching up, and floors
//	outside.go    finding holes and rollbacks
//	trim.go       storing snapshots, and deleting what they replace
//	replica.go    the records in memory
//	format.go     names and bytes, with snapshot.go
//	bucket.go     the requests, with counted.go
//	wreck.go      reading a damaged log, for a salvage
package bucketlog
