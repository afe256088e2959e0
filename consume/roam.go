package consume

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A consumer roams if the streams that it has can change: it follows a prefix, or shares its streams with others.
// It then looks at them from time to time, takes those that have become its own, and leaves the rest.

const (
	// A look comes each lookEvery. Where looks are costly they take one part in lookPace of the time, but come at least each lookAtLeast.
	lookEvery, lookAtLeast = time.Second, 10 * time.Second
	lookPace               = 200
	// handoverLooks is how long after a change of members their streams are left to be given up, before they are taken.
	handoverLooks = 3
)

// roamer is what only the goroutine that looks uses.
type roamer struct {
	c *Consumer
	// list returns the streams of all the members.
	list  func(context.Context) ([]*headwater.Stream, error)
	group *group // nil unless the consumer shares
	// period is the time between looks, and looks counts them.
	period time.Duration
	looks  uint64
	// first has the streams of the first look. The others are new, and are read from their start.
	first map[stream.ID]bool
}

// StartPrefix is Start for every stream whose name has a prefix, as they come and go, except the dead-letter stream.
// A new stream is noticed within a second, or up to ten among very many, and is consumed from its first entry.
// The consumer goes on when one is deleted, and when all are sealed.
func StartPrefix(ctx context.Context, name string, store *headwater.Store, prefix string, handler Handler, opts Options) (*Consumer, error) {
	if store == nil {
		return nil, outcome.New(outcome.Invalid, "a consumer needs a store")
	}
	c, err := newConsumer(ctx, name, store, handler, opts)
	if err != nil {
		return nil, err
	}
	return c.startRoaming(ctx, prefix, func(ctx context.Context) (streams []*headwater.Stream, err error) {
		for s, err := range store.Streams(ctx, prefix) {
			if err != nil {
				return nil, err
			}
			if opts.DeadLetter == nil || s.ID() != opts.DeadLetter.ID() {
				streams = append(streams, s)
			}
		}
		return streams, nil
	})
}

// startRoaming begins to deliver what list returns. scope is the same for exactly those consumers whose lists are.
func (c *Consumer) startRoaming(ctx context.Context, scope string, list func(context.Context) ([]*headwater.Stream, error)) (*Consumer, error) {
	c.roams = true
	r := &roamer{c: c, list: list, period: min(lookEvery, c.opts.ShareTTL/5)}
	if c.opts.Share {
		r.group = newGroup(c, scope)
		c.leaveGroup = r.group.leave
	}
	taken, err := r.look(ctx)
	if err != nil {
		c.abort(taken)
		return nil, err
	}
	c.begin(taken, r.run)
	return c, nil
}

func (r *roamer) run() {
	c := r.c
	for wait.Sleep(c.reads, r.period) {
		ctx, cancel := context.WithTimeout(c.reads, callTimeout)
		taken, err := r.look(ctx)
		cancel()
		c.mu.Lock()
		for _, a := range taken {
			c.hold(a)
		}
		if c.lookTrouble == nil {
			c.unlookedSince = time.Now()
		}
		c.lookTrouble = err
		if err != nil && !mayPass(err) {
			c.stop(err)
		}
		c.mu.Unlock()
	}
}

// look has the consumer leave the streams that are not its own, and opens those that are. It returns those beside an error too.
func (r *roamer) look(ctx context.Context) ([]*assignment, error) {
	c, began := r.c, time.Now()
	streams, err := r.list(ctx)
	if err == nil && r.group != nil {
		err = r.group.refresh(ctx)
	}
	if err != nil {
		return nil, err
	}
	if r.first == nil {
		r.first = map[stream.ID]bool{}
		for _, s := range streams {
			r.first[s.ID()] = true
		}
	}
	mayTake := r.group == nil || r.group.isSettled(handoverLooks*r.period)
	c.mu.Lock()
	r.looks++
	wanted := slices.DeleteFunc(slices.Clone(streams), func(s *headwater.Stream) bool {
		a, own := c.byStream[s.ID()], r.group == nil || r.group.owns(s.ID())
		if a != nil && own {
			a.keptAt = r.looks
		}
		return a != nil || !own || !mayTake
	})
	for _, a := range c.heldLocked() {
		if a.keptAt != r.looks { // it is another's, or has been deleted. No read says so of a stream that has ended.
			a.leave()
		}
	}
	c.mu.Unlock()
	r.period = min(max(min(lookEvery, c.opts.ShareTTL/5), lookPace*time.Since(began)), lookAtLeast)
	return r.take(ctx, wanted)
}

func (r *roamer) take(ctx context.Context, streams []*headwater.Stream) (taken []*assignment, first error) {
	c := r.c
	var mu sync.Mutex
	parallel.Each(sideBySide, streams, func(s *headwater.Stream) {
		opts := c.opts.Cursor
		if !r.first[s.ID()] {
			opts.Start = Oldest()
		}
		cursor, err := open(ctx, s, c.name, opts, c.ends)
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			taken = append(taken, c.adopt(cursor))
		} else if outcome.ClassOf(err) != outcome.NotFound {
			first = cmp.Or(first, err)
		}
	})
	slices.SortFunc(taken, func(a, b *assignment) int { return cmp.Compare(a.cursor.s.Name(), b.cursor.s.Name()) })
	return taken, first
}
