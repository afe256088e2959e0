package inspect

import (
	"cmp"
	"context"
	"strings"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// searchBudget is how many names one search reads, and namePage how many it reads at a time.
	searchBudget = 200_000
	namePage     = 2000
)

// SearchRequest asks for a page of streams, in the byte order of their names.
type SearchRequest struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Contains keeps only the names that have this text in them, in any letter case.
	Contains string
	// After is the Next of the page before, or empty for the first.
	After string
	// Limit is the most streams to return. Zero, and anything above 500, means 500.
	Limit int
}

// SearchResult is a page of streams.
type SearchResult struct {
	Streams []Stream
	// Next is empty on the last page. One call reads at most 200,000 names, so any page can be short, or empty.
	Next string
}

// Stream is one that a search has found.
type Stream struct {
	stream.Status
	// Err says why its records cannot be read. The status then has only its ID and name.
	Err error
}

// Search returns a page of streams.
func (i *Inspector) Search(ctx context.Context, req SearchRequest) (SearchResult, error) {
	if req.Limit < 0 || max(len(req.Contains), len(req.After)) > stream.MaxNameBytes {
		return SearchResult{}, outcome.New(outcome.Invalid, "the limit is negative, or the text or position is longer than any name")
	}
	req.Limit = min(cmp.Or(req.Limit, catalog.StreamPage), catalog.StreamPage)
	cat, err := i.catalog(ctx)
	if err != nil {
		return SearchResult{}, err
	}
	names, next, err := findNames(ctx, cat, req)
	if err != nil || len(names) == 0 {
		return SearchResult{Next: next}, err
	}
	ids := make([]stream.ID, len(names))
	for n := range names {
		ids[n] = names[n].ID
	}
	snapshots, err := cat.Snapshots(ctx, ids)
	if err != nil {
		return SearchResult{}, err
	}
	indexes, err := cat.KeyIndexes(ctx, ids)
	if err != nil {
		return SearchResult{}, err
	}
	result := SearchResult{Next: next}
	for n, s := range snapshots {
		s.IgnoreRollback()
		switch damage := s.Damage(); {
		case damage != nil:
			result.Streams = append(result.Streams, Stream{Status: stream.Status{ID: s.ID, Name: names[n].Text()}, Err: damage})
		case !s.Layout.Gone():
			result.Streams = append(result.Streams, Stream{Status: s.Status()})
			indexes[n].Show(&result.Streams[len(result.Streams)-1].Status)
		}
	}
	return result, nil
}

func findNames(ctx context.Context, cat *catalog.Catalog, req SearchRequest) (found []catalog.Name, next string, err error) {
	wanted, after := strings.ToLower(req.Contains), req.After
	limit := namePage
	if wanted == "" {
		limit = req.Limit + 1 // the one more shows that there is another page
	}
	for read := 0; read < searchBudget; read += limit {
		names, err := cat.Names(ctx, "", after, limit)
		if err != nil {
			return nil, "", err
		}
		for _, name := range names {
			if !strings.Contains(strings.ToLower(name.Text()), wanted) {
				continue
			}
			if len(found) == req.Limit {
				return found, found[len(found)-1].Text(), nil
			}
			found = append(found, name)
		}
		if len(names) < limit {
			return found, "", nil
		}
		after = names[limit-1].Text()
	}
	return found, after, nil
}
