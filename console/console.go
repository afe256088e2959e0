// Package console serves a web page that shows a running store: the path of an append and the stage that limits it,
// the streams and their entries, consumers and their lag, and where the space is.
//
//	page := console.New(store, console.Options{})
//	defer page.Close()
//	mux.Handle("/console/", page)
//
// It only reads. It needs no meter provider, and its page loads nothing from another server.
//
// # Files
//
//	console.go    the handler, its routes and its life cycle
//	access.go     who may see it
//	rights.go     what each route needs, once permissions are on
//	assets.go     the page itself, which is in the directory assets
//	overview.go   health and activity, and their history
//	streams.go    the list of streams, and one stream
//	entries.go    pages of entries, and one entry's bytes
//	pager.go      reading a page of them, forwards or backwards
//	committed.go  which of Kafka's records have not committed
//	places.go     cursors, subscriptions and holds, as they are stored
//	consumers.go  lag, and its history
//	storage.go    space, tasks, and why a root is kept
//	survey.go     slow questions, asked only while someone is looking
package console

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/access"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/inspect"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// requestTimeout bounds the reads for one answer, and again the sending of it.
	requestTimeout = 30 * time.Second
	// pace keeps each kind of background work to a hundredth of the time.
	pace = 100
	// maxReaders is how many requests may hold entries in memory at once.
	maxReaders = 4
)

// Options says who may see the console, and what it shows. The zero value suits a server on loopback.
type Options struct {
	// ShowEntries shows the keys, values and headers of entries. Names and figures are always shown.
	ShowEntries bool
	// Users maps names to passwords. If there are any, the console needs a login. Each user sees everything, unless permissions are on.
	Users map[string]string
	// Access turns permissions on, and lets in the users that the store keeps or that the host knows.
	// Without it the console still enforces the store's policy, if that is on.
	Access access.Options
	// Hosts are the host names, such as "ops.example", under which the console answers when it has neither a login nor TLS.
	// It always answers under localhost and IP addresses. Any other name is refused, because a web site can point its
	// own name at a private server and then read it. "*" allows every name, for a host that has a login of its own.
	Hosts []string
}

// Console is an [http.Handler] that can be mounted under any path. It is safe for concurrent use.
type Console struct {
	store     *headwater.Store
	inspector *inspect.Inspector
	opts      Options
	gate      *access.Gate
	routes    map[string]http.HandlerFunc
	readers   *semaphore.Weighted

	began     time.Time
	history   history
	consumers consumers
	findings  survey[diagnosis.Report]
	census    survey[inspect.Census]

	ctx     context.Context
	stop    context.CancelFunc
	mu      sync.Mutex // orders the start of a goroutine with Close
	running sync.WaitGroup
}

// New returns a store's console, which keeps the last 20 minutes of figures from now on. Close it before the store.
// It waits up to two seconds for the store's access policy. Until that has been read, requests get status 503.
func New(store *headwater.Store, opts Options) *Console {
	opts.Users, opts.Hosts = maps.Clone(opts.Users), slices.Clone(opts.Hosts)
	c := &Console{store: store, inspector: store.Inspect(), opts: opts, readers: semaphore.NewWeighted(maxReaders), began: time.Now().UTC()}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.findings = survey[diagnosis.Report]{take: c.diagnose, every: 5 * time.Second, timeout: time.Minute, partial: true}
	c.census = survey[inspect.Census]{take: c.inspector.Census, every: 10 * time.Second, timeout: 10 * time.Minute}
	c.routes = map[string]http.HandlerFunc{
		"session.json":   answer(c.session),
		"overview.json":  answer(c.overview),
		"streams.json":   answer(c.streams),
		"stream.json":    answer(c.stream),
		"consumers.json": answer(c.listConsumers),
		"storage.json":   answer(c.storage),
		"root.json":      answer(c.root),
		"entries.json":   c.reading(answer(c.entries)),
		"entry.bin":      c.reading(c.download),
	}
	c.gate = access.NewGate(store, "console", opts.Users, opts.Access)
	c.readPolicy()
	c.repeat(historyStep, c.recordActivity)
	c.repeat(lagStep, c.recordLag)
	return c
}

// Close ends the console's background work, and waits for it. Later requests get status 503. It may be repeated.
func (c *Console) Close() {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.running.Wait()
	c.gate.Close()
}

// unlessClosed returns err while the console is open. Call it after asking a session, because a closed gate denies and hides everything.
func (c *Console) unlessClosed(err error) error {
	if c.ctx.Err() != nil {
		return outcome.New(outcome.Closed, "the console is closed")
	}
	return err
}

// spawn runs work in the background unless the console is closed.
func (c *Console) spawn(work func(context.Context)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.running.Go(func() { work(c.ctx) })
	}
}

// repeat runs work now and then once in each step, or less often if it is slow.
func (c *Console) repeat(step time.Duration, work func(context.Context)) {
	c.spawn(func(ctx context.Context) {
		for {
			began := time.Now()
			work(ctx)
			if !wait.Sleep(ctx, pause(step, time.Since(began))) {
				return
			}
		}
	})
}

// pause returns how long to rest after some work. Work that only waited for a server that was down must not put off the next for long.
func pause(least, took time.Duration) time.Duration {
	return max(least, min(pace*took, 30*least))
}

// ServeHTTP goes by the last segment of the path alone. All the page's links are relative, so it need not know where it is mounted.
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	protect(w.Header())
	name := lastSegment(r)
	route := c.routes[name]
	session := c.admit(w, r, name == "" || !strings.Contains(name, "."))
	switch {
	case session == nil:
	case c.ctx.Err() != nil:
		fail(w, c.unlessClosed(nil))
	case route != nil:
		if err := permit(session, name, r.URL.Query()); err != nil {
			fail(w, c.unlessClosed(err))
			return
		}
		ctx, cancel := context.WithTimeout(context.WithValue(r.Context(), sessionKey{}, session), requestTimeout)
		defer cancel()
		// A client that stops reading must not keep its answer in memory, or its turn. A writer that has no deadlines does without.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(2 * requestTimeout))
		route(w, r.WithContext(ctx))
	case name != "" && !strings.Contains(name, "."):
		// Relative links need the slash. The location is relative too, since a proxy may have changed the path.
		w.Header().Set("Location", "./"+url.PathEscape(name)+"/")
		w.WriteHeader(http.StatusFound)
	default:
		serveAsset(w, r, name)
	}
}

// lastSegment reads the path as it was sent, because [http.StripPrefix] can take away its last slash.
func lastSegment(r *http.Request) string {
	path := r.URL.Path
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil {
		path = sent.Path
	}
	return path[strings.LastIndex(path, "/")+1:]
}

// answer serves what ask returns as JSON.
func answer[T any](ask func(context.Context, url.Values) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := ask(r.Context(), r.URL.Query())
		if err != nil {
			fail(w, err)
			return
		}
		send(w, http.StatusOK, value)
	}
}

func send[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // it fails only if the client has gone
}

// problem is an error as the page shows it.
type problem struct {
	Class   outcome.Class `json:"class"`
	Message string        `json:"message"`
}

func problemOf(err error) *problem {
	if err == nil {
		return nil
	}
	return &problem{outcome.ClassOf(err), metrics.Redact(err.Error())}
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	switch outcome.ClassOf(err) {
	case outcome.Invalid, outcome.TooLarge:
		status = http.StatusBadRequest
	case outcome.NotFound, outcome.Trimmed, outcome.OutOfRange, outcome.EndOfStream:
		status = http.StatusNotFound
	case outcome.Refused:
		status = http.StatusForbidden
	case outcome.Damaged:
		status = http.StatusInternalServerError
	}
	send(w, status, problemOf(err))
}
