package salvage

import (
	"context"
	"fmt"
	"math"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// cursorKind begins the state of a cursor, which may be dropped: its hold's offset is its watermark.
const cursorKind = 'A'

// Package access keeps its policy in this record, and a store without one has permissions off.
// So one that is lost becomes what access.Clear stores.
const policyNamespace, policyName, clearedPolicy = "access", "policy", `{"on":true}`

// batch gathers records for the new store.
type batch struct {
	to      *catalog.Restoration
	pending []provider.KV
}

func (b *batch) add(ctx context.Context, records ...provider.KV) error {
	const full = 1024
	b.pending = append(b.pending, records...)
	if len(b.pending) < full {
		return nil
	}
	return b.flush(ctx)
}

func (b *batch) flush(ctx context.Context) error {
	pending := b.pending
	b.pending = nil
	return b.to.Write(ctx, pending)
}

// carryRecords stores the holds, the bookmarks, which streams index their keys, and the host's records and leases.
func (s *salvaging) carryRecords(ctx context.Context) error {
	out := batch{to: s.to}
	policy := catalog.NewHostRecord(policyNamespace, policyName)
	policyKnown := s.known.wouldShow(policy.KV.Key)
	err := s.known.latest(func(found finding) (err error) {
		kv, at := found.KV, found.at
		if found.undated != nil && kv.Key == policy.KV.Key {
			policyKnown, s.report.Closed = true, false
			return out.add(ctx, s.loseHostRecord(&policy, inDoubt)...)
		}
		if kv.Key == policy.KV.Key && s.known.isOutdated(kv.Key, at) {
			policyKnown = true
			return out.add(ctx, s.loseHostRecord(&policy, "its block of the metadata is damaged, and only an earlier version is left")...)
		}
		if found.undated != nil {
			kv, at = s.chooseVersion(found)
		}
		if kv.Value == nil {
			return nil
		}
		record, _ := catalog.Parse(kv) // it has been parsed before, and a damaged one has that as its Err
		var records []provider.KV
		switch r := record.(type) {
		case *catalog.Hold:
			records, err = s.carryHold(ctx, r, at)
		case *catalog.HostRecord:
			policyKnown = policyKnown || kv.Key == policy.KV.Key
			records, err = s.carryHostRecord(ctx, r)
		case *catalog.KeyIndex:
			records = s.carryKeyIndex(r)
		default:
			kv, err = s.to.Convert(kv)
			records = append(records, kv)
		}
		if err != nil {
			return err
		}
		return out.add(ctx, records...)
	})
	if err == nil && !policyKnown {
		err = out.add(ctx, s.loseHostRecord(&policy, "nothing that is left says whether the store had one")...)
	}
	if err != nil {
		return err
	}
	return out.flush(ctx)
}

const inDoubt = "it has changed, and nothing says which version is the last"

// chooseVersion decides between a record of tables whose sequence is lost and another version of it, and reports the doubt.
func (s *salvaging) chooseVersion(found finding) (provider.KV, moment) {
	undated := provider.KV{Key: found.Key, Value: found.undated}
	record, _ := catalog.Parse(undated) // a damaged one is reported when it is carried over
	other, _ := catalog.Parse(found.KV)
	var what string
	var useTables bool
	switch r := record.(type) {
	case *catalog.HostRecord:
		namespace, name := r.Name()
		what = fmt.Sprintf("record %q of namespace %q", name, namespace)
		useTables = !found.logged // a change after the tables' would be in the logs
	case *catalog.Hold:
		h := s.known.streams[r.Stream()]
		if h == nil || h.deleted {
			return found.KV, found.at
		}
		what = fmt.Sprintf("hold or bookmark %q of stream %q", r.Name(), h.name)
		dated, _ := other.(*catalog.Hold)
		useTables = found.Value == nil || r.Offset < dated.Offset // the one that keeps more
	default:
		return found.KV, found.at
	}
	s.report.Closed = false
	s.report.LostRecords = append(s.report.LostRecords, fmt.Sprintf("perhaps the last version of %s (%s)", what, inDoubt))
	if useTables {
		return undated, moment{math.MaxUint64, fromTables}
	}
	return found.KV, found.at
}

func (s *salvaging) carryHostRecord(ctx context.Context, r *catalog.HostRecord) ([]provider.KV, error) {
	if r.Err != nil {
		return s.loseHostRecord(r, "it is damaged"), nil //nolint:nilerr // the report has it
	}
	data, err := s.fetchBlob(ctx, r.Blob)
	if isDamage(err) {
		return s.loseHostRecord(r, why(r.Blob.Root, err)), nil
	}
	if err != nil {
		return nil, err
	}
	return s.withBlob(ctx, []provider.KV{r.KV}, data)
}

// loseHostRecord reports a record as lost, and returns what the new store is to have in its place.
func (s *salvaging) loseHostRecord(r *catalog.HostRecord, cause string) []provider.KV {
	namespace, name := r.Name()
	s.report.LostRecords = append(s.report.LostRecords, fmt.Sprintf("record %q of namespace %q (%s)", name, namespace, cause))
	if namespace != policyNamespace || name != policyName {
		return nil
	}
	s.note("any access policy is lost, so the new store has permissions on, with no rules and no stored users; if it needs none, run: headwater access off")
	var txn provider.Txn
	absent := catalog.NewHostRecord(namespace, name)
	absent.Replace(&txn, &catalog.HostRecord{Value: []byte(clearedPolicy)}, nil)
	return txn.Then
}

func (s *salvaging) carryHold(ctx context.Context, hold *catalog.Hold, at moment) ([]provider.KV, error) {
	h := s.known.streams[hold.Stream()]
	if h == nil || h.deleted {
		return nil, nil
	}
	if hold.Err != nil {
		s.report.LostRecords = append(s.report.LostRecords, fmt.Sprintf("hold or bookmark %q of stream %q (it is damaged)", hold.Name(), h.name))
		return nil, nil //nolint:nilerr // the report has it
	}
	data, err := s.fetchBlob(ctx, hold.Blob)
	if isDamage(err) {
		s.report.LostRecords = append(s.report.LostRecords, fmt.Sprintf("the state of bookmark %q of stream %q (%s)", hold.Name(), h.name, why(hold.Blob.Root, err)))
		hold.Blob = catalog.Blob{}
	} else if err != nil {
		return nil, err
	}
	if !s.known.current {
		h.end = max(h.end, hold.Offset)
		// A cursor that is later than the head may have acknowledged offsets that are now given out again.
		stale := h.headAt.before(at)
		if h.layout != nil && !hold.Loose && hold.Offset < h.layout.CompactedTrim { // it had moved on before that trim
			hold.Offset, stale = h.layout.CompactedTrim, true
		}
		if state := append(hold.State, data...); stale && len(state) > 0 && state[0] == cursorKind {
			hold.State, hold.Blob = nil, catalog.Blob{}
		}
	}
	h.holds++
	if s.known.isOutdated(hold.KV.Key, at) {
		h.outdatedHolds++
	}
	return s.withBlob(ctx, hold.Records(), data)
}

// hasEarlierLayout reports whether the stream's last layout is unreadable, and an earlier one stands in.
func (c *carrying) hasEarlierLayout() bool {
	h := c.history
	return h.layout != nil && (h.layoutAt.before(h.layoutDamagedAt) || c.known.isOutdated(catalog.LayoutKey(c.result.ID), h.layoutAt))
}

// holdBackTrims leaves a cursor at the stream's start if a hold is lost, or if its retention may have been lengthened.
// Otherwise GC would delete what the original kept. It is a cursor because the command can delete one.
func (c *carrying) holdBackTrims(ctx context.Context) error {
	h := c.history
	var what string
	switch sound := h.holds - h.outdatedHolds; {
	case c.layout.Holds > sound:
		what = fmt.Sprintf("%d of the holds and bookmarks", c.layout.Holds-sound)
	case c.hasEarlierLayout() && c.layout.Retention != (stream.Retention{}):
		what = "the last retention"
	default:
		return nil
	}
	name := fmt.Sprintf("salvaged/%016x", c.to.Store) // the source may have one from an earlier salvage
	lost := fmt.Sprintf("%s of stream %q (the cursor %q keeps all its entries, until you delete that)", what, h.name, name)
	h.holds++
	if err := c.out.records.add(ctx, catalog.BookmarkRecords(c.result.ID, name, c.layout.CompactedTrim)...); err != nil {
		return err
	}
	return c.advance(func() { c.report.LostRecords = append(c.report.LostRecords, lost) })
}

// carryKeyIndex keeps an index turned on. Its runs are left behind, because the new store may lack some of their entries.
func (s *salvaging) carryKeyIndex(index *catalog.KeyIndex) []provider.KV {
	if h := s.known.streams[index.Stream()]; h == nil || h.deleted || !index.On() {
		return nil
	}
	var txn provider.Txn
	index.Indexed = 0
	index.Save(&txn)
	return txn.Then
}

// fetchBlob returns a blob's verified bytes, or nil if the record has none.
func (s *salvaging) fetchBlob(ctx context.Context, blob catalog.Blob) ([]byte, error) {
	if blob.Root == 0 {
		return nil, nil
	}
	return s.from.FetchBlob(ctx, blob)
}

// withBlob stores the blob of the first of some records, if it has one, and adds the records that keep that.
func (s *salvaging) withBlob(ctx context.Context, records []provider.KV, data []byte) ([]provider.KV, error) {
	use, err := catalog.UseOf(records[0])
	if err != nil || use.Root == 0 {
		return records, err
	}
	return append(records, catalog.RootRecords(use.Root, []catalog.Use{use}, s.to.Now())...), s.put(ctx, use.Root, provider.Body(data))
}
