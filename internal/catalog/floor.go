package catalog

import (
	"cmp"
	"context"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// A host's lease is two records, a Term and a Beat. GC removes them when nobody holds the lease, and
// the lease's terms must still only rise. So the store has one floor, which never falls:
//
//   - A lease's records are removed only while the floor is at or above its term.
//   - A new term is above both the lease's last term and the floor.
//   - Creating the records is conditional on the floor. Their absence can repeat, but not with the
//     same floor, because whoever had the lease in between had a term above that floor.
//
// The floor is a Term in the empty namespace, which no host can name. The first release does not
// read it, and starts a removed lease from term 1. The second rule puts that right at the next change of holder.
//
// Every new lease needs the floor, and nothing else can tell what it was. So it has a copy, written in the same transaction.
var floorKey, floorCopyKey = hostKey(kindTerm, "", ""), hostKey(kindTerm, "", "copy")

func isFloorKey(key string) bool { return key == floorKey || key == floorCopyKey }

// termFloor is the floor and its copy, at one moment. Both are absent until a lease is removed.
type termFloor [2]Term

func newTermFloor() *termFloor {
	return &termFloor{{Stored: at(floorKey)}, {Stored: at(floorCopyKey)}}
}

func (f *termFloor) records() []record { return []record{&f[0], &f[1]} }

// conditions returns those under which the floor is as it was read.
func (f *termFloor) conditions() []provider.KV { return []provider.KV{f[0].KV, f[1].KV} }

// sound reports whether one of the two records exists and can be read.
func (f *termFloor) sound(i int) bool { return f[i].Exists() && f[i].Err == nil }

// number returns the floor, or 0 if neither record is sound.
func (f *termFloor) number() (n uint64) {
	for i := range f {
		if f.sound(i) {
			n = max(n, f[i].Number)
		}
	}
	return n
}

// err returns why the floor is not known, or nil.
func (f *termFloor) err() error {
	if err := cmp.Or(f[0].newer(), f[1].newer()); err != nil {
		return err
	}
	damage := cmp.Or(f[0].Err, f[1].Err)
	if damage == nil || f.sound(0) || f.sound(1) {
		return nil
	}
	return outcome.Wrap(outcome.ClassOf(damage), damage,
		"no copy of the floor beneath leases' terms can be read, so no lease can be created or removed until you restore the metadata from a backup")
}

// raiseFloor brings a floor that is known up to at least a term, mends either record from the other, and changes f to match.
func (c *Catalog) raiseFloor(ctx context.Context, f *termFloor, term uint64) error {
	known := f.err() == nil
	if !known || (term <= f.number() && f.sound(0) == f.sound(1)) {
		return nil
	}
	txn := provider.Txn{If: f.conditions()}
	term = max(term, f.number())
	for i := range f {
		f[i] = Term{Stored: at(f[i].KV.Key), Number: term}
		txn.Then = append(txn.Then, f[i].Put())
	}
	return c.Apply(ctx, txn)
}
