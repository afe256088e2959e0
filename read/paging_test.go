package read_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

const pageCommits = 64

// withUnpaged runs a test with streams of n one-entry commits and no pages, and an engine that has had no hint of them.
func withUnpaged(t *testing.T, streams, n int, test func(w *streamWorld, r reader, handles []*storetest.Handle)) {
	storetest.Run(t, func(world *storetest.World) {
		w := &streamWorld{World: world, store: world.Open(func(o *headwater.Options) { o.Append.Linger = time.Microsecond })}
		var handles []*storetest.Handle
		for i := range streams {
			handles = append(handles, w.store.Stream(fmt.Sprint(i), storetest.ObjectWAL))
			for range n {
				handles[i].Add("a")
			}
		}
		time.Sleep(time.Minute)
		w.Wipe(storetest.PageKeys)
		test(w, w.reader(read.Options{}), handles)
	})
}

// hintCommits tells an engine of a commit at each of the offsets from start up to end.
func hintCommits(r reader, s *storetest.Handle, start, end stream.Offset) {
	for at := start; at < end; at++ {
		r.Committed(stream.Commit{Stream: s.ID(), Profile: stream.ObjectAsync, Range: storetest.Span(at, at+1)})
	}
}

func TestThePagesOfManyStreamsShareThreeCalls(t *testing.T) {
	const streams = 12
	withUnpaged(t, streams, pageCommits, func(w *streamWorld, r reader, handles []*storetest.Handle) {
		calls := func() int64 {
			return r.calls(provider.MetaGet) + r.calls(provider.MetaScan) + r.calls(provider.MetaCommit)
		}
		before := calls()
		for _, s := range handles {
			hintCommits(r, s, 0, pageCommits)
			time.Sleep(50 * time.Millisecond) // so each page falls due with another WAL object
		}
		time.Sleep(time.Minute)
		check.Equal(w, calls()-before, 3)
		check.Equal(w, len(w.Records(storetest.PageKeys)), streams)
		w.store.MustVerify()
	})
}

func TestAPageIsRightWhateverItsHintsSay(t *testing.T) {
	const commits = pageCommits + 1
	for name, c := range map[string]struct {
		hinted []stream.Range
		pages  int
	}{
		"one is missed":        {[]stream.Range{{End: 10}, {Start: 11, End: commits}}, 2},
		"one names no commit":  {[]stream.Range{{End: pageCommits - 1}, {Start: 100, End: 101}}, 2},
		"they all come twice":  {[]stream.Range{{End: pageCommits}, {End: pageCommits}}, 1},
		"they begin once more": {[]stream.Range{{End: 10}, {End: pageCommits}}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			withUnpaged(t, 1, commits, func(w *streamWorld, r reader, handles []*storetest.Handle) {
				s := handles[0]
				for _, hinted := range c.hinted {
					hintCommits(r, s, hinted.Start, hinted.End)
				}
				time.Sleep(time.Minute)
				check.Equal(w, len(w.Records(storetest.PageKeys)), c.pages)
				w.store.MustVerify()

				w.Wipe(storetest.CommitKeys) // so only the pages can serve the read
				res, err := r.Read(w.Context(), s.ID(), stream.ReadRequest{Until: pageCommits})
				check.OK(w, err)
				check.Equal(w, len(res.Entries), pageCommits)
			})
		})
	}
}

func TestAPageIsWrittenOnlyIfItsStreamStillNeedsIt(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*storetest.Node)
		pages     int
	}{
		"deleted":      {(*storetest.Node).DeleteStreams, 0},
		"materialized": {func(n *storetest.Node) { n.MustMaterialize() }, 0},
		"trimmed":      {func(n *storetest.Node) { n.Stream("0", storetest.ObjectWAL).MustTrim(1) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			withUnpaged(t, 1, pageCommits, func(w *streamWorld, r reader, handles []*storetest.Handle) {
				var raced atomic.Bool
				r.Inject(func(call faults.Call) faults.Fault {
					if call.Op == provider.MetaCommit && !raced.Swap(true) {
						c.meanwhile(w.store)
					}
					return faults.Fault{}
				})
				hintCommits(r, handles[0], 0, pageCommits)
				time.Sleep(time.Minute)
				check.True(w, raced.Load())
				check.Equal(w, len(w.Records(storetest.PageKeys)), c.pages)
			})
		})
	}
}

func TestAReadLeavesAPageThatIsDueToItsWriter(t *testing.T) {
	withStream(t, func(w *streamWorld) {
		w.s = w.store.Stream("objects", storetest.ObjectWAL)
		for range pageCommits {
			w.commit(w.values(1, 10))
		}
		check.Equal(w, len(w.Records(storetest.PageKeys)), 0)
		r := w.reader(read.Options{})
		w.scanAll(r, false)
		time.Sleep(time.Minute)
		check.Equal(w, r.calls(provider.MetaCommit), 0)
		check.Equal(w, len(w.Records(storetest.PageKeys)), 1)
	})
}
