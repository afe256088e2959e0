package consume

import (
	"context"
	"errors"
	"slices"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A handler's outputs are kept with its entry's range, as a result. Results commit in the order in which they
// finished, many in one joint commit. The next entry of a key starts only when the last has finished, so its outputs come later too.
//
// A result's range reaches the cursor only through that commit, which fails if any of the range is acknowledged or the cursor
// has a new owner. So however often an entry is delivered, to whichever consumers, the outputs of only one delivery commit.

const (
	// commitBytes is the size at which a commit of results is full.
	commitBytes = 4 << 20
	// resultCost is about the memory of a result or an output, beyond its entry's size.
	resultCost = 160
	// maxReclaims is how often one commit takes its output streams back from other writers.
	maxReclaims = stream.MaxJointStreams
)

type output struct {
	to    *headwater.Stream
	entry stream.Entry
}

type result struct {
	stream.Range
	outputs []output
	bytes   int64
}

// Output adds entries that are appended to a stream exactly if this delivery's entry is acknowledged, in one commit. It needs
// [Options.ExactlyOnce]. It copies the entries, and they are dropped if the delivery fails. One delivery can have outputs
// for [stream.MaxJointStreams] streams, all of its own store. The consumer takes those back from any other writer.
// If all its outputs together are over the limits on one batch, the delivery fails as class TooLarge.
func (d Delivery) Output(to *headwater.Stream, entries ...stream.Entry) error {
	c, batch := d.c, stream.Batch{Entries: entries}
	switch {
	case c == nil || !c.opts.ExactlyOnce:
		return outcome.New(outcome.Invalid, "outputs need a consumer that is ExactlyOnce")
	case to == nil || to.Store() != c.store:
		return outcome.New(outcome.Invalid, "an output's stream is nil, or of another store")
	}
	if err := to.Check(batch); err != nil {
		return err
	}
	entries = batch.Clone().Entries
	c.mu.Lock()
	defer c.mu.Unlock()
	it := d.item
	if it.turn != d.turn {
		return outcome.New(outcome.Closed, "the delivery has ended")
	}
	if !slices.Contains(it.outputStreams, to.ID()) {
		if n := len(it.outputStreams) + 1; n > stream.MaxJointStreams {
			return outcome.Exceeds("the number of a delivery's output streams", int64(n), stream.MaxJointStreams)
		}
		it.outputStreams = append(it.outputStreams, to.ID())
	}
	for _, e := range entries {
		it.outputs = append(it.outputs, output{to, e})
	}
	return nil
}

// checkOutputs refuses those of a delivery if no commit could hold them. The caller holds mu.
func (c *Consumer) checkOutputs(outputs []output) error {
	if len(outputs) < 2 { // Output has checked it
		return nil
	}
	entries := make([]stream.Entry, 0, 4)
	for i := range outputs {
		entries = append(entries, outputs[i].entry)
	}
	return outputs[0].to.Check(stream.Batch{Entries: entries})
}

// succeed takes in an item that has finished. The caller holds mu.
func (a *assignment) succeed(it *item) {
	r := result{Range: stream.Range{Start: it.entry.Offset, End: it.entry.End()}, outputs: it.outputs, bytes: resultCost}
	if len(r.outputs)+len(a.results) == 0 {
		a.finish(r.Range)
		return
	}
	for i := range r.outputs {
		r.bytes += resultCost + r.outputs[i].entry.Size()
	}
	wasFull := a.hasFullCommit()
	a.results = append(a.results, r)
	a.resultBytes += r.bytes
	a.c.resultBytes += r.bytes
	if a.commitSet && !wasFull && a.hasFullCommit() {
		a.setCommitAlarm()
	}
}

// hasFullCommit reports whether the results should not wait for the interval.
func (a *assignment) hasFullCommit() bool {
	return a.resultBytes > min(commitBytes, a.c.opts.MaxBytes/4)
}

// dropResults forgets the first results. The caller holds mu.
func (a *assignment) dropResults(n int) {
	for _, r := range a.results[:n] {
		a.resultBytes -= r.bytes
		a.c.resultBytes -= r.bytes
	}
	a.results = slices.Delete(a.results, 0, n)
	if len(a.results) == 0 {
		a.results = nil
	}
	a.c.offerRoom()
}

// commitResults commits the first n results, or all that there are.
func (a *assignment) commitResults(ctx context.Context, n int) error {
	c, cursor := a.c, a.cursor
	if err := a.committing.Acquire(ctx, 1); err != nil {
		return outcome.Restate(err, outcome.MayHaveCommitted)
	}
	defer a.committing.Release(1)
	if err := cursor.settleNow(ctx); err != nil {
		return outcome.Restate(err, outcome.MayHaveCommitted)
	}
	for most, reclaims := n, 0; n > 0; {
		results := a.nextResults(most)
		if len(results) == 0 {
			break
		}
		txn, reclaimed := a.txnOf(results), c.reclaimer.count.Load()
		_, err := c.store.Commit(ctx, txn)
		switch class := outcome.ClassOf(err); {
		case outcome.Of(err) == outcome.KnownCommitted:
			c.mu.Lock()
			a.dropResults(min(len(results), len(a.results)))
			c.mu.Unlock()
			n -= len(results)
			c.reclaimer.fruitless.Store(0)
		case outcome.Of(err) == outcome.MayHaveCommitted:
			return err
		case class == outcome.TooLarge && len(results) > 1:
			most = len(results) / 2
		case mayPass(err):
			return err
		default:
			reclaims++
			if err := a.reclaim(ctx, &txn, err, reclaims, reclaimed); err != nil {
				return err
			}
		}
	}
	return nil
}

// nextResults returns up to most results for one commit. It first drops those that a commit in doubt has turned out to have stored.
func (a *assignment) nextResults(most int) []result {
	a.cursor.mu.Lock()
	defer a.cursor.mu.Unlock()
	a.c.mu.Lock()
	defer a.c.mu.Unlock()
	stored := 0
	for stored < len(a.results) && a.cursor.acks.covers(a.results[stored].Range) {
		stored++
	}
	if stored > 0 {
		a.dropResults(stored)
	}
	var streams []stream.ID
	var bytes int64
	n := 0
	for ; n < min(most, len(a.results)) && bytes < commitBytes; n++ {
		for _, o := range a.results[n].outputs {
			if !slices.Contains(streams, o.to.ID()) {
				streams = append(streams, o.to.ID())
			}
		}
		if len(streams) > stream.MaxJointStreams || a.cursor.acks.covers(a.results[n].Range) {
			break
		}
		bytes += a.results[n].bytes
	}
	return slices.Clone(a.results[:n])
}

func (a *assignment) txnOf(results []result) (txn headwater.Txn) {
	var ranges []stream.Range
	a.cursor.mu.Lock()
	for _, r := range results {
		ranges = a.cursor.acks.appendPending(ranges, r.Range) // an earlier owner may have acknowledged a part of an entry's span
	}
	a.cursor.mu.Unlock()
	txn.With = []coord.Part{a.cursor.Part(ranges...)}
	for _, r := range results {
		for _, o := range r.outputs {
			i := slices.IndexFunc(txn.Appends, func(a headwater.Append) bool { return a.Stream.ID() == o.to.ID() })
			if i < 0 {
				i = len(txn.Appends)
				txn.Appends = append(txn.Appends, headwater.Append{Stream: o.to})
			}
			txn.Appends[i].Batch.Entries = append(txn.Appends[i].Batch.Entries, o.entry)
		}
	}
	return txn
}

// reclaim returns nil if a commit that was refused is worth another try, because an output stream has been taken back.
// reclaimed is the consumer's count from before that commit.
func (a *assignment) reclaim(ctx context.Context, txn *headwater.Txn, refusal error, reclaims int, reclaimed uint64) error {
	// An owner that has been fenced must not fence the writers of its successor.
	if err := a.cursor.confirm(ctx, 0); err != nil {
		return err
	}
	ours, _ := errors.AsType[*outcome.Error](refusal)
	i := slices.IndexFunc(txn.Appends, func(a headwater.Append) bool { return ours != nil && a.Stream.Name() == ours.Stream })
	if i < 0 || ours.Class != outcome.Fenced {
		return refusal
	}
	if reclaims > maxReclaims {
		return outcome.Wrap(outcome.Conflict, refusal, "another writer keeps taking an output stream")
	}
	return a.c.reclaimer.takeBack(ctx, txn.Appends[i].Stream, reclaimed, a.cursor)
}
