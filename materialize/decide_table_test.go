package materialize

import (
	"testing"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// In these tables it is time 1000. The fallback window is 10, a run waits 100 to be merged,
// and a generation is small if it stores under 100 bytes.
var tablePolicy = policy{now: 1000, window: 10, mergeAfter: 100, generationBytes: 800}

// gen returns a healthy generation that was published long ago, and is too large to merge.
func gen(number uint64, start, end stream.Offset, changes ...func(*catalog.Generation)) catalog.Generation {
	g := catalog.Generation{Number: number}
	g.Start, g.End = start, end
	g.Size, g.Payload = 100, 300
	for _, change := range changes {
		change(&g)
	}
	return g
}

func quarantined(g *catalog.Generation) { g.Quarantined = true }
func small(g *catalog.Generation)       { g.Size = 99 }
func merged(g *catalog.Generation)      { g.Merged = true }

func publishedAt(time int64) func(*catalog.Generation) {
	return func(g *catalog.Generation) { g.Written = time }
}

func numbersOf(gens []*catalog.Generation) (numbers []uint64) {
	for _, g := range gens {
		numbers = append(numbers, g.Number)
	}
	return numbers
}

func TestJudge(t *testing.T) {
	type gens = []catalog.Generation
	for _, row := range []struct {
		rule    string
		gens    gens
		trim    stream.Offset
		noGrace bool

		retire, damaged, final []uint64
		blockers               []outcome.Blocker
		due                    int64
	}{
		{rule: "neighbours do not replace each other", gens: gens{gen(1, 0, 10), gen(2, 10, 20)}, final: []uint64{1, 2}},
		{rule: "an overlap is no replacement", gens: gens{gen(1, 0, 10), gen(2, 1, 20)}, final: []uint64{1, 2}},
		{rule: "trimmed offsets need no replacement", gens: gens{gen(1, 0, 10), gen(2, 1, 20)}, trim: 1, retire: []uint64{1}, final: []uint64{2}},
		{rule: "a merge replaces its inputs", gens: gens{gen(1, 0, 10), gen(2, 10, 20), gen(3, 0, 20)}, retire: []uint64{1, 2}, final: []uint64{3}},
		{rule: "the larger stays even if it is older", gens: gens{gen(1, 0, 20), gen(2, 10, 20)}, retire: []uint64{2}, final: []uint64{1}},
		{rule: "of two equals only the older retires", gens: gens{gen(1, 0, 10), gen(2, 0, 10)}, retire: []uint64{1}, final: []uint64{2}},
		{
			rule: "a source stays for its replacement's window", gens: gens{gen(1, 0, 10), gen(2, 0, 10, publishedAt(991))},
			final: []uint64{2}, blockers: []outcome.Blocker{outcome.BlockedByWindow}, due: 1001,
		},
		{rule: "a source retires as the window ends", gens: gens{gen(1, 0, 10), gen(2, 0, 10, publishedAt(990))}, retire: []uint64{1}, final: []uint64{2}},
		{rule: "NoGrace skips the window", gens: gens{gen(1, 0, 10), gen(2, 0, 10, publishedAt(2000))}, noGrace: true, retire: []uint64{1}, final: []uint64{2}},
		{
			rule: "a quarantined replacement retires nothing", gens: gens{gen(1, 0, 10), gen(2, 0, 20, quarantined)}, noGrace: true,
			damaged: []uint64{2}, blockers: []outcome.Blocker{outcome.BlockedByQuarantine},
		},
		{rule: "a quarantined generation stays while it is the only one", gens: gens{gen(1, 0, 10, quarantined)}, damaged: []uint64{1}},
		{rule: "of two equals the healthy one stays", gens: gens{gen(1, 0, 10), gen(2, 0, 10, quarantined)}, retire: []uint64{2}, final: []uint64{1}},
		{
			rule: "a generation that has been repaired is not repaired again", gens: gens{gen(1, 0, 10, quarantined), gen(2, 0, 10, publishedAt(995))},
			final: []uint64{2}, blockers: []outcome.Blocker{outcome.BlockedByWindow}, due: 1005,
		},
		{
			rule: "one healthy replacement is enough", gens: gens{gen(1, 0, 10), gen(2, 0, 20, quarantined), gen(3, 0, 20)},
			retire: []uint64{1, 2}, final: []uint64{3},
		},
	} {
		t.Run(row.rule, func(t *testing.T) {
			p := tablePolicy
			if row.noGrace {
				p.window = 0
			}
			v, isFinal := judge(p, row.gens, row.trim)
			var final []uint64
			for i := range row.gens {
				if isFinal[i] {
					final = append(final, row.gens[i].Number)
				}
			}
			check.Equal(t, numbersOf(v.retire), row.retire)
			check.Equal(t, numbersOf(v.damaged), row.damaged)
			check.Equal(t, final, row.final)
			check.Equal(t, v.blockers, row.blockers)
			check.Equal(t, v.due, row.due)
		})
	}
}

func TestJudgeCommitted(t *testing.T) {
	type gens = []catalog.Generation
	recent := publishedAt(950)
	for _, row := range []struct {
		rule string
		gens gens
		trim stream.Offset

		checkpoint, tidy stream.Offset
		merge            []uint64
		blockers         []outcome.Blocker
		due              int64
	}{
		{rule: "the checkpoint passes contiguous generations", gens: gens{gen(1, 0, 10), gen(2, 10, 20)}, checkpoint: 20, tidy: 20},
		{rule: "the checkpoint stops at a gap", gens: gens{gen(1, 0, 10), gen(2, 11, 20)}, checkpoint: 10, tidy: 10},
		{rule: "the checkpoint crosses a gap that is trimmed", gens: gens{gen(2, 11, 20)}, trim: 11, checkpoint: 20, tidy: 20},
		{
			rule: "the checkpoint waits for the window", gens: gens{gen(1, 0, 10), gen(2, 10, 20, publishedAt(995)), gen(3, 20, 30)},
			checkpoint: 10, tidy: 10, blockers: []outcome.Blocker{outcome.BlockedByWindow}, due: 1005,
		},
		{
			rule: "the checkpoint stops at a quarantine", gens: gens{gen(1, 0, 10), gen(2, 10, 20, quarantined), gen(3, 20, 30)},
			checkpoint: 10, tidy: 10, blockers: []outcome.Blocker{outcome.BlockedByQuarantine},
		},
		{rule: "the checkpoint passes a repair", gens: gens{gen(1, 0, 10, quarantined), gen(2, 0, 10)}, checkpoint: 10},
		{rule: "small neighbours are merged", gens: gens{gen(1, 0, 10, small), gen(2, 10, 20, small)}, checkpoint: 20, merge: []uint64{1, 2}},
		{rule: "a run that may grow waits", gens: gens{gen(1, 0, 10, small, recent), gen(2, 10, 20, small, recent)}, checkpoint: 20, due: 1050},
		{
			rule: "a run that cannot grow does not wait", gens: gens{gen(1, 0, 10, small, recent), gen(2, 10, 20, small, recent), gen(3, 20, 30)},
			checkpoint: 30, merge: []uint64{1, 2},
		},
		{rule: "a merge fits one generation", gens: gens{gen(1, 0, 10, small), gen(2, 10, 20, small), gen(3, 20, 30, small)}, checkpoint: 30, merge: []uint64{1, 2}},
		{rule: "a merge spans no gap", gens: gens{gen(1, 0, 10, small), gen(2, 11, 20, small)}, checkpoint: 10, tidy: 10},
		{rule: "what has been merged waits for its tier", gens: gens{gen(1, 0, 10, small, merged), gen(2, 10, 20, small)}, checkpoint: 20, tidy: 10},
		{rule: "a lone small generation before a large one is final", gens: gens{gen(1, 0, 10, small), gen(2, 10, 20)}, checkpoint: 20, tidy: 20},
	} {
		t.Run(row.rule, func(t *testing.T) {
			v := judgeCommitted(tablePolicy, row.gens, &catalog.Layout{Trim: row.trim})
			check.Equal(t, v.checkpoint, row.checkpoint)
			check.Equal(t, v.tidy, row.tidy)
			check.Equal(t, numbersOf(v.merge), row.merge)
			check.Equal(t, v.blockers, row.blockers)
			check.Equal(t, v.due, row.due)
		})
	}
}

func TestAdmit(t *testing.T) {
	type layout = catalog.Layout
	type gens = []catalog.Generation
	on := stream.Compaction{Enabled: true}
	ceiling := stream.Compaction{Enabled: true, UseCeiling: true}
	// Each section has offsets 10 to 20. Each rewrite and compaction was planned from generation 1, with the default settings.
	for _, row := range []struct {
		rule     string
		work     catalog.Work
		layout   layout
		gens     gens
		admitted bool
	}{
		{"a build goes on from the last generation", catalog.Build, layout{Materialized: 10}, nil, true},
		{"a build leaves no gap", catalog.Build, layout{Materialized: 9}, nil, false},
		{"a build may skip what is trimmed", catalog.Build, layout{Materialized: 5, Trim: 10}, nil, true},
		{"a build that has lost a race is dropped", catalog.Build, layout{Materialized: 15}, nil, false},
		{"a section that is wholly trimmed is dropped", catalog.Build, layout{Materialized: 10, Trim: 20}, nil, false},
		{"a move replaces the generation that it was planned from", catalog.Rewrite, layout{}, gens{gen(1, 10, 20)}, true},
		{"a repair replaces a quarantined generation", catalog.Rewrite, layout{}, gens{gen(1, 10, 20, quarantined)}, true},
		{"a rewrite that another has done is dropped", catalog.Rewrite, layout{}, gens{gen(1, 10, 20), gen(2, 10, 20)}, false},
		{"a rewrite that another has done part of is dropped", catalog.Rewrite, layout{}, gens{gen(1, 10, 20), gen(2, 19, 30)}, false},
		{"a rewrite goes on beside a newer neighbour", catalog.Rewrite, layout{}, gens{gen(1, 10, 20), gen(2, 20, 30)}, true},
		{"a compaction extends the view", catalog.Compact, layout{Compaction: on, Coverage: 15}, gens{gen(1, 10, 15)}, true},
		{"a compaction that has lost a race is dropped", catalog.Compact, layout{Compaction: on, Coverage: 15}, gens{gen(2, 10, 15)}, false},
		{"the coverage never shrinks", catalog.Compact, layout{Compaction: on, Coverage: 21}, nil, false},
		{"a compaction under other settings is dropped", catalog.Compact, layout{Compaction: stream.Compaction{Enabled: true, Codec: "new"}}, nil, false},
		{"a compaction may reach the ceiling", catalog.Compact, layout{Compaction: ceiling, Ceiling: 20}, nil, true},
		{"a compaction may not pass the ceiling", catalog.Compact, layout{Compaction: ceiling, Ceiling: 19}, nil, false},
		{"with compaction off the view does not grow", catalog.Compact, layout{Coverage: 15}, nil, false},
		{"with compaction off the view is still repaired", catalog.Compact, layout{Coverage: 20}, nil, true},
	} {
		t.Run(row.rule, func(t *testing.T) {
			part := catalog.Part{Work: row.work, Base: 1, Rules: rules(&layout{})}
			section := format.Section{View: stream.Committed}
			if row.work == catalog.Compact {
				section.View = stream.Compacted
			}
			section.Start, section.End = 10, 20
			l := row.layout
			check.Equal(t, admit(&l, &part, &section, row.gens, 1000), row.admitted)
			switch {
			case !row.admitted:
				check.Equal(t, l, row.layout, "a refusal leaves the layout alone")
			case row.work == catalog.Build:
				check.Equal(t, l.Materialized, section.End)
			case row.work == catalog.Compact:
				check.Equal(t, l.Coverage, section.End)
			}
		})
	}
}

func TestARewriteThatTheFirstReleasePlannedIsDroppedOnceItsRangeIsCovered(t *testing.T) {
	part, r := &catalog.Part{Work: catalog.Rewrite}, stream.Range{Start: 10, End: 20}
	check.True(t, rewriteIsCurrent(part, r, []catalog.Generation{gen(1, 10, 15), gen(2, 15, 20)}))
	check.True(t, rewriteIsCurrent(part, r, []catalog.Generation{gen(1, 10, 20, quarantined)}))
	check.False(t, rewriteIsCurrent(part, r, []catalog.Generation{gen(1, 10, 20)}))
}
