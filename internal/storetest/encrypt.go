package storetest

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"fmt"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
	"github.com/headwater-log/headwater/wrap"
)

// Encrypted gives a store a wrapper that stores keys and values as [Sealed] returns them. Headers stay plain.
func Encrypted(o *headwater.Options) {
	o.Wrappers = append(o.Wrappers, wrap.Wrapper{
		Key: func(_ context.Context, s wrap.Stream, key []byte) ([]byte, error) { return Sealed(s.ID, key), nil },
		Append: func(ctx context.Context, s wrap.Stream, batch stream.Batch, next wal.BatchAppender) (stream.Result, error) {
			for i := range batch.Entries {
				e := &batch.Entries[i]
				e.Key, e.Value = Sealed(s.ID, e.Key), Sealed(s.ID, e.Value)
			}
			return next.AppendBatch(ctx, batch)
		},
		Read: func(ctx context.Context, s wrap.Stream, req stream.ReadRequest, next read.Resolver) (stream.ReadResult, error) {
			res, err := next.Read(ctx, s.ID, req)
			for i := 0; i < len(res.Entries) && err == nil; i++ {
				e := &res.Entries[i]
				if e.Key, err = unsealed(s.ID, e.Key); err == nil {
					e.Value, err = unsealed(s.ID, e.Value)
				}
			}
			return res, err
		},
	})
}

var aead = func() cipher.AEAD {
	block, _ := aes.NewCipher(make([]byte, 16))
	gcm, _ := cipher.NewGCM(block)
	return gcm
}()

// Sealed encrypts some bytes for one stream. Equal bytes stay equal, and nil stays nil.
func Sealed(id stream.ID, plain []byte) []byte {
	if plain == nil {
		return nil
	}
	sum, n := sha256.Sum256(append([]byte(id.String()), plain...)), aead.NonceSize()
	return aead.Seal(sum[:n:n], sum[:n], plain, []byte(id.String()))
}

func unsealed(id stream.ID, sealed []byte) ([]byte, error) {
	if sealed == nil {
		return nil, nil
	}
	n := aead.NonceSize()
	if len(sealed) < n {
		return nil, fmt.Errorf("%q is not encrypted", sealed)
	}
	return aead.Open([]byte{}, sealed[:n], sealed[n:], []byte(id.String()))
}
