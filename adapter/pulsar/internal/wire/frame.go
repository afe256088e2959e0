package wire

import (
	"encoding/binary"
	"hash/crc32"

	"google.golang.org/protobuf/encoding/protowire"
)

// A frame is, with sizes of 4 big-endian bytes:
//
//	size | command's size | command | entry, in a Send or a Message
//
// An entry is:
//
//	0x0e01 | CRC-32C of the rest | metadata's size | metadata | payload
const checksumMagic = 0x0e01

// Split returns the parts of a frame that lacks its own size.
func Split(frame []byte) (t Type, command, entry []byte, err error) {
	base, entry, ok := Sized(frame)
	if !ok {
		return 0, nil, nil, ErrMalformed
	}
	var holder protowire.Number
	err = Each(base, func(n protowire.Number, varint uint64, value, _ []byte) error {
		if n == 1 {
			t = Type(varint)
		} else if value != nil {
			holder, command = n, value
		}
		return nil
	})
	if err != nil || (holder != 0 && Type(holder) != t) {
		return 0, nil, nil, ErrMalformed
	}
	return t, command, entry, nil
}

// Sized cuts off bytes that follow their size.
func Sized(data []byte) (item, rest []byte, ok bool) {
	if len(data) < 4 || uint64(binary.BigEndian.Uint32(data)) > uint64(len(data)-4) {
		return nil, nil, false
	}
	end := 4 + binary.BigEndian.Uint32(data)
	return data[4:end], data[end:], true
}

// AppendSized is its inverse.
func AppendSized(to, item []byte) []byte {
	return append(binary.BigEndian.AppendUint32(to, uint32(len(item))), item...)
}

// Frame returns the start of a frame, which an entry of some size is to follow.
func Frame[T any](t Type, command *T, entry int) []byte {
	frame := protowire.AppendVarint(append(make([]byte, 8, 64), 1<<3), uint64(t))
	frame = protowire.AppendBytes(protowire.AppendTag(frame, protowire.Number(t), protowire.BytesType), Append(make([]byte, 0, 64), command))
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4+entry))
	binary.BigEndian.PutUint32(frame[4:], uint32(len(frame)-8))
	return frame
}

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

func checksummed(entry []byte) bool {
	return len(entry) >= 6 && binary.BigEndian.Uint16(entry) == checksumMagic
}

// Intact reports whether an entry passes its checksum, if it has one.
func Intact(entry []byte) bool {
	return !checksummed(entry) || binary.BigEndian.Uint32(entry[2:]) == checksum(entry[6:])
}

// Open returns an entry's parts.
func Open(entry []byte) (metadata, payload []byte, ok bool) {
	if checksummed(entry) {
		entry = entry[6:]
	}
	return Sized(entry)
}

// Entry is its inverse.
func Entry(metadata, payload []byte) []byte {
	entry := append(AppendSized([]byte{checksumMagic >> 8, checksumMagic & 0xff, 0, 0, 0, 0}, metadata), payload...)
	binary.BigEndian.PutUint32(entry[2:], checksum(entry[6:]))
	return entry
}
