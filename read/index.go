package read

import (
	"context"
	"sync"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// An index page is one record that lists the sources of many consecutive commits, so that a read finds them
// without scanning each commit's own record. Streams of the object profiles have pages. Ledger streams do
// not: their commits are rewritten within seconds, or are themselves the lasting index.
//
// Pages are built at three times: before an ObjectSync append returns, when an ObjectAsync stream has made
// a page's worth of commits, and when a read finds that many without a page. Pages are derived, so
// the work of the last two may be dropped at any point.
//
// This file indexes a range of one stream, by scanning for its commits and pages. That takes four calls for
// each page. The pages of ObjectAsync streams are built many at a time instead: see paging.go.

const (
	// A page is full at pageCommits commits, or before pageTableBytes of block tables.
	pageCommits    = 64
	pageTableBytes = 40 << 10
	// maxRepairs bounds the streams that are remembered for indexing.
	maxRepairs = 1 << 16
)

// repairs is the ranges that are to be indexed off the path of reads and appends.
type repairs struct {
	mu    sync.Mutex // guards all below
	queue map[stream.ID]indexing
	// running says that a goroutine is in runRepairs.
	running bool
}

// indexing is a range to be indexed. missed says that a read found it without pages.
type indexing struct {
	stream.Range
	missed bool
}

// enqueue has a range indexed in the background.
func (e *Engine) enqueue(id stream.ID, want indexing) {
	r := &e.repairs
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.queue == nil {
		r.queue = map[stream.ID]indexing{}
	}
	old, queued := r.queue[id]
	if !queued && len(r.queue) >= maxRepairs {
		return
	}
	if queued {
		want.Start = min(old.Start, want.Start)
		want.End = max(old.End, want.End)
		want.missed = old.missed || want.missed
	}
	r.queue[id] = want
	if !r.running {
		r.running = true
		e.spawn(e.runRepairs)
	}
}

// runRepairs works through the queue until it is empty.
func (e *Engine) runRepairs() {
	r := &e.repairs
	for {
		r.mu.Lock()
		queue := r.queue
		r.queue = nil
		r.running = len(queue) > 0
		r.mu.Unlock()
		if len(queue) == 0 {
			return
		}
		for id, want := range queue {
			ctx, cancel := context.WithTimeout(e.ctx, backgroundTimeout)
			_ = e.index(ctx, id, want) // a read that misses the pages asks again
			cancel()
		}
	}
}

// Index returns once a committed range is in index pages, or needs none any more.
// It is the last step of the ObjectSync profile.
func (e *Engine) Index(ctx context.Context, id stream.ID, want stream.Range) error {
	return e.index(ctx, id, indexing{Range: want})
}

func (e *Engine) index(ctx context.Context, id stream.ID, want indexing) error {
	labels := metrics.Labels{Kind: metrics.Word("commit")}
	if want.missed {
		labels.Kind = metrics.Word("repair")
	}
	for at := want.Start; at < want.End; {
		if err := e.checkOpen(); err != nil {
			return err
		}
		var next stream.Offset
		var wrote bool
		_, err := e.cat.Update(ctx, id, func(s *catalog.Snapshot, txn *provider.Txn) (err error) {
			next, err = e.extendIndex(ctx, s, at, txn)
			wrote = len(txn.Then) > 0
			return err
		})
		if err != nil {
			return err
		}
		at = next
		if wrote {
			e.rec.Add(metrics.IndexPages, 1, labels)
		}
	}
	return nil
}

// extendIndex builds the write, if any, after which an offset is indexed, and returns where that coverage ends.
// The write is conditional on the layout, and on each page that it replaces.
func (e *Engine) extendIndex(ctx context.Context, s *catalog.Snapshot, at stream.Offset, txn *provider.Txn) (stream.Offset, error) {
	if at < s.Layout.Materialized {
		return s.Layout.Materialized, nil
	}
	commits, err := e.cat.Commits(ctx, s.ID, at, pageCommits)
	if err != nil {
		return at, err
	}
	if len(commits) == 0 || !commits[0].Contains(at) {
		return at, s.Refuse(outcome.Conflict, "no commit holds offset %d", at)
	}
	start := commits[0].Start
	// These are the page that ends where the commit begins, if there is one, and the page after it.
	pages, err := e.cat.Pages(ctx, s.ID, start-1, 2)
	if err != nil {
		return at, err
	}
	var page catalog.Page
	tables := 0
	for _, old := range pages {
		covers := old.Range()
		switch {
		case covers.Contains(at):
			// The offset is indexed already.
			*txn = provider.Txn{}
			return covers.End, nil
		case len(old.Sources) == 0: // the page is damaged, and is only deleted
		case covers.End == start && len(old.Sources) < pageCommits && tableBytes(old.Sources)+len(commits[0].Table) < pageTableBytes:
			// The page has room, so the new one takes over its sources.
			page.Sources = old.Sources
			tables = tableBytes(old.Sources)
		default:
			continue
		}
		txn.If = append(txn.If, old.KV)
		txn.Then = append(txn.Then, old.Delete())
	}
	for i := range commits {
		c := &commits[i]
		tables += len(c.Table)
		full := len(page.Sources) == pageCommits || tables >= pageTableBytes
		if i > 0 && (full || c.Start != commits[i-1].End) {
			break
		}
		page.Sources = append(page.Sources, c.Source)
	}
	write := page.Put(s.ID)
	if n := len(txn.Then); n > 0 && txn.Then[n-1].Key == write.Key {
		txn.Then = txn.Then[:n-1] // the put replaces that page, so it needs no delete
	}
	txn.If = append(txn.If, s.Layout.KV)
	txn.Then = append(txn.Then, write)
	return page.Range().End, nil
}

func tableBytes(sources []catalog.Source) (n int) {
	for i := range sources {
		n += len(sources[i].Table)
	}
	return n
}
