package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// This file makes the reads by key, the reverse scans and the conditions on keys. keycheck.go judges them.

// keys are all that the planned streams' entries have. The first two have the same hash in a key index.
var keys = [...]string{"d4746d089208", "b810222c3c1d", "", "a", "b", "c"}

func someKey(d dice) []byte { return []byte(pick(d, keys[:]...)) }

func keyNumber(key []byte) int { return slices.Index(keys[:], string(key)) }

// conflictOf returns the key and the offset that a KeyConflict names.
func conflictOf(err error) (named stream.KeyOffset, isConflict bool) {
	e, typed := errors.AsType[*outcome.Error](err)
	if !typed || outcome.ClassOf(err) != outcome.KeyConflict {
		return named, false
	}
	return stream.KeyOffset{Key: []byte(e.Key), Offset: stream.Offset(e.Offset)}, true
}

// conditions often returns some for a batch, by what has last been seen of their keys. A nil sight has none.
func (s *sight) conditions(d dice) (expected []stream.KeyOffset) {
	if s == nil || !s.plan.hasIndex() || !d.chance(3) || (s.unindexed.Load() && !d.chance(8)) {
		return nil
	}
	for _, i := range d.Perm(len(keys))[:pick(d, 1, 1, 2, 3)] {
		offset := stream.Offset(s.latest[i].Load())
		if d.chance(10) {
			offset = stream.NoEntry
		}
		expected = append(expected, stream.KeyOffset{Key: []byte(keys[i]), Offset: offset})
	}
	return expected
}

// expect takes a batch to be at an offset, and returns its end there.
func (s *sight) expect(d dice, batch *stream.Batch, at stream.Offset) stream.Offset {
	for _, e := range batch.Entries {
		switch {
		case e.Key == nil:
		case e.Value == nil:
			s.latest[keyNumber(e.Key)].Store(int64(pick(d, at, stream.NoEntry)))
		default:
			s.latest[keyNumber(e.Key)].Store(int64(at))
		}
		at += stream.Offset(e.Span)
	}
	return at
}

// learn takes in what an op's answer says of the keys. A nil sight ignores it.
func (s *sight) learn(d dice, o *op) {
	if s == nil {
		return
	}
	named, isConflict := conflictOf(o.err)
	switch {
	case isConflict && keyNumber(named.Key) >= 0:
		s.latest[keyNumber(named.Key)].Store(int64(named.Offset))
	case outcome.ClassOf(o.err) == outcome.Unsupported:
		s.unindexed.Store(true)
	case o.err != nil:
	case o.kind == appending:
		s.expect(d, &o.batch, o.result.Range.Start)
	case o.kind == getting:
		s.latest[keyNumber(o.key)].Store(int64(o.offset))
	}
}

// sight returns what aims the client's conditions, or nil if it is to make none.
func (c client) sight() *sight {
	if isClosed(c.n.r.calm) {
		return nil
	}
	return c.n.r.sights[c.s.Name()]
}

// get uses Get for view 0, and otherwise GetIn.
func (c client) get(ctx context.Context, view stream.View, key []byte) *op {
	o, get := op{kind: getting, key: key, view: stream.Compacted}, c.s.Get
	if view != 0 {
		o.view = view
		get = func(ctx context.Context, key []byte) (stream.Entry, bool, error) { return c.s.GetIn(ctx, view, key) }
	}
	begun := c.begin(o)
	entry, found, err := get(ctx, key)
	return c.endWithEntry(begun, entry, found, err)
}

// last is recorded as a reverse scan that stops after one entry.
func (c client) last(ctx context.Context) *op {
	o := c.begin(op{kind: scanning, view: stream.Committed, scan: stream.ScanRequest{From: stream.Oldest, Reverse: true}, limit: 1, text: "last"})
	entry, found, err := c.s.Last(ctx)
	return c.endWithEntry(o, entry, found, err)
}

func (c client) endWithEntry(o *op, entry stream.Entry, found bool, err error) *op {
	o.offset = entry.Offset
	if found {
		o.read.Entries = []stream.Entry{entry}
	}
	c.end(o, err)
	if err == nil && found == (entry.Offset == stream.NoEntry) {
		c.n.r.fail("offset %d does not fit whether an entry was found: %v", entry.Offset, o)
	}
	return o
}

// scan reads one key's entries, or all if key is nil. Unless limit is 0, it stops after so many.
func (c client) scan(ctx context.Context, key []byte, request stream.ScanRequest, limit int) *op {
	o, entries := c.begin(op{kind: scanning, key: key, view: request.View, scan: request, limit: limit}), c.s.Scan(ctx, request)
	if key != nil {
		entries = c.s.ScanKey(ctx, key, request)
	}
	for entry, err := range entries {
		if err != nil {
			return c.end(o, err)
		}
		o.read.Entries = append(o.read.Entries, entry)
		if len(o.read.Entries) == limit {
			break
		}
	}
	return c.end(o, nil)
}

// search makes a read by key, or one from the end.
func (s *sight) search(ctx context.Context, d dice, c client) {
	request := stream.ScanRequest{From: pick(d, stream.Oldest, s.near(d)), View: pick(d, stream.Committed, stream.Compacted), Reverse: true}
	if d.chance(3) {
		request.Until = max(request.From+1+stream.Offset(d.IntN(8)), s.near(d), 1)
	}
	roll, limit := d.IntN(10), pick(d, 0, 0, 2)
	if !s.plan.hasIndex() || (s.unindexed.Load() && !d.chance(4)) {
		roll = d.IntN(3)
	}
	switch {
	case roll < 1:
		c.last(ctx)
	case roll < 3:
		c.scan(ctx, nil, request, limit)
	case roll < 6:
		request.Reverse = d.chance(2)
		request.Follow = !request.Reverse && d.chance(6) && c.n.role == worker // the auditor has no deadline
		s.learn(d, c.scan(ctx, someKey(d), request, limit))
	default:
		s.learn(d, c.get(ctx, pick(d, 0, stream.Committed, stream.Compacted), someKey(d)))
	}
}

// reconfigure gives the stream another profile. A late index is off until its time, and now and then afterwards.
func (a *actor) reconfigure(ctx context.Context, d dice, c client) {
	config := a.plan.config
	config.Profile = pick(d, c.n.r.profiles...)
	if a.plan.indexAfter > 0 {
		config.IndexKeys = a.isIndexDue(c.n.r) && (a.unindexed.Load() || d.chance(2))
	}
	o := c.begin(op{kind: configuring, config: config})
	if c.end(o, c.s.Reconfigure(ctx, config)).err == nil {
		a.unindexed.Store(!config.IndexKeys)
	}
}

func (s *sight) isIndexDue(r *run) bool {
	return s.plan.indexAfter > 0 && time.Since(r.began) > r.scale(s.plan.indexAfter)
}

// searchAtLast demands answers by key and backwards, now that the faults have stopped and the runs have been built.
func (r *run) searchAtLast(d dice, nodes []*node) {
	if !r.keyed {
		return
	}
	for _, c := range pick(d, nodes...).all() {
		view := pick(d, stream.Committed, stream.Compacted)
		ops := []*op{c.last(r.ctx), c.scan(r.ctx, nil, stream.ScanRequest{From: stream.Oldest, View: view, Reverse: true}, 0)}
		for _, i := range d.Perm(len(keys))[:3] {
			key, request := []byte(keys[i]), stream.ScanRequest{From: stream.Oldest, View: view, Reverse: d.chance(2)}
			ops = append(ops, c.get(r.ctx, view, key), c.scan(r.ctx, key, request, 0))
		}
		for _, o := range ops {
			if o.err != nil && outcome.ClassOf(o.err) != outcome.Unsupported { // the checker judges that class
				r.fail("after the faults, a read fails: %v", o)
			}
		}
	}
}

// countSearches adds to Config.Counts the calls of this file that were answered.
func (r *run) countSearches() {
	if r.Counts == nil {
		return
	}
	for _, o := range r.ops {
		_, isConflict := conflictOf(o.err)
		switch {
		case isConflict:
			r.Counts["key conflict"]++
		case o.err != nil:
		case len(o.batch.ExpectedKeys) > 0 && o.behind != nil:
			r.Counts["conditional append behind another"]++
		case len(o.batch.ExpectedKeys) > 0:
			r.Counts["conditional append"]++
		case o.kind == configuring && o.config.IndexKeys && !r.planOf(o).config.IndexKeys:
			r.Counts["late index"]++
		case o.kind == getting && len(o.read.Entries) == 0:
			r.Counts["get of an absent key"]++
		case len(o.read.Entries) == 0:
		case o.kind == getting:
			r.Counts["get"]++
		case o.kind != scanning:
		case o.text != "":
			r.Counts[o.text]++
		case o.key == nil:
			r.Counts["reverse scan"]++
		case o.scan.Reverse:
			r.Counts["reverse scan of a key"]++
		default:
			r.Counts["scan of a key"]++
		}
	}
	if r.bank == nil {
		return
	}
	for _, x := range r.bank.deals {
		if _, isConflict := conflictOf(x.err); isConflict {
			r.Counts["joint key conflict"]++
		} else if x.condition != nil && x.known == outcome.KnownCommitted {
			r.Counts["conditional joint commit"]++
		}
	}
}
