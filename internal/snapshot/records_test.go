package snapshot

import (
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

func FuzzRecords(f *testing.F) {
	f.Add([]byte("\x01k\x02vv\x03key\x01v"))
	packer := check.Must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)))(f)
	f.Fuzz(func(t *testing.T, plain []byte) {
		s := Snapshot{packed: packer.EncodeAll(plain, nil)}
		var size int
		for kv, err := range s.Records() {
			if err != nil {
				check.Class(t, err, outcome.Damaged)
				return
			}
			check.True(t, kv.Key != "" && len(kv.Key) <= provider.MaxKeyBytes && len(kv.Value) > 0)
			size += len(kv.Key) + len(kv.Value) + 2
		}
		check.True(t, size <= len(plain) && (size > 0) == (len(plain) > 0))
	})
}
