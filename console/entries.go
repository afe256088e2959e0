package console

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A row has only the start of each part of its entry. The page asks for the rest when the reader does.
const (
	valuePreview = 2048
	keyPreview   = 256
	maxHeaders   = 32
)

// row is a record as a page lists it.
type row struct {
	At      position  `json:"at"`
	Span    int64     `json:"span"`
	Time    time.Time `json:"time"`
	Key     clip      `json:"key"`
	Value   clip      `json:"value"`
	Headers []header  `json:"headers"`
	// HeaderCount includes those that are not listed.
	HeaderCount int      `json:"header_count"`
	Packed      *problem `json:"packed,omitempty"`
	// Transaction is set for a Kafka record that has not committed.
	Transaction transaction `json:"transaction,omitempty"`
	batch       stream.Range
}

// clip is the start of some bytes, which is null if they are nil.
type clip struct {
	Size  int    `json:"size"`
	Start []byte `json:"start"`
}

type header struct {
	Name  clip `json:"name"`
	Value clip `json:"value"`
}

// clipOf copies, so that a preview does not keep a large entry in memory.
func clipOf(data []byte, most int) clip {
	return clip{Size: len(data), Start: bytes.Clone(data[:min(len(data), most)])}
}

func preview(r *record) row {
	shown := row{
		At: r.at, Span: max(r.Span, 1), Time: r.Time, Key: clipOf(r.Key, keyPreview), Value: clipOf(r.Value, valuePreview),
		Headers: []header{}, HeaderCount: len(r.Headers), Packed: problemOf(r.packed), batch: r.batch,
	}
	for _, h := range r.Headers[:min(len(r.Headers), maxHeaders)] {
		shown.Headers = append(shown.Headers, header{clipOf([]byte(h.Name), keyPreview), clipOf(h.Value, keyPreview)})
	}
	return shown
}

// reading guards every route that can show an entry.
func (c *Console) reading(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !c.opts.ShowEntries {
			fail(w, outcome.New(outcome.Refused, "this console does not show entries"))
			return
		}
		if err := c.readers.Acquire(r.Context(), 1); err != nil {
			fail(w, outcome.Wrap(outcome.Timeout, err, "other requests are reading entries"))
			return
		}
		defer c.readers.Release(1)
		// The right may have gone during the wait, which a client can draw out by leaving its other answers unread.
		if err := permit(sessionOf(r.Context()), lastSegment(r), r.URL.Query()); err != nil {
			fail(w, c.unlessClosed(err))
			return
		}
		next(w, r)
	}
}

type entryPage struct {
	Rows []row `json:"rows"`
	// The page has every row from First and below Next.
	First position `json:"first"`
	Next  position `json:"next"`
	// Start and End are the view's offsets.
	Start  stream.Offset `json:"start"`
	End    stream.Offset `json:"end"`
	Sealed bool          `json:"sealed"`
	// Stream changes if the name is given to a new stream. Compaction says that there is a compacted view to choose.
	Stream     stream.ID `json:"stream"`
	Compaction bool      `json:"compaction"`
	// IndexKeys says that the stream can be searched by key.
	IndexKeys bool `json:"index_keys"`
	// Problem is what ended the page early.
	Problem *problem `json:"problem,omitempty"`
}

func (c *Console) openPager(ctx context.Context, query url.Values) (*pager, stream.Status, error) {
	p := &pager{view: stream.Committed}
	if text := query.Get("view"); text != "" {
		if err := p.view.UnmarshalText([]byte(text)); err != nil {
			return nil, stream.Status{}, err
		}
	}
	s, err := c.store.Open(ctx, query.Get("stream"))
	if err != nil {
		return nil, stream.Status{}, err
	}
	status, err := s.Status(ctx)
	p.stream, p.bounds = s, stream.Range{Start: status.Trim, End: status.End}
	if p.view == stream.Compacted {
		p.bounds.Start = status.Compacted.Start
	}
	return p, status, err
}

// position returns the one that a text names, or the nearest that the view has.
func (p *pager) position(text string, otherwise stream.Offset) (position, error) {
	at, err := parsePosition(cmp.Or(text, fmt.Sprint(otherwise)))
	if !p.bounds.Contains(at.offset) {
		at = position{offset: min(max(at.offset, p.bounds.Start), p.bounds.End)}
	}
	return at, err
}

// entries returns the rows from a position or a time. Given neither, it returns the last ones
// below a position, or below the end. A tail asks for those again and again, with the last Next as its floor.
// Given a key, it does the same with only that key's entries.
func (c *Console) entries(ctx context.Context, query url.Values) (entryPage, error) {
	p, status, err := c.openPager(ctx, query)
	if err != nil {
		return entryPage{}, err
	}
	page := entryPage{Sealed: status.Sealed, Stream: status.ID, Compaction: status.Config.Compaction.Enabled, IndexKeys: status.Config.IndexKeys}
	if query.Has("key") {
		if !page.IndexKeys {
			return entryPage{}, outcome.New(outcome.Invalid,
				"this stream has no key index: turn it on with headwater append --index-keys, or with stream.Config.IndexKeys")
		}
		p.key = []byte(query.Get("key"))
	}
	var readErr error
	if query.Has("from") || query.Has("time") {
		page.First, err = p.start(ctx, query)
		if err != nil {
			return entryPage{}, err
		}
		page.Rows, page.Next, readErr = p.forward(ctx, page.First)
	} else {
		floor, badFloor := p.position(query.Get("floor"), p.bounds.Start)
		page.Next, err = p.position(query.Get("before"), p.bounds.End)
		if err != nil || badFloor != nil {
			return entryPage{}, cmp.Or(err, badFloor)
		}
		page.Rows, page.First, readErr = p.backward(ctx, floor, page.Next)
	}
	readErr = cmp.Or(readErr, p.markUncommitted(ctx, page.Rows, status.Compacted.End))
	page.Rows, page.Problem = append([]row{}, page.Rows...), problemOf(readErr)
	page.Start, page.End = p.bounds.Start, p.bounds.End
	return page, nil
}

func (p *pager) start(ctx context.Context, query url.Values) (position, error) {
	if !query.Has("time") {
		return p.position(query.Get("from"), p.bounds.Start)
	}
	since, err := time.Parse(time.RFC3339Nano, query.Get("time"))
	if err != nil {
		return position{}, outcome.New(outcome.Invalid, "%.60q is not a time like 2026-01-02T15:04:05Z", query.Get("time"))
	}
	offset, err := p.stream.OffsetAt(ctx, since)
	if err != nil {
		return position{}, err
	}
	// That finds an entry, and a batch in it may begin with earlier records.
	at := position{offset: min(offset, p.bounds.End)}
	for r, err := range p.records(ctx, at, position{offset: p.bounds.End}) {
		if err != nil || p.read > pageBudget/2 {
			break // the page itself tells of the error
		}
		if !r.Time.Before(since) {
			return r.at, nil
		}
	}
	return at, nil
}

// download serves one record's value or key, whole or in the range that is asked for.
func (c *Console) download(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	found, err := c.record(r.Context(), query)
	if err != nil {
		fail(w, err)
		return
	}
	part, data := "value", found.Value
	if query.Get("part") == "key" {
		part, data = "key", found.Key
	}
	at, _ := found.at.MarshalText() // it never fails
	// Whatever the bytes are, a browser saves them and does not show them.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="%s-%s.bin"`, part, strings.ReplaceAll(string(at), ".", "-")))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

func (c *Console) record(ctx context.Context, query url.Values) (record, error) {
	at, err := parsePosition(query.Get("at"))
	if err != nil {
		return record{}, err
	}
	p, status, err := c.openPager(ctx, query)
	if err != nil {
		return record{}, err
	}
	if id := query.Get("id"); id != "" && id != status.ID.String() {
		return record{}, outcome.New(outcome.NotFound, "that stream has been deleted, and another has its name")
	}
	for r, err := range p.records(ctx, at, position{at.offset, at.index + 1}) {
		if err != nil || r.at == at {
			return r, err
		}
	}
	return record{}, outcome.New(outcome.NotFound, "the stream has no entry at %s any more", query.Get("at"))
}
