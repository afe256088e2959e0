// Package peers measures Headwater side by side with other Go logs and with a bare file.
// It holds only benchmarks, and a test that every contender really stores what it is given:
//
//	go -C integration test ./peers -run '^$' -bench . -benchtime 1x -timeout 1h -chart "$PWD/docs/performance.svg"
//
// docs/performance.md has the method and the figures.
package peers
