package peers

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
)

// BenchmarkDefaultProfile runs W2 and W4 for twelve turns on end, without and with materialization.
func BenchmarkDefaultProfile(b *testing.B) {
	for _, w := range []workload{workloads[1], workloads[3]} {
		b.Run(w.name, w.sustain)
	}
}

func (w workload) sustain(b *testing.B) {
	var rates, tails [2]float64
	for i, profile := range []stream.Profile{stream.LedgerOnly, stream.LedgerAsyncObject} {
		l := openProfile(b, setup{dir: b.TempDir(), streams: w.streams, steady: true}, profile)
		// Retention by size would trim entries before they were materialized, and spare it the work.
		for _, s := range l.streams {
			check.OK(b, s.Reconfigure(l.ctx, stream.Config{Retention: stream.Retention{Age: 20 * time.Second}}))
		}
		times, last := make([][]time.Duration, w.writers), slices.Repeat([]time.Time{time.Now()}, w.writers)
		stop := w.load(b, l, func(writer int) {
			now := time.Now()
			times[writer], last[writer] = append(times[writer], now.Sub(last[writer])), now
		})
		time.Sleep(12 * *turn)
		stop()
		var behind stream.Offset
		for _, s := range l.streams {
			status, err := s.Status(l.ctx)
			check.OK(b, err)
			behind += status.End - status.Materialized
		}
		check.OK(b, l.close())
		all := slices.Concat(times...)
		rates[i], tails[i] = float64(len(all)*w.records)/(12**turn).Seconds(), quantile(all, 0.99).Seconds()
		if i == 1 {
			b.ReportMetric(float64(behind)/rates[i], "s-behind")
		}
	}
	b.ReportMetric(rates[1], "rec/s")
	b.ReportMetric(rates[1]/rates[0], "rate-ratio")
	b.ReportMetric(1000*tails[1], "p99-ms")
	b.ReportMetric(tails[1]/tails[0], "p99-ratio")
}

// rate calls do from some goroutines for a while, and returns the calls a second.
func rate(b *testing.B, workers int, d time.Duration, do func() error) float64 {
	var calls atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for range workers {
		wg.Go(func() {
			for ; time.Since(start) < d; calls.Add(1) {
				if err := do(); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	return float64(calls.Load()) / time.Since(start).Seconds()
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func usage(b *testing.B) (u syscall.Rusage) {
	check.OK(b, syscall.Getrusage(syscall.RUSAGE_SELF, &u))
	return u
}

func cpuTime(b *testing.B) time.Duration {
	u := usage(b)
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

// create makes n streams with an entry each.
func (l *headwaterLog) create(b *testing.B, n int, entry stream.Entry) {
	const workers = 64
	l.streams = make([]*headwater.Stream, n)
	var wg sync.WaitGroup
	for first := range workers {
		wg.Go(func() {
			for i := first; i < n; i += workers {
				s, err := l.store.Create(l.ctx, fmt.Sprint("s", i), stream.Config{Profile: stream.LedgerOnly})
				l.streams[i] = s
				if err == nil {
					_, err = s.Append(l.ctx, entry)
				}
				if err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	if b.Failed() {
		b.FailNow()
	}
}

// BenchmarkManyStreams compares 100,000 open streams with 10,000. Each call goes to one picked at random.
func BenchmarkManyStreams(b *testing.B) {
	entry := stream.Entry{Value: noise(0, 1, 1024)[0]}
	var stores [2]*headwaterLog
	for i, n := range []int{10_000, 100_000} {
		before := liveHeap()
		l := openProfile(b, setup{dir: b.TempDir()}, stream.LedgerOnly)
		defer func() { check.OK(b, l.close()) }()
		stores[i] = l
		l.create(b, n, entry)
		b.ReportMetric((liveHeap()-before)/float64(n), fmt.Sprint("heap-B/stream@", n))
	}
	time.Sleep(*turn)
	start, used := time.Now(), cpuTime(b)
	time.Sleep(2 * *turn)
	b.ReportMetric(100*float64(cpuTime(b)-used)/float64(time.Since(start)), "idle-%core")

	var appends, reads []float64
	for range *rounds {
		var a, r [2]float64
		for i, l := range stores {
			a[i] = rate(b, 64, *turn/2, func() error {
				_, err := l.streams[rand.IntN(len(l.streams))].Append(context.Background(), entry)
				return err
			})
			r[i] = rate(b, 1, *turn/2, func() error {
				_, err := l.streams[rand.IntN(len(l.streams))].Read(l.ctx, stream.ReadRequest{MaxEntries: 1})
				return err
			})
		}
		b.Logf("appends %.0f, reads %.0f", a, r)
		appends, reads = append(appends, a[1]/a[0]), append(reads, r[1]/r[0])
	}
	b.Logf("appends %.2f, reads %.2f", appends, reads)
	b.ReportMetric(median(appends), "append-ratio")
	b.ReportMetric(median(reads), "read-ratio")
}

const victimDir, victimGiB = "HEADWATER_VICTIM_DIR", "HEADWATER_VICTIM_GIB"

// TestMain lets the test binary be the process that BenchmarkManyBytes kills.
func TestMain(m *testing.M) {
	if dir := os.Getenv(victimDir); dir != "" {
		testing.Init()
		testing.Benchmark(func(b *testing.B) { victim(b, dir) })
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// victim fills stream 0, says so, and then runs W2 for a minute at most.
func victim(b *testing.B, dir string) {
	gib, err := strconv.Atoi(os.Getenv(victimGiB))
	check.OK(b, err)
	l := openHeadwater(b, setup{dir: dir, streams: 64})
	call := l.appender(0, noise(0, readBatch, readLength))
	for range gib << 30 / (readBatch * readLength) {
		check.OK(b, call())
	}
	defer workloads[1].load(b, l, func(int) {})()
	fmt.Println("filled")
	time.Sleep(time.Minute)
	b.FailNow()
}

// BenchmarkManyBytes compares a store of 16 GiB with one of 1 GiB. Each is opened after a kill -9 under load.
func BenchmarkManyBytes(b *testing.B) {
	sizes := []int{1, 16}
	var stores [2]log
	for i, gib := range sizes {
		s := setup{dir: b.TempDir(), streams: 64}
		cmd := exec.CommandContext(b.Context(), os.Args[0])
		cmd.Env = append(os.Environ(), victimDir+"="+s.dir, fmt.Sprint(victimGiB, "=", gib))
		out, err := cmd.StdoutPipe()
		check.OK(b, err)
		check.OK(b, cmd.Start())
		_, err = bufio.NewReader(out).ReadString('\n')
		check.OK(b, err)
		time.Sleep(2 * time.Second)
		check.OK(b, cmd.Process.Kill())
		_ = cmd.Wait()
		start := time.Now()
		stores[i] = openHeadwater(b, s)
		b.ReportMetric(time.Since(start).Seconds(), fmt.Sprint("open-s@", gib, "GiB"))
		defer func() { check.OK(b, stores[i].close()) }()
	}
	var appends, scans, gets []float64
	for range *rounds {
		var a, s, g [2]float64
		var cold [2]int64
		for i, l := range stores {
			records := sizes[i] << 30 / readLength
			a[i] = rate(b, 1, *turn/2, l.appender(1, noise(0, 1, 1024)))
			for range 2 { // a virtual machine may soon page out what is not being read
				check.OK(b, l.scan(records, func([]byte) {}))
			}
			start, sectors := time.Now(), usage(b).Inblock
			check.OK(b, l.scan(records, func([]byte) {}))
			s[i] = float64(records) / time.Since(start).Seconds()
			g[i] = rate(b, 1, *turn/2, func() error {
				_, err := l.get(rand.IntN(records))
				return err
			})
			cold[i] = (usage(b).Inblock - sectors) >> 11
		}
		b.Logf("appends %.0f, scans %.0f, point reads %.0f, with %d MiB read from the disk", a, s, g, cold)
		appends, scans, gets = append(appends, a[1]/a[0]), append(scans, s[1]/s[0]), append(gets, g[1]/g[0])
	}
	b.Logf("appends %.2f, scans %.2f, point reads %.2f", appends, scans, gets)
	b.ReportMetric(median(appends), "append-ratio")
	b.ReportMetric(median(scans), "scan-ratio")
	b.ReportMetric(median(gets), "point-ratio")
}

// BenchmarkFollower measures from an append's return to its entry's arrival at a follower in the same process.
func BenchmarkFollower(b *testing.B) {
	const entries = 10_000
	l := openProfile(b, setup{dir: b.TempDir(), streams: 1}, stream.LedgerOnly)
	defer func() { check.OK(b, l.close()) }()
	seen := make(chan time.Time, 1)
	go func() {
		defer close(seen)
		for _, err := range l.streams[0].Scan(l.ctx, stream.ScanRequest{Until: entries, Follow: true}) {
			if err != nil {
				return
			}
			seen <- time.Now()
		}
	}()
	call, delays := l.appender(0, noise(0, 1, 1024)), make([]time.Duration, entries)
	for i := range delays {
		check.OK(b, call())
		acknowledged := time.Now()
		at, following := <-seen
		delays[i] = at.Sub(acknowledged)
		if !following {
			b.Fatal("the follower failed")
		}
	}
	b.ReportMetric(quantile(delays, 0.5).Seconds()*1e6, "p50-µs")
	b.ReportMetric(quantile(delays, 0.99).Seconds()*1e6, "p99-µs")
}

// BenchmarkAllocations counts those of the whole process for each append, background work included.
func BenchmarkAllocations(b *testing.B) {
	for _, w := range workloads[:5] {
		l := openProfile(b, setup{dir: b.TempDir(), streams: w.streams}, stream.LedgerOnly)
		var appends atomic.Int64
		stop := w.load(b, l, func(int) { appends.Add(1) })
		var stats [2]runtime.MemStats
		var counts [2]int64
		for i := range stats {
			time.Sleep(time.Second)
			runtime.ReadMemStats(&stats[i])
			counts[i] = appends.Load()
		}
		stop()
		check.OK(b, l.close())
		b.ReportMetric(float64(stats[1].Mallocs-stats[0].Mallocs)/float64(counts[1]-counts[0]), "allocs/"+w.name)
	}
}
