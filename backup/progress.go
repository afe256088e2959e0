package backup

import (
	"sync"

	"github.com/headwater-log/headwater/internal/guard"
)

// Report says how far a backup or a restore has come.
type Report struct {
	// Backup is the one that was made or restored. It is zero until the work is complete.
	Backup Backup `json:"backup"`
	// Done rises to Total, which is the stored size of the entries and blobs.
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
	// Copied is the bytes of objects and ledgers that this call wrote. The rest was there already.
	Copied int64 `json:"copied"`
	// Pruned is what [Options.Keep] removed.
	Pruned Pruned `json:"pruned,omitzero"`
}

// progress keeps a report for concurrent workers.
type progress struct {
	tell func(Report)

	mu     sync.Mutex
	report Report
}

// add counts a finished task.
func (p *progress) add(t *task, copied int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range t.uses {
		p.report.Done += t.uses[i].Size
	}
	p.report.Copied += copied
	if p.tell == nil {
		return nil
	}
	return guard.Do("OnProgress", func() { p.tell(p.report) })
}
