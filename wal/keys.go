package wal

import (
	"bytes"
	"context"
	"slices"

	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A condition on a key is judged when its append is offered offsets, against everything that lies before them:
//
//	0 ─────────── the lookup ───────────▶ End
//	                      from ──────── the lane's recent keys ────────▶ where the append would start
//
// The caller makes the lookup before admission, outside Engine.mu. From just before that, the lane notes the keys of all
// that it offers (recentkeys.go). If the two do not meet, the lane waits while the lookup is made again.
//
// An append commits only if all before it commit at the offsets that they were offered, and it is judged again if it is
// offered new ones. So a condition that has held needs no place in the transaction. A conflict is another matter:
// it names the key's real offset, and so is told only once the entry there has committed.

// keyConflict returns the error of a condition that does not hold for a version, or nil.
func keyConflict(l *wiring.KeyLookup, expected stream.KeyOffset, v wiring.KeyVersion) error {
	exists := v.Range.End > l.Trim
	current := stream.NoEntry
	if exists && !v.Tombstone {
		current = v.Range.Start
	}
	if expected.Offset == current || (exists && expected.Offset == v.Range.Start) {
		return nil
	}
	err := outcome.New(outcome.KeyConflict, "key %.80q has its latest entry at %d", expected.Key, current)
	if current == stream.NoEntry {
		err = outcome.New(outcome.KeyConflict, "key %.80q has no entry", expected.Key)
	}
	err.Key, err.Offset = string(expected.Key), int64(current)
	return err
}

// CheckKeys returns the error of a batch whose conditions on keys do not hold now. It needs no writer, and so fences none.
func (e wired) CheckKeys(ctx context.Context, id stream.ID, expected []stream.KeyOffset) error {
	found, err := e.lookUp(ctx, id, expected)
	for i := 0; err == nil && i < len(expected); i++ {
		err = keyConflict(&found, expected[i], found.Versions[i])
	}
	return err
}

func (e *Engine) lookUp(ctx context.Context, id stream.ID, expected []stream.KeyOffset) (found wiring.KeyLookup, err error) {
	if e.opts.LookUp == nil {
		return found, outcome.New(outcome.Unsupported, "this engine cannot look up keys")
	}
	keys := make([][]byte, len(expected))
	for i := range expected {
		keys[i] = expected[i].Key
	}
	err = e.callHost("LookUp", "", func() (err error) {
		found, err = e.opts.LookUp(ctx, id, keys)
		return err
	})
	if err == nil && len(found.Versions) != len(keys) {
		err = outcome.New(outcome.Invalid, "LookUp gave %d versions for %d keys", len(found.Versions), len(keys))
	}
	return found, err
}

// keyConditions are those of one append. expected never changes, and Engine.mu guards the rest once the append has joined its lane.
type keyConditions struct {
	expected []stream.KeyOffset
	// found is the latest lookup, unless that has failed with err.
	found wiring.KeyLookup
	err   error
	// reread says that the lane has read its head because of that lookup.
	reread bool
	// doomed is a conflict that becomes certain once the lane has committed up to doomedAt in doomedIn, which is an epoch.
	doomed   error
	doomedAt stream.Offset
	doomedIn uint64
}

// prepareKeys looks up the keys of a batch's conditions, if it has any. A result that is not nil must be given to releaseKeys in the end.
func (w *Writer) prepareKeys(ctx context.Context, expected []stream.KeyOffset) (*keyConditions, error) {
	if len(expected) == 0 {
		return nil, nil
	}
	c := &keyConditions{expected: make([]stream.KeyOffset, len(expected))}
	for i := range expected {
		c.expected[i] = stream.KeyOffset{Key: bytes.Clone(expected[i].Key), Offset: expected[i].Offset}
	}
	w.e.mu.Lock()
	refusal := w.refusal()
	w.watchKeys()
	w.e.unlock()
	if refusal != nil {
		return c, refusal
	}
	var err error
	c.found, err = w.e.lookUp(ctx, w.id, c.expected)
	return c, err
}

// dropKeys is releaseKeys for a caller that does not hold Engine.mu.
func (w *Writer) dropKeys(c *keyConditions) {
	if c != nil {
		w.e.mu.Lock()
		defer w.e.unlock()
		w.releaseKeys(c)
	}
}

// judgeKeys decides the conditions of the first append that has no offsets. If it gives neither
// an error nor holds, the append must wait, and the lane is scheduled again when it may go on.
func (w *Writer) judgeKeys(c *keyConditions) (holds bool, err error) {
	w.syncKeys()
	switch {
	case c.err != nil:
		return false, c.err
	case c.doomed != nil && c.doomedIn == w.head.Epoch && c.doomedAt <= w.head.End:
		return false, c.doomed
	case c.found.Epoch > w.head.Epoch || c.found.End > w.recent.end:
		return false, w.doubtHead(c)
	case c.found.End < w.recent.from:
		w.lookUpAgain()
		return false, nil
	}
	holds = true
	for i, expected := range c.expected {
		version := w.recent.versionOf(expected.Key, c.found.Versions[i], c.found.End)
		conflict := keyConflict(&c.found, expected, version)
		switch {
		case conflict == nil:
		case version.Range.End <= w.head.End:
			return false, conflict
		default:
			holds = false
			c.doomed, c.doomedAt, c.doomedIn = conflict, version.Range.End, w.head.Epoch
		}
	}
	return holds, nil
}

// doubtHead follows a lookup that has seen more than the lane knows, as after a takeover. The lane reads its head once.
func (w *Writer) doubtHead(c *keyConditions) error {
	switch {
	case w.offered > 0: // their commit finds out
	case c.reread:
		return outcome.New(outcome.Unavailable, "the key index is at offset %d, and the stream ends at %d", c.found.End, w.head.End)
	default:
		c.reread = true
		w.suspend(nil)
	}
	return nil
}

// offerIfKeysHold is the part of offer for an append that has conditions on keys.
func (w *Writer) offerIfKeysHold(r *request) offerResult {
	wasDoomed := r.keys.doomed != nil
	holds, err := w.judgeKeys(r.keys)
	rest := w.pending[w.offered:]
	switch {
	case holds:
		return offerMade
	case err != nil:
		w.fail(w.offered, err)
		return offerRefused
	case r.keys.doomed != nil && !wasDoomed && !slices.ContainsFunc(rest, func(r *request) bool { return r.pipelined }):
		// It waits for a commit only to be refused. The others' callers are all waiting, so no order among them can be seen, and they go first.
		copy(rest, rest[1:])
		rest[len(rest)-1] = r
		return offerRefused
	}
	return offerDeferred
}

// lookUpAgain renews the lookups that do not reach the lane's recent keys.
func (w *Writer) lookUpAgain() {
	e := w.e
	// A lookup reaches only what has committed. Close ends the lane.
	if w.lookingUp || w.recent.from > w.head.End || e.ctx.Err() != nil {
		return
	}
	var stale []*keyConditions
	for _, r := range w.pending[w.offered:] {
		if r.keys != nil && r.keys.found.End < w.recent.from {
			stale = append(stale, r.keys)
		}
	}
	w.lookingUp = true
	needed := w.recent.from
	e.wg.Go(func() {
		for _, c := range stale {
			ctx, cancel := e.callContext()
			found, err := e.lookUp(ctx, w.id, c.expected)
			cancel()
			if err == nil && found.End < needed {
				err = outcome.New(outcome.Unavailable, "the key index is at offset %d, and the stream has reached %d", found.End, needed)
			}
			e.mu.Lock()
			c.found, c.err, c.reread = found, err, false
			e.unlock()
		}
		e.mu.Lock()
		defer e.unlock()
		w.lookingUp = false
		w.schedule(0)
	})
}
