package catalog

import (
	"context"
	"iter"
	"slices"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// ObjectPrefix begins the key of each of the store's objects.
func (c *Catalog) ObjectPrefix() string { return string(c.appendPrefix(nil)) }

func (c *Catalog) appendPrefix(b []byte) []byte { return append(appendHex(b, c.Store), '/') }

// ObjectKey returns where an object root is stored.
func (c *Catalog) ObjectKey(root RootID) string {
	return string(root.appendName(c.appendPrefix(make([]byte, 0, 48))))
}

// Cached reports whether reads of a root come through the machine's page cache.
func (c *Catalog) Cached(root RootID) bool {
	if root.Kind() == Ledger {
		return c.Ledgers != nil && c.Ledgers.Info().Cached
	}
	return c.Objects.Info().Cached
}

func (c *Catalog) hasProvider(root RootID) error {
	if root.Kind() == Ledger && c.Ledgers == nil {
		return outcome.New(outcome.Unsupported, "%s needs a Ledgers provider", root)
	}
	return nil
}

// Fetch fills p from a position in a root.
type Fetch func(ctx context.Context, root RootID, pos int64, p []byte) error

// Fetch reads bytes that the catalog says are there, so their absence is damage.
func (c *Catalog) Fetch(ctx context.Context, root RootID, pos int64, p []byte) error {
	err := c.hasProvider(root)
	switch {
	case err != nil || len(p) == 0:
	case root.Kind() == Ledger:
		err = c.Ledgers.Read(ctx, provider.LedgerID(root), pos, p)
	default:
		err = c.Objects.Read(ctx, c.ObjectKey(root), pos, p)
	}
	if class := outcome.ClassOf(err); class == outcome.NotFound || class == outcome.OutOfRange {
		if err := c.Reachable(ctx, root.Kind()); err != nil {
			return err
		}
		if ctx.Value(fromNowKey{c}) != nil { // another process may have just deleted the root, which the caller's next read must show
			if err := c.catchUp(ctx); err != nil {
				return err
			}
		}
		return outcome.Wrap(outcome.Damaged, err, "the bytes are missing")
	}
	return notWritten(err)
}

// FetchChecked fills data from a position in a root. It is Damaged only if a second fetch fails the checksum too.
func (c *Catalog) FetchChecked(ctx context.Context, root RootID, pos int64, data []byte, sum uint32) (err error) {
	for range 2 {
		err = c.Fetch(ctx, root, pos, data)
		if err == nil && format.Checksum(data) != sum {
			err = outcome.New(outcome.Damaged, "%s fails its checksum", root)
		}
		if outcome.ClassOf(err) != outcome.Damaged {
			break
		}
	}
	return err
}

// Size returns the space that a root takes, or class NotFound, which alone proves nothing.
func (c *Catalog) Size(ctx context.Context, root RootID) (int64, error) {
	if err := c.hasProvider(root); err != nil {
		return 0, err
	}
	if root.Kind() == Ledger {
		ledger, err := c.Ledgers.Stat(ctx, provider.LedgerID(root))
		return ledger.Size, notWritten(err)
	}
	object, err := c.Objects.Stat(ctx, c.ObjectKey(root))
	return object.Size, notWritten(err)
}

// Damage gives a Damaged error its place in the source. Other errors pass unchanged.
func (s *Source) Damage(r stream.Range, err error) error {
	if outcome.ClassOf(err) != outcome.Damaged {
		return err
	}
	located := outcome.Restate(err, outcome.KnownNotCommitted)
	located.Damage = &outcome.Damage{Start: int64(r.Start), End: int64(r.End), Root: s.Root.String()}
	return located
}

// FetchBlock reads and opens one block by itself. After a larger read went wrong it
// tells a block that is bad from one that came with a bad neighbour, or a bad transfer.
func (c *Catalog) FetchBlock(ctx context.Context, s *Source, b format.Block) ([]byte, error) {
	stored := make([]byte, b.Size)
	if err := c.Fetch(ctx, s.Root, b.Pos, stored); err != nil {
		return nil, s.Damage(b.Range, err)
	}
	plain, err := c.Opener.Open(b, stored)
	return plain, s.Damage(b.Range, err)
}

// Opened is a verified block and its plain bytes.
type Opened struct {
	format.Block
	Data []byte
}

// walkBytes is how much Walk fetches at a time.
const walkBytes = 4 << 20

// Walk yields the blocks of a source from the one that holds an offset, bypassing
// every cache. Their bytes last until the next is yielded. A caller may go on past damage.
func (c *Catalog) Walk(ctx context.Context, s *Source, from stream.Offset, fetch Fetch) iter.Seq2[Opened, error] {
	return func(yield func(Opened, error) bool) {
		kept, _ := c.windows.Get().(*[]byte)
		if kept == nil {
			kept = new([]byte)
		}
		// window is the read-ahead buffer. It has the root's bytes from windowPos on.
		window, windowPos := (*kept)[:0], int64(0)
		defer func() {
			*kept = window
			if cap(window) <= walkBytes {
				c.windows.Put(kept)
			}
		}()
		// open returns a block's plain bytes. If it must fetch them, it reads ahead by up to ahead bytes.
		open := func(b format.Block, ahead int64) ([]byte, error) {
			if b.Pos < windowPos || b.Pos+b.Size > windowPos+int64(len(window)) {
				size := max(b.Size, min(ahead, walkBytes))
				if int64(cap(window)) < size {
					window = make([]byte, size)
				}
				window, windowPos = window[:size], b.Pos
				if err := fetch(ctx, s.Root, b.Pos, window); outcome.ClassOf(err) == outcome.Damaged {
					clear(window) // each block then fails to open, and is fetched by itself
				} else if err != nil {
					window = window[:0]
					return nil, err
				}
			}
			if plain, err := c.Opener.Open(b, window[b.Pos-windowPos:][:b.Size]); err == nil {
				return plain, nil
			}
			return c.FetchBlock(ctx, s, b)
		}
		table := s.Table
		if b, apart := s.TableBlock(); apart {
			var err error
			table, err = open(b, 0)
			if err != nil {
				yield(Opened{Block: b}, err)
				return
			}
			table = slices.Clone(table)
		}
		for b, err := range s.Blocks(table) {
			var data []byte
			switch {
			case err != nil:
				err = s.Damage(b.Range, err)
			case b.End <= from:
				continue
			default:
				data, err = open(b, s.Pos+s.Size-b.Pos)
			}
			if !yield(Opened{b, data}, err) || (err != nil && outcome.ClassOf(err) != outcome.Damaged) {
				return
			}
		}
	}
}

// Each calls visit with the entries of a source that end after an offset. An entry
// lasts for the call only.
func (c *Catalog) Each(ctx context.Context, s *Source, view stream.View, from stream.Offset, fetch Fetch, visit func(*stream.Entry) error) error {
	var entry stream.Entry
	for block, err := range c.Walk(ctx, s, from, fetch) {
		if err != nil {
			return err
		}
		decoder := format.NewDecoder(block.Data, block.Range, view)
		for decoder.Next(&entry) {
			if entry.End() > from {
				if err := visit(&entry); err != nil {
					return err
				}
			}
		}
		if err := decoder.Err(); err != nil {
			return s.Damage(block.Range, err)
		}
	}
	return nil
}
