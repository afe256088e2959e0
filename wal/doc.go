// Package wal is the append engine. It makes the appends of many streams durable with one write,
// and says truly of each append whether it committed.
//
// # Words
//
//   - The metadata is a key-value store with conditional transactions. Entries are not kept in it.
//   - A root is where entries are first written: a ledger, which is an append-only file, or an immutable
//     object. The roots together are the primary WAL. Each has a record in the metadata, by which the garbage collector (GC) knows it.
//   - A stream's head is its record in the metadata. It says where the stream ends, which writer has it, and its epoch.
//   - An epoch is a period in which each offset is given to one append at most. A takeover by a new writer begins a new
//     epoch, and a writer or a Settle can raise the epoch too. A record keeps the offset at which each epoch began.
//   - A stream's profile says which kind of root it uses. The two sync profiles also make an append wait for
//     its completion, which is a step after the commit that [Options.Complete] performs.
//   - An append is offered when it has been given offsets, and decided when its outcome is final. Its attempt is the
//     stream, the epoch and those offsets. It is exposed if its caller has stopped waiting, and has been given the attempt.
//
// # The path of an append
//
//	admission → lane → group → primary WAL → head CAS → completion
//
// An append is first admitted to the engine's buffer, where it may have to wait for room. It then
// joins its stream's lane, which is the queue inside a [Writer].
//
// A group is whatever the lanes have waiting, and is written at once: as one frame of a ledger, or as one
// object. An append is offered its offsets as it enters a group. Each kind of root has a pipe, which is the
// goroutines that form, write and commit its groups.
//
// Durable bytes are not committed yet. For each stream in the group, the engine sends one transaction that
// replaces the head, on condition that it is still the head that the lane knows. That compare-and-swap (CAS) is the
// only commit point. An embedded store takes the frame and the transactions in one call, under the same conditions.
//
// # What happens after a lost reply
//
// Say that a lane has given the offsets [10, 12) to an append, and the reply to its transaction never comes.
// The transaction may have applied, may have been dropped, or may still be on its way.
//
//  1. The call fails, at the latest after RequestTimeout. The lane notes that the offsets below 12 are in doubt, and is
//     suspended (part.finish, suspend). Its callers go on waiting, new appends wait for admission, and other streams are not affected.
//  2. A goroutine recovers the lane (runRecovery). It reads the head, with backoff, and catchUp takes one of the next steps.
//  3. If the head ends at 12, the append did commit, and its caller gets an ordinary success (acknowledgeCommitted).
//  4. If the head still ends at 10, nothing is proved, because the transaction could yet arrive. The lane resumes, and writes
//     the same append at the same offsets again. Both transactions are conditional on the same head, so only
//     one can apply, and either one commits the same entries. If the old one wins, the new one fails its
//     condition, and the lane goes back to step 2.
//  5. If the head ends at 10 in a later epoch of the same writer, the old transaction can no longer apply (enterEpoch).
//     The append is offered again in the new epoch. If it is exposed, or the lane has given up on it, it fails as KnownNotCommitted instead.
//  6. If another writer has the stream by now, the append committed exactly if it ends at or before
//     the offset at which the next epoch began. The lane tells its callers, and ends.
//
// A caller gets MayHaveCommitted and the attempt if the wait ends before the doubt does. That happens when its
// context ends, in which case the lane still goes on with the append. It also happens when the lane stalls or ends without
// an answer (failAll): the head keeps reading as damaged, say, or the engine is closed.
// [Engine.Settle] gives the final answer by the test of step 6, and first ends the epoch if it has to.
//
// # What must stay true
//
//   - A root's record exists before its bytes, and each transaction is conditional on that record. So GC cannot delete a root while a commit to it can still apply.
//   - A transaction is built only on a head that is known to be stored. So of all the transactions that were ever
//     sent on one head, at most one applies, and it commits a prefix of the lane.
//   - An epoch never offers one offset to two appends. A lane that takes offsets back raises its epoch before it offers them again.
//   - An append whose attempt a caller has seen is never offered in another epoch, or Settle would answer for the wrong one.
//   - KnownNotCommitted is said only of an append that no transaction can still commit.
//   - A lane that reads a head which is older than one it has known ends, as class RolledBack.
//
// # Where things are
//
//   - engine.go, options.go, writer.go and wrap.go have the API, and settle.go has Settle.
//   - limits.go, admit.go, lag.go and waiters.go admit appends.
//   - lane.go has a lane's states, pending.go its queue of appends, request.go one append, and recovery.go the steps above.
//   - keys.go judges conditions on keys, with what recentkeys.go has noted.
//   - queue.go, gather.go and group.go form groups, ledger*.go and object*.go write them, and commit.go commits them.
//   - joint.go commits to several streams at once, and barrier.go takes such a commit through their lanes.
//   - fences.go notices takeovers of idle writers, and observe.go has the gauges, and the findings that a diagnosis shows.
//   - pace.go measures where the time of appends goes, and activity.go sums that up.
package wal
