package stream

// ReadRequest asks for one bounded run of entries.
type ReadRequest struct {
	// From is the first offset wanted, or [Oldest].
	From Offset
	// Until, if not zero, leaves out the entries that start at or after it.
	Until Offset
	// MaxEntries and MaxBytes bound the result. Zero means 16,384 entries and 1 MiB.
	MaxEntries int
	MaxBytes   int64
	View       View
	// ExactStart refuses a From that lies inside an entry's span. Without it the
	// read begins with the entry that contains From.
	ExactStart bool
	// StrictBytes refuses a first entry that is over MaxBytes. Without it that
	// entry is returned alone, so that a reader always moves on.
	StrictBytes bool
	// Buffer, if set, is memory for the read to fill, which is several times faster from
	// a directory. The entries then last only until the buffer's next read.
	Buffer *Buffer
}

// Buffer is memory that one read after another fills, and grows as it needs to.
// Its zero value is ready. It serves one read at a time.
//
// Bytes holds whole blocks, both as stored and decompressed, so it can be larger than MaxBytes.
// After a read it is at most three times that read's MaxBytes, or 3 MiB if that is more, unless
// the read's first block needed more. What an earlier read left beyond that is let go.
type Buffer struct {
	Entries []Entry
	Bytes   []byte
}

// ReadResult is a run of entries and the stream's bounds when they were read.
// The bounds are also set beside a Trimmed, EndOfStream or OutOfRange error.
type ReadResult struct {
	// Entries is empty only if no entry starts before Until, or compaction removed them all,
	// or the offsets up to Next have been declared lost.
	Entries []Entry
	// Next is where the next read should begin.
	Next Offset
	// Trim and End are the view's first offset and the stream's end.
	Trim, End Offset
	// Coverage, in the compacted view, is where compacted entries stop and all entries resume.
	Coverage Offset
	// Sealed says that End is final.
	Sealed bool
}

// ScanRequest asks for all the entries of a range, one after another.
type ScanRequest struct {
	// From is the first offset wanted, or [Oldest].
	From Offset
	// Until, if not zero, ends the scan before the first entry that starts at or after it.
	Until Offset
	View  View
	// Follow waits for more at the end of a stream that is not sealed.
	// Without it the scan ends where the stream ended when the scan began, or in the
	// compacted view at its coverage, if that has since moved further.
	Follow bool
	// Reverse yields the same entries from the last to the first. It cannot follow. If From has
	// been trimmed, the scan yields what is left and then fails, so give [Oldest] to stop at the start.
	Reverse bool
	// Borrow reuses memory, as [ReadRequest.Buffer] does. An entry's key, value and
	// headers then last only until the loop's next turn.
	Borrow bool
}

// Change is what a watch reports of one stream.
type Change struct {
	Stream          ID
	End             Offset
	Sealed, Deleted bool
	// Err says that the stream cannot be watched now: its head is damaged, or the
	// provider has stopped. It does not end the watch, and a change without it follows
	// when the trouble has passed. Class RolledBack is final: the metadata has gone
	// back in time, End is the highest that was seen, and no more changes follow.
	Err error
}
