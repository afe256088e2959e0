package gc

import (
	"context"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// maxBatchWrites bounds the keys that one batch of steps writes. PostgreSQL locks the whole store for over 512.
const maxBatchWrites = 500

// move is a step of one root, ready to be stored.
type move struct {
	root *rootWork
	next catalog.Root
	// txn is conditional on the record that was read before the step's facts were gathered.
	txn provider.Txn
}

func (p *pass) newMove(r *rootWork, s step) move {
	m := move{root: r, next: s.next}
	if s.forget {
		m.txn = provider.Txn{If: []provider.KV{r.KV}, Then: []provider.KV{r.Delete()}}
		m.next = catalog.Root{Stored: catalog.Stored{KV: r.Delete()}}
		return m
	}
	m.next.Move(&m.txn, r.State, p.e.cat.Now())
	if r.State == outcome.RootDeleting && m.next.State == outcome.RootDeleted {
		for i := range r.deadRefs {
			m.txn.Then = append(m.txn.Then, r.deadRefs[i].Delete())
		}
	}
	return m
}

// storeSteps commits moves in batches, each as a transaction of its own. It then gives
// each root its new record, in a dry run too, or else the error of its transaction.
func (p *pass) storeSteps(ctx context.Context, moves []move) {
	for len(moves) > 0 {
		var txns []provider.Txn
		for writes := 0; len(txns) < len(moves); {
			txn := moves[len(txns)].txn
			writes += len(txn.Then)
			if writes > maxBatchWrites {
				break
			}
			txns = append(txns, txn)
		}
		for i, err := range p.commit(ctx, txns) {
			m := &moves[i]
			m.root.err = err
			if err == nil {
				p.countMove(m.root.State, &m.next)
				m.root.Root = m.next
			}
		}
		moves = moves[len(txns):]
	}
}

// commit returns the result of each transaction. In a dry run it sends none, and all succeed.
func (p *pass) commit(ctx context.Context, txns []provider.Txn) []error {
	if p.DryRun {
		return make([]error, len(txns))
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return p.e.cat.Commit(ctx, txns)
}

func (p *pass) countMove(from outcome.RootState, next *catalog.Root) {
	if p.DryRun || !next.Exists() || next.State == from {
		return
	}
	p.e.rec.Add(metrics.RootTransitions, 1, metrics.Labels{Kind: next.State})
	if next.State == outcome.RootActive {
		p.countEvent(outcome.GCReferenceVeto)
	}
}
