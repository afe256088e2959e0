package sim

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/wal"
	"github.com/headwater-log/headwater/wrap"
)

type role uint8

const (
	worker  role = iota // takes every role, and has faults
	auditor             // only reads
	janitor             // cleans up at the end
	teller              // makes joint commits, and has faults
)

// node is one process: a store, with its own faults and its own clock.
type node struct {
	*headwater.Store
	r         *run
	name      string
	role      role
	faulty    *faults.Faulty
	skew      atomic.Int64
	down      chan struct{} // closed by a crash
	cut, once sync.Once
	// beneath has the faults of log, if the run is on a bucket alone.
	beneath *faults.Faulty
	log     *bucketlog.Provider
	// watch, if the node has one, keeps its streams' latest commits in memory, so that reads of every kind are served from there.
	watch *read.Watch

	mu          sync.Mutex
	d           dice
	pausedUntil time.Time
	putsHeld    chan struct{} // unless it is nil, PUTs wait until it is closed
	outage      outage
	handles     map[string]*headwater.Stream
	writers     []*writer
}

// outage has every call of one provider go wrong for a time.
type outage struct {
	prefix string // of its methods' names
	kind   faults.Kind
	until  time.Time
}

// start opens a store, however many tries that takes.
func (r *run) start(role role) *node {
	n := &node{r: r, role: role, beneath: faults.Wrap(provider.Set{Objects: r.Bucket}), down: make(chan struct{}), handles: map[string]*headwater.Stream{}}
	n.faulty = faults.Wrap(n.providers())
	r.mu.Lock()
	n.name, n.d = fmt.Sprint("n", len(r.started)), r.dice(1000+uint64(len(r.started)))
	r.started = append(r.started, n)
	r.mu.Unlock()
	opts := n.options()
	if role == worker || role == teller {
		n.faulty.Inject(n.fault)
		n.beneath.Inject(n.meet)
	}
	ctx := catalog.WithClock(r.ctx, func() int64 { return time.Now().UnixNano() + n.skew.Load() })
	var err error
	for range 500 {
		n.Store, err = headwater.New(ctx, n.faulty.Set, opts)
		if err == nil {
			if role == worker && r.Seed%3 == 0 {
				n.watch = n.Watch()
			}
			return n
		} else if isClosed(n.down) {
			return r.start(role)
		}
	}
	r.fail("%s cannot open the store: %w", n.name, err)
	return n
}

// options makes everything small and soon, so that a minute has many of each thing.
func (n *node) options() headwater.Options {
	r, d, second := n.r, n.d, n.r.scale(time.Second)
	manual := n.role == auditor || n.role == teller
	opts := headwater.Options{
		Metrics: metrics.Options{Name: n.name, Window: 2 * second},
		Append:  wal.Options{LedgerBytes: pick[int64](d, 1500, 20_000), Linger: second / 20, RequestTimeout: 5 * time.Second, FailFast: d.chance(4)},
		Read:    read.Options{CacheBytes: pick[int64](d, 1, 1<<20), PollInterval: second / 2},
		Materialize: materialize.Options{
			Interval: pick(d, second, 8*second), SurveyInterval: 10 * second, MergeAfter: 5 * second, FallbackWindow: pick(d, 1, 2*second, 15*second),
			GenerationBytes: pick[int64](d, 4000, 1<<20), Manual: manual,
		},
		GC: gc.Options{
			Interval: second, Grace: pick(d, second, 20*second), HazardGrace: 60 * second, Manual: manual,
			InventoryInterval: 20 * second, DeleteOrphans: true, OrphanGrace: pick(d, 1, 10*second),
		},
	}
	opts.Wrappers = []wrap.Wrapper{{Materialize: n.boundPass}}
	if n.role == janitor {
		opts.GC.SettleWindow = second // so that receipts go too
	}
	if r.keyed { // the smaller ones forget keys, and leave gaps in the index
		opts.IndexBytes = pick[int64](d, 1, 4000, 1<<20)
	}
	if r.tight {
		opts.Append.BufferBytes, opts.Append.MaxLagBytes = 1500, 1500
	}
	if n.role == worker {
		opts.MeterProvider = r.meters
	} else {
		opts.Read.CacheBytes = 1
	}
	return opts
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// fault decides a store's call of its providers.
func (n *node) fault(c faults.Call) faults.Fault {
	n.mu.Lock()
	putsHeld := n.putsHeld
	n.mu.Unlock()
	if c.Op == provider.ObjectPut && putsHeld != nil {
		select {
		case <-putsHeld:
		case <-n.down:
		}
	}
	if n.log != nil && !isClosed(n.down) {
		return faults.Fault{}
	}
	return n.meet(c)
}

// meet holds a call while the node is paused, refuses it once the node has crashed, and otherwise draws.
func (n *node) meet(c faults.Call) faults.Fault {
	n.mu.Lock()
	wait := time.Until(n.pausedUntil)
	n.mu.Unlock()
	if wait > 0 {
		select {
		case <-time.After(wait):
		case <-n.down:
		case <-n.r.calm:
		}
	}
	switch {
	case isClosed(n.down):
		return faults.Fault{Kind: faults.Fail, Class: outcome.Stopped}
	case n.r.lockstep.Load():
		return faults.Fault{Delay: n.r.scale(time.Millisecond)}
	case isClosed(n.r.calm):
		return faults.Fault{}
	}
	return n.r.draw(n, c)
}

func (n *node) randomFault(c faults.Call) (f faults.Fault) {
	r, d := n.r, n.d
	n.mu.Lock()
	defer n.mu.Unlock()
	// Delays order the calls of different goroutines by the seed, and open the windows in which races happen.
	f.Delay = d.upTo(4 * time.Millisecond)
	if d.chance(40) {
		f.Delay = d.upTo(time.Second)
	}
	f.Delay = r.scale(f.Delay)
	inOutage := time.Now().Before(n.outage.until) && strings.HasPrefix(c.Op.String(), n.outage.prefix)
	if inOutage {
		f.Kind = n.outage.kind
	} else if len(r.kinds) > 0 && d.chance(r.odds) {
		f.Kind = pick(d, r.kinds...)
		if spared := d.Uint64(); len(c.Txns) > 1 && d.chance(2) { // part of a batch
			f.Only = func(provider.Txn) bool { spared >>= 1; return spared&1 == 0 }
		}
	}
	f.Class = pick(d, outcome.Unavailable, outcome.Timeout)
	if stores(c) && d.chance(5) {
		f.Class = outcome.NoSpace
	}
	if !r.allows(c, f.Kind) || !logSurvives(c, f.Kind, inOutage) {
		f.Kind = 0
	}
	if f.Kind == faults.Vanish && (c.Op == provider.ObjectStat || c.Op == provider.LedgerStat) {
		r.denied.Store(denial{c.Key, c.Ledger}, true)
	}
	return f
}

func stores(c faults.Call) bool {
	return slices.Contains([]provider.Op{provider.MetaCommit, provider.ObjectPut, provider.LedgerCreate, provider.LedgerAppend}, c.Op)
}

// allows reports whether the plan lets a call have a fault. Beyond errors and delays, it
// allows only what a store is meant to survive: no metadata hides a record that it is
// asked for by key, and no scan comes back short but those that deletion rests on.
func (p *plan) allows(c faults.Call, kind faults.Kind) bool {
	reads := c.Op == provider.ObjectRead || c.Op == provider.LedgerRead || c.Op == provider.LedgerMarker
	switch kind {
	case faults.Vanish:
		switch c.Op {
		case provider.ObjectList, provider.LedgerList, provider.ObjectDelete, provider.LedgerDelete, provider.ObjectStat, provider.LedgerStat:
			return true
		case provider.MetaScan: // refs and holds
			return strings.HasPrefix(c.Key, "f") || strings.HasPrefix(c.Key, "k")
		default:
			return p.lies && reads
		}
	case faults.Corrupt:
		switch c.Op {
		case provider.ObjectPut:
			return (p.rot || p.badOutputs) && strings.Contains(c.Key, "/") // not the store's marker
		case provider.LedgerAppend:
			return p.rot
		default:
			return p.lies && (reads || c.Op == provider.MetaGet || c.Op == provider.MetaScan)
		}
	default:
		return true
	}
}

func (n *node) pause(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pausedUntil = time.Now().Add(n.r.scale(d))
}

// holdPuts makes the node's PUTs wait until release is called.
func (n *node) holdPuts() (release func()) {
	held := make(chan struct{})
	n.mu.Lock()
	defer n.mu.Unlock()
	n.putsHeld = held
	return func() { close(held) }
}

// cutOff stops the node's calls from reaching its providers. Those that it has sent still land.
func (n *node) cutOff() { n.cut.Do(func() { close(n.down) }) }

func (n *node) crash() {
	n.cutOff()
	n.once.Do(func() {
		gone, cancel := context.WithCancel(n.r.ctx)
		cancel()
		if n.Store != nil {
			_ = n.Close(gone)
		}
		n.closeLog(gone)
	})
}

func (n *node) stop() {
	n.once.Do(func() {
		if n.Store != nil {
			_ = n.Close(n.r.ctx) // appends that it left undecided have been told so
		}
		n.closeLog(n.r.ctx)
	})
}

// land makes some of the writes that are still on their way, from any node, in any order.
func (r *run) land(d dice, odds int) {
	r.mu.Lock()
	for _, n := range r.started {
		r.late = slices.Concat(r.late, n.faulty.Late(), n.beneath.Late())
	}
	late := r.late
	d.Shuffle(len(late), func(i, j int) { late[i], late[j] = late[j], late[i] })
	now := (len(late) + odds - 1) / odds
	r.late = slices.Clone(late[now:])
	r.mu.Unlock()
	for _, write := range late[:now] {
		_ = write(r.ctx) // most no longer apply
	}
}
