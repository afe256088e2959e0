package consume

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// CursorOptions says how to open a cursor. The zero value works.
type CursorOptions struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Start is where a cursor that does not exist yet begins. The default is [Oldest].
	Start Position
	// Loose has such a cursor not hold back trim, so that it can be overtaken.
	Loose bool
	// IfOvertaken is where to resume if unacknowledged entries have been trimmed. Without it that is class Trimmed.
	IfOvertaken Position
	// Term, if it is below the highest that the cursor has seen, is refused as class Fenced.
	Term uint64
}

// Cursor is one ownership of a named cursor. Once the cursor has been opened again, reset
// or deleted, in whatever process, its acknowledgements are class Fenced and have no effect.
// It is safe for concurrent use.
type Cursor struct {
	s        *headwater.Stream
	name     string
	opts     CursorOptions // Loose is as stored
	bookmark *coord.Bookmark
	rec      *metrics.Recorder
	ends     *ends
	// saving is held for a write, by a lock that a context can give up on.
	saving    *semaphore.Weighted
	lossCheck lossCheck // saving guards it
	doubt     *doubt    // saving guards it
	unobserve func()
	release   func() // ends the bookmark's use

	mu   sync.Mutex
	acks *acks
	// version counts the changes to acks. Those up to saved are durable, and those up to doubted may be.
	version, saved, doubted uint64
	durable                 summary
	end                     stream.Offset
	// consumed says that a consumer reads for it.
	consumed bool
	// confirmed is when the cursor was last known to be ours, and ended why it is no longer.
	confirmed time.Time
	ended     error
}

// Open makes the caller the owner of a cursor, which it creates if need be. Close it when done.
// A cursor that has acknowledged offsets past its stream's end is class RolledBack, until it is reset.
func Open(ctx context.Context, s *headwater.Stream, name string, opts CursorOptions) (*Cursor, error) {
	return open(ctx, s, name, opts, newEnds(s.Store()))
}

func open(ctx context.Context, s *headwater.Stream, name string, opts CursorOptions, ends *ends) (c *Cursor, err error) {
	rec := s.Store().Recorder()
	defer func(start time.Time) {
		rec.Since(metrics.HydrationDuration, start, metrics.Labels{Class: outcome.ClassOf(err)})
	}(rec.Start())
	take := coord.TakeOptions{Term: opts.Term, Loose: opts.Loose}
	bookmark, err := s.Bookmarks().Take(ctx, name, take)
	if outcome.ClassOf(err) == outcome.NotFound {
		err = cmp.Or(opts.Start, Oldest()).use(ctx, s, func(offset stream.Offset) (err error) {
			take.Create = &offset
			bookmark, err = s.Bookmarks().Take(ctx, name, take)
			return err
		})
	}
	if err != nil {
		return nil, outcome.About(err, s.Name())
	}
	var place coord.Place
	var acks *acks
	if bookmark.Created() {
		place, acks = coord.Place{Offset: *take.Create, Loose: take.Loose}, newAcks(*take.Create)
	} else if place, acks, err = load(ctx, s, name); err != nil {
		return nil, err
	}
	rec.Record(metrics.CursorSize, float64(len(place.State)), metrics.Labels{Kind: metrics.Word("hydration")})
	opts.Loose = place.Loose
	acknowledged := acks.end()
	c, err = newCursor(ctx, s, name, opts, bookmark, acks, ends)
	if err != nil {
		return nil, err
	}
	if acknowledged > c.knownEnd() {
		err = c.checkEnd(ctx, acknowledged)
	}
	if err == nil && place.Loose {
		var skipped stream.Range
		skipped, err = c.overtaken(ctx, place.Offset)
		if err == nil {
			err = c.Ack(ctx, skipped)
		}
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// checkEnd returns class RolledBack if the stream ends before an offset that it is known to have reached.
// To go on would skip the entries that are given those offsets next.
func (c *Cursor) checkEnd(ctx context.Context, reached stream.Offset) error {
	status, err := c.s.Status(ctx)
	if err != nil || status.End >= reached {
		return err
	}
	err = refuse(c.s, outcome.RolledBack, "it has lost offsets %v, which cursor %q has seen: restore them, or reset the cursor",
		stream.Range{Start: status.End, End: reached}, c.name)
	c.rec.Note(diagnosis.Finding{Bottleneck: diagnosis.RolledBack, Stream: c.s.Name(), Hold: c.name, Weight: int64(reached - status.End)}, err)
	return err
}

func load(ctx context.Context, s *headwater.Stream, name string) (place coord.Place, a *acks, err error) {
	place, err = s.Bookmarks().Load(ctx, name)
	if err == nil && len(place.State) > 0 && place.State[0] != acksKind {
		err = outcome.New(outcome.Exists, "%q is a bookmark of another kind", name)
	} else if err == nil {
		a, err = decodeAcks(place)
	}
	if outcome.ClassOf(err) == outcome.Damaged {
		err = outcome.Wrap(outcome.Damaged, err, "cursor %q cannot be loaded, but can be reset", name)
	}
	return place, a, outcome.About(err, s.Name())
}

func newCursor(ctx context.Context, s *headwater.Stream, name string, opts CursorOptions, bookmark *coord.Bookmark, a *acks, ends *ends) (*Cursor, error) {
	c := &Cursor{
		s: s, name: name, opts: opts, bookmark: bookmark, rec: s.Store().Recorder(), ends: ends,
		saving: semaphore.NewWeighted(1), acks: a, durable: a.summary(),
	}
	if err := ends.add(ctx, c); err != nil {
		return nil, outcome.About(err, s.Name())
	}
	c.release = bookmark.Use(wiring.Key{})
	c.unobserve = c.rec.Observe(func(g *metrics.Gauges) {
		status := c.Status()
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.ended != nil { // its successor has the figures
			return
		}
		g.Cursor(metrics.Watermark, s.Name(), name, int64(status.Watermark))
		g.Cursor(metrics.CursorLag, s.Name(), name, status.Lag)
		g.Cursor(metrics.Holes, s.Name(), name, status.Holes)
	})
	return c, nil
}

// overtaken returns what to skip, if the stream is trimmed past an offset that is still wanted.
func (c *Cursor) overtaken(ctx context.Context, wanted stream.Offset) (skipped stream.Range, err error) {
	status, err := c.s.Status(ctx)
	if err != nil || status.Trim <= wanted {
		return skipped, err
	}
	if err := c.confirm(ctx, 0); err != nil { // a later owner may have let the trim by
		return skipped, err
	}
	if c.opts.IfOvertaken.kind == 0 {
		return skipped, refuse(c.s, outcome.Trimmed, "cursor %q is at %d, and was overtaken by a trim to %d: reset it, or say where to resume", c.name, wanted, status.Trim)
	}
	resume, err := c.opts.IfOvertaken.find(ctx, c.s)
	return stream.Range{Start: wanted, End: resume}, err
}

// Close ends the ownership, and leaves the cursor as it was last stored. It may be repeated.
func (c *Cursor) Close() {
	c.release()
	c.unobserve()
	c.ends.remove(c)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended == nil {
		c.ended = refuse(c.s, outcome.Closed, "cursor %q is closed", c.name)
	}
}

// Seek moves the cursor in either direction, so that exactly the offsets before a position are
// acknowledged. It closes c and returns its successor, so an acknowledgement that was meant for
// c cannot count afterwards. If the position is refused, c goes on; after another error, open the cursor again.
func (c *Cursor) Seek(ctx context.Context, to Position) (next *Cursor, err error) {
	if err := c.lock(ctx); err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer c.unlock()
	c.mu.Lock()
	err = c.ended
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	var at stream.Offset
	err = to.use(ctx, c.s, func(offset stream.Offset) error {
		at = offset
		return c.bookmark.Save(ctx, coord.Place{Offset: offset, Loose: c.opts.Loose})
	})
	if outcome.Of(err) != outcome.KnownNotCommitted {
		c.Close()
	}
	if err != nil {
		return nil, outcome.About(err, c.s.Name())
	}
	next, err = newCursor(ctx, c.s, c.name, c.opts, c.bookmark, newAcks(at), c.ends)
	if err != nil {
		return nil, outcome.Restate(err, outcome.KnownCommitted)
	}
	return next, nil
}

// Delete removes the cursor, unless it has a new owner, and closes c.
func (c *Cursor) Delete(ctx context.Context) error {
	defer c.Close()
	if err := c.lock(ctx); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer c.unlock()
	c.mu.Lock()
	err := c.ended
	c.mu.Unlock()
	if err != nil {
		return err
	}
	return outcome.About(c.bookmark.Delete(ctx), c.s.Name())
}

// Pending returns the first offset, from one on, that is not acknowledged. It counts acknowledgements that are still being stored.
func (c *Cursor) Pending(from stream.Offset) stream.Offset {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.acks.pending(from)
}

// Parts returns in order the acknowledged parts of an offset that is not acknowledged as a whole.
func (c *Cursor) Parts(offset stream.Offset) []uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.acks.parts[offset]; p != nil && !c.acks.has(offset) {
		return p.done.ToArray()
	}
	return nil
}

// Status returns what is durable. It does no I/O.
func (c *Cursor) Status() Status {
	end := c.knownEnd()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.durable.status(c.name, c.opts.Loose, end)
}

// knownEnd returns the highest end that the stream is known to have reached. It does no I/O.
func (c *Cursor) knownEnd() stream.Offset {
	c.ends.refresh()
	return c.saw(0)
}

// confirm checks that the cursor is still ours, unless that was known within some time.
func (c *Cursor) confirm(ctx context.Context, within time.Duration) error {
	start := time.Now()
	c.mu.Lock()
	err, known := c.ended, start.Sub(c.confirmed) < within
	c.mu.Unlock()
	if err != nil || known {
		return err
	}
	return c.learn(start, c.bookmark.Check(ctx))
}

// learn notes what a call that began at some time showed of the ownership.
func (c *Cursor) learn(start time.Time, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err = outcome.About(err, c.s.Name())
	if class := outcome.ClassOf(err); err == nil {
		c.confirmed = start
	} else if (class == outcome.Fenced || class == outcome.NotFound || class == outcome.RolledBack) && c.ended == nil {
		c.ended = err
	}
	return err
}
