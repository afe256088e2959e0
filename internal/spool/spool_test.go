package spool

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider"
)

func TestRecordsComeBackInOrderHoweverManyRunsTheyTake(t *testing.T) {
	record := func(i int) provider.KV { return provider.KV{Key: fmt.Sprintf("%04d", i), Value: fmt.Append(nil, i)} }
	for _, limit := range []int{1, 1000, runBytes} {
		dir := t.TempDir()
		s := New(dir)
		s.limit = limit
		for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(500) {
			check.OK(t, s.Add(record(i)))
			check.True(t, s.pendingBytes < limit)
		}
		for range 2 {
			seen := 0
			for kv, err := range s.All() {
				check.OK(t, err)
				check.Equal(t, kv, record(seen))
				seen++
			}
			check.Equal(t, seen, 500)
		}
		s.Close()
		check.Equal(t, len(check.Must(os.ReadDir(dir))(t)), 0)
	}
}
