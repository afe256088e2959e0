package golden

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// withLoss is a store in which offset 1 is lost in the stream "lost", and set aside in the stream "aside".
const withLoss = "testdata/format-1-loss.zip"

var second = stream.Range{Start: 1, End: 2}

func TestWriteALoss(t *testing.T) {
	if *target == "" {
		t.Skip("it needs -write")
	}
	dir := t.TempDir()
	at(t, written, func(t *testing.T) {
		w := &writer{host: &host{T: t, ctx: t.Context()}, dir: dir}
		w.session(func() {
			for _, name := range []string{"lost", "aside"} {
				s := w.create(name, stream.Config{Profile: stream.ObjectAsync})
				for _, value := range []string{"before", "VICTIM", "after"} {
					check.OK(t, check.ErrOf(s.Append(w.ctx, stream.Entry{Value: []byte(value)})))
				}
			}
			for _, path := range check.Must(filepath.Glob(filepath.Join(dir, "store", "objects", "*", "*")))(t) {
				data := check.Must(os.ReadFile(path))(t)
				check.OK(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte("VICTIM"), []byte("victim")), 0o600))
			}
			check.Class(t, check.ErrOf(w.store.Materialize(w.ctx, materialize.PassOptions{NoGrace: true})), outcome.Damaged)
			check.OK(t, check.ErrOf(w.stream("lost").Repair(w.ctx, materialize.RepairOptions{DeclareLost: second})))
		})
	})
	var archive bytes.Buffer
	z := zip.NewWriter(&archive)
	check.OK(t, z.AddFS(os.DirFS(dir)))
	check.OK(t, z.Close())
	saveArchive(t, &archive)
}

func TestALossIsRead(t *testing.T) {
	dir := unpack(t, withLoss)
	at(t, written, func(t *testing.T) {
		h := open(t, filepath.Join(dir, "store"))
		losses := check.Must(h.stream("lost").Losses(h.ctx, 0, 0))(t)
		check.Equal(t, len(losses), 1)
		check.Equal(t, losses[0].Range, second)
		check.Equal(t, losses[0].Declared.Year(), written.Year())
		check.Equal(t, string(check.Must(h.stream("lost").Read(h.ctx, stream.ReadRequest{From: 1}))(t).Entries[0].Value), "after")

		check.Equal(t, h.status("aside").Checkpoint, 3)
		check.Equal(t, check.Must(h.stream("aside").Damaged(h.ctx))(t)[0].Range, second)
	})
}
