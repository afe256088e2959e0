package read

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// The pages of ObjectAsync streams are built in batches, so that the calls for a WAL object do not
// grow with each stream in it. The hints say where each commit ends, which is its key. So a batch needs
// no scan, and takes three calls: one reads the layouts, one reads the commits, and one writes the pages.
//
// A hint only says where to look. A page is copied from the commits' own records, so a wrong hint cannot
// make a wrong page. Each page is written on condition that its stream's layout is unchanged, and ends above
// what that layout has materialized. So no page is written behind a sweep, or for a deleted stream.

const (
	// pageDelay is how long a page that is due waits for others to join its batch.
	pageDelay = 2 * time.Second
	// batchPages bounds the pages of a batch, and maxDuePages those that wait for one.
	batchPages  = 250
	maxDuePages = 1 << 14
	// maxPageTries bounds the batches that one page takes part in.
	maxPageTries = 3
)

// paging is what the hints have told of commits that have no page yet.
type paging struct {
	mu sync.Mutex // guards all below
	// filling has the drafts of fewer than pageCommits commits, for at most maxRepairs streams. due has the full ones.
	filling idmap.Map[draft]
	due     []draft
	// running says that a goroutine is in runPaging.
	running bool
}

// draft is a page that is yet to be built. Its commits begin at start, and have the ends given, which rise.
type draft struct {
	id    stream.ID
	start stream.Offset
	ends  []stream.Offset
	tries int
}

func (d draft) end() stream.Offset { return d.ends[len(d.ends)-1] }

func compareDrafts(a, b draft) int {
	return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.end(), b.end()))
}

// noteCommit has a page built whenever a stream has made enough commits to fill one.
func (e *Engine) noteCommit(c *stream.Commit) {
	p := &e.paging
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.filling.Len() >= maxRepairs {
		p.filling = idmap.Map[draft]{}
	}
	d := p.filling.Get(c.Stream)
	if len(d.ends) == 0 || c.Range.End <= d.end() {
		d = draft{id: c.Stream, start: c.Range.Start}
	}
	d.ends = append(d.ends, c.Range.End)
	if len(d.ends) < pageCommits {
		p.filling.Set(c.Stream, d)
		return
	}
	p.filling.Delete(c.Stream)
	e.addDue(d)
}

// Forget drops what the engine remembers of a stream that has been deleted.
func (e *Engine) Forget(id stream.ID) {
	e.paging.mu.Lock()
	defer e.paging.mu.Unlock()
	e.paging.filling.Delete(id)
}

// awaitsPage reports whether a commit is so recent that its writer may yet build the page that it fills.
// The writer's clock may be ahead of this one.
func (e *Engine) awaitsPage(s *catalog.Snapshot, c *catalog.Source) bool {
	return s.Head.Profile == stream.ObjectAsync && time.Duration(e.cat.Now()-c.Written).Abs() < 2*pageDelay
}

// addDue puts a draft in line for a batch, if there is room. The caller holds the lock.
func (e *Engine) addDue(d draft) {
	p := &e.paging
	if len(p.due) >= maxDuePages {
		return
	}
	p.due = append(p.due, d)
	if !p.running {
		p.running = true
		e.spawn(e.runPaging)
	}
}

// runPaging builds the pages that are due, every pageDelay, until there are none.
func (e *Engine) runPaging() {
	p := &e.paging
	for more := true; more && wait.Sleep(e.ctx, pageDelay); {
		p.mu.Lock()
		due := p.due
		p.due = nil
		p.mu.Unlock()

		// No two transactions of a batch may write one key.
		slices.SortFunc(due, compareDrafts)
		due = slices.CompactFunc(due, func(a, b draft) bool { return compareDrafts(a, b) == 0 })
		var failed []draft
		for batch := range slices.Chunk(due, batchPages) {
			failed = append(failed, e.buildPages(batch)...)
		}

		p.mu.Lock()
		for _, d := range failed {
			d.tries++
			if d.tries < maxPageTries { // after that, a read that misses the page asks for it
				e.addDue(d)
			}
		}
		more = len(p.due) > 0
		p.running = more
		p.mu.Unlock()
	}
}

// buildPages builds one batch. It returns the drafts that are worth another try.
func (e *Engine) buildPages(batch []draft) (failed []draft) {
	ctx, cancel := context.WithTimeout(e.ctx, backgroundTimeout)
	defer cancel()
	needed, layouts, err := e.neededDrafts(ctx, batch)
	if err != nil {
		return batch
	}
	if len(needed) == 0 {
		return nil
	}
	var keys []catalog.CommitKey
	for _, d := range needed {
		for _, end := range d.ends {
			keys = append(keys, catalog.CommitKey{Stream: d.id, End: end})
		}
	}
	commits, err := e.cat.CommitsAt(ctx, keys)
	if err != nil {
		return needed
	}

	var txns []provider.Txn
	var sent []draft
	for _, d := range needed {
		page, ok := pageOf(commits[:len(d.ends)])
		commits = commits[len(d.ends):]
		if !ok { // a scan finds the commits whose hints were missed, and splits what is too large
			e.enqueue(d.id, indexing{Range: stream.Range{Start: d.start, End: d.end()}})
			continue
		}
		txns = append(txns, provider.Txn{If: []provider.KV{layouts[d.id].KV}, Then: []provider.KV{page.Put(d.id)}})
		sent = append(sent, d)
	}
	for i, err := range e.cat.Commit(ctx, txns) {
		switch {
		case err == nil:
			e.rec.Add(metrics.IndexPages, 1, metrics.Labels{Kind: metrics.Word("commit")})
		case outcome.ClassOf(err).Transient():
			failed = append(failed, sent[i])
		}
	}
	return failed
}

// neededDrafts reads the layouts of a batch's streams. It returns the drafts without the commits that
// have been materialized, and leaves out those of streams that are deleted or damaged.
func (e *Engine) neededDrafts(ctx context.Context, batch []draft) (needed []draft, layouts map[stream.ID]*catalog.Layout, err error) {
	ids := make([]stream.ID, len(batch))
	for i, d := range batch {
		ids[i] = d.id
	}
	snapshots, err := e.cat.Snapshots(ctx, slices.Compact(ids))
	if err != nil {
		return nil, nil, err
	}
	layouts = map[stream.ID]*catalog.Layout{}
	for _, s := range snapshots {
		if s.Damage() == nil && !s.Layout.Gone() {
			layouts[s.ID] = &s.Layout
		}
	}
	for _, d := range batch {
		layout := layouts[d.id]
		if layout == nil || d.end() <= layout.Materialized {
			continue
		}
		first, _ := slices.BinarySearch(d.ends, layout.Materialized+1)
		d.ends = d.ends[first:]
		needed = append(needed, d)
	}
	return needed, layouts, nil
}

// pageOf returns the page of some commits, if they are all sound, are consecutive, and fit in one.
func pageOf(commits []catalog.Commit) (page catalog.Page, ok bool) {
	page.Sources = make([]catalog.Source, len(commits))
	for i := range commits {
		c := &commits[i]
		if !c.Exists() || c.Err != nil || (i > 0 && c.Start != commits[i-1].End) {
			return catalog.Page{}, false
		}
		page.Sources[i] = c.Source
	}
	return page, tableBytes(page.Sources) < pageTableBytes
}
