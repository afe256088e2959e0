package sim

import (
	"context"

	"github.com/headwater-log/headwater/provider"
)

// oneFlush returns a set whose frames and transactions go together, as the local provider's do.
func oneFlush(set provider.Set) provider.Set {
	return provider.Set{Meta: journaledMeta{set.Meta}, Objects: set.Objects, Ledgers: journaledLedgers{set.Ledgers, set.Meta}}
}

var journaled = provider.Info{Name: "journaled", Journal: 1, Cached: true}

type journaledMeta struct{ provider.Meta }

func (journaledMeta) Info() provider.Info { return journaled }

type journaledLedgers struct {
	provider.Ledgers
	meta provider.Meta
}

func (journaledLedgers) Info() provider.Info { return journaled }

func (l journaledLedgers) Create(ctx context.Context, id provider.LedgerID, size int64) (provider.LedgerWriter, error) {
	w, err := l.Ledgers.Create(ctx, id, size)
	return journaledWriter{w, l.meta}, err
}

type journaledWriter struct {
	provider.LedgerWriter
	meta provider.Meta
}

func (w journaledWriter) AppendCommit(ctx context.Context, frame []byte, txns []provider.Txn) ([]error, error) {
	if err := w.Append(ctx, frame); err != nil {
		return nil, err
	}
	return w.meta.Commit(ctx, txns), nil
}
