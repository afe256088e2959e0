package gc

import (
	"context"
	"slices"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// removeDeadRecords removes the leases that have run out. A thorough pass also removes the tasks whose streams
// are all deleted. Each removal is conditional on the record, so a lease that has just been renewed stays.
func (p *pass) removeDeadRecords(ctx context.Context) error {
	if p.DryRun || (!p.thorough && time.Since(p.e.leasesCheckedAt) < catalog.LeaseTTL) {
		return nil
	}
	p.e.leasesCheckedAt = time.Now()
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	dead, err := p.e.expiredLeases(ctx)
	if err != nil {
		return err
	}
	if p.thorough {
		tasks, err := p.e.tasksOfDeletedStreams(ctx)
		if err != nil {
			return err
		}
		dead = append(dead, tasks...)
	}
	txns := make([]provider.Txn, len(dead))
	for i := range dead {
		txns[i] = provider.Txn{If: []provider.KV{dead[i].KV}, Then: []provider.KV{dead[i].Delete()}}
	}
	for _, err := range p.e.cat.Commit(ctx, txns) {
		if err != nil && outcome.ClassOf(err) != outcome.Conflict {
			return err
		}
	}
	return nil
}

func (e *Engine) expiredLeases(ctx context.Context) (dead []catalog.Stored, err error) {
	leases, err := e.cat.Leases(ctx)
	if err != nil {
		return nil, err
	}
	for i := range leases {
		if leases[i].Expires <= e.cat.Now() {
			dead = append(dead, leases[i].Stored)
		}
	}
	return dead, nil
}

func (e *Engine) tasksOfDeletedStreams(ctx context.Context) (dead []catalog.Stored, err error) {
	for task, err := range e.cat.Tasks(ctx) {
		if task.Err != nil { // a materializer removes a damaged task
			continue
		}
		if err != nil {
			return nil, err
		}
		ids := make([]stream.ID, len(task.Parts))
		for i := range ids {
			ids[i] = task.Parts[i].Stream
		}
		heads, err := e.cat.Heads(ctx, ids)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(heads, func(h catalog.Head) bool { return !h.Gone() }) {
			dead = append(dead, task.Stored)
		}
	}
	return dead, nil
}
