package materialize

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/limit"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A task that waits for a retry is a finding from failedTries on.
const failedTries = 3

// diagnoser is one call of Diagnose.
type diagnoser struct {
	e *Engine
	// patience is how long background work may take to get to something. overdue says
	// that this engine's has been running for that long, and so should have.
	patience time.Duration
	overdue  bool

	mu       sync.Mutex
	findings []diagnosis.Finding
	err      error
}

// Diagnose reads every stream's head and layout, and returns what keeps streams from
// being materialized or retiring their sources, and dead bytes from being reclaimed. Unless the engine
// reclaims in the background, that takes a count like [Engine.Space]. After an error it returns what it has.
func (e *Engine) Diagnose(ctx context.Context) ([]diagnosis.Finding, error) {
	d := &diagnoser{e: e, patience: 4*e.opts.Interval + e.opts.SurveyInterval}
	d.overdue = !e.opts.Manual && time.Since(e.started) > d.patience
	tasks, err := e.tasks(ctx)
	if err != nil {
		return nil, err
	}
	// troubled has each stream's tasks that have failed or are stuck.
	troubled := map[stream.ID][]*catalog.Task{}
	for i := range tasks {
		if t := &tasks[i]; t.Waiting() || e.overrun(t) > 0 {
			for _, part := range t.Parts {
				troubled[part.Stream] = append(troubled[part.Stream], t)
			}
		}
	}
	// These checks take further requests, so only the worst streams get them.
	due := catalog.Suspects{Weight: func(s *catalog.Snapshot) int64 { return -s.Layout.Due }}
	behind := catalog.Suspects{Weight: lagBytes}
	survey := e.progress.beginSurvey()
	d.err = e.cat.VisitAll(ctx, func(s *catalog.Snapshot) {
		e.trackSeen(s)
		l := &s.Layout
		if l.Deleted {
			return
		}
		for _, t := range troubled[s.ID] {
			d.task(s, t)
		}
		if b := e.planFailures.lasting(s.ID, d.patience); b.err != nil {
			d.add(s, diagnosis.Finding{Bottleneck: diagnosis.FailedTask, Class: outcome.ClassOf(b.err), Weight: b.times},
				"its work could not be planned in %d passes, the last with: %v", b.times, b.err)
		}
		d.tombstones(s)
		if c := l.Compaction; c.Enabled && c.Codec != "" && e.codec(c.Codec) == nil && !e.opts.Manual && l.Coverage < s.Head.End {
			d.add(s, diagnosis.Finding{Bottleneck: diagnosis.MissingCodec, Weight: int64(s.Head.End - l.Coverage)},
				"it needs codec %q, and is compacted up to offset %d of %d", c.Codec, l.Coverage, s.Head.End)
		}
		if l.Due != 0 && (e.isDue(l) || l.Checkpoint < l.Materialized) {
			due.Add(s)
		}
		if r := waiting(s); r.Start < r.End && (d.overdue || (e.opts.Manual && lagBytes(s) >= e.opts.GenerationBytes)) {
			behind.Add(s)
		}
	}, func(id stream.ID, err error) {
		if class := outcome.ClassOf(err); class != outcome.RolledBack {
			d.findings = append(d.findings, diagnosis.Finding{Bottleneck: diagnosis.Damage, Stream: "ID " + id.String(), Class: class, Evidence: err.Error()})
		}
	})
	if d.err == nil && !e.rec.Metering() { // trackSeen has then met every stream that there is
		e.progress.endSurvey(survey)
	}
	parallel.Each(concurrency, due.Worst(), func(s *catalog.Snapshot) { d.note(s, d.generations(ctx, s)) })
	parallel.Each(concurrency, behind.Worst(), func(s *catalog.Snapshot) { d.note(s, d.lag(ctx, s)) })
	if d.err == nil {
		d.findings = append(d.findings, e.diagnoseSpace(ctx)...)
	}
	return slices.Concat(d.findings, e.refusals.diagnose(), e.cat.Losses()), d.err
}

func timestamp(t int64) string { return time.Unix(0, t).UTC().Format(time.RFC3339) }

// overrun returns for how long a task of this engine's has gone on past its deadline, once
// that is longer than a step. Only the host's code can ignore a deadline.
func (e *Engine) overrun(t *catalog.Task) time.Duration {
	found, _ := e.running.Load(t.KV.Key)
	running, _ := found.(runningTask)
	if over := time.Since(running.deadline); !running.deadline.IsZero() && over > stepTimeout {
		return over
	}
	return 0
}

// task tells of a task that has failed or is stuck, if the stream still needs its work.
func (d *diagnoser) task(s *catalog.Snapshot, t *catalog.Task) {
	if over := d.e.overrun(t); over > 0 {
		d.add(s, diagnosis.Finding{Bottleneck: diagnosis.FailedTask, Class: outcome.Timeout, Weight: int64(over)},
			"its task is %v past its deadline, in a call of a codec or a provider that does not return, and others wait for it", over.Round(time.Second))
		return
	}
	if !slices.ContainsFunc(t.Parts, func(p catalog.Part) bool { return p.Stream == s.ID && p.End > s.Layout.CompactedTrim }) {
		return
	}
	const evidence = "its task has failed %d×, last as class %s, and is tried again at %s"
	f, retry := diagnosis.Finding{Class: t.Class, Weight: int64(t.Tries)}, timestamp(d.e.retryAt(t))
	if t.Class == outcome.Panicked { // the note of it is in one process only, and does not last until the next try
		f.Bottleneck = diagnosis.HostPanic
		d.add(s, f, evidence+"; the error in the log names the place", t.Tries, t.Class, retry)
	}
	if t.State == outcome.TaskFailed || t.Tries >= failedTries {
		f.Bottleneck = diagnosis.FailedTask
		d.add(s, f, evidence, t.Tries, t.Class, retry)
	}
}

// tombstones tells of a wait that only a process which stays open can end.
func (d *diagnoser) tombstones(s *catalog.Snapshot) {
	l := &s.Layout
	if !l.Compaction.Enabled || l.Coverage <= l.CompactedTrim || !catalog.Ahead(l.HorizonSince, d.e.cat.Now()) {
		return
	}
	if wait := d.e.tombstoneWait(l); wait > 0 {
		d.add(s, diagnosis.Finding{Bottleneck: diagnosis.WrongTime, Weight: int64(wait)},
			"its tombstones were compacted at %s, so their age is counted afresh: a materializer that stays open drops them in %v",
			timestamp(l.HorizonSince), wait.Round(time.Second))
	}
}

func lagBytes(s *catalog.Snapshot) int64 { return s.Head.Total - s.Layout.MaterializedTotal }

// generations tells of quarantines, and of sources that should have retired by now.
func (d *diagnoser) generations(ctx context.Context, s *catalog.Snapshot) error {
	l := &s.Layout
	committed, compacted, err := d.e.judgeStream(ctx, s, d.e.newPass(routine).policy())
	if err != nil {
		return err
	}
	d.quarantines(s, committed.damaged)
	d.quarantines(s, compacted.damaged)
	for _, v := range []*verdict{&committed, &compacted} {
		if v.wrongTime != 0 && slices.Contains(v.blockers, outcome.BlockedByWindow) {
			d.add(s, diagnosis.Finding{Bottleneck: diagnosis.WrongTime, Weight: int64(l.Materialized - l.Checkpoint)},
				"a generation was published at %s, so its fallback window is counted afresh: what it replaces is retired by a materializer that stays open for %v, or by a pass with NoGrace",
				timestamp(v.wrongTime), d.e.opts.FallbackWindow)
		}
	}
	blocked := diagnosis.Finding{Bottleneck: diagnosis.BlockedRetirement, Weight: int64(l.Materialized - l.Checkpoint)}
	if slices.Contains(append(committed.blockers, compacted.blockers...), outcome.BlockedByQuarantine) {
		d.add(s, blocked, "a replacement is quarantined; the checkpoint is at offset %d of %d", l.Checkpoint, l.Materialized)
	} else if late := time.Duration(d.e.cat.Now() - l.Due); d.overdue && late > d.patience && committed.checkpoint > l.Checkpoint {
		d.add(s, blocked, "the commits from offset %d to %d could have been retired %v ago", l.Checkpoint, committed.checkpoint, late.Round(time.Second))
	}
	return nil
}

// quarantines tells of a view's damaged generations. Neighbours in one root are one finding.
func (d *diagnoser) quarantines(s *catalog.Snapshot, damaged []*catalog.Generation) {
	for len(damaged) > 0 {
		g, n := damaged[0], 1
		for n < len(damaged) && damaged[n].Root == g.Root && damaged[n].Start == damaged[n-1].End {
			n++
		}
		r := stream.Range{Start: g.Start, End: damaged[n-1].End}
		f := diagnosis.Finding{Bottleneck: diagnosis.Quarantine, Root: g.Root.String(), Class: outcome.Damaged, Weight: int64(r.End - r.Start)}
		if n == 1 {
			d.add(s, f, "%s generation %d, of offsets %v, is quarantined and has no healthy replacement", g.View, g.Number, r)
		} else {
			d.add(s, f, "%d %s generations, of offsets %v, are quarantined and have no healthy replacement", n, g.View, r)
		}
		damaged = damaged[n:]
	}
}

// lag tells of commits that have waited too long to be built.
func (d *diagnoser) lag(ctx context.Context, s *catalog.Snapshot) error {
	first, err := d.e.cat.SourceAt(ctx, s, waiting(s).Start)
	if err != nil {
		return err
	}
	now := d.e.cat.Now()
	if catalog.Ahead(first.Written, now) {
		d.add(s, diagnosis.Finding{Bottleneck: diagnosis.WrongTime, Weight: lagBytes(s)},
			"offsets %v, %d bytes, wait to be rewritten, and nobody can tell for how long: they were committed at %s", waiting(s), lagBytes(s), timestamp(first.Written))
	} else if age := time.Duration(now - first.Written); age > d.patience {
		d.add(s, diagnosis.Finding{Bottleneck: diagnosis.MaterializeLag, Weight: lagBytes(s)},
			"offsets %v, %d bytes, have waited for up to %v", waiting(s), lagBytes(s), age.Round(time.Second))
	}
	return nil
}

func (d *diagnoser) add(s *catalog.Snapshot, f diagnosis.Finding, evidence string, args ...any) {
	f.Stream, f.Evidence = s.Layout.Name, fmt.Sprintf(evidence, args...)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.findings = append(d.findings, f)
}

// note takes the error of a check on a stream. Damage is a finding, and no failure of the diagnosis.
func (d *diagnoser) note(s *catalog.Snapshot, err error) {
	switch class := outcome.ClassOf(err); class {
	case 0, outcome.Conflict: // the stream has moved on
	case outcome.RolledBack: // the catalog has the finding
	case outcome.Damaged:
		d.add(s, diagnosis.Finding{Bottleneck: diagnosis.Damage, Class: class}, "%v", err)
	default:
		d.mu.Lock()
		defer d.mu.Unlock()
		d.err = cmp.Or(d.err, err)
	}
}

// Limits returns the options in force.
func (e *Engine) Limits() []diagnosis.Limit {
	o := &e.opts
	return []diagnosis.Limit{
		limit.Duration("Materialize.Interval", o.Interval), limit.Duration("Materialize.SurveyInterval", o.SurveyInterval),
		limit.Bytes("Materialize.GenerationBytes", o.GenerationBytes), limit.Duration("Materialize.MergeAfter", o.MergeAfter),
		limit.Duration("Materialize.FallbackWindow", o.FallbackWindow), limit.Bytes("Materialize.StagingBytes", o.StagingBytes),
		limit.Count("Materialize.Workers", o.Workers), limit.Bytes("Materialize.GiveWayBytes", o.GiveWayBytes),
	}
}
