package bookkeeper

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

var errMalformed = errors.New("a malformed message")

// message is a protocol buffer. The few that we need are built and taken apart by field number.
type message []byte

func (m message) int(number protowire.Number, v int64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, number, protowire.VarintType), uint64(v))
}

// open begins a field whose size bytes the caller appends.
func (m message) open(number protowire.Number, size int) message {
	return protowire.AppendVarint(protowire.AppendTag(m, number, protowire.BytesType), uint64(size))
}

func (m message) bytes(number protowire.Number, v []byte) message {
	return append(m.open(number, len(v)), v...)
}

// field has an int or bytes, by its type. Both slices point into its message.
type field struct {
	number protowire.Number
	int    int64
	bytes  message
	whole  []byte
}

// each visits the fields in order, until one is malformed or visit fails.
func (m message) each(visit func(field) error) error {
	for len(m) > 0 {
		number, kind, tag := protowire.ConsumeTag(m)
		if tag < 0 {
			return errMalformed
		}
		f, size := field{number: number}, -1
		switch kind {
		case protowire.VarintType:
			var v uint64
			v, size = protowire.ConsumeVarint(m[tag:])
			f.int = int64(v)
		case protowire.BytesType:
			f.bytes, size = protowire.ConsumeBytes(m[tag:])
		case protowire.Fixed32Type, protowire.Fixed64Type:
			size = protowire.ConsumeFieldValue(number, kind, m[tag:])
		}
		if size < 0 {
			return errMalformed
		}
		f.whole, m = m[:tag+size], m[tag+size:]
		if err := visit(f); err != nil {
			return err
		}
	}
	return nil
}

// pick returns the last field of each of some numbers, in their order. One that is absent is zero.
func (m message) pick(numbers ...protowire.Number) (picked [3]field, err error) {
	err = m.each(func(f field) error {
		for i, number := range numbers {
			if f.number == number {
				picked[i] = f
			}
		}
		return nil
	})
	return picked, err
}
