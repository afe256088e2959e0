package materialize

import (
	"context"
	"slices"

	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A backup that has been opened and appended to has other entries at the same offsets, under the same IDs.
// So nothing that it says of itself is believed. Its entries are encoded as the damaged source encoded its
// own, and are taken only if that gives the checksum which the catalog has.

// proof is the least range of a source that has a checksum, and the test of entries against it.
type proof struct {
	stream.Range
	matches func([]stream.Entry) bool
}

// restore gives an unreadable stretch its entries, if the backup has them.
func (r *repair) restore(ctx context.Context, hole *stretch) error {
	differs := false
	for i := range hole.sources {
		in := &hole.sources[i]
		pr, err := r.proofAt(ctx, in, hole.Start)
		if err != nil {
			return err
		}
		if pr.matches == nil {
			continue
		}
		entries, found, err := r.readBackup(ctx, pr.Range, in.Payload)
		if err != nil {
			return err
		}
		if !found || !pr.matches(entries) {
			differs = differs || found
			continue
		}
		hole.state = restored
		hole.entries = slices.DeleteFunc(entries, func(e stream.Entry) bool { return e.End() <= hole.Start || e.Offset >= hole.End })
		for i := range hole.entries {
			hole.payload += hole.entries[i].Size()
		}
		return nil
	}
	if differs {
		r.report.Differs = appendRange(r.report.Differs, hole.Range)
	}
	return nil
}

// proofAt returns the proof for an offset of a source: its block's, or if the table is gone too, the table's.
// A commit whose record was damaged has none.
func (r *repair) proofAt(ctx context.Context, in *input, at stream.Offset) (proof, error) {
	if in.IsUnknown() {
		return proof{}, nil
	}
	table := in.Table
	if b, apart := in.TableBlock(); apart {
		var err error
		table, err = r.p.e.cat.FetchBlock(ctx, &in.Source, b)
		if outcome.ClassOf(err) == outcome.Damaged {
			return proof{in.Range, in.MatchesTable}, nil
		}
		if err != nil {
			return proof{}, err
		}
	}
	for b, err := range in.Blocks(table) {
		if err == nil && b.Contains(at) {
			return proof{b.Range, b.Matches}, nil
		}
	}
	return proof{}, nil
}

// readBackup reads a range from the backup, and reports whether it has all of it.
// It stops early once the entries are over a payload, which shows that they are other ones.
func (r *repair) readBackup(ctx context.Context, wanted stream.Range, payload int64) (entries []stream.Entry, found bool, err error) {
	for at := wanted.Start; at < wanted.End && payload >= 0; {
		var res stream.ReadResult
		err := guard.Call("the backup", func() (err error) {
			res, err = r.opts.From.Read(ctx, r.id, stream.ReadRequest{From: at, Until: wanted.End})
			return err
		})
		switch class := outcome.ClassOf(err); class {
		case 0:
		case outcome.Trimmed, outcome.EndOfStream, outcome.OutOfRange, outcome.Damaged:
			return nil, false, nil
		case outcome.NotFound:
			return nil, false, outcome.New(class, "the backup has no stream with ID %s: it is of another store, or from before the stream was created", r.id)
		default:
			return nil, false, outcome.Wrap(class, err, "reading the backup")
		}
		if len(res.Entries) == 0 || res.Next <= at { // the range is lost there too
			return nil, false, nil
		}
		for i := range res.Entries {
			payload -= res.Entries[i].Size()
		}
		entries, at = append(entries, res.Entries...), res.Next
	}
	return entries, true, nil
}
