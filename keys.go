package headwater

import (
	"context"
	"iter"

	"github.com/headwater-log/headwater/stream"
)

// Get returns a key's latest entry, on a stream with [stream.Config.IndexKeys]. It sees every append that has been acknowledged.
//
// If the key has no entry, or the latest is a tombstone, found is false and the entry's offset is [stream.NoEntry].
// So in either case that offset is what a batch's ExpectedKeys needs. Like those, Get sees an entry for as long as either view has it.
func (s *Stream) Get(ctx context.Context, key []byte) (_ stream.Entry, found bool, _ error) {
	return s.GetIn(ctx, stream.Compacted, key)
}

// GetIn is Get in one view. The two differ only after [Stream.TrimCommitted] or a declared loss.
func (s *Stream) GetIn(ctx context.Context, view stream.View, key []byte) (_ stream.Entry, found bool, _ error) {
	stored, err := s.store.chain.Key(ctx, s.identity(), key)
	var entries []stream.Entry
	if err == nil {
		entries, err = s.store.indexer.Latest(ctx, s.id, view, stored, s.wrapReads)
	}
	if err != nil || len(entries) == 0 || entries[0].Value == nil {
		return stream.Entry{Offset: stream.NoEntry}, false, s.about(err)
	}
	return entries[0], true, nil
}

// ScanKey is Scan for the entries of one key, its tombstones included. The stream needs [stream.Config.IndexKeys].
func (s *Stream) ScanKey(ctx context.Context, key []byte, req stream.ScanRequest) iter.Seq2[stream.Entry, error] {
	return func(yield func(stream.Entry, error) bool) {
		stored, err := s.store.chain.Key(ctx, s.identity(), key)
		if err == nil {
			err = s.store.indexer.Scan(ctx, s.id, stored, req, s.wrapReads, func(entry stream.Entry) bool { return yield(entry, nil) })
		}
		if err != nil {
			yield(stream.Entry{}, s.about(err))
		}
	}
}
