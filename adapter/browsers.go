package adapter

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// CheckOrigin returns an error for an HTTP request with which a web page tries to change something. Any page
// that is open in a browser can send one to a server on that machine. Requests that only read pass,
// and so does every client that is not a browser, whatever its Host header and through any proxy.
func (o *Options) CheckOrigin(r *http.Request) error {
	if r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions {
		return nil
	}
	// Browsers name the page's origin in every other request, and a page cannot keep them from it.
	origin := r.Header.Get("Origin")
	trusted := func(given string) bool {
		return origin != "" && strings.EqualFold(strings.TrimSuffix(given, "/"), origin)
	}
	if slices.ContainsFunc(o.TrustedOrigins, trusted) {
		return nil
	}
	err := http.NewCrossOriginProtection().Check(r)
	if err == nil && origin != "" && !o.NeedsLogin() && mayBeRebound(origin) {
		err = errors.New("any site can point its own name at this server")
	}
	if err != nil {
		return fmt.Errorf("a page at %.100q may not change anything here, unless that is made a trusted origin: %w", origin, err)
	}
	return nil
}

// CheckHost returns an error for an HTTP request that could come from another site's page, whose name has been made to
// resolve here. It is for requests that read messages. Such a page sends nothing that marks it as one, so this goes by
// the Host header alone: without Users or TLS, that must be an address, localhost, or the host of Advertise or of a trusted origin.
func (o *Options) CheckHost(r *http.Request) error {
	asked := "http://" + r.Host
	known := func(given string) bool { return hostOf(given) != "" && hostOf(given) == hostOf(asked) }
	if o.NeedsLogin() || r.TLS != nil || !mayBeRebound(asked) || known("http://"+o.Advertise) || slices.ContainsFunc(o.TrustedOrigins, known) {
		return nil
	}
	return fmt.Errorf("any site can point its own name at this server, so it gives no messages under %.100q, unless that is made a trusted origin", asked)
}

// hostOf returns an origin's host name in lower case, or nothing if it has none.
func hostOf(origin string) string {
	u, err := url.Parse(origin)
	if err != nil {
		return ""
	}
	return strings.ToLower(u.Hostname())
}

// mayBeRebound reports whether a page that a browser takes for this server's own could be another
// site's, whose name has since been made to resolve here. Such a site has no certificate here,
// and does not control an address or localhost.
func mayBeRebound(origin string) bool {
	u, err := url.Parse(origin)
	if err != nil {
		return true
	}
	host := strings.ToLower(u.Hostname())
	_, notAddress := netip.ParseAddr(host)
	return u.Scheme != "https" && notAddress != nil && host != "localhost" && !strings.HasSuffix(host, ".localhost")
}
