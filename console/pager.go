package console

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/adapter/pulsar/topic"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	rowsPerPage = 50
	// pageBudget ends a page early once it has read this many bytes of entries.
	pageBudget = 64 << 20
	// maxRun is how many offsets with rows a page reads through on its way to the last few of them.
	maxRun = 4 * rowsPerPage
)

// position orders rows. The index counts those that share an offset, as the messages of a Pulsar batch do.
type position struct {
	offset stream.Offset
	index  int
}

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.offset, other.offset), cmp.Compare(p.index, other.index))
}

// ceiling returns the first offset that has no row below the position.
func (p position) ceiling() stream.Offset { return p.offset + stream.Offset(min(p.index, 1)) }

// MarshalText returns the offset, and after a point, any index but 0.
func (p position) MarshalText() ([]byte, error) {
	if p.index == 0 {
		return fmt.Append(nil, p.offset), nil
	}
	return fmt.Appendf(nil, "%d.%d", p.offset, p.index), nil
}

func parsePosition(text string) (position, error) {
	first, second, _ := strings.Cut(strings.TrimSpace(text), ".")
	offset, badOffset := strconv.ParseUint(first, 10, 62)
	index, badIndex := strconv.ParseUint(cmp.Or(second, "0"), 10, 31)
	if badOffset != nil || badIndex != nil {
		return position{}, outcome.New(outcome.Invalid, "%.40q is not an offset", text)
	}
	return position{stream.Offset(offset), int(index)}, nil
}

// record is an entry, or in a Kafka or Pulsar stream, one of the records that an entry holds.
type record struct {
	stream.Entry
	at position
	// packed says why an entry of such a stream is shown as it is stored.
	packed error
	// batch has the offsets of its entry, if that is in a Kafka transaction. Otherwise it is empty.
	batch stream.Range
}

// pager reads one page of a stream's records. It keeps only their previews, so large entries do not add up.
type pager struct {
	stream *headwater.Stream
	view   stream.View
	// key, unless it is nil, leaves out the entries of other keys.
	key []byte
	// bounds is the view's offsets when the page was asked for.
	bounds stream.Range
	// read counts the bytes of the entries that have been unpacked.
	read, unpacked int64
	// last has the records of the entry at lastOffset. Going backwards, a page comes to one batch several times.
	last       []record
	lastOffset stream.Offset
}

// spent reports whether the page has read enough. One entry never is, or a large batch would be shown a row at a time.
func (p *pager) spent() bool { return p.read > pageBudget && p.unpacked > 1 }

// records yields those from one position, and below another.
func (p *pager) records(ctx context.Context, from, before position) iter.Seq2[record, error] {
	if p.key != nil {
		return p.recordsOfKey(ctx, from, before, false)
	}
	req := stream.ReadRequest{From: from.offset, Until: before.ceiling(), MaxEntries: rowsPerPage + 1, View: p.view}
	return func(yield func(record, error) bool) {
		for req.From < req.Until {
			result, err := p.stream.Read(ctx, req)
			if outcome.ClassOf(err) == outcome.Trimmed && result.Trim > req.From { // retention has moved on meanwhile
				p.bounds.Start, req.From = result.Trim, result.Trim
				continue
			}
			if err != nil {
				yield(record{}, err)
				return
			}
			for _, entry := range result.Entries {
				for _, r := range p.unpack(entry) {
					// An entry that spans several offsets belongs to the page that has any of them.
					wanted := (r.at.compare(from) >= 0 || (r.Span > 1 && r.End() > from.offset && from.index == 0)) && r.at.compare(before) < 0
					if wanted && !yield(r, nil) {
						return
					}
				}
			}
			if result.Next <= req.From { // a wrapper's doing
				return
			}
			req.From = result.Next
		}
	}
}

func (p *pager) unpack(entry stream.Entry) []record {
	if p.last != nil && p.lastOffset == entry.Offset {
		return p.last
	}
	var entries []stream.Entry
	var err error
	_, kafka := partition.ParseID(p.stream.Name())
	pulsar := strings.HasPrefix(p.stream.Name(), topic.StreamPrefix)
	switch {
	case kafka:
		entries, err = partition.Unpack(entry)
	case pulsar:
		entries, err = topic.Unpack(entry)
	}
	if err != nil || (!kafka && !pulsar) {
		entries = []stream.Entry{entry}
	}
	if outcome.ClassOf(err) == outcome.TooLarge { // to find that out can take as long as to unpack the largest
		p.read += pageBudget / 4
	}
	var batch stream.Range
	if kafka && err == nil && isTransactional(entry.Value) {
		batch = stream.Range{Start: entry.Offset, End: entry.End()}
	}
	records := make([]record, len(entries))
	for i, e := range entries {
		p.read += e.Size()
		records[i] = record{Entry: e, at: position{offset: e.Offset}, packed: err, batch: batch}
		if i > 0 && entries[i-1].Offset == e.Offset {
			records[i].at.index = records[i-1].at.index + 1
		}
	}
	p.last, p.lastOffset = records, entry.Offset
	p.unpacked++
	return records
}

// forward returns the rows from a position, and where the next page begins.
// Beside an error it returns the rows before it, so that damage hides only itself.
func (p *pager) forward(ctx context.Context, from position) (rows []row, next position, err error) {
	end := position{offset: p.bounds.End}
	for r, err := range p.records(ctx, from, end) {
		if err != nil {
			return rows, from, err
		}
		if len(rows) == rowsPerPage || (len(rows) > 0 && p.spent()) {
			return rows, r.at, nil
		}
		rows, from = append(rows, preview(&r)), position{r.at.offset, r.at.index + 1}
	}
	return rows, end, nil
}

// backward returns the last rows from floor and below before, and where they begin.
//
// A batch is only unpacked forwards, and nobody knows ahead how large the entries are, or how many compaction has left.
// So it reads runs of offsets, each just below the last. They grow, and shrink again if one has far too many rows.
func (p *pager) backward(ctx context.Context, floor, before position) (rows []row, first position, err error) {
	if p.key != nil {
		return p.backwardByKey(ctx, floor, before)
	}
	first = before
	width := stream.Offset(1)
runs:
	for len(rows) < rowsPerPage && first.compare(floor) > 0 && first.offset >= p.bounds.Start {
		if p.view != stream.Compacted {
			width = min(width, stream.Offset(rowsPerPage-len(rows)))
		}
		from := position{offset: first.offset - width}
		if from.compare(floor) < 0 {
			from = floor
		}
		var run []row
		var offsets int
		for r, err := range p.records(ctx, from, first) {
			// The first run is of one offset, and is always finished, so every page gets somewhere.
			if err != nil || (p.spent() && first != before) {
				return rows, first, err
			}
			if r.at.index == 0 {
				offsets++
			}
			if offsets > maxRun {
				width = max((first.offset-r.at.offset)/2, 1)
				continue runs
			}
			run = append(run[max(len(run)+len(rows)+1-rowsPerPage, 0):], preview(&r))
		}
		rows, first, width = append(run, rows...), from, min(4*width, 1<<60)
		if len(run) > 0 && (len(rows) == rowsPerPage || run[0].At.compare(from) < 0) {
			first = run[0].At
		}
	}
	return rows, first, nil
}
