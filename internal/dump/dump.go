// Package dump stores any number of records as a series of small objects, called pieces.
//
// A piece is compressed and checksummed, and names its series and its place there. Whoever
// writes a series keeps its [Series] somewhere else, and so a reader notices a piece that is
// missing, misplaced or from another series. docs/formats.md has the layout.
package dump

import (
	"context"
	"fmt"
	"iter"

	"github.com/klauspost/compress/zstd"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// A piece is ended once its records reach pieceBytes, so none comes near maxPieceBytes.
const pieceBytes, maxPieceBytes = 1 << 20, 8 << 20

// Series is all that it takes to find and check the pieces of one dump.
type Series struct {
	// ID is random.
	ID     uint64
	Pieces uint64
}

// Fields lists the stored fields.
func (s *Series) Fields(c *format.Codec) {
	format.Fixed(c, &s.ID)
	format.Uint(c, &s.Pieces)
}

// Key returns that of one piece, in a series that is stored under a prefix.
func (s *Series) Key(under string, number uint64) string {
	return fmt.Sprintf("%s%016x-%08d", under, s.ID, number)
}

type piece struct {
	series, number uint64
	packed         []byte
}

func (*piece) Kind() byte { return 'P' }

func (p *piece) Fields(c *format.Codec) {
	format.Fixed(c, &p.series)
	format.Uint(c, &p.number)
	format.Bytes(c, &p.packed)
}

// batch is what a piece holds, once it is decompressed.
type batch struct{ records []provider.KV }

func (*batch) Kind() byte { return 'Q' }

func (b *batch) Fields(c *format.Codec) {
	format.List(c, &b.records, func(kv *provider.KV, c *format.Codec) {
		format.Bytes(c, &kv.Key)
		format.Bytes(c, &kv.Value)
	})
}

// Write stores records, which keep to a Meta's limits, as the series with an ID. It stops at their first error.
func Write(ctx context.Context, to provider.Objects, under string, id uint64, records iter.Seq2[provider.KV, error]) (Series, error) {
	packer, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(128<<10), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return Series{}, outcome.Wrap(outcome.Unavailable, err, "starting the compressor")
	}
	series := Series{ID: id}
	var pending batch
	var size int
	flush := func() error {
		p := piece{id, series.Pieces, packer.EncodeAll(format.Encode(&pending), nil)}
		pending.records, size = pending.records[:0], 0
		series.Pieces++
		return to.Put(ctx, series.Key(under, p.number), provider.Body(format.Encode(&p)))
	}
	for kv, err := range records {
		if err == nil && size >= pieceBytes {
			err = flush()
		}
		if err != nil {
			return Series{}, err
		}
		pending.records = append(pending.records, kv)
		size += len(kv.Key) + len(kv.Value) + 2
	}
	if err := flush(); err != nil {
		return Series{}, err
	}
	return series, nil
}

// Read yields the records of a series, in the order in which they were written. An error ends the sequence.
func Read(ctx context.Context, from provider.Objects, under string, series Series) iter.Seq2[provider.KV, error] {
	return func(yield func(provider.KV, error) bool) {
		if series.Pieces == 0 { // even a dump of nothing has one
			yield(provider.KV{}, outcome.New(outcome.Damaged, "series %016x has no pieces", series.ID))
			return
		}
		unpacker, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxPieceBytes))
		if err != nil {
			yield(provider.KV{}, outcome.Wrap(outcome.Unavailable, err, "starting the decompressor"))
			return
		}
		defer unpacker.Close()
		for number := range series.Pieces {
			key := series.Key(under, number)
			records, err := readPiece(ctx, from, key, series.ID, number, unpacker)
			if err != nil {
				yield(provider.KV{}, outcome.Wrap(outcome.ClassOf(err), err, "reading %s", key))
				return
			}
			for _, kv := range records {
				if !yield(kv, nil) {
					return
				}
			}
		}
	}
}

func readPiece(ctx context.Context, from provider.Objects, key string, series, number uint64, unpacker *zstd.Decoder) ([]provider.KV, error) {
	var p piece
	err := ReadRecord(ctx, from, key, &p)
	switch {
	case outcome.ClassOf(err) == outcome.NotFound:
		return nil, outcome.Wrap(outcome.Damaged, err, "a piece is missing")
	case err != nil:
		return nil, err
	case p.series != series || p.number != number:
		return nil, outcome.New(outcome.Damaged, "it holds piece %d of series %016x", p.number, p.series)
	}
	plain, err := unpacker.DecodeAll(p.packed, nil)
	if err != nil {
		return nil, outcome.Wrap(outcome.Damaged, err, "it does not decompress")
	}
	var b batch
	err = format.Decode(plain, &b)
	return b.records, err
}

// ReadRecord decodes a small object that is one record.
func ReadRecord(ctx context.Context, from provider.Objects, key string, r format.Record) error {
	object, err := from.Stat(ctx, key)
	if err != nil {
		return err
	}
	if object.Size <= 0 || object.Size > maxPieceBytes {
		return outcome.New(outcome.Damaged, "it has %d bytes", object.Size)
	}
	data := make([]byte, object.Size)
	if err := from.Read(ctx, key, 0, data); err != nil {
		return err
	}
	return format.Decode(data, r)
}
