package gc

import (
	"github.com/headwater-log/headwater/outcome"
)

// PassOptions configures one call of Collect.
type PassOptions struct {
	// DryRun changes nothing, and reports what a real pass would do.
	DryRun bool
	// NoGrace skips the waits: Grace, HazardGrace and OrphanGrace. It skips no proof, and breaks no lease.
	NoGrace bool
	// PurgeNow skips only the waits before records go: those of a deleted stream, which ends the settling
	// of its attempts, and those of a host's lease that nobody holds. Such a pass also leaves no
	// stream's retention to the next one: it tries again after a lost race, and otherwise fails.
	PurgeNow bool
	// DeleteOrphans is [Options.DeleteOrphans] for this pass alone.
	DeleteOrphans bool
	// OnItem is told, one at a time, of each root that is deleted and each orphan.
	OnItem func(Item)
	// OnProgress is given the totals so far, now and then. If either function panics,
	// the pass goes on to its end, and then returns class Panicked.
	OnProgress func(Report)
	// Background tells a wrapper that the engine started the pass by itself. Collect ignores it.
	Background bool
}

// Item is an object or ledger that a pass dealt with.
type Item struct {
	Root string `json:"root"`
	Size int64  `json:"size"`
	// Orphan says that it has no root record.
	Orphan bool `json:"orphan"`
	// Deleted says that it was deleted, or in a dry run would be.
	Deleted bool `json:"deleted"`
}

// Report says what a pass did, or in a dry run would do.
type Report struct {
	// Trimmed counts the streams that retention trimmed, and Purged the deleted ones whose records went.
	Trimmed int64 `json:"trimmed"`
	Purged  int64 `json:"purged"`
	// Roots were looked at. The bytes of Deleted of them went, and the records of Forgotten.
	Roots        int64 `json:"roots"`
	Deleted      int64 `json:"deleted"`
	DeletedBytes int64 `json:"deleted_bytes"`
	Forgotten    int64 `json:"forgotten"`
	// Kept counts the others by the first reason found.
	Kept      map[outcome.Veto]int64 `json:"kept"`
	Inventory Inventory              `json:"inventory"`
}

// Inventory is what a listing of the storage covered and found.
type Inventory struct {
	// Complete says that every page was listed and checked. If not, the counts are only of what was seen, and nothing was deleted.
	Complete bool  `json:"complete"`
	Pages    int64 `json:"pages"`
	// Objects and Ledgers are under the store's names, and take Bytes. Foreign keys are not, and are never touched.
	Objects int64 `json:"objects"`
	Ledgers int64 `json:"ledgers"`
	Bytes   int64 `json:"bytes"`
	Foreign int64 `json:"foreign"`

	Orphans        int64 `json:"orphans"`
	OrphanBytes    int64 `json:"orphan_bytes"`
	OrphansDeleted int64 `json:"orphans_deleted"`

	// Missing counts the objects and ledgers that the catalog needs and the storage lacks, up to 1,000. A diagnosis names them.
	Missing int64 `json:"missing"`
}
