package backup_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

var mebibytes = flag.Int("mib", 1024, "the size of the store that BenchmarkBackup copies")

// BenchmarkBackup times a first backup and its restore beside cp and sync, which makes a copy as durable.
func BenchmarkBackup(b *testing.B) {
	if _, err := exec.LookPath("cp"); err != nil {
		b.Skip(err)
	}
	for _, profile := range []stream.Profile{stream.LedgerAsyncObject, stream.LedgerOnly} {
		b.Run(profile.String(), func(b *testing.B) {
			ctx, dir := b.Context(), b.TempDir()
			at := func(name string) string { return filepath.Join(dir, name) }
			n := storetest.OpenDir(b, at("store"))
			s, batch := n.Stream("s", stream.Config{Profile: profile}), storetest.Kibibytes(1, 64)
			for i := range *mebibytes * 16 {
				s.MustAppend(batch...)
				if i%1024 == 1023 {
					n.Retire()
					n.MustCollect()
				}
			}
			n.MustClose()
			var copying, flushing, taking, restoring time.Duration
			var peak uint64
			heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
			sample := func(backup.Report) {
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
				n := storetest.OpenDir(b, at("store"))
				place := backup.Directory(at("backups"))
				timed(&taking, func() error { return check.ErrOf(n.BackupTo(ctx, place, backup.Options{OnProgress: sample})) })
				n.MustClose()
				timed(&restoring, func() error {
					return check.ErrOf(backup.RestoreDir(ctx, place, at("copy"), backup.RestoreOptions{OnProgress: sample}))
				})
				check.OK(b, os.RemoveAll(at("copy")))
				check.OK(b, os.RemoveAll(at("backups")))
			}
			for unit, took := range map[string]time.Duration{"cp": copying, "cp+sync": copying + flushing, "backup": taking, "restore": restoring} {
				b.ReportMetric(float64(*mebibytes*b.N)/took.Seconds(), unit+"-MiB/s")
			}
			b.ReportMetric(float64(peak)/(1<<20), "live-heap-MiB")
		})
	}
}
