package local

import (
	"context"

	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/provider"
)

// showCopy calls check with read-only providers on a copy that lacks only its label.
func (p *Provider) showCopy(ctx context.Context, to *directory, check func(context.Context, provider.Set) error) error {
	copied := newProvider(to.fs, to.path, Options{})
	copied.dir = to
	in, err := inspect(ctx, to)
	if err != nil {
		return err
	}
	defer in.close()
	copied.logs, err = listLogs(to, in.from, copied.space)
	if err != nil {
		return err
	}
	defer copied.logs.close()
	return guard.Call("a backup's check", func() error {
		return check(ctx, provider.Set{
			Meta:    &previewMeta{info: copied.infos.meta, in: in},
			Objects: previewObjects{objects{copied}},
			Ledgers: previewLedgers{ledgers{copied}},
		})
	})
}
