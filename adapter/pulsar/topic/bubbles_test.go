package topic

import (
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/klauspost/compress/zstd"
)

func TestNoDecoderCarriesAChannelBetweenBubbles(t *testing.T) {
	const zstdCodec = 3
	packed := zstd.EncodeTo(nil, []byte("plain"))
	unpack := func(t *testing.T) {
		if plain, err := decompress(zstdCodec, packed, 5); err != nil || string(plain) != "plain" {
			t.Errorf("%q, %v", plain, err)
		}
	}
	runtime.GC() // twice empties the pools
	runtime.GC()
	synctest.Test(t, unpack)
	unpack(t)
}
