package outcome

// ReadEvent is something other than a plain success that a read met.
type ReadEvent uint8

const (
	ReadRepair          ReadEvent = iota + 1 // index pages were missing, and are being rebuilt
	ReadStaleCache                           // what the read had resolved went out of date, so it resolved again
	ReadRejected                             // a candidate's bytes are wrong or missing, so the next is tried
	ReadProviderFailure                      // a provider failed, which proves nothing about the bytes
	ReadQuarantine                           // a listed generation proved bad, and is tried last from now on
	ReadTrimmed                              // the offset is no longer kept
	ReadEndOfStream                          // nothing is committed at the offset yet
)

func (e ReadEvent) String() string {
	return name(e, "repair", "stale_cache", "candidate_rejected", "provider_failure", "quarantine", "trimmed", "end_of_stream")
}

// MaterializeEvent is why a piece of materialization did not go straight through.
type MaterializeEvent uint8

const (
	MaterializeSourceRetired   MaterializeEvent = iota + 1 // a source was trimmed or replaced meanwhile: plan again
	MaterializeSourceDamaged                               // a source that is still listed is bad: retry rarely
	MaterializeMismatch                                    // the output did not read back as written: build again
	MaterializeConflict                                    // the stream no longer needs the output: drop it
	MaterializeReplyLost                                   // a publication's result was unknown: read the catalog
	MaterializeProviderFailure                             // a provider failed: retry with backoff
)

func (e MaterializeEvent) String() string {
	return name(e, "source_retired", "source_damaged", "verification_mismatch", "publication_conflict", "reply_lost", "provider_failure")
}

// GCEvent is why a deletion, or a listing, did not go straight through.
type GCEvent uint8

const (
	GCReferenceVeto       GCEvent = iota + 1 // the scan after the mark found a reason to keep the root
	GCRootDrift                              // the root's record changed under the collector
	GCInventoryIncomplete                    // a listing stopped short, and so concluded nothing
	GCReplyLost                              // a delete's result was unknown, and a second look decided
)

func (e GCEvent) String() string {
	return name(e, "reference_veto", "root_drift", "inventory_incomplete", "reply_lost")
}
