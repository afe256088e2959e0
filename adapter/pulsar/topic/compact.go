package topic

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/stream"
)

// keptHeader says, in little-endian words, which messages of a batch compaction has left. Not every client skips the others by itself.
const codecName, keptHeader = "pulsar", "kept"

// RegisterCodec lets a store compact topics. Call it in each process that materializes.
func RegisterCodec(store *headwater.Store) {
	store.RegisterCodec(codecName, func(ctx context.Context, s *headwater.Stream) (materialize.Codec, error) {
		return codec{sync.OnceValues(func() (survey, error) { return surveyChunks(ctx, s) })}, nil
	})
}

// Compact has the topic compacted from now on. Retention then spares the last message of each key.
func (t *Topic) Compact(ctx context.Context) error {
	return t.endIfFatal(t.s.Reconfigure(ctx, stream.Config{Compaction: stream.Compaction{Enabled: true, Codec: codecName}}))
}

// keptOf returns nil if compaction has taken nothing from an entry.
func keptOf(e *stream.Entry) (kept bits) {
	if n := len(e.Headers) - 1; n >= 0 && e.Headers[n].Name == keptHeader {
		for word := range slices.Chunk(e.Headers[n].Value[:len(e.Headers[n].Value)&^7], 8) {
			kept = append(kept, binary.LittleEndian.Uint64(word))
		}
	}
	return kept
}

// codec keeps whatever it cannot open, or has no key. An empty payload deletes its key.
type codec struct {
	// chunks surveys the topic when the first chunk is met.
	chunks func() (survey, error)
}

func keyOf(key *string) []byte {
	if key == nil {
		return nil
	}
	return append([]byte{}, *key...)
}

func (c codec) Records(stored stream.Entry) ([]materialize.Record, error) {
	e, ok := parseEntry(stored.Value)
	if !ok || !isShaped(&stored) || !e.isKeyedChunk() {
		return recordsOf(&stored), nil
	}
	chunks, err := c.chunks()
	if err != nil {
		return nil, err
	}
	f := chunks.fateOf(stored.Offset)
	record := materialize.Record{Offset: stored.Offset, Void: f == chunkGoes}
	if f == chunkReplaces {
		record.Key = keyOf(e.Key)
	}
	return []materialize.Record{record}, nil
}

// recordsOf lists an entry's messages. A chunk, a foreign entry or one that cannot be opened is one record with no key, which is always kept.
func recordsOf(stored *stream.Entry) (records []materialize.Record) {
	e, ok := parseEntry(stored.Value)
	if !ok || !isShaped(stored) {
		return []materialize.Record{{Offset: stored.Offset}}
	}
	if e.Count == nil && !e.isChunk() {
		empty := len(e.payload) == 0 || e.NullValue || (e.Compression != 0 && e.PlainSize == 0)
		return []materialize.Record{{Offset: stored.Offset, Key: keyOf(e.Key), Tombstone: empty}}
	}
	kept := keptOf(stored)
	opened := e.singles(func(m *single) {
		gone := kept != nil && !kept.has(int32(len(records)))
		records = append(records, materialize.Record{Offset: stored.Offset, Key: keyOf(m.Key), Tombstone: m.Size == 0, Void: gone})
	})
	if !opened {
		return []materialize.Record{{Offset: stored.Offset}}
	}
	return records
}

// Keep leaves an empty message in the place of each that goes, so that the others keep their IDs.
func (codec) Keep(stored stream.Entry, indexes []int) (stream.Entry, error) {
	e, _ := parseEntry(stored.Value)
	kept := make([]byte, (e.count()+63)/64*8)
	gone := wire.Append(nil, &wire.Single{CompactedOut: true})
	var payload, metadata []byte
	i := 0
	e.singles(func(m *single) {
		if _, keep := slices.BinarySearch(indexes, i); keep {
			payload = append(payload, m.raw...)
			kept[i/8] |= 1 << (i % 8)
		} else {
			payload = wire.AppendSized(payload, gone)
		}
		i++
	})
	err := wire.Each(e.metadata, func(n protowire.Number, _ uint64, _, field []byte) error {
		if n != compressionField && n != plainSizeField {
			metadata = append(metadata, field...)
		}
		return nil
	})
	metadata = protowire.AppendVarint(protowire.AppendTag(metadata, plainSizeField, protowire.VarintType), uint64(len(payload)))
	stored.Headers = []stream.Header{{Name: keptHeader, Value: kept}}
	// If the entry would grow, it might not fit in a frame. It then stays whole, and the header alone says what has gone.
	if len(payload) <= max(len(e.payload), 1<<20) {
		stored.Value = wire.Entry(metadata, payload)
	}
	return stored, err
}
