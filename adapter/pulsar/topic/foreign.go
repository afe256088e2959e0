package topic

import (
	"context"
	"slices"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/internal/foreign"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A foreign entry is one that something other than an owner has appended. Package foreign has the rules
// that tell it from an owner's entry which this process cannot decode. A topic adds two:
//
//   - An entry that has an owner's headers is never foreign.
//   - The first release's snapshots passed foreign entries without listing them. So in a topic of that release, a run of
//     unlisted entries is foreign if an entry that decodes comes after it, and none of an owner's that fails to comes before.

// maxUnlistedRun bounds the search for each end of such a run.
const maxUnlistedRun = 10_000

// isShaped reports whether an entry has no key and takes one offset, as all of an owner's do.
func isShaped(e *stream.Entry) bool { return e.Key == nil && e.Span <= 1 }

func decodes(e *stream.Entry) bool {
	_, ok := parseEntry(e.Value)
	return ok && isShaped(e)
}

func hasSender(e *stream.Entry) bool {
	return isShaped(e) && len(e.Headers) >= 2 && e.Headers[0].Name == producerHeader && e.Headers[1].Name == sequencesHeader
}

// isOwn reports whether an entry itself shows that an owner or compaction wrote it. It need not decode.
func isOwn(e *stream.Entry) bool {
	return hasSender(e) || (isShaped(e) && keptOf(e) != nil) || decodes(e)
}

// foreignEntries knows those of one topic. It is safe for concurrent use.
type foreignEntries struct {
	*foreign.Entries
	s *headwater.Stream
}

func foreignIn(s *headwater.Stream) foreignEntries {
	return foreignEntries{foreign.New(s, snapshotBookmark, decodes), s}
}

// has reports whether an entry is foreign. One that is not may still fail to decode, and is then damaged.
func (f foreignEntries) has(ctx context.Context, e *stream.Entry) (bool, error) {
	if isOwn(e) {
		return false, nil
	}
	err := f.Confirm(ctx, e)
	if outcome.ClassOf(err) == outcome.Damaged {
		return f.hasUnlisted(ctx, e)
	}
	return err == nil, err
}

// hasUnlisted applies the rule for a topic of the first release, which is one with no record of a ledger.
func (f foreignEntries) hasUnlisted(ctx context.Context, e *stream.Entry) (bool, error) {
	_, ledger, err := getLedger(ctx, f.s.Store().Namespace(ledgerNamespace), streamLedgerPrefix+f.s.ID().String())
	if err != nil || ledger.Exists() {
		return false, err
	}
	run, after, err := f.untilOwn(ctx, stream.ScanRequest{From: e.Offset})
	if err != nil || after == nil || !decodes(after) {
		return false, err
	}
	if e.Offset > 0 {
		earlier, before, err := f.untilOwn(ctx, stream.ScanRequest{From: stream.Oldest, Until: e.Offset, Reverse: true})
		if err != nil || len(earlier) == maxUnlistedRun || (before != nil && !decodes(before)) {
			return false, err
		}
	}
	for _, r := range append(run, stream.Range{Start: e.Offset, End: e.End()}) {
		// Confirm lists an entry that has a key without examining it.
		if err := f.Confirm(ctx, &stream.Entry{Offset: r.Start, Span: int64(r.End - r.Start), Key: []byte{}}); err != nil {
			return false, err
		}
	}
	return true, nil
}

// untilOwn returns the first of an owner's entries in a scan of the compacted view, or nil, and the offsets of those that it has passed.
func (f foreignEntries) untilOwn(ctx context.Context, req stream.ScanRequest) (passed []stream.Range, own *stream.Entry, _ error) {
	req.View = stream.Compacted
	for e, err := range f.s.Scan(ctx, req) {
		if err != nil || len(passed) == maxUnlistedRun {
			return passed, nil, err
		}
		if isOwn(&e) {
			return passed, &e, nil
		}
		passed = append(passed, stream.Range{Start: e.Offset, End: e.End()})
	}
	return passed, nil, nil
}

// drop takes the foreign entries out of a read's result, which leaves gaps as compaction does.
func (f foreignEntries) drop(ctx context.Context, res *stream.ReadResult) error {
	var err error
	for i := 0; i < len(res.Entries) && err == nil; {
		var isForeign bool
		isForeign, err = f.has(ctx, &res.Entries[i])
		if isForeign {
			res.Entries = slices.Delete(res.Entries, i, i+1)
		} else {
			i++
		}
	}
	return err
}

// findForeignTail sets foreignTail. Nothing else uses the topic yet.
func (t *Topic) findForeignTail(ctx context.Context) error {
	if !t.foreign.Knows(&stream.Entry{Offset: t.end - 1}) {
		return nil
	}
	t.foreignTail = stream.Range{Start: t.end, End: t.end}
	for e, err := range t.s.Scan(ctx, stream.ScanRequest{From: stream.Oldest, Until: t.end, Reverse: true}) {
		if outcome.ClassOf(err).Transient() {
			return err
		}
		if err != nil || isOwn(&e) || !t.foreign.Knows(&e) { // damage must not keep the topic closed
			break
		}
		t.foreignTail.Start = e.Offset
	}
	return nil
}

// passForeign acknowledges foreign entries in every subscription, so that they are in no backlog while it has no consumer.
func (t *Topic) passForeign(ctx context.Context, ranges []stream.Range) (err error) {
	for _, s := range t.subscriptions() {
		s.mu.Lock()
		for i := 0; i < len(ranges) && err == nil; i++ {
			err = s.acknowledge(ctx, ranges[i])
		}
		s.mu.Unlock()
	}
	return err
}

// Findings reports the foreign entries that the topic steps over. It does no I/O, so it may list those that have just been trimmed.
func (t *Topic) Findings() []diagnosis.Finding {
	return t.foreign.Findings(stream.Offset(t.start.Load()))
}

// keepForeign stores the foreign entries that reads have found, and ends the finding of those that are trimmed.
func (t *Topic) keepForeign(ctx context.Context) error {
	if len(t.Findings()) == 0 {
		return nil
	}
	status, err := t.confirmOwnership(ctx)
	if err != nil {
		return err
	}
	t.start.Store(int64(status.Compacted.Start))
	return t.endIfFatal(t.foreign.Save(ctx, t.opts.Term))
}
