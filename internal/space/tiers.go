package space

import (
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/stream"
)

// growth is how many times larger a merge of a tier is than its largest input. Each entry is thus
// copied once whenever its generation grows by that factor, and a slow stream has about that many
// generations of each size. At one small append an hour, the third tier is reached after four years.
const growth = 32

// Merge is a run of adjacent generations that is to become one.
type Merge struct {
	// MaxPayload is that of a full generation.
	MaxPayload int64
	Retention  stream.Retention

	count       int
	end         stream.Offset
	payload     int64
	firstLatest int64
}

// Add adds a generation, and reports whether it belongs. The first always does. A merge spans at most
// a quarter of what retention keeps, so that most of it does not have to wait for the rest to expire.
func (m *Merge) Add(r stream.Range, payload, latest int64) bool {
	keep := m.Retention
	switch {
	case m.count == 0:
		m.firstLatest = latest
	case r.Start != m.end || m.count == catalog.MaxMerge || m.payload+payload > m.MaxPayload:
		return false
	case keep.Bytes > 0 && m.payload+payload > keep.Bytes/4:
		return false
	case keep.Age > 0 && uint64(latest-m.firstLatest) > uint64(keep.Age/4):
		return false
	}
	m.count++
	m.end = r.End
	m.payload += payload
	return true
}

// findTiers returns the generations that are in a tier: a run of small ones that is worth merging.
// The newest generations, from the layout's Tidy on, are left to their first merge.
// Tidy stops at damage, so past that it is the generations which have had their first merge that count.
func findTiers(gens []Generation, l *catalog.Layout, generationBytes int64) (found []Generation) {
	pastDamage := false
	for len(gens) > 0 {
		pastDamage = pastDamage || gens[0].quarantined
		n := tierAt(gens, l, generationBytes, pastDamage)
		found = append(found, gens[:n]...)
		gens = gens[max(n, 1):]
	}
	return found
}

// tierAt returns the length of the longest tier that begins with the first generation, or 0.
func tierAt(gens []Generation, l *catalog.Layout, generationBytes int64, pastDamage bool) (length int) {
	merge := Merge{MaxPayload: generationBytes, Retention: l.Retention}
	var total, largest int64
	for i := range gens {
		g := &gens[i]
		settled := g.End <= l.Tidy || (pastDamage && g.merged && g.End <= l.Checkpoint)
		small := g.View == stream.Committed && settled && !g.quarantined && !g.lost && g.Size < generationBytes/8
		if !small || !merge.Add(g.Range, g.Payload, g.Latest) {
			break
		}
		weight := g.Payload + int64(g.End-g.Start) // empty entries weigh something too
		total += weight
		largest = max(largest, weight)
		// Sizes can be so uneven that no run ever grows enough. The longest run is merged all the same.
		if total >= growth*largest || i+1 == catalog.MaxMerge {
			length = i + 1
		}
	}
	return length
}
