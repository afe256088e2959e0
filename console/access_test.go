package console_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

var routes = []string{
	"", "main.js", "overview.json", "streams.json", "stream.json?stream=s", "consumers.json", "storage.json",
	"entries.json?stream=s", "entry.bin?stream=s&at=0",
}

func TestWhoMaySeeTheConsole(t *testing.T) {
	users := map[string]string{"ann": "right"}
	for _, c := range []struct {
		name    string
		opts    console.Options
		origin  string
		headers []string
		login   string
		// page is the status of the page itself, and data that of all else.
		page, data int
	}{
		{"localhost", console.Options{}, "http://LocalHost:8080", nil, "", 200, 200},
		{"an address", console.Options{}, "http://[::1]:8080", nil, "", 200, 200},
		{"its own page", console.Options{}, "http://127.0.0.1", []string{"Sec-Fetch-Site", "same-origin"}, "", 200, 200},
		{"a name under TLS", console.Options{}, "https://ops.example", nil, "", 200, 200},
		{"an allowed name", console.Options{Hosts: []string{"Ops.example:1"}}, "http://ops.example:8080", nil, "", 200, 200},
		{"any name", console.Options{Hosts: []string{"*"}}, "http://ops.example", nil, "", 200, 200},
		{"a login under a name", console.Options{Users: users}, "http://ops.example", nil, "ann:right", 200, 200},

		{"a name that leads here", console.Options{Hosts: []string{"ops.example"}}, "http://other.example", []string{"Sec-Fetch-Site", "same-origin"}, "", 403, 403},
		{"one that begins like localhost", console.Options{}, "http://localhost.other.example", nil, "", 403, 403},
		{"one that claims a proxy", console.Options{}, "http://other.example", []string{"X-Forwarded-Host", "localhost"}, "ann:right", 403, 403},
		{"another site", console.Options{}, "http://localhost", []string{"Sec-Fetch-Site", "cross-site"}, "", 200, 403},
		{"another port", console.Options{}, "http://localhost", []string{"Sec-Fetch-Site", "same-site"}, "", 200, 403},
		{"another site with a remembered login", console.Options{Users: users}, "http://10.0.0.1", []string{"Origin", "http://other.example"}, "ann:right", 200, 403},
		{"no login", console.Options{Users: users}, "http://localhost", nil, "", 401, 401},
		{"a wrong password", console.Options{Users: users}, "http://localhost", nil, "ann:wrong", 401, 401},
		{"an unknown user", console.Options{Users: users}, "http://localhost", nil, "bob:", 401, 401},
	} {
		storetest.Run(t, func(w *storetest.World) {
			c.opts.ShowEntries = true
			s := open(w, c.opts)
			s.Stream("s", stream.Config{}).Add("secret")
			for _, route := range routes {
				r := httptest.NewRequest(http.MethodGet, c.origin+"/console/"+route, nil)
				if c.headers != nil {
					r.Header.Set(c.headers[0], c.headers[1])
				}
				if name, password, given := strings.Cut(c.login, ":"); given {
					r.SetBasicAuth(name, password)
				}
				response := serve(s.page, r)
				check.Equal(w, response.Code, map[bool]int{true: c.page, false: c.data}[route == ""], c.name, route)
				check.True(w, strings.Contains(response.Header().Get("Content-Security-Policy"), "frame-ancestors 'none'"), c.name, route)
			}
		})
	}
}

func TestEntriesAreHiddenUnlessTheHostShowsThem(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, console.Options{})
		// Its base64 is the same at any alignment, so one search finds it in either form.
		secret := []byte(strings.Repeat("UUU", 8))
		batch := stream.Batch{State: secret, Entries: []stream.Entry{{Key: secret, Value: secret, Headers: []stream.Header{{Name: "h", Value: secret}}}}}
		check.Must(s.Stream("s", stream.Config{}).AppendBatch(w.Context(), batch))(w)
		for _, route := range routes {
			response := s.get(route)
			check.Equal(w, response.Code, map[bool]int{true: 403, false: 200}[strings.HasPrefix(route, "entr")], route)
			for _, body := range []string{response.Body.String(), serve(s.Handler(), httptest.NewRequest(http.MethodGet, "/"+route, nil)).Body.String()} {
				check.False(w, strings.Contains(body, "UUUUUU") || strings.Contains(body, "VVVVVVVV"), route)
			}
		}
	})
}

func TestItCanBeMountedAnywhere(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, console.Options{})
		for _, c := range []struct {
			strip, path string
			status      int
			answer      string
		}{
			{"", "/", 200, "text/html"},
			{"/a/b/", "/a/b/", 200, "text/html"},
			{"/a/b", "/a/b/style.css", 200, "text/css"},
			{"", "/v1.2/streams/main.js", 200, "text/javascript"},
			{"/a/b", "/a/b", 302, "./b/"},
			{"", "/javascript:x", 302, "./javascript:x/"},
			{"", "/a/%5Cother", 302, "./%5Cother/"},
			{"", "/a/..", 404, "text/plain"},
			{"", "/a/..%2Fconsole.go", 404, "text/plain"},
		} {
			response := serve(http.StripPrefix(c.strip, s.page), httptest.NewRequest(http.MethodGet, "http://localhost"+c.path, nil))
			check.Equal(w, response.Code, c.status, c.path)
			check.True(w, strings.HasPrefix(response.Header().Get("Location")+response.Header().Get("Content-Type"), c.answer), c.path)
		}
		check.Equal(w, serve(s.page, httptest.NewRequest(http.MethodPost, "http://localhost/streams.json", nil)).Code, http.StatusMethodNotAllowed)
		s.page.Close()
		check.Equal(w, s.get("overview.json").Code, http.StatusServiceUnavailable)
	})
}
