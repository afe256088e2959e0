package diagnosis

import (
	"time"

	"github.com/headwater-log/headwater/outcome"
)

// Stage is one step on the path of an append. The append waits for the first three, and in the profile LedgerSyncObject for the fourth.
type Stage uint8

const (
	Admit       Stage = iota + 1 // waiting for room in the buffer, and for a place in a group
	WAL                          // making the group durable in a ledger or an object
	Commit                       // the head CAS
	Materialize                  // rewriting into generations
	Collect                      // retention and GC
)

func (s Stage) String() string {
	if s > Collect {
		s = 0
	}
	return [...]string{"unset", "admit", "wal", "commit", "materialize", "collect"}[s]
}

// MarshalText returns the stage's name.
func (s Stage) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText parses a stage's name.
func (s *Stage) UnmarshalText(text []byte) error { return outcome.Parse(text, s) }

// Activity is what one process has been doing lately. It needs no meter provider.
type Activity struct {
	// Window is the time that the figures of appends and reads are from, which is about 10 s.
	// Those of [Materialize] and [Collect] are from about 2 minutes.
	Window time.Duration `json:"window_ns"`
	// Appends is those that committed, from their call to their return.
	Appends  Flow     `json:"appends"`
	Outcomes Outcomes `json:"outcomes"`
	Reads    Flow     `json:"reads"`
	// Stages has every stage, in order.
	Stages []StageActivity `json:"stages"`
	// Slowest is the stage that takes most of an append's time, or 0 if no append took any.
	Slowest Stage `json:"slowest,omitzero"`
	// Limiting is the stage of the gravest finding above a [Notice] that has one, or 0.
	Limiting Stage `json:"limiting,omitzero"`
}

// Of returns the figures of one stage.
func (a *Activity) Of(stage Stage) StageActivity {
	for _, s := range a.Stages {
		if s.Stage == stage {
			return s
		}
	}
	return StageActivity{Stage: stage}
}

// Flow is how much of some work is done, and how long each piece takes. The latencies are within 7%, and are 0 if there was no work.
// P99 is at least the time so far of the oldest piece that is under way, and so is P50 if none has ended.
type Flow struct {
	// PerSecond is the pieces that ended. It includes FailedPerSecond.
	PerSecond       float64       `json:"per_second"`
	FailedPerSecond float64       `json:"failed_per_second"`
	BytesPerSecond  float64       `json:"bytes_per_second"`
	P50             time.Duration `json:"p50_ns"`
	P99             time.Duration `json:"p99_ns"`
}

// Outcomes is the appends a second, by what their callers were told.
type Outcomes struct {
	Committed        float64 `json:"committed"`
	NotCommitted     float64 `json:"not_committed"`
	MayHaveCommitted float64 `json:"may_have_committed"`
}

// StageActivity is the work of one stage. A piece of that is an append for [Admit], a group
// for [WAL] and [Commit], a task for [Materialize], and a pass for [Collect].
type StageActivity struct {
	Stage Stage `json:"stage"`
	Flow
	// Share is its part of an append's time, from 0 to 1. Time in a queue counts for the stage that holds the
	// queue up. So behind a slow disk, [Admit] can have a long latency and no share.
	Share float64 `json:"share"`
	// Fused says that the stage has no time of its own: a directory writes and commits in one flush, which counts as [WAL].
	Fused bool `json:"fused,omitempty"`
}
