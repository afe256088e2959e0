package backup

import (
	"context"
	"slices"
	"sync"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/dump"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Reader reads entries from one backup without restoring it. It is what materialize.RepairOptions takes.
// It only reads the place, and is safe for concurrent use.
type Reader struct {
	place    place
	manifest *manifest
	opener   format.Opener

	mu sync.Mutex // guards all below
	// sources are those of the committed view of the stream that was last read, and copies are theirs.
	stream  stream.ID
	sources []catalog.Use
	copies  []copyName
	own     buffers
}

// NewReader returns a reader of the backup with a number, or with 0 of the newest. A place with none is class NotFound.
func NewReader(ctx context.Context, from provider.Objects, number uint64) (*Reader, error) {
	p, err := openPlace(ctx, from)
	if err != nil {
		return nil, typed(err)
	}
	m, err := p.choose(ctx, number, 0)
	if err != nil {
		return nil, typed(err)
	}
	return &Reader{place: p, manifest: m}, nil
}

// Read returns the committed entries from req.From to the end of their block, or up to req.Until. It ignores the
// request's other fields. An offset that the backup lacks is class OutOfRange, and a stream that it lacks NotFound.
func (r *Reader) Read(ctx context.Context, id stream.ID, req stream.ReadRequest) (result stream.ReadResult, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.load(ctx, id); err != nil {
		return result, typed(err)
	}
	err = outcome.New(outcome.OutOfRange, "the backup has no entry at offset %d", req.From)
	for _, u := range r.sources {
		if !u.Contains(req.From) {
			continue
		}
		result, err = r.readBlock(ctx, u, req)
		if outcome.ClassOf(err) != outcome.Damaged { // otherwise another source may have it
			break
		}
	}
	return result, typed(err)
}

// load finds a stream's sources and their copies, unless it has them.
func (r *Reader) load(ctx context.Context, id stream.ID) error {
	if r.stream == id && id != 0 {
		return nil
	}
	r.stream, r.sources, r.copies = 0, nil, nil
	var exists bool
	roots := map[catalog.RootID]bool{}
	for kv, err := range dump.Read(ctx, r.place, underDumps, r.manifest.records) {
		if err != nil {
			return err
		}
		if kv.Key == "" {
			continue
		}
		exists = exists || kv.Key == catalog.LayoutKey(id)
		u, err := catalog.UseOf(kv)
		if err != nil {
			return err
		}
		if u.Stream == id && u.IsCommitted() {
			u.Value, u.Table = nil, slices.Clone(u.Table) // or they would keep their whole piece in memory
			r.sources, roots[u.Root] = append(r.sources, u), true
		}
	}
	if !exists {
		return outcome.New(outcome.NotFound, "the backup has no stream with ID %s", id)
	}
	for kv, err := range dump.Read(ctx, r.place, underDumps, r.manifest.copies) {
		if err != nil {
			return err
		}
		if c, ok := parseCopyName(kv.Key); ok && roots[c.root] {
			r.copies = append(r.copies, c)
		}
	}
	r.stream = id
	return nil
}

func (r *Reader) readBlock(ctx context.Context, u catalog.Use, req stream.ReadRequest) (result stream.ReadResult, err error) {
	found := reaching(r.copies, &u)
	if len(found) == 0 {
		return result, outcome.New(outcome.Damaged, "the backup lists no copy of %s", u.Root)
	}
	read := r.place.reader(ctx, found[0])
	if u.Root.Kind() == catalog.Ledger {
		positions, err := unpack(read, found[0].size, []catalog.Use{u}, func(*catalog.Use) string { return "" }, &r.own)
		if err != nil {
			return result, err
		}
		u.Pos = positions[0]
	}
	fetch := func(b format.Block) ([]byte, error) {
		stored := make([]byte, b.Size)
		if err := read(b.Pos, stored); err != nil {
			return nil, err
		}
		return r.opener.Open(b, stored)
	}
	table := u.Table
	if b, apart := u.TableBlock(); apart {
		table, err = fetch(b)
	}
	if err != nil {
		return result, err
	}
	for b, err := range u.Blocks(table) {
		if err == nil && !b.Contains(req.From) {
			continue
		}
		var plain []byte
		if err == nil {
			plain, err = fetch(b)
		}
		if err != nil {
			return result, err
		}
		decoder := format.NewDecoder(plain, b.Range, stream.Committed)
		for e := (stream.Entry{}); decoder.Next(&e) && (req.Until == 0 || e.Offset < req.Until); {
			if e.End() > req.From {
				result.Entries, result.Next = append(result.Entries, e), e.End()
			}
		}
		return result, decoder.Err()
	}
	return result, outcome.New(outcome.Damaged, "the backup's source has no block with offset %d", req.From)
}
