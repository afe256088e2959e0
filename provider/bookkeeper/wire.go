package bookkeeper

import (
	"cmp"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/encoding/protowire"
)

// This is version 3 of the bookies' protocol. A packet is a length of four bytes and a message:
//
//	request   1 header   100 read or 101 add
//	reply     1 header   2 status   100 read or 101 add
//	header    1 version  2 operation  3 ticket, which pairs a reply with its request
//	read      1 ledger   2 entry   3 key   100 flag;  in a reply, 4 body
//	add       1 ledger   2 entry   3 key   4 body
//
// A body is five big-endian numbers, and the data:
//
//	ledger:8  entry:8  last confirmed entry:8  ledger's length so far:8  CRC32C of the rest:4
const (
	opRead, opAdd       = 1, 2
	fieldRead, fieldAdd = 100, 101
	digestAt, dataAt    = 32, 36

	// entryBytes is part of the format: positions depend on it. It is far below a bookie's
	// limit of 5 MiB, because reading one block costs a whole entry.
	entryBytes = 64 << 10
	maxReply   = 2 * entryBytes
	// lastEntry asks a bookie for the last that it has.
	lastEntry = -1
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// masterKey is what BookKeeper derives from an empty password. Any other would guard
	// nothing, since the password is in the ledger's metadata.
	masterKey = sha1.Sum([]byte("ledger"))

	errDigest = errors.New("the entry fails its digest")
)

// status is a bookie's refusal.
type status int64

const (
	noLedger status = 402
	noEntry  status = 403
	fenced   status = 504
	readOnly status = 505
	tooBusy  status = 506
)

func (s status) Error() string {
	text := map[status]string{noLedger: "no such ledger", noEntry: "no such entry", fenced: "the ledger is fenced", readOnly: "read-only", tooBusy: "too many requests"}
	return fmt.Sprintf("%s (status %d)", cmp.Or(text[s], "refused"), int64(s))
}

func isMissing(err error) bool { return errors.Is(err, noLedger) || errors.Is(err, noEntry) }

// request is never modified, so several connections can send the same one.
type request struct {
	ticket int64
	packet []byte
}

// begin returns a packet up to the end of its operation's fields, with room for more bytes of those.
func begin(ticket, op int64, number protowire.Number, fields message, more int) message {
	header := make(message, 0, 16).int(1, 3).int(2, op).int(3, ticket)
	m := append(make(message, 4, 32+len(fields)+more).bytes(1, header).open(number, len(fields)+more), fields...)
	binary.BigEndian.PutUint32(m, uint32(len(m)-4+more))
	return m
}

func readRequest(ticket, ledger, entry int64, fence bool) request {
	fields := make(message, 0, 64).int(1, ledger).int(2, entry)
	if fence {
		fields = fields.bytes(3, masterKey[:]).int(100, 1)
	}
	return request{ticket, begin(ticket, opRead, fieldRead, fields, 0)}
}

// entry is a body.
type entry struct {
	ledger, id, confirmed, length int64
	data                          []byte
}

func addRequest(ticket int64, e entry) request {
	size := dataAt + len(e.data)
	m := begin(ticket, opAdd, fieldAdd, make(message, 0, 64).int(1, e.ledger).int(2, e.id).bytes(3, masterKey[:]).open(4, size), size)
	for _, v := range [...]int64{e.ledger, e.id, e.confirmed, e.length} {
		m = binary.BigEndian.AppendUint64(m, uint64(v))
	}
	m = binary.BigEndian.AppendUint32(m, digest(m[len(m)-digestAt:], e.data))
	return request{ticket, append(m, e.data...)}
}

func digest(numbers, data []byte) uint32 {
	return crc32.Update(crc32.Checksum(numbers, castagnoli), castagnoli, data)
}

// parseEntry verifies that a body is intact, and is the one that was asked for.
func parseEntry(body []byte, ledger, id int64) (entry, error) {
	if len(body) < dataAt || binary.BigEndian.Uint32(body[digestAt:]) != digest(body[:digestAt], body[dataAt:]) {
		return entry{}, errDigest
	}
	number := func(i int) int64 { return int64(binary.BigEndian.Uint64(body[8*i:])) }
	e := entry{number(0), number(1), number(2), number(3), body[dataAt:]}
	if e.ledger != ledger || (e.id != id && id != lastEntry) || len(e.data) > entryBytes {
		return entry{}, errDigest
	}
	return e, nil
}

// reply has a status or the connection's failure in err, or else the body of a read.
type reply struct {
	body []byte
	err  error
}

func parseReply(m message) (ticket int64, r reply, err error) {
	top, err := m.pick(1, 2, fieldRead)
	header, headerErr := top[0].bytes.pick(3)
	read, readErr := top[2].bytes.pick(4)
	// A status that is absent, or is not a number, must not pass for success.
	if cmp.Or(err, headerErr, readErr) != nil || header[0].whole == nil || top[1].whole == nil || top[1].whole[0]&7 != byte(protowire.VarintType) {
		return 0, r, errMalformed
	}
	if top[1].int != 0 {
		return header[0].int, reply{err: status(top[1].int)}, nil
	}
	return header[0].int, reply{body: read[0].bytes}, nil
}
