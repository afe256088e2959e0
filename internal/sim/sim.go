// Package sim runs several stores on shared providers under faults, and checks what
// they told their callers.
//
//	plan (from the seed) → workload and faults → calm → settle → converge → drain → check
//
// It uses only the public API, and its checker shares no logic with the engines.
// The seed fixes the plan and every draw. It does not fix the order of goroutines that
// are ready at once, so a failure may take a few runs of its seed to recur. The command in replay nearly always fixes that too.
package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// Config says what to run on.
type Config struct {
	Seed uint64
	// Set is empty at first.
	Set provider.Set
	// Bucket, in place of Set, is all that the stores have. Each keeps a log in it, and its faults are beneath that.
	Bucket provider.Objects
	// RealTime is for a run outside a synctest bubble. It shortens every wait, and
	// at the end calls for the passes that the background would get to minutes later.
	RealTime bool
	// Counts, unless it is nil, is raised for each read by key, reverse scan and condition that gets its answer.
	Counts map[string]int
	// History, unless it is nil, is given every call and its answer at the end.
	History io.Writer
}

// Run plays one seed. Its error lists the broken promises, then the plan and the history.
func Run(ctx context.Context, config Config) error {
	if config.Bucket != nil { // the checker reads through a log of its own
		log, err := bucketlog.Open(ctx, config.Bucket, bucketlog.Options{})
		if err != nil {
			return err
		}
		defer log.Close(ctx)
		config.Set = log.Set()
	}
	r := newRun(ctx, config)
	r.plan = newPlan(r.dice(0), config.Set.Ledgers != nil)
	r.draw = (*node).randomFault
	return r.play(3, r.workload)
}

// plan is what a seed chooses before it begins. Each leaves some faults out, because
// a run with all of them at once rarely gets far enough to meet the subtle cases.
type plan struct {
	streams []streamPlan
	// One call in odds has one of kinds.
	odds  int
	kinds []faults.Kind

	pauses, crashes, outages, skews bool
	// lies has reads come back corrupt or not found. badOutputs corrupts objects as they are
	// written, where all of them are generations; rot corrupts any write, and so loses data.
	lies, badOutputs, rot bool
	// tight makes the buffer and the lag gate small.
	tight    bool
	profiles []stream.Profile
	// consumers adds a stream that they work through.
	consumers bool
	// erasures has nodes vacate roots at random, and erase.
	erasures bool
	// joints adds streams that take joint commits, a host's and a consumer's.
	joints bool
	// keyed has reads go backwards too, and gives most streams a key index.
	keyed bool
}

type streamPlan struct {
	name   string
	config stream.Config
	// terms says that its writers carry terms, which shuts the shared writer out.
	terms bool
	// indexAfter, unless it is 0, is when a stream that is created with no key index is given one.
	indexAfter time.Duration
}

func (p *streamPlan) hasIndex() bool { return p.config.IndexKeys || p.indexAfter > 0 }

func (p *plan) planOf(o *op) *streamPlan {
	return &p.streams[slices.IndexFunc(p.streams, func(s streamPlan) bool { return s.name == o.name })]
}

func newPlan(d dice, ledgers bool) plan {
	p := plan{
		odds: pick(d, 12, 40, 150), pauses: d.chance(2), crashes: d.chance(2), outages: d.chance(2), skews: d.chance(2),
		lies: d.chance(4), badOutputs: ledgers && d.chance(8), rot: d.chance(12), tight: d.chance(6),
	}
	for _, kind := range []faults.Kind{faults.Fail, faults.LoseRequest, faults.LoseReply, faults.LandLate, faults.Vanish, faults.Corrupt, faults.Panic, faults.PanicAfter} {
		if !d.chance(4) {
			p.kinds = append(p.kinds, kind)
		}
	}
	if ledgers {
		p.profiles = []stream.Profile{stream.LedgerAsyncObject, stream.LedgerSyncObject, stream.LedgerOnly}
	}
	if !p.badOutputs {
		p.profiles = append(p.profiles, stream.ObjectAsync, stream.ObjectSync)
	}
	for i := range 1 + d.IntN(3) {
		s := streamPlan{name: fmt.Sprint("s", i), terms: d.chance(3), config: stream.Config{Profile: pick(d, p.profiles...)}}
		if d.chance(2) {
			s.config.Compaction = stream.Compaction{Enabled: true, TombstoneAge: pick(d, 3*time.Second, 15*time.Second)}
		}
		if d.chance(4) {
			s.config.Retention.Bytes = 1 + d.Int64N(2000)
		} else if d.chance(6) {
			s.config.Retention.Age = 10 * time.Second
		}
		p.streams = append(p.streams, s)
	}
	p.consumers = d.chance(2)
	p.erasures = d.chance(2)
	p.joints = d.chance(3) && !p.rot
	p.keyed = d.chance(2)
	for i := range p.streams {
		switch roll := d.IntN(8); {
		case !p.keyed || roll == 0:
		case roll < 3:
			p.streams[i].indexAfter = d.upTo(length / 2)
		default:
			p.streams[i].config.IndexKeys = true
		}
	}
	return p
}

// dice is one goroutine's share of the seed.
type dice struct{ *rand.Rand }

func (d dice) chance(odds int) bool { return d.IntN(odds) == 0 }

func (d dice) upTo(limit time.Duration) time.Duration {
	return 1 + time.Duration(d.Int64N(int64(limit)))
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// run is one simulation.
type run struct {
	Config
	plan
	history
	ctx context.Context
	// draw chooses the fault of a call, until calm is closed.
	draw   func(*node, faults.Call) faults.Fault
	calm   chan struct{}
	reader *sdk.ManualReader
	meters *sdk.MeterProvider
	// lockstep has every call take the same time, so that passes which begin together overlap.
	lockstep atomic.Bool

	// nodes are the stores that are up. The auditor is one more, with no faults and no cache.
	nodes   []atomic.Pointer[node]
	auditor *node
	work    *work // nil unless the plan has consumers
	bank    *bank // nil unless it has joints
	// sights has those of the streams, by name, if the plan is keyed. It is filled before the workload begins.
	sights map[string]*sight
	// counts has the values from which the host's counter was swapped, and counted is one that it has reached.
	counts  sync.Map
	counted atomic.Int64
	// denied is a set of denials.
	denied sync.Map

	mu       sync.Mutex
	started  []*node
	late     []func(context.Context) error
	problems []error
}

func newRun(ctx context.Context, config Config) *run {
	r := &run{Config: config, ctx: ctx, calm: make(chan struct{}), reader: sdk.NewManualReader()}
	r.meters, r.began = sdk.NewMeterProvider(sdk.WithReader(r.reader)), time.Now()
	return r
}

func (r *run) dice(share uint64) dice { return dice{rand.New(rand.NewPCG(r.Seed, share))} }

// scale shortens a wait if time is real.
func (r *run) scale(d time.Duration) time.Duration {
	if r.RealTime {
		return d / 25
	}
	return d
}

func (r *run) sleep(d time.Duration) { time.Sleep(r.scale(d)) }

// fail records a broken promise.
func (r *run) fail(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.problems) < 10 {
		r.problems = append(r.problems, fmt.Errorf(format, args...))
	}
}

func (r *run) failed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.problems) > 0
}

func (r *run) play(nodes int, work func()) error {
	r.nodes = make([]atomic.Pointer[node], nodes)
	for i := range r.nodes {
		r.nodes[i].Store(r.start(worker))
	}
	r.auditor = r.start(auditor)
	if !r.failed() {
		work()
		r.finish()
	}
	r.work.close()
	r.bank.close()
	for _, n := range r.started {
		n.stop()
	}
	r.check()
	r.checkMetrics()
	r.countSearches()
	if r.History != nil {
		_, _ = fmt.Fprint(r.History, &r.history) // it is for a test, which sees what is missing
	}
	if len(r.problems) == 0 {
		return nil
	}
	return fmt.Errorf("seed %d:\n%w\nplan: %+v\nhistory:\n%s", r.Seed, errors.Join(r.problems...), r.plan, &r.history)
}
