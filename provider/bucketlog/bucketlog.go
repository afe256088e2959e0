package bucketlog

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// DefaultMaxBytes is the default of [Options.MaxBytes].
const DefaultMaxBytes = 1 << 30

// closeTimeout bounds each of the two things that Close writes.
const closeTimeout = 10 * time.Second

// Options configures [Open]. The zero value works.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// MaxBytes limits the catalog, all of which each process keeps in memory. It counts keys, values and 64 bytes a record.
	// A diagnosis warns at four fifths of it. At the limit, appends and whatever else adds a record fail as class NoSpace.
	MaxBytes int64
	// ProbeLate puts off the test of the server's conditional PUT from Open to the first write. It is for a process that may never write.
	ProbeLate bool
}

// Provider is the metadata and the ledgers of a store that is wholly in one bucket. It is safe for concurrent use.
type Provider struct {
	opts   Options
	bucket *bucket
	// writer is this process's ID in the log. newLog is the ID that it gives the log if it creates one.
	writer uint64
	newLog logID
	// identity is that of the log, as it was known at Open.
	identity string

	// replica is replaced only by the rounds, and floor only by a later one. Both change under mu.
	replica atomic.Pointer[replica]
	floor   atomic.Pointer[floor]
	// probed says that the server keeps the condition of a PUT, and claimed that this process has sent a claim.
	// logGone says that the log's ID was missing when it was last asked for.
	probed, claimed, logGone atomic.Bool

	// raising is held to publish a floor. swept is the object up to which the last sweep went, and keptAtSweep how many it kept.
	// unswept says that this process has raised the floor since.
	raising     *semaphore.Weighted
	unswept     atomic.Bool
	swept       atomic.Uint64
	keptAtSweep atomic.Int64

	// These wake the rounds, the trimming and the polling.
	wake, trimDue, listening chan struct{}
	// ctx is that of the provider's goroutines, which wg counts.
	ctx       context.Context
	cancel    context.CancelFunc
	wg        sync.WaitGroup
	closeOnce sync.Once

	// Only the rounds use these. caughtUp is when the last catching up ended, or zero if
	// it did not confirm the floor. ahead is how many objects the next expects.
	caughtUp time.Time
	ahead    int
	contention

	// mu guards the rest. Nobody does I/O while holding it.
	mu      sync.Mutex
	reads   reads
	commits []*commit
	// unsure is the highest number at which an object may exist whatever the replica says.
	unsure uint64
	// framedAt is when a frame was last stored. No commit is written before givingWayUntil.
	framedAt, givingWayUntil time.Time
	// loggedAtFloor is the replica's logged when the floor last rose, and trimErr the result of the last trim.
	loggedAtFloor int64
	trimErr       error
	// followedAt is when the replica last took in another process's object.
	listeners  map[*listener]struct{}
	followedAt time.Time
}

// Open reads the log in a bucket, which the provider also uses for the store's objects. An empty bucket gets its
// log with the first write. Open refuses a server that ignores the condition of a PUT, as class Unsupported, and a log
// that has a hole or a foreign object, as class Damaged. ctx covers only the opening. Close the provider after its store.
func Open(ctx context.Context, objects provider.Objects, opts Options) (*Provider, error) {
	if opts.MaxBytes < 0 {
		return nil, outcome.New(outcome.Invalid, "MaxBytes is negative")
	}
	opts.MaxBytes = cmp.Or(opts.MaxBytes, DefaultMaxBytes)
	b, err := newBucket(objects)
	if err != nil {
		return nil, err
	}
	p := &Provider{
		opts: opts, bucket: b, writer: newID(), newLog: logID(newID()), raising: semaphore.NewWeighted(1),
		wake: make(chan struct{}, 1), trimDue: make(chan struct{}, 1), listening: make(chan struct{}, 1),
		reads: reads{answered: make(chan struct{})}, listeners: map[*listener]struct{}{},
	}
	p.replica.Store(emptyReplica(0))
	p.floor.Store(&floor{})
	var probing errgroup.Group
	if !opts.ProbeLate {
		probing.Go(func() error { return p.probe(ctx) })
	}
	err = p.catchUp(ctx)
	if err == nil {
		err = p.checkForHole(ctx, p.catchUp)
	}
	if err := cmp.Or(advise(err), probing.Wait()); err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	p.identity = fmt.Sprintf("the bucket with log %016x", uint64(cmp.Or(p.replica.Load().log, p.newLog)))
	p.ahead = 0
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.wg.Go(p.run)
	p.wg.Go(p.trimInBackground)
	p.wg.Go(p.poll)
	return p, nil
}

func newBucket(objects provider.Objects) (*bucket, error) {
	if objects == nil {
		return nil, outcome.New(outcome.Invalid, "the bucket is nil")
	}
	set, err := guard.Providers(provider.Set{Objects: objects})
	return &bucket{counted: counted{Objects: set.Objects}}, err
}

// advise adds the next step to damage.
func advise(err error) error {
	if outcome.ClassOf(err) != outcome.Damaged {
		return err
	}
	advised := outcome.Restate(err, outcome.KnownNotCommitted)
	advised.Detail += "; nothing was changed: put that object back, or else restore a backup, or salvage the store"
	return advised
}

// probe refuses a server on which two processes could both create the same object.
func (p *Provider) probe(ctx context.Context) error {
	probe := p.bucket.Info().Probe
	if probe == nil || p.probed.Load() {
		return nil
	}
	if err := probe(ctx); err != nil {
		return err
	}
	p.probed.Store(true)
	return nil
}

// Set returns the store's providers.
func (p *Provider) Set() provider.Set {
	return provider.Set{Meta: meta{p}, Objects: objects{&p.bucket.counted, p}, Ledgers: ledgers{p}}
}

// info is what the Meta and the Ledgers have in common.
func (p *Provider) info() provider.Info {
	return provider.Info{Name: "bucketlog", Shared: p.bucket.Info().Shared, Billed: true, Journal: p.writer, Identity: p.identity}
}

// objects are the store's own. They have the log's identity, because a copy of the one is a copy of the other.
type objects struct {
	provider.Objects
	p *Provider
}

func (o objects) Info() provider.Info {
	info := o.Objects.Info()
	info.Identity, info.Probe = o.p.identity, o.p.probe
	return info
}

// Close ends the provider's work. Calls that are waiting fail as class Closed, and so do later ones. It may be repeated.
//
// If this process has written, Close trims the log if that is due, and says that it will write no more.
// Each has up to 10 s, within ctx. Nothing is lost if they fail, so there is no error.
func (p *Provider) Close(ctx context.Context) {
	p.closeOnce.Do(func() {
		p.mu.Lock()
		due := p.unswept.Load() || (p.holds() && p.trimIsDue(1))
		p.mu.Unlock()
		if due { // otherwise processes that each live for a moment would never trim
			ctx, cancel := context.WithTimeout(ctx, closeTimeout)
			_ = p.trim(ctx, 0, false)
			cancel()
		}
		p.cancel()
		p.wg.Wait()
		if p.claimed.Load() && !p.logGone.Load() {
			ctx, cancel := context.WithTimeout(ctx, closeTimeout)
			defer cancel()
			log := p.replica.Load().log
			if !isLogGone(p.bucket.vouch(ctx, log)) { // in an emptied bucket, the object would pass for a log that has lost its ID
				_ = p.bucket.put(ctx, log.key(leftFolder, p.writer), []byte{'\n'}) // or its fence stays
			}
		}
	})
}
