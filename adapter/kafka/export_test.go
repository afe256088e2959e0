package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ExpireAt has the coordinators expire what they would at a later time. A running server takes too long to get through a week.
func (s *Server) ExpireAt(now time.Time) {
	for _, gs := range s.groups.Open() {
		gs.lock(func() { gs.expire(now) })
	}
	for _, xs := range s.transactions.Open() {
		xs.lock(func() { xs.expire(now) })
	}
}

// ForgetRight leaves an API with no rule for who may use it.
func (s *Server) ForgetRight(key kmsg.Key) { delete(s.rights, key) }
