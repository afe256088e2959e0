// Package adapter holds the settings that the protocol servers beneath it have in common.
//
// The adapters use only Headwater's public API. Several servers on one shared store form a
// cluster, and talk to each other only through that store.
package adapter

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"net/http"
	"strings"
	"time"

	"github.com/headwater-log/headwater/adapter/access"
)

// Options says who may connect to a server, how much they may send, and who the server is. The zero value works on loopback.
type Options struct {
	// Node tells the servers of a cluster apart. A server that comes back should have the same one.
	Node int32
	// Advertise is the host:port that clients are sent to. The default is the listener's address.
	Advertise string
	// LeaseTTL is how long after a server's last sign of life the others take over its work. The default is 6 s.
	// In a directory, which no other process can open, it is 30 s.
	LeaseTTL time.Duration
	// Preempt has the server take its Node's place as it starts, without waiting for the lease of
	// the last one there to run out. It is for a host that elects one server for each Node itself.
	Preempt bool

	// TLS, if set, is required of every connection.
	TLS *tls.Config
	// Users maps names to passwords. If there are any, every connection must log in. Each user may do everything, unless permissions are on.
	// One whose password is empty cannot log in.
	Users map[string]string
	// Access turns permissions on, and lets in the users that the store keeps or that the host knows.
	Access access.Options
	// Unauthenticated allows a listener beyond loopback that needs neither a login nor a verified client certificate.
	Unauthenticated bool
	// TrustedOrigins are the web pages, such as "https://admin.example", that may change things over HTTP. See [Options.CheckOrigin].
	TrustedOrigins []string

	// MaxConnections defaults to 10,000.
	MaxConnections int
	// MaxFrameBytes limits one request. The default is 100 MiB.
	MaxFrameBytes int
	// InflightBytes is the budget for requests that are being read, and again for answers that are being
	// written. The default is 256 MiB.
	InflightBytes int64
}

// NeedsLogin reports whether the options keep out every client that cannot say who it is.
func (o *Options) NeedsLogin() bool {
	return len(o.Users) > 0 || o.Access.NeedsLogin() || o.Access.Enforce
}

// AdmitsToken reports whether a token is the password of one of Users. An [access.Gate] also knows the other ways to log in.
func (o *Options) AdmitsToken(token string) (admits bool) {
	for _, password := range o.Users {
		admits = same(token, password) || admits
	}
	return admits && token != ""
}

// Admits reports whether an HTTP request has a user's name and password, or the password as a
// bearer token. If no login is needed, every request does. It knows only Users.
func (o *Options) Admits(r *http.Request) bool {
	name, given, _ := r.BasicAuth()
	password := o.Users[name]
	token, bearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	return !o.NeedsLogin() || (same(given, password) && password != "") || (bearer && o.AdmitsToken(token))
}

// same takes as long whatever the secrets are.
func same(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}
