// Package consume works through streams, and picks up after a crash with nothing lost.
//
// A [Cursor] is a named, durable record of which offsets have been acknowledged: a
// watermark below which all have, and the ranges above it. A [Consumer] reads through
// cursors, and gives entries to many goroutines, in order for each key:
//
//	read → track → queue by key → worker → handler → acknowledge → commit
//
// Only a finished entry is ever acknowledged, so the watermark cannot pass an unfinished
// one. Delivery is at least once: what finished after the last commit comes again.
package consume
