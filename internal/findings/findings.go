// Package findings keeps a list of the damage that has been found in a store, so that it outlasts the process that found it.
//
// The list is one record. It names streams by ID and holds no text of a user's, so an erasure need not
// know of it. It is only a list of places to look: [Review] checks each against the catalog and the
// storage before it is shown. So an entry that is stale, or that a race has added, misleads nobody.
package findings

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

const (
	// Namespace is the store's own. It has this list, and the scrubber's progress.
	Namespace  = "headwater/scrub"
	recordName = "damage"

	// Max bounds a list, and keeps its record well within the size of a value.
	Max = 200
)

// Entry is the damage to one stream in one root.
type Entry struct {
	// Stream is 0 for a host's record.
	Stream stream.ID      `json:"stream,omitzero"`
	Root   catalog.RootID `json:"root,omitzero"`
	// Start and End enclose the damaged offsets, and may enclose sound ones too. A blob has none.
	Start stream.Offset `json:"start,omitzero"`
	End   stream.Offset `json:"end,omitzero"`
	// InCatalog says that it is the catalog's records that are wrong, and not the root's bytes. Root may then be 0.
	InCatalog bool `json:"in_catalog,omitzero"`
	// Seen is when it was last found.
	Seen int64 `json:"seen"`
}

// List has at most [Max] entries, and one for each stream, root and kind of damage.
type List []Entry

// With returns the list with an entry added, or joined to the one for the same place. A full list takes no new place.
func (l List) With(e Entry) List {
	i := slices.IndexFunc(l, func(o Entry) bool { return o.Stream == e.Stream && o.Root == e.Root && o.InCatalog == e.InCatalog })
	if i < 0 {
		if len(l) >= Max {
			return l
		}
		return append(l, e)
	}
	old := &l[i]
	end := max(old.End, e.End)
	if old.End == 0 || e.End == 0 { // damage with no range cannot be trimmed away
		end = 0
	}
	old.Start, old.End, old.Seen = min(old.Start, e.Start), end, e.Seen
	return l
}

// Load returns the stored list.
func Load(ctx context.Context, cat *catalog.Catalog) (List, error) {
	_, list, err := load(ctx, cat)
	return list, err
}

// load takes a record that makes no sense for an empty list: what it listed will be found again.
func load(ctx context.Context, cat *catalog.Catalog) (catalog.HostRecord, List, error) {
	records := []catalog.HostRecord{catalog.NewHostRecord(Namespace, recordName)}
	err := cat.ReadHostRecords(ctx, records)
	if err != nil && outcome.ClassOf(records[0].Err) != outcome.Damaged {
		return records[0], nil, err
	}
	var list List
	if json.Unmarshal(records[0].Value, &list) != nil {
		list = nil
	}
	return records[0], list[:min(len(list), Max)], nil
}

// Add stores some entries.
func Add(ctx context.Context, cat *catalog.Catalog, found List) error {
	if len(found) == 0 {
		return nil
	}
	return update(ctx, cat, func(list List) List {
		for _, e := range found {
			list = list.With(e)
		}
		return list
	})
}

// ClearCatalog removes the damage to the catalog that a whole verification, which began at some time, has not found again.
func ClearCatalog(ctx context.Context, cat *catalog.Catalog, began int64) error {
	return update(ctx, cat, func(list List) List {
		return slices.DeleteFunc(list, func(e Entry) bool {
			return e.InCatalog && (e.Seen < began || catalog.Ahead(e.Seen, cat.Now()))
		})
	})
}

// update changes the stored list. It writes nothing if that changes nothing, and an empty list has no record.
func update(ctx context.Context, cat *catalog.Catalog, change func(List) List) (err error) {
	const tries = 8
	for range tries {
		err = tryUpdate(ctx, cat, change)
		if outcome.ClassOf(err) != outcome.Conflict {
			break
		}
	}
	return err
}

func tryUpdate(ctx context.Context, cat *catalog.Catalog, change func(List) List) error {
	record, old, err := load(ctx, cat)
	if err != nil {
		return err
	}
	list := change(slices.Clone(old))
	var next *catalog.HostRecord
	switch {
	case len(list) == 0 && record.Exists():
	case slices.Equal(list, old):
		return nil
	default:
		value, _ := json.Marshal(list) // an entry has only numbers
		next = &catalog.HostRecord{Value: value}
	}
	var txn provider.Txn
	record.Replace(&txn, next, nil)
	return cat.Apply(ctx, txn)
}
