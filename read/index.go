package read

import (
	"context"
	"sync"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Streams of the object profiles have index pages. Ledger streams do not: their
// commits are rewritten within seconds, or are themselves the lasting index.
const (
	// A page is full at pageCommits commits, or before pageTableBytes of block tables.
	pageCommits    = 64
	pageTableBytes = 40 << 10
	// maxRepairs bounds the streams that are remembered for indexing.
	maxRepairs = 1 << 16
)

// repairs is the indexing that is to be done off the path of reads and appends.
type repairs struct {
	mu      sync.Mutex
	counts  idmap.Map[unindexed]
	queue   map[stream.ID]indexing
	running bool
}

// indexing is a range to be indexed. missed says that a read found it without pages.
type indexing struct {
	stream.Range
	missed bool
}

type unindexed struct {
	start   stream.Offset
	commits int
}

// countCommit has a page built whenever a stream has made enough commits to fill one.
func (e *Engine) countCommit(c *stream.Commit) {
	r := &e.repairs
	r.mu.Lock()
	if r.counts.Len() >= maxRepairs {
		r.counts = idmap.Map[unindexed]{}
	}
	u := r.counts.Get(c.Stream)
	if u.commits++; u.commits == 1 {
		u.start = c.Range.Start
	}
	if r.counts.Set(c.Stream, u); u.commits == pageCommits {
		r.counts.Delete(c.Stream)
	}
	r.mu.Unlock()
	if u.commits == pageCommits {
		e.enqueue(c.Stream, indexing{Range: stream.Range{Start: u.start, End: c.Range.End}})
	}
}

// Forget drops what the engine remembers of a stream that has been deleted.
func (e *Engine) Forget(id stream.ID) {
	e.repairs.mu.Lock()
	defer e.repairs.mu.Unlock()
	e.repairs.counts.Delete(id)
}

// enqueue has a range indexed in the background.
func (e *Engine) enqueue(id stream.ID, want indexing) {
	r := &e.repairs
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.queue == nil {
		r.queue = map[stream.ID]indexing{}
	}
	if old, ok := r.queue[id]; ok {
		want = indexing{stream.Range{Start: min(old.Start, want.Start), End: max(old.End, want.End)}, old.missed || want.missed}
	} else if len(r.queue) >= maxRepairs {
		return
	}
	if r.queue[id] = want; !r.running {
		r.running = true
		e.spawn(e.runRepairs)
	}
}

func (e *Engine) runRepairs() {
	r := &e.repairs
	for {
		r.mu.Lock()
		queue := r.queue
		r.queue, r.running = nil, len(queue) > 0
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
		if err := e.open(); err != nil {
			return err
		}
		var next stream.Offset
		var wrote bool
		if _, err := e.cat.Update(ctx, id, func(s *catalog.Snapshot, txn *provider.Txn) (err error) {
			next, err = e.extendIndex(ctx, s, at, txn)
			wrote = len(txn.Then) > 0
			return err
		}); err != nil {
			return err
		}
		if at = next; wrote {
			e.rec.Add(metrics.IndexPages, 1, labels)
		}
	}
	return nil
}

// extendIndex builds the write, if any, after which an offset is indexed, and returns where that coverage ends.
func (e *Engine) extendIndex(ctx context.Context, s *catalog.Snapshot, at stream.Offset, txn *provider.Txn) (stream.Offset, error) {
	if at < s.Layout.Materialized {
		return s.Layout.Materialized, nil
	}
	commits, err := e.cat.Commits(ctx, s.ID, at, pageCommits)
	if err != nil {
		return at, err
	} else if len(commits) == 0 || !commits[0].Contains(at) {
		return at, s.Refuse(outcome.Conflict, "no commit holds offset %d", at)
	}
	start := commits[0].Start
	pages, err := e.cat.Pages(ctx, s.ID, start-1, 2)
	if err != nil {
		return at, err
	}
	var page catalog.Page
	tables := 0
	for _, old := range pages {
		switch covers := old.Range(); {
		case covers.Contains(at):
			*txn = provider.Txn{}
			return covers.End, nil
		case len(old.Sources) == 0: // damaged
		case covers.End == start && len(old.Sources) < pageCommits && tableBytes(old.Sources)+len(commits[0].Table) < pageTableBytes:
			page.Sources, tables = old.Sources, tableBytes(old.Sources)
		default:
			continue
		}
		txn.If, txn.Then = append(txn.If, old.KV), append(txn.Then, old.Delete())
	}
	for i := range commits {
		c := &commits[i]
		if tables += len(c.Table); i > 0 && (len(page.Sources) == pageCommits || tables >= pageTableBytes || c.Start != commits[i-1].End) {
			break
		}
		page.Sources = append(page.Sources, c.Source)
	}
	write := page.Put(s.ID)
	if n := len(txn.Then); n > 0 && txn.Then[n-1].Key == write.Key {
		txn.Then = txn.Then[:n-1]
	}
	txn.If, txn.Then = append(txn.If, s.Layout.KV), append(txn.Then, write)
	return page.Range().End, nil
}

func tableBytes(sources []catalog.Source) (n int) {
	for i := range sources {
		n += len(sources[i].Table)
	}
	return n
}
