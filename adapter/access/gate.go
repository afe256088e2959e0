package access

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

// Options turns a server's permissions on, and gives it more ways to log in. The zero value follows the store's policy.
type Options struct {
	// Enforce turns permissions on. A Kafka or Pulsar server also stores that, so that one which lacks this option enforces them too.
	Enforce bool
	// SuperUsers may do everything, whatever the rules say.
	SuperUsers []string
	// StoredUsers requires a login, and lets the policy's users in. With permissions on they are let in anyway.
	StoredUsers bool
	// Authenticate, if set, requires a login, and is given the passwords and tokens that no user of the server has.
	// It returns the user's name, or an error to refuse them. SCRAM sends no password, so it is not asked about such logins.
	Authenticate func(context.Context, Credentials) (user string, _ error)
	// Authorize, if set, turns permissions on, and decides in place of the rules. It is called for every request, so it must not wait.
	// A Pulsar producer or consumer is asked about as it attaches, and again every few seconds. A Kafka long poll ends as soon, and the next is asked about.
	Authorize func(Request) bool
}

// NeedsLogin reports whether the options require one, whatever the policy says.
func (o *Options) NeedsLogin() bool { return o.StoredUsers || o.Authenticate != nil }

// Gate lets clients into one server. It is safe for concurrent use.
type Gate struct {
	store     *headwater.Store
	opts      Options
	passwords map[string]string
	labels    metrics.Labels
	// secret makes up the salts of names that have no verifier.
	secret   []byte
	derived  sync.Map // a Verifier for each of the passwords and mechanisms that has been used
	throttle throttle
	// quietUntil is when the next denial may be logged, in Unix nanoseconds, and unlogged counts those since the last.
	quietUntil, unlogged atomic.Int64

	view atomic.Pointer[view]
	// refreshing puts reads of the policy in order, so that the view never goes back.
	refreshing *semaphore.Weighted
	stop       context.CancelFunc
	following  sync.WaitGroup
	closed     atomic.Bool
}

// view is the policy at one moment. It is never modified.
type view struct {
	// loaded is false while the policy is not known. Only super users may do anything then.
	loaded, stored, enforces bool
	// unreadable says that it is not known because it cannot be decoded.
	unreadable bool
	// on is the policy's. lost says that one which was on has gone, and that none has been on since.
	on, lost bool
	users    map[string]User
	rules    index
	replaced chan struct{}
}

// hasLost reports whether a policy that was on is lost, given whether the store has one now. Nothing deletes the
// record, so one that has gone has been lost. An update then begins with permissions off, which nobody has asked for.
func (v *view) hasLost(stored bool) bool { return v.lost || (!stored && (v.on || v.unreadable)) }

// NewGate starts to follow a store's policy. Call Ready before the first client, and Close at the end.
// passwords has the server's own users, by name, and protocol labels its metrics.
func NewGate(store *headwater.Store, protocol string, passwords map[string]string, opts Options) *Gate {
	opts.SuperUsers = slices.Clone(opts.SuperUsers)
	g := &Gate{
		store: store, opts: opts, passwords: maps.Clone(passwords), labels: metrics.Labels{Protocol: protocol},
		secret: []byte(rand.Text()), refreshing: semaphore.NewWeighted(1),
	}
	g.throttle.init()
	g.view.Store(&view{enforces: true, replaced: make(chan struct{})})
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	g.following.Go(func() { g.follow(ctx) })
	g.following.Go(func() { g.followDamage(ctx) })
	return g
}

// Ready reads the policy, unless the gate has it.
func (g *Gate) Ready(ctx context.Context) error {
	if g.view.Load().loaded {
		return nil
	}
	return g.refresh(ctx)
}

// Close stops following the policy. From then on no session is valid, and none may do anything.
func (g *Gate) Close() {
	g.closed.Store(true)
	g.stop()
	g.following.Wait()
}

// Enforces reports whether permissions are on.
func (g *Gate) Enforces() bool { return g.view.Load().enforces }

// HasStoredUsers reports whether the policy's users are let in.
func (g *Gate) HasStoredUsers() bool { return g.opts.StoredUsers || g.Enforces() }

// Changed returns a channel that is closed when the policy next changes. What lasts beyond a request must then be checked again.
func (g *Gate) Changed() <-chan struct{} { return g.view.Load().replaced }

// Update is [Update], and returns once this gate has the change. If the policy has been lost, it stores again that permissions are on.
func (g *Gate) Update(ctx context.Context, change func(*Policy) error) error {
	err := update(ctx, g.store, func(p *Policy, stored bool) error {
		p.On = p.On || g.view.Load().hasLost(stored) // the watch may be yet to find it gone
		return change(p)
	})
	if err != nil {
		return err
	}
	_ = g.refresh(ctx) // the change is stored, and the watch brings it otherwise
	return nil
}

func (g *Gate) follow(ctx context.Context) {
	for ok := true; ok; ok = wait.Sleep(ctx, time.Second) {
		for records, err := range g.store.Namespace(namespace).Watch(ctx, policyKey) {
			if err != nil || (len(records) == 0 && !g.view.Load().stored) { // most stores have no policy
				continue
			}
			if !g.catchUp(ctx) {
				break
			}
		}
	}
}

// followDamage finds that the record cannot be read, or can be again. A watch tells of neither.
func (g *Gate) followDamage(ctx context.Context) {
	const every = 10 * time.Second
	for wait.Sleep(ctx, every) {
		read, cancel := context.WithTimeout(ctx, readTimeout)
		r, err := g.store.Namespace(namespace).Get(read, policyKey)
		cancel()
		if isUnreadable(r, err) || g.view.Load().unreadable {
			g.catchUp(ctx)
		}
	}
}

// catchUp is refresh that logs a failure, and reports whether there was none.
func (g *Gate) catchUp(ctx context.Context) bool {
	err := g.refresh(ctx)
	if err != nil && ctx.Err() == nil {
		g.store.Recorder().Log().Warn("the access policy could not be read", "error", err)
	}
	return err == nil
}

const readTimeout = 30 * time.Second

// refresh keeps the last policy through an outage, because clients take a denial as final. One that can never be read closes the gate.
func (g *Gate) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if err := g.refreshing.Acquire(ctx, 1); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer g.refreshing.Release(1)
	p, record, err := load(ctx, g.store.Namespace(namespace))
	old := g.view.Load()
	if err != nil && !isUnreadable(record, err) {
		return err
	}
	next := &view{loaded: err == nil, unreadable: err != nil, stored: old.stored || record.Exists(), users: p.Users, rules: indexOf(p.Rules), replaced: make(chan struct{})}
	next.on, next.lost = p.On, !p.On && old.hasLost(record.Exists())
	next.enforces = p.On || g.opts.Enforce || g.opts.Authorize != nil || err != nil || next.lost
	if old.stored && old.enforces && !next.enforces { // a policy that is lost and begun again between two reads looks the same
		g.store.Recorder().Log().Warn("permissions have gone off, so every user may do everything", "protocol", g.labels.Protocol)
	}
	g.view.Store(next)
	close(old.replaced)
	return err
}
