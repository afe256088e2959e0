package sim

import (
	"context"
	"fmt"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// In a keyed plan, each deal's entries have one of the two keys whose hashes collide. A joint commit may have a condition
// on its key in one book. Books are never trimmed or compacted, so all that is said of a key can be checked against them in the end.

// condition is what a deal has got for its key from a book, and then expects there.
type condition struct {
	book   int
	offset stream.Offset
	// asked and answered are the history's clock before and after the get.
	asked, answered int64
}

func (c *condition) String() string { return fmt.Sprintf("offset %d in book %d", c.offset, c.book) }

// addCondition gives a batch for a book a condition on the deal's key, if that can be read.
func (b *bank) addCondition(ctx context.Context, d dice, x *deal, book int, s *headwater.Stream, batch *stream.Batch) {
	asked := b.tick()
	latest, _, err := s.Get(ctx, x.key)
	if err != nil {
		return
	}
	x.condition = &condition{book, latest.Offset, asked, b.tick()}
	batch.ExpectedKeys = []stream.KeyOffset{{Key: x.key, Offset: latest.Offset}}
	b.sleep(d.upTo(pick(d, 1, 2*time.Second))) // so that it can go stale
}

// checkCondition checks a deal's get, and that its condition held where it committed, or else the conflict that it was told.
func (b *bank) checkCondition(t *traces, x *deal) {
	c := x.condition
	if c == nil || t.books[c.book] == nil {
		return
	}
	book := t.books[c.book]
	if !b.wasLatest(book, x.key, c.offset, c.asked, c.answered) {
		b.fail("a get in a book gave what was not the key's latest entry: %v", x)
	}
	named, isConflict := conflictOf(x.err)
	if isConflict && (string(named.Key) != string(x.key) || named.Offset == c.offset || !b.wasLatest(book, x.key, named.Offset, x.call, x.back)) {
		b.fail("a joint commit's conflict names what was not the key's latest entry: %v", x)
	}
	own := book[x.number]
	for _, other := range b.deals {
		at := book[other.number]
		if len(own) > 0 && len(at) > 0 && string(other.key) == string(x.key) && c.offset < at[0] && at[0] < own[0] {
			b.fail("a joint commit's condition did not hold, for its key is at %d: %v", at[0], x)
		}
	}
}

// wasLatest reports whether an offset, or NoEntry, can have been a key's latest in a book between two readings of the clock.
func (b *bank) wasLatest(book map[int][]stream.Offset, key []byte, offset stream.Offset, from, to int64) bool {
	written := offset == stream.NoEntry
	for _, x := range b.deals {
		switch at := book[x.number]; {
		case len(at) == 0 || string(x.key) != string(key):
		case at[0] == offset:
			written = x.call < to
		case at[0] > offset && x.back != 0 && x.back < from && outcome.Of(x.err) == outcome.KnownCommitted:
			return false
		}
	}
	return written
}
