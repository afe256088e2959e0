package catalog

import (
	"context"
	"strings"
	"time"

	"github.com/headwater-log/headwater/provider"
)

// listingPage is how many names a listing asks for at a time.
const listingPage = 1000

// Found is an object or ledger under one of the store's names.
type Found struct {
	Root     RootID
	Size     int64
	Modified time.Time
}

// Listing is how far the storage of one kind of root has been listed. A listing can be
// stale or short, so it only discovers: it never shows that something is missing.
type Listing struct {
	Kind RootKind
	// Done says that the last page has been returned.
	Done bool

	token string            // where a listing of objects goes on
	after provider.LedgerID // where a listing of ledgers goes on
}

// NextPage returns the next page of a listing, and how many names it has passed over that are not the store's.
func (c *Catalog) NextPage(ctx context.Context, l *Listing) (page []Found, foreign int64, err error) {
	if l.Kind == Ledger {
		return c.nextLedgers(ctx, l)
	}
	return c.nextObjects(ctx, l)
}

func (c *Catalog) nextObjects(ctx context.Context, l *Listing) (page []Found, foreign int64, err error) {
	objects, next, err := c.Objects.List(ctx, c.ObjectPrefix(), l.token, listingPage)
	if err != nil {
		return nil, 0, notWritten(err)
	}
	for _, object := range objects {
		root, err := ParseRootID(strings.TrimPrefix(object.Key, c.ObjectPrefix()))
		if err != nil || root.Kind() != Object || c.ObjectKey(root) != object.Key {
			foreign++
			continue
		}
		page = append(page, Found{root, object.Size, object.Modified})
	}
	l.token, l.Done = next, next == ""
	return page, foreign, nil
}

func (c *Catalog) nextLedgers(ctx context.Context, l *Listing) (page []Found, foreign int64, err error) {
	ledgers, err := c.Ledgers.List(ctx, l.after, listingPage)
	if err != nil {
		return nil, 0, notWritten(err)
	}
	for _, ledger := range ledgers {
		l.after = ledger.ID
		switch root := RootID(ledger.ID); {
		case IsClaim(ledger.ID):
		case root.Kind() != Ledger:
			foreign++
		default:
			page = append(page, Found{root, ledger.Size, ledger.Modified})
		}
	}
	l.Done = len(ledgers) < listingPage
	return page, foreign, nil
}
