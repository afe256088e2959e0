package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/headwater-log/headwater/metrics"
)

// exported returns an instrument's name as OpenTelemetry's Prometheus exporter gives it by default.
func exported(d metrics.Definition) string {
	name := underscored(d.Name) + map[string]string{"s": "_seconds", "By": "_bytes"}[d.Unit]
	if d.Type == metrics.Counter {
		name += "_total"
	}
	return name
}

func underscored(name string) string { return strings.ReplaceAll(name, ".", "_") }

// signal is an instrument, narrowed to some values of one of its dimensions.
type signal struct {
	metrics.Definition
	key    string
	values []string
}

func of(i metrics.Instrument, values ...fmt.Stringer) signal {
	s := signal{Definition: metrics.Catalogue()[i]}
	for _, v := range values {
		s.values = append(s.values, v.String())
	}
	for _, dim := range s.Dimensions {
		if len(values) > 0 && s.key == "" && slices.Contains(dim.Values, s.values[0]) {
			s.key = dim.Key
		}
	}
	return s
}

func (s signal) selector(suffix string) string {
	if s.values == nil {
		return exported(s.Definition) + suffix
	}
	return fmt.Sprintf("%s%s{%s=~%q}", exported(s.Definition), suffix, underscored(s.key), strings.Join(s.values, "|"))
}

// by returns a clause that keeps the store, some labels, and those of the signal's that say where to look.
func (s signal) by(labels ...string) string {
	labels = append(labels, "headwater_store")
	for _, dim := range s.Dimensions {
		if dim.Key == s.key || dim.Values == nil || strings.HasSuffix(dim.Key, "operation") {
			labels = append(labels, underscored(dim.Key))
		}
	}
	return "by (" + strings.Join(labels, ", ") + ")"
}

// condition is when an alert fires.
type condition struct {
	signal
	expr string
}

// rises holds for ten minutes after a counter rises. A series begins with its first
// event, which increase alone would miss. A missed scrape does not make it new.
func (s signal) rises() condition {
	return condition{s, fmt.Sprintf("sum %s (increase(%[2]s[10m]) > 0 or (%[2]s unless last_over_time(%[2]s[30m] offset 10m)))", s.by(), s.selector(""))}
}

func (s signal) above(limit float64) condition {
	return condition{s, fmt.Sprintf("max %s (%s) > %v", s.by(), s.selector(""), limit)}
}

// slow holds while a histogram's 99th percentile is above a limit.
func (s signal) slow(seconds float64) condition {
	return condition{s, fmt.Sprintf("histogram_quantile(0.99, sum %s (rate(%s[5m]))) > %v", s.by("le"), s.selector("_bucket"), seconds)}
}

// exceeds holds while the signal is more than a share of all that its counter counts.
func (s signal) exceeds(share float64) condition {
	all := signal{Definition: s.Definition}
	return condition{s, fmt.Sprintf("sum %[1]s (rate(%s[5m])) / sum %[1]s (rate(%[3]s[5m])) > %v", all.by(), s.selector(""), all.selector(""), share)}
}
