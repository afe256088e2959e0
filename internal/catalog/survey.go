package catalog

import (
	"cmp"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Survey picks, from all the records of one moment, those that a backup keeps. It is shown them twice, in the
// order of their keys: to Note, and then to Keeps. It has a small entry for each stream, and nothing else that grows.
type Survey struct {
	streams map[stream.ID]*surveyed
	// Store is the ID in the store's record, or 0 if that was not seen.
	Store uint64
}

// surveyed is a stream whose head or layout has been seen.
type surveyed struct {
	name                          string
	deleted                       bool
	hasHead, hasLayout, hasName   bool
	commits, committed, compacted tiling
}

// tiling checks that some ranges, which come in the order of their ends, cover need.
type tiling struct {
	need stream.Range
	// reached is the highest end so far. gap is the first range below it that nothing covers, or empty.
	reached stream.Offset
	gap     stream.Range
}

func (t *tiling) add(r stream.Range) {
	t.reached = max(t.reached, t.need.Start)
	if t.gap.Start < t.gap.End {
		t.gap.End = min(t.gap.End, r.Start)
	} else {
		t.gap = stream.Range{Start: t.reached, End: r.Start}
	}
	t.reached = max(t.reached, r.End)
}

// missing returns the first part of need that nothing covers.
func (t *tiling) missing() (gap stream.Range, found bool) {
	gap = stream.Range{Start: max(t.reached, t.need.Start), End: t.need.End}
	if t.gap.Start < t.gap.End {
		gap = stream.Range{Start: t.gap.Start, End: min(t.gap.End, t.need.End)}
	}
	return gap, gap.Start < gap.End
}

func (s *Survey) stream(id stream.ID) *surveyed {
	if s.streams == nil {
		s.streams = map[stream.ID]*surveyed{}
	}
	if s.streams[id] == nil {
		s.streams[id] = &surveyed{}
	}
	return s.streams[id]
}

// Note learns which streams there are, and what each needs.
func (s *Survey) Note(kv provider.KV) error {
	switch kv.Key[0] {
	case kindStore:
		var store storeRecord
		err := decode(kv, &store)
		s.Store = store.ID
		return err
	case kindHead:
		var h Head
		err := decode(kv, &h)
		x := s.stream(h.ID())
		x.hasHead, x.commits.need.End = true, h.End
		return err
	case kindLayout:
		var l Layout
		err := decode(kv, &l)
		x := s.stream(l.ID())
		x.hasLayout, x.name, x.deleted = true, l.Name, l.Deleted
		x.commits.need.Start = l.Checkpoint
		x.committed.need = stream.Range{Start: l.Trim, End: l.Checkpoint}
		x.compacted.need = stream.Range{Start: l.CompactedTrim, End: l.Coverage}
		return err
	}
	return nil
}

// Keeps reports whether a backup needs a record. It needs none that is dead or transient, no index page, and
// none about the storage: a restore makes the records of roots and their refs anew.
func (s *Survey) Keeps(kv provider.KV) (bool, error) {
	switch kv.Key[0] {
	case kindName:
		var n Name
		err := decode(kv, &n)
		if err == nil {
			s.stream(n.ID).hasName = true
		}
		return true, err
	case kindHost:
		var r HostRecord
		err := decode(kv, &r)
		return !r.DescribesStorage(), err
	case kindTerm:
		return true, decode(kv, &Term{})
	case kindHead, kindLayout, kindEpoch, kindCommit, kindGeneration, kindHold, kindOwner, kindKeyIndex, kindKeyRun:
		x := s.streams[stream.ID(number(kv.Key, 0))]
		if x == nil || x.deleted {
			return false, nil
		}
		keep, err := x.keeps(kv)
		return keep, outcome.About(err, x.name)
	}
	return false, nil
}

// DescribesStorage reports whether r is in one of the store's own namespaces, whose records are not true of other storage.
func (r *HostRecord) DescribesStorage() bool {
	namespace, _ := r.Name()
	return namespace == "headwater/erase" || namespace == "headwater/scrub"
}

func (x *surveyed) keeps(kv provider.KV) (bool, error) {
	switch kv.Key[0] {
	case kindCommit:
		if stream.Offset(number(kv.Key, 1)) <= x.commits.need.Start {
			return false, nil
		}
		var c Commit
		err := decode(kv, &c)
		x.commits.add(c.Range)
		return true, err
	case kindGeneration:
		view := &x.committed
		if stream.View(number(kv.Key, 1)) == stream.Compacted {
			view = &x.compacted
		}
		if stream.Offset(number(kv.Key, 2)) <= view.need.Start {
			return false, nil
		}
		var g Generation
		err := decode(kv, &g)
		if g.Root != 0 || !g.Quarantined { // otherwise it stands for entries whose place is not known
			view.add(g.Range)
		}
		return true, err
	case kindEpoch:
		return true, decode(kv, &Epoch{})
	case kindHold:
		return true, decode(kv, &Hold{})
	case kindOwner:
		return true, decode(kv, &Owner{})
	case kindKeyRun: // a damaged one is built again
		var r KeyRun
		sound := decode(kv, &r) == nil
		return sound, r.newer()
	}
	return true, nil
}

// Finish counts the streams, once Keeps has seen every record. It is class Damaged if one lacks a record that it needs.
func (s *Survey) Finish() (streams int64, err error) {
	for id, x := range s.streams {
		if x.deleted {
			continue
		}
		streams++
		if !x.hasHead || !x.hasLayout || !x.hasName {
			return 0, outcome.About(outcome.New(outcome.Damaged, "its head, layout or name record is missing"), cmp.Or(x.name, "ID "+id.String()))
		}
		for _, t := range []*tiling{&x.commits, &x.committed, &x.compacted} {
			if gap, found := t.missing(); found {
				err := outcome.New(outcome.Damaged, "the catalog lists nothing that holds them")
				err.Stream, err.Damage = x.name, &outcome.Damage{Start: int64(gap.Start), End: int64(gap.End), Root: "the catalog"}
				return 0, err
			}
		}
	}
	return streams, nil
}

// SetTrims sets Trim in the commits and generations among some uses.
func (s *Survey) SetTrims(uses []Use) {
	for i := range uses {
		u := &uses[i]
		x := s.streams[u.Stream]
		if x == nil || u.blob.Root != 0 {
			continue
		}
		trim := x.committed.need.Start
		if u.view == stream.Compacted {
			trim = x.compacted.need.Start
		}
		if trim > u.Start {
			u.Trim = trim
		}
	}
}

// Name returns a stream's name, or "".
func (s *Survey) Name(id stream.ID) string {
	if x := s.streams[id]; x != nil {
		return x.name
	}
	return ""
}
