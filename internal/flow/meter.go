package flow

import (
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
)

// Meter times pieces of work, those under way included. It is safe for concurrent use.
type Meter struct {
	epoch time.Time

	mu     sync.Mutex
	window Window[Tally]
	// running has the start of each piece that is under way, or vacant at the places that free lists.
	running []time.Duration
	free    []Piece
	// moved is when a piece that had any bytes last ended.
	moved time.Duration
}

const vacant = -1

// Piece is work that has begun.
type Piece int32

// NewMeter returns a meter that remembers work for some time.
func NewMeter(window time.Duration) *Meter {
	m := &Meter{epoch: time.Now()}
	m.window.Init(window, 0)
	return m
}

// Now returns the time by the meter's clock, which never jumps.
func (m *Meter) Now() time.Duration { return time.Since(m.epoch) }

// Begin starts a piece, which must be given to End once.
func (m *Meter) Begin() Piece {
	now := m.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.free) == 0 {
		m.running = append(m.running, now)
		return Piece(len(m.running) - 1)
	}
	p := m.free[len(m.free)-1]
	m.free = m.free[:len(m.free)-1]
	m.running[p] = now
	return p
}

// End counts a piece.
func (m *Meter) End(p Piece, bytes int64, failed bool) {
	now := m.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.window.At(int64(now)).Add(now-m.running[p], bytes, failed)
	if bytes > 0 {
		m.moved = now
	}
	m.running[p] = vacant
	m.free = append(m.free, p)
}

// Idle returns how long ago End was last given any bytes.
func (m *Meter) Idle() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.Now() - m.moved
}

// Record counts a piece that could not hang, and has succeeded. start is from Now.
func (m *Meter) Record(start time.Duration, bytes int64) {
	now := m.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.window.At(int64(now)).Add(now-start, bytes, false)
}

// AddBytes counts bytes that a piece has moved on its way.
func (m *Meter) AddBytes(bytes int64) {
	now := m.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.window.At(int64(now)).Bytes += bytes
}

// Flow returns the figures of the window.
func (m *Meter) Flow() diagnosis.Flow {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.Now()
	var sum Tally
	for t := range m.window.Recent(int64(now)) {
		sum.Merge(t)
	}
	var oldest time.Duration
	for _, start := range m.running {
		if start != vacant {
			oldest = max(oldest, now-start)
		}
	}
	return sum.Flow(m.window.Span(int64(now)), oldest)
}
