//go:build !race

package headwater_test

import (
	"context"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/stream"
)

// The count is the whole process's. The race detector empties pools at random, so it holds only without that.
func TestAnAppendAllocatesAtMostTwiceHoweverManyEntriesItHas(t *testing.T) {
	ctx := context.Background()
	store, err := headwater.Open(ctx, t.TempDir(), headwater.Options{})
	ok(t, err)
	defer func() { ok(t, store.Close(ctx)) }()
	s, err := store.Create(ctx, "s", stream.Config{Profile: stream.LedgerOnly})
	ok(t, err)
	for _, n := range []int{1, 100} {
		entries := make([]stream.Entry, n)
		for i := range entries {
			entries[i].Value = make([]byte, 100)
		}
		got := testing.AllocsPerRun(2000, func() {
			_, err := s.Append(ctx, entries...)
			ok(t, err)
		})
		if got > 2 {
			t.Errorf("an append of %d entries allocates %v times", n, got)
		}
	}
}
