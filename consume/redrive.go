package consume

import (
	"context"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// ForHeader names the one cursor whose consumer is to have an entry. Consumers of any other name acknowledge it unseen.
// The entry is delivered without this header.
const ForHeader = "headwater-for"

// redriveCursor is on a dead-letter stream, and has the letters that have been sent back.
const redriveCursor = "headwater-redrive"

func isForAnother(e *stream.Entry, cursor string) bool {
	name, found := header(e, ForHeader)
	return found && string(name) != cursor
}

// RedriveOptions says how to send dead letters back. The zero value works.
type RedriveOptions struct {
	// Open returns the stream that a letter names. Class NotFound leaves the letter. The default is the store's Open.
	Open func(ctx context.Context, name string) (*headwater.Stream, error)
}

// RedriveReport says what became of the letters that had not been sent back before.
type RedriveReport struct {
	Sent int64 `json:"sent"`
	// Left are those that name no stream, or one that is gone, sealed or an adapter's, and those that are too large for it.
	Left int64 `json:"left"`
}

// Redrive appends each dead letter to the stream that it came from, as a new entry for the consumer that gave it up.
// It sends each once, however often it is called or interrupted. It appends as a guest, and so fences no writer of this store.
// The report is true beside an error, except that a commit which is in doubt is not counted.
func Redrive(ctx context.Context, letters *headwater.Stream, opts RedriveOptions) (RedriveReport, error) {
	cursor, err := Open(ctx, letters, redriveCursor, CursorOptions{Loose: true, IfOvertaken: Oldest()})
	if err != nil {
		return RedriveReport{}, err
	}
	defer cursor.Close()
	r := redrive{cursor: cursor, open: opts.Open}
	if r.open == nil {
		r.open = letters.Store().Open
	}
	for letter, err := range letters.Entries(ctx, cursor.Pending(0)) {
		if err == nil && cursor.Pending(letter.Offset) == letter.Offset {
			err = r.add(ctx, &letter)
		}
		if err != nil {
			return r.report, err
		}
	}
	err = r.send(ctx)
	return r.report, err
}

// redrive is one call of Redrive. Letters in a row that go to one stream share a commit.
type redrive struct {
	cursor *Cursor
	open   func(context.Context, string) (*headwater.Stream, error)
	report RedriveReport

	to      string
	entries []stream.Entry
	ranges  []stream.Range
	bytes   int64
}

func (r *redrive) add(ctx context.Context, letter *stream.Entry) error {
	name, _ := header(letter, StreamHeader)
	consumer, _ := header(letter, CursorHeader)
	if named := stream.CheckName(string(name)) == nil; !named || consumer == nil {
		r.report.Left++
		return nil
	}
	if string(name) != r.to || r.bytes >= commitBytes {
		if err := r.send(ctx); err != nil {
			return err
		}
	}
	headers := withoutHeaders(letter.Headers, StreamHeader, CursorHeader, OffsetHeader, AttemptsHeader, ErrorHeader, ForHeader)
	entry := stream.Entry{Span: letter.Span, Key: letter.Key, Value: letter.Value, Headers: append(headers, stream.Header{Name: ForHeader, Value: consumer})}
	r.to, r.bytes = string(name), r.bytes+resultCost+entry.Size()
	r.entries, r.ranges = append(r.entries, entry), append(r.ranges, stream.Range{Start: letter.Offset, End: letter.End()})
	return nil
}

func (r *redrive) send(ctx context.Context) error {
	entries, ranges := r.entries, r.ranges
	r.entries, r.ranges, r.bytes = nil, nil, 0
	return r.commit(ctx, entries, ranges)
}

// commit sends some letters back, in halves if the store's limits call for that.
func (r *redrive) commit(ctx context.Context, entries []stream.Entry, ranges []stream.Range) error {
	if len(entries) == 0 {
		return nil
	}
	to, err := r.open(ctx, r.to)
	if err == nil && outcome.ClassOf(checkWritable(to)) == outcome.Invalid {
		r.report.Left += int64(len(entries))
		return nil
	}
	var back headwater.Append
	if err == nil {
		back, err = to.AsGuest(ctx, entries...)
	}
	if err == nil {
		_, err = to.Store().Commit(ctx, headwater.Txn{Appends: []headwater.Append{back}, With: []coord.Part{r.cursor.Part(ranges...)}})
	}
	switch class := outcome.ClassOf(err); {
	case outcome.Of(err) == outcome.KnownCommitted:
		r.report.Sent += int64(len(entries))
	case outcome.Of(err) == outcome.MayHaveCommitted:
		return err
	case class == outcome.TooLarge && len(entries) > 1:
		half := len(entries) / 2
		if err := r.commit(ctx, entries[:half], ranges[:half]); err != nil {
			return err
		}
		return r.commit(ctx, entries[half:], ranges[half:])
	case class == outcome.NotFound, class == outcome.Sealed, class == outcome.TooLarge:
		r.report.Left += int64(len(entries))
	default:
		return err
	}
	return nil
}
