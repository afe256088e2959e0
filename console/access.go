package console

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
)

// policy lets the page run its own scripts and nothing else. With trusted types required and none allowed,
// the browser refuses to parse any string as markup, so a slip in those scripts cannot make a name or a value run.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

func protect(h http.Header) {
	h.Set("Content-Security-Policy", policy)
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", "no-store")
}

// readPolicy does not leave that to the first request, because people open the console when the metadata is down.
func (c *Console) readPolicy() {
	const longestWait = 2 * time.Second
	waiting, tried := context.WithTimeout(c.ctx, longestWait)
	defer tried()
	c.spawn(func(ctx context.Context) {
		err := c.gate.Ready(ctx)
		tried()
		for err != nil && wait.Sleep(ctx, time.Second) {
			err = c.gate.Ready(ctx)
		}
	})
	<-waiting.Done()
}

// admit returns the session of a request that may go on. Otherwise it has answered the request, and returns nil.
// linkable says that it asks for the page itself, which holds no data, and to which any site may link.
func (c *Console) admit(w http.ResponseWriter, r *http.Request, linkable bool) *access.Session {
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "The console only reads: it serves GET and HEAD.", http.StatusMethodNotAllowed)
		return nil
	case !linkable && fromAnotherSite(r):
		http.Error(w, "Another site's page may not read the console.", http.StatusForbidden)
		return nil
	}
	session, err := c.gate.LogInHTTP(r)
	switch {
	case outcome.ClassOf(err) == outcome.Refused:
		w.Header().Set("WWW-Authenticate", `Basic realm="headwater", charset="UTF-8"`)
		http.Error(w, "Log in as one of the server's users.", http.StatusUnauthorized)
	case err != nil: // its text is not for someone who has yet to log in
		send(w, http.StatusServiceUnavailable, problem{outcome.ClassOf(err), "the store's access policy cannot be read, so nobody can be let in"})
	case !c.needsLogin() && r.TLS == nil && !c.answersAs(r.Host):
		http.Error(w, "The console has no login, so it does not answer under this host name. Use localhost or an IP address. "+
			"Or allow the name: with --trusted-origin for headwater serve, or with console.Options.Hosts in a program.", http.StatusForbidden)
	default:
		return session
	}
	return nil
}

func (c *Console) needsLogin() bool { return c.gate.Admit(access.Client{}) == nil }

// fromAnotherSite goes by headers that a page cannot set. Another port of the same host is another site here.
// A browser keeps the answer from such a page in any case, but a host's middleware may have allowed it, for the host's own routes.
func fromAnotherSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	// Browsers leave that header out over plain HTTP beyond loopback.
	origin := r.Header.Get("Origin")
	page, err := url.Parse(origin)
	return origin != "" && (err != nil || !strings.EqualFold(page.Host, r.Host))
}

// answersAs reports whether a Host header is one that no other site can have a browser send as its own.
func (c *Console) answersAs(header string) bool {
	host := hostName(header)
	_, notAddress := netip.ParseAddr(host)
	allowed := func(given string) bool { return given == "*" || hostName(given) == host }
	return notAddress == nil || host == "localhost" || strings.HasSuffix(host, ".localhost") || slices.ContainsFunc(c.opts.Hosts, allowed)
}

func hostName(hostAndPort string) string {
	return strings.ToLower((&url.URL{Host: hostAndPort}).Hostname())
}
