package topic

import (
	"bytes"
	"encoding/base64"
	"io"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/murmur3"

	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
)

const (
	// MaxBatchMessages limits the messages of one entry.
	MaxBatchMessages = 1 << 20
	// maxPlainBytes is the largest batch that is opened. A larger one is kept whole, as an encrypted one is.
	maxPlainBytes = 64 << 20
	// hashSlots is the range that Key_Shared divides among consumers.
	hashSlots = 1 << 16
)

// entry is what a producer has sent: one message, a chunk of one, or a batch.
type entry struct {
	wire.Metadata
	metadata, payload []byte
}

func parseEntry(data []byte) (e entry, ok bool) {
	e.metadata, e.payload, ok = wire.Open(data)
	return e, ok && wire.Decode(e.metadata, &e.Metadata) == nil && e.count() >= 1 && e.count() <= MaxBatchMessages
}

func (e *entry) count() int32 {
	if e.Count == nil {
		return 1
	}
	return *e.Count
}

// slot returns the hash of the entry's key, as Pulsar computes it, so that sticky ranges mean the same.
func (e *entry) slot() uint32 {
	key := e.OrderingKey
	if key == nil && e.Key == nil {
		key = []byte("NONE_KEY")
	} else if key == nil {
		key = []byte(*e.Key)
		if e.KeyInBase64 {
			key, _ = base64.StdEncoding.DecodeString(*e.Key) // what does not decode still has one hash
		}
	}
	return murmur3.Sum32(key) % hashSlots
}

// single is one message of a batch. raw has its metadata and payload.
type single struct {
	wire.Single
	raw []byte
}

// singles gives visit each message of a batch, and reports whether it could open it all.
func (e *entry) singles(visit func(*single)) bool {
	if e.Count == nil || len(e.EncryptionKeys) > 0 || e.PlainSize > maxPlainBytes {
		return false
	}
	plain, err := decompress(e.Compression, e.payload, int(e.PlainSize))
	return err == nil && eachSingle(plain, *e.Count, visit)
}

// eachSingle gives visit the first count messages of a batch's uncompressed payload, and reports whether it has that many.
func eachSingle(rest []byte, count int32, visit func(*single)) bool {
	var s single
	for range count {
		metadata, payload, ok := wire.Sized(rest)
		s = (single{})
		if !ok || wire.Decode(metadata, &s.Single) != nil || s.Size < 0 || int(s.Size) > len(payload) {
			return false
		}
		s.raw = rest[:4+len(metadata)+int(s.Size)]
		rest = payload[s.Size:]
		visit(&s)
	}
	return true
}

// unzstd starts no goroutine. It has a channel, so in a pool it could cross a host's synctest bubbles, which is fatal.
var unzstd, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(maxPlainBytes)) // these options are valid

func decompress(codec int32, data []byte, size int) ([]byte, error) {
	const none, lz4Codec, zlibCodec, zstdCodec, snappyCodec = 0, 1, 2, 3, 4
	switch codec {
	case none:
		return data, nil
	case lz4Codec:
		plain := make([]byte, min(size, 256*len(data))) // it cannot expand more
		n, err := lz4.UncompressBlock(data, plain)
		return plain[:n], err
	case zlibCodec:
		r, err := zlib.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		plain, _ := io.ReadAll(io.LimitReader(r, int64(size))) // Java's has no trailer, and a short one does not parse
		return plain, nil
	case zstdCodec:
		return unzstd.DecodeAll(data, nil)
	case snappyCodec:
		if n, err := snappy.DecodedLen(data); err == nil && n == size && n/32 <= len(data) {
			return snappy.Decode(nil, data)
		}
	}
	return nil, wire.ErrMalformed
}

// bits is a set of a batch's messages, in the words that Pulsar sends.
type bits []uint64

func allBits(n int32) bits {
	b := make(bits, (n+63)/64)
	for i := range n {
		b[i/64] |= 1 << (i % 64)
	}
	return b
}

func (b bits) has(i int32) bool { return int(i/64) < len(b) && b[i/64]&(1<<(i%64)) != 0 }

func (b bits) clear(i int32) {
	if b.has(i) {
		b[i/64] &^= 1 << (i % 64)
	}
}

// lacking returns those of a batch's messages that are not in the set.
func (b bits) lacking(n int32) (list []uint32) {
	for i := range n {
		if !b.has(i) {
			list = append(list, uint32(i))
		}
	}
	return list
}
