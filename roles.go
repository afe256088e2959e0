package headwater

import "github.com/headwater-log/headwater/outcome"

// Roles says what a process does for a store that several share. Zero is all of them.
// Background work spreads over the processes that have its role, and moves when one dies.
type Roles uint8

const (
	// RoleReader reads and follows any stream, as every process can. It still writes what
	// reading calls for: index pages, quarantines, and the lease of a long read.
	RoleReader Roles = 1 << iota
	// RoleWriter creates, changes and appends to streams, and changes the host's records.
	RoleWriter
	// RoleMaterializer rewrites, merges and compacts, in the background and when asked.
	RoleMaterializer
	// RoleCollector applies retention and gives space back, likewise.
	RoleCollector
)

func (r Roles) has(role Roles) bool { return r == 0 || r&role != 0 }

// may refuses a call on a closed store, or one that takes a role that this process lacks.
func (s *Store) may(role Roles, name string) error {
	if err := s.open(); err != nil || s.roles.has(role) {
		return err
	}
	return outcome.New(outcome.Unsupported, "this process is not a %s", name)
}
