package main

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/headwater-log/headwater/metrics"
)

func TestTheGeneratedFilesAreCurrent(t *testing.T) {
	for name, want := range files() {
		if got, _ := os.ReadFile("../../../docs/" + name); string(got) != want {
			t.Errorf("docs/%s is stale: run go generate ./metrics", name)
		}
	}
}

func TestEverythingHasOneAlertDecision(t *testing.T) {
	alerted, quieted := map[string]bool{}, map[string]bool{}
	decide := func(decided map[string]bool, s signal) {
		for _, v := range s.values {
			if decided[s.key+"="+v] = true; !slices.ContainsFunc(s.Dimensions, func(d metrics.Dimension) bool { return d.Key == s.key && slices.Contains(d.Values, v) }) {
				t.Errorf("%s has no value %s", s.Name, v)
			}
		}
	}
	for _, a := range alerts() {
		alerted[a.Name] = true
		decide(alerted, a.signal)
	}
	for _, q := range quiets() {
		for _, i := range q.instruments {
			quieted[of(i).Name] = true
		}
		for _, s := range q.signals {
			decide(quieted, s)
		}
		for _, key := range q.dimensions {
			quieted[key] = true
		}
	}
	for _, d := range metrics.Catalogue() {
		subjects := []string{d.Name}
		for _, dim := range d.Dimensions {
			for _, v := range dim.Values {
				if !quieted[dim.Key] {
					subjects = append(subjects, dim.Key+"="+v)
				}
			}
		}
		for _, s := range subjects {
			if alerted[s] == quieted[s] {
				t.Errorf("%s needs either an alert or a reason for none", s)
			}
		}
	}
}

// export records every instrument, and returns the labels of each name that the real exporter then serves.
func export(t *testing.T) map[string][]string {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	if err != nil {
		t.Fatal(err)
	}
	rec, err := metrics.New(metrics.Sinks{MeterProvider: sdk.NewMeterProvider(sdk.WithReader(reader))}, metrics.Options{Name: "n"})
	if err != nil {
		t.Fatal(err)
	}
	for n, d := range metrics.Catalogue() {
		var cursor string
		i, l, name := metrics.Instrument(n), metrics.Labels{}, ""
		for _, dim := range d.Dimensions {
			set := map[string]func(){
				"headwater.profile": func() { l.Profile = 1 }, "headwater.view": func() { l.View = 1 }, "headwater.outcome": func() { l.Outcome = 1 },
				"error.type": func() { l.Class = 1 }, "headwater.generation": func() { l.Level = 1 }, "headwater.provider": func() { l.Provider = "p" },
				"headwater.protocol": func() { l.Protocol = "p" }, "headwater.code": func() { l.Code = "c" }, "headwater.api": func() { l.Kind = metrics.Word("a") },
				"headwater.stream": func() { name = "s" }, "headwater.cursor": func() { cursor = "c" },
			}[dim.Key]
			if set != nil {
				set()
			} else {
				l.Kind = metrics.Word(dim.Values[0])
			}
		}
		switch {
		case d.Type == metrics.Counter:
			rec.Add(i, 1, l)
		case d.Type == metrics.Histogram:
			rec.Record(i, 1, l)
		case name+cursor != "":
			rec.Observe(func(g *metrics.Gauges) { g.Cursor(i, name, cursor, 1) })
		default:
			rec.Observe(func(g *metrics.Gauges) { g.Set(i, 1, l) })
		}
	}
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	labels := map[string][]string{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			name := family.GetName()
			if series.GetHistogram() != nil {
				name += "_bucket"
				labels[name] = append(labels[name], "le")
			}
			for _, l := range series.GetLabel() {
				labels[name] = append(labels[name], l.GetName())
			}
		}
	}
	return labels
}

func TestQueriesUseOnlyWhatTheExporterServes(t *testing.T) {
	var board struct {
		Panels     []panel
		Templating struct{ List []struct{ Query string } }
	}
	if err := json.Unmarshal([]byte(dashboard()), &board); err != nil {
		t.Fatal(err)
	}
	queries := []string{board.Templating.List[1].Query}
	for _, p := range board.Panels {
		for _, target := range p.Targets {
			queries = append(queries, target.Expr+target.Legend)
		}
	}
	for _, a := range alerts() {
		queries = append(queries, a.expr)
	}
	served, charted := export(t), map[string]bool{}
	for _, query := range queries {
		words := regexp.MustCompile(`\b(headwater_\w+|error_type|le)\b`).FindAllString(query, -1)
		i := slices.IndexFunc(words, func(w string) bool { return served[w] != nil })
		if i < 0 || slices.ContainsFunc(words, func(w string) bool { return w != words[i] && !slices.Contains(served[words[i]], w) }) {
			t.Fatalf("%s has a name or label that is not served", query)
		}
		charted[words[i]] = true
	}
	for name := range served {
		if strings.HasPrefix(name, "headwater_") && !charted[name] {
			t.Errorf("%s is on no panel", name)
		}
	}
}
