package read

import (
	"context"
	"errors"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/limit"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

// Activity returns the figures of the reads of about the last 10 s, without I/O. A scan makes one read for each batch.
func (e *Engine) Activity() diagnosis.Flow { return e.reads.Flow() }

// Idle returns how long ago a read last returned entries, or else the engine started. A follower that keeps up does not count.
func (e *Engine) Idle() time.Duration { return e.reads.Idle() }

// isFailure reports whether a read's error is other than an answer or its caller's own doing.
func isFailure(err error) bool {
	class := outcome.ClassOf(err)
	return err != nil && class != outcome.EndOfStream && class != outcome.Canceled
}

// report measures a finished read. If the read has found a rollback, it also tells the stream's watches.
func (r *reading) report(start time.Time, err error) {
	rec := r.e.rec
	class := outcome.ClassOf(err)
	view := metrics.Labels{View: r.req.View}
	rec.Add(metrics.Reads, 1, metrics.Labels{View: r.req.View, Class: class})
	rec.Add(metrics.ReadPayload, r.bytes, view)
	rec.Since(metrics.ReadDuration, start, view)
	rec.Record(metrics.ResolveDuration, r.resolving.Seconds(), view)
	switch class {
	case outcome.Trimmed:
		r.e.countEvent(outcome.ReadTrimmed)
	case outcome.EndOfStream:
		r.e.countEvent(outcome.ReadEndOfStream)
	case outcome.Damaged:
		f := diagnosis.Finding{Bottleneck: diagnosis.Damage, Stream: r.name()}
		if damaged, ok := errors.AsType[*outcome.Error](err); ok && damaged.Damage != nil {
			f.Root = damaged.Damage.Root
		}
		rec.Note(f, err)
	case outcome.RolledBack:
		r.e.feeds.fail(r.id, err)
	default:
	}
}

func (e *Engine) countEvent(event outcome.ReadEvent) {
	e.rec.Add(metrics.ReadEvents, 1, metrics.Labels{Kind: event})
}

// providerFailed counts an error, unless it is an answer or the caller's own doing.
func (e *Engine) providerFailed(ctx context.Context, err error) {
	class := outcome.ClassOf(err)
	if (class == outcome.Unavailable || class == outcome.Timeout || class == outcome.Stopped || class == outcome.Denied) && ctx.Err() == nil {
		e.countEvent(outcome.ReadProviderFailure)
	}
}

func (e *Engine) pinFailed(err error) {
	e.rec.Add(metrics.PinFailures, 1, metrics.Labels{Class: outcome.ClassOf(err)})
}

func (e *Engine) observe(g *metrics.Gauges) {
	g.Set(metrics.CacheUsage, e.cache.usage()+e.commits.usage(), metrics.Labels{})
	g.Set(metrics.CacheLimit, e.opts.CacheBytes, metrics.Labels{})
	for kind, b := range map[metrics.Word]*budget{"scan": &e.scans, "fetch": &e.fetches} {
		g.Set(metrics.ReadMemoryUsage, b.used.Load(), metrics.Labels{Kind: kind})
		g.Set(metrics.ReadMemoryLimit, b.limit, metrics.Labels{Kind: kind})
	}
}

// Limits returns the options in force.
func (e *Engine) Limits() []diagnosis.Limit {
	o := &e.opts
	return []diagnosis.Limit{
		limit.Bytes("Read.CacheBytes", o.CacheBytes), limit.Bytes("Read.TailBytes", o.TailBytes),
		limit.Bytes("Read.ScanBytes", o.ScanBytes), limit.Bytes("Read.FetchBytes", o.FetchBytes),
		limit.Duration("Read.PollInterval", o.PollInterval), limit.Count("Read.MaxScans", o.MaxScans),
	}
}
