package bucketlog

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// snapshotWindow is Zstandard's, and bounds what decoding one takes beside the records.
	snapshotWindow = 1 << 20
	// A snapshot is fetched in pieces of snapshotPiece, side by side. maxSnapshotBytes is far beyond any limit on a replica.
	snapshotPiece, maxSnapshotBytes = 4 << 20, 1 << 36
)

func encodeSnapshot(r *replica) ([]byte, error) {
	var out bytes.Buffer
	w, err := zstd.NewWriter(&out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(snapshotWindow))
	if err != nil {
		return nil, err
	}
	var record []byte
	r.tree.Scan(func(key string, value []byte) bool {
		record = appendField(appendField(record[:0], key), value)
		_, err = w.Write(record)
		return err == nil
	})
	err = cmp.Or(err, w.Close())
	return out.Bytes(), err
}

// decodeSnapshot adds a snapshot's records to an empty replica.
func decodeSnapshot(data []byte, into *replica) error {
	plain, err := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(snapshotWindow))
	if err != nil {
		return err
	}
	defer plain.Close()
	in := bufio.NewReader(plain)
	for last := ""; ; {
		if _, err := in.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		key, keyErr := readField(in)
		value, err := readField(in)
		if err := cmp.Or(keyErr, err); err != nil {
			return err
		}
		c := change{key: string(key), value: value}
		if !c.isSound() || c.key <= last {
			return errors.New("a record is malformed")
		}
		into.tree.Load(c.key, value)
		into.bytes += footprint(c.key, value)
		last = c.key
	}
}

func readField(in *bufio.Reader) ([]byte, error) {
	size, err := binary.ReadUvarint(in)
	if err != nil {
		return nil, err
	}
	if size == 0 || size > provider.MaxValueBytes {
		return nil, errors.New("a field has an impossible size")
	}
	field := make([]byte, size)
	_, err = io.ReadFull(in, field)
	return field, err
}

// fetchSnapshot returns the bytes of a floor's snapshot, once they match its checksum.
func (b *bucket) fetchSnapshot(ctx context.Context, log logID, f *floor) ([]byte, error) {
	key := f.snapshotKey(log)
	return twice(func() ([]byte, error) {
		data, err := b.readInPieces(ctx, key, f.Size)
		if err == nil && sha256.Sum256(data) != f.Sum {
			err = damaged(key, "fails its checksum")
		}
		return data, mustExist(key, b.confirmed(ctx, key, err))
	})
}

func (b *bucket) readInPieces(ctx context.Context, key string, size int64) ([]byte, error) {
	data := make([]byte, size)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for offset := int64(0); offset < size; offset += snapshotPiece {
		group.Go(func() error { return b.Read(ctx, key, offset, data[offset:min(offset+snapshotPiece, size)]) })
	}
	return data, group.Wait()
}

// lastUnpublished returns the number of the last object in any of some snapshots that are later than a floor, or 0.
// Such a snapshot is usually of a trim that is under way or has failed. But if its floor has been removed, it may be
// all that is left of the objects beneath. One that has gone or cannot be decoded shows nothing.
func (b *bucket) lastUnpublished(ctx context.Context, f *floor, snapshots []string) (seq uint64, err error) {
	for _, key := range snapshots {
		if numberOf(key) <= f.Number {
			continue
		}
		var data []byte
		object, err := b.Stat(ctx, key)
		if err == nil && object.Size <= maxSnapshotBytes {
			data, err = b.readInPieces(ctx, key, object.Size)
		}
		if err != nil && !isAbsent(err) {
			return 0, err
		}
		r := emptyReplica(0)
		if err != nil || decodeSnapshot(data, r) != nil {
			continue
		}
		for _, last := range r.withPrefix(writerKind) {
			seq = max(seq, nth(last, 0))
		}
	}
	return seq, nil
}

// load returns the replica at a floor.
func (b *bucket) load(ctx context.Context, log logID, f *floor) (*replica, error) {
	data, err := b.fetchSnapshot(ctx, log, f)
	if err != nil {
		return nil, err
	}
	r := emptyReplica(log)
	r.at = f.At
	if err := decodeSnapshot(data, r); err != nil {
		return nil, outcome.Wrap(outcome.Damaged, err, "%s cannot be decoded", f.snapshotKey(log))
	}
	return r, nil
}
