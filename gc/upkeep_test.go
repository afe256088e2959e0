package gc_test

import (
	"flag"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

type sharedObjects struct{ provider.Objects }

func (o sharedObjects) Info() provider.Info { return provider.Info{Name: "memory", Shared: true} }

// share declares the world's metadata and objects to be reachable from other machines, and takes its ledgers away.
func share(w *storetest.World) {
	info := w.Set.Meta.Info()
	info.Shared = true
	w.Set = provider.Set{Meta: storetest.WithInfo(w.Set.Meta, info), Objects: sharedObjects{w.Set.Objects}}
}

// countCalls returns the provider calls that a store makes while do runs. It names each by its
// operation and, for the metadata, by the kind of the first record that it touches.
func countCalls(n *storetest.Node, do func()) map[string]int {
	var mu sync.Mutex
	calls := map[string]int{}
	n.Inject(func(c faults.Call) faults.Fault {
		name := c.Op.String()
		switch {
		case len(c.Txns) > 0:
			name += " " + c.Txns[0].Then[0].Key[:1]
		case strings.HasPrefix(name, "meta."):
			name += " " + c.Key[:1]
		}
		mu.Lock()
		defer mu.Unlock()
		calls[name]++
		return faults.Fault{}
	})
	do()
	n.Inject(nil)
	mu.Lock()
	defer mu.Unlock()
	return maps.Clone(calls)
}

func sumOf(calls map[string]int, prefix string) (sum int) {
	for name, count := range calls {
		if strings.HasPrefix(name, prefix) {
			sum += count
		}
	}
	return sum
}

var upkeepLoads = flag.String("upkeep", "", "measure these loads too, as streams/streams in each object: 50/50,500/5")

// load is 20 WAL objects a second. Each has one commit of perObject streams, which take turns.
type load struct{ streams, perObject int }

func TestTheUpkeepOfAWALObject(t *testing.T) {
	loads := []load{{4, 4}}
	for text := range strings.FieldsFuncSeq(*upkeepLoads, func(r rune) bool { return r == ',' }) {
		var l load
		check.OK(t, check.ErrOf(fmt.Sscanf(text, "%d/%d", &l.streams, &l.perObject)))
		loads = append(loads, l)
	}
	for _, l := range loads {
		for _, shared := range []bool{false, true} {
			t.Run(fmt.Sprintf("%d of %d streams, shared %t", l.perObject, l.streams, shared), func(t *testing.T) {
				storetest.Run(t, func(w *storetest.World) {
					w.Set.Ledgers = nil
					if shared {
						share(w)
					}
					checkUpkeep(w, l)
				})
			})
		}
	}
}

func checkUpkeep(w *storetest.World, l load) {
	const linger = 50 * time.Millisecond
	n := w.Open(storetest.Background)
	var writers []*wal.Writer
	for i := range l.streams {
		writers = append(writers, n.Stream(fmt.Sprint(i), stream.Config{}).Writer(0))
	}
	turn := 0
	appendFor := func(d time.Duration) {
		for range d / linger {
			for range l.perObject {
				w.Submit(writers[turn%l.streams], storetest.BatchOf("a"))
				turn++
			}
			time.Sleep(linger)
		}
	}
	appendFor(4 * time.Minute) // by then, records go as fast as they come
	records := len(w.Records(storetest.RootKeys))
	calls := countCalls(n, func() { appendFor(time.Minute) })

	const objects = int(time.Minute / linger)
	appends := calls["meta.commit h"]
	check.True(w, appends >= objects-1 && appends <= objects+1, fmt.Sprint("20 objects a second: ", calls))
	// Only those of its PUT, read and DELETE that were made are taken off.
	own := objects + min(calls["object.read"], objects) + min(calls["object.delete"], objects)
	requests := float64(sumOf(calls, "object.")-own) / float64(objects)
	metadata := float64(sumOf(calls, "meta.")-appends) / float64(objects)
	w.Logf("for each object, %.2f more object requests and %.2f more metadata calls: %v", requests, metadata, calls)
	check.True(w, len(w.Records(storetest.RootKeys)) < records+objects/4, "the state is steady")
	check.True(w, requests <= 2, "at most 2 more object requests")
	check.True(w, metadata <= 1, "at most 1 more metadata call")
}

func TestStreamsShareTheCallsThatPublishAndRetire(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		var streams []*storetest.Handle
		for i := range 100 {
			streams = append(streams, n.Stream(fmt.Sprint(i), stream.Config{}))
			streams[i].Add("a")
		}
		calls := countCalls(n, func() { check.Must(n.Materialize(w.Context(), materialize.PassOptions{NoGrace: true}))(w) })
		check.Equal(w, calls["meta.commit g"], 2, "commits that publish, 64 streams to each")
		check.Equal(w, calls["meta.commit l"], 4, "commits that move checkpoints, and that record sweeps")
		check.True(w, calls["meta.get h"] < 20, fmt.Sprint("snapshots are read together: ", calls))
		for _, s := range streams {
			check.Equal(w, check.Must(s.Status(w.Context()))(w).Checkpoint, 1)
			s.CheckValues("a")
		}
	})
}

func TestWhatAnIdleStoreCommits(t *testing.T) {
	for shared, renewals := range map[bool]int{false: 0, true: 60} {
		t.Run(fmt.Sprint("shared ", shared), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				if shared {
					share(w)
				}
				n := w.Open(storetest.Background)
				streams := []*storetest.Handle{n.Stream("default", stream.Config{}), n.Stream("objects", storetest.ObjectWAL)}
				for _, s := range streams {
					s.Add("a")
				}
				time.Sleep(time.Hour + 5*time.Second)
				calls := countCalls(n, func() { time.Sleep(10 * time.Minute) })
				// Storage that lies apart from the metadata has its claim renewed. A directory has no claim.
				delete(calls, "meta.commit B")
				check.Equal(w, calls["meta.commit p"], renewals, "renewals of leases in ten minutes")
				check.Equal(w, sumOf(calls, "meta.commit")+sumOf(calls, "meta.sweep"), renewals, "all writes")
				check.Equal(w, len(w.Records(storetest.RootKeys)), len(w.Objects()), "root records")
				for _, s := range streams {
					s.Add("b")
					s.CheckValues("a", "b")
				}
			})
		})
	}
}
