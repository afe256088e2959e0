package space

import (
	"testing"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
)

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
