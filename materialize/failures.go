package materialize

import (
	"sync"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// maxPlanFailures bounds the streams remembered. A diagnosis shows only a few of them.
const maxPlanFailures = 1024

// planFailures is the streams whose work fails before there is a task to record it: in
// retiring, in sweeping or in planning. Nothing in the catalog would tell a diagnosis of those.
type planFailures struct {
	mu     sync.Mutex
	recent map[planFailureKey]planFailure
}

// planFailureKey keeps compaction apart, because it has passes of its own.
type planFailureKey struct {
	id         stream.ID
	compaction bool
}

// planFailure is the failures since a stream was last planned without one.
type planFailure struct {
	err   error
	times int64
	last  time.Time
}

func (s *planFailures) add(id stream.ID, in scope, err error) {
	if !in.retries() || outcome.ClassOf(err) == outcome.Canceled { // it is told of elsewhere, or the caller has given up
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.recent == nil {
		s.recent = map[planFailureKey]planFailure{}
	}
	key := planFailureKey{id, in == compaction}
	b, known := s.recent[key]
	if !known && len(s.recent) == maxPlanFailures {
		s.dropOne()
	}
	s.recent[key] = planFailure{err, b.times + 1, time.Now()}
}

// dropOne makes room. Any stream will do: one that goes on failing comes back.
func (s *planFailures) dropOne() {
	for key := range s.recent {
		delete(s.recent, key)
		return
	}
}

// clear notes that a stream has been planned without a failure.
func (s *planFailures) clear(id stream.ID, in scope) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if in == everything || in == routine {
		delete(s.recent, planFailureKey{id, false})
	}
	if in == everything || in == compaction {
		delete(s.recent, planFailureKey{id, true})
	}
}

// lasting returns a stream's failure if it has outlasted a pass, and was last seen within some time.
func (s *planFailures) lasting(id stream.ID, within time.Duration) planFailure {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, compaction := range []bool{false, true} {
		if b := s.recent[planFailureKey{id, compaction}]; b.times > 1 && time.Since(b.last) <= within {
			return b
		}
	}
	return planFailure{}
}
