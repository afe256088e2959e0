package headwater

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/build"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

func (o *Options) recorder() (*metrics.Recorder, error) {
	opts := o.Metrics
	opts.Name = cmp.Or(opts.Name, "unopened")
	return metrics.New(metrics.Sinks{MeterProvider: o.MeterProvider, TracerProvider: o.TracerProvider, Logger: o.Logger}, opts)
}

// Recorder returns what the store measures, logs and notes trouble through, for the packages that are built on it.
func (s *Store) Recorder() *metrics.Recorder { return s.rec }

// failedOpen counts an open that has no store to show for it, and returns err.
func (o *Options) failedOpen(err error) error {
	rec, _ := o.recorder() // a nil one does nothing
	rec.Add(metrics.Operations, 1, metrics.Labels{Kind: metrics.Word("open"), Class: outcome.ClassOf(err)})
	_ = rec.Close()
	return err
}

// operate runs, counts and traces a call that changes something other than by appending.
func (s *Store) operate(ctx context.Context, name metrics.Word, stream string, do func(context.Context) error) error {
	ctx, span := s.rec.Span(ctx, "headwater."+name.String(), stream)
	err := s.open()
	if name != "backup" {
		err = s.may(RoleWriter, "writer")
	}
	if err == nil {
		err = do(ctx)
		if name == "create" || name == "delete" || name == "trim" || name == "reconfigure" {
			s.snapshots.Soon()
		}
	}
	s.rec.Add(metrics.Operations, 1, metrics.Labels{Kind: name, Class: outcome.ClassOf(err)})
	span.End(err)
	return err
}

// Diagnose says what is holding the store back, the gravest cause first. A healthy
// store has no findings. It changes nothing, and reads each stream's head and layout,
// so it suits a person or a slow poll.
//
// The report is usable beside an error: it then lacks what the catalog could not tell,
// and says so.
func (s *Store) Diagnose(ctx context.Context) (diagnosis.Report, error) {
	if err := s.open(); err != nil {
		return s.report(nil), err
	}
	s.rec.Wiring(wiring.Key{}).WantGauges() // so that this report, and those of Health from now on, have the lag
	// Memory goes first: the survey's own calls would push those that matter out of it.
	findings := s.remembered()
	findings = append(s.checked(ctx), findings...)
	// Stored damage goes before what reads have noted of the same place, because it names the file.
	damage, damageErr := s.scrubber.Diagnose(ctx)
	more, err := s.materializer.Diagnose(ctx)
	findings, err = slices.Concat(damage, findings, more), cmp.Or(err, damageErr)
	if err == nil {
		more, err = s.collector.Diagnose(ctx)
		findings = append(findings, more...)
	}
	if err == nil {
		return s.report(findings), nil
	}
	findings = append(findings, s.remembered()...)
	if ctx.Err() == nil {
		findings = append(findings, diagnosis.Finding{
			Bottleneck: diagnosis.ProviderFailing, Provider: s.cat.Meta.Info().Name, Class: outcome.ClassOf(err),
			Evidence: "the catalog could not be read: " + err.Error(),
		})
	}
	report, err := s.report(findings), cmp.Or(ctx.Err(), err)
	report.Incomplete = metrics.Redact(err.Error())
	return report, outcome.Restate(err, outcome.KnownNotCommitted)
}

// Health is the part of [Store.Diagnose] that needs no I/O, so it suits a probe or a quick poll.
// It lacks the findings that come from the catalog, but for stored damage as this process last saw it.
func (s *Store) Health() diagnosis.Report {
	return s.report(append(s.scrubber.Known(), s.remembered()...))
}

// Activity returns this process's recent rates and latencies, stage by stage. It does no I/O, and needs no meter
// provider. Its Limiting stage is that of [Store.Health], so a full diagnosis may name another.
func (s *Store) Activity() diagnosis.Activity {
	ranked, _ := diagnosis.Rank(s.remembered())
	return s.activity(ranked)
}

func (s *Store) activity(ranked []diagnosis.Finding) diagnosis.Activity {
	a := s.appender.Activity()
	a.Reads = s.resolver.Activity()
	for i := range a.Stages {
		switch stage := &a.Stages[i]; stage.Stage {
		case diagnosis.Materialize:
			stage.Flow = s.materializer.Activity()
		case diagnosis.Collect:
			stage.Flow = s.collector.Activity()
		default:
		}
	}
	a.Limiting = a.LimitedBy(ranked)
	return a
}

// checked returns what the providers say of themselves.
func (s *Store) checked(ctx context.Context) (findings []diagnosis.Finding) {
	infos := []provider.Info{s.cat.Meta.Info(), s.cat.Objects.Info()}
	if s.cat.Ledgers != nil {
		infos = append(infos, s.cat.Ledgers.Info())
	}
	for _, info := range infos {
		if info.Check == nil {
			continue
		}
		for _, trouble := range info.Check(ctx) {
			f := diagnosis.Finding{Bottleneck: diagnosis.ProviderUpkeep, Provider: info.Name, Weight: math.MaxInt64, Evidence: trouble.Detail}
			if trouble.Class == outcome.NoSpace {
				f.Bottleneck, f.Class = diagnosis.StorageFull, trouble.Class
			}
			if i := slices.IndexFunc(findings, func(o diagnosis.Finding) bool { return o.Bottleneck == f.Bottleneck }); i >= 0 {
				findings[i].Evidence += "; " + f.Evidence
			} else {
				findings = append(findings, f)
			}
		}
	}
	return findings
}

// remembered returns the findings that need no I/O.
func (s *Store) remembered() []diagnosis.Finding {
	return append(s.rec.Diagnose(), s.appender.Diagnose()...)
}

func (s *Store) report(findings []diagnosis.Finding) diagnosis.Report {
	r := diagnosis.Report{
		Store: s.rec.Name(), Time: time.Now().UTC(), Build: build.Info(),
		Limits: slices.Concat(s.appender.Limits(), s.resolver.Limits(), s.materializer.Limits(), s.collector.Limits(), s.scrubber.Limits(), s.rec.Limits()),
	}
	r.Findings, r.Omitted = diagnosis.Rank(findings)
	for i := range r.Findings {
		r.Findings[i].Evidence = metrics.Redact(r.Findings[i].Evidence)
	}
	r.Health, r.Activity, r.Lag = diagnosis.HealthOf(r.Findings), s.activity(r.Findings), s.rec.Wiring(wiring.Key{}).Lag()
	if s.closed.Load() {
		r.Health = diagnosis.Down
	}
	return r
}
