package access

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/tls"
	"net/http"
	"net/netip"
	"strings"

	"github.com/headwater-log/headwater/outcome"
)

// Client is what its connection says about a client.
type Client struct {
	// Host is the zero value if the connection has no IP address.
	Host netip.Addr
	// Subject is that of its certificate, as in "CN=ann,O=shop", if that has been verified.
	Subject string
}

// ClientAt returns the client at a host:port. state is nil without TLS.
func ClientAt(address string, state *tls.ConnectionState) Client {
	at, _ := netip.ParseAddrPort(address) // or else it has no address
	c := Client{Host: plainAddress(at.Addr())}
	if state != nil && len(state.VerifiedChains) > 0 {
		c.Subject = state.VerifiedChains[0][0].Subject.String()
	}
	return c
}

// Credentials are a user's name and password, or a token.
type Credentials struct {
	Client
	User, Password string
	// Token is "name:password", or the password alone of one of the server's own users, or whatever the host's Authenticate takes.
	Token string
}

func errLogin() error { return outcome.New(outcome.Refused, "the name or the password is wrong") }

// Admit returns the session of a client that has not logged in, or nil if it must. Its user is its certificate's subject, if it has one.
func (g *Gate) Admit(c Client) *Session {
	if len(g.passwords) > 0 || g.opts.NeedsLogin() || (c.Subject == "" && g.Enforces()) {
		return nil
	}
	return g.newSession(c, c.Subject, "")
}

// LogIn checks credentials. Wrong ones are class Refused, and make the next that are like them wait.
func (g *Gate) LogIn(ctx context.Context, c Credentials) (*Session, error) {
	return g.attempt(ctx, c.Client, c.User, c.Token, func() *Session {
		s := g.byToken(c.Client, c.Token)
		if name, password, named := strings.Cut(c.Token, ":"); s == nil && named {
			s = g.byPassword(c.Client, name, password)
		}
		if c.Token == "" {
			s = g.byPassword(c.Client, c.User, c.Password)
		}
		if s != nil || g.opts.Authenticate == nil {
			return s
		}
		var user string
		var err error
		if g.callHost("Authenticate", func() { user, err = g.opts.Authenticate(ctx, c) }) && err == nil && user != "" {
			return g.newSession(c.Client, user, "")
		}
		return nil
	})
}

// LogInHTTP returns the session of a request, by its basic login or its bearer token if it needs one. It calls Ready.
func (g *Gate) LogInHTTP(r *http.Request) (*Session, error) {
	if !g.view.Load().unreadable { // otherwise a super user must still get in, to see why
		if err := g.Ready(r.Context()); err != nil {
			return nil, err
		}
	}
	c := Credentials{Client: ClientAt(r.RemoteAddr, r.TLS)}
	if s := g.Admit(c.Client); s != nil {
		return s, nil
	}
	c.User, c.Password, _ = r.BasicAuth()
	if token, bearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); bearer {
		c.Token = token
	}
	if c.User+c.Password+c.Token == "" { // a browser's first try, and a probe's every one
		return nil, outcome.New(outcome.Refused, "log in as one of the server's users")
	}
	return g.LogIn(r.Context(), c)
}

// same takes as long whatever the secrets are.
func (g *Gate) same(a, b string) bool {
	return hmac.Equal(SCRAM256.mac(g.secret, a), SCRAM256.mac(g.secret, b))
}

// byToken finds the user whose password a token is. If several have it, none is known, which will do only while permissions are off.
func (g *Gate) byToken(c Client, token string) *Session {
	if token == "" {
		return nil
	}
	var users []string
	for name, password := range g.passwords {
		if g.same(token, password) {
			users = append(users, name)
		}
	}
	switch {
	case len(users) == 1:
		return g.newSession(c, users[0], "")
	case len(users) > 1 && !g.Enforces():
		return g.newSession(c, "", "")
	}
	return nil
}

// storedUser returns the zero value if there is none. One of the server's own hides a stored user of its name.
func (g *Gate) storedUser(name string) User {
	if _, own := g.passwords[name]; own || !g.HasStoredUsers() {
		return User{}
	}
	return g.view.Load().users[name]
}

// byPassword takes about as long for a name that is not known.
func (g *Gate) byPassword(c Client, name, password string) *Session {
	if own := g.passwords[name]; g.same(own, password) && own != "" {
		return g.newSession(c, name, "")
	}
	if !g.HasStoredUsers() {
		return nil
	}
	user := g.storedUser(name)
	for _, m := range mechanisms { // each can have a password of its own
		if v, found := user.Verifiers[m]; !found {
			g.madeUp(name, m, password)
		} else if v.matches(m, password) && strings.Trim(password, "\x00") != "" { // HMAC pads its key with zeros, so those are the empty password too
			return g.newSession(c, name, user.ID)
		}
	}
	return nil
}

// madeUp returns a password's verifier, with a salt that stays the same for the name.
func (g *Gate) madeUp(name string, m Mechanism, password string) Verifier {
	return m.verifier(password, g.saltOf(name, m), MinIterations)
}

// saltOf has the length and the alphabet of the salts that SetPassword draws.
func (g *Gate) saltOf(name string, m Mechanism) []byte {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	salt := m.mac(g.secret, "salt of "+name)[:26]
	for i, b := range salt {
		salt[i] = alphabet[b%32]
	}
	return salt
}

// Challenge returns the verifier for a SCRAM login, and the function that ends it, given a check of the client's proof.
// A name that is not known gets a verifier too, and fails as a wrong password does.
func (g *Gate) Challenge(c Client, name string, m Mechanism) (Verifier, func(ctx context.Context, proved func() bool) (*Session, error)) {
	user := g.storedUser(name)
	v, known := user.Verifiers[m]
	if password := g.passwords[name]; password != "" {
		key := string(m) + name
		found, _ := g.derived.Load(key)
		v, known = found.(Verifier)
		if !known {
			v, known = g.madeUp(name, m, password), true
			g.derived.Store(key, v)
		}
	}
	if !known {
		v = m.Verifier(g.secret, g.saltOf(name, m), MinIterations)
	}
	return v, func(ctx context.Context, proved func() bool) (*Session, error) {
		return g.attempt(ctx, c, name, "", func() *Session {
			// A stored user's verifier can come from a client, which does not show the password that it has salted.
			// The password may also have been changed since the challenge, because the client chooses when to answer.
			current := hmac.Equal(g.storedUser(name).Verifiers[m].StoredKey, v.StoredKey)
			if proved() && known && (user.ID == "" || (current && !v.isOfNoSecret(m))) {
				return g.newSession(c, name, user.ID)
			}
			return nil
		})
	}
}

// attempt makes one check of credentials, in its turn.
func (g *Gate) attempt(ctx context.Context, c Client, name, token string, check func() *Session) (*Session, error) {
	line := name
	if token != "" {
		line = g.throttle.nameOf(token)
	}
	done, err := g.throttle.await(ctx, c.Host, line)
	var s *Session
	if err == nil {
		s = check()
		err = done(s != nil)
	}
	if s != nil && err == nil {
		return s, nil
	}
	if err == nil && token != "" {
		g.throttle.noteStale(token)
	}
	// A name that is not known may be a password, typed in the wrong place.
	if _, own := g.passwords[name]; !own && g.storedUser(name).ID == "" {
		name = ""
	}
	g.report("login", &Request{User: name, Host: c.Host})
	return nil, cmp.Or(err, errLogin())
}
