package console

import (
	"context"
	"sync"
	"time"
)

const (
	// patience is how long a request waits for a survey that it finds due, before it makes do with the last.
	patience = 500 * time.Millisecond
	// shelfLife is how long an answer is still given after the next was due. Whoever looks after a night must not see yesterday's.
	shelfLife = time.Minute
)

// survey is a question that reads the whole catalog. It is asked in the background, one at a time, and only
// when a request finds it due. So it costs nothing while nobody looks, and no more when many do.
type survey[T any] struct {
	take           func(context.Context) (T, error)
	every, timeout time.Duration
	// partial says that what take returns beside an error is still of use.
	partial bool

	mu   sync.Mutex
	last reading[T]
	due  time.Time
	// taking is closed when the survey that is under way has ended. It is nil while there is none.
	taking chan struct{}
}

// reading is the last answer, and when it was had. That time is zero if there has been none. err is that of a later try.
type reading[T any] struct {
	value T
	at    time.Time
	err   error
}

func (s *survey[T]) read(ctx context.Context, c *Console) reading[T] {
	if ended := s.startIfDue(c); ended != nil {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

// startIfDue returns nil if it has started nothing.
func (s *survey[T]) startIfDue(c *Console) (ended <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taking != nil || time.Now().Before(s.due) {
		return nil
	}
	if time.Since(s.due) > shelfLife {
		s.last = reading[T]{}
	}
	s.taking = make(chan struct{})
	c.spawn(s.run)
	return s.taking
}

func (s *survey[T]) run(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	began := time.Now()
	value, err := s.take(ctx)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.last.err, s.due = err, time.Now().Add(s.every)
	if err == nil || s.partial {
		s.last.value, s.last.at = value, time.Now().UTC()
	}
	if err == nil {
		s.due = time.Now().Add(pause(s.every, time.Since(began)))
	}
	close(s.taking)
	s.taking = nil
}
