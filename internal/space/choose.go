package space

import (
	"cmp"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
)

// A store promises to take at most 1.5 times its live bytes, plus 64 MiB. The budgets below are for
// the objects and for the ledgers alike. They leave the rest of that to the metadata and the provider.

const (
	promisedSlack = 64 << 20
	// maxUnit is the default payload of a generation. With smaller generations, the slack shrinks in step.
	maxUnit = 32 << 20

	// A root is vacated whatever the budget if that copies under one byte in cheap.
	cheap = 8
	// reserveBytes is how much is copied at a time while the storage is full. It fits in a directory's reserve.
	reserveBytes = 8 << 20
	// crowdLimit is how many commits all crowded streams may have together. Those take about a megabyte.
	crowdLimit = 4096
)

// Promised returns the stranded bytes that the store may have, by its promise.
func (c *Census) Promised() int64 {
	return (c.Of(catalog.Object).Live+c.Of(catalog.Ledger).Live)/2 + promisedSlack
}

// budgets returns the stranded bytes that may stay beside some live ones. The first holds for roots
// that have stopped losing live bytes. Until then, what is copied may be about to die, so only the
// second holds. Vacating the emptiest first then copies about one byte for each that it frees.
func (c *Census) budgets(live int64) (atRest, whileDying int64) {
	return live*2/5 + c.unit/4, live/2 + c.unit
}

// worthwhile is the least that is freed for its own sake: 64 KiB by default.
func (c *Census) worthwhile() int64 { return c.unit / 512 }

// Levels is the live bytes of each stranded root, for the next census to be compared with.
type Levels map[catalog.RootID]int64

// Levels returns those of this census.
func (c *Census) Levels() Levels {
	levels := Levels{}
	for id, root := range c.Roots {
		if root.stranded() {
			levels[id] = root.Live
		}
	}
	return levels
}

// Choose returns the roots to vacate, the emptiest first. A root counts as still dying unless
// before has it with the same live bytes. If before is nil, no root does.
func (c *Census) Choose(before Levels) (chosen []*Root) {
	candidates := c.candidates()
	for _, kind := range []catalog.RootKind{catalog.Object, catalog.Ledger} {
		dying := func(root *Root) bool { return before != nil && before[root.ID] != root.Live }
		// stranded is the dead bytes that would stay, and resting those of them in roots that are not dying.
		var stranded, resting int64
		for _, root := range candidates[kind] {
			stranded += root.Dead()
			if !dying(root) {
				resting += root.Dead()
			}
		}
		atRest, whileDying := c.budgets(c.Of(kind).Live)
		for _, root := range candidates[kind] {
			isCheap := root.Cost <= root.Size/cheap && root.Dead() >= c.worthwhile()
			switch {
			case !dying(root) && (isCheap || resting > atRest || stranded > whileDying):
				resting -= root.Dead()
			case stranded <= whileDying:
				continue
			}
			stranded -= root.Dead()
			chosen = append(chosen, root)
		}
	}
	return chosen
}

// ChooseWhileFull is Choose for storage that is full. It takes any root that frees more than it
// costs, but only as many as the reserve has room for. GC must delete those before more can follow.
// If the reserve has room for none, it takes the smallest copy, for which the disk still may.
func (c *Census) ChooseWhileFull() (chosen []*Root) {
	byKind := c.candidates()
	candidates := slices.Concat(byKind[:]...)
	candidates = slices.DeleteFunc(candidates, func(root *Root) bool {
		return root.Size-root.Cost < max(c.worthwhile(), root.Size/cheap)
	})
	slices.SortFunc(candidates, emptiestFirst)
	var cost int64
	for _, root := range candidates {
		if cost+root.Cost <= reserveBytes {
			cost += root.Cost
			chosen = append(chosen, root)
		}
	}
	if chosen == nil && len(candidates) > 0 {
		return []*Root{slices.MinFunc(candidates, func(a, b *Root) int { return cmp.Compare(a.Cost, b.Cost) })}
	}
	return chosen
}

// candidates returns by kind the stranded roots that can be vacated, the emptiest first.
func (c *Census) candidates() (byKind [catalog.Ledger + 1][]*Root) {
	for id, root := range c.Roots {
		if root.stranded() && !root.Stuck {
			byKind[id.Kind()] = append(byKind[id.Kind()], root)
		}
	}
	for _, roots := range byKind {
		slices.SortFunc(roots, emptiestFirst)
	}
	return byKind
}

// emptiestFirst orders roots by the bytes that are copied for each byte freed.
func emptiestFirst(a, b *Root) int {
	price := func(r *Root) float64 { return float64(r.Cost) / float64(r.Dead()) }
	return cmp.Or(cmp.Compare(price(a), price(b)), cmp.Compare(a.ID, b.ID))
}

// Overcrowded returns the crowded streams, if together they have too many commits.
func (c *Census) Overcrowded() []Crowd {
	var commits int64
	for _, crowd := range c.Crowded {
		commits += crowd.Commits
	}
	if commits < crowdLimit {
		return nil
	}
	return c.Crowded
}
