package materialize

import (
	"context"
	"math"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// DamagedRange is offsets that no source can give.
type DamagedRange struct {
	Range stream.Range `json:"range"`
	// Root is the ledger or object that should have them. It is empty if the catalog names none.
	Root string `json:"root,omitempty"`
}

// RepairOptions says what is to become of the entries that cannot be read.
// With neither field, a repair only joins what is sound in several damaged copies.
type RepairOptions struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// From is a backup. It is asked for ranges of the stream by its ID, and need not be trusted:
	// entries are taken only if they match the checksums that the catalog has of the damaged bytes.
	From Source
	// DeclareLost gives up, for good, the offsets in this range that cannot be read and that From does not
	// supply. Entries that can be read are kept. A damaged block is given up only if the range has all of it.
	DeclareLost stream.Range
}

// RepairReport says what a repair did. Each list is in order.
type RepairReport struct {
	// Restored came from the backup, and Lost was declared lost.
	Restored []stream.Range `json:"restored"`
	Lost     []stream.Range `json:"lost"`
	// Damaged is what still cannot be read. Differs is where the backup has entries that do not match the checksums.
	Damaged []DamagedRange `json:"damaged"`
	Differs []stream.Range `json:"differs"`
}

// everyOffset is the range of any stream.
var everyOffset = stream.Range{End: math.MaxInt64}

// maxBuildWaits bounds how often a repair waits for another task to build its stream.
const maxBuildWaits = 60

// Damaged reads a stream's committed view past the caches, and returns the ranges that no source can give. It changes nothing.
func (e *Engine) Damaged(ctx context.Context, id stream.ID) (damaged []DamagedRange, err error) {
	err = e.whileOpen(ctx, func(ctx context.Context) error {
		_, damaged, err = e.findDamage(ctx, id, everyOffset)
		return err
	})
	return damaged, err
}

// Repair replaces a stream's damaged generations and commits. It copies what can still be read of them, takes
// the rest from a backup or declares it lost as opts says, and retires them. Appends and reads go on meanwhile.
//
// It looks at the whole stream, or with DeclareLost alone, at that range. If some of that is left damaged
// the error is class Damaged, and the report says where. A DeclareLost in which all can be read is class Invalid.
// It may be repeated.
func (e *Engine) Repair(ctx context.Context, id stream.ID, opts RepairOptions) (RepairReport, error) {
	r := &repair{p: e.newPass(reclaiming), id: id, opts: opts, within: everyOffset, began: e.cat.Now()}
	r.p.NoGrace = true // a damaged source is no fallback to wait for
	if lost := opts.DeclareLost; lost != (stream.Range{}) {
		if lost.Start < 0 || lost.End <= lost.Start {
			return RepairReport{}, outcome.New(outcome.Invalid, "%v is not a range of offsets", lost)
		}
		if opts.From == nil {
			r.within = lost
		}
	}
	err := e.whileOpen(ctx, func(ctx context.Context) error {
		return r.p.locked(ctx, func() error { return r.run(ctx) })
	})
	return r.report, err
}

// whileOpen runs work that Close ends and waits for.
func (e *Engine) whileOpen(ctx context.Context, work func(context.Context) error) error {
	e.life.RLock()
	defer e.life.RUnlock()
	if e.ctx.Err() != nil {
		return errClosed()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()
	if err := work(ctx); err != nil {
		return outcome.Restate(err, outcome.Of(err))
	}
	return nil
}

// findDamage examines a range, and joins its neighbouring unreadable stretches of one root.
func (e *Engine) findDamage(ctx context.Context, id stream.ID, within stream.Range) (x *examiner, damaged []DamagedRange, err error) {
	x, err = e.examine(ctx, id, within, func(s stretch) {
		if s.state != unreadable {
			return
		}
		found := DamagedRange{Range: s.Range}
		if len(s.sources) > 0 && !s.sources[0].IsUnknown() {
			found.Root = s.sources[0].Root.String()
		}
		if n := len(damaged) - 1; n >= 0 && damaged[n].Range.End == s.Start && damaged[n].Root == found.Root {
			damaged[n].Range.End = s.End
		} else {
			damaged = append(damaged, found)
		}
	})
	return x, damaged, err
}

// repair is one call of Repair. It first has all damage quarantined, and then mends the quarantined generations.
type repair struct {
	p      *pass
	id     stream.ID
	opts   RepairOptions
	within stream.Range
	// began is the time that its losses are declared at.
	began  int64
	report RepairReport
	// left is the unreadable stretches that reach across an edge of within.
	left []stream.Range
}

func (r *repair) run(ctx context.Context) error {
	e := r.p.e
	x, damaged, err := e.findDamage(ctx, r.id, r.within)
	if err != nil {
		return err
	}
	if err := r.checkDeclaration(ctx, x.snap, damaged); err != nil {
		return err
	}
	if err := r.quarantine(ctx, x); err != nil {
		return err
	}
	groups, err := r.groups(ctx)
	if err != nil {
		return err
	}
	for _, g := range groups {
		if err := r.mend(ctx, g); err != nil {
			return err
		}
	}
	if err := r.catchUp(ctx, 0); err != nil {
		return err
	}
	_ = e.lease.Sync(ctx) // so that GC sees at once what has been let go; otherwise it will shortly
	for _, was := range damaged {
		_, left, err := e.findDamage(ctx, r.id, r.widen(was.Range))
		if err != nil {
			return err
		}
		r.report.Damaged = append(r.report.Damaged, left...)
	}
	if left := r.report.Damaged; len(left) > 0 {
		return x.snap.Refuse(outcome.Damaged, "some offsets still cannot be read, the first of them %v", left[0].Range)
	}
	return nil
}

// widen returns a damaged range with the whole of each block that the repair's own range has cut.
func (r *repair) widen(damaged stream.Range) stream.Range {
	for _, block := range r.left {
		if overlap(block, damaged) {
			damaged = stream.Range{Start: min(damaged.Start, block.Start), End: max(damaged.End, block.End)}
		}
	}
	return damaged
}

// checkDeclaration refuses a DeclareLost that has no damage, unless that is because it has been declared already.
func (r *repair) checkDeclaration(ctx context.Context, s *catalog.Snapshot, damaged []DamagedRange) error {
	lost := r.opts.DeclareLost
	if lost == (stream.Range{}) || slices.ContainsFunc(damaged, func(d DamagedRange) bool { return overlap(d.Range, lost) }) {
		return nil
	}
	losses, err := r.p.e.cat.DeclaredLosses(ctx, s, lost)
	if err != nil || len(losses) > 0 {
		return err
	}
	return s.Refuse(outcome.Invalid, "no offset in %v is damaged, so none is declared lost", lost)
}

func overlap(a, b stream.Range) bool { return a.Start < b.End && b.Start < a.End }

// quarantine quarantines the generations that an examiner has found bad, and has the bad commits set aside.
func (r *repair) quarantine(ctx context.Context, x *examiner) error {
	e := r.p.e
	for _, g := range x.badGens {
		set, err := e.cat.SetQuarantine(ctx, r.id, g, true)
		if err != nil {
			return err
		}
		if set {
			e.rec.Add(metrics.Quarantines, 1, metrics.Labels{View: g.View, Kind: metrics.Word("set")})
		}
	}
	return r.catchUp(ctx, x.badCommitsEnd)
}

// catchUp builds the stream's commits up to an offset, whatever its profile, and retires what has been replaced.
func (r *repair) catchUp(ctx context.Context, end stream.Offset) error {
	p := r.p
	p.relocation(r.id).commitsEnd = end
	for tries := 1; ; tries++ {
		if err := p.run(ctx, []stream.ID{r.id}); err != nil {
			return err
		}
		if err := p.failed[r.id]; err != nil {
			return err
		}
		s, err := p.e.cat.Snapshot(ctx, r.id)
		if err != nil || max(s.Layout.Materialized, s.Layout.Trim) >= end {
			return err
		}
		if tries == maxBuildWaits || !wait.Sleep(ctx, wait.Backoff(tries)) {
			return s.Refuse(outcome.Conflict, "another task is still building its commits")
		}
	}
}

// group is neighbouring damaged generations that are mended together.
type group struct {
	stream.Range
	count   int
	payload int64
	// total and latest are the stream's up to its end.
	total, latest int64
}

// groups returns the groups of the damaged generations that the repair is to look at, in order.
func (r *repair) groups(ctx context.Context) (groups []group, err error) {
	e := r.p.e
	s, err := e.cat.Snapshot(ctx, r.id)
	if err != nil {
		return nil, err
	}
	v, _, err := e.judgeStream(ctx, s, r.p.policy())
	if err != nil {
		return nil, err
	}
	// Going backwards, a generation comes before those that lie inside it, which are mended with it.
	for _, g := range slices.Backward(v.damaged) {
		n := len(groups) - 1
		switch {
		case n >= 0 && g.End > groups[n].Start:
			groups[n].Start = min(groups[n].Start, g.Start)
			groups[n].count++
		case !overlap(g.Range, r.within):
		case n >= 0 && g.End == groups[n].Start && !v.overlapped[g.Number] &&
			groups[n].count < catalog.MaxMerge && groups[n].payload+g.Payload <= e.opts.GenerationBytes:
			groups[n].Start = g.Start
			groups[n].count++
			groups[n].payload += g.Payload
		default:
			groups = append(groups, group{Range: g.Range, count: 1, payload: g.Payload, total: g.Total, latest: g.Latest})
		}
	}
	slices.Reverse(groups)
	return groups, nil
}

// appendRange adds a range to a list, as part of the last if it follows that.
func appendRange(list []stream.Range, r stream.Range) []stream.Range {
	if n := len(list) - 1; n >= 0 && list[n].End == r.Start {
		list[n].End = r.End
		return list
	}
	return append(list, r)
}
