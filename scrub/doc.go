// Package scrub verifies a store's bytes in the background, so that damage is found while a backup
// still has them. A store runs it by itself: see Options.Scrub in package headwater.
//
// # Rounds
//
// A round reads every live commit, generation and blob past the store's caches, at a bounded rate. It is due
// once an [Options.Interval] has passed since the last one began, and some object or ledger is as old as that.
// So a new store waits an interval for its first round, and a store that keeps nothing for so long needs none.
//
// One record says how far the round has come, and which engine is working on it. That engine rewrites the record
// each minute, on the condition that it is unchanged. Another takes the round over once the record has been left
// alone for five minutes. So a round outlasts restarts, and one engine works at a time. Between rounds nothing is written.
//
// # Findings
//
// The damage that a round, a verification or GC's inventory finds is stored. [Engine.Diagnose] checks each
// such place again before it reports it, and the engine removes in the background those that have ended.
//
// # Files
//
//	scrub.go     options and the engine
//	progress.go  the record, and when a round is due
//	round.go     one engine's turn at a round
//	watch.go     findings and gauges
package scrub
