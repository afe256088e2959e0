package partition

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Searches by time come from any connection, and each may decompress 64 MiB.
func TestFewBatchesAreDecompressedAtOnce(t *testing.T) {
	b := newBatch(0, 1) // with no body, so that it yields one error
	b.set16(atAttributes, gzipCodec)
	var wg sync.WaitGroup
	var inside atomic.Int32
	for range cap(inflating) + 2 {
		wg.Go(func() {
			for _, err := range b.records() {
				if n := int(inside.Add(1)); err == nil || n > cap(inflating) {
					t.Errorf("%d at once, with error %v", n, err)
				}
				time.Sleep(20 * time.Millisecond)
				inside.Add(-1)
			}
		})
	}
	wg.Wait()
}
