package topic

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// These limit what [Unpack] returns for one entry. An empty message or property takes far more memory than bytes.
const (
	MaxUnpackedBytes      = maxPlainBytes
	MaxUnpackedMessages   = 1 << 18
	MaxUnpackedProperties = 1 << 20
)

// Unpack returns the messages in an entry that was read from a topic's stream, which is one whose name begins with [StreamPrefix].
// It leaves out those that compaction has removed. The messages may share bytes with the entry.
//
// Each has its own key and value, and its properties as headers. All have the entry's offset and publish time, as they do in Pulsar.
// These headers follow the properties, where they apply:
//
//	headwater.event-time   the message's event time, in RFC 3339
//	headwater.batch-index  its place in its batch, from 0, which is the last part of its ID
//	headwater.chunk        which chunk of a message it is, such as "2 of 5"
//	headwater.encrypted    how many messages it holds, such as "1 message"
//
// A chunk or an encrypted entry cannot be opened here. It is returned as one message, whose value is the payload as it is stored.
//
// The error is class TooLarge for an entry over [MaxUnpackedBytes], [MaxUnpackedMessages] or [MaxUnpackedProperties],
// and class Damaged for one that is malformed.
func Unpack(stored stream.Entry) ([]stream.Entry, error) {
	messages, err := unpackEntry(&stored)
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) { // it is larger than it says
		return nil, outcome.New(outcome.TooLarge, "the entry's uncompressed size is over the limit of %d bytes", MaxUnpackedBytes)
	}
	if err != nil && outcome.ClassOf(err) != outcome.TooLarge {
		return nil, outcome.New(outcome.Damaged, "the entry at offset %d is not one of Pulsar's: %v", stored.Offset, err)
	}
	return messages, err
}

func unpackEntry(stored *stream.Entry) ([]stream.Entry, error) {
	e, ok := parseEntry(stored.Value)
	var details wire.Details
	if !ok || wire.Decode(e.metadata, &details) != nil {
		return nil, wire.ErrMalformed
	}
	shared := stream.Entry{Offset: stored.Offset, Span: 1, Time: stored.Time}
	if isPlausible(e.PublishTime) {
		shared.Time = time.UnixMilli(e.PublishTime).UTC()
	}
	own := wire.SingleDetails{Properties: details.Properties, EventTime: details.EventTime, KeyInBase64: e.KeyInBase64, NullValue: e.NullValue}
	if notes := e.whyOpaque(); notes != nil {
		return []stream.Entry{unpacked(shared, e.Key, e.payload, own, notes...)}, nil
	}
	if e.count() > MaxUnpackedMessages {
		return nil, outcome.Exceeds("the batch's number of messages", int64(e.count()), MaxUnpackedMessages)
	}
	plain, err := e.wholePayload()
	if err != nil {
		return nil, err
	}
	if e.Count == nil {
		return []stream.Entry{unpacked(shared, e.Key, plain, own)}, nil
	}
	return unpackBatch(shared, plain, *e.Count, keptOf(stored))
}

// whyOpaque returns the headers that say why the payload cannot be opened, or nil if it can.
func (e *entry) whyOpaque() (notes []stream.Header) {
	if e.isChunk() {
		notes = append(notes, note("chunk", fmt.Sprintf("%d of %d", int64(e.Chunk)+1, e.Chunks)))
	}
	switch {
	case len(e.EncryptionKeys) == 0:
	case e.count() == 1:
		notes = append(notes, note("encrypted", "1 message"))
	default:
		notes = append(notes, note("encrypted", fmt.Sprintf("%d messages", e.count())))
	}
	return notes
}

// wholePayload returns the uncompressed payload, having checked that it has the size that the metadata states.
func (e *entry) wholePayload() ([]byte, error) {
	if e.Compression == 0 {
		return e.payload, nil
	}
	if e.PlainSize > MaxUnpackedBytes {
		return nil, outcome.Exceeds("the entry's uncompressed size", int64(e.PlainSize), MaxUnpackedBytes)
	}
	if e.PlainSize == 0 { // clients differ in how they compress nothing
		return []byte{}, nil
	}
	plain, err := decompress(e.Compression, e.payload, int(e.PlainSize))
	if err == nil && len(plain) != int(e.PlainSize) {
		return nil, fmt.Errorf("its payload has %d bytes, and should have %d", len(plain), e.PlainSize)
	}
	return plain, err
}

// unpackBatch returns the messages of a batch's uncompressed payload. kept is nil if compaction has taken none.
func unpackBatch(shared stream.Entry, plain []byte, count int32, kept bits) (messages []stream.Entry, err error) {
	var properties int
	index := int32(-1)
	complete := eachSingle(plain, count, func(m *single) {
		index++
		if err != nil || m.CompactedOut || (kept != nil && !kept.has(index)) {
			return
		}
		metadata, payload, _ := wire.Sized(m.raw) // eachSingle has parsed it
		var own wire.SingleDetails
		err = wire.Decode(metadata, &own)
		properties += len(own.Properties)
		if properties > MaxUnpackedProperties {
			err = outcome.New(outcome.TooLarge, "the batch's messages have over %d properties", MaxUnpackedProperties)
		}
		messages = append(messages, unpacked(shared, m.Key, payload, own, note("batch-index", strconv.Itoa(int(index)))))
	})
	if err != nil {
		return nil, err
	}
	if !complete {
		return nil, fmt.Errorf("it does not have the %d messages that it counts", count)
	}
	return messages, nil
}

// unpacked adds a message's own parts to those that all of its entry's messages share.
func unpacked(shared stream.Entry, key *string, payload []byte, own wire.SingleDetails, notes ...stream.Header) stream.Entry {
	message := shared
	message.Key = keyOf(key)
	if key != nil && own.KeyInBase64 {
		if decoded, err := base64.StdEncoding.DecodeString(*key); err == nil { // otherwise it is shown as it was sent
			message.Key = decoded
		}
	}
	if !own.NullValue {
		message.Value = slices.Clip(payload)
	}
	for _, p := range own.Properties {
		message.Headers = append(message.Headers, stream.Header{Name: p.Key, Value: []byte(p.Value)})
	}
	if isPlausible(own.EventTime) {
		message.Headers = append(message.Headers, note("event-time", time.UnixMilli(own.EventTime).UTC().Format(time.RFC3339Nano)))
	}
	message.Headers = append(message.Headers, notes...)
	return message
}

func note(name, text string) stream.Header {
	return stream.Header{Name: "headwater." + name, Value: []byte(text)}
}

// isPlausible reports whether a time in Unix milliseconds is set, and is one that an entry can have.
func isPlausible(millis int64) bool {
	const latest = 9e12 // in 2255
	return millis > 0 && millis <= latest
}
