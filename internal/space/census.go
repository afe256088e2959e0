package space

import (
	"context"
	"sync"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// stepTimeout bounds one page of a listing, or of streams.
const stepTimeout = 5 * time.Minute

// Root is what a census found of one object or ledger.
type Root struct {
	ID catalog.RootID
	// Size is the space that it takes, and Live the part of that which some stream or blob needs.
	Size, Live int64
	// Cost is the bytes that must be copied to vacate it. That can be more than Live, because
	// a stream's commits are rewritten in order, the earlier ones in other roots first.
	Cost int64
	// Leased says that a process is writing or reading it. Stuck says that it holds a
	// quarantined generation, which cannot be copied.
	Leased, Stuck bool

	listed   bool // Size is the storage's own
	inexact  bool // Live is an estimate, or includes entries that compaction has dropped
	sections int  // the live generations in it
}

// Dead returns the bytes that nothing needs.
func (r *Root) Dead() int64 { return r.Size - r.Live }

// Clean reports whether every byte of the root was found live. It then holds nothing that
// was deleted, trimmed or replaced before the census began.
func (r *Root) Clean() bool { return r.listed && !r.inexact && r.Live == r.Size }

// stranded reports whether the root has dead bytes that will stay unless it is vacated.
func (r *Root) stranded() bool { return r.Live > 0 && r.Dead() > 0 && !r.Leased }

// Census is the live and dead bytes of a store.
type Census struct {
	Roots map[catalog.RootID]*Root
	// Tiers has, by stream, the small generations that are due to be merged.
	Tiers map[stream.ID][]Generation
	// Crowded has the LedgerOnly streams whose commits take much space beside their entries.
	Crowded []Crowd
	// Fingerprint is that of the streams as they were counted.
	Fingerprint Fingerprint

	// waiting is, for each kind of root, the payload of the commits that were not traced to their roots.
	waiting [catalog.Ledger + 1]int64
	// unit is the size by which the slack of the budgets goes.
	unit int64
	// shares has the live bytes in each root of the streams that Options.Itemize has chosen.
	shares map[portion]int64
}

type portion struct {
	stream stream.ID
	root   catalog.RootID
}

// Fingerprint changes whenever a stream does.
type Fingerprint uint64

// Add takes in one stream.
func (f *Fingerprint) Add(s *catalog.Snapshot) {
	*f += Fingerprint(uint64(s.ID) * (2*(s.Head.Counter+s.Layout.Counter) + 1))
}

// Options says what a census counts.
type Options struct {
	// GenerationBytes is the payload of a full generation. It can be 0 for a census that chooses nothing.
	GenerationBytes int64
	// AllCommits traces every live commit to its root. Otherwise only those of LedgerOnly
	// streams are traced, since the others are about to be rewritten in any case.
	AllCommits bool
	// Itemize chooses the streams that [Census.Streams] tells of. Nil chooses none.
	Itemize func(stream.ID) bool
}

// Counter takes censuses of one store. It is safe for concurrent use.
type Counter struct {
	cat     *catalog.Catalog
	trimmed trimmedSources
}

// NewCounter returns a counter that has taken no census yet.
func NewCounter(cat *catalog.Catalog) *Counter { return &Counter{cat: cat} }

// count is a census that is being taken.
type count struct {
	*Counter
	opts Options

	mu      sync.Mutex // guards the rest while a page of streams, or of objects, is counted
	census  Census
	skipped map[stream.ID]skipped
}

// Take takes a census.
//
// The order matters. An object that the listing finds was written before the leases are read.
// So either a lease lists it, or all its sections are published by the time that the streams are read.
func (c *Counter) Take(ctx context.Context, opts Options) (*Census, error) {
	n := &count{Counter: c, opts: opts, skipped: map[stream.ID]skipped{}, census: Census{
		Roots: map[catalog.RootID]*Root{}, Tiers: map[stream.ID][]Generation{}, shares: map[portion]int64{},
		unit: min(opts.GenerationBytes, maxUnit),
	}}
	for _, step := range []func(context.Context) error{n.sizes, n.leases, n.streams, n.hostBlobs, n.skippedObjects} {
		if err := step(ctx); err != nil {
			return nil, outcome.Restate(err, outcome.KnownNotCommitted)
		}
	}
	for _, root := range n.census.Roots {
		root.settle()
	}
	return &n.census, nil
}

// settle completes a root's figures, once all that is live in it has been added.
func (r *Root) settle() {
	if r.sections > 0 {
		r.Live += format.ContainerOverhead(r.sections)
	}
	switch {
	case !r.listed: // it is newer than the listing
		r.Size = r.Live
	case r.Live > r.Size: // an estimate, or an object that has been cut short
		r.Live, r.inexact = r.Size, true
	}
}

func (n *count) root(id catalog.RootID) *Root {
	root := n.census.Roots[id]
	if root == nil {
		root = &Root{ID: id}
		n.census.Roots[id] = root
	}
	return root
}

// addLive notes bytes of a root that a stream needs, or with stream 0, a host's record.
func (n *count) addLive(root catalog.RootID, id stream.ID, bytes int64) *Root {
	if id != 0 && n.opts.Itemize != nil && n.opts.Itemize(id) {
		n.census.shares[portion{id, root}] += bytes
	}
	r := n.root(root)
	r.Live += bytes
	return r
}

func (n *count) sizes(ctx context.Context) error {
	for _, kind := range n.cat.RootKinds() {
		for listing := (catalog.Listing{Kind: kind}); !listing.Done; {
			step, cancel := context.WithTimeout(ctx, stepTimeout)
			page, _, err := n.cat.NextPage(step, &listing)
			cancel()
			if err != nil {
				return err
			}
			for _, found := range page {
				root := n.root(found.Root)
				root.Size, root.listed = found.Size, true
			}
		}
	}
	return nil
}

func (n *count) leases(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	leases, err := n.cat.Leases(ctx)
	for i := range leases {
		for _, id := range leases[i].Roots {
			if root := n.census.Roots[id]; root != nil && leases[i].Expires > n.cat.Now() {
				root.Leased = true
			}
		}
	}
	return err
}

func (n *count) hostBlobs(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	for record, err := range n.cat.AllHostRecords(ctx) {
		switch {
		case record.Err != nil: // verification reports it
		case err != nil:
			return err
		case record.Blob.Root != 0:
			n.addLive(record.Blob.Root, 0, record.Blob.Size)
		}
	}
	return nil
}

// Of sums up the roots of one kind.
func (c *Census) Of(kind catalog.RootKind) (usage stream.Usage) {
	for _, root := range c.Roots {
		if root.ID.Kind() == kind {
			usage.Count++
			usage.Live += root.Live
			usage.Dead += root.Dead()
		}
	}
	// The commits that were not traced lie in bytes that have been counted as dead.
	usage.Live += c.waiting[kind]
	usage.Dead = max(usage.Dead-c.waiting[kind], 0)
	return usage
}

// Space sums up the roots of both kinds.
func (c *Census) Space() stream.Space {
	return stream.Space{Objects: c.Of(catalog.Object), Ledgers: c.Of(catalog.Ledger)}
}

// Streams is Space for the roots that each itemized stream needs. Only that stream's bytes
// count as live, and all the dead bytes of those roots count.
func (c *Census) Streams() map[stream.ID]stream.Space {
	spaces := map[stream.ID]stream.Space{}
	for of, live := range c.shares {
		root, space := c.Roots[of.root], spaces[of.stream]
		usage := &space.Objects
		if of.root.Kind() == catalog.Ledger {
			usage = &space.Ledgers
		}
		usage.Count++
		usage.Live += min(live, root.Live)
		usage.Dead += root.Dead()
		spaces[of.stream] = space
	}
	return spaces
}

// Stranded returns the dead bytes that share a root with live ones, and that GC alone will never free.
// The commits that were not traced may all lie among those, so the figure is without them.
func (c *Census) Stranded() (bytes int64) {
	var byKind [catalog.Ledger + 1]int64
	for id, root := range c.Roots {
		if root.stranded() {
			byKind[id.Kind()] += root.Dead()
		}
	}
	for kind, stranded := range byKind {
		bytes += max(stranded-c.waiting[kind], 0)
	}
	return bytes
}

// AnyLeased reports whether some root was in use, and so may be stranded later without a change to any stream.
func (c *Census) AnyLeased() bool {
	for _, root := range c.Roots {
		if root.Leased {
			return true
		}
	}
	return false
}
