package dump

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
)

func TestASeriesReadsBackWholeOrAsDamaged(t *testing.T) {
	ctx, place := t.Context(), memory.New().Objects
	var want []provider.KV
	for i := range 40 {
		want = append(want, provider.KV{Key: fmt.Sprint("key", i), Value: bytes.Repeat([]byte{byte(i)}, provider.MaxValueBytes)})
	}
	series := check.Must(Write(ctx, place, "d/", 7, func(yield func(provider.KV, error) bool) {
		for i := 0; i < len(want) && yield(want[i], nil); i++ {
			continue
		}
	}))(t)
	check.Equal(t, series, Series{ID: 7, Pieces: 3})
	read := func() (got []provider.KV, err error) {
		for kv, err := range Read(ctx, place, "d/", series) {
			if err != nil {
				return nil, err
			}
			got = append(got, kv)
		}
		return got, nil
	}
	check.Equal(t, check.Must(read())(t), want)

	bytesOf := func(key string) []byte {
		data := make([]byte, check.Must(place.Stat(ctx, key))(t).Size)
		check.OK(t, place.Read(ctx, key, 0, data))
		return data
	}
	const first, last = "d/0000000000000007-00000000", "d/0000000000000007-00000002"
	flipped := bytesOf(last)
	flipped[20] ^= 1
	for name, data := range map[string][]byte{"missing": nil, "flipped": flipped, "cut": bytesOf(last)[:20], "misplaced": bytesOf(first)} {
		check.OK(t, place.Delete(ctx, last))
		if data != nil {
			check.OK(t, place.Put(ctx, last, provider.Body(data)))
		}
		check.Class(t, check.ErrOf(read()), outcome.Damaged, name)
	}
	series.Pieces = 0
	check.Class(t, check.ErrOf(read()), outcome.Damaged)
}

// The checksums are made right, so that the fuzzer gets past them.
func FuzzPiece(f *testing.F) {
	sound := format.Encode(&batch{records: []provider.KV{{Key: "k", Value: []byte("v")}, {Key: "empty"}}})
	f.Add(sound[:len(sound)-4])
	packer := check.Must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)))(f)
	f.Fuzz(func(t *testing.T, body []byte) {
		ctx, place, series := t.Context(), memory.New().Objects, Series{ID: 7, Pieces: 1}
		plain := binary.LittleEndian.AppendUint32(bytes.Clone(body), format.Checksum(body))
		stored := format.Encode(&piece{series: series.ID, packed: packer.EncodeAll(plain, nil)})
		check.OK(t, place.Put(ctx, series.Key("d/", 0), provider.Body(stored)))
		var size int
		for kv, err := range Read(ctx, place, "d/", series) {
			check.True(t, err == nil || outcome.ClassOf(err) == outcome.Damaged || outcome.ClassOf(err) == outcome.NewerFormat, fmt.Sprint(err))
			size += len(kv.Key) + len(kv.Value)
		}
		check.True(t, size <= len(body))
	})
}
