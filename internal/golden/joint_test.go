package golden

import (
	"archive/zip"
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// withJoint is a store with one joint commit, to the streams "a" and "b". Its attempt is in the file "attempt".
// The cursor "c" of "a" has a note that the entry has failed once, and is due in an hour.
const withJoint = "testdata/format-1-joint.zip"

func (h *host) consumeA(handler consume.Handler) *consume.Consumer {
	return check.Must(consume.Start(h.ctx, "c", []*headwater.Stream{h.stream("a")}, handler, consume.Options{}))(h)
}

func TestWriteAJointCommit(t *testing.T) {
	if *target == "" {
		t.Skip("it needs -write")
	}
	dir := t.TempDir()
	at(t, written, func(t *testing.T) {
		w := &writer{host: &host{T: t, ctx: t.Context()}, dir: dir}
		w.session(func() {
			var txn headwater.Txn
			for _, name := range []string{"a", "b"} {
				batch := stream.Batch{Entries: []stream.Entry{{Value: []byte(name)}}}
				txn.Appends = append(txn.Appends, headwater.Append{Stream: w.create(name, stream.Config{Profile: stream.ObjectAsync}), Batch: batch})
			}
			result := check.Must(w.store.Commit(w.ctx, txn))(t)
			check.OK(t, os.WriteFile(filepath.Join(dir, "attempt"), []byte(result.Attempt.String()), 0o600))
			c := w.consumeA(func(context.Context, consume.Delivery) error { return consume.RetryAfter(time.Hour, nil) })
			time.Sleep(time.Second)
			check.OK(t, c.Close(w.ctx))
		})
	})
	var archive bytes.Buffer
	z := zip.NewWriter(&archive)
	check.OK(t, z.AddFS(os.DirFS(dir)))
	check.OK(t, z.Close())
	saveArchive(t, &archive)
}

func TestAJointCommitAndACursorsNotesAreRead(t *testing.T) {
	dir := unpack(t, withJoint)
	at(t, written, func(t *testing.T) {
		h := open(t, filepath.Join(dir, "store"))
		var attempt stream.Attempt
		check.OK(t, attempt.UnmarshalText(check.Must(os.ReadFile(filepath.Join(dir, "attempt")))(t)))
		check.Must(h.store.Settle(h.ctx, attempt))(t)
		attempt.Range = stream.Range{Start: 1, End: 2}
		check.Refused(t, check.ErrOf(h.store.Settle(h.ctx, attempt)), outcome.Aborted)
		check.Equal(t, h.status("b").End, 1)

		attempts := make(chan int, 1)
		c := h.consumeA(func(_ context.Context, d consume.Delivery) error {
			attempts <- d.Attempt
			return nil
		})
		check.Equal(t, <-attempts, 2)
		check.Equal(t, time.Since(written).Round(time.Minute), time.Hour)
		check.OK(t, c.Close(h.ctx))
	})
}
