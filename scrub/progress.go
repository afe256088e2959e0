package scrub

import (
	"context"
	"encoding/json"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/findings"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	recordName = "progress"
	// stepTimeout bounds each piece of the engine's own work on the metadata.
	stepTimeout = 2 * time.Minute
)

// progress is the stored state of the rounds. Its times are Unix nanoseconds, or 0 for never.
type progress struct {
	// Began is when the latest round began, and Verified when the latest began that has verified everything.
	Began    int64 `json:"began"`
	Verified int64 `json:"verified,omitzero"`

	// The rest is zero between rounds.
	Running bool        `json:"running,omitzero"`
	At      wiring.Mark `json:"at,omitzero"`
	// Failures counts the turns in a row that have failed at At. Skipped says that the round has left something out after too many.
	Failures int  `json:"failures,omitzero"`
	Skipped  bool `json:"skipped,omitzero"`
	// Owner is the engine that has the turn, if any, and Renewed is when it last said so.
	Owner   uint64 `json:"owner,omitzero"`
	Renewed int64  `json:"renewed,omitzero"`
}

// stored is a progress with the record that it was last read from or written to.
type stored struct {
	progress
	record catalog.HostRecord
}

// load reads the progress. A record that makes no sense, or that a clock which ran ahead has dated, counts as none.
func (e *Engine) load(ctx context.Context) (stored, error) {
	records := []catalog.HostRecord{catalog.NewHostRecord(findings.Namespace, recordName)}
	err := e.cat.ReadHostRecords(ctx, records)
	if err != nil && outcome.ClassOf(records[0].Err) != outcome.Damaged {
		return stored{}, err
	}
	s := stored{record: records[0]}
	if json.Unmarshal(s.record.Value, &s.progress) != nil || catalog.Ahead(max(s.Began, s.Verified), e.cat.Now()) {
		s.progress = progress{}
	}
	return s, nil
}

// save writes the progress, or removes its record if it is zero. It is class Conflict if another engine has written since.
func (e *Engine) save(ctx context.Context, s *stored) error {
	var next *catalog.HostRecord
	if s.progress != (progress{}) {
		value, _ := json.Marshal(s.progress) // it has only numbers
		next = &catalog.HostRecord{Value: value}
	}
	var txn provider.Txn
	s.record.Replace(&txn, next, nil)
	err := e.cat.Apply(ctx, txn)
	if err == nil && next != nil {
		s.record = *next
	}
	return err
}

// oldestRoot returns about when the oldest object or ledger that is in use was written, or 0 if there is none.
func (e *Engine) oldestRoot(ctx context.Context) (oldest int64, err error) {
	now := e.cat.Now()
	for root, err := range e.cat.AllRoots(ctx) {
		if err != nil && outcome.ClassOf(err) != outcome.Damaged {
			return 0, err
		}
		if err == nil && root.State > outcome.RootMarked {
			continue
		}
		since := root.Since
		if err != nil || catalog.Ahead(since, now) { // its age is unknown, and must not put a round off
			since = now - int64(e.opts.Interval)
		}
		if oldest == 0 || since < oldest {
			oldest = since
		}
	}
	return oldest, nil
}
