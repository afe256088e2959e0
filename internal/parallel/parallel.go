// Package parallel runs a bounded number of calls side by side.
package parallel

import (
	"sync"
	"sync/atomic"
)

// Each calls do for every item, at most limit at a time, and waits for them all.
func Each[T any](limit int, items []T, do func(T)) {
	var next atomic.Int64
	work := func() {
		for i := next.Add(1) - 1; i < int64(len(items)); i = next.Add(1) - 1 {
			do(items[i])
		}
	}
	var wg sync.WaitGroup
	for range min(limit, len(items)) - 1 {
		wg.Go(work)
	}
	work()
	wg.Wait()
}
