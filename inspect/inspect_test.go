package inspect_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/inspect"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

func TestItCreatesNoStore(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		check.Class(w, check.ErrOf(inspect.New(w.Set).Census(w.Context())), outcome.NotFound)
		check.Equal(w, len(w.Records("")), 0)
		check.Class(w, check.ErrOf(inspect.New(provider.Set{}).Census(w.Context())), outcome.Invalid)
	})
}

func TestASearchPagesThroughEveryMatch(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		var names []string
		for i := range 2100 {
			names = append(names, fmt.Sprintf("Étage %04d", i))
			n.Stream(names[i], stream.Config{})
		}
		for _, text := range []string{"", "éTAGE", "99", "2099", "none"} {
			got := []string{}
			for req, more := (inspect.SearchRequest{Contains: text, Limit: 300}), true; more; more = req.After != "" {
				page := check.Must(n.Inspect().Search(w.Context(), req))(w)
				check.True(w, len(page.Streams) == 300 || page.Next == "")
				for _, s := range page.Streams {
					got = append(got, s.Name)
				}
				req.After = page.Next
			}
			check.Equal(w, got, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return text != "éTAGE" && !strings.Contains(name, text) }), text)
		}
		check.Class(w, check.ErrOf(n.Inspect().Search(w.Context(), inspect.SearchRequest{Limit: -1})), outcome.Invalid)
	})
}

func TestASearchListsADamagedStream(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Stream("bad", stream.Config{})
		w.Spoil(w.Records(storetest.HeadKeys)[0])
		n.Stream("good", stream.Config{})
		found := check.Must(n.Inspect().Search(w.Context(), inspect.SearchRequest{}))(w).Streams
		check.Equal(w, []string{found[0].Name, found[1].Name}, []string{"bad", "good"})
		check.Class(w, found[0].Err, outcome.Damaged)
		check.OK(w, found[1].Err)
	})
}

func TestPlacesAreThoseOfLiveStreams(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		one, many, deleted := n.Stream("one", stream.Config{}), n.Stream("many", stream.Config{}), n.Stream("deleted", stream.Config{})
		one.Add("a", "b")
		check.OK(w, one.Hold(w.Context(), "export", 1))
		for i := range 600 {
			check.OK(w, many.Hold(w.Context(), fmt.Sprint(i), 0))
		}
		check.OK(w, deleted.Hold(w.Context(), "gone", 0))
		check.OK(w, deleted.Delete(w.Context()))

		check.Equal(w, len(check.Must(catalog.Collect(n.Inspect().Places(w.Context(), 0)))(w)), 601)
		check.Equal(w, check.Must(catalog.Collect(n.Inspect().Places(w.Context(), one.ID())))(w), []inspect.Place{{Stream: "one", Name: "export", Offset: 1, End: 2}})
	})
}

func TestACensusAgreesWithEachStreamsOwn(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		small, large := n.Stream("small", stream.Config{}), n.Stream("large", stream.Config{})
		small.MustAppend(storetest.Kibibytes(1, 1)...)
		large.MustAppend(storetest.Kibibytes(2, 100)...)
		n.MustMaterialize()
		small.MustAppend(storetest.Kibibytes(3, 1)...)

		census := check.Must(n.Inspect().Census(w.Context()))(w)
		check.Equal(w, census.Space, check.Must(n.Space(w.Context()))(w))
		for i, h := range []*storetest.Handle{large, small} {
			check.Equal(w, census.Streams[h.ID()], check.Must(h.Space(w.Context()))(w))
			check.Equal(w, census.Largest[i].Name, h.Name())
		}
		first := census.Roots[0]
		check.True(w, strings.HasPrefix(first.Name, "ledger-") && first.InUse && first.Dead > 100<<10, fmt.Sprint(first))
		check.Must(n.Explain(w.Context(), first.Name))(w)
	})
}

func TestAFailedTaskIsListedWithItsCause(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Stream("s", stream.Config{}).Add("a", "b")
		n.Always(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace})
		check.Class(w, check.ErrOf(n.Materialize(w.Context(), materialize.PassOptions{})), outcome.NoSpace)

		task := check.Must(catalog.Collect(n.Inspect().Tasks(w.Context())))(w)[0]
		check.Equal(w, task, inspect.Task{
			State: task.State, Parts: 1, Work: inspect.Build, Stream: "s", Range: storetest.Span(0, 2), Failures: 1, Class: outcome.NoSpace, Retry: task.Retry,
		})
		check.False(w, task.Retry.IsZero())
	})
}
