package sim

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// vacate has a node move all that is live out of some roots, whether that is worth it or not.
func (r *run) vacate(d dice) {
	opts := materialize.PassOptions{NoGrace: d.chance(2)}
	for x, err := range r.auditor.ExplainAll(r.ctx) {
		if err == nil && d.chance(2) {
			opts.Vacate = append(opts.Vacate, x.Root)
		}
	}
	ctx, cancel := r.deadline(d)
	defer cancel()
	_, _ = r.nodes[d.IntN(len(r.nodes))].Load().Materialize(ctx, opts) // under faults it may fail
}

// eraseWithin bounds an erasure once the faults have stopped. It outlasts a lease from a clock
// that ran ahead, and is well short of the ten minutes after which a writer ends its ledger unasked.
const eraseWithin = 5 * time.Minute

// eraseAtLast demands that an erasure succeed soon, now that the faults have stopped.
func (r *run) eraseAtLast(nodes []*node) {
	if !r.erasures {
		return
	}
	began := time.Now()
	r.eventually("an erasure is not complete", nodes, nodes[0].erase)
	if took := time.Since(began); took > eraseWithin && !r.RealTime {
		r.fail("after the faults, erasing took %v", took)
	}
}

// denial is an object or a ledger that a fault has said is not there.
type denial struct {
	object string
	ledger provider.LedgerID
}

// gone is what callers have been told is no longer in one stream.
type gone struct {
	deleted bool
	// trim and compactedTrim are those of the two views, and coverage is the furthest that a read has seen the stream compacted.
	trim, compactedTrim, coverage stream.Offset
}

// goneSoFar sums up the ops that have come back.
func (h *history) goneSoFar() map[stream.ID]gone {
	h.opsMu.Lock()
	defer h.opsMu.Unlock()
	all := map[stream.ID]gone{}
	for _, o := range h.ops {
		if o.back == 0 || o.err != nil {
			continue
		}
		g := all[o.stream]
		g.deleted = g.deleted || o.kind == deleting
		g.trim = max(g.trim, o.start, o.read.Trim)
		g.coverage = max(g.coverage, o.read.Coverage)
		if o.kind == trimming && o.view == 0 {
			g.compactedTrim = max(g.compactedTrim, o.offset)
		}
		all[o.stream] = g
	}
	return all
}

// erase runs an erasure. If that says that it is complete, erase searches the storage for what was gone before.
//
// It searches what was stored when the erasure began, and what has been published since. Anything
// else is a write that was still on its way. It also spares what a provider has denied having.
func (n *node) erase() error {
	r := n.r
	before := r.goneSoFar()
	oldObjects, oldLedgers := r.stored()
	o := r.begin(&op{kind: erasing, node: n})
	ctx, cancel := context.WithTimeout(r.ctx, r.scale(40*time.Second)+5*time.Second)
	defer cancel()
	report, err := n.Erase(ctx, erase.PassOptions{Patience: r.scale(15 * time.Second)})
	r.end(o, err)
	if report.Complete != (err == nil) {
		r.fail("an erasure's report does not fit its error: %v: %+v", o, report)
	}
	if err != nil {
		return err
	}

	objects, ledgers := r.stored()
	for _, id := range ledgers {
		if _, denied := r.denied.Load(denial{ledger: id}); !denied && slices.Contains(oldLedgers, id) && r.explains(fmt.Sprintf("ledger-%016x", uint64(id)), 0) {
			r.fail("an erasure left ledger %x: %v", uint64(id), o)
		}
	}
	for _, key := range objects {
		veto := outcome.VetoGeneration
		if slices.Contains(oldObjects, key) {
			veto = 0
		}
		if _, denied := r.denied.Load(denial{object: key}); !denied && r.explains(path.Base(key), veto) {
			r.search(key, before, o)
		}
	}
	return nil
}

// stored lists the store's objects and ledgers, past the faults.
func (r *run) stored() (objects []string, ledgers []provider.LedgerID) {
	listed, _ := r.listObjects() // a failure only has less checked
	for _, object := range listed {
		if strings.Contains(object.Key, "/object-") {
			objects = append(objects, object.Key)
		}
	}
	if r.Set.Ledgers != nil {
		listed, _ := r.Set.Ledgers.List(r.ctx, 0, 1000)
		for _, ledger := range listed {
			ledgers = append(ledgers, ledger.ID)
		}
	}
	return objects, ledgers
}

// explains reports whether the catalog knows a root, and unless veto is 0, keeps it for that.
// A listing that comes back short can hide a root that it does not know.
func (r *run) explains(root string, veto outcome.Veto) bool {
	x, err := r.auditor.Explain(r.ctx, root)
	for _, reason := range x.Reasons {
		if reason.Veto == veto {
			return true
		}
	}
	return err == nil && veto == 0
}

// search decodes an object without the catalog, and fails if it has anything that is gone.
func (r *run) search(key string, before map[stream.ID]gone, erasure *op) {
	object, err := r.Set.Objects.Stat(r.ctx, key)
	data := make([]byte, object.Size)
	if err != nil || r.Set.Objects.Read(r.ctx, key, 0, data) != nil {
		return // it has just been deleted
	}
	dir, _ := format.FindDirectory(data) // a blob has none
	for i := range dir.Sections {
		s := &dir.Sections[i]
		g := before[s.Stream]
		trim := g.trim
		if s.View == stream.Compacted {
			trim = g.compactedTrim
		}
		first, found := firstEntry(s, data)
		if g.deleted || (found && first.End() <= trim) || (s.View == stream.Compacted && s.End < g.coverage) {
			r.fail("an erasure left %v %v of stream %.4s in %s, though %+v: %v", s.View, s.Range, s.Stream, key, g, erasure)
		}
	}
}

func firstEntry(s *format.Section, object []byte) (entry stream.Entry, found bool) {
	table := s.Table
	if b, apart := s.TableBlock(); apart {
		table = object[b.Pos:][:b.Size]
	}
	for b, err := range s.Blocks(table) {
		if err != nil {
			break
		}
		plain, err := new(format.Opener).Open(b, object[b.Pos:][:b.Size])
		decoder := format.NewDecoder(plain, b.Range, s.View)
		if err == nil && decoder.Next(&entry) {
			return entry, true
		}
	}
	return entry, false
}

func (n *node) deleteErasureRecord() {
	records := n.Namespace("headwater/erase")
	if old, err := records.Get(n.r.ctx, "last"); err == nil && old.Exists() {
		_, _ = records.Commit(n.r.ctx, coord.Txn{Changes: []coord.Change{{Old: old, Delete: true}}}) // the caller tries again
	}
}
