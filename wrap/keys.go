package wrap

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Key returns a caller's key as the wrappers store it.
func (c Chain) Key(ctx context.Context, s Stream, key []byte) (_ []byte, err error) {
	const what = "a wrapper's Key"
	for _, w := range c.Wrappers {
		if w.Key == nil || key == nil {
			continue
		}
		panicked := guard.Do(what, func() {
			key, err = w.storedKey(ctx, s, key)
			err = classify(err, what)
		})
		if panicked != nil {
			c.Recorder.Note(diagnosis.Finding{Bottleneck: diagnosis.HostPanic, Stream: s.Name, Operation: what}, panicked)
			err = panicked
		}
		if err != nil {
			return nil, outcome.About(err, s.Name)
		}
	}
	return key, nil
}

// storedKey returns a copy of what one wrapper makes of a key.
func (w *Wrapper) storedKey(ctx context.Context, s Stream, key []byte) (stored []byte, err error) {
	stored = key
	if w.Key != nil && key != nil {
		stored, err = w.Key(ctx, s, key)
	}
	return bytes.Clone(stored), err
}

// storedKeys is the keys of a batch with conditions, as one wrapper must pass them on.
type storedKeys struct {
	entries [][]byte
	// expected has the conditions, and callers the same as they came to the wrapper.
	expected, callers []stream.KeyOffset
}

// storedKeys is called before the wrapper, which may change the entries' keys in place.
func (l *appendLayer) storedKeys(ctx context.Context, batch *stream.Batch) (_ *storedKeys, err error) {
	k := &storedKeys{entries: make([][]byte, len(batch.Entries)), expected: slices.Clone(batch.ExpectedKeys), callers: batch.ExpectedKeys}
	for i := 0; i < len(k.entries) && err == nil; i++ {
		k.entries[i], err = l.wrapper.storedKey(ctx, l.stream, batch.Entries[i].Key)
	}
	for i := 0; i < len(k.expected) && err == nil; i++ {
		k.expected[i].Key, err = l.wrapper.storedKey(ctx, l.stream, k.expected[i].Key)
	}
	return k, err
}

func (k *storedKeys) match(entries []stream.Entry) bool {
	return slices.EqualFunc(k.entries, entries, func(key []byte, e stream.Entry) bool { return bytes.Equal(key, e.Key) })
}

// callersConflict has a conflict name the key that the caller knows. In a joint commit, it may be another stream's.
func (k *storedKeys) callersConflict(err error, name string) error {
	conflict := outcome.Restate(err, outcome.Of(err))
	if conflict.Stream != "" && conflict.Stream != name {
		return err
	}
	for i, stored := range k.expected {
		if string(stored.Key) == conflict.Key && !bytes.Equal(stored.Key, k.callers[i].Key) {
			conflict.Key = string(k.callers[i].Key)
			conflict.Detail = fmt.Sprintf("key %.80q is not where the batch expected", conflict.Key)
			break
		}
	}
	return conflict
}
