package headwater_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
)

// BenchmarkConsole runs W2 on a store without a console and on one with it, in turns, and reports the median ratio of their
// rates. The console is asked what its five screens would ask if all were open at once, a live tail among them. The browser's
// own work is left out, since that is usually another machine's. Run it with -benchtime 1x.
func BenchmarkConsole(b *testing.B) {
	const turns = 100
	w := workload{"W2", 64}
	var stores [2]*headwater.Store
	for i := range stores {
		stores[i] = storetest.OpenDir(b, b.TempDir(), func(o *headwater.Options) { *o = headwater.Options{} }).Store
		age(b, stores[i])
	}
	page := console.New(stores[1], console.Options{ShowEntries: true})
	defer page.Close()
	server := httptest.NewServer(page)
	defer server.Close()
	ask := func(routes ...string) {
		for _, route := range routes {
			response, err := server.Client().Get(server.URL + "/" + route)
			check.OK(b, err)
			check.Must(io.Copy(io.Discard, response.Body))(b)
			check.OK(b, response.Body.Close())
			check.Equal(b, response.StatusCode, http.StatusOK, route)
		}
	}

	var ratios []float64
	for turn := range turns * b.N {
		var rates [2]float64
		for _, i := range []int{turn % 2, 1 - turn%2} {
			appends, stop := w.load(b, stores[i], w.config())
			start := time.Now()
			if i == 1 {
				ask("overview.json?after="+strconv.Itoa(turn), "entries.json?stream=s0")
				ask([][]string{{"streams.json"}, {"consumers.json", "storage.json"}}[turn%2]...)
				time.Sleep(time.Second/2 - time.Since(start))
				ask("entries.json?stream=s0")
			}
			time.Sleep(time.Second - time.Since(start))
			stop()
			rates[i] = float64(appends.Load()) / time.Since(start).Seconds()
		}
		ratios = append(ratios, rates[1]/rates[0])
	}
	slices.Sort(ratios)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ratios), "ratio")
	b.ReportMetric(ratios[len(ratios)/4], "q1-ratio")
	b.ReportMetric(ratios[len(ratios)*3/4], "q3-ratio")
}
