package main

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func TestAServerGetsItsTurnOnAFullCatalog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := check.Must(bucketlog.Open(t.Context(), memory.New().Objects, bucketlog.Options{MaxBytes: 40_000}))(t)
		t.Cleanup(func() { log.Close(context.Background()) })
		n := (&storetest.World{TB: t, Set: log.Set()}).Open()
		s := n.Stream("s", stream.Config{})
		for err := error(nil); outcome.ClassOf(err) != outcome.NoSpace; {
			_, err = s.Append(t.Context(), stream.Entry{Value: []byte("v")})
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		check.Must((&app{stdout: io.Discard}).awaitTurn(ctx, n.Namespace(turnsNamespace), 0))(t)
	})
}
