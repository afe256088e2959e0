package headwater

import (
	"cmp"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/scrub"
	"github.com/headwater-log/headwater/wal"
	"github.com/headwater-log/headwater/wrap"
)

// Options configures a store. The zero value works.
type Options struct {
	// MeterProvider receives the instruments of package metrics. The default records nothing.
	MeterProvider metric.MeterProvider
	// TracerProvider receives spans. The default records none.
	TracerProvider trace.TracerProvider
	// Logger receives background failures, with credentials redacted. The default discards them.
	Logger *slog.Logger
	// Metrics names the store in all three, and tunes the gauges and [Store.Diagnose].
	Metrics metrics.Options

	// Roles is what this process does. The default is everything.
	Roles Roles
	// MustExist refuses a directory, or providers, that hold no store yet.
	MustExist bool
	// Objects makes [Open] keep objects there, in a bucket say, instead of in the
	// directory. A store needs the same one at every Open.
	Objects provider.Objects

	// EraseWithin is how long deleted, trimmed and compacted data may stay in the store's files and objects.
	// [Store.Erase] then runs in the background twice in that time, in the processes that are both materializer
	// and collector, and a diagnosis tells if the bound is missed. Zero is no bound, and the least is a minute.
	EraseWithin time.Duration

	// SnapshotInterval is how often the catalog, if it has changed, is stored among the objects for package salvage.
	// That is done wherever GC runs in the background, and at Close. The default is 5 minutes. If it is negative, none are stored.
	SnapshotInterval time.Duration

	// IndexBytes bounds the memory that reads by key keep, for all streams together. The default is 64 MiB.
	IndexBytes int64

	// Wrappers stand around all the work of the engines, the first outermost. See package wrap.
	Wrappers []wrap.Wrapper

	// The engines' own options. The store calls a host's OnCommit, OnDelete and OnTrim after its own.
	// OnDelete is told of each stream that this store deletes, or that one of its writers
	// finds deleted, and may be told more than once. The store sets the engines' Recorder,
	// Source, Complete, LookUp, Pinned and Wrap itself, and refuses a host's.
	Append      wal.Options
	Read        read.Options
	Materialize materialize.Options
	GC          gc.Options
	// Scrub verifies the stored bytes in the background, wherever GC runs in the background.
	Scrub scrub.Options
}

func (o *Options) check() error {
	a, m, g := &o.Append, &o.Materialize, &o.GC
	switch {
	case o.Roles > RoleReader|RoleWriter|RoleMaterializer|RoleCollector:
		return outcome.New(outcome.Invalid, "there are no roles %#x", o.Roles)
	case o.EraseWithin != 0 && o.EraseWithin < erase.MinWithin: // the eraser would refuse it only after GC has bound the storage
		return outcome.New(outcome.Invalid, "EraseWithin is %v, and must be at least %v", o.EraseWithin, erase.MinWithin)
	case o.IndexBytes < 0:
		return outcome.New(outcome.Invalid, "IndexBytes is negative")
	case m.Wrap != nil || g.Wrap != nil:
		return outcome.New(outcome.Invalid, "an engine's Wrap can be set only where it is built alone: give a store Wrappers")
	case a.Complete != nil || a.LookUp != nil || m.Source != nil || g.Pinned != nil || cmp.Or(a.Recorder, o.Read.Recorder, m.Recorder, g.Recorder, o.Scrub.Recorder) != nil:
		return outcome.New(outcome.Invalid, "an engine's Recorder, Source, Complete, LookUp and Pinned can be set only where it is built alone")
	}
	return nil
}
