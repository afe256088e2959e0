package dump

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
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
}
