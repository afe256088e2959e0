package console

import (
	"context"
	"net/url"
	"time"

	"github.com/headwater-log/headwater/inspect"
	"github.com/headwater-log/headwater/stream"
)

// streamsPerPage also bounds the places that are listed for one stream, at ten times as many.
const streamsPerPage = 50

// streamRow is a stream's state. The page finds its rates from two of them, so those count every process's appends.
type streamRow struct {
	Name    string         `json:"name"`
	ID      stream.ID      `json:"id"`
	Profile stream.Profile `json:"profile"`
	// Ledgers says that its appends go to ledgers first.
	Ledgers bool `json:"ledgers"`
	Sealed  bool `json:"sealed"`

	// CompactedStart <= Trim <= End, and between the first two only the compacted view has entries.
	CompactedStart stream.Offset `json:"compacted_start"`
	Trim           stream.Offset `json:"trim"`
	Materialized   stream.Offset `json:"materialized"`
	End            stream.Offset `json:"end"`
	Appended       int64         `json:"appended_bytes"`

	RetainAge    time.Duration `json:"retain_ns"`
	RetainBytes  int64         `json:"retain_bytes"`
	Compaction   bool          `json:"compaction"`
	CompactedEnd stream.Offset `json:"compacted_end"`
	IndexKeys    bool          `json:"index_keys"`
	Indexed      stream.Offset `json:"indexed"`
	Epoch        uint64        `json:"epoch"`
	Term         uint64        `json:"term"`

	// Space is from the last census, if there has been one.
	Space   *stream.Space `json:"space,omitempty"`
	Problem *problem      `json:"problem,omitempty"`
}

func rowOf(s *stream.Status, census *reading[inspect.Census]) streamRow {
	row := streamRow{
		Name: s.Name, ID: s.ID, Profile: s.Config.Profile, Ledgers: s.Config.Profile.UsesLedgers(), Sealed: s.Sealed,
		CompactedStart: s.Compacted.Start, Trim: s.Trim, Materialized: s.Materialized, End: s.End, Appended: s.Bytes,
		RetainAge: s.Config.Retention.Age, RetainBytes: s.Config.Retention.Bytes,
		Compaction: s.Config.Compaction.Enabled, CompactedEnd: s.Compacted.End, Epoch: s.Epoch, Term: s.Term,
		IndexKeys: s.Config.IndexKeys, Indexed: s.Indexed,
	}
	// A stream that has entries and is not in the census is newer than it.
	if space, counted := census.value.Streams[s.ID]; counted || s.Compacted.Start == s.End {
		row.Space = &space
	}
	return row
}

type streamPage struct {
	Time    time.Time   `json:"time"`
	Streams []streamRow `json:"streams"`
	Next    string      `json:"next"`
}

func (c *Console) streams(ctx context.Context, query url.Values) (streamPage, error) {
	census := c.census.read(ctx, c)
	found, err := c.search(ctx, inspect.SearchRequest{Contains: query.Get("q"), After: query.Get("after"), Limit: streamsPerPage})
	page := streamPage{Time: time.Now().UTC(), Streams: []streamRow{}, Next: found.Next}
	for _, s := range found.Streams {
		row := rowOf(&s.Status, &census)
		row.Problem = problemOf(s.Err)
		page.Streams = append(page.Streams, row)
	}
	return page, c.unlessClosed(err)
}

type streamDetail struct {
	Time time.Time `json:"time"`
	streamRow
	// Counted is when the census was taken.
	Counted time.Time `json:"counted,omitzero"`
	Places  []place   `json:"places"`
	// MorePlaces says that there are too many to list.
	MorePlaces bool `json:"more_places"`
}

func (c *Console) stream(ctx context.Context, query url.Values) (streamDetail, error) {
	s, err := c.store.Open(ctx, query.Get("stream"))
	if err != nil {
		return streamDetail{}, err
	}
	census := c.census.read(ctx, c)
	detail := streamDetail{Counted: census.at, Places: []place{}}
	for p, err := range c.places(ctx, s.ID()) {
		if err != nil {
			return streamDetail{}, err
		}
		if len(detail.Places) == 10*streamsPerPage {
			detail.MorePlaces = true
			break
		}
		detail.Places = append(detail.Places, p)
	}
	status, err := s.Status(ctx) // last, so that no place is past its end
	detail.Time, detail.streamRow = time.Now().UTC(), rowOf(&status, &census)
	return detail, err
}
