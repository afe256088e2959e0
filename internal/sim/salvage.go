package sim

import (
	"reflect"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
)

// salvageBucket salvages the objects alone, with all that the faults have left among them. Each entry that is called certain must be the store's own.
func (r *run) salvageBucket() {
	if r.RealTime { // that tests a provider
		return
	}
	to := memory.New()
	report, err := salvage.Into(r.ctx, salvage.Source{Objects: r.Set.Objects}, to, salvage.Options{})
	var salvaged *read.Engine
	if err == nil {
		salvaged, err = read.New(r.ctx, to, read.Options{})
	}
	if err != nil {
		r.fail("a salvage fails: %w", err)
		return
	}
	defer func() { _ = salvaged.Close(r.ctx) }() // it was only read
	if _, err := salvaged.Verify(r.ctx, read.VerifyOptions{}); err != nil {
		r.fail("a salvaged store is unsound: %w", err)
	}
	for _, c := range r.auditor.all() {
		for _, s := range report.Streams {
			if s.ID != c.s.ID() {
				continue
			}
			for entry, err := range salvaged.Scan(r.ctx, s.ID, stream.ScanRequest{From: stream.Oldest}) {
				own, ownErr := c.s.Read(r.ctx, stream.ReadRequest{From: entry.End() - 1, MaxEntries: 1})
				if class := outcome.ClassOf(ownErr); err == nil && (class == outcome.Trimmed || class == outcome.NotFound) {
					continue
				}
				if err != nil || ownErr != nil || !reflect.DeepEqual(own.Entries[0], entry) {
					r.fail("a salvage of %s is certain of %+v (%v), and the store has %+v (%v)", s.Name, entry, err, own.Entries, ownErr)
					return
				}
			}
		}
	}
}
