package peers

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"iter"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

var compressible = flag.Bool("compressible", false, "make the events of the keyed benchmarks compress to about half")

const eventLength = 200

var errConflict = errors.New("the key has another version")

// version stands for a key's latest event, in a contender's own terms. It is 0 for a key that has none.
type version int64

// eventStore is a contender that keeps the events of many keys in one order.
type eventStore interface {
	// append returns once the event is durable, or returns errConflict if the key is no longer at that version.
	append(key string, expected version, event []byte) (version, error)
	// load visits a key's events in order, and returns its version. An event is valid until the next.
	// Only one load runs at a time, and none beside an append.
	load(key string, visit func(event []byte)) (version, error)
	close() error
}

type eventContender struct {
	name string
	open func(t testing.TB, dir string) eventStore
	// fill makes a store of a history by the fastest means, finishes its background work, and returns each key's version.
	fill func(t testing.TB, dir string, h history) []version
}

const sqliteGrouped = "SQLite, grouped"

var eventContenders = []eventContender{
	{plain, openHeadwaterEvents, fillHeadwaterEvents},
	{"SQLite", func(t testing.TB, dir string) eventStore { return openSQLite(t, dir) }, fillSQLite},
	{sqliteGrouped, openGroupedSQLite, fillSQLite},
	{"NATS", func(t testing.TB, dir string) eventStore { return openNATSEvents(t, dir, true) }, fillNATSEvents},
}

func keyName(key int) string { return fmt.Sprintf("k%08d", key) }

// eventSource makes events that all differ, so that no contender can compress one against another.
type eventSource struct{ *rand.ChaCha8 }

func newEventSource(seed int) eventSource { return eventSource{rand.NewChaCha8([32]byte{byte(seed)})} }

// write fills an event, which begins with its key and its number within that key.
func (s eventSource) write(event []byte, key, number int) []byte {
	_, _ = s.Read(event)
	for i := 0; *compressible && i < len(event); i++ {
		event[i] = 'a' + event[i]%16
	}
	binary.BigEndian.PutUint64(event, stamp(key, number))
	return event
}

func stamp(key, number int) uint64 { return uint64(key)<<32 | uint64(number) }

// history is some rounds, in each of which every key gets an event. So a key's events are spread through the store.
type history struct{ keys, rounds, length int }

// events yields each key with a new slice.
func (h history) events() iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		source := newEventSource(255)
		for i := range h.keys * h.rounds {
			if !yield(i%h.keys, source.write(make([]byte, h.length), i%h.keys, i/h.keys)) {
				return
			}
		}
	}
}

// lastPositions returns where each key's last event is, counting from 1.
func (h history) lastPositions() []version {
	positions := make([]version, h.keys)
	for key := range positions {
		positions[key] = version((h.rounds-1)*h.keys + key + 1)
	}
	return positions
}

// loadExactly loads a key, and fails unless it has just so many events, in order.
func loadExactly(s eventStore, key, events int) (version, error) {
	var seen, right int
	at, err := s.load(keyName(key), func(event []byte) {
		if len(event) == eventLength && binary.BigEndian.Uint64(event) == stamp(key, seen) {
			right++
		}
		seen++
	})
	if err == nil && (seen != events || right != events) {
		err = fmt.Errorf("key %d has %d events, of which %d are right, and should have %d", key, seen, right, events)
	}
	return at, err
}

// headwaterEvents is one indexed stream, on default options. A version is an offset plus one.
type headwaterEvents struct {
	ctx    context.Context
	store  *headwater.Store
	stream *headwater.Stream
}

func eventsIn(t testing.TB, store *headwater.Store, indexed bool) *headwaterEvents {
	s := check.Must(store.OpenOrCreate(t.Context(), "events", stream.Config{IndexKeys: indexed}))(t)
	return &headwaterEvents{context.WithoutCancel(t.Context()), store, s}
}

func openDirEvents(t testing.TB, dir string, indexed bool) *headwaterEvents {
	return eventsIn(t, check.Must(headwater.Open(t.Context(), dir, headwater.Options{}))(t), indexed)
}

func openHeadwaterEvents(t testing.TB, dir string) eventStore { return openDirEvents(t, dir, true) }

func fillHeadwaterEvents(t testing.TB, dir string, h history) []version {
	s := openDirEvents(t, dir, true)
	s.fill(t, h)
	s.rest(t)
	check.OK(t, s.close())
	return h.lastPositions()
}

func (s *headwaterEvents) fill(t testing.TB, h history) {
	var batch []stream.Entry
	left := h.keys * h.rounds
	for key, event := range h.events() {
		batch = append(batch, stream.Entry{Key: []byte(keyName(key)), Value: event})
		left--
		if len(batch) == 10_000 || left == 0 {
			check.OK(t, check.ErrOf(s.stream.Append(s.ctx, batch...)))
			batch = batch[:0]
		}
	}
}

// rest does now what the background would do for a store that is left alone.
func (s *headwaterEvents) rest(t testing.TB) {
	check.OK(t, check.ErrOf(s.store.Materialize(s.ctx, materialize.PassOptions{NoGrace: true})))
	check.OK(t, check.ErrOf(s.store.Collect(s.ctx, gc.PassOptions{NoGrace: true})))
}

func (s *headwaterEvents) append(key string, expected version, event []byte) (version, error) {
	k := []byte(key)
	res, err := s.stream.AppendBatch(s.ctx, stream.Batch{
		Entries:      []stream.Entry{{Key: k, Value: event}},
		ExpectedKeys: []stream.KeyOffset{{Key: k, Offset: stream.Offset(expected - 1)}},
	})
	if errors.Is(err, outcome.KeyConflict) {
		return 0, errConflict
	}
	return version(res.Range.End), err
}

func (s *headwaterEvents) load(key string, visit func([]byte)) (at version, _ error) {
	for entry, err := range s.stream.ScanKey(s.ctx, []byte(key), stream.ScanRequest{}) {
		if err != nil {
			return 0, err
		}
		visit(entry.Value)
		at = version(entry.End())
	}
	return at, nil
}

func (s *headwaterEvents) close() error { return s.store.Close(s.ctx) }

// Writers race to append to each key at one version, round after round. The last key begins with no events.
func TestEveryEventStoreKeepsItsConditionsAndEvents(t *testing.T) {
	const racers, races = 4, 3
	h := history{keys: 3, rounds: 2, length: eventLength}
	for _, c := range eventContenders {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			versions, counts := append(c.fill(t, dir, h), 0), []int{h.rounds, h.rounds, h.rounds, 0}
			s := c.open(t, dir)
			for range races {
				var wg sync.WaitGroup
				var mu sync.Mutex
				winners := make([][]version, len(versions))
				for i := range racers * len(versions) {
					key := i % len(versions)
					wg.Go(func() {
						at, err := s.append(keyName(key), versions[key], newEventSource(i).write(make([]byte, eventLength), key, counts[key]))
						mu.Lock()
						defer mu.Unlock()
						if err == nil {
							winners[key] = append(winners[key], at)
						} else if !errors.Is(err, errConflict) {
							t.Error(err)
						}
					})
				}
				wg.Wait()
				for key, won := range winners {
					check.Equal(t, len(won), 1)
					versions[key] = won[0]
					counts[key]++
				}
			}
			check.OK(t, s.close())

			s = c.open(t, dir)
			defer func() { check.OK(t, s.close()) }()
			for key, at := range versions {
				_, err := s.append(keyName(key), 0, make([]byte, eventLength))
				check.True(t, errors.Is(err, errConflict))
				check.Equal(t, check.Must(loadExactly(s, key, counts[key]))(t), at)
			}
		})
	}
}
