package console_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"

	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
)

// site is a store and its console.
type site struct {
	*storetest.Node
	page *console.Console
}

func open(w *storetest.World, opts console.Options, options ...storetest.Option) site {
	n := w.Open(options...)
	page := console.New(n.Store, opts)
	w.Cleanup(page.Close)
	return site{n, page}
}

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	h.ServeHTTP(response, r)
	return response
}

func (s site) get(route string) *httptest.ResponseRecorder {
	return serve(s.page, httptest.NewRequest(http.MethodGet, "http://localhost/console/"+route, nil))
}

// ask returns a route's answer, which must be a good one.
func ask[T any](s site, route string) (answer T) {
	s.World.Helper()
	response := s.get(route)
	check.Equal(s.World, response.Code, http.StatusOK, route, response.Body.String())
	check.OK(s.World, json.Unmarshal(response.Body.Bytes(), &answer))
	return answer
}
