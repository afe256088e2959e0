package console_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

type consumerList struct {
	Times     []time.Time
	Consumers []struct {
		Kind, Name   string
		Lag, Streams int
		Parts        []struct{ Stream string }
		History      []int
	}
	Total, Tracked, Matching int
	Problem                  *struct{ Class string }
}

func TestLagCountsOnlyWhatIsNotAcknowledged(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s, other := open(w, console.Options{}), w.Open()
		for _, name := range []string{"a", "b"} {
			h := other.Stream(name, stream.Config{})
			h.Add("0", "1", "2", "3", "4")
			cursor := check.Must(consume.Open(w.Context(), h.Stream, "billing", consume.CursorOptions{}))(w)
			check.OK(w, cursor.Ack(w.Context(), storetest.Span(0, 1), storetest.Span(2, map[string]stream.Offset{"a": 5, "b": 3}[name])))
			cursor.Close()
		}
		check.OK(w, other.Stream("a", stream.Config{}).Hold(w.Context(), "billing-export", 3))
		time.Sleep(6 * time.Second)
		other.Stream("b", stream.Config{}).Add("5")
		time.Sleep(5 * time.Second)

		found := ask[consumerList](s, "consumers.json?q=BILL")
		check.Equal(w, fmt.Sprint(found.Consumers[1]), "{hold billing-export 2 1 [{a}] "+fmt.Sprint(found.Consumers[1].History)+"}")
		billing := found.Consumers[0]
		check.Equal(w, fmt.Sprint(billing.Kind, billing.Lag, billing.Parts, billing.History[len(billing.History)-2:]), "cursor5 [{b} {a}] [4 5]")

		s.Always(storetest.Op(provider.MetaScan), faults.Fault{Kind: faults.Fail})
		time.Sleep(5 * time.Second)
		old := ask[consumerList](s, "consumers.json")
		check.True(w, old.Problem != nil && len(old.Times) == len(found.Times) && len(old.Consumers) == 2, "it keeps the last figures, and says why")
	})
}

func TestTheHistoryOfLagIsBounded(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, console.Options{})
		h := s.Stream("s", stream.Config{})
		h.Add("a")
		check.OK(w, h.Hold(w.Context(), "oldest", 0))
		time.Sleep(time.Hour)
		for i := range 1100 {
			check.OK(w, h.Hold(w.Context(), fmt.Sprint("hold ", i), 1))
		}
		time.Sleep(6 * time.Second)
		found := ask[consumerList](s, "consumers.json")
		check.Equal(w, []int{found.Total, found.Tracked, len(found.Consumers), len(found.Times), len(found.Consumers[0].History)}, []int{1101, 1000, 100, 240, 240})
		check.Equal(w, found.Consumers[0].Name, "oldest")
	})
}

func TestLagLoadsTheStatesOfOnlySoManyStreams(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		for i := range 1010 {
			h := n.Stream(fmt.Sprint(i), stream.Config{})
			h.Add("waiting", "acknowledged")
			cursor := check.Must(consume.Open(w.Context(), h.Stream, "billing", consume.CursorOptions{}))(w)
			check.OK(w, cursor.Ack(w.Context(), storetest.Span(1, 2)))
			cursor.Close()
		}
		s := open(w, console.Options{})
		time.Sleep(time.Second)
		billing := ask[consumerList](s, "consumers.json").Consumers[0]
		check.Equal(w, []int{billing.Streams, billing.Lag}, []int{1010, 1000*1 + 10*2})
	})
}
