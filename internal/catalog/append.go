package catalog

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// AppendKeys are the keys of one stream that each of its appends uses.
type AppendKeys struct {
	id         stream.ID
	yield, ref string
	root       RootID
}

// Appends builds the transactions of one group after another, with few allocations.
type Appends struct {
	// Txns lasts until the next Reset. The keys and values in it last for good.
	Txns []provider.Txn

	ops          []provider.KV
	keys         strings.Builder
	values, head format.Codec
	ref          Ref
}

// Reset begins a group of n transactions whose block tables have the given size.
func (a *Appends) Reset(n, tables int) {
	const ops, commitKey, commitAndRef = 6, 17, 72
	const slab = 4 << 10 // small groups share one
	clear(a.ops)
	a.Txns, a.ops = a.Txns[:0], slices.Grow(a.ops[:0], n*ops)
	if size := n * commitKey; a.keys.Cap()-a.keys.Len() < size {
		a.keys.Reset()
		a.keys.Grow(max(size, slab))
	}
	if size := n*commitAndRef + tables; a.values.Room() < size {
		a.values.Reserve(max(size, slab))
	}
}

// Add adds the transaction that commits c to a stream, and makes h the head that it writes.
//
// The transaction has three conditions. The head is unchanged, which fences a former writer.
// Nobody has asked the writer to yield. The root's record is unchanged, so GC has not marked it.
// It makes three writes: the new head, the commit, and the ref that keeps the root from GC.
func (a *Appends) Add(k *AppendKeys, h *Head, root *Root, c *Commit) {
	if k.id == 0 {
		k.id = h.ID()
		k.yield = yieldKey(k.id)
	}
	if k.root != c.Root {
		k.root = c.Root
		k.ref = key(kindRef, uint64(c.Root), uint64(k.id))
	}
	name := [17]byte{kindCommit}
	binary.BigEndian.PutUint64(name[1:], uint64(k.id))
	binary.BigEndian.PutUint64(name[9:], uint64(c.End))
	a.keys.Write(name[:])
	commitKey := a.keys.String()[a.keys.Len()-len(name):]
	commit := a.values.Encode(c)
	a.ref.End = c.End
	ref := a.values.Encode(&a.ref)

	before := h.KV
	h.Counter++
	h.End, h.Total, h.Latest = c.End, c.Total, c.Latest
	// The head gets its own memory: an idle writer keeps it, and must not keep the whole group's.
	a.head.Reserve(len(before.Value) + 8)
	h.KV.Value = a.head.Encode(h)

	n := len(a.ops)
	a.ops = append(a.ops, before, provider.KV{Key: k.yield}, root.KV,
		h.KV, provider.KV{Key: commitKey, Value: commit}, provider.KV{Key: k.ref, Value: ref})
	a.Txns = append(a.Txns, provider.Txn{If: a.ops[n : n+3 : n+3], Then: a.ops[n+3 : n+6 : n+6]})
}

// AddState is Add for a stream that gets no entries, and only the caller state that h has.
func (a *Appends) AddState(h *Head) {
	txn := provider.Txn{If: []provider.KV{{Key: yieldKey(h.ID())}}}
	h.Save(&txn)
	a.Txns = append(a.Txns, txn)
}

// Join makes one transaction of the last n, which share one root, and of with.
func (a *Appends) Join(n int, root *Root, with provider.Txn) {
	first := len(a.Txns) - n
	joined := provider.Txn{If: make([]provider.KV, 0, 2*n+1+len(with.If)), Then: make([]provider.KV, 0, 3*n+len(with.Then))}
	for _, txn := range a.Txns[first:] {
		joined.If = append(joined.If, txn.If[:2]...) // the head and the yield record
		joined.Then = append(joined.Then, txn.Then...)
	}
	if root != nil {
		joined.If = append(joined.If, root.KV)
	}
	joined.If, joined.Then = append(joined.If, with.If...), append(joined.Then, with.Then...)
	a.Txns = append(a.Txns[:first], joined)
}

// JointOperations returns the most that a joint commit of some streams takes for itself: five for each, the root, and its receipt.
func JointOperations(streams int) int { return 5*streams + 1 + 2 }
