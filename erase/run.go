package erase

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

const (
	// maxTries is how often in a row a step may fail, or get nowhere with nothing to wait for.
	maxTries = 4
	// stepTimeout bounds a step that only reads a page of records.
	stepTimeout = 2 * time.Minute
)

// run is one erasure.
type run struct {
	PassOptions
	e *Engine
	// noGrace skips the fallback window. Without it, the window is kept for at most half of the patience.
	noGrace bool

	// deleted is the streams that were deleted before the erasure, and still have records.
	deleted []stream.ID
	// suspects is the roots that must go, and are not yet proved absent.
	suspects []catalog.RootID
	// held is what kept expired entries from being trimmed before the suspects were chosen. It is reported after any failures.
	held []Obstacle

	report Report
	// cause is the error behind the first obstacle, if it has one.
	cause error
}

// erase takes the steps that the package's comment lists.
func (r *run) erase(ctx context.Context) {
	r.try(ctx, "reading the streams", r.surveyStreams)
	collected := r.try(ctx, "applying retention", r.collect)
	if !collected && slices.ContainsFunc(r.report.Obstacles, isRefusal) {
		return // moving entries would only add to what this metadata may not delete
	}
	// A hold may have stopped that pass and moved on since. The diagnosis then misses it, so another pass follows.
	if r.try(ctx, "looking for holds", r.findHolds) && collected {
		r.try(ctx, "applying retention", r.collect)
	}
	r.try(ctx, "rewriting the key indexes", r.e.opts.Store.CleanIndexes)
	r.awaitTasks(ctx)
	if !r.try(ctx, "finding what holds dead bytes", r.findSuspects) {
		return
	}
	r.try(ctx, "ending the open ledgers", r.endLedgers)
	r.removeSuspects(ctx)
	r.awaitTasks(ctx)
	r.try(ctx, "replacing the catalog's snapshot", r.e.opts.Store.ReplaceSnapshots)
	for _, info := range r.providers() {
		if info.Erase != nil {
			r.try(ctx, "erasing from "+info.Name, info.Erase)
		}
	}
	for _, obstacle := range r.held {
		r.obstruct(obstacle)
	}
}

func isRefusal(o Obstacle) bool { return o.Class == outcome.NotOwner || o.Class == outcome.RolledBack }

func (r *run) providers() []provider.Info {
	cat := r.e.cat
	infos := []provider.Info{cat.Objects.Info(), cat.Meta.Info()}
	if cat.Ledgers != nil {
		infos = append(infos, cat.Ledgers.Info())
	}
	return infos
}

// try runs a step until it succeeds, and reports whether it did. Otherwise its failure is an obstacle.
func (r *run) try(ctx context.Context, what string, step func(context.Context) error) bool {
	for tries := 1; ; tries++ {
		err := step(ctx)
		if err == nil {
			return true
		}
		if tries == maxTries || !outcome.ClassOf(err).Transient() || !wait.Sleep(ctx, r.pause(tries)) {
			r.fail(what, err)
			return false
		}
	}
}

// pause returns the wait after some tries in a row have got nowhere.
func (r *run) pause(tries int) time.Duration {
	return min(50*time.Millisecond<<min(tries, 20), max(r.Patience/16, time.Millisecond))
}

func (r *run) obstruct(o Obstacle) {
	if len(r.report.Obstacles) < maxListed {
		o.Detail = metrics.Redact(o.Detail)
		r.report.Obstacles = append(r.report.Obstacles, o)
	}
}

// fail makes an obstacle of an error. It ignores nil.
func (r *run) fail(what string, err error) {
	if err == nil {
		return
	}
	if len(r.report.Obstacles) == 0 {
		r.cause = err
	}
	typed := outcome.Restate(err, outcome.KnownNotCommitted)
	r.obstruct(Obstacle{Class: typed.Class, Stream: typed.Stream, Detail: fmt.Sprintf("%s failed: %v", what, err)})
}

// result returns nil if the erasure is complete.
func (r *run) result(ctx context.Context) error {
	obstacles := r.report.Obstacles
	switch {
	case len(obstacles) == 0:
		return nil
	case ctx.Err() != nil:
		return outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
	}
	detail := obstacles[0].Detail
	if r.cause != nil { // it is printed after the detail
		detail = "a step failed"
	}
	if len(obstacles) > 1 {
		detail = fmt.Sprintf("of %d obstacles, the first is that %s", len(obstacles), detail)
	}
	return outcome.Wrap(obstacles[0].Class, r.cause, "deleted data may be left: %s", detail)
}

// surveyStreams finds the deleted streams, and those that keep what compaction has dropped.
func (r *run) surveyStreams(ctx context.Context) (damage error) {
	r.deleted, r.report.History = nil, []string{}
	for after := stream.ID(0); ; {
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		layouts, err := r.e.cat.Layouts(step, after, catalog.StreamPage)
		cancel()
		for i := range layouts {
			switch l := &layouts[i]; {
			case l.Err != nil:
				damage = l.Err
			case l.Deleted:
				r.deleted = append(r.deleted, l.ID())
			case l.Trim < l.Coverage && len(r.report.History) < maxListed:
				r.report.History = append(r.report.History, l.Name)
			}
		}
		if err != nil || len(layouts) < catalog.StreamPage {
			slices.Sort(r.report.History)
			return cmp.Or(err, damage)
		}
		after = layouts[len(layouts)-1].ID()
	}
}

// collect runs a pass of GC. It keeps the waits that protect against late writes and restored
// metadata, which NoGrace would skip. Deleting a root that is proved dead has no wait.
func (r *run) collect(ctx context.Context) error {
	_, err := r.e.opts.Collector.Collect(ctx, gc.PassOptions{PurgeNow: true})
	return err
}

// turn is what one try to remove the suspects has met.
type turn struct {
	moveErr, collectErr, checkErr error
	// kept is why some of the suspects are still there.
	kept []Obstacle
	// waiting says that time alone may free some of them, and progressed that the turn has done some work.
	waiting, progressed bool
}

// removeSuspects has the suspects vacated and deleted, until they are gone or it gets no further.
func (r *run) removeSuspects(ctx context.Context) {
	var t turn
	graceEnds, deadline := time.Now().Add(r.Patience/2), time.Now().Add(r.Patience)
	// fruitless counts the turns in a row without progress, and stuck those that had nothing to wait for either.
	// One of those proves little, because a lease can end between a turn's work and its look at what is left.
	for fruitless, stuck := 0, 0; ; {
		began := time.Now()
		r.noGrace = r.noGrace || began.After(graceEnds)
		t = r.takeTurn(ctx)
		if len(r.suspects)+len(r.deleted) == 0 && t.collectErr == nil {
			return
		}
		fruitless++
		stuck++
		if t.progressed {
			fruitless, deadline = 0, time.Now().Add(r.Patience)
		}
		if t.progressed || t.waiting {
			stuck = 0
		}
		if stuck >= maxTries || began.After(deadline) || !wait.Sleep(ctx, r.pause(fruitless)) {
			break
		}
	}
	r.fail("moving live entries", t.moveErr)
	r.fail("collecting", t.collectErr)
	r.fail("checking what is left", t.checkErr)
	for _, obstacle := range t.kept {
		r.obstruct(obstacle)
	}
	if len(r.report.Obstacles) == 0 {
		r.obstruct(Obstacle{Class: outcome.Unavailable, Detail: fmt.Sprintf(
			"GC has left %d objects or ledgers, and the records of %d deleted streams", len(r.suspects), len(r.deleted))})
	}
}

func (r *run) takeTurn(ctx context.Context) (t turn) {
	if len(r.suspects) > 0 {
		opts := materialize.PassOptions{NoGrace: r.noGrace}
		for _, root := range r.suspects {
			opts.Vacate = append(opts.Vacate, root.String())
		}
		var moved materialize.Report
		moved, t.moveErr = r.e.opts.Materializer.Materialize(ctx, opts)
		r.report.Moved += moved.Bytes
		t.waiting = slices.ContainsFunc(moved.Blocked, func(b materialize.Blocked) bool {
			return b.Blocker == outcome.BlockedByWindow || b.Blocker == outcome.BlockedByTask
		})
	}
	t.collectErr = r.collect(ctx)

	// Only what is gone counts as progress. A writer that keeps its ledger would give more to move for ever.
	before := len(r.suspects) + len(r.deleted)
	t.checkErr = cmp.Or(r.dropPurged(ctx), r.dropAbsent(ctx), r.explain(ctx, &t))
	t.progressed = len(r.suspects)+len(r.deleted) < before
	r.report.Left = int64(len(r.suspects))
	if r.OnProgress != nil {
		if err := guard.Do("the erasure's OnProgress", func() { r.OnProgress(r.report) }); err != nil {
			r.OnProgress = nil
			r.fail("reporting progress", err)
		}
	}
	return t
}

// dropPurged keeps only the deleted streams that still have records. A stream's layout goes last.
func (r *run) dropPurged(ctx context.Context) error {
	var left []stream.ID
	for some := range slices.Chunk(r.deleted, catalog.StreamPage) {
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		snapshots, err := r.e.cat.Snapshots(step, some)
		cancel()
		if err != nil {
			return err
		}
		for _, s := range snapshots {
			if s.Layout.Exists() {
				left = append(left, s.ID)
			}
		}
	}
	r.deleted = left
	return nil
}

// findHolds finds whatever keeps retention from trimming entries that have expired.
func (r *run) findHolds(ctx context.Context) error {
	findings, err := r.e.opts.Collector.Diagnose(ctx)
	if err != nil {
		return err
	}
	for _, f := range findings {
		switch f.Bottleneck {
		case diagnosis.TrimHeld:
			r.held = append(r.held, Obstacle{Class: outcome.Held, Stream: f.Stream, Hold: f.Hold, Detail: fmt.Sprintf("hold %q keeps expired entries of stream %q: %s", f.Hold, f.Stream, f.Evidence)})
		case diagnosis.WrongTime:
			r.held = append(r.held, Obstacle{Class: outcome.Held, Stream: f.Stream, Detail: fmt.Sprintf("in stream %q, %s", f.Stream, f.Evidence)})
		default: // it keeps no deleted data, or has kept a suspect
		}
	}
	return nil
}
