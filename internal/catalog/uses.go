package catalog

import (
	"iter"
	"math"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Use is a record that needs some bytes of a root: a commit, a generation, a run of a key index, or one that has a blob.
type Use struct {
	provider.KV
	// Source has only a root and a size if the bytes are a blob.
	Source
	// Stream is 0 for a host's record.
	Stream stream.ID
	// Trim is the first offset of the use's view, once [Survey.SetTrims] has found that past the use's start. Otherwise it is 0.
	Trim stream.Offset

	// A run is like a blob that has a checksum for each of its segments.
	blob     Blob
	segments []KeySegment
	// view and generation are those of a generation.
	view       stream.View
	generation uint64
}

// UseOf decodes a record. If it needs no bytes, the result's root is 0.
func UseOf(kv provider.KV) (u Use, err error) {
	u = Use{KV: kv, Stream: stream.ID(number(kv.Key, 0))}
	switch kv.Key[0] {
	case kindCommit:
		var c Commit
		err = decode(kv, &c)
		u.Source = c.Source
	case kindGeneration:
		var g Generation
		err = decode(kv, &g)
		u.Source, u.view, u.generation = g.Source, g.View, g.Number
	case kindHold:
		var h Hold
		err = decode(kv, &h)
		u.blob = h.Blob
	case kindKeyRun:
		var r KeyRun
		err = decode(kv, &r)
		u.blob, u.segments = Blob{Root: r.Root(), Size: r.Size}, r.Segments
	case kindHost:
		var r HostRecord
		err = decode(kv, &r)
		u.Stream, u.blob = 0, r.Blob
	}
	if u.blob.Root != 0 {
		u.Root, u.Size = u.blob.Root, u.blob.Size
	}
	return u, err
}

// IsCommitted reports whether the use has entries of the committed view.
func (u *Use) IsCommitted() bool {
	return u.Root != 0 && u.blob.Root == 0 && u.view != stream.Compacted && !u.IsUnknown()
}

// IsDerived reports whether a store that lacked the use would build it again.
func (u *Use) IsDerived() bool { return u.Key[0] == kindKeyRun }

// Checksummed yields the blocks of the use, given its table. A blob is one block.
func (u *Use) Checksummed(table []byte) iter.Seq2[format.Block, error] {
	if u.blob.Root == 0 {
		return u.Blocks(table)
	}
	return func(yield func(format.Block, error) bool) {
		if !u.IsDerived() {
			yield(format.Block{Size: u.blob.Size, Sum: u.blob.Checksum}, nil)
			return
		}
		for _, s := range u.segments {
			if !yield(format.Block{Pos: s.Pos, Size: s.Size, Sum: s.Sum}, nil) {
				return
			}
		}
		yield(format.Block{Pos: u.blob.Size}, nil) // of no bytes, so that a run with no segments has a block to be named by
	}
}

// Fails reports whether one of the use's blocks fails its checksum. One that a trim has passed is never read again, and cannot.
func (u *Use) Fails(b format.Block, data []byte) bool {
	trimmed := u.Trim > 0 && b.End <= u.Trim
	return !trimmed && format.Checksum(data) != b.Sum
}

// Move makes a commit or a generation say that its bytes are somewhere else.
func (u *Use) Move(root RootID, pos int64) {
	u.Root, u.Pos = root, pos
	if u.Key[0] == kindCommit {
		u.Value = format.Encode(&Commit{Source: u.Source})
		return
	}
	var g Generation
	_ = decode(u.KV, &g) // UseOf has decoded it before
	g.Source = u.Source
	u.Value = format.Encode(&g)
}

// RootRecords returns the record of a new Active root, and the refs by which its uses keep it.
func RootRecords(id RootID, uses []Use, now int64) []provider.KV {
	refs := map[string]*Ref{}
	for i := range uses {
		u := &uses[i]
		ref := &Ref{Stored: at(key(kindRef, uint64(id), uint64(u.Stream))), End: u.End}
		switch {
		case u.generation != 0:
			ref.Stored, ref.View = at(key(kindRef, uint64(id), uint64(u.Stream), u.generation)), u.view
		case u.Key[0] == kindHold, u.Key[0] == kindKeyRun:
			ref.End = math.MaxInt64
		}
		if other := refs[ref.KV.Key]; other == nil || other.End < ref.End {
			refs[ref.KV.Key] = ref
		}
	}
	root := NewRoot(id.Kind(), 0)
	root.Stored, root.Counter, root.Since = at(rootKey(id)), 1, now
	records := []provider.KV{put(&root)}
	for _, ref := range refs {
		records = append(records, put(ref))
	}
	return records
}
