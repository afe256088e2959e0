package catalog

import (
	"encoding/binary"

	"github.com/headwater-log/headwater/stream"
)

// A key is the byte of its record's kind, then big-endian numbers, so that keys
// sort as the numbers do. Commits, pages and generations are keyed by their
// exclusive end: the first key above an offset belongs to the record that holds it.
const (
	kindStore      = 'S'
	kindBinding    = 'B' // kind of root
	kindRollback   = 'R'
	kindName       = 'n' // name
	kindHead       = 'h' // stream
	kindYield      = 'y' // stream
	kindLayout     = 'l' // stream
	kindEpoch      = 'e' // stream, epoch
	kindCommit     = 'c' // stream, end
	kindPage       = 'i' // stream, end
	kindGeneration = 'g' // stream, view, end, number
	kindKeyIndex   = 'X' // stream
	kindKeyRun     = 'x' // stream, root
	kindHold       = 'k' // stream, name
	kindOwner      = 'o' // stream, name
	kindReceipt    = 'j' // receipt
	kindRoot       = 'r' // root
	kindRef        = 'f' // root, stream, and a generation's number if it is the referrer
	kindLease      = 'p' // lease
	kindTask       = 't' // task
	kindHost       = 'u' // namespace, name
	kindTerm       = 'v' // namespace, name
	kindBeat       = 'w' // namespace, name

	storeKey, rollbackKey = string(kindStore), string(kindRollback)
)

func key(kind byte, numbers ...uint64) string {
	b := append(make([]byte, 0, 40), kind)
	for _, n := range numbers {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return string(b)
}

// number returns the i'th number of a key, or 0 if it has none.
func number(key string, i int) uint64 {
	if at := 1 + 8*i; len(key) >= at+8 {
		return binary.BigEndian.Uint64([]byte(key[at : at+8]))
	}
	return 0
}

// span is the keys from start up to, and not including, end.
type span struct{ start, end string }

// under returns the keys that begin with key(kind, numbers...).
func under(kind byte, numbers ...uint64) span { return prefixed(key(kind, numbers...)) }

// prefixed returns the keys that begin with start.
func prefixed(start string) span {
	end := []byte(start)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return span{start, string(end)}
}

// ofStreams returns the keys of one kind that belong to the streams from first to last.
func ofStreams(kind byte, first, last stream.ID) span {
	return span{key(kind, uint64(first)), under(kind, uint64(last)).end}
}

// from narrows s to the keys whose next number is at least n.
func (s span) from(n uint64) span {
	s.start = string(binary.BigEndian.AppendUint64([]byte(s.start), n))
	return s
}

// endingAfter narrows s to the records that end after an offset.
func (s span) endingAfter(o stream.Offset) span { return s.from(uint64(o + 1)) }

func nameKey(name string) string                { return string(kindName) + name }
func headKey(id stream.ID) string               { return key(kindHead, uint64(id)) }
func yieldKey(id stream.ID) string              { return key(kindYield, uint64(id)) }
func layoutKey(id stream.ID) string             { return key(kindLayout, uint64(id)) }
func epochKey(id stream.ID, e uint64) string    { return key(kindEpoch, uint64(id), e) }
func holdKey(id stream.ID, name string) string  { return key(kindHold, uint64(id)) + name }
func rootKey(root RootID) string                { return key(kindRoot, uint64(root)) }
func ownerKey(id stream.ID, name string) string { return key(kindOwner, uint64(id)) + name }
