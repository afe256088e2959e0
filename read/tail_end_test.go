package read_test

import (
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

func TestAReadGoesOnPastATailThatLacksTheLastCommit(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s, watch := n.Stream("s", stream.Config{}), n.Watch()
		defer watch.Close()
		check.OK(w, watch.Add(w.Context(), s.ID(), 0))
		s.Add("told")
		check.Must(watch.Next(w.Context()))(w)
		w.Open().Stream("s", stream.Config{}).Add("untold")
		check.Equal(w, len(check.Must(s.Read(w.Context(), stream.ReadRequest{}))(w).Entries), 2)
	})
}
