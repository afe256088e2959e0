package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

func TestHowFarTheModelLetsRetentionByAgeGo(t *testing.T) {
	const young, old = 0, -time.Hour
	// They lie at offsets 0, 2, 4, 6 and 8.
	dates := []time.Duration{old, young, old, young, old}
	for name, c := range map[string]struct {
		trim  stream.Offset
		view  stream.View
		limit stream.Offset
	}{
		"up to the first young entry":               {trim: 0, limit: 2},
		"not past one that is trimmed in part":      {trim: 3, limit: 3},
		"past one that is trimmed, up to the next":  {trim: 4, limit: 6},
		"not past one that the compacted view has":  {trim: 4, view: stream.Committed, limit: 4},
		"to the end once every young entry is gone": {trim: 8, limit: 10},
	} {
		for start := c.trim; start <= 10; start++ {
			r := newRun(t.Context(), Config{})
			r.streams = []streamPlan{{name: "s", config: stream.Config{Retention: stream.Retention{Age: time.Minute}}}}
			record := func(o op) {
				o.node, o.stream, o.name = &node{r: r}, 1, "s"
				r.end(r.begin(&o), nil)
			}
			var batch stream.Batch
			for _, date := range dates {
				batch.Entries = append(batch.Entries, stream.Entry{Time: r.began.Add(date), Span: 2})
			}
			all := stream.Range{End: 10}
			record(op{kind: appending, batch: batch, result: stream.Result{Range: all, Attempt: stream.Attempt{Stream: 1, Epoch: 1, Range: all}}})
			record(op{kind: trimming, offset: c.trim, view: c.view, start: start})
			r.check()
			check.Equal(t, r.failed(), start > c.limit, fmt.Sprintf("%s: whether a start at %d is refused", name, start))
		}
	}
}
