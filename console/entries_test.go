package console_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/internal/servertest"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
	"github.com/headwater-log/headwater/wrap"
)

var showing = console.Options{ShowEntries: true}

type entryPage struct {
	Rows []struct {
		At    string
		Value struct {
			Size  int
			Start []byte
		}
	}
	First, Next string
	Start, End  int
	Problem     *struct{ Class string }
}

func (p entryPage) positions() (positions []string) {
	for _, row := range p.Rows {
		positions = append(positions, row.At)
	}
	return positions
}

// pageThrough returns the positions of every row, having found that Newer and Older give the same.
func pageThrough(s site, route string) (forward []string, pages int) {
	s.World.Helper()
	for page := (entryPage{Next: "0", End: -1}); page.Next != fmt.Sprint(page.End); pages++ {
		page = ask[entryPage](s, route+"&from="+page.Next)
		check.True(s.World, len(page.Rows) <= 50 && page.Problem == nil && pages < 1000)
		forward = append(forward, page.positions()...)
	}
	var backward []string
	for page, turns := (entryPage{Start: -1}), 0; page.First != fmt.Sprint(page.Start); turns++ {
		page = ask[entryPage](s, route+"&before="+page.First)
		check.True(s.World, len(page.Rows) <= 50 && page.Problem == nil && turns < 1000)
		backward = append(page.positions(), backward...)
	}
	check.Equal(s.World, backward, forward)
	return forward, pages
}

func TestPagesHaveEveryEntryOnceInEitherDirection(t *testing.T) {
	for seed := uint64(0); seed < 20; seed += check.Stride {
		storetest.Run(t, func(w *storetest.World) {
			rng, s := rand.New(rand.NewPCG(seed, 0)), open(w, showing)
			h := s.Stream("s", stream.Config{Compaction: stream.Compaction{Enabled: true}})
			var ends []stream.Offset
			for range 1 + rng.IntN(12) {
				var batch []stream.Entry
				keys, widest := 1+rng.IntN(200), []int64{1, 1, 4, 300}[rng.IntN(4)]
				for range 1 + rng.IntN(120) {
					batch = append(batch, stream.Entry{Key: fmt.Append(nil, rng.IntN(keys)), Value: []byte("v"), Span: 1 + rng.Int64N(widest)})
				}
				ends = append(ends, h.MustAppend(batch...).End)
			}
			check.Must(s.Materialize(w.Context(), materialize.PassOptions{}))(w)
			h.MustTrim(ends[rng.IntN(len(ends))] * stream.Offset(seed%2))
			for _, view := range []stream.View{stream.Committed, stream.Compacted} {
				var want []string
				for _, e := range h.All(view) {
					want = append(want, fmt.Sprint(e.Offset))
				}
				got, _ := pageThrough(s, "entries.json?stream=s&view="+view.String())
				check.Equal(w, got, want, fmt.Sprint("seed ", seed), view.String())
			}
		})
	}
}

func TestLargeEntriesMakeShortPagesOfPreviews(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, showing)
		h, value := s.Stream("s", stream.Config{}), storetest.Noise(1, 16<<20)
		for range 6 {
			h.MustAppend(stream.Entry{Value: value})
		}
		positions, pages := pageThrough(s, "entries.json?stream=s")
		check.Equal(w, []int{len(positions), pages}, []int{6, 2})
		row := ask[entryPage](s, "entries.json?stream=s").Rows[0]
		check.True(w, row.Value.Size == len(value) && bytes.Equal(row.Value.Start, value[:2048]))

		whole := s.get("entry.bin?stream=s&at=3")
		check.True(w, bytes.Equal(whole.Body.Bytes(), value))
		check.Equal(w, whole.Header().Get("Content-Disposition"), `attachment; filename="value-3.bin"`)
		r := httptest.NewRequest(http.MethodGet, "http://localhost/entry.bin?stream=s&at=3", nil)
		r.Header.Set("Range", "bytes=0-9")
		check.Equal(w, serve(s.page, r).Body.Bytes(), value[:10])
	})
}

func TestALargeBatchFillsWholePages(t *testing.T) {
	const records = 120 // of 40 MiB in all, so to count the batch twice would end a page
	batch := kafkatest.Producer{Codec: kgo.SnappyCompression()}.Batch(slices.Repeat([]string{"k=" + strings.Repeat("v", 40<<20/records)}, records)...)
	storetest.Run(t, func(w *storetest.World) {
		s, name := open(w, showing), partition.ID{Topic: "t"}.Stream()
		writer := check.Must(s.Stream(name, stream.Config{}).NewWriter(w.Context(), wal.WriterOptions{Adapter: true}))(w)
		check.Must(writer.Append(w.Context(), stream.Entry{Value: batch, Span: records}))(w)
		newest := ask[entryPage](s, "entries.json?stream="+name)
		check.Equal(w, fmt.Sprint(len(newest.Rows), " from ", newest.First), "50 from 70")
	})
}

func TestAPageAboveAWideGapReadsLittleOfWhatIsBelowIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		var entriesRead int
		s := open(w, showing, func(o *headwater.Options) {
			o.Wrappers = []wrap.Wrapper{{Read: func(ctx context.Context, s wrap.Stream, req stream.ReadRequest, next read.Resolver) (stream.ReadResult, error) {
				result, err := next.Read(ctx, s.ID, req)
				entriesRead += len(result.Entries)
				return result, err
			}}}
		})
		h := s.Stream("s", stream.Config{Compaction: stream.Compaction{Enabled: true}})
		for range 5 {
			h.Add(slices.Repeat([]string{"kept"}, 10_000)...)
		}
		h.MustAppend(stream.Entry{Key: []byte("k"), Value: []byte("replaced"), Span: 1 << 30}, stream.Entry{Key: []byte("k"), Value: []byte("last")})
		s.MustMaterialize()
		entriesRead = 0
		newest := ask[entryPage](s, "entries.json?stream=s&view=compacted")
		check.Equal(w, fmt.Sprint(len(newest.Rows), newest.positions()[48:]), fmt.Sprint(50, []int{49_999, 50_000 + 1<<30}))
		check.True(w, entriesRead < 15_000, fmt.Sprint(entriesRead))
	})
}

func TestARowIsNeverCompletedFromAnotherStreamOfItsName(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, showing)
		h := s.Stream("s", stream.Config{})
		h.Add("old")
		route := "entry.bin?stream=s&at=0&id=" + ask[struct{ Stream string }](s, "entries.json?stream=s").Stream
		check.Equal(w, s.get(route).Body.String(), "old")
		s.DeleteStreams()
		s.Stream("s", stream.Config{}).Add("new")
		check.Equal(w, s.get(route).Code, http.StatusNotFound)
	})
}

func TestATailGetsOnlyWhatIsNew(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, showing)
		h := s.Stream("s", stream.Config{})
		h.Add("a", "b", "c")
		check.Equal(w, ask[entryPage](s, "entries.json?stream=s&floor=1").positions(), []string{"1", "2"})
		idle := ask[entryPage](s, "entries.json?stream=s&floor=3")
		check.Equal(w, append(idle.positions(), idle.First, idle.Next), []string{"3", "3"})
		h.Add(slices.Repeat([]string{"d"}, 60)...)
		burst := ask[entryPage](s, "entries.json?stream=s&floor=3")
		check.Equal(w, []string{burst.First, burst.Next}, []string{"13", "63"})
	})
}

func TestBadRequestsForEntries(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, showing)
		h := s.Stream("s", stream.Config{})
		h.Add("a", "b")
		h.MustTrim(1)
		for route, status := range map[string]int{
			"entries.json": 400, "entries.json?stream=%ff": 400, "entries.json?stream=other": 404, "entries.json?stream=s&view=x": 400,
			"entries.json?stream=s&from=-1": 400, "entries.json?stream=s&before=1e3": 400, "entries.json?stream=s&floor=1.x": 400, "entries.json?stream=s&time=now": 400,
			"entries.json?stream=s&from=99999999999999999999": 400, "entries.json?stream=s&from=999": 200, "entries.json?stream=s&floor=2&before=1": 200,
			"entry.bin?stream=s": 400, "entry.bin?stream=s&at=0": 404, "entry.bin?stream=s&at=1": 200, "entry.bin?stream=s&at=1.1": 404, "entry.bin?stream=s&at=2": 404,
		} {
			check.Equal(w, s.get(route).Code, status, route)
		}
	})
}

func TestAnAdaptersEntryThatCannotBeUnpackedIsShownAsStored(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, showing)
		servertest.AppendAsAdapter(s.Stream("pulsar/topics/a/b/c", stream.Config{}), "plain")
		rows := ask[struct {
			Rows []struct{ Packed struct{ Class string } }
		}](s, "entries.json?stream=pulsar/topics/a/b/c").Rows
		check.Equal(w, rows[0].Packed.Class, "damaged")
	})
}

func TestDamageEndsAPageAndKeepsWhatCameBefore(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, showing)
		h := s.Stream("s", stream.Config{})
		for _, value := range []string{"a", "b", "c", "d", "e"} {
			h.Add(value)
		}
		w.Spoil(w.Records(storetest.CommitKeys)[2])
		s = open(w, showing) // it has nothing in memory
		older := ask[entryPage](s, "entries.json?stream=s")
		check.Equal(w, append(older.positions(), older.Problem.Class), []string{"4", "damaged"})
		older = ask[entryPage](s, "entries.json?stream=s&before="+older.First) // each page gets at least one entry nearer
		check.Equal(w, append(older.positions(), older.Problem.Class), []string{"3", "damaged"})
		newer := ask[entryPage](s, "entries.json?stream=s&from=0")
		check.Equal(w, append(newer.positions(), newer.Problem.Class), []string{"0", "1", "damaged"})
	})
}

func TestAHostsWrapperSeesTheRequestsContext(t *testing.T) {
	type role struct{}
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, showing, func(o *headwater.Options) {
			o.Wrappers = []wrap.Wrapper{{Read: func(ctx context.Context, s wrap.Stream, req stream.ReadRequest, next read.Resolver) (stream.ReadResult, error) {
				if ctx.Value(role{}) != "auditor" {
					return stream.ReadResult{}, outcome.New(outcome.Refused, "only auditors may read")
				}
				return next.Read(ctx, s.ID, req)
			}}}
		})
		s.Stream("s", stream.Config{}).Add("secret")
		refused := ask[entryPage](s, "entries.json?stream=s")
		check.Equal(w, append(refused.positions(), refused.Problem.Class), []string{"refused"})
		check.Equal(w, s.get("entry.bin?stream=s&at=0").Code, http.StatusForbidden)
		r := httptest.NewRequestWithContext(context.WithValue(w.Context(), role{}, "auditor"), http.MethodGet, "http://localhost/entry.bin?stream=s&at=0", nil)
		check.Equal(w, serve(s.page, r).Body.String(), "secret")
	})
}
