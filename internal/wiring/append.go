package wiring

import "github.com/headwater-log/headwater/stream"

// Member is one stream's part in a joint commit. W is package wal's writer.
type Member[W comparable] struct {
	Writer W
	Batch  stream.Batch
	// Wrapped says that the caller has done the work of the writer's Wrap, so that the batch passes it by.
	Wrapped bool
}

// KeyVersion is a key's latest entry. Its range is empty if the key has none.
type KeyVersion struct {
	Range     stream.Range
	Tombstone bool
}

// KeyLookup is what the key index has found of some keys.
type KeyLookup struct {
	// Versions has one for each key, in order, as it was when the stream ended at End.
	// End is at least the stream's end when the lookup began.
	Versions []KeyVersion
	End      stream.Offset
	// Trim, which is the compacted view's, and Epoch are the stream's at some time during the lookup.
	Trim  stream.Offset
	Epoch uint64
}
