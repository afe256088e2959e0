package read_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// countedMeta is one process's, and counts its writes, as a directory's does.
type countedMeta struct {
	provider.Meta
	writes *atomic.Uint64
}

func (m countedMeta) Info() provider.Info {
	info := m.Meta.Info()
	info.Sequence = func() uint64 { return m.writes.Add(1) }
	return info
}

func TestOneSlowPollDoesNotDelayTheNext(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Set.Meta = countedMeta{w.Set.Meta, new(atomic.Uint64)}
		s, n := w.Open().Stream("s", stream.Config{}), w.Open()
		n.Stream("own", stream.Config{}).Add("a")
		watch := n.Watch()
		defer watch.Close()
		check.OK(w, watch.Add(w.Context(), s.ID(), 0))
		n.Once(storetest.Op(provider.MetaGet), faults.Fault{Delay: 100 * time.Millisecond})
		time.Sleep(time.Second)

		s.Add("by another store on the same providers")
		check.Must(watch.Next(w.Within(time.Second)))(w)
	})
}
