package headwater

import "github.com/headwater-log/headwater/outcome"

// Roles says what a process does for a store that several share. Zero is all of them.
// Background work spreads over the processes that have its role, and moves when one dies.
type Roles uint8

const (
	// Reader reads and follows any stream, as every process can. Alone, it does nothing else.
	Reader Roles = 1 << iota
	// Writer creates, changes and appends to streams, and changes the host's records.
	Writer
	// Materializer rewrites, merges and compacts in the background.
	Materializer
	// Collector applies retention and gives space back in the background.
	Collector
)

func (r Roles) has(role Roles) bool { return r == 0 || r&role != 0 }

// writable refuses a call that is a writer's.
func (s *Store) writable() error {
	if err := s.open(); err != nil || s.roles.has(Writer) {
		return err
	}
	return outcome.New(outcome.Unsupported, "this process is not a writer")
}
