package space

import (
	"slices"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

// object returns one whose sizes are in KiB.
func object(id catalog.RootID, size, live int64, changes ...func(*Root)) *Root {
	root := &Root{ID: id, Size: size << 10, Live: live << 10, Cost: live << 10}
	for _, change := range changes {
		change(root)
	}
	return root
}

func TestChoose(t *testing.T) {
	const mib = 1 << 10
	leased, stuck := func(r *Root) { r.Leased = true }, func(r *Root) { r.Stuck = true }
	afterMuch := func(r *Root) { r.Cost += 100 << 20 }
	for _, row := range []struct {
		rule  string
		roots []*Root
		// atRest, dying and full are what is chosen when no root is dying, when all are, and on a full disk.
		atRest, dying, full []catalog.RootID
	}{
		{rule: "a root with nothing live is GC's", roots: []*Root{object(1, 900*mib, 0)}},
		{rule: "a root in use, or with damage, stays", roots: []*Root{object(1, 900*mib, 1, leased), object(2, 900*mib, 1, stuck)}},
		{rule: "a few dead bytes are not worth a request", roots: []*Root{object(1, 64, 1)}},
		{rule: "a cheap root goes once it is at rest", roots: []*Root{object(1, 800, 100), object(2, 800, 101)}, atRest: []catalog.RootID{1}, full: []catalog.RootID{1, 2}},
		{rule: "earlier commits count as cost", roots: []*Root{object(1, 800, 1, afterMuch)}},
		{
			rule:   "the emptiest go until the rest is within the budget",
			roots:  []*Root{object(1, 32*mib, 16*mib), object(2, 32*mib, 6*mib), object(3, 32*mib, 5*mib)},
			atRest: []catalog.RootID{3, 2}, dying: []catalog.RootID{3}, full: []catalog.RootID{3},
		},
		{rule: "live bytes elsewhere raise the budget", roots: []*Root{object(1, 32*mib, 6*mib), object(2, 100*mib, 100*mib)}, full: []catalog.RootID{1}},
	} {
		t.Run(row.rule, func(t *testing.T) {
			c := &Census{Roots: map[catalog.RootID]*Root{}, unit: maxUnit}
			for _, root := range row.roots {
				c.Roots[root.ID] = root
			}
			ids := func(roots []*Root) (ids []catalog.RootID) {
				for _, root := range roots {
					ids = append(ids, root.ID)
				}
				return ids
			}
			check.Equal(t, ids(c.Choose(nil)), row.atRest)
			check.Equal(t, ids(c.Choose(c.Levels())), row.atRest)
			check.Equal(t, ids(c.Choose(Levels{})), row.dying)
			check.Equal(t, ids(c.ChooseWhileFull()), row.full)
		})
	}
}

func TestFindTiers(t *testing.T) {
	times := func(n int, payloads ...int64) []int64 { return slices.Repeat(payloads, n) }
	for _, row := range []struct {
		rule      string
		payloads  []int64
		retention stream.Retention
		untidy    int
		want      stream.Range
	}{
		{rule: "31 alike are no tier", payloads: times(31, 100)},
		{rule: "32 alike are", payloads: times(32, 100), want: stream.Range{End: 32}},
		{rule: "the last tier's output is not copied with the next", payloads: append([]int64{3200}, times(32, 100)...), want: stream.Range{Start: 1, End: 33}},
		{rule: "the newest are left to their first merge", payloads: times(32, 100), untidy: 1},
		{rule: "a tier fits in a generation", payloads: times(32, 1<<20+1)},
		{rule: "a tier spans a quarter of the age", payloads: times(32, 100), retention: stream.Retention{Age: 4 * 30 * time.Hour}},
		{rule: "a tier spans a quarter of the bytes", payloads: times(32, 100), retention: stream.Retention{Bytes: 4 * 3100}},
		{rule: "uneven sizes are merged at the longest run", payloads: times(8, append(times(31, 1), 1000)...), want: stream.Range{End: 256}},
	} {
		t.Run(row.rule, func(t *testing.T) {
			var gens []Generation
			for i, payload := range row.payloads { // one offset each, an hour apart
				r := stream.Range{Start: stream.Offset(i), End: stream.Offset(i + 1)}
				gens = append(gens, Generation{Range: r, View: stream.Committed, Size: payload, Payload: payload, Latest: int64(i) * int64(time.Hour)})
			}
			var got stream.Range
			if tier := findTiers(gens, &catalog.Layout{Tidy: stream.Offset(len(gens) - row.untidy), Retention: row.retention}, maxUnit); tier != nil {
				got = stream.Range{Start: tier[0].Start, End: tier[len(tier)-1].End}
			}
			check.Equal(t, got, row.want)
		})
	}
}

func TestOnFullStorageARootThatDoesNotFitHoldsUpNoneThatDoes(t *testing.T) {
	c := Census{Roots: map[catalog.RootID]*Root{}, unit: maxUnit}
	add := func(id catalog.RootID, sizeMiB, liveMiB int64) {
		c.Roots[id] = &Root{ID: id, Size: sizeMiB << 20, Live: liveMiB << 20, Cost: liveMiB << 20}
	}
	chosen := func() (ids []catalog.RootID) {
		for _, root := range c.ChooseWhileFull() {
			ids = append(ids, root.ID)
		}
		return ids
	}
	add(1, 64, 30)
	add(2, 20, 12)
	check.Equal(t, chosen(), []catalog.RootID{2}, "if none fits, the smallest copy has the best chance")
	add(3, 6, 3)
	add(4, 7, 4)
	add(5, 8, 5)
	check.Equal(t, chosen(), []catalog.RootID{3, 4})
}
