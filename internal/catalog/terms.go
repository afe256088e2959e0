package catalog

import (
	"cmp"
	"context"
	"slices"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/provider"
)

// Term says who has one of a host's leases. It changes only when the holder does, so
// that transactions can be conditional on it.
type Term struct {
	Stored
	Number uint64
	// Holder is a nonce, and 0 once the lease is released.
	Holder uint64
	TTL    int64
	Value  []byte

	// floor is the store's floor, from the same read. It is nil in the floor itself.
	floor *termFloor
}

func (*Term) Kind() byte { return kindTerm }

func (t *Term) Fields(c *format.Codec) {
	format.Uint(c, &t.Number)
	format.Fixed(c, &t.Holder)
	format.Uint(c, &t.TTL)
	format.Bytes(c, &t.Value)
}

// Put returns the write that stores the term.
func (t *Term) Put() provider.KV { return put(t) }

// highest returns a term that no holder of the lease has been above.
func (t *Term) highest() uint64 {
	if t.floor == nil {
		return t.Number
	}
	return max(t.Number, t.floor.number())
}

// MayHaveBeenRemoved reports whether the floor allows that GC removed the lease after it had a term.
// A floor that cannot be read rules nothing out.
func (t *Term) MayHaveBeenRemoved(after uint64) bool {
	return t.floor != nil && (t.floor.err() != nil || t.floor.number() >= after)
}

// Beat is the last renewal of a term.
type Beat struct {
	Stored
	Nonce uint64
	At    int64
}

func (*Beat) Kind() byte { return kindBeat }

func (b *Beat) Fields(c *format.Codec) {
	format.Fixed(c, &b.Nonce)
	format.Fixed(c, &b.At)
}

// Put returns the write of a new beat.
func (b *Beat) Put(now int64) provider.KV {
	b.Nonce = NewID()
	b.At = now
	return put(b)
}

// HostLease is the records of one of a host's leases, at one moment.
type HostLease struct {
	Term Term
	Beat Beat
}

// Take returns the transaction that gives the lease to a holder in the next term, and changes l to match.
func (l *HostLease) Take(holder uint64, ttl int64, value []byte, now int64) provider.Txn {
	t := &l.Term
	txn := provider.Txn{If: []provider.KV{t.KV, l.Beat.KV}}
	if !t.Exists() {
		txn.If = append(txn.If, t.floor.conditions()...)
	}
	t.Number, t.Holder, t.TTL, t.Value = t.highest()+1, holder, ttl, value
	txn.Then = []provider.KV{t.Put(), l.Beat.Put(now)}
	return txn
}

// readHostLeases reads leases by the keys of their terms, and the floor, at one moment. A damaged record only has its Err set.
func (c *Catalog) readHostLeases(ctx context.Context, keys ...string) (leases []HostLease, floor *termFloor, err error) {
	leases = make([]HostLease, len(keys))
	floor = newTermFloor()
	records := floor.records()
	for i, key := range keys {
		leases[i] = HostLease{Term{Stored: at(key), floor: floor}, Beat{Stored: at(string(kindBeat) + key[1:])}}
		records = append(records, &leases[i].Term, &leases[i].Beat)
	}
	return leases, floor, c.fetchSure(ctx, records)
}

// HostLease reads one, which need not exist. Damage to the floor stops only a lease that has no records.
func (c *Catalog) HostLease(ctx context.Context, namespace, name string) (HostLease, error) {
	leases, floor, err := c.readHostLeases(ctx, hostKey(kindTerm, namespace, name))
	l := leases[0]
	if !l.Term.Exists() {
		err = cmp.Or(err, floor.err())
	}
	return l, cmp.Or(err, l.Term.Err, l.Beat.Err)
}

// hostLeasePage is how many leases are read at once. Each can have a value of 32 KiB.
const hostLeasePage = 64

// RemoveHostLeases removes each lease that unheld picks, unless it has changed since, and mends the floor. unheld may be
// asked about a lease again. A lease whose records cannot be read stays, and skipped is the first such error.
func (c *Catalog) RemoveHostLeases(ctx context.Context, unheld func(*HostLease) bool) (skipped, err error) {
	rest := under(kindTerm)
	for {
		page, err := c.Meta.Scan(ctx, rest.start, rest.end, hostLeasePage)
		if err != nil || len(page) == 0 {
			return skipped, notWritten(err)
		}
		var keys []string
		for _, kv := range page {
			if !isFloorKey(kv.Key) {
				keys = append(keys, kv.Key)
			}
		}
		err = retry(ctx, func(int) error {
			leases, floor, err := c.readHostLeases(ctx, keys...)
			if err != nil {
				return err
			}
			leases = slices.DeleteFunc(leases, func(l HostLease) bool {
				damage := cmp.Or(floor.err(), l.Term.Err, l.Beat.Err)
				skipped = cmp.Or(skipped, damage)
				return damage != nil || !l.Term.Exists() || !unheld(&l)
			})
			return c.removeHostLeases(ctx, leases, floor)
		})
		if err != nil || len(page) < hostLeasePage {
			return skipped, err
		}
		rest.start = page[len(page)-1].Key + "\x00"
	}
}

// removeHostLeases raises the floor first, which does no harm if the removals then fail.
// Each lease has a transaction of its own, so that one in use does not keep the others.
func (c *Catalog) removeHostLeases(ctx context.Context, leases []HostLease, floor *termFloor) error {
	var highest uint64
	for i := range leases {
		highest = max(highest, leases[i].Term.Number)
	}
	if err := c.raiseFloor(ctx, floor, highest); err != nil {
		return err
	}
	txns := make([]provider.Txn, len(leases))
	for i := range leases {
		t, b := &leases[i].Term, &leases[i].Beat
		txns[i] = provider.Txn{If: append(floor.conditions(), t.KV, b.KV), Then: []provider.KV{t.Delete(), b.Delete()}}
	}
	return cmp.Or(c.Commit(ctx, txns)...)
}
