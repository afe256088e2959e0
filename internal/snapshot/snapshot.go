// Package snapshot keeps a copy of a store's catalog among its objects, for package salvage.
//
// Containers say which stream and offsets they hold. A snapshot has the rest: names, settings, trims, ends,
// epochs, cursors and the host's records. It has no commits and no generations, so it grows with the streams,
// and hardly with their entries. It is one object, and a new one replaces the old. docs/formats.md has its layout.
//
//	snapshot.go  the stored form
//	keeper.go    when one is taken
package snapshot

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"

	"github.com/klauspost/compress/zstd"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// Prefix begins the key of every snapshot.
	Prefix    = "headwater.catalog/"
	keyFormat = Prefix + "%019d-%016x"
	// maxBytes is far above the size for ten million streams.
	maxBytes = 2 << 30
)

// Name identifies a snapshot.
type Name struct {
	// Number orders the snapshots. It is when the reading began, unless a clock that ran ahead has given a higher one.
	Number int64
	// Digest stands for the records, and for Closed.
	Digest uint64
	Size   int64
}

// Key returns the object's.
func (n Name) Key() string { return fmt.Sprintf(keyFormat, n.Number, n.Digest) }

// List returns the snapshots among some objects, the newest first.
func List(ctx context.Context, objects provider.Objects) ([]Name, error) {
	names, _, err := listUnder(ctx, objects, Prefix)
	return names, err
}

// listSure is List for a caller that must not take a listing that has failed silently for one with no snapshots.
// It believes that there are none only from a listing that shows the store marker.
func listSure(ctx context.Context, objects provider.Objects) ([]Name, error) {
	names, err := List(ctx, objects)
	if err != nil || len(names) > 0 {
		return names, err
	}
	names, marked, err := listUnder(ctx, objects, "headwater.")
	if err == nil && !marked {
		return nil, outcome.New(outcome.Unavailable, "a listing of the objects does not show this store's marker")
	}
	return names, err
}

// listUnder returns the snapshots that a listing of a prefix shows, and whether it shows the store marker.
func listUnder(ctx context.Context, objects provider.Objects, prefix string) (names []Name, marked bool, err error) {
	for token := ""; ; {
		page, next, err := objects.List(ctx, prefix, token, 1000)
		if err != nil {
			return nil, false, err
		}
		for _, object := range page {
			marked = marked || catalog.IsStoreMarker(object.Key)
			n := Name{Size: object.Size}
			if _, err := fmt.Sscanf(object.Key, keyFormat, &n.Number, &n.Digest); err == nil && n.Key() == object.Key {
				names = append(names, n)
			}
		}
		if next == "" {
			slices.SortFunc(names, func(a, b Name) int { return cmp.Compare(b.Key(), a.Key()) })
			return names, marked, nil
		}
		token = next
	}
}

// Snapshot is the [catalog.Catalog.Essentials] of a store.
type Snapshot struct {
	Store uint64
	// Time is when the reading began.
	Time int64
	// From and To are the metadata's [provider.Info.Sequence] before and after the reading, or 0 if it has none.
	From, To uint64
	// Closed says that the only process of the store was closing it.
	Closed bool

	packed []byte
}

// Kind identifies the record.
func (*Snapshot) Kind() byte { return 'N' }

// Fields lists the stored fields.
func (s *Snapshot) Fields(c *format.Codec) {
	format.Fixed(c, &s.Store)
	format.Fixed(c, &s.Time)
	format.Uint(c, &s.From)
	format.Uint(c, &s.To)
	format.Bool(c, &s.Closed)
	format.Bytes(c, &s.packed)
}

func sequence(cat *catalog.Catalog) uint64 {
	if sequence := cat.Meta.Info().Sequence; sequence != nil {
		return sequence()
	}
	return 0
}

// draft is a snapshot that has been read, and may turn out not to be needed.
type draft struct {
	Snapshot
	digest uint64
	// plain has the records that are yet to go into packer. That is made late, because it costs more than reading a small catalog.
	plain  []byte
	packer *zstd.Encoder
	out    bytes.Buffer
}

// gather reads a catalog.
func gather(ctx context.Context, cat *catalog.Catalog, closed bool) (*draft, error) {
	const maxPlain = 256 << 10
	d := &draft{Snapshot: Snapshot{Store: cat.Store, Time: cat.Now(), From: sequence(cat), Closed: closed}}
	hash := sha256.New()
	for kv, err := range cat.Essentials(ctx) {
		if err == nil && len(d.plain) >= maxPlain {
			err = d.pack()
		}
		if err != nil {
			return nil, err
		}
		start := len(d.plain)
		d.plain = append(binary.AppendUvarint(d.plain, uint64(len(kv.Key))), kv.Key...)
		d.plain = append(binary.AppendUvarint(d.plain, uint64(len(kv.Value))), kv.Value...)
		hash.Write(d.plain[start:])
	}
	hash.Write([]byte(strconv.FormatBool(closed)))
	d.To, d.digest = sequence(cat), binary.BigEndian.Uint64(hash.Sum(nil))
	return d, nil
}

func (d *draft) pack() (err error) {
	if d.packer == nil {
		d.packer, err = zstd.NewWriter(&d.out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(128<<10), zstd.WithLowerEncoderMem(true))
	}
	if err == nil {
		_, err = d.packer.Write(d.plain)
	}
	if err != nil {
		return outcome.Wrap(outcome.Unavailable, err, "compressing the catalog")
	}
	d.plain = d.plain[:0]
	return nil
}

// store puts the snapshot among some objects.
func (d *draft) store(ctx context.Context, objects provider.Objects, name Name) error {
	if err := d.pack(); err != nil {
		return err
	}
	if err := d.packer.Close(); err != nil {
		return outcome.Wrap(outcome.Unavailable, err, "compressing the catalog")
	}
	d.packed = d.out.Bytes()
	return objects.Put(ctx, name.Key(), provider.Body(format.Encode(&d.Snapshot)))
}

// Read returns a snapshot that has passed its checksum.
func Read(ctx context.Context, objects provider.Objects, name Name) (*Snapshot, error) {
	if name.Size <= 0 || name.Size > maxBytes {
		return nil, outcome.New(outcome.Damaged, "it has %d bytes", name.Size)
	}
	data := make([]byte, name.Size)
	if err := objects.Read(ctx, name.Key(), 0, data); err != nil {
		return nil, err
	}
	s := &Snapshot{}
	if err := format.Decode(data, s); err != nil {
		return nil, err
	}
	return s, nil
}

// Records yields the records, in the order in which they were read. An error ends the sequence.
func (s *Snapshot) Records() iter.Seq2[provider.KV, error] {
	return func(yield func(provider.KV, error) bool) {
		unpacker, err := zstd.NewReader(bytes.NewReader(s.packed), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
		if err != nil {
			yield(provider.KV{}, outcome.Wrap(outcome.Unavailable, err, "starting the decompressor"))
			return
		}
		defer unpacker.Close()
		in := bufio.NewReader(unpacker)
		for {
			if _, err := in.Peek(1); errors.Is(err, io.EOF) {
				return
			}
			key, keyErr := readBytes(in, provider.MaxKeyBytes)
			value, valueErr := readBytes(in, provider.MaxValueBytes)
			if err := cmp.Or(keyErr, valueErr); err != nil {
				yield(provider.KV{}, outcome.Wrap(outcome.Damaged, err, "a snapshot of the catalog is malformed"))
				return
			}
			if !yield(provider.KV{Key: string(key), Value: value}, nil) {
				return
			}
		}
	}
}

func readBytes(in *bufio.Reader, limit uint64) ([]byte, error) {
	size, err := binary.ReadUvarint(in)
	if err != nil {
		return nil, err
	}
	if size == 0 || size > limit {
		return nil, fmt.Errorf("a key or value has %d bytes", size)
	}
	data := make([]byte, size)
	_, err = io.ReadFull(in, data)
	return data, err
}
