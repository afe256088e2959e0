package space

import (
	"cmp"
	"context"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// commitOverhead is about what a commit takes in a ledger beside its entries: its row in the
	// frame's directory, and in an embedded store, its transaction.
	commitOverhead = 256
	// commitPage is how many commits are read before the rest of a ledger is estimated from them.
	commitPage = 64

	// A stream is crowded if it has crowdCommits commits, and they average under smallCommit bytes.
	crowdCommits = 2
	smallCommit  = 16 * commitOverhead
)

// Crowd is a LedgerOnly stream whose commits are so small that their records and framing
// take much of its space. A generation would hold its entries without either.
type Crowd struct {
	Stream stream.ID
	End    stream.Offset
	// Commits is about how many it has, and Since is when the first of them was committed.
	Commits, Since int64
}

// run is consecutive commits of one stream in one root.
type run struct {
	root           catalog.RootID
	commits, bytes int64
}

func (r *run) footprint() int64 { return r.bytes + r.commits*commitOverhead }

// countCommits counts the commits of a stream that are neither trimmed nor in a generation.
func (n *count) countCommits(ctx context.Context, s *catalog.Snapshot) error {
	l := &s.Layout
	if max(l.Materialized, l.Trim) >= s.Head.End {
		return nil
	}
	ledgerOnly := s.Head.Profile == stream.LedgerOnly
	if !ledgerOnly && !n.opts.AllCommits {
		kind := catalog.Object
		if s.Head.Profile.UsesLedgers() {
			kind = catalog.Ledger
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		n.census.waiting[kind] += s.Head.Total - l.MaterializedTotal
		return nil
	}
	runs, since, err := n.traceCommits(ctx, s)
	if class := outcome.ClassOf(err); err != nil && class != outcome.Damaged && class != outcome.NewerFormat {
		return err
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	var sum run
	for _, r := range runs {
		sum.commits += r.commits
		sum.bytes += r.bytes
		root := n.addLive(r.root, s.ID, r.footprint())
		root.Cost += sum.bytes
		root.inexact = true
	}
	if ledgerOnly && sum.commits >= crowdCommits && sum.bytes < sum.commits*smallCommit {
		n.census.Crowded = append(n.census.Crowded, Crowd{Stream: s.ID, End: s.Head.End, Commits: sum.commits, Since: since})
	}
	return nil
}

// traceCommits returns a stream's live commits by root, and when the first was committed.
// After an error it returns those that it has.
//
// One ledger can hold a million commits of a stream. So once a whole page lies in one ledger,
// the trace skips to the stream's last commit there, which the ledger's ref names.
func (n *count) traceCommits(ctx context.Context, s *catalog.Snapshot) (runs []run, since int64, err error) {
	for at := max(s.Layout.Materialized, s.Layout.Trim); at < s.Head.End; {
		page, err := n.cat.Commits(ctx, s.ID, at, commitPage)
		if err != nil || len(page) == 0 {
			return runs, since, err
		}
		for i := range page {
			c := &page[i]
			if runs == nil {
				since = c.Written
			}
			if runs == nil || runs[len(runs)-1].root != c.Root {
				runs = append(runs, run{root: c.Root})
			}
			r := &runs[len(runs)-1]
			r.commits++
			r.bytes += c.Size
			if c.Start < s.Layout.Trim {
				r.bytes -= n.trimmedBytes(ctx, &c.Source, stream.Committed, s.Layout.Trim)
			}
		}
		at = page[len(page)-1].End
		if len(page) == commitPage && page[0].Root == page[commitPage-1].Root {
			from := at
			at, err = n.skipLedger(ctx, s.ID, page, &runs[len(runs)-1])
			if err != nil {
				return runs, since, err
			}
			n.noteSkipped(s, stream.Range{Start: from, End: at})
		}
	}
	return runs, since, nil
}

// skipLedger adds to a run an estimate of the stream's commits that follow a page in the
// same ledger, and returns their end. Their payload is exact, and their number goes by the page.
func (n *count) skipLedger(ctx context.Context, id stream.ID, page []catalog.Commit, r *run) (stream.Offset, error) {
	first, last := &page[0], &page[len(page)-1]
	end, err := n.cat.CommitsEndIn(ctx, r.root, id)
	if err != nil || end <= last.End {
		return last.End, err
	}
	final, err := n.cat.Commits(ctx, id, end-1, 1)
	if err != nil || len(final) == 0 {
		return end, err
	}
	pages := float64(final[0].End-last.End) / float64(last.End-first.Start)
	r.commits += int64(pages * float64(len(page)))
	r.bytes += final[0].Total - last.Total
	return final[0].End, nil
}

// skipped encloses the commits of a stream that its trace has skipped.
type skipped struct {
	stream.Range
	// materialized is the stream's payload that is in generations already.
	materialized int64
}

func (n *count) noteSkipped(s *catalog.Snapshot, r stream.Range) {
	if r.Start == r.End {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if earlier, found := n.skipped[s.ID]; found {
		r.Start = earlier.Start
	}
	n.skipped[s.ID] = skipped{r, s.Layout.MaterializedTotal}
}

// skippedObjects counts the skipped commits that keep an object in which nothing else is live. A joint commit can
// put one in an object between those in a ledger. If that object passed for wholly dead, nothing would ever vacate it.
func (n *count) skippedObjects(ctx context.Context) (err error) {
	if len(n.skipped) == 0 {
		return nil
	}
	var objects []catalog.RootID
	for id, root := range n.census.Roots {
		if id.Kind() == catalog.Object && root.Live == 0 && !root.Leased {
			objects = append(objects, id)
		}
	}
	parallel.Each(concurrency, objects, func(object catalog.RootID) {
		failure := n.countSkippedIn(ctx, object)
		if class := outcome.ClassOf(failure); class != outcome.Damaged && class != outcome.NewerFormat {
			n.mu.Lock()
			defer n.mu.Unlock()
			err = cmp.Or(err, failure)
		}
	})
	return err
}

// countSkippedIn counts each stream's last commit in an object, if that was skipped.
func (n *count) countSkippedIn(ctx context.Context, object catalog.RootID) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	for ref, err := range n.cat.Refs(ctx, object, false) {
		if err != nil {
			return err
		}
		skip := n.skipped[ref.Stream()]
		if ref.Generation() != 0 || !skip.Contains(ref.End-1) {
			continue
		}
		commits, err := n.cat.Commits(ctx, ref.Stream(), ref.End-1, 1)
		if err != nil {
			return err
		}
		if len(commits) == 0 || commits[0].Root != object { // it has been retired since
			continue
		}
		n.mu.Lock()
		root := n.addLive(object, ref.Stream(), commits[0].Size+commitOverhead)
		root.Cost += commits[0].Total - skip.materialized
		root.inexact = true
		n.mu.Unlock()
	}
	return nil
}
