package diagnosis

import "github.com/headwater-log/headwater/provider"

// Stage returns the stage that a finding holds back, or 0 if it is about none, as one about a reader is.
// A failing PUT counts as [Materialize], though it may be of a WAL object: [Activity.LimitedBy] can tell.
func (f Finding) Stage() Stage {
	switch f.Bottleneck {
	case FencedWriter, BufferFull:
		return Admit
	case SlowWAL, SlowFlush:
		return WAL
	case SlowMetadata, SuspendedLane, RolledBack:
		return Commit
	case FailedTask, LagGate, BlockedRetirement, MissingCodec, MaterializeLag, Quarantine:
		return Materialize
	case TrimHeld, GCVeto, Hazard, Orphans, NotOwner, DeadSpace, EraseOverdue:
		return Collect
	case StorageFull, ProviderStopped:
		if f.Operation == "" { // the provider has said so of itself
			return WAL
		}
		return stageOfCall(f.Operation)
	case ProviderFailing:
		if f.Operation == "" { // the catalog could not be read
			return Commit
		}
		return stageOfCall(f.Operation)
	case SlowStorage:
		return stageOfCall(f.Operation)
	default:
		return 0
	}
}

// stageOfCall returns the stage that waits for a provider's method.
func stageOfCall(operation string) Stage {
	switch operation {
	case provider.LedgerAppend.String(), provider.LedgerCreate.String(), provider.LedgerSeal.String():
		return WAL
	case provider.MetaCommit.String(), provider.MetaGet.String(), provider.MetaScan.String():
		return Commit
	case provider.ObjectPut.String():
		return Materialize
	case provider.MetaSweep.String(), provider.ObjectDelete.String(), provider.ObjectList.String(),
		provider.LedgerDelete.String(), provider.LedgerList.String():
		return Collect
	default:
		return 0
	}
}

// LimitedBy returns the value for Limiting, given findings that [Rank] has ranked.
func (a *Activity) LimitedBy(ranked []Finding) Stage {
	for _, f := range ranked {
		stage := f.Stage()
		if f.Severity <= Notice || stage == 0 {
			continue
		}
		if f.Operation == provider.ObjectPut.String() && a.Of(WAL).FailedPerSecond > 0 {
			return WAL
		}
		return stage
	}
	return 0
}
