package gc

import (
	"context"

	"github.com/headwater-log/headwater/provider"
)

// shrink ends a pass with NoGrace. Its caller wants the space now, and a provider may be keeping what the pass deleted for reuse.
func (p *pass) shrink(ctx context.Context) {
	if !p.NoGrace || p.DryRun {
		return
	}
	cat := p.e.cat
	infos := []provider.Info{cat.Objects.Info(), cat.Meta.Info()}
	if cat.Ledgers != nil {
		infos = append(infos, cat.Ledgers.Info())
	}
	for _, info := range infos {
		if info.Shrink != nil {
			p.noteError(info.Shrink(ctx))
		}
	}
}
