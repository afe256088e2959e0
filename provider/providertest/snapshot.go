package providertest

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider"
)

// metaSnapshot changes the last of several pages of records while the first is being visited.
func metaSnapshot(t *testing.T, m provider.Meta) {
	snapshot := m.Info().Snapshot
	if snapshot == nil {
		t.Skip("it has no Snapshot, so a store on it cannot be backed up")
	}
	var want, got []provider.KV
	for i := range 1100 {
		want = append(want, provider.KV{Key: fmt.Sprintf("k%04d", i), Value: fmt.Append(nil, i)})
	}
	want = append(want, kvs("\xff\xff\xff", "last")...)
	for some := range slices.Chunk(want, provider.MaxTxnOps) {
		check.OK(t, commit(t, m, nil, some))
	}
	check.OK(t, snapshot(t.Context(), func(kv provider.KV) error {
		got = append(got, kv)
		if len(got) > 1 {
			return nil
		}
		return commit(t, m, nil, kvs("k1098", "", "k1099", "changed", "later", "new"))
	}))
	check.Equal(t, got, want)

	enough, visits := errors.New("enough"), 0
	err := snapshot(t.Context(), func(provider.KV) error {
		visits++
		return enough
	})
	check.True(t, errors.Is(err, enough))
	check.Equal(t, visits, 1)
	check.True(t, snapshot(cancelled(), func(provider.KV) error { return nil }) != nil)
}
