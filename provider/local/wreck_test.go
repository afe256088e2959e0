package local_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/local"
)

// FuzzWreckedLog gives a log any bytes. What is read from it as a committed write is one that was made.
func FuzzWreckedLog(f *testing.F) {
	ctx, dir := f.Context(), f.TempDir()
	p := check.Must(local.Open(ctx, dir, local.Options{}))(f)
	ledger := check.Must(p.Set().Ledgers.Create(ctx, 1, 64<<10))(f)
	written := map[string]string{}
	for i := range 4 {
		kv := provider.KV{Key: fmt.Sprint("key", i), Value: fmt.Append(nil, "value", i)}
		written[kv.Key] = string(kv.Value)
		check.Must(ledger.AppendCommit(ctx, []byte("frame"), []provider.Txn{{Then: []provider.KV{kv}}}))(f)
	}
	log := p.Set().Ledgers.Info().LedgerFile(1)
	check.OK(f, p.Close())
	if !filepath.IsAbs(log) {
		log = filepath.Join(dir, log)
	}
	read := func(t testing.TB, data []byte) (found int) {
		check.OK(t, os.WriteFile(log, data, 0o600))
		wreck := check.Must(local.OpenWreck(wiring.Key{}, dir))(t)
		defer wreck.Close()
		check.Must(wreck.ReadLogs(t.Context(), func(r *wiring.LogRecord) error {
			for _, change := range r.Changes {
				check.Equal(t, string(change.Value), written[change.Key])
				found++
			}
			return nil
		}))(t)
		return found
	}
	sound := check.Must(os.ReadFile(log))(f)
	sound = sound[:min(len(sound), 1024)]
	check.Equal(f, read(f, sound), len(written))
	f.Add(sound)
	f.Fuzz(func(t *testing.T, data []byte) { read(t, data) })
}
