// Package kafkatest speaks Kafka's protocol for tests, over a network in memory that fake time can wait on.
package kafkatest

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/stream"
)

// Listener is a server's address in memory.
type Listener struct {
	Address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

// Listen returns a listener that claims a port on loopback, and binds nothing.
func Listen(port int) *Listener {
	return &Listener{Address: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}, conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *Listener) Addr() net.Addr { return l.Address }

func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *Listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

// Dial connects to the listener.
func (l *Listener) Dial(ctx context.Context) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
	case <-ctx.Done():
	}
	return nil, &net.OpError{Op: "dial", Err: net.ErrClosed}
}

// Frame returns a request as it is sent.
func Frame(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, 1)
}

// Read returns the next frame without its length.
func Read(conn net.Conn) ([]byte, error) {
	var size [4]byte
	if _, err := io.ReadFull(conn, size[:]); err != nil {
		return nil, err
	}
	frame := make([]byte, binary.BigEndian.Uint32(size[:]))
	_, err := io.ReadFull(conn, frame)
	return frame, err
}

// Ask sends a request at the version that it has, and returns the answer.
func Ask[Res kmsg.Response](conn net.Conn, req kmsg.Request) (res Res, err error) {
	var frame []byte
	_, err = conn.Write(Frame(req))
	if err == nil {
		frame, err = Read(conn)
	}
	if err != nil {
		return res, err
	}
	res, _ = req.ResponseKind().(Res)
	frame = frame[4:]
	if res.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		frame = frame[1:]
	}
	return res, res.ReadFrom(frame)
}

// Producer says who sends a batch. The zero value is a producer with no ID.
type Producer struct {
	// ID is one more than the producer's.
	ID            int64
	Epoch         int16
	Sequence      int32
	Transactional bool
	Codec         kgo.CompressionCodec
}

// Batch returns a record batch. A record is "key=value", or "key" alone for a tombstone, or "=value" with no key.
func (p Producer) Batch(records ...string) []byte {
	now := time.Now().UnixMilli()
	b := kmsg.RecordBatch{
		Magic: 2, LastOffsetDelta: int32(len(records) - 1), NumRecords: int32(len(records)), FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: p.ID - 1, ProducerEpoch: p.Epoch, FirstSequence: p.Sequence,
	}
	for i, text := range records {
		r := kmsg.Record{OffsetDelta: int32(i)}
		key, value, live := strings.Cut(text, "=")
		if key != "" {
			r.Key = []byte(key)
		}
		if live {
			r.Value = []byte(value)
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	if compressor, _ := kgo.DefaultCompressor(p.Codec); compressor != nil {
		packed, codec := compressor.Compress(new(bytes.Buffer), b.Records)
		b.Records, b.Attributes = packed, int16(codec)
	}
	if p.Transactional {
		b.Attributes |= 0x10
	}
	return Seal(b.AppendTo(nil))
}

// Seal sets a batch's length and CRC.
func Seal(batch []byte) []byte {
	batch = slices.Clone(batch)
	if len(batch) >= 21 {
		binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
		binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	}
	return batch
}

var unzstd, _ = zstd.NewReader(nil) // it has no options to be wrong

// decompressor is the client's, but for Zstandard: that one has a finalizer, which would close a channel from outside its bubble.
type decompressor struct{}

func (decompressor) Decompress(data []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if codec == kgo.CodecZstd {
		return unzstd.DecodeAll(data, nil)
	}
	return kgo.DefaultDecompressor().Decompress(data, codec)
}

// Consume does with a fetch's answer what a real client does. It returns the records as "offset:record", and the next offset.
func Consume(p *kmsg.FetchResponseTopicPartition, from int64, readCommitted bool) (records []string, next int64, err error) {
	opts := kgo.ProcessFetchPartitionOpts{Offset: from}
	if readCommitted {
		opts.IsolationLevel = kgo.ReadCommitted()
	}
	fetched, next := kgo.ProcessFetchPartition(opts, p, decompressor{}, nil)
	for _, r := range fetched.Records {
		records = append(records, Text(&stream.Entry{Offset: stream.Offset(r.Offset), Key: r.Key, Value: r.Value}))
	}
	return records, next, fetched.Err
}

// Text returns an entry as [Consume] does a record.
func Text(e *stream.Entry) string {
	text := fmt.Sprintf("%d:%s", e.Offset, e.Key)
	if e.Value != nil {
		text += "=" + string(e.Value)
	}
	return text
}

// Produce returns a request for one partition.
func Produce(topic string, index int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: index, Records: batch}}},
	}}
}

// Create returns a request for one topic. configs are "name=value".
func Create(topic string, partitions int32, configs ...string) *kmsg.CreateTopicsRequest {
	t := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: partitions, ReplicationFactor: 1}
	for _, config := range configs {
		name, value, _ := strings.Cut(config, "=")
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{t}}
}

// Commit returns a request from outside a group for a topic's first partition.
func Commit(group, topic string, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 8, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}},
	}}
}

// Begin starts a transactional producer, and adds a topic's first partition to a transaction.
func Begin(conn net.Conn, id, topic string, timeout time.Duration) (Producer, error) {
	started, err := Ask[*kmsg.InitProducerIDResponse](conn, &kmsg.InitProducerIDRequest{
		Version: 4, TransactionalID: &id, TransactionTimeoutMillis: int32(timeout.Milliseconds()), ProducerID: -1, ProducerEpoch: -1,
	})
	if err != nil {
		return Producer{}, err
	}
	added, err := Ask[*kmsg.AddPartitionsToTxnResponse](conn, &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: id, ProducerID: started.ProducerID, ProducerEpoch: started.ProducerEpoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: []int32{0}}},
	})
	if err == nil && added.Topics[0].Partitions[0].ErrorCode != 0 {
		err = fmt.Errorf("codes %d and %d", started.ErrorCode, added.Topics[0].Partitions[0].ErrorCode)
	}
	return Producer{ID: started.ProducerID + 1, Epoch: started.ProducerEpoch, Transactional: true}, err
}
