package bookkeeper

import (
	"bytes"
	"maps"
	"net"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// A ledger's node holds this line, and then a message with its length before it.
const metadataHeader = "BookieMetadataFormatVersion\t3\n"

// The fields of that message.
const (
	fieldWriteQuorum = iota + 1
	fieldEnsembleSize
	fieldLength
	fieldLast
	fieldState
	fieldFragment // 1 bookie, repeated   2 first entry
	fieldDigestType
	fieldPassword
	fieldAckQuorum
	fieldCreated
	fieldLabel // 1 key   2 value
)

const (
	stateOpen, stateClosed = 1, 3 // between them, another client is recovering it
	digestCRC32C           = 3
)

// metadata is what a ledger's node says. It is not modified once it is shared.
type metadata struct {
	// number is the ledger's ID in BookKeeper, and node is where this was read.
	number int64
	node   node

	writeQuorum, state, length int64
	// fragments rise, from entry 0. We write one, and re-replication changes its bookies.
	fragments []fragment
	labels    map[string]string
	fields    message
}

type fragment struct {
	first   int64
	bookies []string
}

func wrapMetadata(m message) []byte { return protowire.AppendBytes([]byte(metadataHeader), m) }

// newMetadata encodes an open ledger whose every entry goes to all of its bookies.
func newMetadata(bookies []string, ackQuorum int, createdMillis int64, labels map[string]string) []byte {
	var ensemble message
	for _, bookie := range bookies {
		ensemble = ensemble.bytes(1, []byte(bookie))
	}
	m := message{}.int(fieldWriteQuorum, int64(len(bookies))).int(fieldEnsembleSize, int64(len(bookies))).
		int(fieldLength, 0).int(fieldLast, -1).int(fieldState, stateOpen).bytes(fieldFragment, ensemble.int(2, 0)).
		int(fieldDigestType, digestCRC32C).bytes(fieldPassword, nil).int(fieldAckQuorum, int64(ackQuorum)).int(fieldCreated, createdMillis)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		m = m.bytes(fieldLabel, message{}.bytes(1, []byte(key)).bytes(2, []byte(labels[key])))
	}
	return wrapMetadata(m)
}

// closedAt encodes the ledger as closed. It keeps the fields that we do not know.
func (md *metadata) closedAt(last, length int64) []byte {
	var m message
	_ = md.fields.each(func(f field) error { // it has been parsed once
		if f.number != fieldLength && f.number != fieldLast && f.number != fieldState {
			m = append(m, f.whole...)
		}
		return nil
	})
	return wrapMetadata(m.int(fieldLength, length).int(fieldLast, last).int(fieldState, stateClosed))
}

func parseMetadata(data []byte) (*metadata, error) {
	data, found := bytes.CutPrefix(data, []byte(metadataHeader))
	fields, size := protowire.ConsumeBytes(data)
	if !found || size < 0 {
		return nil, errMalformed
	}
	md := &metadata{fields: fields, labels: map[string]string{}}
	err := md.fields.each(func(f field) error {
		switch f.number {
		case fieldWriteQuorum:
			md.writeQuorum = f.int
		case fieldLength:
			md.length = f.int
		case fieldState:
			md.state = f.int
		case fieldLabel:
			pair, err := f.bytes.pick(1, 2)
			md.labels[string(pair[0].bytes)] = string(pair[1].bytes)
			return err
		case fieldFragment:
			return md.addFragment(f.bytes)
		}
		return nil
	})
	if err != nil || len(md.fragments) == 0 || md.fragments[0].first != 0 || md.writeQuorum < 1 ||
		slices.ContainsFunc(md.fragments, func(f fragment) bool { return int64(len(f.bookies)) < md.writeQuorum }) {
		return nil, errMalformed
	}
	return md, nil
}

func (md *metadata) addFragment(m message) error {
	var added fragment
	err := m.each(func(f field) error {
		switch f.number {
		case 1:
			added.bookies = append(added.bookies, string(f.bytes))
		case 2:
			added.first = f.int
		}
		return nil
	})
	if n := len(md.fragments); n > 0 && added.first <= md.fragments[n-1].first {
		return errMalformed
	}
	md.fragments = append(md.fragments, added)
	return err
}

// replicas returns the bookies that an entry was sent to. Successive entries begin at successive ones.
func (md *metadata) replicas(entry int64) []string {
	var ensemble []string
	for _, f := range md.fragments {
		if f.first <= entry {
			ensemble = f.bookies
		}
	}
	first := entry % int64(len(ensemble))
	return slices.Concat(ensemble[first:], ensemble[:first])[:md.writeQuorum]
}

// tail returns the bookies that a writer would be sending to.
func (md *metadata) tail() []string { return md.fragments[len(md.fragments)-1].bookies }

// parseRegistration returns the address that a bookie has published, or "". Its
// field 6 is an endpoint, of 2 port, 3 host and 4 protocol.
func parseRegistration(m message) (address string) {
	_ = m.each(func(f field) error { // what came before a malformed field is still good
		if e, err := f.bytes.pick(2, 3, 4); err == nil && f.number == 6 && string(e[2].bytes) == "bookie-rpc" && address == "" {
			address = net.JoinHostPort(string(e[1].bytes), strconv.FormatInt(e[0].int, 10))
		}
		return nil
	})
	if !isAddress(address) {
		return ""
	}
	return address
}
