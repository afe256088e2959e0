package peers

import (
	"encoding/binary"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

var shrink = flag.Int("shrink", 1, "divide the keys of the keyed benchmarks by this, to try them out")

// The benchmarks of gets have short values, so that 10 million keys are quick to write.
const keyedWriters, shortLength = 64, 64

func shrunk(keys int) int { return max(keys / *shrink, keyedWriters) }

func chosenEventContenders() []eventContender {
	return slices.DeleteFunc(slices.Clone(eventContenders), func(c eventContender) bool { return !regexp.MustCompile(*only).MatchString(c.name) })
}

// warmRate calls do in a closed loop for each worker, and returns the calls a second after a warm-up of a third as long.
func warmRate(b *testing.B, workers int, d time.Duration, do func(worker int) error) float64 {
	syscall.Sync() // or the set-up's writes would be flushed in this turn
	var calls atomic.Int64
	var stopped atomic.Bool
	var wg sync.WaitGroup
	for worker := range workers {
		wg.Go(func() {
			for ; !stopped.Load(); calls.Add(1) {
				if err := do(worker); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	defer wg.Wait()
	defer stopped.Store(true)
	time.Sleep(d / 3)
	before, start := calls.Load(), time.Now()
	time.Sleep(d)
	return float64(calls.Load()-before) / time.Since(start).Seconds()
}

// printKeyed prints a row's rates, and the ratios of some contenders to one other.
func printKeyed(b *testing.B, r *row, base string, own ...string) {
	names := slices.Sorted(maps.Keys(r.rates))
	var cells []string
	for _, name := range names {
		cells = append(cells, thousands(median(r.rates[name])))
	}
	for _, name := range own {
		names, cells = append(names, name+" ÷ "+base), append(cells, r.against(name, base))
	}
	fmt.Print("\nThousands a second:\n", markdown(names, []*row{r.report(b)}, func(*row) []string { return cells }))
}

// BenchmarkKeyedAppend has 64 writers append on conditions, over 20,000 keys that begin with an event each.
// Each writer picks at random among keys of its own, whose versions it remembers, so every condition holds.
func BenchmarkKeyedAppend(b *testing.B) {
	h := history{keys: shrunk(20_000), rounds: 1, length: eventLength}
	r, stolen := newRow("conditional appends"), watchSteal()
	names := keyNames(h.keys)
	for c := range inTurns(chosenEventContenders()) {
		dir := b.TempDir()
		versions := c.fill(b, dir, h)
		s, next := c.open(b, dir), eventsOfWriters(eventLength)
		r.add(c.name, warmRate(b, keyedWriters, *turn, func(writer int) (err error) {
			key := writer + keyedWriters*rand.IntN((h.keys-writer+keyedWriters-1)/keyedWriters)
			versions[key], err = s.append(names[key], versions[key], next(writer, key))
			return err
		}))
		check.OK(b, s.close())
		check.OK(b, os.RemoveAll(dir))
	}
	printKeyed(b, r, r.bestPeer(), plain)
	fmt.Print(stolen())
}

func keyNames(keys int) (names []string) {
	for key := range keys {
		names = append(names, keyName(key))
	}
	return names
}

// eventsOfWriters returns a call that makes a writer's next event, in the memory of its last.
func eventsOfWriters(length int) func(writer, key int) []byte {
	var sources []eventSource
	for writer := range keyedWriters {
		sources = append(sources, newEventSource(writer))
	}
	events := noise(0, keyedWriters, length)
	return func(writer, key int) []byte { return sources[writer].write(events[writer], key, 0) }
}

// BenchmarkKeyedLoad has one reader load a random key's 100 events, among those of 10,000 keys. The store is reopened, and the page cache is warm.
func BenchmarkKeyedLoad(b *testing.B) {
	h := history{keys: shrunk(10_000), rounds: 100, length: eventLength}
	running := slices.DeleteFunc(chosenEventContenders(), func(c eventContender) bool { return c.name == sqliteGrouped }) // it reads as the other does
	dirs := map[string]string{}
	for _, c := range running {
		dirs[c.name] = b.TempDir()
		c.fill(b, dirs[c.name], h)
	}
	r, stolen := newRow("loads of 100 events"), watchSteal()
	for c := range inTurns(running) {
		s := c.open(b, dirs[c.name])
		r.add(c.name, warmRate(b, 1, *turn, func(int) error { return check.ErrOf(loadExactly(s, rand.IntN(h.keys), h.rounds)) }))
		check.OK(b, s.close())
	}
	printKeyed(b, r, r.bestPeer(), plain)
	fmt.Print(stolen())
}

// get fails unless it finds the key's event.
func (s *headwaterEvents) get(key int) error {
	entry, found, err := s.stream.Get(s.ctx, []byte(keyName(key)))
	if err == nil && (!found || binary.BigEndian.Uint64(entry.Value) != stamp(key, 0)) {
		err = fmt.Errorf("key %d has the wrong event, or none", key)
	}
	return err
}

// BenchmarkKeyedGet has one reader get random keys, of 1 million and of 10 million. It also reports the open store's live heap after the gets.
func BenchmarkKeyedGet(b *testing.B) {
	sizes, dirs := []int{shrunk(1_000_000), shrunk(10_000_000)}, map[int]string{}
	for _, keys := range sizes {
		dirs[keys] = b.TempDir()
		fillHeadwaterEvents(b, dirs[keys], history{keys: keys, rounds: 1, length: shortLength})
	}
	name := func(keys int) string { return fmt.Sprint(keys, " keys") }
	r, stolen, heaps := newRow("gets"), watchSteal(), map[int]float64{}
	for keys := range inTurns(sizes) {
		before := liveHeap()
		s := openDirEvents(b, dirs[keys], true)
		r.add(name(keys), warmRate(b, 1, *turn, func(int) error { return s.get(rand.IntN(keys)) }))
		heaps[keys] = max(heaps[keys], liveHeap()-before)
		check.OK(b, s.close())
	}
	printKeyed(b, r, name(sizes[1]), name(sizes[0]))
	for _, keys := range sizes {
		fmt.Printf("\nWith %s, the live heap was at most %.1f MiB.", name(keys), heaps[keys]/(1<<20))
	}
	fmt.Print("\n", stolen())
}

// BenchmarkKeyedColdGet counts the requests of a new process's first get, among 500,000 keys in a store that has no ledgers.
// The writer ends with 20 small appends, as a live one would.
func BenchmarkKeyedColdGet(b *testing.B) {
	h := history{keys: shrunk(500_000), rounds: 1, length: shortLength}
	set := memory.New()
	set.Ledgers = nil
	open := func(set provider.Set, opts headwater.Options) *headwaterEvents {
		return eventsIn(b, check.Must(headwater.New(b.Context(), set, opts))(b), true)
	}
	measure := func(when string) {
		var objects, bytes, records []float64
		var status stream.Status
		for range 41 {
			counted := faults.Wrap(set)
			s := open(counted.Set, headwater.Options{Roles: headwater.RoleReader})
			before := requestsOf(counted)
			check.OK(b, s.get(rand.IntN(h.keys)))
			after := requestsOf(counted)
			objects, bytes, records = append(objects, after.objects-before.objects), append(bytes, after.bytes-before.bytes), append(records, after.records-before.records)
			status = check.Must(s.stream.Status(s.ctx))(b)
			check.OK(b, s.close())
		}
		fmt.Printf("| %s | %.0f (%.0f–%.0f) | %.0f | %.0f | %d |\n",
			when, median(objects), slices.Min(objects), slices.Max(objects), median(bytes)/1024, median(records), status.End-status.Indexed)
	}
	s := open(set, headwater.Options{})
	s.fill(b, h)
	for i := range 20 {
		check.OK(b, check.ErrOf(s.append(keyName(h.keys+i), 0, make([]byte, shortLength))))
	}
	check.OK(b, s.close())
	fmt.Print("\n| | object requests | KiB | metadata requests | entries in no run |\n|---|--:|--:|--:|--:|\n")
	measure("after the writer closed")
	s = open(set, headwater.Options{})
	s.rest(b)
	check.OK(b, s.close())
	measure("at rest")
	b.ReportMetric(0, "ns/op")
}

type requests struct{ objects, bytes, records float64 }

func requestsOf(counted *faults.Faulty) (r requests) {
	for _, op := range []provider.Op{provider.ObjectRead, provider.ObjectStat, provider.ObjectList, provider.ObjectPut} {
		calls, bytes := counted.Count(op)
		r.objects += float64(calls)
		r.bytes += float64(bytes)
	}
	for _, op := range []provider.Op{provider.MetaGet, provider.MetaScan, provider.MetaCommit} {
		calls, _ := counted.Count(op)
		r.records += float64(calls)
	}
	return r
}

// BenchmarkKeyedW3 is W3 with 20,000 keys, for two turns on end, without and with an index. A stream that has been
// searched also keeps its newest keys in memory. The index's lag shows whether its work fell within the run.
func BenchmarkKeyedW3(b *testing.B) {
	const unindexed, indexed, searched = "unindexed", "indexed", "searched"
	var keys [][]byte
	for _, name := range keyNames(shrunk(20_000)) {
		keys = append(keys, []byte(name))
	}
	r, stolen := newRow("W3 with keys"), watchSteal()
	for name := range inTurns([]string{unindexed, indexed, searched}) {
		dir := b.TempDir()
		s, next := openDirEvents(b, dir, name != unindexed), eventsOfWriters(1024)
		if name == searched {
			_, _, err := s.stream.Get(s.ctx, keys[0])
			check.OK(b, err)
		}
		r.add(name, warmRate(b, keyedWriters, 2**turn, func(writer int) error {
			key := rand.IntN(len(keys))
			return check.ErrOf(s.stream.Append(s.ctx, stream.Entry{Key: keys[key], Value: next(writer, key)}))
		}))
		if name != unindexed {
			status := check.Must(s.stream.Status(s.ctx))(b)
			fmt.Printf("%s: the index had reached %d of %d entries\n", name, status.Indexed, status.End)
		}
		check.OK(b, s.close())
		check.OK(b, os.RemoveAll(dir))
	}
	printKeyed(b, r, unindexed, indexed, searched)
	fmt.Print(stolen())
}
