package catalog

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// RootKind says which provider holds a root.
type RootKind uint8

const (
	Object RootKind = iota
	Ledger
)

func (k RootKind) String() string { return [...]string{"object", "ledger"}[k] }

// RootID names an object or a ledger. Bit 62 is its kind, and the bits below are random.
// Roots that were reserved together differ only in their last byte: see [NewRoots].
type RootID uint64

func (id RootID) Kind() RootKind { return RootKind(id >> 62 & 1) }

func (id RootID) String() string { return string(id.appendName(make([]byte, 0, 32))) }

func (id RootID) appendName(b []byte) []byte {
	return appendHex(append(append(b, id.Kind().String()...), '-'), uint64(id))
}

// appendHex adds 16 digits. Each read of an object makes its key, and package fmt would take a twentieth of a point read.
func appendHex(b []byte, n uint64) []byte {
	return hex.AppendEncode(b, binary.BigEndian.AppendUint64(make([]byte, 0, 8), n))
}

// ParseRootID is the inverse of String.
func ParseRootID(text string) (RootID, error) {
	var id RootID
	if _, err := fmt.Sscanf(text[min(len("object-"), len(text)):], "%x", &id); err != nil || id.String() != text {
		return 0, outcome.New(outcome.Invalid, "%.60q is not the name of an object or a ledger", text)
	}
	return id, nil
}

// Root is the life cycle of an object or ledger. It exists before the bytes do, and
// every transaction that adds or moves a ref is conditional on its being unchanged.
type Root struct {
	Stored
	Counter uint64
	State   outcome.RootState
	// Owner is the lease that reserved it, and Since is when it last changed.
	Owner uint64
	Since int64
	// Seen says that GC has found its bytes, so that their creation cannot still be on its way.
	Seen bool
	// Absences counts the separated checks that found nothing, once it is deleted.
	Absences uint8
}

func (*Root) Kind() byte { return kindRoot }

func (r *Root) Fields(c *format.Codec) {
	format.Uint(c, &r.Counter)
	format.Uint(c, &r.State)
	format.Fixed(c, &r.Owner)
	format.Fixed(c, &r.Since)
	format.Bool(c, &r.Seen)
	format.Uint(c, &r.Absences)
}

// NewRoot returns a root with a fresh name, not yet stored.
func NewRoot(kind RootKind, owner uint64) Root {
	return Root{Stored: at(rootKey(RootID(NewID() | uint64(kind)<<62))), State: outcome.RootActive, Owner: owner}
}

// NewRoots returns n roots, at most 255, as one family: their fresh names differ only in the last byte.
// They tend to die together, and then one scan finds their refs and one listing their objects.
func NewRoots(kind RootKind, owner uint64, n int) []Root {
	roots := slices.Repeat([]Root{NewRoot(kind, owner)}, n)
	if n > 1 {
		family := roots[0].ID().Family()
		for i := range roots {
			roots[i].Stored = at(rootKey(family + RootID(i+1)))
		}
	}
	return roots
}

// Family returns the ID without its last byte.
func (id RootID) Family() RootID { return id &^ 0xff }

// ListFamily returns the sizes of the objects that a listing shows of a family. A listing can be
// stale or short, so it only discovers.
func (c *Catalog) ListFamily(ctx context.Context, family RootID) (map[RootID]int64, error) {
	first := c.ObjectKey(family)
	objects, next, err := c.Objects.List(ctx, first[:len(first)-len("00")], "", 1000)
	if err != nil {
		return nil, notWritten(err)
	}
	if next != "" {
		return nil, outcome.New(outcome.Unavailable, "the objects of the family of %s did not come in one page", family)
	}
	sizes := map[RootID]int64{}
	for _, object := range objects {
		if id, err := ParseRootID(strings.TrimPrefix(object.Key, c.ObjectPrefix())); err == nil {
			sizes[id] = object.Size
		}
	}
	return sizes, nil
}

func (r *Root) ID() RootID { return RootID(number(r.KV.Key, 0)) }

// Save adds to txn that the stored root is as it was read, and replaces it by r.
func (r *Root) Save(txn *provider.Txn, now int64) {
	r.Counter++
	r.Since = now
	txn.If = append(txn.If, r.KV)
	txn.Then = append(txn.Then, put(r))
}

// Roots reads the records of some roots, which need not exist.
func (c *Catalog) Roots(ctx context.Context, ids ...RootID) ([]Root, error) {
	roots := make([]Root, len(ids))
	records := make([]record, len(ids))
	for i, id := range ids {
		roots[i].Stored = at(rootKey(id))
		records[i] = &roots[i]
	}
	return roots, c.getSure(ctx, records...)
}

// ConfirmOrphan returns nil if a commit finds that a root has no record, and class Conflict if it has one.
// A read is not proof enough for a deletion, because a replica that lags can answer it.
func (c *Catalog) ConfirmOrphan(ctx context.Context, id RootID) error {
	store := storeRecord{Stored: at(storeKey)}
	if err := c.fetch(ctx, []record{&store}); err != nil {
		return err
	}
	if err := c.shows(&store); err != nil {
		return err
	}
	// The write changes nothing. It keeps a provider from taking the transaction for a read.
	absent := provider.KV{Key: rootKey(id)}
	return c.Apply(ctx, provider.Txn{If: []provider.KV{store.KV, absent}, Then: []provider.KV{absent}})
}

// RootPage returns the roots among the first limit records above after, and the ID to
// go on from, which is 0 at the end. A record that cannot be decoded goes to damaged.
func (c *Catalog) RootPage(ctx context.Context, after RootID, limit int, damaged func(error)) (roots []Root, last RootID, err error) {
	s := under(kindRoot).from(uint64(after) + 1)
	kvs, err := c.Meta.Scan(ctx, s.start, s.end, limit)
	for _, kv := range kvs {
		var root Root
		if err := decode(kv, &root); err != nil {
			damaged(err)
		} else {
			roots = append(roots, root)
		}
	}
	if len(kvs) == limit {
		last = RootID(number(kvs[limit-1].Key, 0))
	}
	return roots, last, notWritten(err)
}

// AllRoots yields every root.
func (c *Catalog) AllRoots(ctx context.Context) iter.Seq2[Root, error] {
	return all[Root](ctx, c, under(kindRoot))
}

// Ref says that a stream needs a root, for its commits or for one generation.
type Ref struct {
	Stored
	// End is the exclusive end of the stream's last entry in the root.
	End stream.Offset
	// View is that of the generation, or 0 for commits.
	View stream.View
}

func (*Ref) Kind() byte { return kindRef }

func (r *Ref) Fields(c *format.Codec) {
	format.Uint(c, &r.End)
	format.Uint(c, &r.View)
}

// Stream returns the stream that needs the root, or 0 for a host's blob.
func (r *Ref) Stream() stream.ID { return stream.ID(number(r.KV.Key, 1)) }

// Generation returns the number of the generation, or 0 for commits.
func (r *Ref) Generation() uint64 { return number(r.KV.Key, 2) }

// endOfRefs sorts after every ref of a root. Marking the root stores it, so that a
// scan which comes back short or empty cannot pass for one that found no live ref.
func endOfRefs(root RootID) string { return key(kindRef, uint64(root), math.MaxUint64) }

// Move is Save for a change of state. The mark also stores the key that ends the root's
// refs, and the step out of Marked removes it.
func (r *Root) Move(txn *provider.Txn, from outcome.RootState, now int64) {
	end := Ref{Stored: at(endOfRefs(r.ID()))}
	r.Save(txn, now)
	if r.State == outcome.RootMarked {
		txn.Then = append(txn.Then, put(&end))
	} else if from == outcome.RootMarked {
		txn.Then = append(txn.Then, end.Delete())
	}
}

// Refs yields the refs to a root. If the root is marked, the sequence ends with an
// error unless the scan proves itself complete.
func (c *Catalog) Refs(ctx context.Context, root RootID, marked bool) iter.Seq2[Ref, error] {
	return func(yield func(Ref, error) bool) {
		for ref, err := range all[Ref](ctx, c, under(kindRef, uint64(root))) {
			if ref.KV.Key == endOfRefs(root) || !yield(ref, err) {
				return
			}
		}
		if marked { // most likely another collector has moved it on
			yield(Ref{}, outcome.New(outcome.Conflict, "the scan of the refs of %s did not reach their end", root))
		}
	}
}

// RefSet is what a scan found under one root.
type RefSet struct {
	Refs []Ref
	// Ended says that the scan reached the last key, which a mark stores.
	Ended bool
	// Damaged says that Refs lacks a record that could not be decoded.
	Damaged bool
}

// RefPage reads with one scan, of up to limit records, the refs of some roots, which must be in rising order.
// It returns a set for each of the first roots, and stops before the one whose refs may go on past the page.
func (c *Catalog) RefPage(ctx context.Context, roots []RootID, limit int) ([]RefSet, error) {
	first, last := under(kindRef, uint64(roots[0])), under(kindRef, uint64(roots[len(roots)-1]))
	kvs, err := c.Meta.Scan(ctx, first.start, last.end, limit)
	if err != nil {
		return nil, notWritten(err)
	}
	rootOf := func(kv provider.KV) RootID { return RootID(number(kv.Key, 0)) }
	if len(kvs) >= limit {
		whole, _ := slices.BinarySearch(roots, rootOf(kvs[len(kvs)-1]))
		roots = roots[:whole]
	}
	sets := make([]RefSet, len(roots))
	for _, kv := range kvs {
		i, wanted := slices.BinarySearch(roots, rootOf(kv))
		if !wanted {
			continue
		}
		if kv.Key == endOfRefs(roots[i]) {
			sets[i].Ended = true
			continue
		}
		var ref Ref
		if err := decode(kv, &ref); err != nil {
			sets[i].Damaged = true
			continue
		}
		sets[i].Refs = append(sets[i].Refs, ref)
	}
	return sets, nil
}

// Protects returns nil if the catalog keeps GC from deleting a source's root:
// the root is not past Marked, and has a ref that reaches as far as the source.
// generation is its number, or 0 for a commit.
func (c *Catalog) Protects(ctx context.Context, id stream.ID, source *Source, generation uint64) error {
	if source.Lost { // it has no root
		return nil
	}
	root := Root{Stored: at(rootKey(source.Root))}
	ref := Ref{Stored: at(key(kindRef, uint64(source.Root), uint64(id)))}
	if generation != 0 {
		ref.KV.Key = key(kindRef, uint64(source.Root), uint64(id), generation)
	}
	if err := c.getSure(ctx, &root, &ref); err != nil {
		return err
	}
	if !root.Exists() || root.State > outcome.RootMarked || ref.End < source.End {
		return source.Damage(source.Range, outcome.New(outcome.Damaged, "the catalog does not protect its root"))
	}
	return nil
}

// Need is a ref together with the records that say whether it is live.
type Need struct {
	Ref
	Layout Layout
	// Listed says that the generation is not retired, if the referrer is one.
	Listed bool
}

// Needs reads, at one moment, the records that say whether some refs are live.
func (c *Catalog) Needs(ctx context.Context, refs []Ref) ([]Need, error) {
	needs, gens := make([]Need, len(refs)), make([]Generation, len(refs))
	layouts := map[stream.ID]*Layout{}
	var records []record
	for i, ref := range refs {
		if id := ref.Stream(); layouts[id] == nil {
			layouts[id] = &Layout{Stored: at(layoutKey(id))}
			records = append(records, layouts[id])
		}
		if ref.Generation() != 0 {
			gens[i].Stored = at(generationKey(ref.Stream(), ref.View, ref.End, ref.Generation()))
			records = append(records, &gens[i])
		}
	}
	if err := c.getSure(ctx, records...); err != nil {
		return nil, err
	}
	for i, ref := range refs {
		needs[i] = Need{Ref: ref, Layout: *layouts[ref.Stream()], Listed: gens[i].Exists()}
	}
	return needs, nil
}

// SweepRefs removes the refs of a root, which must be past Marked.
func (c *Catalog) SweepRefs(ctx context.Context, root RootID) error {
	return c.sweep(ctx, under(kindRef, uint64(root)))
}
