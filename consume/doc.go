// Package consume works through streams, and picks up after a crash with nothing lost.
//
// A [Cursor] is a named, durable record of which offsets have been acknowledged: a
// watermark below which all have, and the ranges above it. A [Consumer] reads through
// cursors, and gives entries to many goroutines, in order for each key:
//
//	read → track → queue by key → worker → handler → acknowledge → commit
//
// Only a finished entry is ever acknowledged, so the watermark cannot pass an unfinished
// one. Delivery is at least once: what finished after the last commit comes again. A handler's
// outputs can commit with its entry's acknowledgement, and those are appended exactly once.
//
// # Where things are
//
//   - cursor.go, ack.go and acks.go have the cursor. part.go joins it to a store's Commit, and ends.go tells it of its stream's end.
//   - consumer.go starts and stops a consumer. assignment.go has its hold on one stream, which reader.go reads and commit.go commits, on the goroutines of pool.go.
//   - queue.go orders the entries, and worker.go delivers them. output.go commits what handlers give.
//   - delay.go has the entries that are due later, attempts.go failures across restarts, and deadletter.go and redrive.go those that are given up.
//   - roam.go finds streams as they come and go, and share.go divides them among processes.
package consume
