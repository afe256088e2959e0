package bucketlog

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/headwater-log/headwater/outcome"
)

// docs/formats.md draws all of these.

const (
	// Prefix begins the key of every object that the provider keeps for itself.
	Prefix = "headwater.log/"

	idKey    = Prefix + "id"
	idFormat = "headwater log %d %016x\n"
	// version covers every name and byte below Prefix.
	version = 1

	// minObjectBytes is what log objects are padded to, so that one ranged GET can fetch one whose size is not known.
	minObjectBytes = 4 << 10
	// maxHeaderBytes bounds the changes of one object.
	maxHeaderBytes = 1 << 30
)

type digest = [sha256.Size]byte

var (
	order      = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func newID() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return order.Uint64(b[:]) | 1
}

// logID is in every key, so that a process which outlives its store cannot write into the next one in that place.
type logID uint64

func (id logID) text() []byte { return fmt.Appendf(nil, idFormat, version, uint64(id)) }

func parseID(text []byte) (id logID, err error) {
	var found int
	_, _ = fmt.Sscanf(string(text), idFormat, &found, &id) // what it leaves out fails the comparison
	if found > version {
		return 0, outcome.New(outcome.NewerFormat, "%s has format %d; this version reads up to %d", idKey, found, version)
	}
	if id == 0 || !bytes.Equal(text, id.text()) {
		return 0, outcome.New(outcome.Damaged, "%s is not the ID of a log", idKey)
	}
	return id, nil
}

// The folders of a log.
const (
	objectsFolder   = "log/"
	floorsFolder    = "floor/"
	snapshotsFolder = "snapshot/"
	leftFolder      = "left/"
)

func (id logID) path(rest string) string { return fmt.Sprintf("%s%016x/%s", Prefix, uint64(id), rest) }

func (id logID) key(folder string, n uint64) string {
	return id.path(fmt.Sprintf("%s%016x", folder, n))
}

// logOf returns the log that a key belongs to, or 0.
func logOf(key string) logID {
	folder, _, nested := strings.Cut(strings.TrimPrefix(key, Prefix), "/")
	id, err := strconv.ParseUint(folder, 16, 64)
	if err != nil || !nested {
		return 0
	}
	return logID(id)
}

// numberOf returns the number that the last part of a key begins with, or 0.
func numberOf(key string) uint64 {
	digits, _, _ := strings.Cut(key[strings.LastIndex(key, "/")+1:], "-")
	n, err := strconv.ParseUint(digits, 16, 64)
	if err != nil {
		return 0
	}
	return n
}

// sealed returns the bytes of a struct of fixed size, and their checksum.
func sealed[T floor | preamble](fields T) []byte {
	b, _ := binary.Append(nil, order, fields) // these types always encode
	return order.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// unseal is the reverse of sealed, and reports whether data begins with a sound T.
func unseal[T floor | preamble](data []byte) (fields T, sound bool) {
	_, err := binary.Decode(data, order, &fields)
	return fields, err == nil && bytes.HasPrefix(data, sealed(fields))
}

// position is an object of the log. The zero value is the start.
type position struct {
	Seq  uint64
	Hash digest
}

// floor says that a snapshot has the replica as it was at a position. The zero value is that of a log which has none.
type floor struct {
	Number uint64
	At     position
	// Nonce tells the snapshot from those of others who tried to publish this floor.
	Nonce uint64
	Size  int64
	Sum   digest
}

func (f *floor) snapshotKey(id logID) string {
	return fmt.Sprintf("%s-%016x", id.key(snapshotsFolder, f.Number), f.Nonce)
}

// preamble begins a log object. The changes follow it, and then the frame. The object's hash is that of its preamble.
type preamble struct {
	Seq, Writer uint64
	Previous    digest
	// The frame, if FrameBytes is not 0, lies at FramePos in Ledger.
	Ledger, FramePos, FrameBytes uint64
	ChangesBytes                 uint32
	ChangesSum                   digest
}

var preambleBytes = len(sealed(preamble{}))

func (p *preamble) position() position { return position{p.Seq, sha256.Sum256(sealed(*p))} }

// headerBytes is where the frame begins.
func (p *preamble) headerBytes() int { return preambleBytes + int(p.ChangesBytes) }

// change puts a value, or with none deletes a key. If it has an end, it deletes all the keys up to that.
type change struct {
	key, end string
	value    []byte
}

func appendField[T string | []byte](b []byte, field T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

func (c *change) appendTo(b []byte) []byte {
	return appendField(appendField(appendField(b, c.key), c.end), c.value)
}

// header is a log object without its frame.
type header struct {
	preamble
	changes []change
}

// encode fills in the rest of the preamble, and returns the object.
func (h *header) encode(frame []byte) []byte {
	object := make([]byte, preambleBytes, minObjectBytes+len(frame))
	for i := range h.changes {
		object = h.changes[i].appendTo(object)
	}
	changes := object[preambleBytes:]
	h.FrameBytes, h.ChangesBytes, h.ChangesSum = uint64(len(frame)), uint32(len(changes)), sha256.Sum256(changes)
	copy(object, sealed(h.preamble))
	object = append(object, frame...)
	return append(object, make([]byte, max(minObjectBytes-len(object), 0))...)
}

func decodePreamble(object []byte) (preamble, bool) {
	p, sound := unseal[preamble](object)
	return p, sound && p.ChangesBytes <= maxHeaderBytes && p.FramePos|p.FrameBytes < 1<<62
}

// decodeChanges returns changes that share no memory with data, and reports whether they are sound.
func (p *preamble) decodeChanges(data []byte) (changes []change, sound bool) {
	sound = sha256.Sum256(data) == p.ChangesSum
	field := func() []byte {
		size, n := binary.Uvarint(data)
		sound = sound && n > 0 && size <= uint64(len(data)-n)
		if !sound || size == 0 {
			data = data[max(n, 0):]
			return nil
		}
		found := data[n:][:size]
		data = data[n+int(size):]
		return found
	}
	for sound && len(data) > 0 {
		c := change{key: string(field()), end: string(field()), value: bytes.Clone(field())}
		sound = sound && c.isSound()
		changes = append(changes, c)
	}
	return changes, sound
}
