// Package peers measures Headwater side by side with other Go logs and with a bare file.
// It holds only benchmarks, and tests that every contender really stores what it is given:
//
//	go -C integration test ./peers -run '^$' -bench SideBySide -benchtime 1x -timeout 1h -chart "$PWD/docs/performance.svg"
//
// The benchmarks of the key index run beside an events table in SQLite, and JetStream with a subject for each key.
// That SQLite is modernc.org/sqlite, the translation to pure Go, which is slower than the C library where the CPU is the limit.
//
//	go -C integration test ./peers -run '^$' -bench Keyed -benchtime 1x -timeout 1h -turn 3s
//
// Add -shrink 100 -turn 100ms -rounds 1 to see only that they work. docs/performance.md has the method and the figures.
package peers
