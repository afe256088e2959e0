package outcome

// TaskState is where a materialization task stands.
type TaskState uint8

const (
	TaskPlanned     TaskState = iota + 1 // waiting for a worker
	TaskClaimed                          // a worker is building its output
	TaskOutputReady                      // the output is stored and verified
	TaskPublishing                       // its generations are being published
	TaskPublished                        // done; the record is removed
	TaskRetryWait                        // it failed in a way that may pass
	TaskFailed                           // it failed in a way that needs attention; retried rarely
	TaskCancelled                        // no longer needed; the record is removed
)

func (s TaskState) String() string {
	return name(s, "planned", "claimed", "output_ready", "publishing", "published", "retry_wait", "failed", "cancelled")
}

// Blocker is why materialization cannot retire a source or move on.
type Blocker uint8

const (
	BlockedByWindow     Blocker = iota + 1 // reads may still fall back to the source
	BlockedByQuarantine                    // the replacement is quarantined
	BlockedByNoFallback                    // a damaged generation has nothing to be rebuilt from
	BlockedByTask                          // another worker has the task, or it waits for a retry
	BlockedByCodec                         // this process lacks the stream's codec
)

func (b Blocker) String() string {
	return name(b, "fallback_window", "replacement_quarantined", "no_fallback", "task", "missing_codec")
}

// RootState is where an object or ledger stands in its life.
type RootState uint8

const (
	RootActive   RootState = iota + 1 // it may gain refs
	RootMarked                        // it gains no refs, and is being examined
	RootDeleting                      // proved dead; its bytes are being deleted
	RootDeleted                       // its record waits for late writes
)

func (s RootState) String() string { return name(s, "active", "marked", "deleting", "deleted") }

// Veto is why GC keeps an object or ledger, or its record.
type Veto uint8

const (
	VetoCommit     Veto = iota + 1 // a stream still reads its commits from it
	VetoGeneration                 // a generation in it is not retired
	VetoBlob                       // it is the blob of a host's record or of a bookmark, or a part of a key index
	VetoHold                       // a retention hold keeps those offsets from being trimmed
	VetoLease                      // a live process is writing or reading it
	VetoPin                        // a read in this process is using it
	VetoGrace                      // it is dead, and waits out a delay
	VetoHazard                     // a creation of this ledger may yet land
	VetoDoubt                      // something could not be read, or changed meanwhile
	VetoNotOwner                   // this metadata is a copy, or has gone back in time
)

func (v Veto) String() string {
	return name(v, "commit", "generation", "blob", "hold", "lease", "pin", "grace", "late_create_hazard", "doubt", "not_owner")
}
