package read

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/findings"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// VerifyCopy checks that a copy of the engine's store has every byte that the copy's own catalog needs. It only
// reads the copy, and compares checksums without decoding entries, so it is much faster than [Engine.Verify].
//
// If there is damage, the error is class Damaged, and names the first place and its file in the engine's store.
// Damage that the store has too then shows in its diagnosis.
func (e wired) VerifyCopy(ctx context.Context, copied provider.Set) error {
	if err := e.checkOpen(); err != nil {
		return err
	}
	cat, err := catalog.Open(ctx, copied)
	if outcome.ClassOf(err) == outcome.WrongStore {
		return outcome.Wrap(outcome.Damaged, err, "the store's record or one of its markers is missing or wrong")
	}
	if err != nil {
		return err
	}
	cat.Opener.SumsOnly = true
	var first *outcome.Error
	v := verifier{e: &Engine{cat: cat}, ofCopy: true}
	v.opts.OnDamage = func(damage *outcome.Error) { first = cmp.Or(first, damage) }
	if err := v.all(ctx); err != nil || first == nil {
		return err
	}
	damage := outcome.Restate(first, outcome.KnownNotCommitted)
	if root := v.found.list[0].Root; root != 0 {
		damage.Detail += "; the file is " + e.cat.Place(root)
		if damage.Damage != nil {
			damage.Err = nil // it would name the copy's file
		}
	}
	if v.report.Damaged > 1 {
		damage.Detail += fmt.Sprintf("; it is the first of %d damaged places", v.report.Damaged)
	}
	// A diagnosis reads these bytes again in the store itself. It could not do that for the catalog's records.
	ofBytes := slices.DeleteFunc(v.found.list, func(entry findings.Entry) bool { return entry.InCatalog })
	_ = findings.Add(ctx, e.cat, ofBytes) // the caller is told either way
	return damage
}
