package inspect

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/headwater-log/headwater/internal/space"
	"github.com/headwater-log/headwater/stream"
)

// ranked is how many streams and roots a census ranks.
const ranked = 100

// Census says where a store's space is.
type Census struct {
	Space stream.Space
	// Streams has each stream's own live bytes, and all the dead ones in the objects and ledgers that it needs.
	// Streams share those, so their dead bytes do not add up. A stream that needs none is left out.
	Streams map[stream.ID]stream.Space
	// Largest is the 100 streams with the most live bytes, the largest first.
	Largest []stream.Status
	// Roots is the 100 objects and ledgers with the most dead bytes, and then the most live ones.
	Roots []Root
}

// Root is one object or ledger. GC explains why it is kept, given its name.
type Root struct {
	Name       string
	Live, Dead int64
	// InUse says that a process is writing or reading it.
	InUse bool
}

// Census lists the storage and reads the record of every generation, so it suits a person or a slow poll.
func (i *Inspector) Census(ctx context.Context) (Census, error) {
	cat, err := i.catalog(ctx)
	if err != nil {
		return Census{}, err
	}
	taken, err := space.NewCounter(cat).Take(ctx, space.Options{AllCommits: true, Itemize: func(stream.ID) bool { return true }})
	if err != nil {
		return Census{}, err
	}
	census := Census{Space: taken.Space(), Streams: taken.Streams()}

	roots := slices.SortedFunc(maps.Values(taken.Roots), func(a, b *space.Root) int {
		return cmp.Or(cmp.Compare(b.Dead(), a.Dead()), cmp.Compare(b.Live, a.Live), cmp.Compare(a.ID, b.ID))
	})
	for _, root := range roots[:min(len(roots), ranked)] {
		census.Roots = append(census.Roots, Root{Name: root.ID.String(), Live: root.Live, Dead: root.Dead(), InUse: root.Leased})
	}

	ids := slices.SortedFunc(maps.Keys(census.Streams), func(a, b stream.ID) int {
		return cmp.Or(cmp.Compare(census.Streams[b].Live(), census.Streams[a].Live()), cmp.Compare(a, b))
	})
	ids = ids[:min(len(ids), ranked)]
	streams, err := statuses(ctx, cat, ids)
	if err != nil {
		return Census{}, err
	}
	for _, id := range ids {
		if status, found := streams[id]; found {
			census.Largest = append(census.Largest, status)
		}
	}
	return census, nil
}
