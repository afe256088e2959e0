// Package diagnosis holds the answer to "what is holding this store back?": typed
// findings, each with its evidence and what to do, ranked so that a cause comes
// before its symptoms. A healthy store has none above a [Notice].
package diagnosis

import (
	"cmp"
	"slices"
	"time"

	"github.com/headwater-log/headwater/outcome"
)

// Report is a store's state as one process sees it.
type Report struct {
	Store    string    `json:"store"`
	Time     time.Time `json:"time"`
	Health   Health    `json:"health"`
	Findings []Finding `json:"findings"`
	// Omitted counts the findings that [Rank] left out.
	Omitted int `json:"omitted"`
	// Incomplete says why the catalog was not surveyed to the end, if it was not.
	Incomplete string  `json:"incomplete,omitempty"`
	Build      Build   `json:"build"`
	Limits     []Limit `json:"limits"`
	// Activity is there even when nothing is past a threshold.
	Activity Activity `json:"activity,omitzero"`
	Lag      Lag      `json:"lag,omitzero"`
}

// Health sums up a report.
type Health string

const (
	Healthy  Health = "healthy"  // no finding is worse than a [Notice]
	Degraded Health = "degraded" // one is
	Down     Health = "down"     // the store is closed, or a provider has stopped: only reopening helps
)

// Build says what code is running.
type Build struct {
	// Version is Headwater's, and Revision the main module's commit, where the binary knows them.
	Version  string `json:"version"`
	Revision string `json:"revision,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Limit is the value in force of one option.
type Limit struct {
	// Name is the option's path in the store's Options.
	Name  string `json:"name"`
	Value int64  `json:"value"`
	// Unit is "bytes", "ns" or "count".
	Unit string `json:"unit"`
}

// Finding is one thing that limits progress. Fields that do not apply are zero.
type Finding struct {
	Bottleneck Bottleneck `json:"bottleneck"`
	Severity   Severity   `json:"severity"`

	Stream string `json:"stream,omitempty"`
	// Hold is the name of the hold or cursor, and Root that of the object or ledger.
	Hold string `json:"hold,omitempty"`
	Root string `json:"root,omitempty"`
	// Provider is the provider's name, and Operation its method.
	Provider  string        `json:"provider,omitempty"`
	Operation string        `json:"operation,omitempty"`
	Class     outcome.Class `json:"class,omitzero"`
	// Weight orders findings of one bottleneck: the bytes, offsets, nanoseconds or count in the evidence.
	Weight int64 `json:"weight"`

	// Evidence and Advice are for people.
	Evidence string `json:"evidence"`
	Advice   string `json:"advice"`
}

// maxEach bounds the findings of one bottleneck, so that a million streams cannot bury another.
const maxEach = 10

// Rank completes findings with their severity and advice, and returns the worst first.
// It keeps the first of any that are about the same thing, and the ten weightiest of each bottleneck.
func Rank(findings []Finding) (ranked []Finding, omitted int) {
	type subject struct {
		bottleneck                    Bottleneck
		stream, hold, root, operation string
	}
	seen, severity := map[subject]bool{}, map[Bottleneck]Severity{}
	ranked = []Finding{}
	for _, f := range findings {
		if s := (subject{f.Bottleneck, f.Stream, f.Hold, f.Root, f.Operation}); !seen[s] {
			seen[s], ranked = true, append(ranked, f)
			about := f.Bottleneck.about()
			// A cause is as grave as the symptoms that it has.
			for _, b := range append(slices.Clone(about.causes), f.Bottleneck) {
				severity[b] = max(severity[b], about.severity)
			}
		}
	}
	for i := range ranked {
		f := &ranked[i]
		f.Severity, f.Advice = severity[f.Bottleneck], f.Bottleneck.about().advice
	}
	slices.SortFunc(ranked, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(b.Severity, a.Severity), cmp.Compare(a.Bottleneck.rank(), b.Bottleneck.rank()),
			cmp.Compare(a.Bottleneck, b.Bottleneck), cmp.Compare(b.Weight, a.Weight),
			cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Root, b.Root))
	})
	all, kept := len(ranked), map[Bottleneck]int{}
	ranked = slices.DeleteFunc(ranked, func(f Finding) bool {
		kept[f.Bottleneck]++
		return kept[f.Bottleneck] > maxEach
	})
	return ranked, all - len(ranked)
}

// HealthOf sums up ranked findings.
func HealthOf(ranked []Finding) Health {
	switch {
	case len(ranked) == 0 || ranked[0].Severity == Notice:
		return Healthy
	case ranked[0].Bottleneck == ProviderStopped:
		return Down
	}
	return Degraded
}
