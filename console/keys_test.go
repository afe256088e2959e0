package console_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

func TestPagesOfAKeyHaveEachOfItsEntriesOnce(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, showing)
		h := s.Stream("s", stream.Config{IndexKeys: true, Compaction: stream.Compaction{Enabled: true}})
		keys := [][]byte{nil, {}, []byte("<b>&key=#% \x00\xff"), []byte("k")}
		var batch []stream.Entry
		for i := range 240 {
			batch = append(batch, stream.Entry{Key: keys[i%len(keys)], Value: []byte("v"), Span: int64(1 + i%3)})
		}
		h.MustAppend(batch...)
		s.MustMaterialize()
		h.MustAppend(batch...)
		h.MustTrim(20)
		for _, view := range []stream.View{stream.Committed, stream.Compacted} {
			for _, key := range []string{"", string(keys[2]), "k", "absent"} {
				var want []string
				for _, e := range h.All(view) {
					if e.Key != nil && string(e.Key) == key {
						want = append(want, fmt.Sprint(e.Offset))
					}
				}
				route := "entries.json?" + url.Values{"stream": {"s"}, "view": {view.String()}, "key": {key}}.Encode()
				got, _ := pageThrough(s, route)
				check.Equal(w, got, want, route)
				check.Equal(w, ask[entryPage](s, route).positions(), want[max(len(want)-50, 0):], "the first page is the newest")
			}
		}
	})
}

func TestATailOfAKeyHasOnlyItsNewEntries(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		const route = "entries.json?stream=s&key=a"
		s := open(w, showing)
		h := s.Stream("s", stream.Config{IndexKeys: true})
		check.Equal(w, len(ask[entryPage](s, route).Rows), 0)
		h.Set("a=1", "b=1")
		last := ask[entryPage](s, route)
		h.Set("b=2", "a", "b=3")
		page := ask[entryPage](s, route+"&floor="+last.Next)
		check.Equal(w, page.positions(), []string{"3"})
		check.Equal(w, page.First, last.Next, "there is no gap")
		check.Equal(w, len(ask[entryPage](s, route+"&before=0").Rows), 0)
	})
}

func TestASearchByKeyNeedsAnIndexAndLeaveToShowEntries(t *testing.T) {
	type indexing struct {
		IndexKeys bool `json:"index_keys"`
		Indexed   int
	}
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, showing)
		s.Stream("plain", stream.Config{}).Set("a=1")
		s.Stream("indexed", stream.Config{IndexKeys: true}).Set("a=1", "b=1")
		s.MustMaterialize()
		check.Equal(w, ask[indexing](s, "stream.json?stream=plain"), indexing{})
		check.Equal(w, ask[indexing](s, "stream.json?stream=indexed"), indexing{true, 2})
		check.True(w, ask[indexing](s, "entries.json?stream=indexed").IndexKeys)

		refusal := s.get("entries.json?stream=plain&key=a")
		check.Equal(w, refusal.Code, http.StatusBadRequest)
		check.True(w, strings.Contains(refusal.Body.String(), "--index-keys"))
		check.Equal(w, open(w, console.Options{}).get("entries.json?stream=indexed&key=a").Code, http.StatusForbidden)
	})
}
