// This tag gives franz-go locks that fake time can wait on.
//go:build synctests

package kafka_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

func TestUnpackReturnsWhatFranzGoProducedInEachCodec(t *testing.T) {
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	bubble(t, func(w *world) {
		s := w.start(0)
		s.create("t", 1)
		var want []stream.Entry
		for i, codec := range codecs {
			producer := w.newClient(kgo.ProducerBatchCompression(codec), kgo.ManualFlushing())
			for _, e := range []stream.Entry{
				{Key: []byte("k"), Value: bytes.Repeat([]byte{'a' + byte(i)}, 1000), Headers: []stream.Header{{Name: "h", Value: []byte{byte(i)}}, {Name: "h"}}},
				{Key: []byte("tombstone")},
				{Value: []byte{}},
			} {
				e.Offset, e.Span, e.Time = stream.Offset(len(want)), 1, time.Now().Truncate(time.Second).Add(-time.Duration(len(want))*time.Second).UTC()
				want = append(want, e)
				record := &kgo.Record{Key: e.Key, Value: e.Value, Timestamp: e.Time}
				for _, h := range e.Headers {
					record.Headers = append(record.Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
				}
				producer.Produce(w.Context(), record, nil)
			}
			check.OK(w, producer.Flush(w.Context()))
		}

		name := check.Must(s.store.List(w.Context(), headwater.ListRequest{Prefix: partition.StreamPrefix}))(w).Streams[0].Name
		var got []stream.Entry
		var storedCodecs []byte
		for e, err := range check.Must(s.store.Open(w.Context(), name))(w).Entries(w.Context(), 0) {
			check.OK(w, err)
			const atCodec = 22
			storedCodecs = append(storedCodecs, e.Value[atCodec])
			got = append(got, check.Must(partition.Unpack(e))(w)...)
		}
		check.Equal(w, storedCodecs, []byte{0, 1, 2, 3, 4})
		check.Equal(w, got, want)
	})
}
