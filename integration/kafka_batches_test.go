package integration

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	codecBits        = 0x07
	transactionalBit = 0x10
	controlBit       = 0x20
	crcAt, crcEnd    = 17, 21
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type producerID struct {
	id    int64
	epoch int16
}

func (p producerID) plus(epochs int16) producerID { return producerID{p.id, p.epoch + epochs} }

// batch describes a record batch, right or wrong.
type batch struct {
	records       int
	times         []int64 // of each record, in place of records and the present
	by            *producerID
	sequence      int32
	transactional bool
	codec         kgo.CompressionCodec
	valueSize     int
	keyless       bool
	// These make it wrong under a right checksum.
	spoilRecord func(*kmsg.Record)
	spoil       func(*kmsg.RecordBatch)
}

func (b batch) bytes() []byte {
	for range b.records {
		b.times = append(b.times, time.Now().UnixMilli())
	}
	out := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, NumRecords: int32(len(b.times)), LastOffsetDelta: int32(len(b.times) - 1),
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
	for i, at := range b.times {
		out.FirstTimestamp, out.MaxTimestamp = b.times[0], max(out.MaxTimestamp, at)
		r := kmsg.Record{TimestampDelta64: at - b.times[0], OffsetDelta: int32(i), Value: make([]byte, cmp.Or(b.valueSize, 100))}
		if !b.keyless {
			r.Key = fmt.Append(nil, "key", i)
		}
		if b.spoilRecord != nil {
			b.spoilRecord(&r)
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1) // less the one byte that a length of zero takes
		out.Records = r.AppendTo(out.Records)
	}
	if compressor, _ := kgo.DefaultCompressor(b.codec); compressor != nil {
		records, codec := compressor.Compress(new(bytes.Buffer), out.Records)
		out.Records, out.Attributes = records, int16(codec)
	}
	if b.by != nil {
		out.ProducerID, out.ProducerEpoch, out.FirstSequence = b.by.id, b.by.epoch, b.sequence
	}
	if b.transactional {
		out.Attributes |= transactionalBit
	}
	if b.spoil != nil {
		b.spoil(&out)
	}
	out.Length = int32(len(out.AppendTo(nil)) - 12)
	data := out.AppendTo(nil)
	binary.BigEndian.PutUint32(data[crcAt:], crc32.Checksum(data[crcEnd:], castagnoli))
	return data
}

// showBatches gives the offsets and the kind of each whole batch. A fetch may end within one.
func showBatches(data []byte) string {
	var shown []string
	for {
		var b kmsg.RecordBatch
		if b.ReadFrom(data) != nil {
			return "[" + strings.Join(shown, ", ") + "]"
		}
		text := fmt.Sprint(b.FirstOffset, "-", b.FirstOffset+int64(b.LastOffsetDelta))
		text += []string{"", " gzip", " snappy", " lz4", " zstd", " ?", " ?", " ?"}[b.Attributes&codecBits]
		var marker kmsg.Record
		if b.Attributes&controlBit != 0 && marker.ReadFrom(b.Records) == nil {
			text += map[string]string{"\x00\x00\x00\x00": " abort", "\x00\x00\x00\x01": " commit"}[string(marker.Key)]
		} else if b.Attributes&transactionalBit != 0 {
			text += " transactional"
		}
		if uint32(b.CRC) != crc32.Checksum(data[crcEnd:12+b.Length], castagnoli) {
			text += " with a wrong checksum"
		}
		shown, data = append(shown, text), data[12+b.Length:]
	}
}
