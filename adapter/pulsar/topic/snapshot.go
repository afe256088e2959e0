package topic

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/headwater-log/headwater/adapter/internal/cluster"
	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A producer snapshot is the state at some offset, stored so that the next owner replays only the entries after it.
// The bookmark's name calls it a checkpoint. It has nothing to do with a stream's checkpoint.
//
// A snapshot is stored only once every entry that it includes has committed. If it is damaged, or there is
// none yet, all that is left of the log is replayed.

const (
	// The snapshot is kept in a bookmark, so no trim can take the entries that are still to be replayed.
	snapshotBookmark = "pulsar-checkpoint"
	// One is saved this long after an append, or after so many bytes, which bounds a replay.
	snapshotAfter, snapshotBytes = 30 * time.Second, 64 << 20
	// A producer that is not connected is remembered for this long, and while it is among the latest so many.
	producerLife, maxRemembered = 7 * 24 * time.Hour, 10_000

	snapshotKind, snapshotVersion = 'P', 1
	// An entry's headers say who sent it, and which sequences it completes, so that a replay need not open it.
	producerHeader, sequencesHeader = "producer", "sequences"
)

// state is what the entries below end imply, and the epoch of the topic's exclusive producers.
type state struct {
	end    stream.Offset
	epoch  uint64
	stored map[string]*history
}

// history is what is known of the entries under one producer's name.
type history struct {
	sequences
	seen int64 // in Unix milliseconds
	// offsets runs from the first of those entries to the last. A snapshot does not have it: for
	// a name that was loaded from one it starts at 0, and is empty until that name has another entry.
	offsets stream.Range
}

// extent returns where a history's entries are. loaded is the offset of the snapshot that the state began with.
func (h *history) extent(loaded stream.Offset) stream.Range {
	if h.offsets.End == 0 {
		return stream.Range{End: loaded}
	}
	return h.offsets
}

// apply adds the entry at the end. A chunk that completes no sequence still makes its producer known, so that its resend is looked for.
func (s *state) apply(producer string, sent sequences) {
	h := s.stored[producer]
	if h == nil {
		h = &history{offsets: stream.Range{Start: s.end}}
		s.stored[producer] = h
	}
	s.end++
	h.merge(sent)
	h.seen, h.offsets.End = time.Now().UnixMilli(), s.end
}

// producerSnapshot is the stored state. It is a Protocol Buffers message, after a byte for the kind and a byte for the version.
type producerSnapshot struct {
	End       int64           `pb:"1"`
	Epoch     uint64          `pb:"2"`
	Producers []storedHistory `pb:"3"`
}

type storedHistory struct {
	Name      string `pb:"1"`
	Sequences []byte `pb:"2"`
	Seen      int64  `pb:"3"`
}

func (s *state) encode() []byte {
	c := producerSnapshot{End: int64(s.end), Epoch: s.epoch}
	for _, name := range slices.Sorted(maps.Keys(s.stored)) {
		c.Producers = append(c.Producers, storedHistory{name, s.stored[name].encode(nil), s.stored[name].seen})
	}
	return wire.Append([]byte{snapshotKind, snapshotVersion}, &c)
}

// decodeState is the inverse of encode.
func decodeState(place coord.Place) (state, error) {
	data := place.State
	ours := len(data) >= 2 && data[0] == snapshotKind
	if ours && data[1] > snapshotVersion {
		return state{}, outcome.New(outcome.NewerFormat, "its producer snapshot has format %d; this version reads up to %d", data[1], snapshotVersion)
	}
	malformed := func() error {
		return outcome.New(outcome.Damaged, "its producer snapshot is malformed, or not that of offset %d", place.Offset)
	}
	var snapshot producerSnapshot
	if !ours || wire.Decode(data[2:], &snapshot) != nil || snapshot.End != int64(place.Offset) {
		return state{}, malformed()
	}
	s := state{end: place.Offset, epoch: snapshot.Epoch, stored: map[string]*history{}}
	for _, p := range snapshot.Producers {
		sent, ok := decodeSequences(p.Sequences)
		if !ok {
			return state{}, malformed()
		}
		s.stored[p.Name] = &history{sequences: sent, seen: p.Seen}
	}
	return s, nil
}

// recover loads the producer snapshot, and replays the rest. Nothing else uses the topic yet, so it takes no lock.
// It returns the foreign entries that the replay has passed.
func (t *Topic) recover(ctx context.Context) (passed []stream.Range, _ error) {
	status, err := t.s.Status(ctx)
	if err != nil {
		return nil, err
	}
	t.bookmark, err = t.s.Bookmarks().Take(ctx, snapshotBookmark, coord.TakeOptions{Term: t.opts.Term, Create: &status.End})
	if err != nil {
		return nil, err
	}
	if status.Term != t.opts.Term {
		return nil, outcome.New(outcome.Fenced, "term %d has begun", status.Term)
	}
	from, err := t.loadSnapshot(ctx, status.End)
	if err != nil {
		return nil, err
	}
	t.loaded = t.state.end
	t.start.Store(int64(status.Compacted.Start))
	if status.End > 0 {
		if err := t.foreign.Load(ctx); err != nil {
			return nil, err
		}
	}
	replayed, passed, err := t.replay(ctx, from)
	if err != nil {
		return nil, err
	}
	if err := t.foreign.Save(ctx, t.opts.Term); err != nil {
		return nil, err
	}
	t.rec.Add(metrics.Replayed, replayed, metrics.Labels{Kind: metrics.Word("topic"), Protocol: "pulsar"})
	t.writerEpoch = status.Epoch
	t.state.end = status.End
	t.end = status.End
	if replayed > 0 {
		t.unsavedBytes = 1 // so that upkeep saves a snapshot
	}
	return passed, nil
}

// loadSnapshot sets the state from the producer snapshot, and returns where the replay is to begin. end is the stream's.
func (t *Topic) loadSnapshot(ctx context.Context, end stream.Offset) (from stream.Offset, err error) {
	place, err := t.s.Bookmarks().Load(ctx, snapshotBookmark)
	if err == nil {
		t.state, err = decodeState(place)
	}
	switch {
	case outcome.ClassOf(err) == outcome.Damaged: // a bookmark that has just been created holds no state, and comes here too
		t.state = state{stored: map[string]*history{}}
		return stream.Oldest, nil
	case err != nil:
		return 0, err
	case place.Offset > end:
		return 0, cluster.SnapshotAhead(ctx, t.s, snapshotBookmark, place.Offset)
	}
	return place.Offset, nil
}

// replay applies the entries from an offset on to the state, and returns how many there were, and the foreign ones.
func (t *Topic) replay(ctx context.Context, from stream.Offset) (entries int64, passed []stream.Range, _ error) {
	for e, err := range t.s.Entries(ctx, from) {
		if err != nil {
			return 0, nil, err
		}
		entries++
		isForeign, err := t.foreign.has(ctx, &e)
		switch last := len(passed) - 1; {
		case err != nil:
			return 0, nil, err
		case isForeign && last >= 0 && passed[last].End == e.Offset:
			passed[last].End = e.End()
		case isForeign:
			passed = append(passed, stream.Range{Start: e.Offset, End: e.End()})
		case hasSender(&e):
			sent, _ := decodeSequences(e.Headers[1].Value) // the store has verified it
			t.state.end = e.Offset
			t.state.apply(string(e.Headers[0].Value), sent)
		}
	}
	return entries, passed, nil
}

// saveSnapshot stores a producer snapshot, unless the stored one is up to date.
func (t *Topic) saveSnapshot(ctx context.Context) error {
	if err := acquire(ctx, t.saving); err != nil {
		return err
	}
	defer t.saving.Release(1)
	t.mu.Lock()
	if t.unsavedBytes == 0 {
		t.mu.Unlock()
		return nil
	}
	t.forgetProducers()
	place := coord.Place{Offset: t.state.end, State: t.state.encode()}
	last := t.last
	covered := t.unsavedBytes
	t.mu.Unlock()
	if last != nil { // the state includes the pending appends
		if _, err := last.Wait(ctx); err != nil {
			return err
		}
	}
	if err := t.bookmark.Save(ctx, place); err != nil {
		return t.endIfFatal(err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unsavedBytes -= covered // more may have been appended meanwhile
	return nil
}

// forgetProducers bounds the producers that are remembered. The caller holds mu.
func (t *Topic) forgetProducers() {
	stored := t.state.stored
	now := time.Now()
	idle := make(map[string]time.Duration, len(stored))
	for name, h := range stored {
		idle[name] = t.ages.Of(h.seen, now)
	}
	t.ages.EndPass(t.rec, t.s.Name(), "producers")
	latestFirst := slices.SortedFunc(maps.Keys(idle), func(a, b string) int { return cmp.Compare(idle[a], idle[b]) })
	for i, name := range latestFirst {
		if t.producers[name] == nil && (i >= maxRemembered || idle[name] > producerLife) {
			delete(stored, name)
		}
	}
}
