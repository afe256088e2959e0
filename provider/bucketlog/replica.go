package bucketlog

import (
	"encoding/binary"
	"iter"

	"github.com/tidwall/btree"

	"github.com/headwater-log/headwater/provider"
)

// The first byte of a key in the replica says what it is. Numbers are big-endian, and take eight bytes.
const (
	recordKind = "r" // and a key of the Meta provider: its value
	markerKind = "m" // the ledgers' marker
	ledgerKind = "l" // and a ledger: when it was created
	frameKind  = "f" // and a ledger, and a frame's end: its object, its offset there, and its size
	writerKind = "w" // and a writer: its last object
)

// recordOverhead is about what the replica spends on a record beside its key and its value.
const recordOverhead = 64

func numbers(all ...uint64) (b []byte) {
	for _, n := range all {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return b
}

func keyOf(kind string, parts ...uint64) string { return kind + string(numbers(parts...)) }

// nth returns one of the numbers in a value, or in a key without its kind.
func nth[T string | []byte](b T, i int) uint64 { return binary.BigEndian.Uint64([]byte(b[8*i:][:8])) }

// isSound reports whether the replica could hold what a change writes.
func (c *change) isSound() bool {
	if c.key == "" || c.value == nil {
		return c.key != ""
	}
	switch sizes := [2]int{len(c.key), len(c.value)}; c.key[:1] {
	case recordKind, markerKind:
		return true
	case ledgerKind, writerKind:
		return sizes == [2]int{1 + 8, 8}
	case frameKind:
		return sizes == [2]int{1 + 16, 24}
	}
	return false
}

// replica is the log's contents up to a position. Once others can see one, it never changes.
type replica struct {
	// log is 0 while the bucket has none.
	log  logID
	at   position
	tree *btree.Map[string, []byte]
	// bytes is about the memory that it takes.
	bytes int64
	// logged is the changes and deleted frames that it has taken in, in bytes. A snapshot would let those go.
	logged int64
}

func emptyReplica(log logID) *replica {
	return &replica{log: log, tree: new(btree.Map[string, []byte])}
}

// fork returns a copy that can be changed, in constant time. Only one goroutine may call it on a replica.
func (r *replica) fork() *replica {
	next := *r
	next.tree = r.tree.Copy()
	return &next
}

func (r *replica) get(key string) []byte {
	value, _ := r.tree.Get(key)
	return value
}

func (r *replica) between(start, end string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		r.tree.Ascend(start, func(key string, value []byte) bool { return key < end && yield(key, value) })
	}
}

func (r *replica) isEmpty(start, end string) bool {
	for range r.between(start, end) {
		return false
	}
	return true
}

// withPrefix yields the records whose keys begin with a prefix. The replica's own keys have at most 16 bytes after it.
func (r *replica) withPrefix(prefix string) iter.Seq2[string, []byte] {
	return r.between(prefix, prefix+afterNumbers)
}

var afterNumbers = string(numbers(1<<64-1, 1<<64-1)) + "\xff"

// records yields all of the Meta provider's.
func (r *replica) records(yield func(provider.KV) bool) {
	r.tree.Ascend(recordKind, func(key string, value []byte) bool {
		return key[:1] == recordKind && yield(provider.KV{Key: key[1:], Value: value})
	})
}

func (r *replica) apply(c change) {
	r.logged += int64(len(c.key) + len(c.value))
	if c.end == "" {
		r.set(c.key, c.value)
		return
	}
	var dead []string
	for key, value := range r.between(c.key, c.end) {
		dead = append(dead, key)
		if key[:1] == frameKind {
			r.logged += max(frameAt(key, value).size, minObjectBytes)
		}
	}
	for _, key := range dead {
		r.set(key, nil)
	}
}

func (r *replica) set(key string, value []byte) {
	var old []byte
	if value == nil {
		old, _ = r.tree.Delete(key)
	} else {
		old, _ = r.tree.Set(key, value)
	}
	r.bytes += footprint(key, value) - footprint(key, old)
}

func footprint(key string, value []byte) int64 {
	if value == nil {
		return 0
	}
	return int64(len(key) + len(value) + recordOverhead)
}

func (r *replica) takeIn(h *header) {
	for _, c := range h.changes {
		r.apply(c)
	}
	r.advance(&h.preamble)
}

// advance ends the taking in of an object, whose changes have been applied.
func (r *replica) advance(p *preamble) {
	r.at = p.position()
	r.set(keyOf(writerKind, p.Writer), numbers(p.Seq))
	r.noteFrame(p)
}

func (r *replica) noteFrame(p *preamble) {
	if p.FrameBytes > 0 {
		r.set(keyOf(frameKind, p.Ledger, p.FramePos+p.FrameBytes), numbers(p.Seq, uint64(p.headerBytes()), p.FrameBytes))
	}
}

// lastBy returns the number of a writer's last object, or 0.
func (r *replica) lastBy(writer uint64) uint64 {
	if value := r.get(keyOf(writerKind, writer)); value != nil {
		return nth(value, 0)
	}
	return 0
}

// frame says where one of a ledger is stored.
type frame struct {
	pos, size int64
	// It lies at offset in the log's object seq.
	seq    uint64
	offset int64
}

func frameAt(key string, value []byte) frame {
	size := int64(nth(value, 2))
	return frame{pos: int64(nth(key[1:], 1)) - size, size: size, seq: nth(value, 0), offset: int64(nth(value, 1))}
}

// kept returns the objects that are needed beneath a floor: the fences, and those with a frame of a ledger that exists.
// An object that one replica has taken in and does not keep, no later one keeps.
func (r *replica) kept() map[uint64]bool {
	kept := map[uint64]bool{}
	for _, last := range r.withPrefix(writerKind) {
		kept[nth(last, 0)+1] = true
	}
	for key, value := range r.withPrefix(frameKind) {
		kept[frameAt(key, value).seq] = true
	}
	return kept
}
