package bucketlog_test

import (
	"context"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
)

func open(t testing.TB, objects provider.Objects, opts bucketlog.Options) *bucketlog.Provider {
	p := check.Must(bucketlog.Open(t.Context(), objects, opts))(t)
	t.Cleanup(func() { p.Close(context.Background()) })
	return p
}
