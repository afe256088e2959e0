package gc

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// maxReasons bounds an explanation. A WAL object can be shared by any number of streams.
const maxReasons = 100

// Explanation says why an object or ledger is still there.
type Explanation struct {
	Root  string            `json:"root"`
	State outcome.RootState `json:"state"`
	// Reasons is empty if the next pass will move the root on.
	Reasons []Reason `json:"reasons"`
	// More says that there are too many reasons to list.
	More bool `json:"more"`
}

// Reason is one thing that keeps a root. Its veto says which fields are set.
type Reason struct {
	Veto outcome.Veto `json:"veto"`
	// Stream needs the root for its offsets below End, in Generation of View if not for its commits.
	Stream     string        `json:"stream,omitempty"`
	End        stream.Offset `json:"end,omitempty"`
	Generation uint64        `json:"generation,omitempty"`
	View       stream.View   `json:"view,omitempty"`
	// Hold keeps that stream from being trimmed past End.
	Hold  string `json:"hold,omitempty"`
	Lease string `json:"lease,omitempty"`
	// Until is when the lease runs out unless it is renewed, or when a deleted root is next checked.
	Until time.Time `json:"until,omitzero"`
}

func (r Reason) String() string {
	until := r.Until.Format(time.RFC3339)
	switch r.Veto {
	case outcome.VetoCommit:
		return fmt.Sprintf("stream %q has commits in it, up to offset %d", r.Stream, r.End)
	case outcome.VetoGeneration:
		return fmt.Sprintf("stream %q has %s generation %d in it, up to offset %d", r.Stream, r.View, r.Generation, r.End)
	case outcome.VetoBlob:
		if r.Stream != "" {
			return fmt.Sprintf("it is the state of a cursor or bookmark, or a part of the key index, of stream %q", r.Stream)
		}
		return "it is the blob of one of the host's records"
	case outcome.VetoHold:
		return fmt.Sprintf("hold %q keeps stream %q from being trimmed past offset %d", r.Hold, r.Stream, r.End)
	case outcome.VetoLease:
		return fmt.Sprintf("lease %s lists it, until %s unless renewed", r.Lease, until)
	case outcome.VetoPin:
		return "a read in this process is using it"
	case outcome.VetoGrace:
		return "its bytes are gone, and its record waits for a late write; next check at " + until
	case outcome.VetoHazard:
		return "its creation had an unknown result, and may yet land; next check at " + until
	case outcome.VetoNotOwner:
		return "this metadata is a copy, or has gone back in time, and deletes nothing until it adopts the storage"
	default:
		return r.Veto.String()
	}
}

func leaseReason(l *catalog.Lease) Reason {
	return Reason{Veto: outcome.VetoLease, Lease: fmt.Sprintf("%016x", l.ID()), Until: time.Unix(0, l.Expires).UTC()}
}

func refReason(n *catalog.Need) Reason {
	r := Reason{Veto: outcome.VetoCommit, Stream: n.Layout.Name, End: n.End, Generation: n.Generation(), View: n.View}
	if r.Generation != 0 {
		r.Veto = outcome.VetoGeneration
	} else if n.IsBlob() {
		r.Veto = outcome.VetoBlob
		r.End = 0 // a blob's ref has no real offset
	}
	return r
}

// Explain says why the named object or ledger is kept. It changes nothing. One that
// the catalog does not know is class NotFound.
func (e *Engine) Explain(ctx context.Context, root string) (Explanation, error) {
	id, err := catalog.ParseRootID(root)
	if err != nil {
		return Explanation{}, err
	}
	if e.ctx.Err() != nil {
		return Explanation{}, errClosed()
	}
	roots, err := e.cat.Roots(ctx, id)
	if err != nil {
		return Explanation{}, err
	}
	if !roots[0].Exists() {
		return Explanation{}, outcome.New(outcome.NotFound, "the catalog has no record of %s", id)
	}
	held, err := e.leasedRoots(ctx)
	if err != nil {
		return Explanation{}, err
	}
	return e.explainer(ctx).explain(ctx, &roots[0], held)
}

// ExplainAll yields the explanation of every root. An error ends the sequence.
func (e *Engine) ExplainAll(ctx context.Context) iter.Seq2[Explanation, error] {
	return func(yield func(Explanation, error) bool) {
		if e.ctx.Err() != nil {
			yield(Explanation{}, errClosed())
			return
		}
		held, err := e.leasedRoots(ctx)
		if err != nil {
			yield(Explanation{}, err)
			return
		}
		p := e.explainer(ctx)
		for root, err := range e.cat.AllRoots(ctx) {
			var x Explanation
			if err == nil {
				x, err = p.explain(ctx, &root, held)
			}
			if !yield(x, err) || err != nil {
				return
			}
		}
	}
}

// explainer returns a pass that changes nothing.
func (e *Engine) explainer(ctx context.Context) *pass {
	p := e.newPass(PassOptions{DryRun: true})
	p.checkOwnership(ctx, 0)
	return p
}

// explain lists all the reasons to keep a root, where a pass stops at the first.
func (p *pass) explain(ctx context.Context, root *catalog.Root, held leaseByRoot) (Explanation, error) {
	e := p.e
	x := Explanation{Root: root.ID().String(), State: root.State, Reasons: []Reason{}}
	if p.barred[root.ID().Kind()] != nil {
		x.Reasons = append(x.Reasons, Reason{Veto: outcome.VetoNotOwner})
	}
	if root.State > outcome.RootMarked {
		if veto := resting(root, p.waits, e.cat.Now()); veto != 0 && root.State == outcome.RootDeleted {
			wait := p.waits.grace
			if hazard(root) {
				wait = max(wait, p.waits.hazard/hazardChecks)
			}
			x.Reasons = append(x.Reasons, Reason{Veto: veto, Until: time.Unix(0, root.Since+wait).UTC()})
		}
		return x, nil
	}
	for found, err := range p.reasons(ctx, root.ID(), held) {
		x.More = len(x.Reasons) >= maxReasons
		if err != nil || x.More {
			return x, err
		}
		x.Reasons = append(x.Reasons, found.Reason)
		if found.need == nil { // a lease or a pin, which no hold is behind
			continue
		}
		hold, err := e.cat.LowestHold(ctx, &found.need.Layout)
		if err != nil {
			return x, err
		}
		if hold.Exists() && hold.Offset < found.End {
			x.Reasons = append(x.Reasons, Reason{Veto: outcome.VetoHold, Stream: found.Stream, Hold: hold.Name(), End: hold.Offset})
		}
	}
	return x, nil
}
