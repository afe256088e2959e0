package sim

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/snapshot"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// finish demands progress now that the faults have stopped. Old requests still land, to the very end.
func (r *run) finish() {
	d := r.dice(999)
	var nodes []*node
	for i := range r.nodes {
		nodes = append(nodes, r.nodes[i].Load())
		nodes[i].skew.Store(0)
	}
	for _, step := range []func(){
		r.salvageBucket,
		func() { r.work.finish(d, nodes) },
		func() { r.bank.finish(d) },
		func() { r.resume(d, nodes) },
		func() { r.settleAll(nodes[0]) },
		func() { r.converge(nodes) },
		func() { r.moveViewAtLast(d, nodes) },
		func() { r.eraseAtLast(nodes) },
		func() { r.readBack(nodes[0]) },
		func() { r.searchAtLast(d, nodes) },
		func() { r.drain(d, nodes) },
	} {
		r.land(d, 3)
		if !r.failed() {
			step()
		}
	}
}

// all returns a client of each planned stream.
func (n *node) all() (clients []client) {
	page, err := n.List(n.r.ctx, headwater.ListRequest{Prefix: "s"})
	if err != nil {
		n.r.fail("%s cannot list the streams: %w", n.name, err)
	}
	for _, status := range page.Streams {
		if s, err := n.Open(n.r.ctx, status.Name); err == nil { // or it has just been deleted
			clients = append(clients, client{n, s})
		}
	}
	return clients
}

// eventually waits until nothing is amiss. The longest that background work rests is ten minutes.
func (r *run) eventually(promise string, nodes []*node, amiss func() error) {
	tries, err := 60, amiss()
	for wait := time.Second; err != nil && tries > 0 && !r.failed(); wait, tries = min(wait+wait/2, time.Minute), tries-1 {
		if !r.RealTime {
			time.Sleep(wait)
		} else {
			time.Sleep(min(wait/100, 200*time.Millisecond))
			for _, n := range nodes {
				n.skew.Add(int64(time.Minute))
			}
			_, _ = nodes[0].Materialize(r.ctx, materialize.PassOptions{}) // what they leave undone is amiss
			for _, n := range nodes {
				_ = n.rush(r.ctx)
			}
		}
		err = amiss()
	}
	if err != nil {
		r.fail("after the faults, %s: %w", promise, err)
	}
}

// resume has every writer that is still alive commit, with no help from a takeover or a Settle.
func (r *run) resume(d dice, nodes []*node) {
	definite := func(try func(context.Context) *op) {
		r.eventually("a lane does not resume", nodes, func() error {
			ctx, cancel := context.WithTimeout(r.ctx, 10*time.Second)
			defer cancel()
			o := try(ctx)
			if class := outcome.ClassOf(o.err); (class.Transient() || class == outcome.PipelineBroken) && (!r.rot || class != outcome.Lagging) {
				return o.err
			}
			return nil
		})
	}
	for _, n := range nodes {
		for _, w := range n.writers {
			if w.Err() == nil {
				definite(func(ctx context.Context) *op { return w.pipeline(ctx, d, 1, nil) })
			}
		}
	}
	// A shared writer that has never appended takes the stream, so those that have go first.
	var shared []*op
	for _, o := range r.ops {
		if o.kind == appending && o.of == nil && o.result.Attempt.Valid() && slices.Contains(nodes, o.node) {
			shared = append(shared, o)
		}
	}
	for _, n := range nodes {
		for _, c := range n.all() {
			if slices.ContainsFunc(shared, func(o *op) bool { return o.node == n && o.stream == c.s.ID() }) {
				definite(func(ctx context.Context) *op { return c.append(ctx, d, nil) })
			}
		}
	}
}

func (r *run) settleAll(n *node) {
	for _, o := range slices.Clone(r.attempts) {
		if outcome.Of(o.err) == outcome.MayHaveCommitted {
			if s := n.settle(r.ctx, o); outcome.Of(s.err) == outcome.MayHaveCommitted && outcome.ClassOf(s.err) != outcome.Expired {
				r.fail("after the faults, an attempt does not settle: %v", s)
			}
		}
	}
}

// converge waits for every stream to be done with its primary WAL, and for every store to say so.
func (r *run) converge(nodes []*node) {
	for _, c := range r.auditor.all() {
		if last := c.readAll(r.ctx, stream.Committed); r.rot { // what is lost can only be trimmed
			c.release(r.ctx)
			c.trim(r.ctx, last.read.End, 0)
		}
	}
	for _, c := range r.auditor.all() {
		c.release(r.ctx)
	}
	r.eventually("a stream stays behind", nodes, func() error {
		page, err := r.auditor.List(r.ctx, headwater.ListRequest{})
		for _, s := range page.Streams {
			if (s.Config.Profile != stream.LedgerOnly && s.Checkpoint != s.End) || (s.Config.Retention.Age != 0 && s.Trim != s.End) {
				return fmt.Errorf("%+v", s)
			}
		}
		return err
	})
	r.eventually("a store still reports trouble", nodes, func() error {
		for _, n := range nodes {
			if report, err := n.Diagnose(r.ctx); err != nil || report.Health != diagnosis.Healthy {
				return fmt.Errorf("%s: %+v", n.name, report.Findings)
			}
		}
		for name, value := range r.totals() {
			if value != 0 && slices.Contains([]string{"materialize.lag.records", "append.buffer.usage", "append.suspended", "append.retained"}, name) {
				return fmt.Errorf("%s is %d", name, value)
			}
		}
		return nil
	})
}

// readBack reads both views in their final state, in which the compacted one must be exact.
func (r *run) readBack(n *node) {
	r.verify()
	r.eventually("a stream is not compacted", []*node{n}, func() error {
		_, err := n.Materialize(r.ctx, materialize.PassOptions{NoGrace: true})
		for _, c := range r.auditor.all() {
			if s, _ := c.s.Status(r.ctx); s.Config.Compaction.Enabled && s.Compacted.End != s.End {
				return fmt.Errorf("%+v (%w)", s, err)
			}
		}
		return nil
	})
	for _, c := range r.auditor.all() {
		for _, view := range []stream.View{stream.Committed, stream.Compacted} {
			o := c.readAll(r.ctx, view)
			o.text = final
			if o.err != nil && outcome.ClassOf(o.err) != outcome.EndOfStream {
				r.fail("after the faults, a read fails: %v", o)
			}
		}
	}
}

const final = "final"

// drain deletes every stream, and waits for storage to hold only what an empty store does.
func (r *run) drain(d dice, nodes []*node) {
	for _, n := range nodes {
		n.stop()
	}
	last := r.start(janitor)
	r.eventually("garbage stays", []*node{last}, func() error {
		for _, c := range r.auditor.all() {
			c.delete(r.ctx)
		}
		r.auditor.deleteCounter()
		r.auditor.deleteErasureRecord()
		err := r.leftovers()
		if err == nil && len(r.late) > 0 {
			r.land(d, 1)
			err = r.leftovers()
		}
		return err
	})
}

func (r *run) leftovers() error {
	records, err := r.Set.Meta.Scan(r.ctx, "\x00", "\xff\xff", 10)
	if leases := 2; r.Set.Meta.Info().Shared { // the last store's own, as a materializer and as a collector
		records = slices.DeleteFunc(records, func(kv provider.KV) bool {
			if kv.Key[0] == 'p' {
				leases--
			}
			return kv.Key[0] == 'p' && leases >= 0
		})
	}
	// Each kind of storage that is bound has a record, and two claims: the permanent one and the current one.
	all := len(records)
	records = slices.DeleteFunc(records, func(kv provider.KV) bool { return kv.Key[0] == new(catalog.Binding).Kind() })
	claims := 2 * (all - len(records))
	if err != nil || len(records) != 1 {
		return fmt.Errorf("records %q (%w)", records, err)
	}
	objects, err := r.listObjects()
	// One snapshot of the catalog stays.
	if i := slices.IndexFunc(objects, func(o provider.Object) bool { return strings.HasPrefix(o.Key, snapshot.Prefix) }); i >= 0 {
		objects = slices.Delete(objects, i, i+1)
	}
	var ledgers []provider.Ledger
	if err == nil && r.Set.Ledgers != nil {
		ledgers, err = r.Set.Ledgers.List(r.ctx, 0, 10)
	}
	if err != nil || len(objects)+len(ledgers) != 1+claims {
		return fmt.Errorf("objects %v and ledgers %v (%w)", objects, ledgers, err)
	}
	return nil
}
