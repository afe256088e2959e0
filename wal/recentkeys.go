package wal

import (
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/stream"
)

// The caller of everything here holds Engine.mu.

const (
	// recentKeyBytes is about the memory of each half of a lane's recent keys, at recentKeyCost for a key beyond its bytes.
	recentKeyBytes, recentKeyCost = 512 << 10, 64
	// maxNotedEntries bounds the time that noting one append holds the lock. A condition behind a larger one waits for its commit.
	maxNotedEntries = 4096
)

// recentKeys has the latest entry of each key among the offsets from from up to end, as a lane has offered them in one epoch.
// A lane has it only while some append with conditions is under way, so other appends pay nothing.
type recentKeys struct {
	// users counts those appends.
	users int
	epoch uint64
	// older has the keys from from up to middle, and newer those from there up to end.
	from, middle, end stream.Offset
	older, newer      map[string]wiring.KeyVersion
	newerBytes        int
}

// watchKeys has the lane note its keys, until as many calls of releaseKeys.
func (w *Writer) watchKeys() {
	if w.recent == nil {
		w.recent = &recentKeys{}
	}
	w.recent.users++
	w.syncKeys()
}

// releaseKeys ends an append's use of the recent keys. It ignores nil.
func (w *Writer) releaseKeys(c *keyConditions) {
	if c == nil {
		return
	}
	w.recent.users--
	if w.recent.users == 0 {
		w.recent = nil
	}
}

// syncKeys starts the recent keys afresh unless they end where the next append would start.
// An epoch never offers one offset to two appends, so if they do, nothing that they hold has been taken back.
func (w *Writer) syncKeys() {
	k, next := w.recent, w.head.End
	if w.offered > 0 {
		next = w.pending[w.offered-1].attempt.Range.End
	}
	if k.epoch == w.head.Epoch && k.end == next {
		return
	}
	k.restart(w.head.Epoch, w.head.End)
	for _, r := range w.pending[:w.offered] {
		k.note(r, w.head.End)
	}
}

func (k *recentKeys) restart(epoch uint64, at stream.Offset) {
	*k = recentKeys{users: k.users, epoch: epoch, from: at, middle: at, end: at}
}

// note takes in the next append to have been offered offsets. committed is the end of the lane's head.
func (k *recentKeys) note(r *request, committed stream.Offset) {
	if r.entries > maxNotedEntries {
		k.restart(k.epoch, r.attempt.Range.End)
		return
	}
	if k.newerBytes > recentKeyBytes && k.middle <= committed { // only what has committed can be looked up
		k.from, k.middle = k.middle, k.end
		k.older, k.newer, k.newerBytes = k.newer, nil, 0
	}
	if k.newer == nil {
		k.newer = map[string]wiring.KeyVersion{}
	}
	decoder := format.NewDecoder(r.Data, r.attempt.Range, stream.Committed)
	var entry stream.Entry
	for decoder.Next(&entry) {
		if entry.Key != nil {
			k.newer[string(entry.Key)] = wiring.KeyVersion{Range: stream.Range{Start: entry.Offset, End: entry.End()}, Tombstone: entry.Value == nil}
			k.newerBytes += len(entry.Key) + recentKeyCost
		}
	}
	k.end = r.attempt.Range.End
}

// versionOf returns a key's latest entry below end, given that below an offset from from to end.
// The lookup has the last word on what it has seen, because an entry may since have been declared lost.
func (k *recentKeys) versionOf(key []byte, before wiring.KeyVersion, below stream.Offset) wiring.KeyVersion {
	v, found := k.newer[string(key)]
	if !found {
		v = k.older[string(key)]
	}
	if v.Range.End > below {
		return v
	}
	return before
}
