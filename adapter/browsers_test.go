package adapter_test

import (
	"net/http/httptest"
	"testing"

	"github.com/headwater-log/headwater/adapter"
)

func TestOnlyAForeignPagesChangesAreRefused(t *testing.T) {
	open, locked := adapter.Options{}, adapter.Options{Users: map[string]string{"ann": "secret"}}
	trusting := adapter.Options{TrustedOrigins: []string{"http://Admin.example:3000/", ""}}
	for _, c := range []struct {
		name                       string
		opts                       adapter.Options
		method, host, origin, site string
		refused                    bool
	}{
		{"curl", open, "DELETE", "127.0.0.1:8080", "", "", false},
		{"an admin client through a proxy", open, "DELETE", "pulsar.example", "", "", false},
		{"a page that only reads", open, "GET", "127.0.0.1:8080", "https://other.example", "cross-site", false},
		{"the server's own page", open, "PUT", "localhost:8080", "http://localhost:8080", "same-origin", false},
		{"the same by its address", open, "PUT", "[::1]:8080", "http://[::1]:8080", "same-origin", false},
		{"a page behind the same TLS proxy", open, "PUT", "127.0.0.1:8080", "https://pulsar.example", "same-origin", false},
		{"a page under the server's name, with a login", locked, "PUT", "pulsar.example", "http://pulsar.example", "", false},
		{"a trusted page", trusting, "DELETE", "127.0.0.1:8080", "http://admin.example:3000", "cross-site", false},

		{"a cross-site form", open, "POST", "127.0.0.1:8080", "https://other.example", "cross-site", true},
		{"the same with a remembered login", locked, "POST", "127.0.0.1:8080", "https://other.example", "cross-site", true},
		{"the same from an old browser", open, "POST", "127.0.0.1:8080", "https://other.example", "", true},
		{"a sandboxed page", open, "POST", "127.0.0.1:8080", "null", "", true},
		{"a page on another port", open, "POST", "localhost:8080", "http://localhost:3000", "same-site", true},
		{"a site whose name now resolves here", open, "DELETE", "other.example:8080", "http://other.example:8080", "", true},
		{"one whose name begins like an address", open, "DELETE", "127.0.0.1.example", "http://127.0.0.1.example", "same-origin", true},
		{"another port of a trusted host", trusting, "POST", "127.0.0.1:8080", "http://admin.example", "cross-site", true},
		{"no origin, beside an empty trusted one", trusting, "POST", "127.0.0.1:8080", "", "cross-site", true},
	} {
		r := httptest.NewRequest(c.method, "/", nil)
		r.Host = c.host
		r.Header.Set("Origin", c.origin)
		r.Header.Set("Sec-Fetch-Site", c.site)
		if err := c.opts.CheckOrigin(r); (err != nil) != c.refused {
			t.Errorf("%s: got %v, want refused to be %v", c.name, err, c.refused)
		}
	}
}

func TestMessagesAreGivenOnlyUnderANameThatNoOtherSiteCanTake(t *testing.T) {
	for _, c := range []struct {
		opts    adapter.Options
		site    string
		refused bool
	}{
		{adapter.Options{}, "http://[::1]:8080", false},
		{adapter.Options{Users: map[string]string{"ann": "secret"}}, "http://pulsar.example", false},
		{adapter.Options{Advertise: "Pulsar.example:6650"}, "http://pulsar.example:8080", false},
		{adapter.Options{TrustedOrigins: []string{"https://pulsar.example/"}}, "http://pulsar.example:8080", false},
		{adapter.Options{}, "http://other.example", true},
		{adapter.Options{Advertise: "pulsar.example:6650", TrustedOrigins: []string{"", "*"}}, "http://other.example", true},
	} {
		if err := c.opts.CheckHost(httptest.NewRequest("GET", c.site, nil)); (err != nil) != c.refused {
			t.Errorf("%s with %+v: %v", c.site, c.opts, err)
		}
	}
}
