package partition

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// storedAt returns a batch as the entry that a read gives.
func storedAt(offset stream.Offset, data []byte) stream.Entry {
	b := batch(slices.Clone(data))
	b.set64(atOffset, int64(offset))
	return stream.Entry{Offset: offset, Time: time.Unix(5, 0).UTC(), Value: b}
}

// batchOf returns a batch of records that have no time.
func batchOf(records ...kmsg.Record) batch {
	b := newBatch(0, int64(len(records)))
	b.set32(atCount, int32(len(records)))
	for _, r := range records {
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b = r.AppendTo(b)
	}
	return b.seal()
}

func TestUnpackKeepsTheOffsetsOfRecordsThatCompactionLeaves(t *testing.T) {
	kept := check.Must(codec{}.Keep(storedAt(10, framed(kafkatest.Producer{}.Batch("a=1", "b=2", "a=3", "c"))), []int{1, 3}))(t)
	at := time.UnixMilli(batch(kept.Value).int64(atMaxTime)).UTC()
	check.Equal(t, check.Must(Unpack(kept))(t), []stream.Entry{
		{Offset: 11, Span: 1, Time: at, Key: []byte("b"), Value: []byte("2")},
		{Offset: 13, Span: 1, Time: at, Key: []byte("c")},
	})
}

func TestUnpackGivesARecordWithNoTimeTheEntrysOrTheBrokers(t *testing.T) {
	b := batchOf(kmsg.Record{})
	check.Equal(t, check.Must(Unpack(storedAt(0, b)))(t)[0].Time, time.Unix(5, 0).UTC())
	b.set16(atAttributes, appendTimeBit)
	b.set64(atMaxTime, 9000)
	check.Equal(t, check.Must(Unpack(storedAt(0, b)))(t)[0].Time, time.Unix(9, 0).UTC())
}

func TestUnpackSaysHowAMarkerEndsItsTransaction(t *testing.T) {
	at := time.Unix(9, 0).UTC()
	for commit, verdict := range map[bool][]byte{true: []byte("commit"), false: []byte("abort")} {
		check.Equal(t, check.Must(Unpack(storedAt(3, newMarker(Marker{Producer: 7, Commit: commit}, at))))(t), []stream.Entry{{
			Offset: 3, Span: 1, Time: at, Value: verdict,
			Headers: []stream.Header{{Name: "headwater.marker", Value: verdict}, {Name: "headwater.producer", Value: []byte("7")}},
		}})
	}
}

func TestUnpackRefusesABomb(t *testing.T) {
	bombs := map[string]batch{"records": batchOf(kmsg.Record{})}
	bombs["records"].set32(atCount, MaxUnpackedRecords+1)
	bombs["headers"] = batchOf(kmsg.Record{Headers: make([]kmsg.Header, MaxUnpackedHeaders+1)})

	// Each of these formats allows its streams to be joined.
	for name, codec := range map[string]kgo.CompressionCodec{"gzip": kgo.GzipCompression(), "zstd": kgo.ZstdCompression()} {
		b := kafkatest.Producer{Codec: codec}.Batch("k=" + strings.Repeat("v", 1<<20))
		bombs[name] = append(b, bytes.Repeat(b[body:], MaxDecompressedBytes>>20)...)
	}
	for name, b := range bombs {
		check.Class(t, check.ErrOf(Unpack(storedAt(0, b))), outcome.TooLarge, name)
	}
}

func TestUnpackRefusesWhatIsNotAWellFormedBatch(t *testing.T) {
	two := batchOf(kmsg.Record{}, kmsg.Record{OffsetDelta: 1})
	with := func(change func(batch)) stream.Entry {
		e := storedAt(0, two)
		change(e.Value)
		return e
	}
	for name, e := range map[string]stream.Entry{
		"text":             {Value: []byte("hello")},
		"another offset":   {Offset: 1, Value: two},
		"cut short":        {Value: two[:len(two)-1]},
		"repeated offset":  {Value: batchOf(kmsg.Record{}, kmsg.Record{})},
		"offset past span": {Value: batchOf(kmsg.Record{OffsetDelta: 1})},
		"count too low":    with(func(b batch) { b.set32(atCount, 1) }),
		"count too high":   with(func(b batch) { b.set32(atCount, 3) }),
		"not in its codec": with(func(b batch) { b.set16(atAttributes, lz4Codec) }),
		"an unknown codec": with(func(b batch) { b.set16(atAttributes, 7) }),
	} {
		check.Class(t, check.ErrOf(Unpack(e)), outcome.Damaged, name)
	}
}

// Any bytes give records or a typed error, and a batch that a producer may send gives all its records.
func FuzzUnpack(f *testing.F) {
	for _, codec := range codecs {
		f.Add(kafkatest.Producer{Codec: codec}.Batch("a=1", "b", "=3"))
	}
	f.Add([]byte(batchOf(kmsg.Record{Headers: []kmsg.Header{{Key: "h", Value: []byte("v")}, {}}})))
	f.Add([]byte(newMarker(Marker{}, time.Unix(9, 0))))
	f.Fuzz(func(t *testing.T, data []byte) {
		records, err := Unpack(stream.Entry{Value: data})
		if outcome.ClassOf(err) == outcome.TooLarge {
			return
		}
		if valid, refusal := new(Config).Validate(kafkatest.Seal(data)); refusal == nil {
			check.OK(t, err)
			check.Equal(t, int64(len(records)), valid.b.span())
		}
		if err != nil {
			check.Class(t, err, outcome.Damaged)
		}
	})
}
