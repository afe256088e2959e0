package providertest

import (
	"context"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// These check that Shrink and Erase change nothing that a caller can read. What they leave in a provider's files is for its own tests.

func shrinkAndErase(t *testing.T, info provider.Info) {
	t.Helper()
	for _, call := range []func(context.Context) error{info.Shrink, info.Erase} {
		if call != nil {
			check.OK(t, call(t.Context()))
		}
	}
}

func metaUpkeep(t *testing.T, m provider.Meta) {
	kept := provider.KV{Key: "kept", Value: []byte("new")}
	for _, changes := range [][]provider.KV{
		{{Key: "gone", Value: []byte("old")}, {Key: "kept", Value: []byte("old")}},
		{{Key: "gone"}, kept},
	} {
		check.OK(t, m.Commit(t.Context(), []provider.Txn{{Then: changes}})[0])
	}
	shrinkAndErase(t, m.Info())
	check.Equal(t, check.Must(m.Scan(t.Context(), "a", "z", 10))(t), []provider.KV{kept})
}

func objectUpkeep(t *testing.T, o provider.Objects) {
	kept := noise(1, 1000)
	check.OK(t, o.Put(provider.WithReserve(t.Context()), "kept", provider.Body(kept)))
	check.OK(t, o.Put(t.Context(), "gone", provider.Body(noise(2, 1000))))
	check.OK(t, o.Delete(t.Context(), "gone"))
	shrinkAndErase(t, o.Info())
	wantObject(t, o, "kept", kept)
	check.Class(t, check.ErrOf(o.Stat(t.Context(), "gone")), outcome.NotFound)
}
