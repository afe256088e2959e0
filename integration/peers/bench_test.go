package peers

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
)

var (
	turn   = flag.Duration("turn", 5*time.Second, "how long each contender is timed for, in each round")
	rounds = flag.Int("rounds", 3, "how many turns each contender gets")
	only   = flag.String("only", "", "a regular expression for the contenders to run")
	chart  = flag.String("chart", "", "a file to draw the results in, as SVG")
)

type workload struct {
	name, about                       string
	writers, streams, records, length int
	// deadlines is the setup's. busy has the host keep every core at work meanwhile.
	deadlines, busy bool
}

var workloads = []workload{
	{name: "W1", about: "one writer", writers: 1, streams: 1, records: 1, length: 1024},
	{name: "W2", about: "64 streams", writers: 64, streams: 64, records: 1, length: 1024},
	{name: "W3", about: "64 writers, one stream", writers: 64, streams: 1, records: 1, length: 1024},
	{name: "W4", about: "bulk", writers: 4, streams: 4, records: 256, length: 1024},
	{name: "W5", about: "small records", writers: 64, streams: 64, records: 100, length: 100},
	{name: "W1d", about: "with a deadline", writers: 1, streams: 1, records: 1, length: 1024, deadlines: true},
	{name: "W2b", about: "on busy cores", writers: 64, streams: 64, records: 1, length: 1024, busy: true},
}

// The read workloads share 512 MiB, appended in batches as in W4.
const readRecords, readLength, readBatch = 512 << 10, 1 << 10, 256

// BenchmarkSideBySide gives the contenders turns at each workload, and prints a table of their rates.
func BenchmarkSideBySide(b *testing.B) {
	running := slices.DeleteFunc(append([]contender{{name: limit, open: openBare}}, contenders...), func(c contender) bool {
		return !regexp.MustCompile(*only).MatchString(c.name)
	})
	var rows []*row
	stolen := watchSteal()
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			r := newRow(w.name + " " + w.about)
			for c := range inTurns(running) {
				stop := w.occupyCores()
				if c.name == limit {
					r.add(c.name, w.bare(b))
				} else {
					rate, tail := w.appendTo(b, c)
					r.add(c.name, rate)
					r.tails[c.name] = append(r.tails[c.name], tail.Seconds())
				}
				stop()
			}
			rows = append(rows, r.report(b))
		})
	}
	b.Run("W6+W7", func(b *testing.B) {
		scans, gets, setups := newRow("W6 catch-up read"), newRow("W7 point reads"), map[string]setup{}
		for _, c := range running {
			setups[c.name] = fill(b, c)
		}
		for c := range inTurns(running) {
			scan, get := readFrom(b, c, setups[c.name])
			scans.add(c.name, scan)
			gets.add(c.name, get)
		}
		rows = append(rows, scans.report(b), gets.report(b))
	})
	fmt.Print(table(running, rows), ratios(rows), tails(running, rows), stolen())
	if *chart != "" {
		check.OK(b, os.WriteFile(*chart, draw(running, rows), 0o600))
	}
}

// inTurns yields each contender once a round. Each round begins with another, and no one inherits a heap.
func inTurns[T any](running []T) func(func(T) bool) {
	return func(yield func(T) bool) {
		for round := range *rounds {
			for i := range running {
				debug.FreeOSMemory()
				if !yield(running[(round+i)%len(running)]) {
					return
				}
			}
		}
	}
}

// occupyCores has a goroutine for each core compute until stop is called, if the workload is for a busy host.
func (w workload) occupyCores() (stop func()) {
	var stopped atomic.Bool
	var wg sync.WaitGroup
	for i := 0; w.busy && i < runtime.GOMAXPROCS(0); i++ {
		wg.Go(func() {
			for !stopped.Load() {
				sha256.Sum256(make([]byte, 1024))
			}
		})
	}
	return func() { stopped.Store(true); wg.Wait() }
}

// appendTo runs the writers in a closed loop on a new log, and returns the records a second, and the p99 of an append.
func (w workload) appendTo(b *testing.B, c contender) (rate float64, tail time.Duration) {
	s := setup{dir: b.TempDir(), streams: w.streams, steady: true, deadlines: w.deadlines}
	l := c.open(b, s)
	defer func() { check.OK(b, l.close()); check.OK(b, os.RemoveAll(s.dir)) }()
	began := time.Now()
	from, until := c.warmup, c.warmup+*turn
	times, last := make([][]time.Duration, w.writers), make([]time.Duration, w.writers)
	stop := w.load(b, l, func(writer int) {
		now := time.Since(began)
		if from <= now && now < until {
			times[writer] = append(times[writer], now-last[writer])
		}
		last[writer] = now
	})
	time.Sleep(until - time.Since(began))
	stop()
	all := slices.Concat(times...)
	if len(all) == 0 {
		return 0, *turn
	}
	return float64(len(all)*w.records) / turn.Seconds(), quantile(all, 0.99)
}

func quantile(times []time.Duration, q float64) time.Duration {
	return slices.Sorted(slices.Values(times))[int(q*float64(len(times)-1))]
}

// load runs the writers until stop is called, and tells of each append.
func (w workload) load(b *testing.B, l log, appended func(writer int)) (stop func()) {
	var stopped atomic.Bool
	var wg sync.WaitGroup
	calls := make([]func() error, w.writers)
	for i := range calls {
		calls[i] = l.appender(i%w.streams, noise(i, w.records, w.length))
	}
	for i, call := range calls {
		wg.Go(func() {
			for ; !stopped.Load(); appended(i) {
				if err := call(); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	return func() { stopped.Store(true); wg.Wait() }
}

func fill(b *testing.B, c contender) setup {
	s := setup{dir: b.TempDir(), streams: 1}
	l := c.open(b, s)
	call := l.appender(0, noise(0, readBatch, readLength))
	for range readRecords / readBatch {
		check.OK(b, call())
	}
	check.OK(b, l.close())
	return s
}

// readFrom reopens a filled log, and returns the records a second of one scan, and then of point reads.
func readFrom(b *testing.B, c contender, s setup) (scan, get float64) {
	s.rewritten = true
	l := c.open(b, s)
	check.OK(b, l.scan(readRecords, func([]byte) {})) // warms the page cache
	check.OK(b, l.close())
	s.rewritten = false
	l = c.open(b, s)
	defer func() { check.OK(b, l.close()) }()
	batch, n := noise(0, readBatch, readLength), 0
	compare := func(i int, record []byte) {
		if len(record) != readLength || !bytes.Equal(record[:8], batch[i%readBatch][:8]) {
			b.Fatalf("%s returned the wrong record %d", c.name, i)
		}
	}
	start := time.Now()
	check.OK(b, l.scan(readRecords, func(record []byte) { compare(n, record); n++ }))
	scan = float64(n) / time.Since(start).Seconds()
	if n != readRecords {
		b.Fatalf("%s returned %d records", c.name, n)
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for start, n = time.Now(), 0; time.Since(start) < *turn; n++ {
		i := rng.IntN(readRecords)
		record, err := l.get(i)
		if err != nil {
			b.Fatal(err)
		}
		compare(i, record)
	}
	return scan, float64(n) / time.Since(start).Seconds()
}
