package findings

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Effort bounds what a review asks of the storage. Damage that it has not read again still stands.
type Effort struct {
	Bytes int64
	Time  time.Duration
}

// Glance is the effort for a diagnosis, which a person is waiting for.
func Glance() Effort { return Effort{64 << 20, 5 * time.Second} }

// Review returns a finding for each entry that still stands. It changes nothing. An entry has ended if
// the catalog no longer needs its bytes, or if they all read soundly. After an error it returns what it has.
func Review(ctx context.Context, cat *catalog.Catalog, list List, effort Effort) ([]diagnosis.Finding, error) {
	found, _, err := review(ctx, cat, list, effort)
	return found, err
}

// Tidy is [Review] of the stored list, from which it removes what has ended. It also narrows
// each entry by what has read soundly, so a range of any size is cleared in the end.
func Tidy(ctx context.Context, cat *catalog.Catalog, effort Effort) ([]diagnosis.Finding, error) {
	list, err := Load(ctx, cat)
	if err != nil || len(list) == 0 {
		return nil, err
	}
	// Otherwise the damage at the front could take all the effort every time.
	rand.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	found, changes, err := review(ctx, cat, list, effort)
	if err != nil || len(changes) == 0 {
		return found, err
	}
	return found, update(ctx, cat, func(list List) List {
		// An entry that has been found again meanwhile has another time, and so stays.
		for i, e := range list {
			if next, changed := changes[e]; changed {
				list[i] = next
			}
		}
		return slices.DeleteFunc(list, func(e Entry) bool { return e == Entry{} })
	})
}

// review also returns what each entry that has changed has become, which is the zero entry if it has ended.
func review(ctx context.Context, cat *catalog.Catalog, list List, effort Effort) (found []diagnosis.Finding, changes map[Entry]Entry, err error) {
	p := &prober{cat: cat, budget: effort.Bytes, deadline: time.Now().Add(effort.Time)}
	changes = map[Entry]Entry{}
	for _, e := range list {
		c := check{Entry: e, p: p}
		stands, err := c.run(ctx)
		if err != nil {
			return found, nil, err
		}
		if !stands {
			changes[e] = Entry{}
			continue
		}
		if c.Entry != e {
			changes[e] = c.Entry
		}
		f := c.finding()
		if len(list) == Max {
			f.Evidence += fmt.Sprintf("; only %d places are remembered, and verify names them all", Max)
		}
		found = append(found, f)
	}
	return found, changes, nil
}

// check is the review of one entry.
type check struct {
	Entry
	p *prober
	// name is the stream's. hold or record names the owner of a blob.
	name, hold, record string
	// state is what the storage has just said of the bytes.
	state state
}

// run reports whether the entry stands.
func (c *check) run(ctx context.Context) (bool, error) {
	stands, err := c.look(ctx)
	if stands && err == nil && c.state != unread {
		// GC may have taken the bytes since the catalog was read. What the catalog still needs, GC cannot have taken before.
		again := check{Entry: c.Entry, p: &prober{cat: c.p.cat}}
		stands, err = again.look(ctx)
	}
	switch outcome.ClassOf(err) {
	case outcome.Damaged, outcome.RolledBack, outcome.NewerFormat:
		return true, nil // the records cannot tell that it has ended
	default:
		return stands, err
	}
}

func (c *check) look(ctx context.Context) (bool, error) {
	if c.Stream == 0 && c.InCatalog {
		return true, nil
	}
	if c.Stream == 0 {
		return c.lookAtHostBlob(ctx)
	}
	c.name = "ID " + c.Stream.String()
	s, err := c.p.cat.Snapshot(ctx, c.Stream)
	if outcome.ClassOf(err) == outcome.NotFound {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	c.name = s.Layout.Name
	switch {
	case c.InCatalog:
		return c.End == 0 || c.End > s.Layout.CompactedTrim, nil
	case c.End == 0:
		return c.lookAtBookmark(ctx)
	}
	return c.lookAtEntries(ctx, &s.Layout)
}

func (c *check) lookAtEntries(ctx context.Context, l *catalog.Layout) (bool, error) {
	for content, err := range c.p.cat.Contents(ctx, c.Root, l, stream.Range{Start: c.Start, End: c.End}) {
		if err != nil {
			return false, err
		}
		from := max(c.Start, content.Start, l.TrimOf(content.View))
		state, at := c.p.entries(ctx, &content, stream.Range{Start: from, End: c.End})
		if state != sound {
			c.state, c.Start = state, max(from, at)
			return true, nil
		}
	}
	return false, nil
}

func (c *check) lookAtBookmark(ctx context.Context) (bool, error) {
	for hold, err := range c.p.cat.Holds(ctx, c.Stream) {
		if err != nil {
			return false, err
		}
		if hold.Blob.Root == c.Root {
			c.hold, c.state = hold.Name(), c.p.blob(ctx, hold.Blob)
			return c.state != sound, nil
		}
	}
	return false, nil
}

func (c *check) lookAtHostBlob(ctx context.Context) (bool, error) {
	for r, err := range c.p.cat.AllHostRecords(ctx) {
		if err != nil && outcome.ClassOf(err) != outcome.Damaged {
			return false, err
		}
		if err == nil && r.Blob.Root == c.Root {
			namespace, name := r.Name()
			c.record, c.state = fmt.Sprintf("record %q of namespace %q", name, namespace), c.p.blob(ctx, r.Blob)
			return c.state != sound, nil
		}
	}
	return false, nil
}

func (c *check) finding() diagnosis.Finding {
	f := diagnosis.Finding{
		Bottleneck: diagnosis.Damage, Class: outcome.Damaged, Stream: c.name, Hold: c.hold, Weight: max(int64(c.End-c.Start), 1),
	}
	if c.Root != 0 {
		f.Root = c.Root.String()
	}
	offsets := fmt.Sprintf("offsets [%d, %d)", c.Start, c.End)
	if c.InCatalog {
		what := "some of the catalog's records"
		if c.End != 0 {
			what = "the catalog's records of " + offsets
		}
		f.Evidence = what + " were found wrong or missing, and verify says how"
		return f
	}
	what := offsets
	if c.End == 0 {
		what = "the state of " + cmp.Or(c.record, "a cursor")
	}
	verdict := map[state]string{missing: "is missing", wrong: "has wrong bytes, or is cut short", unread: "was found damaged or missing, and has not all been read again"}
	f.Evidence = fmt.Sprintf("%s: %s %s", what, c.p.cat.Place(c.Root), verdict[c.state])
	return f
}
