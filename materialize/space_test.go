package materialize_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

var (
	mixes     = flag.Uint64("mixes", 14/check.Stride, "how many seeded mixes of streams to run")
	fullScale = flag.Bool("full-scale", false, "run the mixes on default options, with 64 times the data")
)

// mix is a seeded workload of streams that differ in size, retention and profile, and are trimmed and deleted.
type mix struct {
	*storetest.Node
	rng *rand.Rand
	// scale is how many times smaller than by default the generations, the ledgers and the store's slack are.
	scale   int64
	noise   []byte
	streams []*mixed
	payload int64
}

type mixed struct {
	*storetest.Handle
	// size is that of an append. One round in every has one.
	size, every int
}

func newMix(w *storetest.World, seed uint64) *mix {
	m := &mix{rng: rand.New(rand.NewPCG(seed, 0)), scale: 64, noise: storetest.Noise(1, 8<<20)}
	if *fullScale {
		m.scale = 1
	}
	m.Node = w.Open(storetest.Background, func(o *headwater.Options) {
		if m.scale > 1 {
			o.Materialize.GenerationBytes, o.Append.LedgerBytes = 32<<20/m.scale, 64<<20/m.scale
		}
	})
	for range 4 + m.rng.IntN(12) {
		m.streams = append(m.streams, m.newStream())
	}
	return m
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func (m *mix) newStream() *mixed {
	config := stream.Config{Profile: pick(m.rng, storetest.Profiles...), Retention: pick(m.rng,
		stream.Retention{}, stream.Retention{}, stream.Retention{Age: 20 * time.Minute}, stream.Retention{Age: 90 * time.Minute}, stream.Retention{Bytes: 8 << 20 / m.scale})}
	size := pick(m.rng, 64<<10, 256<<10, 900<<10, 3<<20) / int(m.scale)
	return &mixed{m.Stream(fmt.Sprint(m.rng.Uint64()), config), size, pick(m.rng, 1, 1, 3, 10)}
}

// play runs for three hours, and ends by deleting or trimming most streams.
func (m *mix) play() {
	for round := range 36 {
		for i, s := range m.streams {
			if round%s.every == 0 {
				m.append(s)
			}
			if m.rng.IntN(25) == 0 {
				m.drop(i)
			}
		}
		time.Sleep(5 * time.Minute)
	}
	for i := range m.streams {
		if m.rng.IntN(3) > 0 {
			m.drop(i)
		}
	}
}

func (m *mix) append(s *mixed) {
	var entries []stream.Entry
	for range 4 {
		at := m.rng.IntN(len(m.noise) - s.size)
		entries = append(entries, stream.Entry{Value: m.noise[at:][:s.size/4]})
	}
	s.MustAppend(entries...)
	m.payload += int64(s.size)
}

func (m *mix) drop(i int) {
	s := m.streams[i]
	if m.rng.IntN(2) == 0 {
		s.MustTrim(stream.Offset(m.rng.Int64N(int64(s.MustStatus().End) + 1)))
		return
	}
	check.OK(m.World, s.Delete(m.World.Context()))
	m.streams[i] = m.newStream()
}

// checkSpace checks the promise against what can be read. The objects and ledgers get a
// quarter of its 64 MiB, and a directory's other files the rest.
func (m *mix) checkSpace() {
	var live int64
	for _, s := range m.streams {
		for _, entry := range s.All(stream.Committed) {
			live += entry.Size()
		}
	}
	taken := stored(m.World)
	m.World.Logf("%d KiB for %d KiB live", taken>>10, live>>10)
	check.True(m.World, taken <= live*3/2+16<<20/m.scale)
	m.MustVerify()
}

// checkWrites checks all the bytes that were ever sent to storage.
func (m *mix) checkWrites() {
	var written int64
	for _, write := range []provider.Op{provider.LedgerAppend, provider.ObjectPut} {
		_, bytes := m.Count(write)
		written += bytes
	}
	m.World.Logf("wrote %.2f times the payload", float64(written)/float64(m.payload))
	check.True(m.World, written < 6*m.payload)
}

func TestSpaceFollowsLiveBytesInAnyMix(t *testing.T) {
	for seed := range *mixes {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				m := newMix(w, seed)
				m.play()
				if seed%2 == 0 { // what gc --no-grace does
					check.Must(m.Collect(w.Context(), gc.PassOptions{NoGrace: true}))(w)
					check.OK(w, m.Roll(w.Context()))
					m.Retire()
					m.MustCollect()
					m.checkSpace()
				}
				time.Sleep(2 * time.Hour)
				m.checkSpace()
				m.checkWrites()
			})
		})
	}
}

// The costliest way to lose data is evenly: every shared object keeps just too little to be left alone, again and again.
func TestTheWorstMixWritesUnderSixTimesItsPayload(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		m := newMix(w, 0)
		m.streams = nil
		for i := range 60 {
			m.streams = append(m.streams, &mixed{Handle: m.Stream(fmt.Sprint(i), plain), size: 128 << 10 / int(m.scale)})
		}
		for range 72 / check.Stride {
			for _, s := range m.streams {
				m.append(s)
			}
			time.Sleep(30 * time.Minute)
		}
		for len(m.streams) > 0 {
			check.OK(w, m.streams[0].Delete(w.Context()))
			m.streams = m.streams[1:]
			time.Sleep(20 * time.Minute)
		}
		m.checkSpace()
		m.checkWrites()
	})
}

func TestBulkIsWrittenOnceToTheWALAndOnceToAGeneration(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		m := newMix(w, 0)
		s := &mixed{Handle: m.Stream("bulk", stream.Config{Retention: stream.Retention{Bytes: 200 << 20 / m.scale}}), size: 4 << 20 / int(m.scale)}
		for range 200 {
			m.append(s)
			time.Sleep(5 * time.Second)
		}
		time.Sleep(3 * time.Hour)
		_, written := m.Count(provider.ObjectPut)
		check.True(w, written < m.payload+m.payload/100, fmt.Sprint(written, " for ", m.payload))
	})
}
