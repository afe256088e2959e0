package wal

import (
	"fmt"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/limit"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Refused counts an append that was turned away. Writers count their own: this is for
// a caller that refuses one before it has a writer.
func (e *Engine) Refused(stream string, err error) {
	e.mu.Lock()
	e.pace.tell(outcome.KnownNotCommitted)
	e.unlock()
	class := outcome.ClassOf(err)
	e.rec.Add(metrics.Refusals, 1, metrics.Labels{Class: class})
	e.rec.Add(metrics.Appends, 1, metrics.Labels{Outcome: outcome.KnownNotCommitted, Class: class})
	e.blame(stream, err)
}

// blame remembers for a diagnosis that an append met one of the engine's own boundaries.
func (e *Engine) blame(stream string, err error) {
	f := diagnosis.Finding{Stream: stream}
	switch outcome.ClassOf(err) {
	case outcome.Fenced:
		f.Bottleneck = diagnosis.FencedWriter
	case outcome.Lagging:
		f.Bottleneck = diagnosis.LagGate
	case outcome.BufferFull:
		f.Bottleneck = diagnosis.BufferFull
	default:
		return
	}
	e.rec.Note(f, err)
}

// countCommitted counts appends whose callers are to be told so. The caller holds mu.
func (e *Engine) countCommitted(profile stream.Profile, appends, payload int64) {
	e.pace.current.told.committed += appends
	e.rec.Add(metrics.Appends, appends, metrics.Labels{Profile: profile, Outcome: outcome.KnownCommitted})
	e.rec.Add(metrics.AppendPayload, payload, metrics.Labels{Profile: profile})
}

// wrote records a write to the primary WAL.
func (e *Engine) wrote(kind catalog.RootKind, start time.Time, err error) {
	e.rec.Since(metrics.WALDuration, start, metrics.Labels{Kind: kind, Class: outcome.ClassOf(err)})
	if err != nil {
		e.rec.Log().Warn("a write to the primary WAL failed", "kind", kind.String(), "error", err)
	}
}

// hindrance returns the failure that a lane has yet to get past, or nil. A lost race is none.
func (w *Writer) hindrance() error {
	if w.state == stalled {
		return w.cause
	}
	if (w.state == suspended || w.inDoubt > 0) && outcome.ClassOf(w.lastFailure) != outcome.Conflict {
		return w.lastFailure
	}
	return nil
}

// retained counts the undecided appends that may have committed.
func (w *Writer) retained() (n int64) {
	for _, r := range w.pending[:w.offered] {
		if r.exposed || r.attempt.Range.End <= w.inDoubt {
			n++
		}
	}
	return n
}

func (e *Engine) observe(g *metrics.Gauges) {
	type reading struct {
		name                          string
		buffered, suspended, retained int64
	}
	e.mu.Lock()
	waiting := e.waiting
	// The first element has no name, and is left with what superseded writers still hold.
	lanes := []reading{{buffered: e.buffered}}
	for _, w := range e.writers.All() {
		if w.buffered > 0 || w.recovering() {
			l := reading{name: w.name, buffered: w.buffered, retained: w.retained()}
			if w.hindrance() != nil {
				l.suspended = 1
			}
			lanes[0].buffered -= w.buffered
			lanes = append(lanes, l)
		}
	}
	e.unlock()
	for _, l := range lanes {
		g.Stream(metrics.BufferUsage, l.name, l.buffered)
		g.Stream(metrics.SuspendedLanes, l.name, l.suspended)
		g.Stream(metrics.RetainedAttempts, l.name, l.retained)
	}
	g.Set(metrics.AdmissionWaiting, waiting, metrics.Labels{})
	g.Set(metrics.BufferLimit, e.opts.BufferBytes, metrics.Labels{})

	inflight := func(kind catalog.RootKind, used, limit int) {
		g.Set(metrics.InflightUsage, int64(used), metrics.Labels{Kind: kind})
		g.Set(metrics.InflightLimit, int64(limit), metrics.Labels{Kind: kind})
	}
	inflight(catalog.Object, len(e.objects.slots), cap(e.objects.slots))
	if e.cat.Ledgers != nil {
		idle := e.ledgers.idle
		inflight(catalog.Ledger, cap(idle)-len(idle), cap(idle))
	}
}

// Diagnose returns the suspended lanes and what rollbacks have lost, without I/O. The recorder knows of refused appends.
func (e *Engine) Diagnose() (findings []diagnosis.Finding) {
	var causes []error
	e.mu.Lock()
	for _, w := range e.writers.All() {
		if cause := w.hindrance(); cause != nil {
			causes = append(causes, cause)
			findings = append(findings, diagnosis.Finding{
				Bottleneck: diagnosis.SuspendedLane, Stream: w.name, Class: outcome.ClassOf(cause), Weight: w.buffered,
				Evidence: fmt.Sprintf("%d appends wait at offset %d, and %d of them may have committed", len(w.pending), w.head.End, w.retained()),
			})
		}
	}
	e.unlock()
	for i, cause := range causes {
		findings[i].Evidence += ", after: " + cause.Error()
	}
	return append(findings, e.cat.Losses()...)
}

// Limits returns the options in force.
func (e *Engine) Limits() []diagnosis.Limit {
	o := &e.opts
	return []diagnosis.Limit{
		limit.Bytes("Append.MaxEntryBytes", o.MaxEntryBytes), limit.Bytes("Append.MaxBatchBytes", o.MaxBatchBytes),
		limit.Bytes("Append.BufferBytes", o.BufferBytes), limit.Bytes("Append.MaxLagBytes", o.MaxLagBytes),
		limit.Bytes("Append.LedgerBytes", o.LedgerBytes), limit.Duration("Append.Linger", o.Linger),
		limit.Bytes("Append.ObjectBytes", o.ObjectBytes), limit.Duration("Append.HedgeAfter", e.objects.hedgeAfter()),
		limit.Duration("Append.RequestTimeout", o.RequestTimeout),
	}
}
