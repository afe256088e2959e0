package salvage_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
)

var (
	mebibytes  = flag.Int("mib", 1024, "the size of the store that BenchmarkSalvage copies")
	appendSize = flag.Int("append-kib", 64, "the size of each of its appends")
)

// BenchmarkSalvage times the salvage of a store that has lost its metadata, beside cp and sync, which makes a copy as durable.
func BenchmarkSalvage(b *testing.B) {
	if _, err := exec.LookPath("cp"); err != nil {
		b.Skip(err)
	}
	for _, profile := range []stream.Profile{stream.LedgerAsyncObject, stream.LedgerOnly} {
		b.Run(profile.String(), func(b *testing.B) {
			ctx, dir := b.Context(), b.TempDir()
			at := func(name string) string { return filepath.Join(dir, name) }
			n := storetest.OpenDir(b, at("store"))
			s, batch := n.Stream("s", stream.Config{Profile: profile}), storetest.Kibibytes(1, *appendSize)
			for kib := *appendSize; kib <= *mebibytes<<10; kib += *appendSize {
				s.MustAppend(batch...)
				if kib%(64<<10) == 0 && profile != stream.LedgerOnly {
					n.Retire()
					n.MustCollect()
				}
			}
			n.MustClose()
			remove(b, at("store"), "meta")
			var copying, flushing, salvaging time.Duration
			var peak uint64
			heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
			sample := func(salvage.Progress) {
				metrics.Read(heap)
				peak = max(peak, heap[0].Value.Uint64())
			}
			timed := func(total *time.Duration, do func() error) {
				runtime.GC()
				start := time.Now()
				check.OK(b, do())
				*total += time.Since(start)
			}
			for b.Loop() {
				timed(&copying, exec.CommandContext(ctx, "cp", "-R", at("store"), at("copy")).Run)
				timed(&flushing, exec.CommandContext(ctx, "sync", "-f", at("copy")).Run)
				check.OK(b, os.RemoveAll(at("copy")))
				timed(&salvaging, func() error {
					report, err := salvage.IntoDir(ctx, salvage.Source{Dir: at("store")}, at("copy"), salvage.Options{OnProgress: sample})
					check.True(b, report.Whole())
					return err
				})
				check.OK(b, os.RemoveAll(at("copy")))
			}
			for unit, took := range map[string]time.Duration{"cp": copying, "cp+sync": copying + flushing, "salvage": salvaging} {
				b.ReportMetric(float64(*mebibytes*b.N)/took.Seconds(), unit+"-MiB/s")
			}
			b.ReportMetric(float64(peak)/(1<<20), "live-heap-MiB")
		})
	}
}
