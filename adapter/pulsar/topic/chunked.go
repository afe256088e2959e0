package topic

import (
	"context"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Compaction keeps one record of a key, and a chunked message is many. So its last chunk alone
// bears the key, which replaces earlier values, and a survey of the topic finds the messages that
// have themselves been replaced or deleted. All the chunks of those go together.

// fate is what compaction does with a chunk.
type fate uint8

const (
	chunkStays    fate = iota // and replaces nothing
	chunkReplaces             // it completes the latest value of its key
	chunkGoes
)

// survey has the fate of each chunk, by its offset. unlisted is that of any other.
type survey struct {
	fates    map[stream.Offset]fate
	unlisted fate
}

func (s survey) fateOf(at stream.Offset) fate {
	if f, listed := s.fates[at]; listed {
		return f
	}
	return s.unlisted
}

// surveyChunks reads the compacted view, which goes on to the end of the log.
func surveyChunks(ctx context.Context, s *headwater.Stream) (survey, error) {
	status, err := s.Status(ctx)
	if err != nil {
		return survey{}, err
	}
	fates, err := chunkFates(ctx, s, stream.ScanRequest{From: status.Compacted.Start, Until: status.End, View: stream.Compacted})
	if outcome.ClassOf(err) == outcome.Damaged { // this compaction may be the one that rebuilds the view
		fates, err = chunkFates(ctx, s, stream.ScanRequest{From: status.Trim, Until: status.End})
		return survey{fates, chunkStays}, err
	}
	// A chunk that the view lacks has gone in an earlier compaction.
	return survey{fates, chunkGoes}, err
}

// chunkFates decides the fate of each chunk with a key that a scan finds.
func chunkFates(ctx context.Context, s *headwater.Stream, scan stream.ScanRequest) (map[stream.Offset]fate, error) {
	type identity struct{ key, uuid string }
	type message struct {
		offsets []stream.Offset
		// have is how many of its chunks have come, in order. A chunk can be stored more than once.
		have int32
	}
	fates := map[stream.Offset]fate{}
	partial := map[identity]message{}      // the messages that still lack chunks
	latest := map[string][]stream.Offset{} // the chunks of each key's latest value, if that is chunked
	replace := func(key string) {
		for _, at := range latest[key] {
			fates[at] = chunkGoes
		}
		delete(latest, key)
	}
	for stored, err := range s.Scan(ctx, scan) {
		if err != nil {
			return nil, err
		}
		e, ok := parseEntry(stored.Value)
		if ok && isShaped(&stored) && e.isKeyedChunk() {
			id := identity{*e.Key, e.UUID}
			m := partial[id]
			m.offsets = append(m.offsets, stored.Offset)
			if e.Chunk == 0 { // any chunks before it are of a message that was given up, and may have had another number of them
				m.have = 0
			}
			if e.Chunk == m.have {
				m.have++
			}
			fates[stored.Offset] = chunkStays
			partial[id] = m
			if m.have == e.Chunks {
				replace(id.key)
				fates[stored.Offset] = chunkReplaces
				latest[id.key] = m.offsets
				delete(partial, id)
			}
		} else if len(latest) > 0 {
			for _, r := range recordsOf(&stored) {
				if r.Key != nil && !r.Void {
					replace(string(r.Key))
				}
			}
		}
	}
	return fates, nil
}

func (e *entry) isKeyedChunk() bool { return e.Chunks > 1 && e.Key != nil && e.Count == nil }
