package bucketlog

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// wreck is a log that is being read for a salvage.
type wreck struct {
	wiring.LogWreck

	bucket *bucket
	log    logID
	// whole is the replica at Sequence, and also has the frames of the objects in beyond.
	whole *replica
	// beyond has the objects that it has not taken in. Only those that are known to be the log's own have their changes.
	beyond map[uint64]*header
}

// OpenWreck is for package salvage, and a host cannot call it.
//
// It reads the log in a bucket, and writes nothing. It returns nil if the bucket shows
// no sign of one. Damage is not an error. No process may be using the log.
func OpenWreck(ctx context.Context, _ wiring.Key, objects provider.Objects) (*wiring.LogWreck, error) {
	b, err := newBucket(objects)
	if err != nil {
		return nil, err
	}
	keys, err := b.list(ctx, Prefix)
	if err != nil || len(keys) == 0 {
		return nil, err
	}
	w := &wreck{bucket: b, beyond: map[uint64]*header{}}
	if err := w.identify(ctx, keys); err != nil || w.log == 0 {
		return nil, err
	}
	w.whole = emptyReplica(w.log)
	f, err := w.loadFloor(ctx, w.numbersIn(floorsFolder, keys))
	if err != nil {
		return nil, err
	}
	listed := w.numbersIn(objectsFolder, keys)
	if err := w.fetch(ctx, slices.DeleteFunc(listed, func(seq uint64) bool { return seq <= w.whole.at.Seq })); err != nil {
		return nil, err
	}
	if w.Err == nil {
		w.replay()
	}
	if err := w.loadFloorless(ctx, f, keys); err != nil {
		return nil, err
	}
	w.distrust(f)
	w.Lacked = w.lastLacked(f)
	w.Records, w.Changes, w.Frames, w.ReadLedger = w.whole.records, w.changes, w.frames(), w.readLedger
	return &w.LogWreck, nil
}

// excuse keeps damage for the report, and returns any other error.
func (w *wreck) excuse(err error) error {
	if outcome.ClassOf(err) != outcome.Damaged {
		return err
	}
	w.Err = cmp.Or(w.Err, err)
	return nil
}

// identify reads the log's ID, or else takes it from the keys.
func (w *wreck) identify(ctx context.Context, keys []string) (err error) {
	w.log, err = w.bucket.findLog(ctx)
	if err == nil && w.log != 0 {
		err = w.bucket.checkID(ctx, w.log)
	}
	if outcome.ClassOf(err) != outcome.Damaged {
		return err
	}
	w.log = 0
	for _, key := range keys {
		id := logOf(key)
		if id == 0 {
			continue
		}
		if w.log != 0 && w.log != id {
			return outcome.New(outcome.WrongStore, "%s holds several logs, and %s does not say which is meant", Prefix, idKey)
		}
		w.log = id
	}
	return nil
}

func (w *wreck) numbersIn(folder string, keys []string) (numbers []uint64) {
	for _, key := range keys {
		if n := numberOf(key); key == w.log.key(folder, n) {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// loadFloor loads the latest snapshot if it can. It returns that floor, or nil if even that cannot be read.
func (w *wreck) loadFloor(ctx context.Context, listed []uint64) (*floor, error) {
	f := &floor{}
	for number := slices.Max(append(listed, 1)); ; number++ { // a listing can be short
		next, err := w.bucket.fetchFloor(ctx, w.log, number)
		err = w.bucket.confirmed(ctx, w.log.key(floorsFolder, number), err)
		if isAbsent(err) {
			break
		}
		if err != nil {
			return nil, w.excuse(err)
		}
		f = next
	}
	if f.Number == 0 {
		return f, nil
	}
	r, err := w.bucket.load(ctx, w.log, f)
	if err == nil {
		w.whole = r
	}
	return f, w.excuse(err)
}

// fetch reads some objects, and any that follow the last of them. One whose changes are damaged may still say where its frame is.
func (w *wreck) fetch(ctx context.Context, listed []uint64) error {
	var mu sync.Mutex // guards beyond
	one := func(ctx context.Context, seq uint64) error {
		h, err := w.bucket.fetchHeader(ctx, w.log, seq)
		err = w.bucket.confirmed(ctx, w.log.key(objectsFolder, seq), err)
		if outcome.ClassOf(err) == outcome.Damaged {
			data, _ := w.bucket.get(ctx, w.log.key(objectsFolder, seq), 0, preambleBytes) // without it, the frame is lost too
			h, err = &header{}, nil
			if p, sound := decodePreamble(data); sound && p.Seq == seq {
				h.Seq, h.Ledger, h.FramePos, h.FrameBytes, h.ChangesBytes = p.Seq, p.Ledger, p.FramePos, p.FrameBytes, p.ChangesBytes
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			w.beyond[seq], w.Last = h, max(w.Last, seq)
		}
		if isAbsent(err) {
			return nil
		}
		return err
	}
	w.Last = w.whole.at.Seq
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(fanOut)
	for _, seq := range listed {
		group.Go(func() error { return one(groupCtx, seq) })
	}
	err := group.Wait()
	for next := w.Last + 1; err == nil && next == w.Last+1; next++ {
		err = one(ctx, next)
	}
	return err
}

// replay takes in the objects that follow the snapshot, as far as they chain.
func (w *wreck) replay() {
	for r := w.whole; r.at.Seq < w.Last; {
		h := w.beyond[r.at.Seq+1]
		if h == nil || h.Writer == 0 || h.Previous != r.at.Hash {
			w.Err = damaged(w.log.key(objectsFolder, r.at.Seq+1), "is missing, damaged or foreign")
			if h != nil && h.Writer != 0 {
				w.dropForeign(h)
			}
			break
		}
		r.takeIn(h)
		delete(w.beyond, h.Seq)
	}
	w.Sequence = w.whole.at.Seq
}

// dropForeign forgets an object that does not follow the log's own, and those that follow from it.
func (w *wreck) dropForeign(h *header) {
	for {
		delete(w.beyond, h.Seq)
		next := w.beyond[h.Seq+1]
		if next == nil || next.Previous != h.position().Hash {
			return
		}
		h = next
	}
}

// loadFloorless goes on to the latest snapshot that has no readable floor, if the replay has not reached its last object.
// It may be all that is left of the objects beneath. Only its floor had that object's hash, so nothing is replayed after it.
func (w *wreck) loadFloorless(ctx context.Context, f *floor, keys []string) error {
	for _, key := range keys {
		if !strings.HasPrefix(key, w.log.path(snapshotsFolder)) || (f != nil && numberOf(key) <= f.Number) {
			continue
		}
		r, err := w.readSnapshot(ctx, key)
		if err := w.excuse(err); err != nil {
			return err
		}
		if r == nil || r.at.Seq <= w.Sequence {
			continue
		}
		if f != nil { // this explains whatever else was found missing
			w.Err = damaged(w.log.key(floorsFolder, numberOf(key)), "is missing, and the objects that are left do not reach its snapshot")
		}
		w.whole, w.Sequence, w.Last = r, r.at.Seq, max(w.Last, r.at.Seq)
		maps.DeleteFunc(w.beyond, func(seq uint64, _ *header) bool { return seq <= r.at.Seq })
	}
	return nil
}

// readSnapshot returns the replica in a snapshot, or nil if that has gone or cannot be decoded.
// Zstandard's own checksum stands in for the floor's, and the writers' records give the number of the last object.
func (w *wreck) readSnapshot(ctx context.Context, key string) (*replica, error) {
	var data []byte
	object, err := w.bucket.Stat(ctx, key)
	if err == nil && object.Size <= maxSnapshotBytes {
		data, err = w.bucket.readInPieces(ctx, key, object.Size)
	}
	if isAbsent(err) {
		return nil, w.bucket.checkUnlisted(ctx, key)
	}
	r := emptyReplica(w.log)
	if err != nil || decodeSnapshot(data, r) != nil {
		return nil, mustExist(key, err)
	}
	for _, last := range r.withPrefix(writerKind) {
		r.at.Seq = max(r.at.Seq, nth(last, 0))
	}
	return r, nil
}

// distrust drops the changes of each object that may never have been in the log. Beneath the floor, that may
// be a PUT which lost its race and landed late. There, an object counts only if the one after it vouches for it.
// If the floor cannot be read, the last object counts, because no snapshot has passed it.
func (w *wreck) distrust(f *floor) {
	var after *header
	for _, seq := range slices.Backward(slices.Sorted(maps.Keys(w.beyond))) {
		h := w.beyond[seq]
		w.whole.noteFrame(&h.preamble)
		vouched := after != nil && after.Previous == h.position().Hash
		if vouched || (f != nil && (seq > f.At.Seq || h.position() == f.At)) || (f == nil && seq == w.Last) {
			after = h
		} else {
			h.changes, h.Writer = nil, 0
		}
	}
}

// lastLacked returns the last object whose changes are not known, or 0. One that is damaged or distrusted has no writer.
func (w *wreck) lastLacked(f *floor) uint64 {
	seq := w.Last
	if f != nil {
		seq = max(seq, f.At.Seq)
	}
	for ; seq > w.Sequence; seq-- {
		if h := w.beyond[seq]; h == nil || h.Writer == 0 {
			return seq
		}
	}
	return 0
}

func (w *wreck) changes(yield func(uint64, provider.KV) bool) {
	for seq, h := range w.beyond {
		for _, c := range h.changes {
			if key, isRecord := strings.CutPrefix(c.key, recordKind); isRecord && c.end == "" && !yield(seq, provider.KV{Key: key, Value: c.value}) {
				return
			}
		}
	}
}

func (w *wreck) frames() (frames []wiring.Frame) {
	for _, h := range w.beyond {
		if h.FrameBytes > 0 {
			frames = append(frames, wiring.Frame{Ledger: provider.LedgerID(h.Ledger), Pos: int64(h.FramePos), Size: int64(h.FrameBytes)})
		}
	}
	return frames
}

func (w *wreck) readLedger(ctx context.Context, id provider.LedgerID, pos int64, p []byte) error {
	frames, whole := w.whole.framesFor(id, pos, len(p))
	if !whole {
		return errNoLedger(id)
	}
	return w.bucket.readFrames(ctx, w.log, frames, pos, p)
}
