package read

import (
	"slices"
	"sort"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/stream"
)

const (
	// maxTailShare is the most that one stream keeps, beside its newest commit.
	maxTailShare = 4 << 20
	// recentOverhead covers a commit's place in its tail, and the unused places around it.
	recentOverhead = 128
)

// tail is the latest commits of a watched stream, with no gap. It is guarded by feeds.mu.
type tail struct {
	commits []recent
	// dropped counts the places of the array that lie before commits. They are cleared.
	dropped int
	bytes   int64
}

// recent is a commit in memory. Its data never changes, so a reader may keep it.
type recent struct {
	stream.Range
	data []byte
}

func (c *recent) cost() int64 { return int64(cap(c.data)) + recentOverhead }

// keep adds a commit to a tail, if it has data and fits. The caller holds the lock.
func (fs *feeds) keep(t *tail, kept recent, limit int64) {
	n := len(t.commits)
	if kept.data == nil || (n > 0 && t.commits[n-1].End != kept.Start) {
		fs.shrink(t, 0) // the tail would have a gap
	}
	// The newest commit may pass the stream's share, but not the budget.
	fs.shrink(t, min(limit/int64(fs.byStream.Len()), maxTailShare)-kept.cost())
	if kept.data == nil || fs.bytes+kept.cost() > limit {
		fs.shrink(t, 0)
		return
	}
	if len(t.commits) == cap(t.commits) {
		t.dropped = 0 // append is about to move to a new array
	}
	t.commits = append(t.commits, kept)
	t.bytes += kept.cost()
	fs.bytes += kept.cost()
}

// shrink drops a tail's oldest commits until it holds at most limit bytes.
func (fs *feeds) shrink(t *tail, limit int64) {
	for len(t.commits) > 0 && t.bytes > limit {
		t.bytes -= t.commits[0].cost()
		fs.bytes -= t.commits[0].cost()
		t.commits[0] = recent{} // or the array would keep its data alive
		t.commits = t.commits[1:]
		t.dropped++
	}
	switch {
	case len(t.commits) == 0:
		*t = tail{}
	case t.dropped > len(t.commits): // most of the array is unused
		t.commits, t.dropped = slices.Clone(t.commits), 0
	}
}

// recent copies the commits in memory, from the one that holds an offset, and returns how many it copied.
func (fs *feeds) recent(into []recent, id stream.ID, at stream.Offset) int {
	if fs.count.Load() == 0 {
		return 0
	}
	fs.mu.RLock()
	defer fs.mu.RUnlock()
	f := fs.byStream.Get(id)
	if f == nil || len(f.tail.commits) == 0 || at < f.tail.commits[0].Start {
		return 0
	}
	all := f.tail.commits
	return copy(into, all[sort.Search(len(all), func(i int) bool { return all[i].End > at }):])
}

// tailPosition is where a scan's last read began in a commit of the tail. Without
// it, each small read of a large commit would decode that from its start.
type tailPosition struct {
	commit stream.Range
	format.Position
}

// fromTail serves the read from recent commits in memory, if it begins in them.
func (r *reading) fromTail() error {
	var few [16]recent
	for n := len(few); n == len(few) && r.wantsMore(); {
		n = r.e.feeds.recent(few[:], r.id, r.result.Next)
		for i := 0; i < n && r.wantsMore(); i++ {
			if err := r.addRecent(&few[i]); err != nil {
				return err
			}
		}
	}
	if len(r.result.Entries) > 0 {
		r.e.rec.Add(metrics.CacheLookups, 1, metrics.Labels{Kind: metrics.Word("tail")})
	}
	return nil
}

// addRecent adds the entries of a commit in memory.
func (r *reading) addRecent(c *recent) error {
	decoder := format.NewDecoder(c.data, c.Range, stream.Committed)
	if c.Start < r.result.Next {
		if r.inTail.commit == c.Range && r.inTail.Offset() <= r.result.Next { // a reverse scan's last read lies above this one
			decoder.Resume(r.inTail.Position)
		}
		r.inTail = tailPosition{c.Range, decoder.SkipTo(r.result.Next)}
	}
	before := len(r.result.Entries)
	err := r.add(&decoder, c.End)
	if len(r.result.Entries) > before {
		r.held += int64(cap(c.data))
	}
	return err
}
