package topic

import (
	"bytes"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"

	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// The integration module unpacks what a real client sends. These are the entries that it cannot be made to send.

func storedOf(m wire.Metadata, payload []byte) stream.Entry {
	return stream.Entry{Offset: 7, Time: time.Unix(5, 0).UTC(), Value: wire.Entry(wire.Append(nil, &m), payload)}
}

func singleOf(key, value string, details wire.SingleDetails) []byte {
	metadata := wire.Append(wire.Append(nil, &wire.Single{Key: &key, Size: int32(len(value))}), &details)
	return append(wire.AppendSized(nil, metadata), value...)
}

func TestUnpackLeavesOutWhatCompactionRemoved(t *testing.T) {
	payload := slices.Concat(singleOf("a", "1", wire.SingleDetails{}), singleOf("a", "2", wire.SingleDetails{}))
	whole := storedOf(wire.Metadata{Count: new(int32(2)), PublishTime: 9000}, payload)
	rewritten := check.Must(codec{}.Keep(whole, []int{1}))(t)
	whole.Headers = rewritten.Headers // as for a batch that rewriting would make too large
	for _, stored := range []stream.Entry{rewritten, whole} {
		check.Equal(t, check.Must(Unpack(stored))(t), []stream.Entry{{
			Offset: 7, Span: 1, Time: time.Unix(9, 0).UTC(), Key: []byte("a"), Value: []byte("2"),
			Headers: []stream.Header{{Name: "headwater.batch-index", Value: []byte("1")}},
		}})
	}
}

func TestUnpackDecodesABinaryKey(t *testing.T) {
	for sent, want := range map[string]string{"/gA=": "\xfe\x00", "not base64": "not base64"} {
		alone := storedOf(wire.Metadata{Key: &sent, KeyInBase64: true}, nil)
		batched := storedOf(wire.Metadata{Count: new(int32(1))}, singleOf(sent, "", wire.SingleDetails{KeyInBase64: true}))
		for _, stored := range []stream.Entry{alone, batched} {
			check.Equal(t, string(check.Must(Unpack(stored))(t)[0].Key), want)
		}
	}
}

func TestUnpackTakesTheEntrysTimeForAnImpossibleOne(t *testing.T) {
	for _, millis := range []int64{0, -1, math.MaxInt64} {
		check.Equal(t, check.Must(Unpack(storedOf(wire.Metadata{PublishTime: millis}, nil)))(t)[0].Time, time.Unix(5, 0).UTC())
	}
}

func TestUnpackRefusesABomb(t *testing.T) {
	const zstdCodec, perMessage = 3, 1 << 16
	mebibyte := check.Must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)))(t).EncodeAll(make([]byte, 1<<20), nil)
	crowded := singleOf("", "", wire.SingleDetails{Properties: make([]wire.KeyValue, perMessage)})
	const crowd = MaxUnpackedProperties/perMessage + 1
	for name, stored := range map[string]stream.Entry{
		"stated size": storedOf(wire.Metadata{Compression: zstdCodec, PlainSize: MaxUnpackedBytes + 1}, mebibyte),
		"true size":   storedOf(wire.Metadata{Compression: zstdCodec, PlainSize: 1}, bytes.Repeat(mebibyte, MaxUnpackedBytes>>20+1)),
		"messages":    storedOf(wire.Metadata{Count: new(int32(MaxUnpackedMessages + 1))}, nil),
		"properties":  storedOf(wire.Metadata{Count: new(int32(crowd))}, bytes.Repeat(crowded, crowd)),
	} {
		check.Class(t, check.ErrOf(Unpack(stored)), outcome.TooLarge, name)
	}
}

func TestUnpackRefusesAMalformedEntry(t *testing.T) {
	const zlibCodec = 2
	for name, stored := range map[string]stream.Entry{
		"text":             {Value: []byte("hello")},
		"count too high":   storedOf(wire.Metadata{Count: new(int32(2))}, singleOf("a", "1", wire.SingleDetails{})),
		"an unknown codec": storedOf(wire.Metadata{Compression: 9, PlainSize: 1}, []byte("a")),
		"cut short":        storedOf(wire.Metadata{Compression: zlibCodec, PlainSize: 1}, []byte{0x78, 0x9c}),
	} {
		check.Class(t, check.ErrOf(Unpack(stored)), outcome.Damaged, name)
	}
}

// Any bytes give a typed error, or no more messages than the entry counts.
func FuzzUnpack(f *testing.F) {
	const snappyCodec = 4
	payload := bytes.Repeat(singleOf("k", "v", wire.SingleDetails{Properties: []wire.KeyValue{{Key: "p"}}, EventTime: 1}), 2)
	for codec := range int32(5) {
		f.Add(storedOf(wire.Metadata{Count: new(int32(2)), Compression: codec, PlainSize: uint32(len(payload))}, payload).Value)
	}
	f.Add(storedOf(wire.Metadata{Compression: snappyCodec, PlainSize: uint32(len(payload))}, snappy.Encode(nil, payload)).Value)
	f.Add(storedOf(wire.Metadata{Chunks: 2, EncryptionKeys: []wire.Empty{{}}}, payload).Value)
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := Payload(data); err != nil {
			check.Class(t, err, outcome.Invalid)
		}
		messages, err := Unpack(stream.Entry{Value: data})
		if err != nil {
			check.True(t, outcome.ClassOf(err) == outcome.Damaged || outcome.ClassOf(err) == outcome.TooLarge, err.Error())
			return
		}
		e, _ := parseEntry(data)
		check.True(t, len(messages) <= int(e.count()))
	})
}
