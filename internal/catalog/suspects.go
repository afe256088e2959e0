package catalog

import (
	"cmp"
	"slices"
)

const maxSuspects = 1000

// Suspects keeps the thousand weightiest of the streams that it is given, to bound a closer look.
type Suspects struct {
	Weight func(*Snapshot) int64
	kept   []*Snapshot
}

func (s *Suspects) Add(snapshot *Snapshot) {
	if s.kept = append(s.kept, snapshot); len(s.kept) == 2*maxSuspects {
		s.kept = s.Worst()
	}
}

func (s *Suspects) Worst() []*Snapshot {
	slices.SortFunc(s.kept, func(a, b *Snapshot) int { return cmp.Compare(s.Weight(b), s.Weight(a)) })
	return s.kept[:min(len(s.kept), maxSuspects)]
}
