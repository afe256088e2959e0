package outcome

// Class is the cause of an error. A Class is itself an error, so that
// errors.Is(err, outcome.Fenced) works.
type Class uint8

// The classes. Later versions add more, so ask [Class.Transient] or [Retryable] whether one may pass with time.
const (
	Invalid        Class = iota + 1 // the request makes no sense
	TooLarge                        // over a limit that waiting does not lift
	NotFound                        // no such stream, object or ledger
	Exists                          // the name is taken
	OutOfRange                      // an offset that the stream does not have
	Trimmed                         // an offset that the stream no longer has
	EndOfStream                     // nothing is committed at this offset yet
	Damaged                         // stored bytes are wrong or missing
	Sealed                          // the stream takes no more appends
	Fenced                          // another writer has the stream
	OffsetConflict                  // the stream does not end where the batch expected
	PipelineBroken                  // an earlier append in the pipeline failed
	Held                            // a retention hold is in the way
	Expired                         // the records that could settle an attempt are gone
	Locked                          // the directory is open elsewhere
	WrongStore                      // the storage holds something other than this store
	NewerFormat                     // written by a later version of Headwater
	Unsupported                     // this set-up cannot do that
	Closed                          // used after Close
	Stopped                         // a provider has stopped until it is reopened

	BufferFull  // the append buffer is at its budget
	Suspended   // the stream's writer is settling an unknown result
	Lagging     // materialization is too far behind on this stream
	Aborted     // the attempt's epoch ended before it committed
	Conflict    // a transaction's condition failed
	OverBudget  // a read used up its metadata budget
	NoSpace     // the storage is full
	Timeout     // a deadline passed
	Canceled    // the caller's context was cancelled
	Unavailable // a provider failed in some other way
	Panicked    // the host's own code panicked: a callback, a codec or a provider

	RolledBack // the metadata has gone back in time, and lost what was acknowledged
	NotOwner   // other metadata owns the storage, so this one deletes nothing from it
	Denied     // a provider's server refuses its credentials, or they lack a permission
	Refused    // one of the host's wrappers refused the call

	KeyConflict // a key's latest entry is not where the batch expected
)

func (c Class) String() string {
	return name(c, "invalid", "too_large", "not_found", "exists", "out_of_range", "trimmed",
		"end_of_stream", "damaged", "sealed", "fenced", "offset_conflict", "pipeline_broken",
		"held", "expired", "locked", "wrong_store", "newer_format", "unsupported", "closed", "stopped",
		"buffer_full", "suspended", "lagging", "aborted", "conflict", "over_budget", "no_space",
		"timeout", "canceled", "unavailable", "panicked", "rolled_back", "not_owner", "denied", "refused",
		"key_conflict")
}

func (c Class) Error() string { return c.String() }

// Transient reports whether a cause of this class may pass with time.
func (c Class) Transient() bool { return c >= BufferFull && c <= Panicked }
