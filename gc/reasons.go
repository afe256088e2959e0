package gc

import (
	"context"
	"iter"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// reason is a Reason with the ref behind it, if it has one.
type reason struct {
	Reason
	need *catalog.Need
}

// leaseByRoot maps each root that a live lease lists to that lease.
type leaseByRoot map[catalog.RootID]*catalog.Lease

func (e *Engine) leasedRoots(ctx context.Context) (leaseByRoot, error) {
	leases, err := e.cat.Leases(ctx)
	held := leaseByRoot{}
	now := e.cat.Now()
	for i := range leases {
		if l := &leases[i]; l.Expires > now {
			for _, root := range l.Roots {
				held[root] = l
			}
		}
	}
	return held, err
}

// pinned asks the host whether a read in this process is using a root.
func (p *pass) pinned(root catalog.RootID) (pinned bool, err error) {
	if p.e.opts.Pinned != nil {
		err = p.callHost("GC's Pinned", func() { pinned = p.e.opts.Pinned(root.String()) })
	}
	return pinned, err
}

// reasons yields why a root must be kept, the cheapest to find first: a lease, a pin, and then each live ref.
func (p *pass) reasons(ctx context.Context, root catalog.RootID, held leaseByRoot) iter.Seq2[reason, error] {
	return func(yield func(reason, error) bool) {
		if l := held[root]; l != nil {
			if !yield(reason{Reason: leaseReason(l)}, nil) {
				return
			}
		}
		pinned, err := p.pinned(root)
		if err != nil {
			yield(reason{}, err)
			return
		}
		if pinned && !yield(reason{Reason: Reason{Veto: outcome.VetoPin}}, nil) {
			return
		}
		p.liveRefs(ctx, root, false)(yield)
	}
}

// liveRefs yields a reason for each live ref of a root. If it ends with neither a reason nor an error,
// every ref has been seen dead. With marked, the scan must also prove that it was complete.
func (p *pass) liveRefs(ctx context.Context, root catalog.RootID, marked bool) iter.Seq2[reason, error] {
	return func(yield func(reason, error) bool) {
		// Most roots are kept by one of their first refs, so the batches start small.
		var batch []catalog.Ref
		batchSize := 2
		for ref, err := range p.e.cat.Refs(ctx, root, marked) {
			if err != nil {
				yield(reason{}, err)
				return
			}
			batch = append(batch, ref)
			if len(batch) < batchSize {
				continue
			}
			if !p.yieldLiveRefs(ctx, batch, yield) {
				return
			}
			batch = batch[:0]
			batchSize = min(8*batchSize, 512)
		}
		if len(batch) > 0 {
			p.yieldLiveRefs(ctx, batch, yield)
		}
	}
}

// yieldLiveRefs yields a reason for each of some refs that is live, and reports whether the scan goes on.
func (p *pass) yieldLiveRefs(ctx context.Context, refs []catalog.Ref, yield func(reason, error) bool) bool {
	needs, err := p.needs(ctx, refs)
	if err != nil {
		yield(reason{}, err)
		return false
	}
	for i := range needs {
		n := &needs[i]
		if live(n) && !yield(reason{refReason(n), n}, nil) {
			return false
		}
	}
	return true
}

// needs is [catalog.Catalog.Needs], with the layouts as a real pass would have left them if this is a dry run.
// It makes as many reads as it takes to keep each within maxNeedKeys.
func (p *pass) needs(ctx context.Context, refs []catalog.Ref) ([]catalog.Need, error) {
	needs := make([]catalog.Need, 0, len(refs))
	for len(refs) > 0 {
		n := refsForOneRead(refs)
		some, err := p.e.cat.Needs(ctx, refs[:n])
		if err != nil {
			return nil, err
		}
		needs, refs = append(needs, some...), refs[n:]
	}
	for i := range needs {
		if l, changed := p.dryRunLayouts[needs[i].Stream()]; changed {
			needs[i].Layout = l
		}
	}
	return needs, nil
}

// maxNeedKeys bounds the records that one read fetches to judge refs.
const maxNeedKeys = 2 * refPage

// refsForOneRead returns how many of the first refs one read can judge. It fetches a record for each stream, and for each generation.
func refsForOneRead(refs []catalog.Ref) int {
	streams, generations := map[stream.ID]bool{}, 0
	for i := range refs {
		streams[refs[i].Stream()] = true
		if refs[i].Generation() != 0 {
			generations++
		}
		if len(streams)+generations > maxNeedKeys {
			return i
		}
	}
	return len(refs)
}
